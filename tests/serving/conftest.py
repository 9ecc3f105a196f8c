import pytest

import distrec
from distrec.serving.http import following


@pytest.fixture(scope="session")
def stock(items):
    """The items, with a category, tags and a stock of 0 to 3."""
    number = items["item"].astype(int)
    tags = number.mod(3).map({0: "new|sale", 1: "sale", 2: ""})
    return items.assign(Category=items["title"].str.split().str[1], tags=tags, stock=number % 4)


@pytest.fixture(scope="session")
def shop(tmp_path_factory, ratings, stock):
    folder = tmp_path_factory.mktemp("shop") / "monday"
    return distrec.train(ratings, folder, items=stock, model="ease", quiet=True)


@pytest.fixture(scope="session")
def other_shop(tmp_path_factory, ratings):
    folder = tmp_path_factory.mktemp("shop") / "tuesday"
    return distrec.train(ratings[::2], folder, model="ease", quiet=True)


@pytest.fixture(autouse=True)
def eager_followers(monkeypatch):
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(following, "_RETRY_SECONDS", 0.1)
