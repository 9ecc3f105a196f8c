"""A model's validation metrics. Each worker scores its own items."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from upath import UPath

from distrec.data.prefetch import ahead
from distrec.data.rows import Rows, Split
from distrec.data.shards import write_parquet
from distrec.models.base import Context
from distrec.models.scorer import Scorer
from distrec.scoring import metrics
from distrec.scoring.blend import Blend
from distrec.scoring.metrics import Metrics
from distrec.scoring.sample import validation_sample
from distrec.scoring.weights import Weights

_RATE_ROWS = 2048


class Validator:
    def __init__(self, context: Context, ranks: bool) -> None:
        self.context, self.ranks, self.feedback = context, ranks, context.dataset.feedback
        self.metric = context.train.metric or metrics.default_metric(ranks)

    def metrics(self, scorer: Scorer) -> Metrics:
        """Empty if there is nothing to validate on."""
        blend = self._blend(scorer)
        if not self.ranks:
            sums = np.zeros(3)
            for valid, predicted in self._predictions(blend):
                sums += metrics.error_sums(predicted, valid.vals)
            self.context.group.sum(torch.from_numpy(sums))
            return metrics.rating_metrics(sums)
        names = list(dict.fromkeys([self.metric, "ndcg@10", "recall@50"]))
        values = self._ranking_values(blend, names)
        return dict(zip(names, values.mean(0).tolist(), strict=True)) if len(values) else {}

    def merits(self, scorer: Scorer) -> np.ndarray:
        return self._ranking_values(self._blend(scorer), [self.metric])[:, 0]

    def _ranking_values(self, blend: Blend, names: list[str]) -> np.ndarray:
        """[users of the sample, metrics]."""
        seen, relevant = self._sample
        if not (scored := relevant.counts > 0).any():
            return np.zeros((0, len(names)))
        longest = max(map(metrics.cutoff, names))
        lists, _ = blend.best(blend.histories(seen), longest, blend.rankable, [seen])
        hits = metrics.hits_of(lists, relevant)[scored]
        return metrics.ranking_values(hits, relevant.counts[scored], names)

    def write_predictions(self, scorer: Scorer, path: UPath) -> None:
        """Every validation rating with its prediction, by user and item."""
        names, group = ["user", "item", "rating", "prediction"], self.context.group
        mine = pa.concat_tables(
            pa.table([valid.entries()["rows"], valid.cols, valid.vals, predicted], names)
            for valid, predicted in self._predictions(self._blend(scorer))
        )
        parts = group.deal([mine, *[None] * (group.size - 1)])
        if group.rank == 0:
            order = [("user", "ascending"), ("item", "ascending")]
            write_parquet(path, pa.concat_tables(parts).sort_by(order))

    def _blend(self, scorer: Scorer) -> Blend:
        context, weights = self.context, Weights(rating=[1.0], ranking=[1.0])
        where = context.device, context.group
        return Blend(context.dataset, [scorer], [Split.TRAIN], weights, context.baseline, *where)

    def _predictions(self, blend: Blend) -> Iterator[tuple[Rows, np.ndarray]]:
        """The validation ratings of this worker's items, and their predictions."""
        context, whole = self.context, blend.reads_order or blend.groups != [blend.group]
        runs = (
            ahead(context.dataset.table("users")) if whole else context.feed.columns("users", None)
        )
        for run in runs:
            for events in run.chunks(_RATE_ROWS):
                valid = self.feedback.by_first_split(events).only(Split.VALID)
                histories = replace(blend.histories(events), whole=whole)
                predicted = blend.rate(histories, valid.positions, valid.cols).predicted
                own = context.group.owns(valid.cols)
                yield valid.where(own), predicted[own]

    @cached_property
    def _sample(self) -> tuple[Rows, Rows]:
        return validation_sample(self.context.dataset, self.context.baseline)
