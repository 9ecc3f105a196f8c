"""CIDL's objective, and the three ways to fit it.

    λu/2 Σ|u_i - g_e(r_i)|² + λv/2 Σ|v_j - f_e(x_j)|² + λn Σ text loss(x_j) + λw/2 |W|²
        + Σ C_ij/2 (R_ij - u_i·v_j)²

f_e is the text's code, and g_e the code of a user's feedback. Each is 0 without its network.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from distrec.data.dataset import Manifest, Side, TableName
from distrec.layers.batch import Batch
from distrec.layers.optimiser import Loss
from distrec.layers.optimiser_state import ParameterOptions
from distrec.layers.sparse_linear import SparseLinear
from distrec.models.base import (
    Context,
    MemoryEstimate,
    Model,
    Phase,
)
from distrec.models.cidl.network import Network
from distrec.models.cidl.recipe import cidl_recipes
from distrec.models.cidl.scorer import CIDLScorer, InteractionSolver, Stack
from distrec.models.cidl.settings import CIDLSettings
from distrec.models.registry import register
from distrec.parallel.shard import Shard, looked_up, store

_SOLVE_ROWS = 1024  # their vectors then stay in the cache


class Factors(nn.Module):
    """One state of the model: U, V and the networks that give their prior means."""

    def __init__(self, settings: CIDLSettings, context: Context) -> None:
        super().__init__()
        self.settings, data = settings, context.dataset.manifest
        start = context.table(data.users, settings.factors, 0.01 / settings.factors**0.5)
        self.users = SparseLinear(start, "users")
        self.items = SparseLinear(context.table(data.items, settings.factors, 0.0), "items")
        self.text = self.feedback = None
        if settings.text and data.words:
            idf = torch.tensor(context.dataset.vocabulary["idf"].to_numpy())
            self.text = Network(settings, context, "words", idf)
        if settings.user_autoencoder:
            self.feedback = Network(settings, context, "items", torch.ones(data.items))

    def vectors(self, side: Side) -> SparseLinear:
        return self.users if side == "users" else self.items

    def precision(self, side: Side) -> float:
        return self.settings.lambda_u if side == "users" else self.settings.lambda_v

    def solver(self, side: Side) -> InteractionSolver:
        other = self.vectors("items" if side == "users" else "users").shard()
        prior = self.feedback.encoder() if side == "users" and self.feedback else None
        settings = self.settings
        return InteractionSolver(
            other, settings.confidence, settings.background, self.precision(side), prior
        )

    def scorer(self) -> CIDLScorer:
        solver, from_text = self.solver("users"), self.text.encoder() if self.text else None
        return CIDLScorer(solver.vectors, self.users.shard(), solver, from_text)


@register("cidl")
class CIDL(Model):
    Settings = CIDLSettings
    recipes = staticmethod(cidl_recipes)
    load_scorer = staticmethod(CIDLScorer.load)
    sharded = True
    drawn: Tensor

    def __init__(self, settings: CIDLSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.now = Factors(settings, context)
        self.temperature = settings.posterior_temperature if settings.solver == "bayes" else 0.0
        kept = settings.draws if self.temperature else 0
        self.draws = nn.ModuleList(Factors(settings, context) for _ in range(kept))
        self.register_buffer("drawn", torch.tensor(0))

    @staticmethod
    def memory(settings: CIDLSettings, data: Manifest, batch_size: int) -> MemoryEstimate:
        words = data.words if settings.text else 0
        inputs = words + data.items * settings.user_autoencoder
        decoders = settings.text_loss == "reconstruction"
        networks = inputs * [*settings.layers, settings.factors][0] * (1 + decoders)
        vectors = (data.users + data.items) * settings.factors
        draws = (networks + vectors) * settings.draws * (settings.solver == "bayes")
        stepped = networks + vectors * (settings.solver == "sgd")
        working = vectors + 6 * batch_size * inputs * decoders
        return MemoryEstimate(
            stepped, networks + vectors + draws - stepped, working, "model.factors"
        )

    def parameter_options(self, name: str) -> ParameterOptions | None:
        if name.startswith("draws"):
            return None
        if name.startswith(("now.users", "now.items")):
            return ParameterOptions(decay=0.0) if self.settings.solver == "sgd" else None
        # The loop descends the objective over the number of rows.
        data = self.context.dataset.manifest
        rows = data.items if name.startswith("now.text") else data.users
        decay = 0.0 if "bias" in name else 1.0
        return ParameterOptions(1.0, decay, self.settings.lambda_w / rows, self.temperature / rows)

    def phases(self) -> Iterator[Phase]:
        now, size = self.now, self.context.train.batch_size
        if now.text:
            yield Phase("text", size, partial(self._train_network, now.text, "items"))
        if now.feedback:
            yield Phase("users", size, partial(self._train_network, now.feedback, "users"))
        for side in ("items", "users"):
            with torch.no_grad():
                priors, solver = self._priors(side), now.solver(side)
            if self.settings.solver == "sgd":
                yield Phase(side, size, partial(self._descend, side, solver, priors))
            else:
                yield Phase(side, _SOLVE_ROWS, partial(self._solve, side, solver, priors))
        if self.draws:
            self.draws[int(self.drawn) % len(self.draws)].load_state_dict(now.state_dict())
            self.drawn += 1

    def scorer(self) -> CIDLScorer:
        if not self.drawn:
            return self.now.scorer()
        # End to end, the draws' vectors give the sum of their predictions.
        draws = [cast(Factors, draw) for draw in list(self.draws)[: int(self.drawn)]]
        return CIDLScorer(
            Shard.of(torch.cat([draw.items.own() for draw in draws], 1), self.group),
            Shard.of(torch.cat([draw.users.own() for draw in draws], 1), self.group),
            Stack([draw.solver("users") for draw in draws]),
            Stack([draw.text.encoder() for draw in draws if draw.text]) if self.now.text else None,
            std=1 / len(draws),
        )

    def _priors(self, side: Side) -> Tensor | None:
        network = self.now.feedback if side == "users" else self.now.text
        if network is None:
            return None
        table: TableName = "users" if side == "users" else "text"
        return self.context.encode_all(table, network.encoder(), self.settings.factors)

    def _train_network(self, network: Network, side: Side, batch: Batch) -> Iterator[Loss]:
        codes, own_loss = network(batch)
        total = self.settings.lambda_n * own_loss
        if self.settings.coupled:
            # The vector of a row with no feedback only echoes its code, and teaches nothing.
            counts = self.context.baseline.side(side).counts.to(codes.device)
            split = batch.pattern.split
            gaps = (looked_up(self.now.vectors(side).shard(), batch.ids, split) - codes).square()
            taught = counts[split.mine(batch.ids)] > 0
            total = total + self.now.precision(side) / 2 * (gaps.sum(1) * taught).sum()
        yield Loss(total, len(codes))

    @torch.no_grad()
    def _solve(
        self, side: Side, solver: InteractionSolver, priors: Tensor | None, batch: Batch
    ) -> list[Loss]:
        # Solved vectors are weights, which must not be rounded on their way.
        split = replace(batch.pattern.split, precision=torch.float32)
        pattern, vectors = replace(batch.pattern, split=split), self.now.vectors(side).weight
        prior = None if priors is None else looked_up(priors, batch.ids, split)
        start, steps = looked_up(vectors, batch.ids, split), self.settings.solver_steps
        solved = solver.solve(
            pattern, batch.vals, prior, start, steps, self.temperature, batch.noise
        )
        if prior is not None:
            counts = split.mine(pattern.row_sums(torch.ones_like(batch.vals)))
            solved = torch.where(counts[:, None] > 0, solved, prior)
        store(vectors, batch.ids, solved, split)
        return []

    def _descend(
        self, side: Side, solver: InteractionSolver, priors: Tensor | None, batch: Batch
    ) -> Iterator[Loss]:
        """A gradient step on the terms of the objective that hold this batch's vectors."""
        split = batch.pattern.split
        x = self.now.vectors(side).take(split.mine(batch.ids))
        prior = None if priors is None else looked_up(priors, batch.ids, split)
        with torch.no_grad():
            value, gradient = solver.objective(batch.pattern, batch.vals, prior, x)
        yield Loss(value + ((x - x.detach()) * gradient).sum(), len(x))
