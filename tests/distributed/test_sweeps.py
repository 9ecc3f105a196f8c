"""Sweeps on a head and two worker nodes."""

import io
import json
import shutil
import subprocess

import pandas as pd
import pytest
import yaml
from upath import UPath

import distrec
from distrec import DistrecError
from distrec.runs.sweep import Sweep, Trial
from tests.distributed.conftest import submit, until
from tests.support import DISTREC, ROOT, cli

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]
SMALL = {"model.layers": [8], "finish.interest": 0}


def test_a_sweep_keeps_its_runs_and_varies_a_whole_group(ratings, tmp_path):
    """With one item a user there is nothing to rank trials on, but the runs can still be kept."""
    distrec.prepare(ratings, data := tmp_path / "data", feedback="implicit", per_user=1, quiet=True)
    sweep = {"model": {"name": "cidl", "factors": 4}, "search": {"algorithm": "grid"}}
    sweep["space"] = {"model": [{"factors": 2, "solver": "sgd"}]}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    command = "tune", data, "--job", tmp_path / "sweep.yaml", "--out", tmp_path / "out"
    assert "trials cannot be ranked" in cli(*command).stderr
    result = cli(*command, "--set", "search.keep=true")
    assert result.returncode == 0, result.stderr
    runs = [distrec.load(folder) for folder in sorted(tmp_path.glob("out/runs/*"))]
    models = [run.run.manifest.job["model"] for run in runs]
    assert [(model["factors"], model["solver"]) for model in models] == [(4, "map"), (2, "sgd")]
    assert distrec.load(tmp_path / "out/best").evaluate() == runs[0].evaluate()


def test_a_submitted_sweep(cluster, s3, data, flaky, tmp_path):
    options = ["--job", "jobs/sweeps/deepae.yaml", "--trials", 4, "--epochs", 8]
    result = submit(cluster, "tune", data, *options, "--out", out := s3())
    assert result.returncode == 0, result.stdout
    board = pd.read_csv(io.BytesIO(UPath(out, "leaderboard.csv").read_bytes()))
    assert sorted(board["trial"]) == [0, 1, 2, 3]
    assert set(board["status"]) <= {"finished", "stopped"}
    assert board["rmse"].is_monotonic_increasing
    assert distrec.load(f"{out}/best").run.manifest.validation["rmse"] == pytest.approx(
        board["rmse"][0], abs=1e-5
    )
    assert not list(UPath(out).glob("trials/*/data/*"))
    assert cli("report", out, "--out", tmp_path / "report.html").returncode == 0
    assert "train.lr" in (tmp_path / "report.html").read_text()


