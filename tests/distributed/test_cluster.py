"""A head and two worker nodes, with data and output on an S3 server."""

import io
import signal
import subprocess
import time

import pandas as pd
import pytest
import yaml
from upath import UPath

import distrec
from examples.synthetic import catalogue
from tests.distributed.conftest import named
from tests.support import DISTREC, ROOT, cli, records

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]


def submit(address, *arguments):
    upload = ["--working-dir", ".", "--runtime-env", "jobs/runtime-env.yaml", "--address", address]
    command = [
        "ray",
        "job",
        "submit",
        *upload,
        "--",
        "python",
        "-m",
        "distrec",
        *map(str, arguments),
    ]
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def until(process, text):
    seen = []
    for line in process.stderr:
        seen.append(line)
        if text in line:
            return
    pytest.fail("".join(seen))


@pytest.fixture(scope="module")
def data(s3):
    ratings, items = catalogue(users=2000)
    distrec.prepare(ratings, url := s3(), split="random", items=items, quiet=True)
    return url


def test_a_submitted_job_trains_on_two_nodes(cluster, s3, data, tmp_path):
    result = submit(cluster, "train", data, "--out", out := s3(), "--workers", 2, "--epochs", 30)
    assert result.returncode == 0, result.stdout
    assert "Starting 2 Ray worker(s)" in result.stdout
    assert "deepae epoch 30/30" in result.stdout
    assert len(records(out)) == 30
    alone = distrec.train(data, tmp_path, epochs=30, quiet=True)
    assert distrec.load(out).evaluate()["rmse"] == pytest.approx(
        alone.evaluate()["rmse"], abs=0.005
    )


def test_a_job_that_fails_says_so(cluster, s3, data):
    result = submit(cluster, "train", data, "--out", s3(), "--workers", 3)
    assert result.returncode != 0
    assert "The cluster has 2 CPUs" in result.stdout


def test_a_job_will_not_write_into_its_upload(cluster, data):
    result = submit(cluster, "train", data, "--out", "runs/lost")
    assert result.returncode != 0
    assert "inside the Ray job's upload" in result.stdout


def test_a_folder_that_other_nodes_cannot_see_is_refused(stars):
    result = cli("train", stars, "--out", "memory://only-here", "--workers", 2)
    assert (result.returncode, "cannot see memory://only-here" in result.stderr) == (1, True)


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


def test_a_submitted_sweep(cluster, s3, data, tmp_path):
    result = submit(
        cluster,
        "tune",
        data,
        "--job",
        "jobs/sweeps/deepae.yaml",
        "--trials",
        4,
        "--epochs",
        8,
        "--out",
        out := s3(),
    )
    assert result.returncode == 0, result.stdout
    board = pd.read_csv(io.BytesIO(UPath(out, "leaderboard.csv").read_bytes()))
    assert sorted(board["trial"]) == [0, 1, 2, 3]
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


def test_a_job_that_waits_for_a_busy_cluster_says_so_and_can_be_stopped(stars, tmp_path):
    import ray

    from distrec.distributed.cluster import connected

    command = [*DISTREC, "train", stars, "--out", tmp_path, "--workers", "2"]
    with connected():
        busy = ray.util.placement_group([{"CPU": 1}])
        assert busy.wait(60)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            until(driver, "Waiting for other jobs")
            driver.send_signal(signal.SIGTERM)
            assert driver.wait(60) == 143
        ray.util.remove_placement_group(busy)


def test_training_survives_a_killed_worker_and_sigterm(stars, tmp_path):
    options = [
        "--out",
        tmp_path / "run",
        "--epochs",
        "60",
        "--set",
        "train.batch_size=4",
        "--set",
        "model.layers=[16]",
    ]
    command = [*DISTREC, "train", stars, *options, "--workers", "1:2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        until(driver, "epoch 3/")
        named("ray::RayTrainWorker")[-1].kill()
        until(driver, "Resuming deepae")
        until(driver, "validation RMSE")
        driver.send_signal(signal.SIGTERM)
        until(driver, "Stopped at a checkpoint")
    assert driver.returncode == 143
    assert cli("train", stars, *options).returncode == 0
    assert [line["epoch"] for line in records(tmp_path / "run")] == list(range(1, 61))
    result = distrec.load(tmp_path / "run").evaluate()
    assert result["rmse"] < 0.95 * result["baseline_rmse"]


def test_divergence_is_not_retried(stars, tmp_path):
    result = cli(
        "train",
        stars,
        "--out",
        tmp_path,
        "--workers",
        2,
        "--job",
        "deepae-netflix-3m",
        "--set",
        "train.lr=1e9",
    )
    assert (result.returncode, result.stderr.count("Starting 2"), "diverged" in result.stderr) == (
        1,
        1,
        True,
    )


def test_bulk_scoring_gives_the_local_answers_though_a_worker_dies(ratings, tmp_path, monkeypatch):
    monkeypatch.setattr(distrec.data.shards, "SHARD_ENTRIES", 40)
    model = distrec.train(ratings, tmp_path / "run", epochs=10, quiet=True)
    command = [
        *DISTREC,
        "recommend",
        tmp_path / "run",
        "--all",
        "--workers",
        "2",
        "--out",
        tmp_path / "lists.parquet",
    ]
    with subprocess.Popen(command) as driver:
        while not (
            any(path.stat().st_size > 4 for path in tmp_path.glob(".lists*"))
            and (workers := named("ray::MapWorker"))
        ):
            assert driver.poll() is None
            time.sleep(0.02)
        workers[0].kill()
        assert not (tmp_path / "lists.parquet").exists()
    assert driver.returncode == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "lists.parquet"), model.recommend(), atol=1e-5
    )
    ratings.to_csv(tmp_path / "pairs.csv", index=False)
    cli(
        "predict",
        tmp_path / "run",
        tmp_path / "pairs.csv",
        "--workers",
        2,
        "--out",
        tmp_path / "p.parquet",
        check=True,
    )
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "p.parquet"), model.predict(ratings), atol=1e-5
    )
