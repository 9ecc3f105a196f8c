"""The CPU back end: numba kernels on torch's threads. `Backend` says what each one computes.

Every output row is summed by one thread in a fixed order, so the thread count changes no result.
"""

from collections.abc import Callable

import numba
import numpy as np
import torch
from numba import njit, prange
from numpy.typing import NDArray
from torch import Tensor

from distrec.kernels.backend import Gradient, PendingMomentum

# Reordering sums lets LLVM vectorise them. NaN and infinity must survive, to reveal divergence.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
_serial = njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
_parallel = njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy", parallel=True)
_WORTH_A_THREAD = 50_000  # multiplications
_RADIX_BITS = 11

# Starting numba's threads resets the OpenMP thread count, which torch shares.
_torch_threads = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_torch_threads)


def weighted_sums(indptr: Tensor, cols: Tensor, vals: Tensor, table: Tensor) -> Tensor:
    out = torch.zeros(len(indptr) - 1, table.shape[1])
    _run(
        _weighted_sums,
        _weighted_sums_on_threads,
        _threads(cols, table),
        indptr,
        cols,
        vals,
        table,
        out,
    )
    return out


def sampled_dots(rows: Tensor, cols: Tensor, left: Tensor, right: Tensor) -> Tensor:
    out = torch.empty(len(cols))
    _run(
        _sampled_dots, _sampled_dots_on_threads, _threads(cols, right), rows, cols, left, right, out
    )
    return out


def projected_sums(
    indptr: Tensor, cols: Tensor, vals: Tensor, left: Tensor, table: Tensor
) -> Tensor:
    out = torch.zeros_like(left)
    _run(
        _projected_sums,
        _projected_sums_on_threads,
        _threads(cols, table),
        indptr,
        cols,
        vals,
        left,
        table,
        out,
    )
    return out


def sort_order(keys: Tensor) -> Tensor:
    return torch.from_numpy(_radix_order(keys.numpy()))


def update(
    weight: Tensor, first: Tensor, second: Tensor, gradient: Gradient, coefficients: Tensor
) -> None:
    parts = _threads(gradient.rows, weight)
    _run(_update, _update_on_threads, parts, weight, first, second, *gradient, coefficients)


def catch_up(weight: Tensor, velocity: Tensor, rows: Tensor, pending: PendingMomentum) -> None:
    _run(_catch_up, _catch_up_on_threads, _threads(rows, weight), weight, velocity, rows, *pending)


def _run(kernel: Callable, on_threads: Callable, parts: int, *tensors: Tensor) -> None:
    """A single part never starts OpenMP, whose threads a forked process does not have."""
    arrays = tuple(tensor.detach().numpy() for tensor in tensors)
    if parts == 1:
        kernel(0, 1, *arrays)
    else:
        numba.set_num_threads(parts)  # numba ignores torch's thread count unless told
        on_threads(parts, arrays)


def _threads(entries: Tensor, table: Tensor) -> int:
    """How many parts to cut the work into."""
    worth_it = len(entries) * table.shape[1] > _WORTH_A_THREAD
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS) if worth_it else 1


@_serial
def _accumulate(
    out: NDArray, table: NDArray, index: NDArray, vals: NDArray, start: int, stop: int
) -> None:
    """out += Σ vals[e] * table[index[e]], four rows to a pass over `out`, skipping zeros."""
    held = a = b = c = 0
    for e in range(start, stop):
        if vals[e] == 0:
            continue
        if held < 3:
            a, b, c, held = e, a, b, held + 1
            continue
        i, j, k, m = index[a], index[b], index[c], index[e]
        p, q, r, s = vals[a], vals[b], vals[c], vals[e]
        for h in range(len(out)):
            out[h] += p * table[i, h] + q * table[j, h] + r * table[k, h] + s * table[m, h]
        held = 0
    for _ in range(held):
        i, p = index[a], vals[a]
        for h in range(len(out)):
            out[h] += p * table[i, h]
        a, b = b, c


@_serial
def _run_start(rows: NDArray, part: int, parts: int) -> int:
    """Where a part of the sorted `rows` begins, such that no two parts share a row."""
    at = len(rows) * part // parts
    while 0 < at < len(rows) and rows[at] == rows[at - 1]:
        at += 1
    return at


@_serial
def _has_row(indptr: NDArray, row: int, part: int, parts: int) -> bool:
    """The entries are cut evenly, and a row goes to the part that has its middle."""
    middle, entries = (indptr[row] + indptr[row + 1]) // 2, indptr[-1]
    return entries * part // parts <= middle < entries * (part + 1) // parts


@_serial
def _weighted_sums(
    part: int,
    parts: int,
    indptr: NDArray,
    cols: NDArray,
    vals: NDArray,
    table: NDArray,
    out: NDArray,
) -> None:
    for row in range(len(out)):
        if _has_row(indptr, row, part, parts):
            _accumulate(out[row], table, cols, vals, indptr[row], indptr[row + 1])


