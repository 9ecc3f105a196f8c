"""A source that is read in many pieces gives what it gives in one."""

import zlib
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import distrec
from distrec import DistrecError
from distrec.data import build, pieces
from distrec.data.checksum import Checksum

RNG, ROWS = np.random.default_rng(0), 1200
LOG = pd.DataFrame({
    "user": RNG.integers(40, size=ROWS),
    "item": RNG.integers(60, size=ROWS),
    "rating": RNG.integers(1, 6, size=ROWS),
    # The first days tell the day from the month. Those of later pieces need not.
    "date": pd.date_range("2020-01-13", periods=ROWS // 12).repeat(12),
})  # fmt: skip
TITLED = LOG.assign(title="Film " + LOG["item"].astype(str))


def text(frame=LOG, changes=None, **options):
    lines = frame.to_csv(index=False, **options).splitlines()
    for number, line in (changes or {}).items():
        lines[number - 1] = line
    return "\n".join(lines) + "\n"


TEXTS = {
    "plain": text(),
    "no header": text(header=False),
    "no last line end": text().rstrip(),
    "Windows": text().replace("\n", "\r\n"),
    "blank lines": text().replace(",5,2020-03-01\n", ",5,2020-03-01\n\n\n"),
    "double colons": text(header=False).replace(",", "::"),
    "day first": text(date_format="%d/%m/%Y"),
    "dates change their form": text(changes=dict.fromkeys(range(900, 1200), "1,2,3,25/03/2020")),
    "titles": text(TITLED),
    "values of two lines": text(TITLED.assign(title=TITLED["title"].replace("Film 7", "a\nb"))),
    "only values of many lines": text(LOG.assign(note="one\ntwo\nthree\nfour")),
    "bad rows": text(changes={5: "1,2,x,2020-01-13", 700: "1,2", 1100: "1,2,y,2020-01-13"}),
    "a stray quote": text(changes={800: '1,"2,3,2020-01-13'}),
}


@pytest.fixture
def both(tmp_path, monkeypatch):
    """What `prepare` says and stores with room for all, and with room for 100 rows at a time."""

    def outcome(source, folder, options):
        try:
            about = distrec.prepare(source, folder, quiet=True, **options)
        except DistrecError as error:
            return str(error)
        files = [folder / "items.parquet", folder / "users.parquet", *folder.glob("bad-rows.csv")]
        return about, [file.read_bytes() for file in files]

    def compare(source, **options):
        whole, read, count = outcome(source, tmp_path / "whole", options), pieces._read, []
        monkeypatch.setattr(build, "_BYTES_AN_ENTRY", 7_500_000)
        monkeypatch.setattr(pieces, "_read", lambda *given: count.append(1) or read(*given))
        assert outcome(source, tmp_path / "pieces", options) == whole
        assert len(count) > 1
        return whole

    return compare


@pytest.mark.parametrize("skip", [False, True], ids=["stopping", "skipping"])
@pytest.mark.parametrize("form", TEXTS)
def test_text(both, tmp_path, form, skip):
    (file := tmp_path / "ratings.csv").write_text(TEXTS[form], newline="")
    found = both(file, split="time", skip_bad_rows=skip)
    faulty = form in ("bad rows", "dates change their form") and not skip
    assert isinstance(found, str) == (faulty or form == "a stray quote")


@pytest.mark.parametrize("form", ["pandas", "Arrow", "Parquet"])
def test_tables(both, tmp_path, form):
    frame = TITLED.assign(rating=LOG["rating"].where(LOG.index != 1000))
    frame.to_parquet(file := tmp_path / "ratings.parquet", row_group_size=70)
    source = {"pandas": frame, "Arrow": pa.table(frame), "Parquet": file}[form]
    _, (*_, bad_rows) = both(source, threshold=3, min_item=8, skip_bad_rows=True)
    assert b",1001," in bad_rows


def test_a_later_file_takes_the_form_of_dates_from_the_one_before(both, tmp_path):
    unclear = LOG[(LOG["date"].dt.day <= 12) & (LOG["date"].dt.month == 2)]
    for at, (frame, form) in enumerate(
        [(LOG, "%m/%d/%Y"), (LOG, "%d/%m/%Y"), (unclear, "%d/%m/%Y")]
    ):
        (tmp_path / f"{at}.csv").write_text(text(frame, date_format=form))
    about, _ = both(tmp_path / "*.csv")
    assert about["last_time"] == LOG["date"].max().timestamp() * 1000


def test_a_checksum_in_pieces_is_that_of_the_whole():
    whole = RNG.integers(2**40, size=5000)
    parts = map(Checksum.of, np.split(whole, [0, 1, 1, 700, 4097]))
    assert reduce(Checksum.followed_by, parts, Checksum()).crc == zlib.crc32(whole.data)
