"""The trained model as Python programs use it: DataFrames in, DataFrames out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from distrec import storage
from distrec.data.reading.ids import Ids, id_list
from distrec.data.reading.later import LaterReader
from distrec.inference import lists, predictions
from distrec.inference.evaluation import Evaluation, evaluate
from distrec.inference.feedback import Feedback
from distrec.inference.run import Run
from distrec.inference.served import BLOCK_USERS, Audience, Served
from distrec.progress import Progress
from distrec.settings.base import check_keywords
from distrec.settings.data import Reading

_NOTES = {
    "unseen pairs": "pair(s) have a user or item that training never saw, and get the baseline.",
    "cold users": "user(s) have no ratings that the run can use, and get popular items.",
    "unknown items": "rating(s) in the history are of items that the run lacks, and were skipped.",
}


class Recommender:
    """Wherever ratings or pairs are taken, they may be a path, a DataFrame or an Arrow table.

    `reading` is any of `columns`, `encoding` and `time_format`, as `prepare` takes them.
    """

    def __init__(self, run: Run, progress: Progress) -> None:
        self.run, self.served, self.progress = run, Served(run), progress

    def __repr__(self) -> str:
        return f"distrec.load({str(self.run.folder)!r})"

    def predict(self, pairs: Any, history: Any = None, **reading: Any) -> pd.DataFrame:
        """`user`, `item` and `prediction`, a row for each pair, in order."""
        tables = self.predictions(pairs, history, self.served.reader(Reading.parse(reading)))
        frame = pa.concat_tables([predictions.SCHEMA.empty_table(), *tables]).to_pandas()
        if isinstance(pairs, pd.DataFrame) and len(pairs) == len(frame):
            frame.index = pairs.index
        return frame

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        only: Any = None,
        never: Any = None,
        never_pairs: Any = None,
        keep_seen: bool = False,
        items: Any = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """`user`, `item`, `rank` and `score`, for `users`, or those of a `history`, or everyone.

        `only` and `never` are item ids, and `never_pairs` has a user and an item in each row.
        `items` has ids with text: just these are ranked, whether training saw them or not.
        """
        check_keywords(self.recommend, reading, Reading)
        options = self.served.reader(Reading.parse(reading))
        filters = lists.Filters.read(options, n, keep_seen, only, never, never_pairs, items)
        tables = self.recommendations(users, history, filters, options)
        return pa.concat_tables([lists.SCHEMA.empty_table(), *tables]).to_pandas()

    def similar(self, items: Any, n: int = 10) -> pd.DataFrame:
        """`item`, `similar`, `rank` and `score`: the items that are most like each of these."""
        return lists.similar_items(self.served, id_list(items, "item"), n).to_pandas()

    def evaluate(self, ratings: Any = None, **reading: Any) -> Evaluation:
        """Figures on these ratings, or else on test, or else on validation."""
        reader = self.served.reader(Reading.parse(reading))
        given = None if ratings is None else self.served.feedback(ratings, reader)
        self.tell(reader.notes)
        return evaluate(self.served, given)

    def export(self, out: storage.Location) -> list[UPath]:
        """Write an ONNX file, and the item and user tables beside it. Returns the three."""
        from distrec.inference.export import export

        return export(self.served, storage.locate(out))

    def titles(self, more: pa.Table | None = None) -> Callable[[pa.Array], list[str]]:
        """A function from item ids to titles, which are "" where unknown."""
        tables = [self.served.dataset.items] + ([] if more is None else [more])

        def look_up(ids: pa.Array) -> list[str]:
            found = (t["title"].take(pc.index_in(ids.cast(t["id"].type), t["id"])) for t in tables)
            return [
                next(filter(None, each), "")
                for each in zip(*(f.to_pylist() for f in found), strict=True)
            ]

        return look_up

    def predictions(self, pairs: Any, history: Any, reading: LaterReader) -> Iterator[pa.Table]:
        """`predict`, as a stream."""
        counts = reading.notes
        given = self.read_history(history, reading, counts)
        for batch in predictions.pair_batches(self.served, pairs, reading):
            yield predictions.predict(self.served, batch, given, counts)
        self.tell(counts)

    def recommendations(
        self, users: Any, history: Any, filters: lists.Filters, reading: LaterReader
    ) -> Iterator[pa.Table]:
        """`recommend`, as a stream."""
        counts = reading.notes
        lister = lists.Lister(self.served, filters)
        for audience in self._audiences(users, self.read_history(history, reading, counts)):
            yield lister.lists(audience, counts)
        self.tell(counts)

    def read_history(
        self, history: Any, reading: LaterReader, counts: Counter[str]
    ) -> Feedback | None:
        if history is None:
            return None
        given = self.served.feedback(history, reading)
        counts["unknown items"] += self.served.unusable(given)
        return given

    def tell(self, counts: Counter[str]) -> None:
        for what, count in (+counts).items():
            self.progress.note(f"{count:,} {_NOTES.get(what, what)}")

    def _audiences(self, users: Any, history: Feedback | None) -> Iterable[Audience]:
        served = self.served
        if users is None:
            for part in range(served.parts(history)):
                yield from served.part(part, history)
            return
        names = id_list(users, "user").unique()
        at = Ids(history.names).numbers(names) if history else np.full(len(names), -1)
        yield from served.named(names.filter(at < 0))
        if history:
            given = at[at >= 0]
            for start in range(0, len(given), BLOCK_USERS):
                yield served.with_history(history, given[start : start + BLOCK_USERS])
