"""Settings, output folders, defaults on odd data, blends, and going on from a run."""

import numpy as np
import pandas as pd
import pytest
import yaml

import distrec
from distrec import DistrecError
from distrec.data.dataset import Dataset
from distrec.settings.request import Request, make_request, shipped_jobs
from distrec.storage import locate
from distrec.workflows.defaults import choose_job
from tests.support import entries, pairs_of, records


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"model.dropuot": 0.1}}, "Did you mean model.dropout"),
        ({"settings": {"train.batchsize": 1}}, "Did you mean train.batch_size"),
        ({"settings": {"lr": 1}}, "Did you mean train.lr"),
        ({"settings": {"model.kl_weight": 1}}, "no setting model.kl_weight"),
        ({"settings": {"train.lr": -1}}, "train.lr cannot be -1"),
        ({"settings": {"train.epochs": "many"}}, "train.epochs cannot be 'many'"),
        ({"settings": {"train.metric": "ndcg@10"}}, "does not suit"),
        ({"settings": {"model.output_activation": True}}, "cannot reach the ratings"),
        ({"epoch": 3}, "Did you mean epochs"),
        ({"model": "deepea"}, "Did you mean deepae"),
        ({"model": "cidl"}, "--feedback implicit"),
        ({"job": "deepae-netflx"}, "Did you mean deepae-netflix"),
        ({"job": "deepae-netflix", "model": "revae"}, "Leave out --model"),
        ({"split": "time"}, "prepared already"),
        ({"workers": 0}, "workers cannot be 0"),
    ],
)
def test_mistakes_are_named(stars, tmp_path, options, message):
    with pytest.raises(DistrecError, match=message):
        distrec.train(stars, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", [name for name in shipped_jobs() if "/" not in name])
def test_shipped_jobs_are_valid(stars, clicks, name):
    dataset = Dataset(locate(clicks if "cidl" in name else stars))
    job = choose_job(make_request(name, None, {}), dataset, 1e10)
    assert choose_job(Request.of(yaml.safe_load(yaml.safe_dump(job.tree()))), dataset, 1e10) == job


def test_nothing_in_an_output_folder_is_destroyed(stars, stars_model, ratings, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run = stars_model.run.folder
    before = snapshot(tmp_path), snapshot(run)
    for command in (
        lambda: distrec.train(stars, tmp_path),
        lambda: distrec.prepare(ratings, tmp_path),
        lambda: distrec.prepare(ratings, run),
        lambda: distrec.blend([run, run], tmp_path),
        lambda: distrec.train(stars, tmp_path / "notes.txt"),
    ):
        with pytest.raises(DistrecError, match="Choose another"):
            command()
    with pytest.raises(DistrecError, match=r"train\.epochs was 30 and is now 31"):
        distrec.train(stars, run, epochs=31)
    with pytest.raises(DistrecError, match=r"data\.train was \d+ and is now"):
        distrec.train(ratings[9:], run, split="random", epochs=30, quiet=True)
    distrec.train(stars, run, epochs=30, quiet=True)
    assert (snapshot(tmp_path), snapshot(run)) == before


def test_the_recorded_job_repeats_the_run(stars, stars_model, ratings, tmp_path):
    again = distrec.train(stars, tmp_path, job=stars_model.run.job, quiet=True)
    pd.testing.assert_frame_equal(again.predict(ratings), stars_model.predict(ratings))


@pytest.mark.parametrize(("scale", "shift"), [(0.25, -0.25), (5, -15), (25, -25)])
def test_any_rating_scale_gives_the_same_model(stars_model, ratings, tmp_path, scale, shift):
    scaled = ratings.assign(rating=ratings["rating"] * scale + shift)
    result = distrec.train(scaled, tmp_path, split="random", epochs=30, quiet=True).evaluate()
    assert result["rmse"] / scale == pytest.approx(stars_model.evaluate()["rmse"], rel=1e-3)


def test_a_model_that_loses_says_so_and_gives_way_to_the_baseline(ratings, tmp_path, capsys):
    noise = ratings.assign(rating=np.random.default_rng(0).integers(1, 6, len(ratings)))
    overfit = {"model.hide": 0, "train.weight_decay": 0, "train.validate_every": 100}
    result = distrec.train(noise, tmp_path, split="random", settings=overfit).evaluate()
    assert "deepae does not beat the bias baseline" in capsys.readouterr().err
    assert result["rmse"] == pytest.approx(result["baseline_rmse"])


@pytest.mark.parametrize("feedback", ["explicit", "implicit"])
def test_the_smallest_data_trains(tmp_path, feedback):
    tiny = pd.DataFrame({"user": list("aab"), "item": list("xyx"), "rating": 3})
    model = distrec.train(tiny, tmp_path, feedback=feedback, quiet=True)
    assert pairs_of(model.recommend()) == {("b", "y")}
    assert np.isfinite(model.predict(tiny)["prediction"]).all()


def test_the_orientation_and_the_width_follow_the_memory(tmp_path):
    at = np.arange(200_000)
    frame = pd.DataFrame({"user": at % 10_007, "item": at % 2003, "rating": at % 5})
    distrec.prepare(frame, tmp_path, quiet=True)

    def chosen(spare):
        job = choose_job(Request(), Dataset(locate(tmp_path)), (0.8e9 + spare) / 0.6)
        return job.members["deepae"].model.rows, *job.members["deepae"].model.layers

    assert [chosen(spare) for spare in (1e9, 1e8, 5e7, 0)] == [
        ("items", 256),
        ("items", 128),
        ("users", 256),
        ("users", 64),
    ]


@pytest.mark.slow
def test_a_blend_of_runs_is_the_blend_that_one_job_trains(stars, ratings, tmp_path):
    members = [{"model": {"name": "deepae", "rows": rows}} for rows in ("items", "users")]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"blend": members}))
    together = distrec.train(
        stars, tmp_path / "together", job=tmp_path / "job.yaml", epochs=20, quiet=True
    )
    apart = [
        distrec.train(stars, tmp_path / m["model"]["rows"], settings=m, epochs=20, quiet=True)
        for m in members
    ]
    blend = distrec.blend([each.run.folder for each in apart], tmp_path / "blend")
    pd.testing.assert_frame_equal(blend.predict(ratings), together.predict(ratings))
    assert (
        blend.run.manifest.validation["rmse"]
        <= min(each.run.manifest.validation["rmse"] for each in apart) + 1e-3
    )
    assert len(records(tmp_path / "blend")) == len(records(tmp_path / "together")) == 40
    other = distrec.train(
        ratings, tmp_path / "other", split="random", split_seed=1, epochs=1, quiet=True
    )
    with pytest.raises(DistrecError, match="splits"):
        distrec.blend([blend.run.folder, other.run.folder], tmp_path / "refused")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"model": "cidl"}, {"feedback": "implicit", "items": None}]
)
@pytest.mark.parametrize("overlap", [0, 1000])
def test_going_on_from_a_run(ratings, items, tmp_path, options, overlap):
    ratings = ratings.sort_values("timestamp")
    old = ratings[:5000].query("user != '5' and item != '7'")
    new = pd.concat([ratings.drop(old.index), old[:overlap]])
    first = distrec.train(old, tmp_path / "first", quiet=True, **{"items": items} | options)
    second = distrec.train(
        new, tmp_path / "second", init=tmp_path / "first", split="random", split_seed=1, quiet=True
    )
    found = entries(tmp_path / "second/data")
    assert pairs_of(found) == pairs_of(ratings)
    assert pairs_of(old) <= pairs_of(found.query("split == 'train'"))
    assert len(records(second.run.folder)) < len(records(first.run.folder)) / 3
    assert "7" in set(second.recommend("5", n=200, keep_seen=True)["item"])
    result = second.evaluate()
    assert result["ndcg@10"] > 1.2 * result["baseline_ndcg@10"]
    assert options or result["rmse"] < 0.95 * result["baseline_rmse"]


