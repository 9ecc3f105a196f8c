"""The CUDA back end: Triton kernels. `Backend` says what each one computes.

No kernel makes the host wait. Loops over loaded bounds use `while`, which every supported
release of Triton's interpreter can run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distrec.kernels.backend import Gradient, PendingMomentum

ENTRIES = 32  # the height of a tile
COLUMNS = 128  # and its width
SPAN = 256  # the most entries of a row that one program sums


def weighted_sums(indptr: Tensor, cols: Tensor, vals: Tensor, table: Tensor) -> Tensor:
    rows, width = len(indptr) - 1, table.shape[1]
    out = table.new_zeros(rows, width)
    if len(cols):
        grid = (rows + triton.cdiv(len(cols), SPAN), triton.cdiv(width, COLUMNS))
        weighted_sums_kernel[grid](
            indptr, cols, vals, table, out, rows, width, SPAN, ENTRIES, COLUMNS
        )
    return out


def sampled_dots(rows: Tensor, cols: Tensor, left: Tensor, right: Tensor) -> Tensor:
    count, width = len(cols), left.shape[1]
    out = left.new_empty(count)
    if count:
        grid = (triton.cdiv(count, ENTRIES),)
        sampled_dots_kernel[grid](rows, cols, left, right, out, count, width, ENTRIES, COLUMNS)
    return out


def projected_sums(
    indptr: Tensor, cols: Tensor, vals: Tensor, left: Tensor, table: Tensor
) -> Tensor:
    """In two passes, since no program holds a whole row of the table."""
    rows = torch.repeat_interleave(indptr.diff().int(), output_size=len(cols))
    return weighted_sums(indptr, cols, vals * sampled_dots(rows, cols, left, table), table)


def sort_order(keys: Tensor) -> Tensor:
    return torch.argsort(keys, stable=True)


def update(
    weight: Tensor, first: Tensor, second: Tensor, gradient: Gradient, coefficients: Tensor
) -> None:
    count, width = len(gradient.rows), weight.shape[1]
    if count:
        update_kernel[(count, triton.cdiv(width, COLUMNS))](
            weight, first, second, *gradient, coefficients, count, width, ENTRIES, COLUMNS
        )


def catch_up(weight: Tensor, velocity: Tensor, rows: Tensor, pending: PendingMomentum) -> None:
    count, width = len(rows), weight.shape[1]
    if count:
        grid = (triton.cdiv(count, ENTRIES), triton.cdiv(width, COLUMNS))
        catch_up_kernel[grid](weight, velocity, rows, *pending, count, width, ENTRIES, COLUMNS)
        # Not in the kernel, where several programs read each stamp.
        pending.stamps[rows] = pending.now


@triton.jit
def _tile(table, index, live, at, width):
    """Columns `at` of rows `index` of a table, with zeros where the row is not live."""
    offsets = index.to(tl.int64)[:, None] * width + at[None, :]
    return tl.load(table + offsets, mask=live[:, None] & (at < width)[None, :], other=0.0)


@triton.jit
def weighted_sums_kernel(
    indptr, cols, vals, table, out, height, width,
    SPAN: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The entries are cut at each row's start and at each multiple of SPAN, a program a piece.

    So a row of 17,000 entries takes no longer than a short one.
    """
    row = tl.program_id(0).to(tl.int64)
    if row < height:
        start = tl.load(indptr + row)
        stop = tl.minimum(tl.load(indptr + row + 1), tl.cdiv(start, SPAN) * SPAN)
    else:
        start = (row - height) * SPAN
        after = row * 0 + height
        row = row * 0
        while after - row > 1:  # bisect for the row that holds `start`
            middle = (row + after) // 2
            begun = tl.load(indptr + middle) <= start
            row, after = tl.where(begun, middle, row), tl.where(begun, after, middle)
        stop = tl.minimum(tl.load(indptr + row + 1), start + SPAN)
    at = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ENTRIES, COLUMNS), tl.float32)
    while start < stop:
        entry = start + tl.arange(0, ENTRIES)
        val = tl.load(vals + entry, mask=entry < stop, other=0.0)
        col = tl.load(cols + entry, mask=entry < stop, other=0)
        total += val[:, None] * _tile(table, col, val != 0, at, width)
        start += ENTRIES
    tl.atomic_add(out + row * width + at, tl.sum(total, 0), mask=at < width, sem="relaxed")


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
    weight, first, second, rows, sources, vals, factor, coefficients, count, width,
    ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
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
        rate, momentum, l2 = (
            tl.load(coefficients + 1),
            tl.load(coefficients + 2),
            tl.load(coefficients + 3),
        )
        w = tl.load(weight + place, mask=inside)
        g = tl.sum(total, 0) + l2 * w
        m = momentum * tl.load(first + place, mask=inside)
        if tl.load(coefficients) != 0:
            shrink, keep = tl.load(coefficients + 4), tl.load(coefficients + 5)
            gain, epsilon = tl.load(coefficients + 6), tl.load(coefficients + 7)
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
    weight, velocity, rows, stamps, missed, now, count, width,
    ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    at = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(rows + entry, mask=entry < count, other=0)
    before = tl.load(rows + entry - 1, mask=(entry > 0) & (entry < count), other=-1)
    then = tl.load(stamps + row)
    live = (entry < count) & (row != before) & (then != tl.load(now))
    w, m = _tile(weight, row, live, at, width), _tile(velocity, row, live, at, width)
    matrix = (missed + 4 * then)[:, None]
    place = row.to(tl.int64)[:, None] * width + at[None, :]
    inside = live[:, None] & (at < width)[None, :]
    tl.store(weight + place, tl.load(matrix) * w + tl.load(matrix + 1) * m, mask=inside)
    tl.store(velocity + place, tl.load(matrix + 2) * w + tl.load(matrix + 3) * m, mask=inside)
