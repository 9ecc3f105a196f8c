"""Ids, histories, filters and damaged runs."""

import json
import shutil

import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.serving import audience, predictions
from distrec.serving.output import write_table
from distrec.storage import locate
from tests.support import pairs_of

ODD_IDS = ["007", "7", "1e5", "NA", "null", "12345678901234567890", "7.50", "张伟", 'a,"b"', "=1+1"]
ODD_IDS += ["3f2b8c1e-9d4a-4c7e-b1a0-5e6f7a8b9c0d"]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_ids_come_back_unchanged(tmp_path, ending):
    pairs = [
        (u, i, (a + b) % 5) for a, u in enumerate(ODD_IDS) for b, i in enumerate(ODD_IDS) if u != i
    ]
    frame = pd.DataFrame(pairs, columns=["user", "item", "rating"])
    frame.to_csv(tmp_path / "in.csv", index=False)
    model = distrec.train(tmp_path / "in.csv", tmp_path / "run", epochs=2, quiet=True)
    assert pairs_of(model.recommend(ODD_IDS)) == {(each, each) for each in ODD_IDS}
    tables = model.predictions(
        tmp_path / "in.csv", None, model.reader(distrec.settings.data.Reading())
    )
    write_table(locate(out := tmp_path / f"out.{ending}"), predictions.SCHEMA, tables)
    back = (
        pd.read_parquet(out)
        if ending == "parquet"
        else pd.read_csv(out, dtype=str, keep_default_na=False)
    )
    assert back[["user", "item"]].to_numpy().tolist() == frame[["user", "item"]].to_numpy().tolist()


def test_ids_of_any_type_match(stars_model):
    expected = stars_model.predict(pd.DataFrame({"user": ["42"], "item": ["7"]}))
    pd.testing.assert_frame_equal(
        stars_model.predict(pd.DataFrame({"user": [42.0], "item": [7]})), expected
    )
    for user in (42, 42.0, [42], pd.Series([42.0]), "42"):
        pd.testing.assert_frame_equal(stars_model.recommend(user), stars_model.recommend(["42"]))


def test_no_pairs_and_no_users_give_empty_frames(stars_model, ratings):
    assert stars_model.predict(ratings[:0]).shape == (0, 3)
    assert stars_model.recommend([]).shape == (0, 4)


def test_small_blocks_give_the_same_answers(stars_model, ratings, monkeypatch):
    pairs, history = ratings.sample(frac=1, random_state=0), ratings[::40].assign(rating=1)
    expected = stars_model.predict(pairs, history), stars_model.recommend(history=history)
    monkeypatch.setattr(predictions, "BLOCK_USERS", 7)
    monkeypatch.setattr(audience, "BLOCK_USERS", 7)
    pd.testing.assert_frame_equal(stars_model.predict(pairs, history), expected[0], atol=1e-3)
    pd.testing.assert_frame_equal(stars_model.recommend(history=history), expected[1], atol=1e-3)


def test_new_ratings_join_a_known_users_history(stars_model, ratings, items):
    offered = stars_model.recommend("5", n=3)["item"]
    history = pd.DataFrame({"user": "5", "item": offered[:2], "rating": 1})
    lists = stars_model.recommend(history=history, n=500)
    assert set(lists["item"]) == set(items["item"]) - {
        *offered[:2],
        *ratings.query("user == '5'")["item"],
    }
    pairs = pd.DataFrame({"user": ["5", "6"], "item": offered[0]})
    change = (
        stars_model.predict(pairs, history)["prediction"] - stars_model.predict(pairs)["prediction"]
    )
    assert change[0] < -0.1
    assert change[1] == 0


def test_a_user_with_nothing_usable_gets_popular_items_and_is_told(stars_model, capsys):
    model = distrec.load(stars_model.run.folder)
    lists = model.recommend(
        history=pd.DataFrame({"user": ["x"], "item": ["unheard of"], "rating": [5]})
    )
    counts = model.run.dataset.items.to_pandas().set_index("id").eval("train + valid")
    assert counts[lists["item"]].tolist() == counts.nlargest(10).tolist()
    told = capsys.readouterr().err
    assert "1 rating(s) in the history" in told
    assert "1 user(s) have no ratings" in told
    assert model.recommend("x")["item"].equals(lists["item"])


