"""What shops ask of a list: baskets, filters on the item file's columns, and reasons."""

import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.serving import reasons
from tests.serving.support import command

CONDITIONS = [
    ("category=space", "Category == 'Space'"),
    (["Category = Space|Crime", "stock>0"], "Category in ['Space', 'Crime'] and stock > 0"),
    (
        {"category": ["Space", "Crime"], "stock": 2.0},
        "Category in ['Space', 'Crime'] and stock == 2",
    ),
    ("stock<=1", "stock <= 1"),
    ("stock=3.0", "stock == 3"),
    ("tags=new", "tags == 'new|sale'"),
    ("tags!=sale", "tags == ''"),
]


@pytest.mark.parametrize(("where", "query"), CONDITIONS)
def test_a_filtered_list_is_the_whole_ranking_less_what_fails(shop, stock, where, query):
    passing = set(stock.query(query)["item"])
    whole = shop.recommend("5", 500)["item"]
    assert shop.recommend("5", 4, where=where)["item"].tolist() == [*whole[whole.isin(passing)][:4]]
    whole = shop.similar("5", 500)["similar"]
    assert shop.similar("5", 4, where=where)["similar"].tolist() == [
        *whole[whole.isin(passing)][:4]
    ]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("colour=red", 'no column "colour". They have: title, text, category, tags, stock'),
        ("in stock", "not a condition"),
        ("category>3", "column of numbers"),
        ("stock>many", "column of numbers"),
        ("stock>9", "leave no item"),
    ],
)
def test_a_bad_condition_names_its_cause(shop, where, cause):
    with pytest.raises(DistrecError, match=cause):
        shop.recommend("5", where=where)


def test_a_fresh_catalogue_replaces_its_own_columns(shop, stock, tmp_path):
    space = stock.query("Category == 'Space'")["item"].tolist()
    fresh = pd.DataFrame({"sku": [*space[:3], "unheard of"], "Stock": [0, 7, 9, 9]})
    fresh.to_csv(tmp_path / "stock.csv", index=False)
    where = "--where", "stock>0", "--where", "category=Space", "--keep-seen"
    out = "--catalogue", tmp_path / "stock.csv", "--out", tmp_path / "lists.csv"
    command("recommend", shop.run.folder, "--user", 5, *where, *out)
    assert set(pd.read_csv(tmp_path / "lists.csv", dtype=str)["item"]) == set(space[1:3])
    with pytest.raises(DistrecError, match="Give a --where"):
        shop.recommend("5", catalogue=fresh)


def test_cells_with_several_values_and_files_without_a_header(shop, tmp_path):
    def passing(where, catalogue):
        return set(shop.recommend("5", keep_seen=True, where=where, catalogue=catalogue)["item"])

    listed = pd.DataFrame({"item": [1, 2], "tags": [["a b", "c"], ["a"]], "sold": [True, False]})
    assert (passing("tags=a b", listed), passing("sold=false", listed)) == ({"1"}, {"2"})
    depots = pd.DataFrame({"item": [1, 1, 2, 2], "depot": [*"abab"], "quantity": [0, 3, 0, 0]})
    assert passing("quantity>0", depots) == {"1"}
    (file := tmp_path / "films.dat").write_text("1::Up::Comedy|Drama\n2::Jaws::Horror\n")
    assert passing("column 3=drama", file) == {"1"}
    log = depots.assign(customer=[*"wxyz"], category=[*"ccdd"])
    with pytest.raises(DistrecError, match='no column "customer"'):
        passing("customer=w", log)
    assert passing("category=d", log) == {"2"}


def test_an_unused_reading_option_is_refused(shop, ratings, tmp_path):
    ratings[:50][["user", "item"]].to_csv(file := tmp_path / "ratings.csv", index=False)
    run, out = shop.run.folder, tmp_path / "out.csv"
    for arguments in [
        ("recommend", run, "--user", 5, "--out", out),
        ("recommend", run, "--history", file, "--out", out),
        ("predict", run, file, "--out", out),
        ("evaluate", run, file),
        ("compare", run, run, file),
    ]:
        with pytest.raises(DistrecError, match="--time-format would be unused"):
            command(*arguments, "--time-format", "%d/%m/%Y")
    assert not out.exists()


