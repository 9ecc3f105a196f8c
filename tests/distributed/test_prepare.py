"""`prepare` on a head and two worker nodes."""

import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from upath import UPath

import distrec
from distrec import DistrecError
from distrec.data import build
from tests.support import cli

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def connection(cluster):
    from distrec.distributed.cluster import connected

    with connected():
        yield


def stored(folder):
    files = (file for file in UPath(folder).rglob("*") if file.is_file())
    return {str(file).removeprefix(str(folder)): file.read_bytes() for file in files}


@pytest.mark.parametrize(
    "options", [{"split": "time"}, {"split": "per-user", "threshold": 3, "min_item": 20}]
)
def test_two_workers_store_the_same_bytes_as_one_process(
    s3, ratings, items, tmp_path, monkeypatch, options
):
    monkeypatch.setattr(build, "_BYTES_AN_ENTRY", 300_000)
    UPath(source := f"{s3()}.csv").write_text(ratings[900:].to_csv(index=False) + "1,2,x,3\n")
    with zipfile.ZipFile(archive := tmp_path / "more.zip", "w") as file:
        file.writestr("more.csv", ratings[:1000].to_csv(index=False))
    options = options | {"items": items, "skip_bad_rows": True, "quiet": True}
    distrec.prepare([source, archive], alone := tmp_path / "alone", **options)
    distrec.prepare([source, archive], out := s3(), workers=2, **options)
    assert len(list(alone.glob("user-rows/part-*"))) > 1
    assert stored(out) == stored(alone)


def test_the_command_names_a_bad_row_and_leaves_nothing(ratings, tmp_path):
    (file := tmp_path / "ratings.csv").write_text(ratings[:500].to_csv(index=False) + "1,2,x,3\n")
    result = cli("prepare", file, "--out", tmp_path / "out", "--workers", 2)
    assert "Preparing on 2 Ray worker(s)" in result.stderr
    assert f'Error: {file} line 502: rating "x"' in result.stderr
    assert not (tmp_path / "out").exists()


def test_what_other_nodes_cannot_see_is_refused(ratings, tmp_path):
    UPath("memory://ratings.csv").write_text(ratings.to_csv(index=False))
    with pytest.raises(DistrecError, match="cannot see memory://"):
        distrec.prepare("memory://ratings.csv", tmp_path, workers=2)


def test_a_ray_dataset_is_prepared_and_trained_on_where_it_lies(ratings, tmp_path, monkeypatch):
    import ray

    from distrec.data.reading.parsing import Parser

    events = pd.concat([ratings, ratings[::9].assign(rating=1)], ignore_index=True)
    blocks = ray.data.from_arrow(pa.table(events)).repartition(5)
    test = ray.data.from_pandas([ratings[:0], held := ratings[:50].assign(user="new")])
    monkeypatch.setattr(build, "_BYTES_AN_ENTRY", 200_000)
    alone = distrec.prepare(events, tmp_path / "alone", test=held, quiet=True)
    monkeypatch.delattr(Parser, "tables")  # so this process can parse no row
    distrec.prepare(blocks, tmp_path / "data", test=test, quiet=True)
    assert stored(tmp_path / "data") == stored(tmp_path / "alone")
    distrec.train(blocks, run := tmp_path / "run", test=test, epochs=1, quiet=True)
    assert distrec.info(run / "data") == alone
    assert not list(run.glob(".prepared*"))
    with pytest.raises(DistrecError, match="the table has no rows"):
        distrec.prepare(test.limit(0), tmp_path / "none")
