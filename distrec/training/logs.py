"""A run's epochs on storage: `metrics.jsonl` and TensorBoard's events."""

import io
import json
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from upath import UPath

from distrec import storage
from distrec.runs.run import read_records

Record = dict[str, Any]
"""One epoch's line of `metrics.jsonl`."""


class Log:
    """A member's records, after those of the members before it.

    The files are written whole each time, since object stores cannot append, and so that a resumed
    run shows no epoch twice.
    """

    def __init__(self, lines: UPath, board: UPath, member: str) -> None:
        self.lines, self.board = lines, board / member / "events.out.tfevents.distrec"
        storage.flush()
        self.earlier = [record for record in read_records(lines) if record["member"] != member]
        self._events = io.BytesIO()
        self._written = 0
        RecordWriter(self._events).write(Event(file_version="brain.Event:2").SerializeToString())

    def write(self, records: list[Record]) -> None:
        lines = (json.dumps(record) + "\n" for record in [*self.earlier, *records])
        storage.write_soon(self.lines, "".join(lines).encode())
        for record in records[self._written :]:
            values = [
                Summary.Value(tag=name, simple_value=value)
                for name, value in record.items()
                if isinstance(value, float) and name != "time"
            ]
            event = Event(
                wall_time=record["time"], step=record["epoch"], summary=Summary(value=values)
            )
            RecordWriter(self._events).write(event.SerializeToString())
        self._written = len(records)
        if storage.is_local(self.board):
            storage.make_folder(self.board.parent)
            self.board.write_bytes(self._events.getvalue())  # in place: TensorBoard keeps it open
        else:
            storage.write_soon(self.board, self._events.getvalue())
