"""A loaded model is safe to share, and answers from the run that it loaded."""

import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import distrec
from distrec import DistrecError

USERS = [str(user) for user in range(1, 81)]
SHARED = []  # what a forked child inherits


def answer(user):
    (model,) = SHARED
    history = pd.DataFrame({"user": "new", "item": [user, "99"], "rating": 5})
    lists = model.recommend(user), model.recommend(history=history), model.recommend(USERS, 1)
    return [each["item"].tolist() for each in lists]


@pytest.fixture
def expected(stars_model):
    SHARED[:] = [stars_model]
    return list(map(answer, USERS))


def test_threads_get_the_same_lists(stars_model, expected):
    SHARED[:] = [distrec.load(stars_model.run.folder)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, USERS)) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes_get_the_same_lists(expected):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(answer, USERS[:8]).get(60) == expected[:8]


@pytest.mark.parametrize("remove", [True, False], ids=["replaced", "written over"])
def test_a_run_that_was_replaced_is_said_to_be_gone(stars_model, ratings, tmp_path, remove):
    model = distrec.load(shutil.copytree(stars_model.run.folder.path, tmp_path / "run"))
    similar = model.similar("1")
    distrec.train(ratings[::2], tmp_path / "other", epochs=2, quiet=True)
    if remove:
        shutil.rmtree(tmp_path / "run")
    shutil.copytree(tmp_path / "other", tmp_path / "run", dirs_exist_ok=True)
    with pytest.raises(DistrecError, match="replaced or removed after it was loaded"):
        model.recommend("5")
    pd.testing.assert_frame_equal(model.similar("1"), similar)
