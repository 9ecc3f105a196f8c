"""Where a batch has entries, and the products that need only that."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from distrec.kernels import backend
from distrec.kernels.backend import Gradient
from distrec.parallel.row_split import RowSplit, stacked


class ByColumn(NamedTuple):
    """A pattern's entries sorted by column: the permutation, and their columns and rows."""

    order: Tensor
    cols: Tensor
    rows: Tensor


@dataclass(frozen=True, eq=False)
class Pattern:
    """The positions of a CSR matrix. indptr: int64 [rows + 1]. cols: int32 [entries].

    Values travel beside a pattern, so that a step's layers share one sort of it.
    A pattern that is padded to a fixed size has `padding`: 1 at the entries that do not count.

    Among the workers of a `split`, each has every row but only its own columns, numbered as the
    rows of its shards. A row's numbers are then on every worker, and its vectors on one.
    """

    indptr: Tensor
    cols: Tensor
    padding: Tensor | float = 0.0
    split: RowSplit = field(default_factory=RowSplit)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        counts = self.indptr.diff().int()
        return torch.repeat_interleave(counts, output_size=len(self.cols))

    @cached_property
    def by_column(self) -> ByColumn:
        order = backend.backend_for(self.cols).sort_order(self.cols)
        return ByColumn(order, self.cols.index_select(0, order), self.rows.index_select(0, order))

    def times(self, vals: Tensor, table: Tensor) -> Tensor:
        """The matrix that holds `vals` here, times table [n, width]."""
        return self.split.summed(self.partial_times(vals, table))

    def partial_times(self, vals: Tensor, table: Tensor) -> Tensor:
        """For every row, the part of `times` that this worker's columns give."""
        return backend.backend_for(table).weighted_sums(
            self.indptr, self.cols, vals.contiguous(), table.contiguous()
        )

    def transposed_times(self, vals: Tensor, factor: Tensor) -> Gradient:
        """The transpose of that matrix times factor [every row, width], left as factors."""
        order, cols, rows = self.by_column
        return Gradient(cols, rows, vals.index_select(0, order), factor.contiguous())

    def sample(self, left: Tensor, right: Tensor) -> Tensor:
        """The entries of `left @ right.T` that lie in the pattern."""
        return sampled_dots(self.rows, self.cols, self.split.gathered(left), right)

    def project(self, vals: Tensor, left: Tensor, table: Tensor) -> Tensor:
        """`times(vals * sample(left, table), table)`, reading the table once."""
        left = self.split.gathered(left).contiguous()
        partial = backend.backend_for(table).projected_sums(
            self.indptr, self.cols, vals.contiguous(), left, table.contiguous()
        )
        return self.split.summed(partial)

    def row_sums(self, vals: Tensor) -> Tensor:
        """From [..., entries] to [..., rows]."""
        sums = torch.stack([
            vals.new_zeros(len(self)).index_add_(0, self.rows, each)
            for each in torch.atleast_2d(vals)
        ])  # fmt: skip
        return stacked(sums, self.split.group).sum(0).view(*vals.shape[:-1], len(self))

    def row_maxima(self, vals: Tensor) -> Tensor:
        """Of values that are not negative."""
        maxima = vals.new_zeros(len(self)).scatter_reduce_(0, self.rows.long(), vals, "amax")
        return stacked(maxima, self.split.group).amax(0)

    def broadcast(self, per_row: Tensor) -> Tensor:
        """Each entry's copy of its row's value."""
        return per_row.index_select(0, self.rows)

    def pick(self, per_column: Tensor) -> Tensor:
        """Each entry's copy of its column's value."""
        return per_column.index_select(0, self.cols)


@dataclass(frozen=True)
class Full:
    """The pattern with every entry, for values that are a dense [rows, n]."""

    split: RowSplit = field(default_factory=RowSplit)

    def row_sums(self, vals: Tensor) -> Tensor:
        return stacked(vals.sum(-1), self.split.group).sum(0)

    def broadcast(self, per_row: Tensor) -> Tensor:
        return per_row[:, None]

    def pick(self, per_column: Tensor) -> Tensor:
        return per_column


def sampled_dots(rows: Tensor, cols: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left[rows[e]] · right[cols[e]]` for each e."""
    return backend.backend_for(right).sampled_dots(
        rows, cols, left.contiguous(), right.contiguous()
    )


def added(table: Tensor, gradient: Gradient) -> Tensor:
    """Add a gradient's factors, multiplied out, to the rows of the table that they name."""
    rows, counts = gradient.rows.unique_consecutive(return_counts=True)
    pattern = Pattern(F.pad(counts.cumsum(0), (1, 0)), gradient.sources)
    return table.index_add_(0, rows, pattern.times(gradient.vals, gradient.factor))


def merged(gradients: list[Gradient]) -> Gradient:
    """The sum of several gradients of one table, still as factors."""
    if len(gradients) == 1:
        return gradients[0]
    starts = [0]
    for gradient in gradients:
        starts.append(starts[-1] + len(gradient.factor))
    rows = torch.cat([g.rows for g in gradients])
    sources = torch.cat([g.sources + start for g, start in zip(gradients, starts, strict=False)])
    vals = torch.cat([g.vals for g in gradients])
    order = backend.backend_for(rows).sort_order(rows)
    entries = (part.index_select(0, order) for part in (rows, sources, vals))
    return Gradient._make((*entries, torch.cat([g.factor for g in gradients])))


def row_by_row(matrix: Tensor) -> Gradient:
    """The gradient that gives `matrix[i]` to row i."""
    rows = torch.arange(len(matrix), dtype=torch.int32, device=matrix.device)
    return Gradient(rows, rows, matrix.new_ones(len(matrix)), matrix.contiguous())
