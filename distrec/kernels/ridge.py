"""Numba kernels for many small ridge regressions on one sparse matrix.

Each works through some targets on one thread, and holds no lock, so callers share targets out.
A matrix is the tuple (indptr, cols, vals).
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.sparse import csr_array

Matrix = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]
_kernel = njit(
    cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy"
)
_TOLERANCE = 1e-9  # the squared residual at which a solve stops, over that of zero weights


def matrix(rows: csr_array) -> Matrix:
    """In the one set of types that the kernels are compiled for."""
    cols, vals = rows.indices.astype(np.int32, copy=False), rows.data.astype(np.float32, copy=False)
    return rows.indptr.astype(np.int64), cols, vals


@_kernel
def nearest(
    targets: Matrix,
    inputs: Matrix,
    scale: NDArray,
    barred: NDArray,
    near: NDArray,
    moments: NDArray,
) -> None:
    """For target t, the inputs i with the largest `scale[i]` · (XᵀY)[i, t], and those products.

    targets: Yᵀ. inputs: X, with positive values. barred: an input for each target, or -1.
    near, moments: [targets, K], whose spare places stay as they are.
    """
    sums, met = np.zeros(len(scale), np.float32), np.empty(len(scale) + 1, np.int32)
    starts, cols, vals = inputs
    for t in range(len(near)):
        count = 0
        for e in range(targets[0][t], targets[0][t + 1]):
            row, y = targets[1][e], targets[2][e]
            for f in range(starts[row], starts[row + 1]):
                i = np.uint32(cols[f])
                met[count] = i
                count += sums[i] == 0
                sums[i] += y * vals[f]
        if barred[t] >= 0:
            sums[barred[t]] = 0
        closeness = np.empty(count, np.float32)
        for at in range(count):
            closeness[at] = sums[met[at]] * scale[met[at]]
        least, ties = _cut(closeness, near.shape[1])
        kept = 0
        for at in range(count):
            i, tied = met[at], closeness[at] == least
            if sums[i] > 0 and (closeness[at] > least or (tied and ties > 0)):
                near[t, kept], moments[t, kept] = i, sums[i]
                kept, ties = kept + 1, ties - tied
            sums[i] = 0


@_kernel
def _cut(values: NDArray, n: int) -> tuple[np.float32, int]:
    """The nth largest of these values, none negative, and how many of the largest n equal it."""
    if len(values) <= n:
        return np.float32(0), 0
    # Such floats are in the order of their bits, which are settled from the highest down.
    bits, found = values.view(np.int32), np.zeros(1, np.int32)
    for place in range(30, -1, -1):
        trial = np.int32(found[0] | 1 << place)
        if _at_least(bits, trial) >= n:
            found[0] = trial
    return found.view(np.float32)[0], n - _at_least(bits, np.int32(found[0] + 1))


@_kernel
def _at_least(values: NDArray, bound: int) -> int:
    count = 0
    for at in range(len(values)):
        count += values[at] >= bound
    return count


@_kernel
def solve(
    columns: Matrix,
    shares: NDArray,
    rows: int,
    diagonals: NDArray,
    near: NDArray,
    moments: NDArray,
    weights: NDArray,
) -> None:
    """weights[r, t] = G⁻¹ moments[t], for G = XᵀX on the inputs near[t], with `diagonals[r]`.

    columns: Xᵀ, where input i has only its entries in the first `shares[i]` of the `rows`.
    """
    width = near.shape[1]
    spans, room = np.zeros((rows, 2), np.int32), np.empty(width * width, np.float32)
    for t in range(len(near)):
        size = np.count_nonzero(moments[t])
        block, inputs = room[: size * size].reshape(size, size), near[t, :size]
        _fill_gram(block, columns, shares, inputs, spans)
        for r in range(len(weights)):
            for a in range(size):
                block[a, a] = diagonals[r, inputs[a]]
            _conjugate_gradients(block, moments[t, :size], weights[r, t, :size])


@_kernel
def _fill_gram(
    block: NDArray, columns: Matrix, shares: NDArray, inputs: NDArray, spans: NDArray
) -> None:
    """The inputs' products with each other. Their entries are regrouped by row as they are read.

    spans: [rows, 2] of zeros, lent to hold where each row's group starts and ends.
    """
    starts, rows, vals = columns
    entries = 0
    for i in inputs:
        entries += starts[i + 1] - starts[i]
        for e in range(starts[i], starts[i + 1]):
            spans[np.uint32(rows[e]), 1] -= 1
    places, values, free = np.empty(entries, np.uint32), np.empty(entries, np.float32), 0
    block[:] = 0
    for a, i in enumerate(inputs):
        products = block[a]
        for e in range(starts[i], starts[i + 1]):
            row, value = np.uint32(rows[e]), vals[e]
            first, last = spans[row, 0], spans[row, 1]
            if last < 0:
                first, last, free = free, free, free - last
            for f in range(np.uint32(first), np.uint32(last)):
                products[places[f]] += value * values[f]
            places[np.uint32(last)], values[np.uint32(last)] = a, value
            spans[row, 0], spans[row, 1] = first, last + 1
    for i in inputs:
        for e in range(starts[i], starts[i + 1]):
            spans[np.uint32(rows[e]), 1] = 0
    inverse = np.float32(1) / shares[inputs]
    for a in range(len(inputs)):
        for b in range(a):
            block[a, b] *= max(inverse[a], inverse[b])
        for b in range(a):
            block[b, a] = block[a, b]


@_kernel
def _conjugate_gradients(matrix: NDArray, target: NDArray, x: NDArray) -> None:
    """From x = 0, preconditioned by the diagonal. A penalty makes that take few steps."""
    size = len(x)
    residual, inverse, direction, image = np.zeros((4, size), np.float32)
    for a in range(size):
        residual[a], inverse[a] = target[a], 1 / matrix[a, a]
    before = enough = np.float32(0)
    for step in range(2 * size):
        left = curvature = np.float32(0)
        for a in range(size):
            left += residual[a] * residual[a] * inverse[a]
        if left <= enough:
            return
        if step == 0:
            before, enough = left, np.float32(_TOLERANCE) * left
        for a in range(size):
            direction[a] = residual[a] * inverse[a] + left / before * direction[a]
        for a in range(size):
            total = np.float32(0)
            for b in range(size):
                total += matrix[a, b] * direction[b]
            image[a] = total
            curvature += total * direction[a]
        if curvature <= 0:  # sampled products need not be a true Gram matrix
            return
        for a in range(size):
            x[a] += left / curvature * direction[a]
            residual[a] -= left / curvature * image[a]
        before = left


@_kernel
def add_products(left: Matrix, right: Matrix, out: NDArray) -> None:
    """out += left @ right."""
    starts, cols, vals = right
    for row in range(len(out)):
        sums = out[row]
        for e in range(left[0][row], left[0][row + 1]):
            i, value = left[1][e], left[2][e]
            for f in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                sums[np.uint32(cols[f])] += value * vals[f]
