"""One parameter's optimiser state, and its update by the fused kernel."""

import math
import weakref
import zlib
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from distrec.kernels import backend
from distrec.kernels.backend import Gradient, PendingMomentum, StepCoefficients
from distrec.kernels.pattern import row_by_row
from distrec.layers.noise import normal, numbers, uniform
from distrec.layers.sparse_linear import SparseLinear
from distrec.parallel.group import ALONE
from distrec.settings.job import Train

_BETA2 = 0.999
_RMSPROP_KEEP = 0.99
_STAMPS = 1024  # they are used in a ring, so every idle row catches up twice a lap


class ParameterOptions(NamedTuple):
    """How a parameter is optimised. `rate` and `decay` multiply the job's."""

    rate: float = 1.0
    decay: float = 1.0
    l2: float = 0.0  # a penalty of the model's own
    temperature: float = 0.0  # above 0, steps are Langevin steps at this temperature


def step_coefficients(
    train: Train, options: ParameterOptions, rate: float, step: int
) -> StepCoefficients:
    """The coefficients that give torch.optim's update, at a step counted from 1."""
    rate, decay = rate * options.rate, train.weight_decay * options.decay
    l2 = options.l2 + (0.0 if train.optimizer == "adamw" else decay)
    if train.optimizer == "momentum":
        return StepCoefficients(False, rate, train.momentum, l2)
    if train.optimizer == "adagrad":
        return StepCoefficients(True, rate, 0.0, l2, keep=1.0, gain=1.0, epsilon=1e-10)
    if train.optimizer == "rmsprop":
        return StepCoefficients(
            True, rate, 0.0, l2, keep=_RMSPROP_KEEP, gain=1 - _RMSPROP_KEEP, epsilon=1e-8
        )
    unbias = math.sqrt(1 - _BETA2**step)
    shrink = 1 - rate * decay if train.optimizer == "adamw" else 1.0
    rate *= unbias / (1 - train.momentum**step)
    return StepCoefficients(
        True, rate, train.momentum, l2, shrink, _BETA2, 1 - _BETA2, 1e-8 * unbias
    )


class OptimiserState(nn.Module):
    """A parameter's optimiser state."""

    first: Tensor
    second: Tensor
    steps: Tensor

    def __init__(
        self,
        name: str,
        weight: Tensor,
        layer: SparseLinear | None,
        options: ParameterOptions,
        train: Train,
    ) -> None:
        super().__init__()
        # In a tuple, to stay out of this module's state, and weakly, as a layer may point back.
        self.held = weight, cast(SparseLinear | None, layer and weakref.proxy(layer))
        self.name, self.options, self.train_settings = name, options, train
        self.group = layer.group if layer else ALONE
        self.sharded_state = ["first", "second"] if layer else []
        self.matrix = torch.atleast_2d(weight.detach()).flatten(0, -2)
        width = 0 if train.optimizer == "momentum" else self.matrix.shape[1]
        self.register_buffer("first", torch.zeros_like(self.matrix))
        self.register_buffer("second", self.matrix.new_zeros(len(self.matrix), width or 1))
        self.register_buffer("steps", torch.tensor(0, device="cpu"))

    def take_gradients(self) -> list[Gradient]:
        """The terms of the gradient that backward has left."""
        (weight, layer), terms = self.held, []
        if weight.grad is not None:
            terms.append(row_by_row(weight.grad.reshape(self.matrix.shape)))
            weight.grad = None
        if layer and layer.dense:
            factors = map(_joined, zip(*layer.dense, strict=True))
            terms.append(row_by_row(layer.dense_gradient(*factors)))
        if layer:
            terms, layer.sparse, layer.dense = terms + layer.sparse, [], []
        return terms

    def next_coefficients(self, rate: float) -> list[float]:
        """The host's part of an update. It gives the numbers that `apply_gradient` takes."""
        self.steps += 1
        self.coefficients = step_coefficients(
            self.train_settings, self.options, rate, int(self.steps)
        )
        return [*self.coefficients, *self.coefficients.idle]

    def apply_gradient(self, gradient: Gradient, coefficients: Tensor) -> None:
        backend.backend_for(self.matrix).update(
            self.matrix, self.first, self.second, gradient, coefficients
        )
        if self.options.temperature:
            self._add_noise(gradient.rows.unique_consecutive(), self.coefficients)

    def _add_noise(self, rows: Tensor, coefficients: StepCoefficients) -> None:
        """Add Langevin's noise, preconditioned as the step was."""
        key = zlib.crc32(f"{self.name} {self.train_settings.seed} {int(self.steps)}".encode()) >> 1
        ids = rows * self.group.size + self.group.rank
        noise = normal(uniform(key, ids[:, None], numbers(self.matrix.shape[1], rows.device)))
        damping = (
            self.second[rows].sqrt() + coefficients.epsilon
            if coefficients.adaptive
            else 1 - coefficients.momentum
        )
        size = torch.as_tensor(2 * coefficients.rate * self.options.temperature / damping).sqrt()
        # A weight that has had no gradient has no scale yet, and must not jump.
        self.matrix.index_add_(
            0, rows, noise * (size.clamp(max=coefficients.rate) if coefficients.adaptive else size)
        )


class DeferredState(OptimiserState):
    """Exact momentum for a layer, at the cost of the touched rows.

    An idle row's step is linear in its weight and velocity. `missed[k]` is the product of the
    steps since stamp k was current, which a row with that stamp receives when it is next read.
    """

    stamps: Tensor
    missed: Tensor
    now: Tensor

    def __init__(
        self,
        name: str,
        weight: Tensor,
        layer: SparseLinear,
        options: ParameterOptions,
        train: Train,
    ) -> None:
        super().__init__(name, weight, layer, options, train)
        self.every = torch.arange(len(weight), dtype=torch.int32, device=weight.device)
        self.identity = torch.eye(2, device=weight.device)
        self.register_buffer("stamps", torch.zeros_like(self.every))
        self.register_buffer("missed", self.identity.repeat(_STAMPS, 1, 1))
        self.register_buffer("now", self.every.new_zeros(1))
        self.sharded_state.append("stamps")
        layer.before_read = self.catch_up

    def catch_up(self, rows: Tensor | None) -> None:
        pending = PendingMomentum(self.stamps, self.missed, self.now)
        rows = self.every if rows is None else rows
        backend.backend_for(self.matrix).catch_up(self.matrix, self.first, rows, pending)

    def next_coefficients(self, rate: float) -> list[float]:
        if int(self.steps) % (_STAMPS // 2) == 0:
            self.catch_up(None)
        return super().next_coefficients(rate)

    def apply_gradient(self, gradient: Gradient, coefficients: Tensor) -> None:
        self.catch_up(gradient.rows)
        super().apply_gradient(gradient, coefficients)
        self.now.add_(1).remainder_(_STAMPS)
        self.missed.copy_(coefficients[-4:].view(2, 2) @ self.missed)
        self.missed[self.now] = self.identity
        self.stamps[gradient.rows] = self.now


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
