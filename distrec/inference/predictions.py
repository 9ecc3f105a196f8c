"""Predictions for pairs of a user and an item, streamed in the order in which they come."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.data.reading.ids import Ids, distinct
from distrec.data.reading.later import LaterReader
from distrec.data.reading.ratings import joined
from distrec.data.reading.values import NO_TIME
from distrec.inference.feedback import Feedback
from distrec.inference.served import BLOCK_USERS, Served

SCHEMA = pa.schema({"user": pa.string(), "item": pa.string(), "prediction": pa.float32()})
_BATCH_PAIRS = 1 << 21  # a user is encoded once for each batch that they are in


def pair_batches(served: Served, pairs: Any, reader: LaterReader) -> Iterator[pa.Table]:
    return joined(reader.pairs(pairs, bool(served.manifest.weights.timed)), lambda: _BATCH_PAIRS)


def predict(
    served: Served, pairs: pa.Table, history: Feedback | None, counts: Counter[str]
) -> pa.Table:
    """Ratings, or ranking scores for implicit feedback. Counts the pairs that got the baseline."""
    who, items = distinct(pairs["user"]), served.item_ids.numbers(pairs["item"])
    numbers = served.user_ids.numbers(who.dictionary)
    in_history = (
        Ids(history.names).numbers(who.dictionary) if history else np.full(len(numbers), -1)
    )
    # In this order each block of users reads few of the stored ratings' row groups.
    order = np.lexsort((numbers, in_history))
    place = np.argsort(order).astype(np.int32)[who.indices.to_numpy()]
    by_place = np.argsort(place, kind="stable")
    place, first_given = place[by_place], int((in_history < 0).sum())
    starts = [*range(0, first_given, BLOCK_USERS), *range(first_given, len(order), BLOCK_USERS)]
    times = pairs["time"].fill_null(NO_TIME).to_numpy() if "time" in pairs.column_names else None
    predicted = np.empty(len(pairs), np.float32)
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        some = order[start:stop]
        if history and start >= first_given:
            users = served.with_history(history, in_history[some]).users
        else:
            users = served.ensemble.stored_users(served.ratings.take(numbers[some]))
        inside = slice(*np.searchsorted(place, [start, stop]))
        at, these = place[inside] - np.int32(start), by_place[inside]
        if served.explicit:
            result = served.ensemble.rate(
                users, at, items[these], None if times is None else times[these]
            )
        else:
            result = served.ensemble.score(users, at, items[these])
        predicted[these] = result.predicted
        counts["unseen pairs"] += int((~result.known).sum())
    return pa.table([pairs["user"], pairs["item"], predicted], schema=SCHEMA)
