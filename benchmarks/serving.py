"""Newcomers' accuracy, and going on from a run, on ML-1M.

python -m benchmarks.serving
"""

import time

import numpy as np
import pandas as pd

import distrec
from benchmarks import commands


def read(name):
    path = commands.public_data() / "ml-1m" / name
    frame = pd.read_csv(path, sep=":", header=None).iloc[:, ::2]
    return frame.set_axis(["user", "item", "rating", "time"][: frame.shape[1]], axis=1)


def rmse(model, test, history=None):
    return float(((model.predict(test, history)["prediction"] - test["rating"]) ** 2).mean() ** 0.5)


def ndcg(lists, test):
    hits = lists.astype({"user": int, "item": int}).merge(test)
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user"]).sum()
    ideal = (
        test.groupby("user").size().map(lambda n: (1 / np.log2(np.arange(min(n, 10)) + 2)).sum())
    )
    return float((gains / ideal).fillna(0).mean())


def newcomers(scratch):
    """A tenth of the users are trained on, or else left out and given as histories."""
    train, test = read("train.dat.gz"), read("test.dat.gz")
    late, test = train["user"] % 10 == 0, test[test["user"] % 10 == 0]
    for feedback in ("explicit", "implicit"):
        scores = []
        for name, ratings, history in ("with", train, None), ("without", train[~late], train[late]):
            model = distrec.train(ratings, scratch / feedback / name, feedback=feedback, quiet=True)
            if feedback == "explicit":
                scores.append(rmse(model, test, history))
            else:
                scores.append(ndcg(model.recommend(test["user"], history=history), test))
        commands.row(
            "RMSE" if feedback == "explicit" else "NDCG@10", "trained on; as newcomers", *scores
        )


def going_on(scratch):
    """A run on the first 80 % by time goes on with the later months, a tenth of which are test."""
    ratings = read("timed-half.dat.gz")
    later = ratings["time"] > ratings["time"].quantile(0.8)
    test = ratings[later].sample(frac=0.1, random_state=0)
    distrec.train(ratings[~later], scratch / "earlier", quiet=True)
    for name, data, init in (
        ("fresh", ratings.drop(test.index), None),
        ("--init", ratings[later].drop(test.index), scratch / "earlier"),
    ):
        start = time.perf_counter()
        model = distrec.train(data, scratch / name, init=init, quiet=True)
        seconds = time.perf_counter() - start
        commands.row(name, "RMSE; seconds", rmse(model, test), seconds)


if __name__ == "__main__":
    commands.run_parts(__doc__, going_on, newcomers)
