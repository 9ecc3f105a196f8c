"""A model's validation figures. Each worker scores its share of the users."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from distrec.data.rows import Rows, Split
from distrec.inference import metrics
from distrec.inference.ensemble import Ensemble, Users, Weights
from distrec.inference.panel import panel_users, rankable_items, relevant_items
from distrec.models.base import Context
from distrec.models.scorer import Scorer, Stack

_RATE_ROWS = 2048


class Validator:
    def __init__(self, context: Context, ranks: bool) -> None:
        self.context, self.ranks = context, ranks
        self.metric = context.train.metric or metrics.default_metric(ranks)
        self.panel = panel_users(context.dataset)

    def figures(self, scorer: Scorer) -> metrics.Figures:
        """Empty if there is nothing to validate on."""
        ensemble = self._ensemble(scorer)
        if not self.ranks:
            sums = np.zeros(3)
            for valid, predicted in self._predictions(ensemble):
                sums += metrics.error_sums(predicted, valid.vals)
            self.context.group.sum(torch.from_numpy(sums))
            return metrics.rating_figures(sums)
        names = list(dict.fromkeys([self.metric, "ndcg@10", "recall@50"]))
        allowed = rankable_items(self.context.dataset, self.context.baseline, [scorer])
        sums = np.zeros(len(names) + 1)
        for rows, users in self._panel(ensemble):
            longest = max(map(metrics.cutoff, names))
            lists, _ = ensemble.best(users, longest, allowed, [rows.only(Split.TRAIN)])
            relevant = relevant_items(rows.only(Split.VALID), self.context.baseline)
            scored = relevant.counts > 0
            hits = metrics.hits_of(lists, relevant)[scored]
            sums += [
                *metrics.ranking_values(hits, relevant.counts[scored], names).sum(0),
                len(hits),
            ]
        self.context.group.sum(torch.from_numpy(sums))
        return dict(zip(names, (sums[:-1] / sums[-1]).tolist(), strict=True)) if sums[-1] else {}

    def predictions(self, scorer: Scorer) -> pa.Table:
        """Every validation rating with its prediction, by user and item."""
        parts = [
            [torch.zeros(0, dtype=dtype) for dtype in (torch.int32,) * 2 + (torch.float32,) * 2]
        ]
        for valid, predicted in self._predictions(self._ensemble(scorer)):
            columns = valid.entries()["rows"], valid.cols, valid.vals, predicted
            parts.append([torch.from_numpy(column) for column in columns])
        gathered = self._gathered(parts)
        names = ["user", "item", "rating", "prediction"]
        table = pa.table([column.numpy() for column in gathered], names)
        return table.sort_by([("user", "ascending"), ("item", "ascending")])

    def panel_scorer(self, scorer: Scorer) -> dict[str, object]:
        """The panel's ranking predictions: their ids and vectors, and the item vectors."""
        parts = [[torch.zeros(0, dtype=torch.int32), scorer.items[:0].cpu()]]
        for rows, users in self._panel(self._ensemble(scorer)):
            parts.append([torch.from_numpy(rows.ids), users.vectors[0].cpu()])
        ids, vectors = self._gathered(parts)
        ids, order = ids.sort()
        text = Stack([]) if scorer.from_text else None  # says only that there is a model of text
        bare = replace(scorer, users=vectors[order], from_history=Stack([]), from_text=text)
        return {"users": ids, "scorer": bare}

    def _gathered(self, parts: list[list[torch.Tensor]]) -> list[torch.Tensor]:
        mine = [torch.cat(column) for column in zip(*parts, strict=True)]
        return [torch.cat(column) for column in zip(*self.context.group.gather(mine), strict=True)]

    def _ensemble(self, scorer: Scorer) -> Ensemble:
        data = self.context.dataset.manifest
        weights = Weights(rating=[1.0], ranking=[1.0])
        return Ensemble([scorer], weights, self.context.baseline, (data.lowest, data.highest))

    def _predictions(self, ensemble: Ensemble) -> Iterator[tuple[Rows, np.ndarray]]:
        for share in self.context.feed.scan("users", Split.VALID):
            for rows in share.chunks(_RATE_ROWS):
                valid = rows.only(Split.VALID)
                rated = ensemble.rate(ensemble.stored_users(rows), valid.positions, valid.cols)
                yield valid, rated.predicted

    def _panel(self, ensemble: Ensemble) -> Iterator[tuple[Rows, Users]]:
        for rows in self._panel_rows.chunks(_RATE_ROWS):
            yield rows, ensemble.stored_users(rows)

    @cached_property
    def _panel_rows(self) -> Rows:
        shares = self.context.feed.scan("users", Split.VALID)
        return Rows.concat(
            [rows.take(np.flatnonzero(np.isin(rows.ids, self.panel))) for rows in shares]
        )
