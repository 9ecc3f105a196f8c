"""A ridge regression of each target on the few inputs that are nearest to it.

No Gram matrix is held beyond one target's block, and no target's cost grows with the data.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.kernels import ridge

_CLOSENESS = 0.5  # a neighbour's product with the target is divided by its count to this power


class Regressions:
    """inputs: [examples, inputs]. targets: [examples, targets]. All entries are positive.

    Products between inputs are estimated from the first `samples` entries of each, so examples
    must come in a random order. That leaves their cosine an error below 1/√samples. Products
    with a target, and each input's own square, are exact.
    """

    def __init__(self, inputs: csr_array, targets: csr_array, samples: int) -> None:
        self.examples = inputs.shape[0]
        self._inputs, self._targets = ridge.matrix(inputs), targets.T.tocsr()
        columns = self._targets if targets is inputs else inputs.T.tocsr()
        self.counts = np.diff(columns.indptr)
        self.squares = columns.power(2).sum(1)
        self._scale = np.maximum(self.counts, 1).astype(np.float32) ** -_CLOSENESS
        self._columns, self._shares = _first_entries(columns, samples)

    def solve(
        self, targets: NDArray, barred: NDArray, neighbours: int, penalties: NDArray
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """These targets' inputs [targets, neighbours], and their weights under each penalty.

        barred: for each target an input that it may not use, or -1. penalties: [any, inputs],
        added to the Gram matrix's diagonal. A spare place has input 0 and weight 0.
        """
        near = np.zeros((len(targets), neighbours), np.int32)
        weights = np.zeros((len(penalties), *near.shape), np.float32)
        barred, diagonals = barred.astype(np.int32), (self.squares + penalties).astype(np.float32)

        def solve_some(at: NDArray) -> None:
            found, wanted = near[at], ridge.matrix(self._targets[targets[at]])
            moments, solved = np.zeros(found.shape, np.float32), weights.take(at, 1)
            ridge.nearest(wanted, self._inputs, self._scale, barred[at], found, moments)
            ridge.solve(
                self._columns, self._shares, self.examples, diagonals, found, moments, solved
            )
            near[at], weights[:, at] = found, solved

        with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:
            parts = (np.arange(part, len(targets), threads) for part in range(threads))
            list(pool.map(solve_some, parts))
        return near, weights


def _first_entries(rows: csr_array, most: int) -> tuple[ridge.Matrix, NDArray[np.float32]]:
    """Each row's first entries, and the share of the columns in which it has lost none."""
    starts, counts = rows.indptr[:-1], np.diff(rows.indptr)
    shares, cut = np.ones(len(counts), np.float32), counts > most
    shares[cut] = rows.indices[starts[cut] + most] / rows.shape[1]
    kept = np.minimum(counts, most)
    keep = np.repeat(np.tile([True, False], len(kept)), np.stack([kept, counts - kept], 1).ravel())
    first = csr_array(
        (rows.data[keep], rows.indices[keep], np.append(0, kept.cumsum())), rows.shape
    )
    return ridge.matrix(first), shares
