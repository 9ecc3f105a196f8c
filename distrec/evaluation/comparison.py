"""Two runs on the same users and events: the difference, and whether it is more than noise."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import stdtrit

from distrec.data.numbered import BLOCK_USERS, NumberedEvents
from distrec.data.reading.ids import Ids
from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows
from distrec.evaluation.verdicts import LEAST_USERS, Comparison
from distrec.models.scorer import Histories
from distrec.runs.run import Run
from distrec.scoring import metrics
from distrec.scoring.blend import Blend
from distrec.scoring.sample import relevant_items

CONFIDENCE = 0.95
COMMON_REPEATS = 0.1  # from this share of the pairs on, lists may offer what a user has
_RANKING = "ndcg@10"
_LEARNED = "event(s) were left out, because a run has learned from them."
_STRANGERS = "event(s) were left out, because neither run knows their user."


class Contender(NamedTuple):
    run: Run
    blend: Blend
    users: Ids
    items: Ids


class _Block(NamedTuple):
    """Some users, with their items in the numbering that the runs share."""

    histories: list[Histories]  # as each run has them, in its own numbering
    pasts: list[Rows]  # the same events
    held: Rows  # the ratings to score


def compared(old: Contender, new: Contender, events: pa.Table, notes: Counter[str]) -> Comparison:
    pairing, explicit = _Pairing([old, new], events), not old.blend.dataset.feedback.implicit
    repeats = pairing.repeats(notes)
    keep_seen = not explicit and repeats >= COMMON_REPEATS
    errors, gains = [np.zeros((0, 3))], [np.zeros((0, 3))]
    for block in pairing.blocks(Counter()):
        gains.append(pairing.gains(block, keep_seen))
        if explicit:
            errors.append(pairing.errors(block))
    sums = {"rmse": errors} if explicit else {}
    measures = [_measure(m, np.concatenate(s)) for m, s in (sums | {_RANKING: gains}).items()]
    verdict = "too little" if any(m["users"] < LEAST_USERS for m in measures) else "pass"
    return {
        "old": str(old.run.folder),
        "new": str(new.run.folder),
        "verdict": "worse" if any(m["worse"] for m in measures) else verdict,
        "events": len(events) - notes[_LEARNED] - notes[_STRANGERS],
        "left_out": {"learned": notes[_LEARNED], "unknown_users": notes[_STRANGERS]},
        "repeats": repeats,
        "keep_seen": keep_seen,
        "confidence": CONFIDENCE,
        "measures": measures,
    }


class _Pairing:
    """Scores a file with each run. Figures are [users, 3]: a weight, and a sum for each run."""

    def __init__(self, runs: Sequence[Contender], events: pa.Table) -> None:
        names = [each.items.names.cast(pa.string()) for each in runs]
        items = Ids(pa.concat_arrays(names).unique())
        self.runs, self.given = runs, NumberedEvents.of(events, runs[0].users, items)
        self.users = [each.users.numbers(self.given.names) for each in runs]
        # The -1 that ends each of these is what an item without a number picks.
        self.to_shared = [np.append(items.numbers(each), np.int32(-1)) for each in names]
        self.to_own = [np.append(each.items.numbers(items.names), np.int32(-1)) for each in runs]

    def blocks(self, notes: Counter[str]) -> Iterator[_Block]:
        for events in self.given.events.chunks(BLOCK_USERS):
            histories, pasts, known = [], [], np.zeros(len(events), bool)
            for (run, blend, *_), users, shared in zip(
                self.runs, self.users, self.to_shared, strict=True
            ):
                past = run.dataset.table("users").take(users[events.ids]).up_to(run.past)
                histories.append(blend.histories(past))
                pasts.append(past.with_columns(cols=shared[past.cols]))
                known |= blend.known(histories[-1]).numpy()
            unseen = events.where(~(_learned(events, pasts[0]) | _learned(events, pasts[1])))
            scored = unseen.where(known[unseen.positions])
            notes[_LEARNED] += len(events.cols) - len(unseen.cols)
            notes[_STRANGERS] += len(unseen.cols) - len(scored.cols)
            yield _Block(histories, pasts, self.runs[0].blend.dataset.feedback.ratings(scored))

    def repeats(self, notes: Counter[str]) -> float:
        """The share of the pairs that their user had before.

        It is the geometric mean over the runs, so that a broken one's histories cannot decide it.
        """
        pairs, had = 0, np.zeros(2)
        for block in self.blocks(notes):
            pairs += len(block.held.cols)
            had += [block.held.also_in(past).sum() for past in block.pasts]
        return float(np.sqrt(had.prod()) / max(pairs, 1))

    def errors(self, block: _Block) -> NDArray[np.float64]:
        held, sums = block.held, []
        for k, (contender, histories) in enumerate(zip(self.runs, block.histories, strict=True)):
            items, times = self._own(k, held).cols, held.columns["times"]
            predicted = contender.blend.rate(histories, held.positions, items, times).predicted
            sums.append(np.bincount(held.positions, (predicted - held.vals) ** 2, len(held)))
        return np.stack([held.counts, *sums], 1)[held.counts > 0]

    def gains(self, block: _Block, keep_seen: bool) -> NDArray[np.float64]:
        """Both runs leave out the same items: all that either knows the user to have."""
        seen = [] if keep_seen else block.pasts
        relevant = relevant_items(block.held, self.runs[0].blend.baseline)
        for past in seen:
            relevant = relevant.where(~relevant.also_in(past))
        if not len(at := np.flatnonzero(relevant.counts)):
            return np.zeros((0, 3))
        relevant, columns = relevant.take(at), [np.ones(len(at))]
        for k, (contender, histories) in enumerate(zip(self.runs, block.histories, strict=True)):
            owns = (self._own(k, past.take(at)) for past in seen)
            lists, _ = contender.blend.best(
                replace(histories, events=histories.events.take(at)),
                metrics.cutoff(_RANKING),
                contender.blend.rankable,
                [own.where(own.cols >= 0) for own in owns],
            )
            hits = metrics.hits_of(self.to_shared[k][lists], relevant)
            columns.append(metrics.ranking_values(hits, relevant.counts, [_RANKING])[:, 0])
        return np.stack(columns, 1)

    def _own(self, k: int, rows: Rows) -> Rows:
        return rows.with_columns(cols=self.to_own[k].take(rows.cols, mode="clip"))


def _learned(events: Rows, past: Rows) -> NDArray[np.bool_]:
    """Whether `past` has each event's pair at that time or later, or with no time to tell by."""
    width = max(events.cols.max(initial=0), past.cols.max(initial=0)) + np.int64(1)
    keys = np.concatenate([each.positions * width + each.cols for each in (past, events)])
    pairs, own = np.split(np.unique(keys, return_inverse=True)[1], [len(past.cols)])
    times, latest = past.columns.get("times", NO_TIME), np.full(len(keys), NO_TIME)
    np.maximum.at(latest, pairs, np.where(times == NO_TIME, np.iinfo(np.int64).max, times))
    return (latest[own] > NO_TIME) & (events.columns["times"] <= latest[own])


def _measure(metric: str, per_user: NDArray[np.float64]) -> dict[str, Any]:
    """Student's interval, paired by user, since one user's events are not independent."""
    weights, sums, users = per_user[:, :1], per_user[:, 1:], len(per_user)
    measure = {"metric": metric, "users": users, "worse": False}
    if users < 2:
        return measure | dict.fromkeys(("old", "new", "difference", "interval"))
    means = sums.sum(0) / weights.sum()
    influences = (sums - means * weights) / weights.mean()
    if metric == "rmse":  # by the delta method
        means = np.sqrt(means)
        influences /= np.maximum(2 * means, np.finfo(float).eps)
    (old, new), error = means.tolist(), np.diff(influences).std(ddof=1) / users**0.5
    margin = float(stdtrit(users - 1, (1 + CONFIDENCE) / 2) * error)
    return measure | {
        "worse": users >= LEAST_USERS and metrics.loss_sign(metric) * (new - old) > margin,
        "old": old,
        "new": new,
        "difference": new - old,
        "interval": [new - old - margin, new - old + margin],
    }
