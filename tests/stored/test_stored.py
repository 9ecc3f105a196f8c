"""Datasets and runs of every released format still open, whole."""

import json
from pathlib import Path

import pytest

import distrec
from distrec.runs.run import FORMAT
from tests.stored.write import RATINGS, answers


@pytest.fixture(
    params=[f"format-{n + 1}/{name}" for n in range(FORMAT) for name in ("stars", "clicks")]
)
def run(request):
    return Path(__file__).parent / request.param


def test_a_stored_run_gives_its_old_answers(run):
    now, then = answers(distrec.load(run)), json.loads(run.with_suffix(".json").read_text())
    assert now["items"] == then["items"]
    assert now["numbers"] == pytest.approx(then["numbers"], abs=1e-3)


def test_its_dataset_opens_and_the_run_goes_on(run, tmp_path):
    assert distrec.info(run / "data")["ratings"] == len(RATINGS)
    later = distrec.train(
        RATINGS.assign(user="new " + RATINGS["user"]), tmp_path, init=run, quiet=True
    )
    assert len(later.user_ids) == 2 * RATINGS["user"].nunique()
