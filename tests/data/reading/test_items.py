import pandas as pd
import pytest
from upath import UPath

import distrec
from distrec import DistrecError
from distrec.data.dataset import Dataset
from distrec.data.reading.items import read_items
from distrec.data.reading.ratings import BadRows
from distrec.data.text import count_words, learn_vocabulary, words_of
from tests.data.reading.files import PAIRS, STARS, prepared, written


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n1,"Up, Up: Away (1999)",Sea|Sky\n2,Down,Sea\n',
        "1::Up, Up: Away (1999)::Sea|Sky\n2::Down::Sea\n",
        'id\tyear\tName\tplot\n1\t1999\tUp, Up: Away (1999)\t"Sea\nSky"\n2\t2001\tDown\tSea\n',
        "1|Up, Up: Away (1999)|Sea Sky||http://a.example/1|0\n2|Down|Sea||http://a.example/2|1\n",
        '{"asin": "1", "title": "Up, Up: Away (1999)", "tags": ["Sea", "Sky"]}\n'
        '{"asin": 2, "title": "Down", "tags": ["Sea"]}',
    ],
)
def test_item_files(tmp_path, text):
    (tmp_path / "items").write_text(text)
    found = read_items(tmp_path / "items", "utf-8", BadRows()).to_pydict()
    assert (found["id"], found["title"]) == (["1", "2"], ["Up, Up: Away (1999)", "Down"])
    assert [words_of(each) for each in found["text"]] == [["away", "1999", "sea", "sky"], ["sea"]]


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Book Ref,Author,Book Title", [0, 1, 2]),
        ("Title,Book Ref,Author", [2, 0, 1]),
        ("Shelfmark,Author,Original Title", [0, 1, 2]),
    ],
)
def test_unusual_headers(tmp_path, header, order):
    books = pd.DataFrame([(f"BK-{at}", "Ann", f"Tale {at}") for at in range(10)])
    books[order].to_csv(tmp_path / "items", index=False, header=header.split(","))
    found = read_items(tmp_path / "items", "utf-8", BadRows()).to_pydict()
    assert (found["id"], found["title"]) == (books[0].tolist(), books[2].tolist())


def test_unquoted_commas_belong_to_a_last_column_that_has_the_only_words(tmp_path):
    (tmp_path / "items").write_text(
        "1,1999,Up\n2,2001,Up, Up, Away\n,,,,\n3,2002,Down\n4,2003,A, B\n5,2004,C"
    )
    found = read_items(tmp_path / "items", "utf-8", BadRows())
    assert found["title"].to_pylist() == ["Up", "Up, Up, Away", "Down", "A, B", "C"]


def test_unquoted_commas_among_two_columns_of_words_are_refused(tmp_path):
    (tmp_path / "items").write_text("id,title,genre\n1,Up,Sky\n2,Up, Away,Sky\n3,Down,Sea\n")
    with pytest.raises(DistrecError, match=r"line 3: .* has 4 columns, not 3"):
        read_items(tmp_path / "items", "utf-8", BadRows())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The CAFÉ of Amélie", ["café", "amélie"]),
        ("太空船 3D", ["太", "空", "船", "太空", "空船", "3d"]),
        ("हिन्दी फ़िल्म", ["हिन्दी", "फ़िल्म"]),
        ("Война и мир", ["война", "мир"]),
    ],
)
def test_words_in_any_script(text, words):
    assert words_of(text) == words


def test_the_vocabulary_keeps_the_heaviest_words():
    vocabulary, bags = learn_vocabulary(["cat cat cat dog", "dog dog bird", ""], 2)
    assert vocabulary["word"].to_pylist() == ["cat", "dog"]
    assert (bags.counts.tolist(), bags.vals.tolist()) == ([2, 1, 0], [3, 1, 2])
    assert count_words(["bird dog"], vocabulary).cols.tolist() == [1]


def test_items_with_text_and_no_feedback_are_in_the_catalogue(tmp_path, ratings, items):
    new = pd.DataFrame({"item": ["new"], "title": ["New"], "text": ["rocket"]})
    distrec.prepare(ratings, tmp_path, items=pd.concat([items, new]), quiet=True)
    row = Dataset(UPath(tmp_path)).items.to_pandas().set_index("id").loc["new"]
    assert (row["train"], row["title"], row["words"]) == (0, "New", 2)


