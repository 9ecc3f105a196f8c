"""Predictions for pairs of a user and an item, streamed in the order in which they come."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from distrec.data.numbered import BLOCK_USERS, NumberedEvents
from distrec.data.reading.ids import Ids, distinct
from distrec.data.reading.later import LaterReader
from distrec.data.reading.ratings import joined
from distrec.data.reading.values import NO_TIME
from distrec.serving.audience import with_history
from distrec.serving.lookup import Lookup

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender

SCHEMA = pa.schema({"user": pa.string(), "item": pa.string(), "prediction": pa.float32()})
_UNSEEN = "pair(s) have a user or item that training never saw, and get the baseline."
_BATCH_PAIRS = 1 << 21  # a user is encoded once for each batch that they are in


def pair_batches(model: Lookup, pairs: Any, reader: LaterReader) -> Iterator[pa.Table]:
    """The pairs are the last thing that `reader` reads."""
    yield from joined(reader.pairs(pairs, bool(model.run.manifest.weights.timed)), _BATCH_PAIRS)
    reader.refuse_unused()


def predict(
    model: "Recommender", pairs: pa.Table, history: NumberedEvents | None, notes: Counter[str]
) -> pa.Table:
    """Ratings, or ranking scores for implicit feedback. Counts the pairs that got the baseline."""
    who, items = distinct(pairs["user"]), model.item_ids.numbers(pairs["item"])
    numbers = model.user_ids.numbers(who.dictionary)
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
    timed = times is not None or model.blend.reads_order
    predicted = np.empty(len(pairs), np.float32)
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        some = order[start:stop]
        if history and start >= first_given:
            users = with_history(model, history, in_history[some]).histories
        else:
            users = model.blend.histories(model.events.take(numbers[some], timed))
        inside = slice(*np.searchsorted(place, [start, stop]))
        at, these = place[inside] - np.int32(start), by_place[inside]
        if model.explicit:
            result = model.blend.rate(
                users, at, items[these], None if times is None else times[these]
            )
        else:
            result = model.blend.score(users, at, items[these])
        predicted[these] = result.predicted
        notes[_UNSEEN] += int((~result.known).sum())
    return pa.table([pairs["user"], pairs["item"], predicted], schema=SCHEMA)
