"""The defaults for clicks on many items."""

import numpy as np
import pandas as pd
import pytest

import distrec
from distrec.data.dataset import Dataset
from distrec.models import base
from distrec.report.page import write_report
from distrec.settings.request import Request
from distrec.storage import locate
from distrec.training.memory import needed_bytes
from distrec.workflows.defaults import choose_job


@pytest.fixture(autouse=True)
def _every_catalogue_is_large(monkeypatch):
    monkeypatch.setattr(base, "_FEW_ITEMS", 0)


@pytest.fixture
def clicks(ratings):
    return ratings[["user", "item"]]


def job_for(clicks, folder, memory=1e10, **model):
    if not folder.exists():
        distrec.prepare(clicks, folder, quiet=True)
    return choose_job(Request.of({"model": model}), Dataset(locate(folder)), memory)


def test_the_default_blends_cosines_with_slim_and_goes_on_with_init(clicks, tmp_path):
    new = pd.DataFrame({"user": np.repeat(range(40), 2), "item": ["twin", "other twin"] * 40})
    first = distrec.train(clicks, tmp_path / "first", quiet=True).run.manifest
    assert first.members["deepae"].model["temperature"]
    assert first.validation["ndcg@10"] > 1.2 * first.baseline["ndcg@10"]
    later = distrec.train(new, tmp_path / "later", init=tmp_path / "first", quiet=True)
    assert later.run.manifest.members["slim"].model == first.members["slim"].model
    assert later.similar(["twin"], 1)["similar"].tolist() == ["other twin"]
    write_report([tmp_path / "later"], tmp_path / "report.html")
    assert "slim" in (tmp_path / "report.html").read_text()


def test_a_job_that_names_an_activation_keeps_its_network(clicks, tmp_path):
    (member,) = job_for(clicks, tmp_path / "data", activation="swish").members.values()
    assert (member.model.temperature, member.model.in_batch) == (None, False)


def test_a_default_member_that_does_not_fit_is_left_out(tmp_path):
    user, item = np.divmod(np.arange(2000 * 100), 100)
    clicks, data = pd.DataFrame({"user": user, "item": item}), tmp_path / "data"
    least = job_for(clicks, data, 1).members["deepae"]
    memory = needed_bytes(least, Dataset(locate(data)), 1)
    assert list(job_for(clicks, data, memory).members) == ["deepae"]
    assert list(job_for(clicks, data).members) == ["deepae", "slim"]
