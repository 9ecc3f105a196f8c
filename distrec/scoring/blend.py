"""A weighted sum of scorers over the baseline. A single model is the case of one scorer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.dataset import Dataset
from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows, Split
from distrec.kernels.dense import Frozen
from distrec.kernels.pattern import sampled_dots
from distrec.layers.batch import CPU
from distrec.layers.dense import ACTIVATIONS
from distrec.models.baseline import Baseline
from distrec.models.scorer import DotProduct, Histories, Scorer
from distrec.parallel.group import ALONE, Group
from distrec.parallel.shard import own_rows
from distrec.scoring.residuals import temporal_residuals
from distrec.scoring.top import mask, top_items
from distrec.scoring.weights import Weights

_SCORE_CELLS = 1 << 22  # the size of a block of scores


class Predictions(NamedTuple):
    """For each pair: the prediction, the baseline's, and whether both user and item are known."""

    predicted: NDArray[np.float32]
    baseline: NDArray[np.float32]
    known: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Blend:
    dataset: Dataset
    scorers: Sequence[Scorer]
    reads: Sequence[Split]  # the last split of a stored history that each scorer is shown
    weights: Weights
    baseline: Baseline
    device: torch.device = CPU
    group: Group = ALONE  # whose workers make the same calls, and each rank their own items

    @property
    def width(self) -> int:
        """The number of items that get scores."""
        return len(self.baseline.items.counts)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.dataset.manifest.lowest, self.dataset.manifest.highest

    @property
    def block_rows(self) -> int:
        """How many users to rank at once."""
        return int(np.clip(_SCORE_CELLS * self.group.size // self.width, 32, 1024))

    @cached_property
    def dot_products(self) -> dict[int, DotProduct]:
        """The scorers that have vectors, by their position."""
        return {at: each for at, each in enumerate(self.scorers) if isinstance(each, DotProduct)}

    @cached_property
    def groups(self) -> list[Group]:
        """For each scorer, those who share it: the blend's group, unless each has all of it."""
        sizes = (getattr(each, "group", ALONE).size for each in self.scorers)
        return [self.group if size == self.group.size else ALONE for size in sizes]

    @property
    def reads_order(self) -> bool:
        """Whether histories need their times and order, which take as long again to read."""
        return len(self.dot_products) < len(self.scorers)

    @cached_property
    def rankable(self) -> Tensor:
        """Items that something was learned about. Those known only from test are not among them."""
        allowed = self.baseline.items.counts > 0
        if any(scorer.from_text for scorer in self.dot_products.values()):
            allowed |= torch.tensor(self.dataset.items["words"].to_numpy() > 0)
        return allowed

    def histories(self, events: Rows, stored: bool = True) -> Histories:
        """Users and items that training never saw become -1 and are left out, respectively."""
        ids = np.where(events.ids < len(self.baseline.users.counts), events.ids, -1)
        events = replace(events.where(events.cols < self.dataset.manifest.items), ids=ids)
        return Histories(events, self.dataset.feedback, self.device, stored)

    def known(self, histories: Histories) -> Tensor:
        """Whether each user has anything to go by."""
        if not histories.stored:
            return histories.ratings.pattern.indptr.diff().cpu() > 0
        ids = torch.from_numpy(histories.events.ids)
        return (self.baseline.users.counts[ids] > 0) & (ids >= 0)

    def user_biases(self, histories: Histories) -> Tensor:
        if not histories.stored:
            return self.baseline.user_biases(histories.ratings.pattern, histories.ratings.vals)
        ids = torch.from_numpy(histories.events.ids)
        return self.baseline.users.values[ids] * (ids >= 0)

    def user_vectors(self, histories: Histories, member: int) -> Tensor:
        return self.dot_products[member].user_vectors(histories.up_to(self.reads[member]))

    @torch.no_grad()
    def rate(
        self, histories: Histories, at: NDArray, items: NDArray, times: NDArray | None = None
    ) -> Predictions:
        """The rating of user `at[e]` of these for `items[e]`, which may be past the catalogue."""
        rows, cols, listed = self._pairs(at, items)
        bias, weights = self.user_biases(histories), self.weights
        base = self.base(bias[rows] + self.baseline.items.values[cols] * listed)
        known = self.known(histories)[rows] & listed & (self.baseline.items.counts[cols] > 0)
        members = range(len(self.scorers))
        used = (k for k in members if weights.rating[k] or (weights.timed and weights.timed[k]))
        scores = {k: self._pair_scores(histories, k, rows, cols) for k in used}
        predicted = self.mixed(base, scores, weights.rating)
        if weights.timed and times is not None:
            history = histories.feedback.ratings(histories.up_to(self.reads[0]).events)
            around = temporal_residuals(history, bias.numpy(), self.baseline, at, times)
            shift = torch.from_numpy(around) @ torch.tensor(weights.timed[len(members) :])
            timed = self.mixed(base, scores, weights.timed) + shift
            predicted = torch.where(torch.from_numpy(times != NO_TIME), timed, predicted)
        predicted = torch.where(known, predicted.clamp(*self.bounds), base)
        return Predictions(predicted.numpy(), base.numpy(), known.numpy())

    def base(self, biases: Tensor) -> Tensor:
        return (self.baseline.mean + biases).clamp(*self.bounds)

    def mixed(self, base: Tensor, ratings: Mapping[int, Tensor], weights: list[float]) -> Tensor:
        offers = (weights[k] * (each.clamp(*self.bounds) - base) for k, each in ratings.items())
        return sum(offers, base)

    @torch.no_grad()
    def score(self, histories: Histories, at: NDArray, items: NDArray) -> Predictions:
        """As `rate`, with ranking scores. Popularity is the baseline."""
        rows, cols, listed = self._pairs(at, items)
        base, known = self.popularity[cols] * listed, self.known(histories)[rows] & listed
        parts = (w * self._pair_scores(histories, k, rows, cols) for k, w in self.rankers.items())
        total = sum(parts, self.weights.popularity * base)
        return Predictions(torch.where(known, total, base).numpy(), base.numpy(), known.numpy())

    @torch.no_grad()
    def scores(self, histories: Histories) -> Tensor:
        """Ranking scores [users, own items]. Users who are not known get popularity."""
        dotted = (k for k in self.rankers if k in self.dot_products)
        vectors = {k: self.user_vectors(histories, k) for k in dotted}
        scores = self.scores_of(vectors) if vectors else self.prior.repeat(len(histories), 1)
        for k in self.rankers.keys() - vectors.keys():
            own = self.scorers[k](histories.up_to(self.reads[k]))
            own = own if self.groups[k] is self.group else self.group.own(own.T).T
            scores[:, : own.shape[1]].add_(own, alpha=self.rankers[k])
        if not (known := self.known(histories)).all():
            scores[~known] = self.group.own(self.popularity)
        return scores

    def scores_of(self, vectors: Mapping[int, Tensor]) -> Tensor:
        """The prior plus the dot products' part of the scores, from each one's user vectors."""
        scores = self.prior
        for members, product in self.products.items():
            first = self.dot_products[members[0]]
            if first.activation == "linear":
                parts = [self.rankers[k] * self.dot_products[k].std * vectors[k] for k in members]
                scores = product(torch.cat(parts, 1), scores)
                continue
            # In place where torch can, since fresh memory of this size costs more than filling it.
            activate = getattr(F, f"{first.activation}_", ACTIVATIONS[first.activation])
            outputs = activate(product(vectors[members[0]]))
            scores = outputs.mul_(self.rankers[members[0]] * first.std).add_(scores)
        return scores

    def best(
        self, histories: Histories, n: int, allowed: Tensor, excluded: list[Rows]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """`top_items` among the allowed items that no row of `excluded` has, a block at a time."""
        size = self.block_rows
        blocks = zip(histories.blocks(size), *(rows.chunks(size) for rows in excluded), strict=True)
        masked = (mask(self.scores(some), allowed, bans, self.group) for some, *bans in blocks)
        items, values = zip(*(top_items(each, n, self.group) for each in masked), strict=True)
        return np.concatenate(items), np.concatenate(values)

    def with_items(self, text: Rows, total: int) -> "Blend":
        """A catalogue of `total` items, in which those of `text` are known by their words alone."""
        extra, scorers = total - self.width, list(self.scorers)
        for at, scorer in self.dot_products.items():
            scorers[at] = scorer.with_items(text, total)
        old = self.baseline.items
        biases = replace(
            old, values=F.pad(old.values, (0, extra)), counts=F.pad(old.counts, (0, extra))
        )
        return replace(self, scorers=scorers, baseline=replace(self.baseline, items=biases))

    @cached_property
    def rankers(self) -> dict[int, float]:
        """The ranking weights that are not 0, by their scorer's position."""
        return {at: weight for at, weight in enumerate(self.weights.ranking) if weight}

    @cached_property
    def popularity(self) -> Tensor:
        return self.baseline.items.counts.float().log1p().to(self.device)

    @cached_property
    def prior(self) -> Tensor:
        """The part of each own item's ranking score that is the same for all users."""
        means = sum(self.weights.ranking[k] * each.mean for k, each in self.dot_products.items())
        biases = self.weights.item_bias * self.baseline.items.values.to(self.device)
        return self.group.own(self.weights.popularity * self.popularity + biases + means).clone()

    @cached_property
    def products(self) -> dict[tuple[int, ...], Frozen]:
        """The item vectors of all rankers with no output activation, and then of each other."""
        dotted = {k: self.dot_products[k] for k in self.rankers if k in self.dot_products}
        linear = tuple(k for k, scorer in dotted.items() if scorer.activation == "linear")
        products = {}
        for members in filter(None, [linear, *((k,) for k in dotted if k not in linear)]):
            parts = [own_rows(dotted[k].items, self.group).detach() for k in members]
            products[members] = Frozen(parts[0] if len(parts) == 1 else torch.cat(parts, 1))
        return products

    def _pairs(self, at: NDArray, items: NDArray) -> tuple[Tensor, Tensor, Tensor]:
        cols = torch.tensor(items)
        listed = (cols >= 0) & (cols < self.width)
        return torch.tensor(at), cols * listed, listed

    def _pair_scores(self, histories: Histories, member: int, rows: Tensor, cols: Tensor) -> Tensor:
        """`rows` is sorted. Workers give the same pairs, or each its own with its own events."""
        group, scores = self.groups[member], torch.zeros(len(cols))
        own = group.owns(cols)
        pairs = rows[own].to(self.device), (cols[own] // group.size).to(self.device)
        scores[own] = self._own_pair_scores(histories, member, *pairs)
        if histories.whole:
            group.sum(scores)
        return scores

    def _own_pair_scores(
        self, histories: Histories, member: int, rows: Tensor, cols: Tensor
    ) -> Tensor:
        if dotted := self.dot_products.get(member):
            dots = sampled_dots(rows, cols, self.user_vectors(histories, member), dotted.items)
            return dotted.output(dots).cpu()
        size, parts = self.block_rows, [torch.zeros(0)]
        for number, some in enumerate(histories.up_to(self.reads[member]).blocks(size)):
            inside = rows // size == number
            parts.append(self.scorers[member](some)[rows[inside] % size, cols[inside]].cpu())
        return torch.cat(parts)
