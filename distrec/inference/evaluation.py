"""A run's accuracy on held-out ratings, beside its baseline's, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrec.data.rows import Rows, Split
from distrec.errors import DistrecError
from distrec.inference import metrics
from distrec.inference.ensemble import Users, Weights
from distrec.inference.feedback import Feedback
from distrec.inference.panel import relevant_items
from distrec.inference.served import BLOCK_USERS, Served

Evaluation = dict[str, Any]
ACTIVITY_BOUNDS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000)  # of the ratings that training saw
_STAR_RANKING_USERS = 20_000  # ranking by stars is scored on an even sample of about this many


def evaluate(served: Served, given: Feedback | None = None) -> Evaluation:
    """Score a file, or else test, or else repeat the validation figures."""
    manifest, data = served.manifest, served.dataset.manifest
    if given is None and (not data.test or manifest.learned >= Split.TEST):
        baseline = {f"baseline_{name}": value for name, value in manifest.baseline.items()}
        return {"split": "validation", "ratings": data.valid, **manifest.validation, **baseline}
    tally = _Tally(served, len(given.names) if given else data.users)
    trained_on = 0 if given else data.dropped.get("held out but already trained on", 0)
    for stored, held in _file_blocks(served, given) if given else _test_blocks(served):
        seen, unseen = stored.up_to(served.ranks_from), held
        if given:
            scored = unseen = held.where(~held.also_in(seen))
            if served.explicit and manifest.learned < served.ranks_from:
                # Only ranking reads validation here, so its ratings can still be scored.
                scored = held.where(~held.also_in(stored.up_to(Split(manifest.learned))))
            trained_on, held = trained_on + len(held.cols) - len(scored.cols), scored
        tally.add(stored, held, seen, unseen)
    if not tally.ratings:
        raise DistrecError(
            f"There is nothing to score: the run trained on all {trained_on:,} of these pairs. "
            "Give ratings that it has not seen."
        )
    return {"split": "file" if given else "test", "trained_on": trained_on, **tally.figures()}


def _test_blocks(served: Served) -> Iterator[tuple[Rows, Rows]]:
    for shard in served.ratings:
        for rows in shard.take(np.flatnonzero(shard.only(Split.TEST).counts)).chunks(BLOCK_USERS):
            yield rows, rows.only(Split.TEST)


def _file_blocks(served: Served, given: Feedback) -> Iterable[tuple[Rows, Rows]]:
    for held in given.rows.up_to(Split.TEST).chunks(BLOCK_USERS):
        yield served.ratings.take(given.numbers[held.ids]), held


class _Tally:
    """Sums over blocks of users, for the model and for its baseline."""

    def __init__(self, served: Served, users: int) -> None:
        self.served, self.ensemble = served, served.ensemble
        popularity = Weights(ranking=[0.0] * len(self.ensemble.scorers), popularity=1)
        self.rankers = {"": self.ensemble, "baseline_": replace(self.ensemble, weights=popularity)}
        self.stride = users // _STAR_RANKING_USERS + 1 if served.explicit else 1
        self.ratings = self.unseen_users = self.unseen_items = self.ranked_users = 0
        self.errors: defaultdict[str, NDArray] = defaultdict(lambda: np.zeros(3))
        self.ranking = {prefix: np.zeros(len(metrics.RANKING_METRICS)) for prefix in self.rankers}
        self.listed = {prefix: np.zeros(len(served.item_ids), bool) for prefix in self.rankers}
        # Errors by [model or baseline, user activity or item popularity, band, sums].
        self.bands = np.zeros((2, 2, len(ACTIVITY_BOUNDS), 3))

    def add(self, stored: Rows, held: Rows, seen: Rows, unseen: Rows) -> None:
        """Ranking reads and excludes `seen`, and so looks only for the `unseen` part of `held`."""
        users = self.ensemble.stored_users(stored)
        item_counts = np.append(self.ensemble.baseline.items.counts.numpy(), 0)
        popularity = item_counts[np.minimum(held.cols, len(item_counts) - 1)]
        self.ratings += len(held.cols)
        self.unseen_users += int(held.counts[~users.known.numpy()].sum())
        self.unseen_items += int((popularity == 0).sum())
        if self.served.explicit:
            activity = stored.up_to(Split(self.served.manifest.learned)).counts[held.positions]
            self._add_errors(users, held, activity, popularity)
        relevant = relevant_items(unseen, self.ensemble.baseline)
        at = np.flatnonzero(relevant.counts)[:: self.stride]
        if len(at):
            self._add_ranking(users.take(at), seen.take(at), relevant.take(at))

    def figures(self) -> Evaluation:
        result: Evaluation = {"ratings": self.ratings}
        for prefix, sums in self.errors.items():
            result |= {prefix + name: value for name, value in metrics.rating_figures(sums).items()}
        for prefix, sums in self.ranking.items() if self.ranked_users else ():
            names = (prefix + name for name in metrics.RANKING_METRICS)
            result |= dict(zip(names, (sums / self.ranked_users).tolist(), strict=True))
            result[f"{prefix}coverage@10"] = float(
                self.listed[prefix].sum() / self.served.rankable.sum()
            )
        result |= {"ranked_users": self.ranked_users}
        result |= {"unseen_users": self.unseen_users, "unseen_items": self.unseen_items}
        if self.served.explicit:
            result["unseen"] = int(self.errors["unseen_"][0])
            for side, key in enumerate(("by_user_activity", "by_item_popularity")):
                result[key] = [
                    {
                        "from": bound,
                        "ratings": int(ours[0]),
                        "rmse": metrics.rating_figures(ours)["rmse"],
                        "baseline_rmse": metrics.rating_figures(plain)["rmse"],
                    }
                    for bound, ours, plain in zip(
                        ACTIVITY_BOUNDS, *self.bands[:, side], strict=True
                    )
                    if ours[0]
                ]
        return result

    def _add_errors(self, users: Users, held: Rows, *counts: NDArray) -> None:
        predicted, base, known = self.ensemble.rate(
            users, held.positions, held.cols, held.columns.get("times")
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

    def _add_ranking(self, users: Users, seen: Rows, relevant: Rows) -> None:
        self.ranked_users += len(seen)
        names = metrics.RANKING_METRICS
        for prefix, ranker in self.rankers.items():
            lists, _ = ranker.best(
                users, max(map(metrics.cutoff, names)), self.served.rankable, [seen]
            )
            hits = metrics.hits_of(lists, relevant)
            self.ranking[prefix] += metrics.ranking_values(hits, relevant.counts, names).sum(0)
            self.listed[prefix][lists[:, :10][lists[:, :10] >= 0]] = True
