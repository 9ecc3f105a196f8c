"""Fit one of the peers on a file of user and item numbers, and print its time and accuracy.

    python benchmarks/peers.py als|sansa SETTINGS TRAIN [TEST]

SETTINGS is JSON. Without TEST, a twentieth of TRAIN is held out. This imports nothing of distrec,
so SANSA, which needs SuiteSparse, may live in an environment of its own.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp

CUTOFF, VALIDATION_USERS = 20, 5000


def als(rated, **settings):
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit asks
        model = AlternatingLeastSquares(**settings, random_state=0)
        model.fit(rated, show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def sansa(rated, l2, density, scans, steps):
    import sansa

    factorizer = sansa.ICFGramianFactorizerConfig()
    inverter = sansa.UMRUnitLowerTriangleInverterConfig(scans=scans, finetune_steps=steps)
    model = sansa.SANSA(sansa.SANSAConfig(l2, density, factorizer, inverter)).fit(rated)
    return lambda users: model.forward(rated[users]).toarray()


def matrix(pairs, shape):
    return sp.csr_matrix((np.ones(len(pairs), np.float32), (pairs["user"], pairs["item"])), shape)


def accuracy(score, rated, wanted, users):
    discounts, values = 1 / np.log2(np.arange(CUTOFF) + 2), []
    for some in np.array_split(users, len(users) // 256 + 1):
        scores, counts = score(some), wanted[some].getnnz(1)
        scores[rated[some].nonzero()] = -np.inf
        best = np.argpartition(scores, -CUTOFF)[:, -CUTOFF:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        hits = wanted[some][np.arange(len(some))[:, None], best].toarray()
        ideal = discounts.cumsum()[np.minimum(counts, CUTOFF) - 1]
        values.append([hits.sum(1) / counts, hits @ discounts / ideal])
    return np.hstack(values).mean(1).tolist()


def main(peer, settings, train, test=None):
    start, rng = time.perf_counter(), np.random.default_rng(0)
    pairs = pd.read_csv(train)
    shape, held = tuple(pairs[["user", "item"]].max() + 1), rng.random(len(pairs)) < 0.05
    rated = matrix(pairs if test else pairs[~held], shape)
    score = {"als": als, "sansa": sansa}[peer](rated, **json.loads(settings))
    seconds = time.perf_counter() - start
    wanted = matrix(pd.read_csv(test) if test else pairs[held], shape)
    users = rng.permutation(np.flatnonzero(wanted.getnnz(1)))[: None if test else VALIDATION_USERS]
    print(json.dumps([*accuracy(score, rated, wanted, users), seconds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
