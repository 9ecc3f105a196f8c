"""A weighted sum of scorers over the baseline. A single model is the case of one scorer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows, Split
from distrec.inference.mood import moods
from distrec.inference.top import mask, top_items
from distrec.kernels.dense import Frozen
from distrec.kernels.pattern import sampled_dots
from distrec.models.baseline import Baseline
from distrec.models.batch import Batch
from distrec.models.encoder import ACTIVATIONS
from distrec.models.scorer import Scorer

_SCORE_CELLS = 1 << 22  # the size of a block of scores


class Weights(BaseModel, frozen=True):
    """rating = baseline + Σ rating[k] · (scorer k - baseline)

    ranking score = Σ ranking[k] · scorer k + popularity · log(1 + count) + item_bias · bias
    """

    rating: list[float] = []
    ranking: list[float]
    popularity: float = 0.0
    item_bias: float = 0.0
    timed: list[
        float
    ] = []  # for a pair with a time: what replaces `rating`, then the moods' weights


class Users(NamedTuple):
    """Some users as each scorer sees them. A user is known who has anything to go by."""

    vectors: list[Tensor]
    bias: Tensor
    known: Tensor
    history: Rows | None = None  # where moods are wanted

    def take(self, at: NDArray | slice) -> "Users":
        return Users([vectors[at] for vectors in self.vectors], self.bias[at], self.known[at])


class Ratings(NamedTuple):
    """For each pair: the prediction, the baseline's, and whether both user and item are known."""

    predicted: NDArray[np.float32]
    baseline: NDArray[np.float32]
    known: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Ensemble:
    scorers: list[Scorer]
    weights: Weights
    baseline: Baseline
    bounds: tuple[float, float]  # of a rating

    @property
    def device(self) -> torch.device:
        return self.scorers[0].items.device

    @property
    def block_rows(self) -> int:
        """How many users to rank at once."""
        return int(np.clip(_SCORE_CELLS // len(self.scorers[0].items), 32, 1024))

    @torch.no_grad()
    def stored_users(self, rows: Rows) -> Users:
        """Users of the dataset, from their rows. An id of -1 stands for someone else."""
        ids, stored, vectors = torch.tensor(rows.ids).clamp(min=0), torch.tensor(rows.ids >= 0), []
        for scorer in self.scorers:
            if scorer.users is None:
                batch = Batch.of(rows.up_to(Split(scorer.reads)), self.device)
                vectors.append(scorer.from_history(batch.pattern, batch.vals))
            else:
                vectors.append(scorer.users[ids])
        biases = self.baseline.users
        history = rows.up_to(Split(self.scorers[0].reads)) if self.weights.timed else None
        return Users(
            vectors, biases.values[ids] * stored, (biases.counts[ids] > 0) & stored, history
        )

    @torch.no_grad()
    def new_users(self, history: Rows) -> Users:
        batch = Batch.of(history, self.device)
        vectors = [scorer.from_history(batch.pattern, batch.vals) for scorer in self.scorers]
        return Users(
            vectors,
            self.baseline.user_biases(batch.pattern, batch.vals),
            torch.tensor(history.counts > 0),
            history,
        )

    def rate(
        self, users: Users, at: NDArray, items: NDArray, times: NDArray | None = None
    ) -> Ratings:
        """The rating of user `at[e]` of these for `items[e]`, which may be past the catalogue."""
        rows, cols, listed = self._pairs(at, items)
        base = self.base(users.bias[rows] + self.baseline.items.values[cols] * listed)
        known = users.known[rows] & listed & (self.baseline.items.counts[cols] > 0)
        scores = self._pair_scores(users, rows, cols)
        predicted = self.blend(base, scores, self.weights.rating)
        if self.weights.timed and users.history is not None and times is not None:
            around = moods(users.history, users.bias.numpy(), self.baseline, at, times)
            weights = self.weights.timed
            timed = self.blend(base, scores, weights) + torch.from_numpy(around) @ torch.tensor(
                weights[len(scores) :]
            )
            predicted = torch.where(torch.from_numpy(times != NO_TIME), timed, predicted)
        predicted = torch.where(known, predicted.clamp(*self.bounds), base)
        return Ratings(predicted.numpy(), base.numpy(), known.numpy())

    def base(self, biases: Tensor) -> Tensor:
        return (self.baseline.mean + biases).clamp(*self.bounds)

    def blend(self, base: Tensor, scores: list[Tensor], weights: list[float]) -> Tensor:
        offers = (
            w * (s.clamp(*self.bounds) - base) for w, s in zip(weights, scores, strict=False) if w
        )
        return sum(offers, base)

    def score(self, users: Users, at: NDArray[np.int32], items: NDArray[np.int32]) -> Ratings:
        """As `rate`, with ranking scores. Popularity is the baseline."""
        rows, cols, listed = self._pairs(at, items)
        base, known = self.popularity[cols] * listed, users.known[rows] & listed
        parts = zip(self.weights.ranking, self._pair_scores(users, rows, cols), strict=True)
        total = sum((weight * scores for weight, scores in parts), self.weights.popularity * base)
        return Ratings(torch.where(known, total, base).numpy(), base.numpy(), known.numpy())

    @torch.no_grad()
    def scores(self, users: Users) -> Tensor:
        """Ranking scores [users, items]. Users who are not known get popularity."""
        scores = self.scores_of(users.vectors)
        if not users.known.all():
            scores[~users.known] = self.popularity
        return scores

    def scores_of(self, vectors: list[Tensor]) -> Tensor:
        scores, apart = self.linear_items[1], list(self._parts(plain=False))
        if self.linear_items[0].numel() or not apart:
            scores = self.products[None](self.linear_part(vectors), scores)
        for at in apart:
            scorer = self.scorers[at]
            # In place where torch can, since fresh memory of this size costs more than filling it.
            activate = getattr(F, f"{scorer.activation}_", ACTIVATIONS[scorer.activation])
            outputs = activate(self.products[at](vectors[at]))
            scores = outputs.mul_(self.weights.ranking[at] * scorer.spread).add_(scores)
        return scores

    def best(
        self, users: Users, n: int, allowed: Tensor, excluded: list[Rows]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """`top_items` among the allowed items that no row of `excluded` has, a block at a time."""
        blocks = []
        for start in range(0, len(users.known), self.block_rows):
            stop = start + self.block_rows
            scores = self.scores(users.take(slice(start, stop)))
            blocks.append(
                top_items(mask(scores, allowed, [r.slice(start, stop) for r in excluded]), n)
            )
        items, values = zip(*blocks, strict=True)
        return np.concatenate(items), np.concatenate(values)

    def with_items(self, text: Batch, total: int) -> "Ensemble":
        """A catalogue of `total` items, in which those of `text` are known by their words alone."""
        extra, scorers = total - len(self.scorers[0].items), []
        for scorer in self.scorers:
            items = F.pad(scorer.items, (0, 0, 0, extra))
            items[text.ids] = scorer.from_text(text.pattern, text.vals) if scorer.from_text else 0
            scorers.append(replace(scorer, items=items))
        old = self.baseline.items
        biases = replace(
            old, values=F.pad(old.values, (0, extra)), counts=F.pad(old.counts, (0, extra))
        )
        return replace(self, scorers=scorers, baseline=replace(self.baseline, items=biases))

    def linear_part(self, vectors: list[Tensor]) -> Tensor:
        """The weighted user vectors of the scorers with no output activation, end to end."""
        parts = [
            self.weights.ranking[at] * self.scorers[at].spread * vectors[at]
            for at in self._parts(plain=True)
        ]
        return torch.cat([vectors[0][:, :0], *parts], 1)

    @cached_property
    def linear_items(self) -> tuple[Tensor, Tensor]:
        """Those scorers' item vectors, and the part of the score that is the same for all users."""
        plain, weights = list(self._parts(plain=True)), self.weights
        parts = [self.scorers[at].items for at in plain] or [self.scorers[0].items[:, :0]]
        prior = weights.popularity * self.popularity
        prior += weights.item_bias * self.baseline.items.values.to(self.device)
        prior += sum(
            w * scorer.mean for w, scorer in zip(weights.ranking, self.scorers, strict=True)
        )
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1), prior

    @cached_property
    def popularity(self) -> Tensor:
        return self.baseline.items.counts.float().log1p().to(self.device)

    @cached_property
    def products(self) -> dict[int | None, Frozen]:
        """With the items of each scorer that has an output activation, and of all the others."""
        products: dict[int | None, Frozen] = {None: Frozen(self.linear_items[0])}
        return products | {at: Frozen(self.scorers[at].items) for at in self._parts(plain=False)}

    def _pairs(self, at: NDArray, items: NDArray) -> tuple[Tensor, Tensor, Tensor]:
        cols = torch.tensor(items)
        listed = (cols >= 0) & (cols < len(self.scorers[0].items))
        return torch.tensor(at), cols * listed, listed

    def _pair_scores(self, users: Users, rows: Tensor, cols: Tensor) -> list[Tensor]:
        pairs = rows.to(self.device), cols.to(self.device)
        return [
            scorer.output(sampled_dots(*pairs, vectors, scorer.items)).cpu()
            for scorer, vectors in zip(self.scorers, users.vectors, strict=True)
        ]

    def _parts(self, plain: bool) -> Iterator[int]:
        for at, scorer in enumerate(self.scorers):
            if self.weights.ranking[at] and (scorer.activation == "linear") == plain:
                yield at
