"""Datasets and runs of every released format still open, whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.report.page import write_report
from tests.stored.write import RATINGS, RUNS, STOPS, answers, train
from tests.support import entries

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
LEAKY = Path(__file__).parent / "format-1/by-time"
CUT = pd.Timestamp("2023-01-01").timestamp()


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """A copy, since training adds item rows to a dataset."""
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("name", [*RUNS, "of-runs"])
def test_a_stored_run_gives_its_old_answers(stored, name):
    now = answers(distrec.load(stored / name))
    then = json.loads((stored / "answers.json").read_text())[name]
    assert now["items"] == then["items"]
    assert now["numbers"] == pytest.approx(then["numbers"], abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_its_dataset_and_its_job_train_and_the_run_goes_on(stored, name, tmp_path):
    run = stored / name
    again = distrec.train(run / "data", tmp_path / "again", job=run / "job.yaml", quiet=True)
    assert again.evaluate()["split"] == "test"
    newcomers = RATINGS.assign(user="new " + RATINGS["user"])
    later = distrec.train(newcomers, tmp_path / "later", init=run, quiet=True)
    assert len(later.user_ids) == 2 * RATINGS["user"].nunique()
    assert later.run.manifest.job.get("model") == again.run.manifest.job.get("model")


@pytest.mark.parametrize("name", STOPS)
def test_an_unfinished_run_resumes(stored, name):
    before = (stored / f"{name}-unfinished/metrics.jsonl").read_text().splitlines()
    resumed = train(name, stored / f"{name}-unfinished")
    after = resumed.run.metrics.read_text().splitlines()
    assert after[: len(before)] == before
    assert (
        len(before) < len(after) == len((stored / name / "metrics.jsonl").read_text().splitlines())
    )
    finished = distrec.load(stored / name).evaluate()
    metric = "rmse" if "rmse" in finished else "recall@20"
    assert resumed.evaluate()[metric] == pytest.approx(finished[metric], rel=0.1)


def test_a_stored_run_blends_with_a_new_one(stored, tmp_path):
    new = train("revae", tmp_path / "new")
    blend = distrec.blend([stored / "deepae", new.run.folder], tmp_path / "blend")
    assert list(blend.run.manifest.members) == ["deepae", "revae", "interest"]
    assert blend.evaluate()["ratings"] == new.evaluate()["ratings"]


def test_a_stored_count_grows_by_the_events_that_are_new(stored, tmp_path):
    first = entries(stored / "cidl/data").query("split == 'train'").iloc[0]
    later = pd.DataFrame([{"user": first["user"], "item": first["item"], "timestamp": 2e9}])
    log = pd.concat([RATINGS.drop(columns="rating"), later])
    distrec.train(log, tmp_path / "run", init=stored / "cidl", quiet=True)
    assert distrec.info(tmp_path / "run")["events"] == len(RATINGS) + 1


@pytest.mark.slow
def test_a_run_that_learned_its_test_period_is_not_scored_on_it(tmp_path):
    model, late = distrec.load(LEAKY), RATINGS[RATINGS["timestamp"] >= CUT]
    for ratings in None, late, late.drop(columns="timestamp"):
        with pytest.raises(DistrecError, match=r"learned from its test period.*Train again"):
            model.evaluate(ratings)
    afterwards = RATINGS.assign(item="1", timestamp=2e9)
    assert model.evaluate(afterwards)["split"] == "file"
    about = distrec.info(LEAKY)
    assert (about["validation"], about["members"]["ease"]["validation"]) == ({}, {})
    assert "Train again" in about["warning"]
    write_report([LEAKY], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert ("Train again" in page, "NDCG" in page) == (True, False)


def test_training_on_its_dataset_cuts_validation_anew(tmp_path):
    options = {"model": "ease", "quiet": True}
    old = distrec.train(LEAKY / "data", tmp_path / "old", **options)
    new = distrec.train(RATINGS, tmp_path / "new", test_from="2023-01-01", **options)
    found, fresh = (entries(model.run.data).drop(columns="rating") for model in (old, new))
    pd.testing.assert_frame_equal(found, fresh)
    assert ((found["time"] >= CUT * 1000) == (found["split"] == "test")).all()
    assert old.evaluate() == new.evaluate()
