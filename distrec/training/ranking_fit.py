"""The weights of a blend's ranking, searched on the validation sample."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from distrec.models.baseline import Baseline
from distrec.models.choosing import is_better
from distrec.models.scorer import Scorer
from distrec.parallel.group import ALONE, Group
from distrec.runs.opening import load_baseline, load_scorer
from distrec.runs.run import MemberSummary, Run
from distrec.scoring import metrics
from distrec.scoring.blend import Blend
from distrec.scoring.metrics import Metrics
from distrec.scoring.sample import validation_sample
from distrec.scoring.top import mask, top_items
from distrec.scoring.weights import Weights

_SHORTLIST = 100
_SEARCHED = "ndcg@50"
_STRENGTHS = (0.0, 0.05, 0.12, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0)


class RankingFit:
    """The validation users' rankings by each member, and the search for the best mixture."""

    def __init__(
        self, dataset: Dataset, baseline: Baseline, scorers: list[Scorer], group: Group
    ) -> None:
        self.group = group
        self.seen, self.relevant = validation_sample(dataset, baseline)
        self.members = [Weights(ranking=row) for row in np.eye(len(scorers)).tolist()]
        self.popularity = Weights(ranking=[0.0] * len(scorers), popularity=1.0)
        self.blend = Blend(
            dataset, scorers, [Split.TRAIN] * len(scorers), self.popularity, baseline, group=group
        )

    @classmethod
    def of(cls, run: Run, members: Mapping[str, MemberSummary], group: Group = ALONE) -> Self:
        """A run's members as they were before validation was put back."""
        hide_test = all(summary.learned < Split.TEST for summary in members.values())
        scorers = [
            load_scorer(run.member(n).validated_scorer, s, group) for n, s in members.items()
        ]
        return cls(Dataset(run.data, hide_test), load_baseline(run, "validation"), scorers, group)

    def metrics(self, weights: Weights, names: list[str]) -> Metrics:
        if not (scored := self.relevant.counts > 0).any():
            return {}
        longest = max(map(metrics.cutoff, names))
        lists = np.concatenate(
            [top_items(s, longest, self.group)[0] for (s,) in self._scores([weights])]
        )
        hits = metrics.hits_of(lists, self.relevant)[scored]
        values = metrics.ranking_values(hits, self.relevant.counts[scored], names)
        return dict(zip(names, values.mean(0).tolist(), strict=True))

    def mixture(self, signals: list[Weights], *starts: list[float]) -> Weights:
        """Σ strength · signal, each in units of its own deviation among a user's likely items.

        The first start gives way to another, and a strength moves, only for a gain that is larger
        than its standard error.
        """
        start, scored = starts[0], self.relevant.counts > 0
        if not scored.any():
            return self._sum(signals, np.array(start))
        items, values = self._shortlists(signals)
        items, values = items[scored], values[torch.from_numpy(scored)]
        hits = torch.from_numpy(metrics.hits_of(items, self.relevant.take(np.flatnonzero(scored))))
        absent, deviations = torch.from_numpy(items < 0), _deviations(items, values)
        units = 1 / np.where(deviations > 1e-9, deviations, np.inf)

        def judge(strengths: NDArray) -> NDArray:
            scores = (values @ torch.tensor(strengths * units).float()).masked_fill_(
                absent, -torch.inf
            )
            order = scores.topk(min(metrics.cutoff(_SEARCHED), scores.shape[1])).indices
            counts = self.relevant.counts[scored]
            return metrics.ranking_values(hits.gather(1, order).numpy(), counts, [_SEARCHED])[:, 0]

        strengths = self.group.once(lambda: _climb(judge, np.array(starts)) * units)
        return self._sum(
            signals, strengths / strengths.max() if strengths.any() else np.array(start)
        )

    def guess(self) -> Weights:
        """The members with popularity, for when no user has both a history and validation items.

        Popularity counts only if the next interaction is very likely to be with an item that has
        one already. Good and Turing's estimate of that is the share of those that are not alone.
        """
        members = Weights(ranking=[1.0] * len(self.members))
        deviation, _ = _deviations(*self._shortlists([members, self.popularity]))
        counts = self.blend.baseline.items.counts
        covered = 1 - float((counts == 1).sum() / counts.sum())
        strength = np.interp(covered, [0.7, 0.85], [0, 4])
        return members.model_copy(update={"popularity": float(deviation * strength)})

    def _shortlists(self, signals: list[Weights]) -> tuple[NDArray, torch.Tensor]:
        """Each user's best items by any signal [users, C], and their scores [users, C, signals]."""
        items, values = [], []
        for scores in self._scores(signals):
            listed = np.sort(np.hstack([top_items(s, _SHORTLIST, self.group)[0] for s in scores]))
            listed[:, 1:][listed[:, 1:] == listed[:, :-1]] = -1
            own = torch.from_numpy(self.group.owns(listed) & (listed >= 0))
            at = own.nonzero()[:, 0], torch.from_numpy(listed)[own] // self.group.size
            found = torch.zeros(*listed.shape, len(signals))
            found[own] = torch.stack([each[at] for each in scores], 1).nan_to_num(neginf=0)
            self.group.sum(found)
            items.append(listed)
            values.append(found)
        return np.concatenate(items), torch.cat(values)

    def _scores(self, signals: list[Weights]) -> Iterator[list[torch.Tensor]]:
        blends = [replace(self.blend, weights=weights) for weights in signals]
        for some in self.blend.histories(self.seen).blocks(self.blend.block_rows):
            allowed, seen = self.blend.rankable, [some.events]
            yield [mask(each.scores(some), allowed, seen, self.group) for each in blends]

    @staticmethod
    def _sum(signals: list[Weights], strengths: NDArray) -> Weights:
        parts = strengths @ np.array([[s.popularity, s.item_bias, *s.ranking] for s in signals])
        popularity, item_bias, *ranking = parts.tolist()
        return Weights(ranking=ranking, popularity=popularity, item_bias=item_bias)


def _deviations(items: NDArray, values: torch.Tensor) -> NDArray:
    """Each signal's standard deviation within a user's shortlist, over all the users."""
    listed = torch.from_numpy(items >= 0)[..., None]
    shares = listed / listed.sum(1, keepdim=True).clamp(min=1)
    centred = values - (values * shares).sum(1, keepdim=True)
    return (centred.square() * shares).sum(1).mean(0).sqrt().numpy()


def _climb(judge: Callable[[NDArray], NDArray], starts: NDArray) -> NDArray:
    """Coordinate ascent on the mean of a figure that `judge` gives for each user."""

    def improved(strengths: NDArray, options: Sequence[NDArray]) -> NDArray:
        results = [judge(option) for option in options]
        best = int(np.argmax([result.mean() for result in results]))
        return options[best] if is_better(results[best], judge(strengths)) else strengths

    strengths, places = improved(starts[0], list(starts)), np.arange(starts.shape[1])
    free = places[:0:-1]  # the first strength sets the scale
    for at in np.tile(free, min(len(free), 2)):
        strengths = improved(strengths, [np.where(places == at, s, strengths) for s in _STRENGTHS])
    return strengths