@pytest.mark.parametrize("timed", [0, 1])
def test_going_on_where_only_one_side_has_times(ratings, tmp_path, timed):
    parts, options = [ratings[::2], ratings[1::2]], {"epochs": 2, "quiet": True}
    parts[1 - timed] = parts[1 - timed].drop(columns="timestamp")
    distrec.train(parts[0], tmp_path / "old", settings={"finish.times": True}, **options)
    model = distrec.train(parts[1], tmp_path / "new", init=tmp_path / "old", **options)
    times = entries(tmp_path / "new/data")["time"]
    assert (times > 0).sum() == len(parts[timed])
    assert model.run.manifest.weights.timed


@pytest.mark.parametrize("rated", [["1"], ["1", "new"]])
def test_going_on_with_a_day_of_one_user(stars_model, tmp_path, rated):
    day = pd.DataFrame({"user": "new", "item": rated, "rating": 5})
    model = distrec.train(day, tmp_path, init=stars_model.run.folder, epochs=1, quiet=True)
    assert len(model.user_ids) == len(stars_model.user_ids) + 1
    assert pairs_of(day) <= pairs_of(entries(model.run.data))
    assert model.run.manifest.weights == stars_model.run.manifest.weights


def test_a_dataset_that_cannot_be_written_to_is_left_alone(ratings, tmp_path, monkeypatch):
    distrec.prepare(ratings, data := tmp_path / "data", quiet=True)
    monkeypatch.setattr(distrec.storage, "may_write", lambda folder: False)  # root always may
    distrec.train(data, tmp_path / "run", epochs=2, settings={"model.rows": "items"}, quiet=True)
    assert not (data / "item-events").exists()
