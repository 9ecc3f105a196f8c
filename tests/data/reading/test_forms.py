"""The same ratings, however they were saved, give the same dataset."""

import bz2
import csv
import gzip
import json
import lzma
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distrec import DistrecError
from distrec.data.reading import lines
from tests.data.reading.files import prepared, written
from tests.support import entries

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame({
    "user": np.arange(48) // 6 + 1,
    "item": (np.arange(48) * 7) % 10 + 11,
    "rating": RNG.integers(0, 11, 48) / 2,
    "time": 1_100_044_800 + 86_400 * RNG.permutation(48),
})  # fmt: skip
DATES = pd.to_datetime(CLEAN["time"], unit="s")
CSV = CLEAN.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def headed(names, frame=CLEAN, **options):
    return frame.to_csv(index=False, header=names.split(","), **options)


def dated(form):
    return CLEAN.assign(time=DATES.dt.strftime(form)).to_csv(index=False)


def netflix(frame):
    blocks = frame.assign(time=DATES.dt.date, rating=frame["rating"]).groupby("item")
    return [
        f"{film}:\n" + rows.drop(columns="item").to_csv(index=False, header=False)
        for film, rows in blocks
    ]


TEXTS = {
    "no header": BODY,
    "tabs": CSV.replace(",", "\t"),
    "tabs, no header": BODY.replace(",", "\t"),
    "double colons": BODY.replace(",", "::"),
    "pipes": CSV.replace(",", "|"),
    "spaces": BODY.replace(",", " "),
    "aligned columns": CLEAN.to_string(index=False),
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "the same, no header": CLEAN.to_csv(index=False, sep=";", decimal=",", header=False),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "a byte order mark": "\ufeff" + CSV,
    "a byte order mark, no header": "\ufeff" + BODY.replace(",", "::"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last newline": CSV.strip(),
    "quotes": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces around values": CSV.replace(",", " , "),
    "quotes after spaces": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "blank lines": "\n\n" + CSV.replace("\n", "\n\n", 5) + "   \n,,,\n\n",
    "a title": "My ratings, exported on Monday\n\n" + CSV,
    "a spreadsheet's title": "Ratings,,,\n,,,\n" + CSV,
    "a comment and no header": "# user, item, rating, time\n" + BODY,
    "an index column": CLEAN.to_csv(),
    "extra columns": CLEAN.assign(review='Fine,\n"really"', helpful=3).to_csv(index=False),
    "trailing commas": CSV.replace("\n", ",\n"),
    "reordered": CLEAN[["time", "rating", "item", "user"]].iloc[::-1].to_csv(index=False),
    "MovieLens names": headed("userId,movieId,rating,timestamp"),
    "Amazon names": headed("reviewerID,asin,overall,unixReviewTime"),
    "shop names": headed("Customer ID,PRODUCT_ID,Stars,Date"),
    "RecBole names": headed("user_id:token,item_id:token,rating:float,timestamp:float", sep="\t"),
    "float ids": CLEAN.astype({"user": float}).to_csv(index=False),
    "milliseconds": CLEAN.assign(time=CLEAN["time"] * 1000).to_csv(index=False),
    "a spreadsheet's days": CLEAN.assign(time=CLEAN["time"] // 86_400 + 25_569).to_csv(index=False),
    "ISO dates": dated("%Y-%m-%d"),
    "ISO times": dated("%Y-%m-%dT01:00:00+01:00"),
    "compact dates": dated("%Y%m%d"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%Y %H:%M"),
    "a US spreadsheet's dates": dated("%m/%d/%y %I:%M %p"),
    "numbers and references": headed("Reader No,Book Ref,Stars,Date"),
    "month names": dated("%d %b %Y"),
    "JSON lines": "\n".join(json.dumps(row) for row in CLEAN.to_dict("records")) + "\n\n",
    "Kaggle's Netflix": "".join(netflix(CLEAN)),
    "compact dates, no header": dated("%Y%m%d").split("\n", 1)[1],
    "compact times": dated("%Y%m%d%H%M%S"),
    "compact minutes": dated("%Y%m%d%H%M"),
    "compact hours": dated("%Y%m%d%H"),
    "compact times that became floats": dated("%Y%m%d%H%M%S.0"),
    "an order's date": headed("user,item,rating,Order Date"),
    "pandas's numbers for a header": headed("0,1,2,3"),
    "numpy.savetxt": CLEAN.astype(float).to_csv(index=False, header=False, float_format="%.18e"),
    "ids with two zeros": CLEAN.astype(float).to_csv(index=False, float_format="%.2f"),
    "ids that are floats in some rows": CSV.replace("\n1,", "\n1.0,", 3),
    "a header that repeats": CSV.replace("\n2,", f"\n{HEADER}\n2,", 1),
    "a JSON array": CLEAN.to_json(orient="records"),
    "an indented JSON array": CLEAN.to_json(orient="records", indent=2),
    "a JSON array of rows": CLEAN.to_json(orient="values"),
    "JSON lines of lists": CLEAN.groupby("user", as_index=False)
    .agg(list)
    .rename(columns={"item": "items", "rating": "ratings", "time": "timestamps"})
    .to_json(orient="records", lines=True),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    about = prepared(written(folder, CSV), folder)
    found = entries(folder / "out").astype({"user": int, "item": int}).sort_values(["user", "item"])
    wanted = CLEAN.assign(time=CLEAN["time"] * 1000).sort_values(["user", "item"])
    assert found[list(CLEAN)].to_numpy().tolist() == wanted.to_numpy().tolist()
    return about["fingerprint"]


@pytest.mark.parametrize("form", TEXTS)
def test_text_forms(tmp_path, expected, form):
    assert prepared(written(tmp_path, TEXTS[form]), tmp_path)["fingerprint"] == expected


@pytest.mark.parametrize(
    "form", ["blank lines", "extra columns", "double colons", "Kaggle's Netflix"]
)
def test_files_of_many_blocks(tmp_path, expected, monkeypatch, form):
    monkeypatch.setattr(lines, "LONGEST_LINE", 100)
    assert prepared(written(tmp_path, TEXTS[form]), tmp_path)["fingerprint"] == expected


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_files(tmp_path, expected, ending):
    path = tmp_path / f"ratings.csv.{ending}"
    if ending == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("ratings.csv", CSV)
    elif ending == "zst":
        path.write_bytes(pa.compress(CSV.encode(), "zstd", asbytes=True))
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[ending].compress(CSV.encode()))
    assert prepared(path, tmp_path)["fingerprint"] == expected


def spark(folder):
    for name, text in {"_SUCCESS": "", ".part-0.csv.crc": "crc", "part-2.csv": ""}.items():
        written(folder, text, name)
    for part in (0, 1):
        CLEAN[part::2].to_csv(folder / f"part-{part}.csv", index=False)
    return folder


def partitioned(folder):
    pq.write_to_dataset(
        pa.Table.from_pandas(CLEAN.assign(time=DATES)), folder, partition_cols=["item"]
    )
    return folder


def netflix_files(folder):
    written(folder, "1,2003,Dinosaur Planet\n", "movie_titles.txt")
    for at, text in enumerate(netflix(CLEAN)):
        written(folder, text, f"training_set/mv_{at:07}.txt")
    return folder


def tab_files(folder):
    for part in (0, 1):
        CLEAN[part::2].to_csv(folder / f"n3m.train.{part}.txt", index=False, header=False, sep="\t")
    return folder


def zipped(folder, *names):
    with zipfile.ZipFile(folder / "ratings.zip", "w") as archive:
        archive.mkdir("export")
        archive.writestr("export/README.txt", "About these ratings")
        archive.writestr("__MACOSX/._a.csv", "\0")
        for at, name in enumerate(names):
            archive.writestr(name, CLEAN[at :: len(names)].to_csv(index=False))
    return folder / "ratings.zip"


def below_a_key(folder, key):
    (folder / key).mkdir()
    CLEAN.to_parquet(folder / key / "part.parquet")
    return folder / key


def workbook(folder, **options):
    with pd.ExcelWriter(folder / "ratings.xlsx") as book:
        pd.DataFrame({"About": ["These are ratings"]}).to_excel(book, sheet_name="Cover")
        CLEAN.assign(time=DATES).to_excel(book, sheet_name="Ratings", index=False, **options)
    return folder / "ratings.xlsx"


def parquet(folder, table, name="ratings.parquet"):
    pq.write_table(table, folder / name)
    return folder / name


def typed(kind, through=None):
    table = pa.Table.from_pandas(CLEAN)
    return table.set_column(0, "user", table["user"].cast(through or pa.string()).cast(kind))


SOURCES = {
    "a zip of two files": lambda folder: zipped(folder, "a.csv", "b.csv"),
    "a zip with a folder": lambda folder: zipped(folder, "export/a.csv", "export/more/b.csv"),
    "a glob of partitions": lambda folder: str(partitioned(folder) / "item=*" / "*.parquet"),
    "Parquet in a folder with a key": lambda folder: below_a_key(folder, "user_id=7"),
    "a workbook": workbook,
    "a workbook with margins": lambda folder: workbook(folder, startrow=3, startcol=2),
    "a workbook with no header": lambda folder: workbook(folder, header=False),
    "Parquet with lists": lambda folder: parquet(
        folder, pa.Table.from_pandas(CLEAN.groupby("user").agg(list))
    ),
    "Parquet that is named for its codec": lambda folder: parquet(
        folder, pa.table(CLEAN), "r.parquet.gz"
    ),
    "an index that only labels rows": lambda _: pd.DataFrame(CLEAN.to_numpy()).rename_axis("n"),
    "a DataFrame of lists": lambda _: CLEAN.groupby("user").agg(list),
    "a MultiIndex": lambda _: CLEAN.set_index(["user", "item"]),
    "an index of users": lambda _: CLEAN.set_index("user"),
    "sparse columns": lambda _: CLEAN.astype({"rating": "Sparse[float]", "item": "Sparse[int]"}),
    "polars": lambda _: pl.from_pandas(CLEAN).with_columns(
        pl.col("user").cast(str).cast(pl.Categorical),
        pl.col("item").cast(str).cast(pl.Enum(map(str, range(30)))),
    ),
    "string views": lambda _: typed(pa.string_view()),
    "bytes": lambda _: typed(pa.binary()),
    "decimals": lambda _: typed(pa.decimal128(10, 2)),
    "half floats": lambda _: typed(pa.float16(), pa.float32()),
    "a stream that is read once": lambda _: pa.Table.from_pandas(CLEAN).to_reader(),
    "Spark parts": spark,
    "a glob": lambda folder: str(spark(folder) / "*"),
    "a list": lambda folder: sorted(spark(folder).glob("part*")),
    "partitioned Parquet": partitioned,
    "Netflix's files": netflix_files,
    "a folder of tab files": tab_files,
    "a DataFrame": lambda _: CLEAN,
    "mixed types": lambda _: CLEAN.assign(
        user=[float(u) if u % 2 else str(u) for u in CLEAN["user"]]
    ),
    "float and categorical ids": lambda _: CLEAN.astype({"user": float, "item": "category"}),
    "unnamed columns": lambda _: pd.DataFrame(CLEAN.to_numpy()),
    "zoned times": lambda _: CLEAN.assign(
        time=DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "an Arrow table": lambda _: pa.Table.from_pandas(CLEAN.assign(time=DATES.dt.date)),
}


@pytest.mark.parametrize("form", SOURCES)
def test_other_sources(tmp_path, expected, form):
    (tmp_path / "in").mkdir()
    assert prepared(SOURCES[form](tmp_path / "in"), tmp_path)["fingerprint"] == expected


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (headed("who,what,grade,when"), "user,item,rating,time"),
        (
            headed("when,what,who,grade", CLEAN[["time", "item", "user", "rating"]]),
            "who,what,grade,when",
        ),
        (headed("who,item,grade,time"), "user=who,rating=grade"),
        (
            CLEAN.assign(x=0)[["item", "x", "user", "time", "rating"]].to_csv(
                index=False, header=False
            ),
            "item,-,user,time,rating",
        ),
        (CLEAN[["item", "user", "rating", "time"]].to_csv(index=False), "user,item,rating,time"),
    ],
)
def test_columns_can_be_named(tmp_path, expected, text, columns):
    assert prepared(written(tmp_path, text), tmp_path, columns=columns)["fingerprint"] == expected


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    path = written(tmp_path, CSV + "1,Amélie,4,0\n", encoding=encoding)
    with pytest.raises(DistrecError, match="--encoding"):
        prepared(path, tmp_path)
    with pytest.raises(DistrecError, match="--encoding"):
        prepared(path, tmp_path, encoding="latin-1" if encoding == "utf-16" else "utf-16")
    prepared(path, tmp_path, encoding=encoding)
    assert "Amélie" in set(entries(tmp_path / "out")["item"])


def test_a_bad_byte_far_into_a_file_names_the_option(tmp_path):
    with pytest.raises(DistrecError, match="--encoding"):
        prepared(
            written(tmp_path, CSV + BODY * 200 + "1,Amélie,4,0\n", encoding="latin-1"), tmp_path
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (HEADER, "has no rows"),
        (HEADER + "\n1,1,3,0\n1,2,4,0\n", "one user"),
        (headed("who,what,grade,when"), "--columns"),
        (headed("user,item,grade,time"), 'is "grade" the rating'),
        (headed("user_id,movie_id,rating,customer_id"), "could each be the user"),
        (CSV + "9,1,n/a,0\n", 'line 50: rating "n/a" is not a finite number'),
        (CSV + "9,1,inf,0\n", 'line 50: rating "inf"'),
        (CSV + "9,1,1e60,0\n", 'line 50: rating "1e60"'),
        (CSV + '9,1,"1,234",0\n', 'line 50: rating "1,234"'),
        (CSV + "\n9,1,,0\n", "line 51: the rating is missing"),
        (CSV + ",1,3,0\n", "line 50: the user is missing"),
        (CSV + "9,1,3,soon\n", 'line 50: time "soon"'),
        (CSV + "9,1\n", "line 50: '9,1' has 2 columns, not 4"),
        (CSV + "x" * 2000 + ",1,3,0\n", "over 1024 bytes"),
        ("9,1\n" + BODY, "line 1: '9,1' has 2 columns"),
        ("1,2,n/a,0\n" + BODY, 'line 1: rating "n/a"'),
        ("ann,dune,n/a,0\n" + BODY, 'line 1: rating "n/a"'),
        (BODY.replace(",", "::") + "9::1\n", "line 49"),
        (TEXTS["extra columns"] + "9,1,?,0,x,1\n", 'line 98: rating "\\?"'),
        (TEXTS["JSON lines"] + "{oops\n", "line 50: .* is not a JSON object"),
        ("1:\n5,3,2005-01-01\n2:\n5,x,2005-01-01\n", 'line 4: rating "x"'),
        ("who,what\n" + "u1,BK-1\nu2,BK-2\n" * 5, "--columns user,item,"),
        (dated("%d%m%Y"), "--time-format '%d%m%Y'"),
        (dated("%d/%m/%y"), "--time-format '%d/%m/%y'"),
        (HEADER + "\n1,1,3,01/02/2020\n2,2,3,03/04/2020\n", "--time-format"),
        pytest.param("x" * 5_000_000, "a line of over 4 MB", id="a long line"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_is_named(tmp_path, text, message):
    with pytest.raises(DistrecError, match=message):
        prepared(written(tmp_path, text), tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "user=who,item=what"}, '--columns "user=who,item=what,rating=grade"'),
        ({"columns": ["who", "what", "grad"]}, '"grad" is not a column'),
        ({"columns": "who,what,grade", "split": "time"}, "--columns user,item,rating,time"),
        ({"columns": "who,what,grade,when", "time_format": "%d/%m"}, "not fit --time-format"),
    ],
)
def test_the_cure_for_wrong_options_is_the_right_one(tmp_path, options, message):
    with pytest.raises(DistrecError, match=message):
        prepared(written(tmp_path, headed("who,what,grade,when")), tmp_path, **options)


def test_a_damaged_workbook_is_refused(tmp_path):
    with pytest.raises(DistrecError, match=r"ratings\.XLSX cannot be read"):
        prepared(written(tmp_path, "PK", "ratings.XLSX"), tmp_path)


def test_skipped_rows_are_counted_and_written_out(tmp_path, expected):
    text = HEADER + "\n9,1\n\n9,1,n/a,0\n" + BODY + ",1,3,0\n1,2,3,4,5\n"
    about = prepared(written(tmp_path, text), tmp_path, skip_bad_rows=True)
    assert (about["fingerprint"], about["dropped"]) == (expected, {"bad rows": 4})
    bad = pd.read_csv(tmp_path / "out" / "bad-rows.csv")
    assert bad["row"].tolist() == [2, 4, 53, 54]
    assert "9,1,n/a,0" in bad["problem"][1]


def test_float_ids_that_have_lost_digits_are_refused(tmp_path):
    with pytest.raises(DistrecError, match="digits are lost"):
        prepared(CLEAN.assign(user=CLEAN["user"] + 1e19), tmp_path)


def test_a_truncated_archive_is_refused(tmp_path):
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress((CSV + BODY * 300).encode())[:-40])
    with pytest.raises(DistrecError, match="cannot be read"):
        prepared(tmp_path / "r.csv.gz", tmp_path)


@pytest.mark.parametrize("form", ["Parquet", "bytes", "objects"])
def test_uuids_are_ids(tmp_path, form):
    ids = [uuid.UUID(int=user << 120) for user in CLEAN["user"]]
    column = pa.array(
        [each.bytes for each in ids], pa.uuid() if form == "Parquet" else pa.binary(16)
    )
    table = pa.Table.from_pandas(CLEAN).set_column(0, "user", column)
    prepared(CLEAN.assign(user=ids) if form == "objects" else parquet(tmp_path, table), tmp_path)
    assert set(entries(tmp_path / "out")["user"]) == set(map(str, ids))


@pytest.mark.parametrize(("key", "inner"), [("rate=0.1", "part.parquet"), ("count=0", "")])
def test_folders_above_the_path_are_not_columns(tmp_path, key, inner):
    (folder := tmp_path / key / "clicks").mkdir(parents=True)
    CLEAN[["user", "item"]].to_parquet(folder / "part.parquet")
    assert list(prepared(folder / inner, tmp_path)["columns"]) == ["user", "item"]
