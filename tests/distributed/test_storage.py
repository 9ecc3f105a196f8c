"""Every command works on a real S3-protocol server, and outlasts its passing errors."""

import io

import pandas as pd
import pytest
from upath import UPath

import distrec
from distrec import DistrecError, storage
from distrec.data.dataset import Dataset
from tests.support import cli, records

pytestmark = pytest.mark.slow


def test_every_step_on_s3(s3, ratings, items, stars_model):
    source, data, run, other = (s3() for _ in range(4))
    for part in (0, 1):
        UPath(source, f"part-{part}.csv").write_text(ratings[part::2].to_csv(index=False))
    distrec.prepare(f"{source}/*.csv", data, split="random", items=items, quiet=True)
    assert distrec.info(data)["ratings"] == len(ratings)
    model = distrec.train(data, run, epochs=30, quiet=True)
    pd.testing.assert_frame_equal(model.predict(source), stars_model.predict(source))
    distrec.train(source, other, split="random", model="revae", epochs=2, quiet=True)
    blend = distrec.blend([run, other], s3())
    assert blend.evaluate()["rmse"] == pytest.approx(model.evaluate()["rmse"], abs=0.01)
    assert cli("recommend", run, "--all", "--out", out := f"{s3()}/lists.csv").returncode == 0
    assert len(pd.read_csv(io.BytesIO(UPath(out).read_bytes()))) == len(model.recommend())
    with pytest.raises(DistrecError, match="not empty"):
        distrec.prepare(ratings, run)


def test_passing_errors_are_retried_and_change_nothing(s3, flaky, stars, stars_model):
    model = distrec.train(stars, run := s3(), epochs=30, quiet=True)
    assert [line["loss"] for line in records(run)] == [
        line["loss"] for line in records(stars_model.run.folder)
    ]
    assert model.evaluate() == stars_model.evaluate()


def test_a_store_that_stays_down_is_not_called_damage(store, data, monkeypatch):
    dataset = Dataset(storage.locate(data))
    monkeypatch.setattr("distrec.s3._WAITS", (0, 0))
    monkeypatch.setattr(store, "FAULTS", store.FAULTS[1:2])
    monkeypatch.setattr(store, "fails", lambda number: True)
    with pytest.raises(ConnectionError, match="could not be fetched: S3 refuses the credentials"):
        dataset.table("users")


def test_a_dataset_that_is_read_only_trains_on_item_rows(store, s3, ratings):
    distrec.prepare(ratings, data := s3(), quiet=True)
    store.read_only.append(data)
    distrec.train(data, run := s3(), epochs=2, settings={"model.rows": "items"}, quiet=True)
    assert len(records(run)) == 2