def test_a_sweep_outlives_divergence_and_its_drivers_death(stars, tmp_path):
    sweep = {
        "extends": "deepae-netflix",
        "model": {"layers": [8], "refeed": 0},
        "train": {"epochs": 25, "lr": 0.001},
        "search": {"algorithm": "grid", "concurrency": 1},
        "space": {"train.lr": [0.001, 1e6, 0.01, 0.003]},
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    arguments = ["tune", stars, "--job", tmp_path / "sweep.yaml", "--out", out := tmp_path / "out"]
    with subprocess.Popen([*DISTREC, *arguments], stderr=subprocess.PIPE, text=True) as driver:
        until(driver, "Trial 1 ")
        driver.kill()
    first, result = (out / "trials/0000/metrics.jsonl").read_text(), cli(*arguments)
    assert result.returncode == 0, result.stderr
    board = pd.read_csv(out / "leaderboard.csv").set_index("trial").sort_index()
    assert board["train.lr"].tolist() == sweep["space"]["train.lr"]
    assert board["status"].tolist() == ["finished", "diverged", "finished", "finished"]
    assert (out / "trials/0000/metrics.jsonl").read_text() == first
    assert (
        yaml.safe_load((out / "best.yaml").read_text())["train"]["lr"]
        == board["train.lr"][board["rank"].idxmin()]
    )
    assert "train.epochs was 25 and is now 9" in cli(*arguments, "--epochs", 9).stderr


def test_a_trial_may_be_a_train_job_ranked_by_ndcg(clicks, tmp_path):
    options = ["--trials", 1, "--epochs", 4, "--workers", 2, "--set", "model.factors=16"]
    result = cli("tune", clicks, "--job", "sweeps/cidl", "--out", tmp_path, *options)
    assert result.returncode == 0, result.stderr
    (score,) = pd.read_csv(tmp_path / "leaderboard.csv")["ndcg@100"]
    best = distrec.load(tmp_path / "best")
    assert best.run.manifest.validation["ndcg@100"] == pytest.approx(score, abs=1e-4)
    alone = distrec.train(clicks, tmp_path / "alone", job=tmp_path / "best.yaml", quiet=True)
    assert best.evaluate()["recall@10"] == pytest.approx(alone.evaluate()["recall@10"], abs=0.03)


def test_python_takes_rays_spaces_searchers_schedulers_and_callbacks(stars, tmp_path):
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from distrec.distributed.cluster import connected

    class Configs(tune.Callback):
        seen = {}

        def on_trial_start(self, trial, **info):
            self.seen[trial.config["trial"]] = trial.config

    space = {"train.lr": tune.loguniform(1e-4, 1e-1), "model": {"dropout": tune.choice([0.1, 0.3])}}
    options = {"space": space, "epochs": 10, "settings": SMALL, "quiet": True}
    first = OptunaSearch(points_to_evaluate=[{"train.lr": 0.02, "model.dropout": 0.3}])
    with connected():
        sweep = distrec.tune(
            stars, tmp_path, trials=3, search_alg=first, callbacks=[Configs()], **options
        )
        board = sweep.leaderboard
        assert Configs.seen[1] == {"trial": 1, "train.lr": 0.02, "model.dropout": 0.3}
        assert sweep.best.run.manifest.validation["rmse"] == pytest.approx(board["rmse"][0], 1e-5)
        assert sweep.best.run.manifest.job["train"]["lr"] == board["train.lr"][0]

        told, brief = [], tune.schedulers.ASHAScheduler(max_t=2)
        second = OptunaSearch()
        second.add_evaluated_point = lambda draws, score: told.append(score)
        more = distrec.tune(
            stars, tmp_path, trials=4, search_alg=second, scheduler=brief, **options
        )
        assert sorted(told) == board["rmse"].tolist()
        last = more.leaderboard.set_index("trial").loc[3]
        assert (last["status"], last["epochs"]) == ("stopped", 2)

        with pytest.raises(DistrecError, match=r"space\.train\.lr\.ray was Float LogUniform"):
            distrec.tune(stars, tmp_path, **options | {"space": {"train.lr": tune.uniform(0, 1)}})
        with pytest.raises(DistrecError, match=r"space\.model\.name: times multiplies a number"):
            distrec.tune(stars, tmp_path / "other", space={"model.name": {"times": [0.5, 2]}})
    assert not [file for file in tmp_path.rglob("*") if file.suffix in (".pkl", ".pickle")]


def test_a_sweep_of_format_1_opens_resumes_and_extends(tmp_path):
    """Release 0.1 stored it, and its driver was killed during the third trial."""
    shutil.copytree(ROOT / "tests/stored/sweep-1", tmp_path, dirs_exist_ok=True)
    before = pd.DataFrame(distrec.info(out := tmp_path / "sweep")["leaderboard"]).set_index("trial")
    assert before["status"].sort_index().tolist() == ["finished", "finished", "running"]
    sweep = distrec.tune(tmp_path / "data", out, job=tmp_path / "sweep.yaml", trials=4, quiet=True)
    after = sweep.leaderboard.set_index("trial").sort_index()
    assert after["status"].tolist() == ["finished"] * 4
    kept = ["rmse", "seconds", "train.lr"]
    assert after.loc[[0, 1], kept].equals(before.loc[[0, 1], kept])
    assert after["train.lr"][2] == before["train.lr"][2]
    assert sweep.best.run.manifest.job["train"]["lr"] == after["train.lr"][after["rank"].idxmin()]


def test_a_factor_scales_every_layer(stars, tmp_path):
    space, settings = {"model.layers": {"times": [2, 2]}}, SMALL | {"model.layers": [8, 3]}
    sweep = distrec.tune(stars, tmp_path, space=space, trials=2, settings=settings, epochs=2)
    assert sweep.leaderboard.sort_values("trial")["model.layers"].tolist() == [[8, 3], [16, 6]]


def test_no_cell_of_a_leaderboard_is_a_formula(tmp_path):
    sweep = Sweep(UPath(tmp_path))
    sweep.description.write_text(json.dumps({"format": 2, "metric": "rmse"}))
    (file := sweep.trial_file(0)).parent.mkdir(parents=True)
    file.write_text(Trial(number=0, settings={"a": "=1+1", "b": -0.5, "c": "@x"}).model_dump_json())
    sweep.write_leaderboard()
    assert sweep.leaderboard.read_text().splitlines()[1].endswith(",'=1+1,-0.5,'@x")