def test_filters(stars_model, ratings, tmp_path):
    def offered(user="5", n=4, **filters):
        return stars_model.recommend(user, n, **filters)["item"].tolist()

    best = offered(n=8)
    (tmp_path / "never.txt").write_text(f"{best[0]}\n{best[2]}\nunknown\n")
    assert offered(never=tmp_path / "never.txt") == [best[1], *best[3:6]]
    assert offered(only=[best[5], best[1], "unknown"]) == [best[1], best[5]]
    banned = pd.DataFrame({"user": ["5", "9"], "item": best[:2]})
    assert offered(never_pairs=banned) == best[1:5]
    assert offered("6", never_pairs=banned) == offered("6")
    assert set(offered(n=500, keep_seen=True)) == set(ratings["item"])
    with pytest.raises(DistrecError, match="leave no item"):
        offered(only=["unknown"])
    with pytest.raises(DistrecError, match="no model of item text"):
        offered(items=pd.DataFrame({"item": ["a"], "text": ["words"]}))


def test_items_rated_below_the_threshold_are_not_offered(ratings, tmp_path):
    model = distrec.train(ratings, tmp_path, threshold=4, model="ease", quiet=True)
    assert not pairs_of(model.recommend(n=200)) & pairs_of(ratings)
    history = ratings.query("user == '5'").assign(user="new")
    assert model.recommend(history=history)["item"].equals(model.recommend("5")["item"])


def test_similar_items_share_a_genre(stars_model, items):
    genre = items.set_index("item")["title"].str.split().str[1]
    similar = stars_model.similar(items["item"], n=3)
    assert (similar["item"] != similar["similar"]).all()
    assert (genre[similar["item"]].to_numpy() == genre[similar["similar"]].to_numpy()).mean() > 0.8


def test_an_output_appears_only_when_it_is_complete(tmp_path):
    def failing():
        yield predictions.SCHEMA.empty_table()
        raise DistrecError("a bad row")

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(DistrecError):
        write_table(locate(tmp_path / "out.csv"), predictions.SCHEMA, failing())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "file",
    [
        "run.json",
        "members/deepae/scorer.safetensors",
        "data/users.parquet",
        "data/user-rows/part-00000.parquet",
    ],
)
def test_a_damaged_run_names_the_file(stars_model, tmp_path, file):
    shutil.copytree(stars_model.run.folder.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-50])
    for use in (distrec.info, lambda run: distrec.load(run).recommend("1")):
        with pytest.raises(DistrecError, match=f"{file} is missing or damaged"):
            use(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(DistrecError, match=r"format 99.*Upgrade"):
        distrec.load(tmp_path)


@pytest.mark.parametrize("split", [None, "random", "time"])
def test_an_item_below_the_threshold_is_never_recommended_back(ratings, tmp_path, split):
    loner = ratings[:1].assign(user="zz", item="liked by nobody", rating=1)
    given = pd.concat(
        [ratings.assign(rating=ratings["rating"].mask(ratings["user"] == "7", 1)), loner]
    )
    model = distrec.train(given, tmp_path, threshold=4, split=split, model="ease", quiet=True)
    lists = model.recommend(given["user"], n=200)
    assert set(lists["user"]) == set(given["user"])
    assert not pairs_of(lists) & pairs_of(given)


def test_a_run_remembers_its_header_names(ratings, tmp_path):
    plain = ratings[["user", "item", "rating"]]
    own = plain.set_axis(["who", "what", "grade"], axis=1)
    model = distrec.train(own, tmp_path / "run", columns=list(own), epochs=1, quiet=True)
    own[:3].assign(who="ann")[["what", "who", "grade"]].to_csv(tmp_path / "new.csv", index=False)
    pd.testing.assert_frame_equal(model.predict(own), model.predict(plain))
    pd.testing.assert_frame_equal(
        model.recommend(history=tmp_path / "new.csv"),
        model.recommend(history=plain[:3].assign(user="ann")),
    )
