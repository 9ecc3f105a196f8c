"""No command harms its input or another's output, and no setting is passed over."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.report.page import write_report
from distrec.training import loop
from tests.support import DISTREC, cli

BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 10)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.fixture
def run(stars_model, tmp_path):
    return shutil.copytree(stars_model.run.folder.path, tmp_path / "run")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_no_spelling_of_a_path_leads_an_output_into_an_input(run, stars_model, ratings, tmp_path):
    (tmp_path / "link").symlink_to(run)
    ratings.to_csv(tmp_path / "pairs.csv", index=False)
    before = snapshot(tmp_path)
    for arguments in (
        ["recommend", run, "--all", "--out", f"{run}/../run/data/users.parquet"],
        ["recommend", stars_model.run.folder, "--all", "--out", run / "data/items.parquet"],
        ["predict", run, tmp_path / "*.csv", "--out", tmp_path / "link/../pairs.csv"],
    ):
        assert "Choose another --out" in cli(*arguments).stderr
    for command in (
        lambda: distrec.load(run).export(tmp_path / "link/model.onnx"),
        lambda: write_report([run], tmp_path / "link/report.html"),
        lambda: distrec.train(ratings, tmp_path / "link/members/next", init=run),
        lambda: distrec.train(run / "data", tmp_path / "link/data/user-rows/run"),
        lambda: distrec.prepare(tmp_path, tmp_path / "dataset"),
        lambda: distrec.blend([run, run], f"file://{run}/blend"),
    ):
        with pytest.raises(DistrecError, match="also an input"):
            command()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("store", ["disk", pytest.param("memory", marks=pytest.mark.slow)])
def test_a_folder_that_is_being_written_is_refused(stars, ratings, tmp_path, monkeypatch, store):
    out, find_best = (
        tmp_path if store == "disk" else f"memory://{tmp_path.name}",
        loop.Loop.find_best,
    )
    refused = []

    def meanwhile(self):
        monkeypatch.undo()
        for command in distrec.train, distrec.prepare:
            with pytest.raises(DistrecError, match="Another command is writing") as error:
                command(stars if command is distrec.train else ratings, out)
            refused.append(error)
        find_best(self)

    monkeypatch.setattr(loop.Loop, "find_best", meanwhile)
    assert distrec.train(stars, out, epochs=2, quiet=True).run.is_finished
    assert len(refused) == 2


@pytest.mark.parametrize("file", ["members/deepae/scorer.safetensors", "data/items.parquet"])
def test_training_again_names_a_finished_runs_damage(run, stars, file):
    (run / file).write_bytes((run / file).read_bytes()[:-50])
    result = cli("train", stars, "--out", run, "--epochs", 30)
    assert (result.returncode, f"{file} is missing or damaged" in result.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["prepare", "train"])
def test_sigterm_leaves_no_scratch_files(tmp_path, command):
    at = np.arange(3_000_000)
    pd.DataFrame({"user": at % 9973, "item": at % 1009}).to_parquet(tmp_path / "log.parquet")
    files = [tmp_path / "log.parquet"] * 20
    options = "--out", tmp_path / "out", "--scratch", tmp_path / "scratch"
    with subprocess.Popen([*DISTREC, command, *files, *options]) as process:
        while not any(files for *_, files in os.walk(tmp_path / "scratch")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["log.parquet", "scratch"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: 0.1, lr: 0.2}", "line 1: lr is given twice"),
        ("train: {lr: 0.1}\ntrain: {epochs: 2}", "line 2: train is given twice"),
        ("train: {lr: 0.1}\ntrain.lr: 0.2", r"train\.lr is given twice"),
        ("train: {seed: 2020-13-45}", "not valid YAML"),
        pytest.param("[" * 5000, "not valid YAML", id="deep"),
        ("train: &a {lr: *a}", "over 100,000 values"),
        pytest.param(BOMB, "over 100,000 values", id="a billion values"),
        ("blend: [3]", "not a blend member"),
        ("model: {name: [deepae]}", "no model"),
        (
            "train: {milestones: [2]}",
            r"milestones would be ignored. It needs train\.schedule=steps",
        ),
        ("model: {refeed_noise: 0.2}", r"needs model\.refeed=1"),
    ],
)
def test_a_wrong_job_file_is_named(stars, tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(DistrecError, match=message):
        distrec.train(stars, tmp_path / "run", job=tmp_path / "job.yaml")


def test_an_option_that_would_do_nothing_is_refused(stars, stars_model, tmp_path):
    for options in {"restarts": 3}, {"cpus_per_worker": 2}, {"overlap": "add"}:
        with pytest.raises(DistrecError, match=f"--{next(iter(options)).replace('_', '-')}"):
            distrec.train(stars, tmp_path, **options)
    with pytest.raises(DistrecError, match="--encoding would be unused"):
        stars_model.evaluate(encoding="latin-1")


@pytest.mark.parametrize("layers", [[8, 1], [1, 4, 1]])
def test_numpy_numbers_and_tied_layers_of_one_unit_work(stars, ratings, tmp_path, layers):
    settings = {"model.layers": np.array(layers), "model.tied": np.True_}
    model = distrec.train(
        stars, tmp_path, settings=settings, seed=np.int64(1), epochs=np.int32(2), quiet=True
    )
    assert model.run.manifest.job["model"]["layers"] == layers
    assert model.predict(ratings)["prediction"].between(1, 5).all()


@pytest.mark.parametrize(("key", "value"), [("rows", "users"), ("tied", True), ("layers", [7])])
def test_going_on_with_weights_that_would_not_fit_is_refused(run, ratings, tmp_path, key, value):
    with pytest.raises(DistrecError, match=rf"model\.{key} is .* leave it as it was"):
        distrec.train(
            ratings, tmp_path / "on", init=run, settings={f"model.{key}": value}, quiet=True
        )


def test_a_message_cannot_steer_the_terminal(run):
    told = cli("similar", run, "--item", "\x1b]0;owned\x07\x9b2J").stderr
    assert "owned" in told
    assert told.strip().isprintable()
