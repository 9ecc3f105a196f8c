"""Every line is read, or counted by kind, or stops the command with its number."""

import numpy as np
import pandas as pd
import pytest
from upath import UPath

import distrec
from distrec import DistrecError
from distrec.data.dataset import Dataset
from distrec.data.reading import values
from tests.data.reading.files import PAIRS, STARS, bare, prepared, read, values_of, written


def reviews(rows, changes):
    lines = ["user,item,rating,review"] + [f"{at // 9},{at},{at % 5},fine" for at in range(rows)]
    for number, line in changes.items():
        lines[number - 1] = line
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (100_000, {30_001: '1,2,3,"fine'}),
        (1000, {5: '1,2,3,"fine'}),
        (1000, {301: '1,2,3,"fine', 601: '1,2,3,"good, really"'}),
        (1000, {301: '1,2,3,"fine', 601: '1,2,3,a screen of 12"'}),
        (1000, {301: '"1,2,3,fine'}),
        (600_000, {301: '1,2,3,"fine'}),
    ],
    ids=["far down", "at the top", "before a quoted value", "before inches", "first", "a long way"],
)
@pytest.mark.parametrize("skip", [False, True])
def test_a_stray_quote_stops_at_its_line(tmp_path, rows, changes, skip):
    with pytest.raises(DistrecError, match=f"line {min(changes)}: a quote opens"):
        read(reviews(rows, changes), tmp_path, skip_bad_rows=skip)


def test_values_may_hold_quotes_and_span_lines(tmp_path):
    changes = {301: '1,x,3,"Good,\n\nwell, yes, no, ""maybe"""', 401: '1,y,3,12" wide'}
    assert len(read(reviews(1000, changes), tmp_path)[1]) == 1000


@pytest.mark.parametrize("users", [("#1", "#2"), ("#python", "#rust")])
def test_ids_may_start_with_a_hash(tmp_path, users):
    about, found = read(f"# by hand\n{users[0]},a,3\n{users[1]},b,3\nu1,c,4\n", tmp_path)
    assert {user for user, _ in found} == {*users, "u1"}
    assert about["dropped"] == {"lines of titles or comments": 1}


def test_a_total_stops_at_its_line(tmp_path):
    with pytest.raises(DistrecError, match="line 122: the item is missing"):
        read(STARS.to_csv(index=False) + "Total,,360\n", tmp_path)


def test_a_delimiter_at_the_end_of_pairs_is_no_rating(tmp_path):
    assert read(bare(PAIRS.assign(nothing="")), tmp_path)[1] == values_of(PAIRS)


def test_files_that_were_joined_leave_no_user_called_user(tmp_path):
    about, found = read(PAIRS[:60].to_csv(index=False) + PAIRS[60:].to_csv(index=False), tmp_path)
    assert (found, about["dropped"]) == (values_of(PAIRS), {"repeated headers": 1})


@pytest.mark.parametrize(
    ("guest", "quantity"), [("", "Quantity"), ("NULL", "Qty"), ("NA", "Units")]
)
def test_guests_and_returns_are_counted_and_are_not_purchases(tmp_path, guest, quantity):
    lines = [f"Customer ID,SKU,{quantity},Price", *bare(PAIRS.assign(n=1, price=2.5)).split()]
    lines += [
        f"{guest},1,2,2.5",
        f"{guest},2,-1,2.5",
        "101,99,-3,2.5",
        "101,1,-1,2.5",
        "101,98,0,1",
    ]
    about, found = read("\n".join(lines), tmp_path)
    assert found == values_of(PAIRS)
    assert about["dropped"] == {
        "lines of guests, with no user": 2,
        "returns, with a negative count": 2,
        "counts of 0": 1,
    }


def test_the_shops_log_as_it_is(tmp_path, public):
    about = prepared(public / "online-retail/invoices.csv.gz", tmp_path)
    assert about["dropped"]["lines of guests, with no user"] == 135_080
    assert about["dropped"]["returns, with a negative count"] == 8_905
    items = Dataset(UPath(tmp_path / "out")).items.to_pandas().set_index("id")
    assert items["title"]["22423"] == "REGENCY CAKESTAND 3 TIER"
    assert (items["title"] != "").all()
    assert not items["words"].any()


@pytest.mark.parametrize(
    "text",
    [
        STARS.to_csv(index=False) + "1,2,\x1b[2Jfive\n",
        "who\x1b]0;title\x07,what\x9b2J,grade\n" + bare(STARS),
        "user,item,\x1b[31mgrade\n" + bare(STARS),
    ],
    ids=["a value", "a header", "a question"],
)
def test_messages_hold_no_terminal_escapes(tmp_path, text):
    with pytest.raises(DistrecError, match=r"\\x1b") as error:
        read(text, tmp_path)
    assert str(error.value).isprintable()


@pytest.mark.parametrize("name", ["=1+1.csv", "@SUM(1).csv"])
def test_the_list_of_bad_rows_holds_no_formulas_or_escapes(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, STARS.to_csv(index=False) + "1,2,\x1b[2J\n", name)
    distrec.prepare(name, "out", skip_bad_rows=True, quiet=True)
    (row,) = pd.read_csv("out/bad-rows.csv").to_dict("records")
    assert (row["file"], row["row"], row["problem"].isprintable()) == (f"'{name}", 122, True)


def test_text_is_made_safe_for_spreadsheets_and_numbers_are_left():
    for formula in ("=1+1", "+A1", "-2+3", "@x", "\t=1", " =1"):
        assert values.spreadsheet_safe(formula) == f"'{formula}"
    for plain in ("", "Up", "-1.5", "+3", "a=b"):
        assert values.spreadsheet_safe(plain) == plain


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(DistrecError, match="digits are lost"):
        read(bare(STARS) + "101,9.78032E+12,3\n", tmp_path)


def test_ids_keep_their_zeros_and_real_fractions(tmp_path):
    items = np.resize(["007", "7", "1.0", "1.1", "1.10", "1"], 120)
    frame = STARS.assign(item=items)
    assert read(bare(frame), tmp_path)[1] == values_of(frame, frame["rating"])
