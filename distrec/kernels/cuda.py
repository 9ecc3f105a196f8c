"""The CUDA back end: Triton kernels. `Backend` says what each one computes.

No kernel makes the host wait. Loops over loaded bounds use `while`, which every supported
release of Triton's interpreter can run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distrec.kernels.backend import Gradient, Rule

ENTRIES = 32  # the height of a tile
COLUMNS = 128  # and its width


def weighted_sums(indptr: Tensor, cols: Tensor, vals: Tensor, table: Tensor) -> Tensor:
    rows, width = len(indptr) - 1, table.shape[1]
    out = table.new_zeros(rows, width)
    if len(cols):
        grid = (rows, triton.cdiv(width, COLUMNS))
        weighted_sums_kernel[grid](indptr, cols, vals, table, out, width, ENTRIES, COLUMNS)
    return out


def sampled_dots(rows: Tensor, cols: Tensor, left: Tensor, right: Tensor) -> Tensor:
    count, width = len(cols), left.shape[1]
    out = left.new_empty(count)
    if count:
        grid = (triton.cdiv(count, ENTRIES),)
        sampled_dots_kernel[grid](rows, cols, left, right, out, count, width, ENTRIES, COLUMNS)
    return out


def sort_order(keys: Tensor) -> Tensor:
    return torch.argsort(keys, stable=True)


def update(weight: Tensor, first: Tensor, second: Tensor, gradient: Gradient, rule: Rule) -> None:
    count, width = len(gradient.rows), weight.shape[1]
    if count:
        update_kernel[(count, triton.cdiv(width, COLUMNS))](
            weight, first, second, *gradient, count, width,
            *map(float, rule[1:]), rule.adaptive, ENTRIES, COLUMNS,
        )  # fmt: skip


def catch_up(
    weight: Tensor, velocity: Tensor, rows: Tensor, stamps: Tensor, missed: Tensor
) -> None:
    count, width, now = len(rows), weight.shape[1], len(missed) - 1
    if count:
        grid = (triton.cdiv(count, ENTRIES), triton.cdiv(width, COLUMNS))
        catch_up_kernel[grid](
            weight, velocity, rows, stamps, missed, count, width, now, ENTRIES, COLUMNS
        )
        # Not in the kernel, where several programs read each stamp.
        stamps.index_fill_(0, rows.long(), now)


@triton.jit
def _tile(table, index, live, at, width):
    """Columns `at` of rows `index` of a table, with zeros where the row is not live."""
    offsets = index.to(tl.int64)[:, None] * width + at[None, :]
    return tl.load(table + offsets, mask=live[:, None] & (at < width)[None, :], other=0.0)


@triton.jit
def weighted_sums_kernel(
    indptr, cols, vals, table, out, width, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start, stop = tl.load(indptr + row), tl.load(indptr + row + 1)
    total = tl.zeros((ENTRIES, COLUMNS), tl.float32)
    while start < stop:
        entry = start + tl.arange(0, ENTRIES)
        val = tl.load(vals + entry, mask=entry < stop, other=0.0)
        col = tl.load(cols + entry, mask=entry < stop, other=0)
        total += val[:, None] * _tile(table, col, val != 0, at, width)
        start += ENTRIES
    tl.store(out + row * width + at, tl.sum(total, 0), mask=at < width)


@triton.jit
def sampled_dots_kernel(
    rows, cols, left, right, out, count, width, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr
):
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    live = entry < count
    row, col = tl.load(rows + entry, mask=live, other=0), tl.load(cols + entry, mask=live, other=0)
    total = tl.zeros((ENTRIES, COLUMNS), tl.float32)
    start = 0
    while start < width:
        at = start + tl.arange(0, COLUMNS)
        total += _tile(left, row, live, at, width) * _tile(right, col, live, at, width)
        start += COLUMNS
    tl.store(out + entry, tl.sum(total, 1), mask=live)


@triton.jit
def update_kernel(
    weight, first, second, rows, sources, vals, factor, count, width,
    rate, momentum, l2, shrink, keep, gain, epsilon,
    ADAPTIVE: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """One program an entry. The first entry of each row does the row's work."""
    start = tl.program_id(0)
    row = tl.load(rows + start)
    if row != tl.load(rows + start - 1, mask=start > 0, other=-1):
        at = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
        total = tl.zeros((ENTRIES, COLUMNS), tl.float32)
        while tl.load(rows + start, mask=start < count, other=-1) == row:
            entry = start + tl.arange(0, ENTRIES)
            live = tl.load(rows + entry, mask=entry < count, other=-1) == row
            val = tl.load(vals + entry, mask=live, other=0.0)
            source = tl.load(sources + entry, mask=live, other=0)
            total += val[:, None] * _tile(factor, source, live, at, width)
            start += ENTRIES
        place, inside = row.to(tl.int64) * width + at, at < width
        w = tl.load(weight + place, mask=inside)
        g = tl.sum(total, 0) + l2 * w
        m = momentum * tl.load(first + place, mask=inside)
        if ADAPTIVE:
            m += (1 - momentum) * g
            v = keep * tl.load(second + place, mask=inside) + gain * g * g
            tl.store(second + place, v, mask=inside)
            w = shrink * w - rate * m / (tl.sqrt(v) + epsilon)
        else:
            m += g
            w -= rate * m
        tl.store(first + place, m, mask=inside)
        tl.store(weight + place, w, mask=inside)


@triton.jit
def catch_up_kernel(
    weight, velocity, rows, stamps, missed, count, width, now,
    ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    at = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(rows + entry, mask=entry < count, other=0)
    before = tl.load(rows + entry - 1, mask=(entry > 0) & (entry < count), other=-1)
    then = tl.load(stamps + row)
    live = (entry < count) & (row != before) & (then != now)
    w, m = _tile(weight, row, live, at, width), _tile(velocity, row, live, at, width)
    matrix = (missed + 4 * then)[:, None]
    place = row.to(tl.int64)[:, None] * width + at[None, :]
    inside = live[:, None] & (at < width)[None, :]
    tl.store(weight + place, tl.load(matrix) * w + tl.load(matrix + 1) * m, mask=inside)
    tl.store(velocity + place, tl.load(matrix + 2) * w + tl.load(matrix + 3) * m, mask=inside)
