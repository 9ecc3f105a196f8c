"""What a back end provides, and the choice of one by device."""

from typing import NamedTuple, Protocol

from torch import Tensor


class StepCoefficients(NamedTuple):
    """The coefficients of one optimiser step. With `g = gradient + l2 * w`:

    plain:     m = momentum * m + g;  w -= rate * m
    adaptive:  m = momentum * m + (1 - momentum) * g;  v = keep * v + gain * g²
               w = shrink * w - rate * m / (√v + epsilon)
    """

    adaptive: bool
    rate: float
    momentum: float = 0.0
    l2: float = 0.0
    shrink: float = 1.0
    keep: float = 0.0
    gain: float = 0.0
    epsilon: float = 0.0

    @property
    def idle(self) -> tuple[float, float, float, float]:
        """The matrix by which a plain step multiplies the (w, m) of a row with no gradient."""
        return 1 - self.rate * self.l2, -self.rate * self.momentum, self.l2, self.momentum


class Gradient(NamedTuple):
    """A table's gradient as factors: entry e adds `vals[e] * factor[sources[e]]` to `rows[e]`.

    rows, sources: int32 [entries], sorted by row. vals: [entries]. factor: [any, width].
    """

    rows: Tensor
    sources: Tensor
    vals: Tensor
    factor: Tensor


class PendingMomentum(NamedTuple):
    """The momentum steps that idle rows have missed, as a matrix for each time of last update.

    A row's (weight, velocity) is still to be multiplied by `missed[stamps[row]]`.

    stamps: int32 [n]. missed: [any, 2, 2]. now: int32 [1], the stamp whose matrix is the identity.
    """

    stamps: Tensor
    missed: Tensor
    now: Tensor


class Backend(Protocol):
    """Tensors are contiguous. Values are float32, indices int32 and `indptr` int64."""

    def weighted_sums(self, indptr: Tensor, cols: Tensor, vals: Tensor, table: Tensor) -> Tensor:
        """CSR [rows, n] times table [n, width]."""

    def sampled_dots(self, rows: Tensor, cols: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """`left[rows[e]] · right[cols[e]]` for each entry e."""

    def projected_sums(
        self, indptr: Tensor, cols: Tensor, vals: Tensor, left: Tensor, table: Tensor
    ) -> Tensor:
        """`weighted_sums`, with each value times its entry's `left[row] · table[col]`."""

    def sort_order(self, keys: Tensor) -> Tensor:
        """The int64 permutation that sorts non-negative keys, stably."""

    def update(
        self,
        weight: Tensor,
        first: Tensor,
        second: Tensor,
        gradient: Gradient,
        coefficients: Tensor,
    ) -> None:
        """Sum the gradient of each row that it names, and step that row and its two moments.

        `coefficients` is a `StepCoefficients` as a tensor, so that it can change in a CUDA graph.
        """

    def catch_up(
        self, weight: Tensor, velocity: Tensor, rows: Tensor, pending: PendingMomentum
    ) -> None:
        """Give each of the sorted `rows` the steps that it has missed, and the stamp `now`."""


def backend_for(tensor: Tensor) -> Backend:
    if tensor.is_cuda:
        from distrec.kernels import cuda

        return cuda
    from distrec.kernels import cpu

    return cpu