def test_notes_are_printed_once_even_if_they_lead_to_an_error(shop, capsys):
    model = distrec.load(shop.run.folder)
    with pytest.raises(DistrecError, match="leave no item"):
        model.recommend("5", only=["misspelt"])
    model.recommend("5", never=["misspelt"])
    model.similar("5", never=["misspelt"])
    assert capsys.readouterr().err.count('"misspelt", match no item') == 3


def test_columns_outlast_init_and_newer_values_win(shop, ratings, stock, tmp_path):
    def passing(model, where):
        return set(model.recommend("5", 500, keep_seen=True, where=where)["item"])

    newer = ratings.assign(user="new " + ratings["user"])[:400]
    plain = distrec.train(newer, tmp_path / "plain", init=shop.run.folder, quiet=True)
    assert passing(plain, "stock=0") == set(stock.query("stock == 0")["item"])
    items = stock[["item", "title"]][:60].assign(stock=50)
    fresh = distrec.train(newer, tmp_path / "fresh", init=shop.run.folder, items=items, quiet=True)
    assert passing(fresh, "stock>9") == set(items["item"])
    assert passing(fresh, "stock=0") == set(stock[60:].query("stock == 0")["item"])
    assert passing(fresh, "category=Space") == passing(shop, "category=Space")


def test_a_basket_is_a_visitors_or_adds_to_one_users_history(shop):
    basket = shop.recommend("5", 2)["item"].tolist()
    for user in "5", "visitor":
        expected = shop.recommend(history=pd.DataFrame({"user": user, "item": basket}))
        found = shop.recommend(None if user == "visitor" else user, history=basket)
        pd.testing.assert_frame_equal(found, expected)
    with pytest.raises(DistrecError, match="one user's"):
        shop.recommend(["5", "6"], history=basket)


def test_an_empty_basket_adds_nothing(shop):
    assert shop.recommend(history=[])["item"].equals(shop.recommend("stranger")["item"])
    assert shop.recommend("5", history=[])["item"].equals(shop.recommend("5")["item"])


def test_a_visitor_is_not_the_customer_of_that_name(ratings, tmp_path):
    named = ratings.assign(user=ratings["user"].replace("5", "visitor"))
    model = distrec.train(named, tmp_path, model="ease", quiet=True)
    assert len(model.recommend(n=500, history=["1"])) == ratings["item"].nunique() - 1


@pytest.mark.parametrize("model", ["shop", "stars_model"])
def test_reasons_are_the_items_whose_loss_costs_most(request, model, ratings, monkeypatch):
    monkeypatch.setattr(reasons, "_BLOCK_ENTRIES", 50)
    model, history = request.getfixturevalue(model), ratings.query("user == '5'").assign(user="x")

    def scores(events):
        return model.recommend(n=500, history=events, keep_seen=True).set_index("item")["score"]

    losses = pd.DataFrame(
        {
            item: scores(history) - scores(history[history["item"] != item])
            for item in history["item"]
        }
    )
    for row in model.recommend(n=3, history=history, reasons=True).itertuples():
        given = losses.loc[row.item, [row.reason_1, row.reason_2, row.reason_3]]
        assert given.tolist() == pytest.approx(losses.loc[row.item].nlargest(3).tolist(), abs=1e-3)


def test_reasons_come_from_the_history_or_not_at_all(shop, ratings):
    alone = shop.recommend(history=["7"], reasons=True)
    assert (set(alone["reason_1"]), alone["reason_2"].isna().all()) == ({"7"}, True)
    assert shop.recommend("stranger", reasons=True)["reason_1"].isna().all()
    had = set(ratings.query("user == '5'")["item"])
    assert set(shop.recommend("5", reasons=True)["reason_1"]) <= had
    printed = command("recommend", shop.run.folder, "--basket", 7, "--reasons", "-n", 1).stdout
    assert (
        shop.titles()(shop.item_ids.names.filter(shop.items["id"].to_numpy() == "7"))[0] in printed
    )
