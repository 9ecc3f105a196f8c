"""The command line, called in this process where that is enough."""

import json
import os
import pty
import signal
import subprocess
import sys

import pandas as pd
import pytest

import distrec
from distrec import cli
from tests.support import DISTREC, records


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        """Standard output, or the message of a mistake."""
        monkeypatch.setattr(sys, "argv", ["distrec", *map(str, arguments)])
        status, (out, err) = cli.run(), capsys.readouterr()
        return err.removesuffix("\n") if status else out

    return call


def test_from_a_file_to_recommendations(run, ratings, items):
    ratings.to_csv("ratings.csv", index=False)
    items.to_csv("items.csv", index=False)
    assert (
        run("prepare", "ratings.csv", "--out", "data", "--split", "random", "--items", "items.csv")
        == ""
    )
    assert "(bias baseline" in run(
        "train", "data", "--out", "run", "--epochs", 8, "--set", "train.lr=2e-3"
    )
    for folder in ("data", "run"):
        about = json.loads(run("info", folder, "--json"))
        assert (about["users"], about["items"], about["ratings"]) == (400, 120, len(ratings))
    assert "lr: 0.002" in run("info", "run")
    assert f"RMSE  {json.loads(run('evaluate', 'run', '--json'))['rmse']:.4f}" in run(
        "evaluate", "run"
    )
    assert run("predict", "run", "ratings.csv", "--out", "out.csv") == ""
    written = pd.read_csv("out.csv", dtype={"user": str, "item": str, "prediction": "float32"})
    pd.testing.assert_frame_equal(written, distrec.load("run").predict(ratings))
    header, *lines = run("recommend", "run", "--user", 5, "-n", 3).splitlines()
    assert header.split() == ["user", "item", "rank", "score", "title"]
    assert [line.split()[1] for line in lines] == distrec.load("run").recommend("5", 3)[
        "item"
    ].tolist()
    assert run("similar", "run", "--item", 1, "-n", 2).count("Synthetic") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.csv", "--out", "run"], "absent.csv does not exist"),
        (["train", "x", "--out", "run", "--set", "train.lr"], "has no value"),
        (["train", "x", "--out", "run", "--set", "model.layers=[1"], "not valid YAML"),
        (["train", "x", "--out", "run", "--job", "sweeps/deepae"], "distrec tune"),
        (["prepare", "x", "--out", "data", "--min-user", "few"], "--min-user cannot be 'few'"),
        (["prepare", "x", "--out", "data", "--encoding", "klingon"], "unknown encoding"),
        (["evaluate", "."], "is not a run"),
        (["info", "."], "is not a dataset, a run or a sweep"),
        (["recommend", "RUN"], "--user ID"),
        (["recommend", "RUN", "--all", "-n", "0"], "1 or more"),
        (["recommend", "RUN", "--all", "--out", "lists.xlsx"], "must end in .csv"),
        (["predict", "RUN", "pairs.csv", "--out", "./pairs.csv"], "also an input"),
        (["predict", "RUN", "pairs.csv", "--out", "RUN/data/users.parquet"], "part of one"),
        (["similar", "RUN", "--item", "absent"], 'nothing about item "absent"'),
    ],
)
def test_a_mistake_gets_one_line(run, stars_model, arguments, message):
    said = run(*(each.replace("RUN", str(stars_model.run.folder)) for each in arguments))
    assert said.startswith("Error: ")
    assert message in said
    assert "\n" not in said


@pytest.mark.slow
def test_the_report_holds_everything_and_keeps_titles_as_text(run, ratings, items, tmp_path):
    nasty = items.assign(title="<script>alert(1)</script> $x^$ " + items["title"])
    distrec.train(
        ratings.assign(user="<b>" + ratings["user"]),
        "stars",
        split="random",
        items=nasty,
        epochs=5,
        quiet=True,
    )
    distrec.train(ratings, "clicks", model="ease", quiet=True)
    assert run("report", "stars", "clicks", "--out", "report.html") == ""
    page = (tmp_path / "report.html").read_text()
    for part in (
        "RMSE",
        "NDCG@10",
        "user activity",
        "item popularity",
        "Recall against",
        "waiting for data",
        "&lt;script&gt;",
    ):
        assert part in page
    for part in ("<script", "<b>", "http:", "https:"):
        assert part not in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"torch", "numpy", "pyarrow"}),
        (["train", "DATA", "--out", "run", "--epochs", "1"], {"ray"}),
    ],
)
def test_what_is_never_imported(stars, tmp_path, arguments, absent):
    command = [
        sys.executable,
        "-X",
        "importtime",
        *DISTREC[1:],
        *(each.replace("DATA", str(stars)) for each in arguments),
    ]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & absent


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_sigterm_a_checkpoint(stars, tmp_path):
    ours, theirs = pty.openpty()
    command = [*DISTREC, "train", stars, "--out", tmp_path, "--epochs", "100000"]
    with subprocess.Popen(
        command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    ) as process:
        os.close(theirs)
        shown = b""
        while not (b"validation RMSE" in shown and b"left" in shown):
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGTERM)
        while b"Repeat the command" not in shown:
            shown += os.read(ours, 4096)
    assert "━".encode() in shown
    assert b"ratings/s" in shown
    assert process.returncode == 143
    assert records(tmp_path)
    assert (tmp_path / "members/deepae/checkpoint.safetensors").exists()