def test_an_item_file_about_other_items_is_refused(tmp_path, ratings, items):
    with pytest.raises(DistrecError, match='such as "x1"'):
        distrec.prepare(ratings, tmp_path, items=items.assign(item="x" + items["item"]), quiet=True)


def titles(folder):
    items = Dataset(UPath(folder / "out")).items
    return dict(zip(items["id"].to_pylist(), items["title"].to_pylist(), strict=True))


LOG = PAIRS.assign(
    date=[f"2020-01-{at % 28 + 1:02}" for at in range(120)],
    country=["Spain", "Wales", "Peru", "Chad", "Iran", "Fiji", "Togo", "Mali"] * 15,
)
LAMPS = {str(item): f"Lamp {item}" for item in range(1, 31)}


@pytest.mark.parametrize("name", ["Description", "product_name", "Title"])
@pytest.mark.parametrize("as_items", [False, True])
def test_a_log_gives_its_own_titles(tmp_path, name, as_items):
    log = LOG.assign(**{name: LOG["item"].astype(str).map(LAMPS)})
    log.loc[0, name], log.loc[119, name] = "", "damaged"
    about = prepared(log, tmp_path, items=log if as_items else None)
    assert (titles(tmp_path), bool(about["words"])) == (LAMPS, as_items)


@pytest.mark.parametrize(
    "column", [[f"Review {at}" for at in range(120)], LOG["user"].map("Ann {}".format)]
)
def test_the_titles_of_reviews_and_the_names_of_users_are_not_items_titles(tmp_path, column):
    prepared(STARS.assign(name=column), tmp_path)
    assert set(titles(tmp_path).values()) == {""}


@pytest.mark.parametrize("name", ["Description", "tag"])
def test_an_items_text_does_not_grow_with_its_lines(name):
    log = LOG.assign(**{name: "Lamp"}).drop(columns=[] if name == "Description" else ["country"])
    few, many = (read_items(rows, "utf-8", BadRows()) for rows in (log[:40], log))
    assert few["text"].to_pylist() == many["text"].to_pylist() == ["Lamp"] * 30


@pytest.mark.parametrize("header", ["sku,Bezeichnung", "item,label", "StockCode,Description"])
def test_titles_under_other_names(tmp_path, header):
    text = "\n".join([header, *map(",".join, LAMPS.items())])
    prepared(PAIRS, tmp_path, items=written(tmp_path, text, "items.csv"))
    assert titles(tmp_path) == LAMPS


@pytest.mark.parametrize("column", [{"genre": "Sea"}, {"description": "Long words " * 20}])
def test_an_item_file_with_no_titles_says_why(tmp_path, column):
    about = prepared(PAIRS, tmp_path, items=pd.DataFrame({"item": range(1, 31), **column}))
    assert about["dropped"] == {
        'titles, as the table has none in a column called "title" or "name"': 30
    }


@pytest.mark.parametrize(
    ("rated", "listed"), [("{:03}", "{}"), ("{}", "{:02}"), ("{}000", "{},000")]
)
def test_an_item_file_that_needs_other_zeros_is_asked_about(tmp_path, rated, listed):
    ratings = PAIRS.assign(item=(PAIRS["item"] * 5).map(rated.format))
    items = pd.DataFrame({"item": [listed.format(at * 5) for at in range(1, 31)], "title": "Lamp"})
    with pytest.raises(DistrecError, match="leading zeros"):
        prepared(ratings, tmp_path, items=items)


@pytest.mark.parametrize("form", ["{}.00", "{:.18e}"])
def test_an_item_file_whose_ids_became_floats_matches(tmp_path, form):
    rows = [f"{form.format(int(item))},{title}" for item, title in LAMPS.items()]
    prepared(PAIRS, tmp_path, items=written(tmp_path, "\n".join(rows), "items.csv"))
    assert titles(tmp_path) == LAMPS
