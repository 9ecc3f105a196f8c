"""Steps as CUDA graphs. At batch 128, launching a step's kernels takes longer than running them."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distrec.data.rows import Rows
from distrec.kernels.pattern import Pattern
from distrec.layers.batch import Batch, sent
from distrec.layers.optimiser import Loss, Optimiser
from distrec.layers.optimiser_state import OptimiserState
from distrec.models.base import Model, Phase
from distrec.parallel.group import ALONE

Step = Callable[[Batch], Iterable[Loss]]
Capture = Callable[[Callable[[], None]], Callable[[], None]]
"""Records what a function launches, without running it, and gives a function that replays that."""


def cuda_capture(pool: "torch.cuda._POOL_HANDLE", launch: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        launch()
    return graph.replay


def padded(rows: Rows) -> list[Tensor]:
    """ids, indptr, cols, vals and padding, with the entries rounded up to two or three times 2^k.

    The padding joins the last row. It repeats the batch's own columns, so that it touches no
    other row of a layer.
    """
    count = len(rows.cols)
    unit = 1 << max(count.bit_length() - 2, 0)
    size = -(-count // unit) * unit
    indptr, padding = np.append(rows.indptr[:-1], size), np.arange(size) >= count
    entries = np.resize(rows.cols, size), np.resize(rows.vals, size), padding.astype(np.float32)
    return [torch.from_numpy(array) for array in (rows.ids, indptr, *entries)]


class Graph:
    """A step on buffers of one size. The first call runs it, which compiles its kernels."""

    def __init__(self, step: Step, optimiser: Optimiser, capture: Capture) -> None:
        self.step, self.optimiser, self.capture = step, optimiser, capture
        self.states: list[OptimiserState] = []  # in the order of their updates
        self.replay: Callable[[], None] | None = None

    def __call__(self, parts: list[Tensor], rate: float) -> list[Tensor]:
        if not self.states:
            self.buffers, coefficients = parts, []

            def noted(state: OptimiserState) -> Tensor:
                self.states.append(state)
                coefficients.append(
                    sent(torch.tensor(state.next_coefficients(rate)), parts[0].device)
                )
                return coefficients[-1]

            self._launch(noted)
            self.coefficients = torch.stack(coefficients)
            return self.values
        if self.replay is None:
            each = iter(self.coefficients)
            self.replay = self.capture(lambda: self._launch(lambda state: next(each)))
        latest = torch.tensor([state.next_coefficients(rate) for state in self.states])
        self.coefficients.copy_(sent(latest, self.coefficients.device))
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer.copy_(part)
        self.replay()
        return self.values

    def _launch(self, coefficients_of: Callable[[OptimiserState], Tensor]) -> None:
        ids, indptr, cols, vals, padding, key = self.buffers
        losses = self.step(Batch(ids, Pattern(indptr, cols, padding), vals, key=key))
        self.values = [self.optimiser.descend(loss, coefficients_of) for loss in losses]


class Stepper:
    """Takes a phase's step, by a graph where it can."""

    def __init__(self, optimiser: Optimiser, model: Model) -> None:
        context = model.context
        self.optimiser, self.device, self.precision = optimiser, context.device, context.precision
        self.sharing = context.group if model.sharded else ALONE  # those who share each row
        self.graphs: dict[tuple[Step, int, int], Graph] = {}
        self.capture: Capture | None = None
        if context.train.graphs and self.device.type == "cuda" and context.group.size == 1:
            self.capture = partial(cuda_capture, torch.cuda.graph_pool_handle())

    def __call__(self, phase: Phase, rows: Rows, rate: float, key: int) -> list[Tensor]:
        """The value of each loss, which lasts until the next call."""
        if not (self.capture and phase.replayable and len(rows.cols)):
            losses = phase.step(Batch.of(rows, self.device, self.sharing, self.precision, key))
            return [self.optimiser.step(loss, rate) for loss in losses]
        parts = [sent(part, self.device) for part in [*padded(rows), torch.tensor([key]).int()]]
        if (size := (phase.step, len(rows), len(parts[2]))) not in self.graphs:
            self.graphs[size] = Graph(phase.step, self.optimiser, self.capture)
        return self.graphs[size](parts, rate)