@_parallel
def _weighted_sums_on_threads(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _weighted_sums(np.int64(part), parts, *arrays)


@_serial
def _project(out: NDArray, x: NDArray, table: NDArray, index: NDArray, vals: NDArray) -> None:
    """out += Σ vals[e] (x · v) v for v = table[index[e]], four at a time while they are cached."""
    last, zero = len(index) - 1, np.float32(0)
    for a in range(0, len(index), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        i, j, k, m = index[a], index[b], index[c], index[d]
        p = q = r = s = zero
        for h in range(len(x)):
            p += x[h] * table[i, h]
            q += x[h] * table[j, h]
            r += x[h] * table[k, h]
            s += x[h] * table[m, h]
        p *= vals[a]
        q *= vals[b] if b > a else zero
        r *= vals[c] if c > b else zero
        s *= vals[d] if d > c else zero
        for h in range(len(x)):
            out[h] += p * table[i, h] + q * table[j, h] + r * table[k, h] + s * table[m, h]


@_serial
def _projected_sums(
    part: int,
    parts: int,
    indptr: NDArray,
    cols: NDArray,
    vals: NDArray,
    left: NDArray,
    table: NDArray,
    out: NDArray,
) -> None:
    for row in range(len(out)):
        if _has_row(indptr, row, part, parts):
            start, stop = indptr[row], indptr[row + 1]
            _project(out[row], left[row], table, cols[start:stop], vals[start:stop])


@_parallel
def _projected_sums_on_threads(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _projected_sums(np.int64(part), parts, *arrays)


@_serial
def _sampled_dots(
    part: int, parts: int, rows: NDArray, cols: NDArray, left: NDArray, right: NDArray, out: NDArray
) -> None:
    for e in range(len(cols) * part // parts, len(cols) * (part + 1) // parts):
        row, col, total = rows[e], cols[e], np.float32(0)
        for h in range(left.shape[1]):
            total += left[row, h] * right[col, h]
        out[e] = total


@_parallel
def _sampled_dots_on_threads(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _sampled_dots(np.int64(part), parts, *arrays)


@_serial
def _radix_order(keys: NDArray) -> NDArray:
    """A radix sort, whose cost follows the number of keys and not their range."""
    order, spare = np.arange(len(keys)), np.empty(len(keys), np.int64)
    largest, shift, mask = keys.max() if len(keys) else 0, 0, (1 << _RADIX_BITS) - 1
    while largest >> shift:
        starts = np.zeros(mask + 2, np.int64)
        for key in keys:
            starts[((key >> shift) & mask) + 1] += 1
        starts = np.cumsum(starts)
        for e in order:
            digit = (keys[e] >> shift) & mask
            spare[starts[digit]] = e
            starts[digit] += 1
        order, spare, shift = spare, order, shift + _RADIX_BITS
    return order


@_serial
def _step_row(w: NDArray, m: NDArray, v: NDArray, summed: NDArray, coefficients: NDArray) -> None:
    rate, momentum, l2, shrink = coefficients[1], coefficients[2], coefficients[3], coefficients[4]
    if not coefficients[0]:
        for h in range(len(w)):
            m[h] = momentum * m[h] + summed[h] + l2 * w[h]
            w[h] -= rate * m[h]
        return
    keep, gain, epsilon, fresh = (
        coefficients[5],
        coefficients[6],
        coefficients[7],
        np.float32(1) - momentum,
    )
    for h in range(len(w)):
        g = summed[h] + l2 * w[h]
        mean, square = momentum * m[h] + fresh * g, keep * v[h] + gain * g * g
        m[h], v[h] = mean, square
        w[h] = shrink * w[h] - rate * mean / (np.sqrt(square) + epsilon)


@_serial
def _update(
    part: int,
    parts: int,
    weight: NDArray,
    first: NDArray,
    second: NDArray,
    rows: NDArray,
    sources: NDArray,
    vals: NDArray,
    factor: NDArray,
    coefficients: NDArray,
) -> None:
    summed = np.empty(weight.shape[1], np.float32)
    start, stop = _run_start(rows, part, parts), _run_start(rows, part + 1, parts)
    while start < stop:
        row, end = rows[start], start + 1
        while end < stop and rows[end] == row:
            end += 1
        for h in range(len(summed)):
            summed[h] = 0
        _accumulate(summed, factor, sources, vals, start, end)
        _step_row(weight[row], first[row], second[row], summed, coefficients)
        start = end


@_parallel
def _update_on_threads(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _update(np.int64(part), parts, *arrays)


@_serial
def _catch_up(
    part: int,
    parts: int,
    weight: NDArray,
    velocity: NDArray,
    rows: NDArray,
    stamps: NDArray,
    missed: NDArray,
    now: NDArray,
) -> None:
    for e in range(_run_start(rows, part, parts), _run_start(rows, part + 1, parts)):
        row, then = rows[e], stamps[rows[e]]
        if then == now[0]:
            continue
        a, b = missed[then, 0, 0], missed[then, 0, 1]
        c, d = missed[then, 1, 0], missed[then, 1, 1]
        for h in range(weight.shape[1]):
            w, m = weight[row, h], velocity[row, h]
            weight[row, h], velocity[row, h] = a * w + b * m, c * w + d * m
        stamps[row] = now[0]


@_parallel
def _catch_up_on_threads(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _catch_up(np.int64(part), parts, *arrays)
