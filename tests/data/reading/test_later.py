"""A run reads later files as it read its first, and ids by one rule."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distrec
from distrec import DistrecError
from distrec.data import migration
from distrec.data.reading.ids import Ids
from distrec.data.reading.later import LaterReader
from distrec.data.reading.remembered import Remembered
from distrec.settings.data import Reading
from tests.data.reading.files import PAIRS, STARS, bare, values_of, written

NEW = STARS.assign(item=STARS["item"] % 30 + 1)[:30]


def trained(source, folder, name="run", **options):
    source = written(folder, source, f"{name}.csv") if isinstance(source, str) else source
    return distrec.train(source, folder / name, epochs=1, quiet=True, **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(PAIRS, tmp_path_factory.mktemp("clicks"), model="ease")


def reader(items=("50", "100", "181", "007"), titles=None, highest=None, **remembered):
    earlier = Remembered(**{"feedback": "implicit"} | remembered)
    return LaterReader(Reading(), earlier, Ids(pa.array(items)), titles, highest)


@pytest.mark.parametrize("order", ["item,user,rating", "rating,-,item,user"])
def test_a_run_remembers_the_order_of_its_columns(tmp_path, order):
    def text(frame):
        return bare(frame.assign(**{"-": 0})[order.split(",")])

    model, later = trained(text(STARS), tmp_path, columns=order), written(tmp_path, text(NEW))
    assert model.evaluate(later) == model.evaluate(NEW)
    assert model.recommend(history=later).equals(model.recommend(history=NEW))
    for pairs in (later, written(tmp_path, bare(NEW[["item", "user"]]), "pairs.csv")):
        assert model.predict(pairs).equals(model.predict(NEW))
    assert model.recommend(never_pairs=later).equals(model.recommend(never_pairs=NEW))
    trained(later, tmp_path, "next", init=tmp_path / "run")
    assert set(distrec.load(tmp_path / "next").recommend()["user"]) == set(
        STARS["user"].astype(str)
    )


def test_a_later_file_whose_order_is_in_doubt_is_asked_about(tmp_path):
    model = trained(STARS[["item", "user", "rating"]], tmp_path)
    with pytest.raises(DistrecError, match="training read item,user,rating"):
        model.evaluate(written(tmp_path, bare(NEW)))
    assert model.evaluate(tmp_path / "ratings.csv", columns="user,item,rating")["ratings"] == 30


def test_a_day_of_only_fives_is_still_stars(tmp_path):
    fives = NEW.assign(rating=5)
    model = trained(STARS, tmp_path, test=fives)
    assert model.evaluate()["rmse"] == pytest.approx(model.evaluate(fives)["rmse"])
    assert "rmse" in trained(fives, tmp_path, "next", init=tmp_path / "run").evaluate(
        NEW[:0:-1].assign(user=120)
    )


def test_a_run_remembers_that_days_come_first(tmp_path):
    trained(STARS.assign(date="25/12/2019"), tmp_path)
    for name, date in {"ambiguous": "01/02/2020", "iso": "2020-02-01"}.items():
        options = {"init": tmp_path / "run", "since": "2020-02-01", "until": "2020-02-01"}
        lists = trained(
            NEW.assign(date=date, user=NEW["user"] - 94), tmp_path, name, **options
        ).recommend()
        assert "7" in set(lists["user"])


def test_a_run_remembers_which_rows_are_interactions(tmp_path, capsys):
    trained(PAIRS.assign(kept=np.arange(120) % 9 > 0), tmp_path, columns="count=kept")
    later = NEW[["user", "item"]].assign(kept=np.arange(30) < 20)
    assert distrec.load(tmp_path / "run").evaluate(later)["ratings"] == 20
    assert "10 rows that say no were left out." in capsys.readouterr().err


def test_guests_and_returns_in_later_files_are_counted(tmp_path, capsys):
    trained(PAIRS.assign(quantity=2), tmp_path)
    model = distrec.load(tmp_path / "run")
    later = written(tmp_path, "user,item,quantity\n101,2,1\n,3,1\n101,3,-1\n")
    assert model.evaluate(later)["ratings"] == 1
    assert "1 returns, with a negative count, were left out." in capsys.readouterr().err
    assert model.predict(later)["item"].tolist() == ["2", "3"]
    assert "1 lines of guests, with no user, were left out." in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"feedback": "implicit"}, {"threshold": 4}], ids=str)
def test_options_that_contradict_the_earlier_run_are_refused(tmp_path, options):
    trained(STARS, tmp_path)
    with pytest.raises(DistrecError, match=f"--{next(iter(options))} .* contradicts"):
        trained(NEW, tmp_path, "next", init=tmp_path / "run", **options)


@pytest.mark.parametrize(
    "text",
    [
        "5,Star Wars\n10,Fargo\n18,Good, Bad and Ugly\n",
        "5 Star Wars\n10 Fargo\n18 Up\n",
        "Star Wars\t5\nFargo\t10\nUp\t18\n",
        "5,Star Wars,2\n10,Fargo,3\n18,Up,4\n",
        "5,10,18",
        "5 10 18\n",
        "5, 10,\n18\n",
        "[5, 10, 18]",
        "5.0\n10.0\n1.8e+01\n",
        "# out of stock\n5\n\n10\r\n18",
        "title,movieId\nStar Wars,5\nFargo,10\nUp,18\n",
        "user,item\n1,5\n2,10\n3,18\n",
    ],
)
def test_ban_lists_as_people_write_them(model, tmp_path, text):
    lists = model.recommend("101", 30, keep_seen=True, never=written(tmp_path, text, "never.txt"))
    assert set(range(1, 31)) - set(lists["item"].astype(int)) == {5, 10, 18}


def test_ids_that_match_nothing_are_counted(tmp_path, capsys):
    trained(PAIRS, tmp_path, model="ease")
    distrec.load(tmp_path / "run").recommend("101", never=["5", "Up", "99"])
    assert '2 id(s) in --never, such as "Up", match no item.' in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["star wars\nGood, Bad\n12 Monkeys\nDune", 'title\n"Good, Bad"\n50\n12 Monkeys\nDune']
)
def test_titles_stand_for_their_items(tmp_path, text):
    later = reader(
        ["50", "100", "181", "12"], pa.array(["Star Wars", "Good, Bad", "12 Monkeys", ""])
    )
    banned = later.item_ids(written(tmp_path, text), "--never")
    assert sorted(banned.to_pylist()) == ["100", "181", "50"]
    assert later.notes == {'id(s) in --never, such as "Dune", match no item.': 1}


def test_two_columns_of_ids_are_asked_about(model, tmp_path):
    with pytest.raises(DistrecError, match="could each be the items"):
        model.recommend("101", never=written(tmp_path, "1,5\n2,10\n"))


@pytest.mark.parametrize("never", [["005"], ["10", "018"]])
def test_a_ban_that_needs_other_zeros_is_asked_about(model, never):
    with pytest.raises(DistrecError, match="leading zeros"):
        model.recommend("101", never=never)


COLLECTIONS = {
    "a frame": lambda role, ids: pd.DataFrame({"note": "x", f"{role}_id": ids}),
    "one column": lambda _, ids: pd.DataFrame({"which": ids}),
    "a polars frame": lambda role, ids: pl.DataFrame({role: ids}),
    "a polars Series": lambda _, ids: pl.Series(ids),
    "polars categories": lambda _, ids: pl.Series(map(str, ids), dtype=pl.Categorical),
    "an Arrow table": lambda role, ids: pa.table({role: ids}),
    "Arrow floats": lambda _, ids: pa.chunked_array([ids], pa.float64()),
    "a column vector": lambda _, ids: np.array(ids)[:, None],
    "floats as text": lambda _, ids: [f"{each}.0" for each in ids],
    "bytes": lambda _, ids: np.array(ids).astype("S"),
    "a generator": lambda _, ids: iter(ids),
}


@pytest.mark.parametrize("form", COLLECTIONS)
def test_any_collection_of_ids(model, form):
    users, never = COLLECTIONS[form]("user", [101, 102]), COLLECTIONS[form]("item", [5, 10])
    expected = model.recommend(["101", "102"], 30, never=["5", "10"])
    assert values_of(model.recommend(users, 30, never=never)) == values_of(expected)


@pytest.mark.parametrize(
    "users",
    [
        {"user": [101]},
        [[101, 102]],
        [101, None],
        np.array([True]),
        pd.DataFrame({"a": [1], "b": [2]}),
        object(),
    ],
    ids=["a dict", "nested", "a gap", "a mask", "two columns", "an object"],
)
def test_what_is_not_ids_is_refused(model, users):
    with pytest.raises(DistrecError, match=r"not the id of a user|which column has the users"):
        model.recommend(users)


@pytest.mark.parametrize(
    "basket", [["5", "12"], (5, 12), np.array([5, 12]), pd.Series(["5", "12"])]
)
def test_a_basket_is_one_visitors_history(model, basket):
    expected = model.recommend(history=pd.DataFrame({"user": "visitor", "item": [5, 12]}))
    assert model.recommend(history=basket).equals(expected)


def test_a_list_of_files_or_frames_is_not_a_basket(model, tmp_path):
    path, expected = str(written(tmp_path, bare(NEW))), model.recommend(history=NEW)
    assert model.recommend(history=[path]).equals(expected)
    assert model.recommend(history=[NEW[:9], NEW[9:]]).equals(expected)
    with pytest.raises(DistrecError, match="does not exist"):
        model.recommend(history=["histroy.csv"])


def test_a_basket_keeps_its_order_and_its_items_are_liked():
    events = reader(highest=4.5, feedback="explicit").events(["181", "new", "50"]).to_pydict()
    assert (events["item"], events["value"]) == (["181", "new", "50"], [4.5] * 3)
    assert reader(threshold=4).events(["50"])["value"].to_pylist() == [4]


def test_an_id_that_was_stored_as_a_float_is_found():
    items = reader(["1.0", "1.5", "2.000000000000000000e+00"]).items
    assert items.numbers(pa.array(["1", "1.0", "1.5", "2", "3"])).tolist() == [0, 0, 1, 2, -1]


def test_format_1_gives_up_its_order_and_its_dates(tmp_path):
    earlier = migration.remembered(
        {
            "feedback": "implicit",
            "columns": {
                "item": "column 1",
                "user": "column 3",
                "count": "column 4",
                "time": "column 5",
            },
            "options": {
                "columns": "item,-,user,plays,date",
                "time_format": "%d/%m/%Y",
                "threshold": None,
            },
        }
    )
    events = reader(**earlier.model_dump()).events(written(tmp_path, "50,x,ann,3,02/01/1970\n"))
    assert events.to_pylist() == [{"user": "ann", "item": "50", "value": 3, "time": 86_400_000}]


def test_a_reading_option_that_bears_on_nothing_is_refused():
    plain = reader()
    later = LaterReader(Reading(columns="item,user"), plain.remembered, plain.items)
    with pytest.raises(DistrecError, match="--columns would be unused"):
        later.refuse_unused()
    assert later.events(pd.DataFrame([[50, 1]]))["item"].to_pylist() == ["50"]
    later.refuse_unused()
