"""A run's accuracy on held-out ratings, beside its baseline's, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrec.data.numbered import BLOCK_USERS, NumberedEvents
from distrec.data.rows import Rows, Split
from distrec.errors import DistrecError
from distrec.evaluation.leaks import leak
from distrec.models.scorer import Histories
from distrec.runs.run import Run
from distrec.scoring import metrics
from distrec.scoring.blend import Blend
from distrec.scoring.sample import relevant_items
from distrec.scoring.weights import Weights

Evaluation = dict[str, Any]
ACTIVITY_BOUNDS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000)  # of the ratings that training saw
_STAR_RANKING_USERS = 20_000  # ranking by stars is scored on an even sample of about this many


def evaluate(run: Run, blend: Blend, given: NumberedEvents | None = None) -> Evaluation:
    """Score a file, or else test, or else repeat the validation metrics."""
    manifest, data = run.manifest, run.dataset.manifest
    if (problem := leak(run)) and (given is None or _in_test_period(run, given)):
        raise DistrecError(problem)
    if given is None and (not data.test or manifest.learned >= Split.TEST):
        baseline = {f"baseline_{name}": value for name, value in manifest.baseline.items()}
        return {"split": "validation", "ratings": data.valid, **manifest.validation, **baseline}
    tally = _Tally(blend, manifest.learned, len(given.names) if given else data.users)
    trained_on = 0 if given else data.dropped.get("held out but already trained on", 0)
    for events, held in _file_blocks(run, given) if given else _test_blocks(run):
        past, unseen = events.up_to(run.past), held
        if given:
            scored = unseen = held.where(~held.also_in(past))
            if tally.explicit and manifest.learned < run.past:
                # Only ranking reads validation here, so its ratings can still be scored.
                scored = held.where(~held.also_in(events.up_to(manifest.learned)))
            trained_on, held = trained_on + len(held.cols) - len(scored.cols), scored
        tally.add(past, held, unseen)
    if not tally.ratings:
        raise DistrecError(
            f"There is nothing to score: the run trained on all {trained_on:,} of these pairs. "
            "Give ratings that it has not seen."
        )
    return {"split": "file" if given else "test", "trained_on": trained_on, **tally.result()}


def _in_test_period(run: Run, given: NumberedEvents) -> bool:
    """Whether a file has events of that period, as their times or their pairs show."""
    times, period = given.events.columns["times"], run.dataset.validated_period
    if ((times >= (period or 0)) & (times <= (run.dataset.manifest.last_time or 0))).any():
        return True
    blocks = _file_blocks(run, given)
    return any(held.also_in(events.only(Split.TEST)).any() for events, held in blocks)


def _test_blocks(run: Run) -> Iterator[tuple[Rows, Rows]]:
    for events in run.dataset.table("users"):
        held = run.dataset.feedback.by_first_split(events).only(Split.TEST)
        at = np.flatnonzero(held.counts)
        yield from zip(*(each.take(at).chunks(BLOCK_USERS) for each in (events, held)), strict=True)


def _file_blocks(run: Run, given: NumberedEvents) -> Iterator[tuple[Rows, Rows]]:
    held = run.dataset.feedback.ratings(given.events)
    for some in held.chunks(BLOCK_USERS):
        yield run.dataset.table("users").take(given.numbers[some.ids]), some


class _Tally:
    """Sums over blocks of users, for the model and for its baseline."""

    def __init__(self, blend: Blend, learned: Split, users: int) -> None:
        self.blend, self.learned, self.explicit = (
            blend,
            learned,
            not blend.dataset.feedback.implicit,
        )
        popularity = Weights(ranking=[0.0] * len(blend.scorers), popularity=1)
        self.rankers = {"": blend, "baseline_": replace(blend, weights=popularity)}
        self.stride = users // _STAR_RANKING_USERS + 1 if self.explicit else 1
        self.ratings = self.unseen_users = self.unseen_items = self.ranked_users = 0
        self.errors: defaultdict[str, NDArray] = defaultdict(lambda: np.zeros(3))
        self.ranking = {prefix: np.zeros(len(metrics.RANKING_METRICS)) for prefix in self.rankers}
        self.listed = {prefix: np.zeros(blend.width, bool) for prefix in self.rankers}
        # Errors by [model or baseline, user activity or item popularity, band, sums].
        self.bands = np.zeros((2, 2, len(ACTIVITY_BOUNDS), 3))

    def add(self, past: Rows, held: Rows, unseen: Rows) -> None:
        """Ranking reads and excludes `past`, and so looks only for the `unseen` part of `held`."""
        histories = self.blend.histories(past)
        item_counts = np.append(self.blend.baseline.items.counts.numpy(), 0)
        popularity = item_counts[np.minimum(held.cols, len(item_counts) - 1)]
        self.ratings += len(held.cols)
        self.unseen_users += int(held.counts[~self.blend.known(histories).numpy()].sum())
        self.unseen_items += int((popularity == 0).sum())
        if self.explicit:
            activity = (
                histories.up_to(self.learned).ratings.pattern.indptr.diff().numpy()[held.positions]
            )
            self._add_errors(histories, held, activity, popularity)
        relevant = relevant_items(unseen, self.blend.baseline)
        at = np.flatnonzero(relevant.counts)[:: self.stride]
        if len(at):
            self._add_ranking(past.take(at), relevant.take(at))

    def result(self) -> Evaluation:
        result: Evaluation = {"ratings": self.ratings}
        for prefix, sums in self.errors.items():
            result |= {prefix + name: value for name, value in metrics.rating_metrics(sums).items()}
        for prefix, sums in self.ranking.items() if self.ranked_users else ():
            names = (prefix + name for name in metrics.RANKING_METRICS)
            result |= dict(zip(names, (sums / self.ranked_users).tolist(), strict=True))
            result[f"{prefix}coverage@10"] = float(
                self.listed[prefix].sum() / self.blend.rankable.sum()
            )
        result |= {"ranked_users": self.ranked_users}
        result |= {"unseen_users": self.unseen_users, "unseen_items": self.unseen_items}
        if self.explicit:
            result["unseen"] = int(self.errors["unseen_"][0])
            for side, key in enumerate(("by_user_activity", "by_item_popularity")):
                result[key] = [
                    {
                        "from": bound,
                        "ratings": int(ours[0]),
                        "rmse": metrics.rating_metrics(ours)["rmse"],
                        "baseline_rmse": metrics.rating_metrics(plain)["rmse"],
                    }
                    for bound, ours, plain in zip(
                        ACTIVITY_BOUNDS, *self.bands[:, side], strict=True
                    )
                    if ours[0]
                ]
        return result

    def _add_errors(self, histories: Histories, held: Rows, *counts: NDArray) -> None:
        predicted, base, known = self.blend.rate(
            histories, held.positions, held.cols, held.columns.get("times")
        )
        self.errors[""] += metrics.error_sums(predicted, held.vals)
        self.errors["baseline_"] += metrics.error_sums(base, held.vals)
        for prefix, part in ("seen_", known), ("unseen_", ~known):
            self.errors[prefix] += metrics.error_sums(predicted[part], held.vals[part])
        for side, count in enumerate(counts):
            bands = np.searchsorted(ACTIVITY_BOUNDS, count, side="right") - 1
            for band in np.unique(bands):
                for who, values in enumerate((predicted, base)):
                    self.bands[who, side, band] += metrics.error_sums(
                        values[bands == band], held.vals[bands == band]
                    )

    def _add_ranking(self, seen: Rows, relevant: Rows) -> None:
        self.ranked_users += len(seen)
        names = metrics.RANKING_METRICS
        for prefix, ranker in self.rankers.items():
            lists, _ = ranker.best(
                self.blend.histories(seen),
                max(map(metrics.cutoff, names)),
                self.blend.rankable,
                [seen],
            )
            hits = metrics.hits_of(lists, relevant)
            self.ranking[prefix] += metrics.ranking_values(hits, relevant.counts, names).sum(0)
            self.listed[prefix][lists[:, :10][lists[:, :10] >= 0]] = True
