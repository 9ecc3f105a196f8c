"""A model's validation metrics. Each worker scores its share of the users."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from distrec.data.rows import Rows, Split
from distrec.models.base import Context
from distrec.models.scorer import Scorer
from distrec.scoring import metrics
from distrec.scoring.blend import Blend
from distrec.scoring.metrics import Metrics
from distrec.scoring.sample import relevant_items, validation_sample
from distrec.scoring.weights import Weights

_RATE_ROWS = 2048


class Validator:
    def __init__(self, context: Context, ranks: bool) -> None:
        self.context, self.ranks, self.feedback = context, ranks, context.dataset.feedback
        self.metric = context.train.metric or metrics.default_metric(ranks)
        self._sampled: Rows | None = None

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
        sums, longest = np.zeros(len(names) + 1), max(map(metrics.cutoff, names))
        for events in self._sample(blend).chunks(_RATE_ROWS):
            seen, relevant = events.only(Split.TRAIN), self._held_out(events)
            lists, _ = blend.best(blend.histories(seen), longest, blend.rankable, [seen])
            relevant = relevant_items(relevant, blend.baseline)
            hits = metrics.hits_of(lists, relevant)[scored := relevant.counts > 0]
            sums += [
                *metrics.ranking_values(hits, relevant.counts[scored], names).sum(0),
                len(hits),
            ]
        self.context.group.sum(torch.from_numpy(sums))
        return dict(zip(names, (sums[:-1] / sums[-1]).tolist(), strict=True)) if sums[-1] else {}

    def predictions(self, scorer: Scorer) -> pa.Table:
        """Every validation rating with its prediction, by user and item."""
        parts = [[np.zeros(0, kind) for kind in (np.int32, np.int32, np.float32, np.float32)]]
        for valid, predicted in self._predictions(self._blend(scorer)):
            parts.append([valid.entries()["rows"], valid.cols, valid.vals, predicted])
        mine = [torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)]
        columns = (torch.cat(each) for each in zip(*self.context.group.gather(mine), strict=True))
        table = pa.table(
            [each.numpy() for each in columns], ["user", "item", "rating", "prediction"]
        )
        return table.sort_by([("user", "ascending"), ("item", "ascending")])

    def _blend(self, scorer: Scorer) -> Blend:
        context, weights = self.context, Weights(rating=[1.0], ranking=[1.0])
        return Blend(
            context.dataset, [scorer], [Split.TRAIN], weights, context.baseline, context.device
        )

    def _held_out(self, events: Rows) -> Rows:
        return self.feedback.by_first_split(events).only(Split.VALID)

    def _predictions(self, blend: Blend) -> Iterator[tuple[Rows, np.ndarray]]:
        for share in self.context.feed.events(blend.reads_order):
            for events in share.chunks(_RATE_ROWS):
                valid = self._held_out(events)
                rated = blend.rate(blend.histories(events), valid.positions, valid.cols)
                yield valid, rated.predicted

    def _sample(self, blend: Blend) -> Rows:
        """The events of this worker's share of the validation sample."""
        if self._sampled is None:
            users = validation_sample(self.context.dataset)
            shares = self.context.feed.events(blend.reads_order)
            self._sampled = Rows.concat(
                [rows.take(np.flatnonzero(np.isin(rows.ids, users))) for rows in shares]
            )
        return self._sampled
