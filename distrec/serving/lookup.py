"""All of an open run but its weights: its ids, its titles, and how it reads later files."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.numbered import NumberedEvents
from distrec.data.reading.ids import Ids
from distrec.data.reading.later import VISITOR, LaterReader
from distrec.data.rows import Rows
from distrec.progress import Progress
from distrec.runs.run import Run
from distrec.settings.data import Reading


class Lookup:
    def __init__(self, run: Run, progress: Progress) -> None:
        self.run, self.progress = run, progress
        self.events, self.items = run.dataset.table("users"), run.known_data.items
        self.user_ids, self.item_ids = Ids(run.dataset.users["id"]), Ids(self.items["id"])

    def titles(self, more: pa.Table | None = None) -> Callable[[pa.Array], list[str]]:
        """A function from item ids to titles, which are "" where unknown."""
        tables = [self.items] + ([] if more is None else [more])

        def look_up(ids: pa.Array) -> list[str]:
            found = (t["title"].take(pc.index_in(ids.cast(t["id"].type), t["id"])) for t in tables)
            each_ones = zip(*(titles.to_pylist() for titles in found), strict=True)
            return [next(filter(None, titles), "") for titles in each_ones]

        return look_up

    def reader(self, reading: Reading) -> LaterReader:
        data = self.run.dataset.manifest
        return LaterReader(reading, data.reading, self.item_ids, self.items["title"], data.highest)

    def numbered(self, events: pa.Table) -> NumberedEvents:
        return NumberedEvents.of(events, self.user_ids, self.item_ids)

    def read_history(self, history: Any, reader: LaterReader) -> NumberedEvents | None:
        if history is None:
            return None
        if reader.is_basket(history):  # its owner is nobody whom the run knows by that name
            columns = self.numbered(reader.basket(history)).events.columns
            row = Rows(np.zeros(1, np.int32), np.array([0, len(columns["cols"])]), columns)
            return NumberedEvents(pa.array([VISITOR]), np.array([-1], np.int32), row)
        return self.numbered(reader.events(history))

    def tell(self, notes: Counter[str]) -> None:
        for what, count in (+notes).items():
            self.progress.note(f"{count:,} {what}")
        notes.clear()
