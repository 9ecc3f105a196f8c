"""The users to serve, a block at a time: stored ones, and those whom a history adds to."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.numbered import BLOCK_USERS, NumberedEvents
from distrec.data.reading.ids import Ids
from distrec.data.rows import Rows, Split
from distrec.models.scorer import Histories

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender

SKIPPED = "rating(s) in the history are of items that the run lacks, and were skipped."


class Audience(NamedTuple):
    """Some users: their ids, their histories, and every item that they already have."""

    names: pa.Array
    histories: Histories
    seen: Rows


def named(
    model: "Recommender", names: pa.Array, given: NumberedEvents | None
) -> Iterator[Audience]:
    at = Ids(given.names).numbers(names) if given else np.full(len(names), -1)
    stored, added = names.filter(at < 0), at[at >= 0]
    for start in range(0, len(stored), BLOCK_USERS):
        some = stored[start : start + BLOCK_USERS]
        events = model.events.take(model.user_ids.numbers(some), model.blend.reads_order)
        yield Audience(some, model.blend.histories(events), _seen(model, events))
    if given:
        for start in range(0, len(added), BLOCK_USERS):
            yield with_history(model, given, added[start : start + BLOCK_USERS])


def everyone(model: "Recommender", given: NumberedEvents | None) -> Iterator[Audience]:
    """The users of a history, or else all but those who are known only from a test file."""
    for number in range(parts(model, given)):
        yield from part(model, given, number)


def parts(model: "Recommender", given: NumberedEvents | None) -> int:
    """The number of parts that `everyone` comes in."""
    return -(-len(given.names) // BLOCK_USERS) if given else len(model.events)


def part(model: "Recommender", given: NumberedEvents | None, number: int) -> Iterator[Audience]:
    if given:
        at = np.arange(len(given.names))[number * BLOCK_USERS :][:BLOCK_USERS]
        yield with_history(model, given, at)
        return
    seen = _seen(model, model.events.read(number, model.blend.reads_order))
    for some in seen.take(np.flatnonzero(seen.counts)).chunks(BLOCK_USERS):
        yield Audience(model.user_ids.names.take(some.ids), model.blend.histories(some), some)


def with_history(model: "Recommender", given: NumberedEvents, at: NDArray[np.integer]) -> Audience:
    """These users of a history. Its events add to the stored ones, or replace those of an item."""
    stored, newer = model.events.take(given.numbers[at]), given.events.take(at)
    newer = newer.where(newer.cols < len(model.item_ids))
    newer = newer.with_columns(order=newer.columns["order"] + stored.counts[newer.positions])
    usable = newer.overlaid_on(stored.up_to(model.run.past))
    usable = usable.where(model.blend.rankable.numpy()[usable.cols])
    usable = usable.with_columns(splits=np.full(len(usable.cols), Split.TRAIN))
    histories = model.blend.histories(usable, stored=False)
    return Audience(given.names.take(at), histories, newer.overlaid_on(_seen(model, stored)))


def skipped(model: "Recommender", given: NumberedEvents) -> NDArray[np.int64]:
    """For each user of a history, the events that `with_history` cannot use."""
    usable = np.append(model.blend.rankable.numpy(), False)
    return given.events.where(~usable.take(given.events.cols, mode="clip")).counts


def skipped_notes(model: "Recommender", given: NumberedEvents | None) -> Counter[str]:
    return Counter({SKIPPED: int(skipped(model, given).sum()) if given else 0})


def _seen(model: "Recommender", events: Rows) -> Rows:
    if model.run.dataset.manifest.test_from_file and model.run.manifest.learned < Split.TEST:
        return events.where(events.splits != Split.TEST)
    return events
