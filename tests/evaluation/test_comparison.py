"""The gate: `compare`, `promote --check`, and the nightly script."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distrec
from distrec import DistrecError
from distrec.runs.live import open_run
from tests.serving.support import command
from tests.support import ROOT, pairs_of

CUT = 1_680_000_000


@pytest.fixture(scope="module")
def periods(ratings):
    return ratings[ratings["timestamp"] < CUT], ratings[ratings["timestamp"] >= CUT]


@pytest.fixture(scope="module")
def clickers(tmp_path_factory, periods):
    """An honest run, and one whose users are shuffled and which lacks some users and items."""
    shuffled = periods[0].assign(user=np.random.default_rng(0).permutation(periods[0]["user"]))
    shuffled = shuffled[~shuffled["user"].isin(["1", "2"]) & ~shuffled["item"].isin(["1", "2"])]
    return [
        distrec.train(each, tmp_path_factory.mktemp("run"), model="ease", quiet=True)
        for each in (periods[0], shuffled)
    ], [periods[0], shuffled]


def compare(old, new, ratings, folder):
    ratings.to_csv(folder / "ratings.csv", index=False)
    result = command("compare", old.run.folder, new.run.folder, folder / "ratings.csv", "--json")
    return result.exit_code, json.loads(result.stdout)


def ndcg(model, wanted, **options):
    lists = model.recommend(sorted(set(wanted["user"])), **options)
    hits = lists.merge(wanted[["user", "item"]].drop_duplicates())
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user"]).sum()
    ideal = np.cumsum(1 / np.log2(np.arange(10) + 2))
    counts = wanted.groupby("user")["item"].nunique()
    return gains.reindex(counts.index, fill_value=0) / ideal[counts.clip(upper=10) - 1]


def test_the_figures_are_those_of_a_paired_t_test_on_the_served_lists(clickers, periods, tmp_path):
    models, learned = clickers
    status, result = compare(*models, periods[1], tmp_path)
    had = pd.concat(learned)[["user", "item"]]
    pairs = pd.MultiIndex.from_frame(periods[1][["user", "item"]])
    old, new = (ndcg(m, periods[1][~pairs.isin(pairs_of(had))], never_pairs=had) for m in models)
    (measure,) = result["measures"]
    assert (status, result["keep_seen"], measure["users"]) == (3, False, len(old))
    assert (measure["old"], measure["new"]) == pytest.approx((old.mean(), new.mean()))
    assert measure["interval"] == pytest.approx(stats.ttest_rel(new, old).confidence_interval())
    assert compare(*models[::-1], periods[1], tmp_path)[0] == 0
    assert compare(models[0], models[0], periods[1], tmp_path)[0] == 0


def test_learned_events_are_left_out_and_later_repeats_are_scored(clickers, periods, tmp_path):
    (model, _), (before, after) = clickers[0], periods
    again = before[::10].assign(timestamp=CUT + 1)
    strangers = after[:7].assign(user="stranger")
    _, result = compare(model, model, pd.concat([before, after, again, strangers]), tmp_path)
    assert result["left_out"] == {"learned": len(before), "unknown_users": 7}
    assert (result["events"], result["keep_seen"]) == (len(after) + len(again), True)
    expected = ndcg(model, pd.concat([after, again]), keep_seen=True).mean()
    assert result["measures"][0]["old"] == pytest.approx(expected)
    assert not compare(model, model, pd.concat([after, again[:20]]), tmp_path)[1]["keep_seen"]
    # Without times, nothing tells a repeat from the event that was learned.
    _, result = compare(model, model, pd.concat([after, again])[["user", "item"]], tmp_path)
    assert result["left_out"]["learned"] == len(again)


def test_too_little_to_score(clickers, periods, tmp_path):
    few = periods[1][periods[1]["user"].astype(int) < 15]
    for ratings in periods[0], few, few[:1]:
        status, result = compare(*clickers[0], ratings, tmp_path)
        assert (status, result["verdict"]) == (4, "too little")


def test_stars_are_worse_if_either_the_errors_or_the_lists_are(periods, clickers, tmp_path):
    def trained(name, ratings):
        return distrec.train(ratings, tmp_path / name, epochs=15, quiet=True)

    def worse(new):
        status, result = compare(good, new, periods[1], tmp_path)
        return status, [measure["metric"] for measure in result["measures"] if measure["worse"]]

    good = trained("good", periods[0])
    shifted = trained("shifted", periods[0].assign(rating=periods[0]["rating"] + 1))
    assert worse(shifted) == (3, ["rmse"])
    measure = compare(good, shifted, periods[1], tmp_path)[1]["measures"][0]
    squares = pd.DataFrame({
        side: (model.predict(periods[1])["prediction"] - periods[1]["rating"]) ** 2
        for side, model in (("old", good), ("new", shifted))
    })  # fmt: skip
    assert [measure["old"], measure["new"]] == pytest.approx([*squares.mean() ** 0.5], rel=1e-5)
    by_user = squares.assign(count=1).groupby(periods[1]["user"]).sum().to_numpy()
    draws = by_user[np.random.default_rng(0).integers(len(by_user), size=(2000, len(by_user)))].sum(
        1
    )
    bootstrap = np.percentile(np.diff((draws[:, :2] / draws[:, 2:]) ** 0.5), [2.5, 97.5])
    assert measure["interval"] == pytest.approx(bootstrap, abs=0.1 * np.ptp(bootstrap))

    backwards = trained("backwards", periods[0])
    manifest = json.loads((file := tmp_path / "backwards/run.json").read_text())
    manifest["weights"]["ranking"] = [-weight for weight in manifest["weights"]["ranking"]]
    file.write_text(json.dumps(manifest))
    assert worse(backwards) == (3, ["ndcg@10"])
    with pytest.raises(DistrecError, match="same feedback"):
        compare(good, clickers[0][0], periods[1], tmp_path)


def test_a_run_that_fails_the_check_changes_nothing(clickers, periods, tmp_path):
    honest, shuffled = (model.run.folder for model in clickers[0])
    for name, frame in zip(("before", "after"), periods, strict=True):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)

    def promote(run, check, live):
        return command("promote", run, "--to", tmp_path / live, "--check", tmp_path / check)

    assert promote(honest, "after.csv", "live").exit_code == 0
    files = sorted(tmp_path.rglob("*")), (tmp_path / "live/live.json").read_text()
    refused = promote(shuffled, "after.csv", "live")
    assert (refused.exit_code, "worse in NDCG@10" in refused.stderr) == (3, True)
    refused = promote(shuffled, "before.csv", "live")
    assert (refused.exit_code, f"{len(periods[0]):,} event(s) were" in refused.stderr) == (4, True)
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "live/live.json").read_text()) == files
    assert [promote(run, "after.csv", "other").exit_code for run in (shuffled, honest)] == [0, 0]
    assert open_run(tmp_path / "other").folder.name == open_run(tmp_path / "live").folder.name


@pytest.mark.slow
def test_the_nightly_script_learns_yesterday_and_can_roll_back(ratings, tmp_path):
    day = np.minimum((ratings["timestamp"] - 1_600_000_000) // 10_000_000, 9) + 1
    log = ratings[["user", "item"]].assign(date=[f"2024-03-{each:02} 12:00" for each in day])
    live = tmp_path / "live"

    def night(newest, *options):
        log[day <= newest].to_csv(tmp_path / "log.csv", index=False)
        script = [
            sys.executable,
            ROOT / "examples/nightly.py",
            tmp_path / "log.csv",
            live,
            *options,
        ]
        return subprocess.call(script), distrec.info(live)["events"]

    assert night(8) == (0, (day < 8).sum())
    assert night(9, "--smoke-test", "false") == (5, (day < 8).sum())
    (undone,) = (live / "runs").glob("before-2024-03-09-*")
    assert distrec.info(undone)["events"] == (day < 9).sum()
