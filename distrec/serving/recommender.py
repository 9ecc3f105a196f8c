"""A run in memory, as Python programs use it: DataFrames in, DataFrames out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
from torch import Tensor
from upath import UPath

from distrec import storage
from distrec.data.numbered import NumberedEvents
from distrec.data.reading.ids import id_list
from distrec.data.reading.later import LaterReader
from distrec.errors import DistrecError
from distrec.evaluation.accuracy import Evaluation, evaluate
from distrec.parallel.group import ALONE, Group
from distrec.progress import Progress
from distrec.runs.opening import load_blend
from distrec.runs.run import Run
from distrec.serving import audience, lists, predictions, similar
from distrec.serving.attributes import Attributes
from distrec.serving.lookup import Lookup
from distrec.settings.base import check_keywords
from distrec.settings.data import Reading


class Recommender(Lookup):
    """Wherever ratings or pairs are taken, they may be a path, a DataFrame or an Arrow table.

    `reading` is any of the options that say how `prepare` reads a file, such as `columns`.
    """

    def __init__(self, run: Run, progress: Progress, group: Group = ALONE) -> None:
        """Among the workers of a `group`, each holds its own items' share of the model."""
        self.blend = load_blend(run, group)
        super().__init__(run, progress)
        self.attributes = Attributes(self.item_ids.names, self.items)
        self.explicit = not run.dataset.feedback.implicit

    def __repr__(self) -> str:
        return f"distrec.load({str(self.run.folder)!r})"

    def predict(self, pairs: Any, history: Any = None, **reading: Any) -> pd.DataFrame:
        """`user`, `item` and `prediction`, a row for each pair, in order."""
        tables = self.predictions(pairs, history, self.reader(Reading.parse(reading)))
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
        where: Any = None,
        catalogue: Any = None,
        reasons: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """`user`, `item`, `rank` and `score`, for `users`, or those of a `history`, or everyone.

        A `history` may be a basket: one user's item ids, oldest first.
        `only` and `never` are item ids, and `never_pairs` has a user and an item in each row.
        `items` has ids with text: just these are ranked, whether training saw them or not.
        `where` tests the item file's columns, or those of a fresh `catalogue`: `["stock>0"]`.
        `reasons` adds the items of the history that did most for each item.
        """
        check_keywords(self.recommend, reading, Reading)
        reader = self.reader(Reading.parse(reading))
        filters = lists.Filters.read(
            reader, n, keep_seen, only, never, never_pairs, items, where, catalogue, reasons
        )
        tables = self.recommendations(users, history, filters, reader)
        return pa.concat_tables([filters.schema.empty_table(), *tables]).to_pandas()

    def similar(
        self,
        items: Any,
        n: int = 10,
        *,
        only: Any = None,
        never: Any = None,
        where: Any = None,
        catalogue: Any = None,
    ) -> pd.DataFrame:
        """`item`, `similar`, `rank` and `score`: the items that are most like each of these."""
        reader = self.reader(Reading())
        filters = lists.Filters.read(
            reader, n, False, only, never, where=where, catalogue=catalogue
        )
        self.tell(reader.notes)
        return similar.similar_items(self, id_list(items, "item"), filters).to_pandas()

    def evaluate(self, ratings: Any = None, **reading: Any) -> Evaluation:
        """Metrics on these ratings, or else on test, or else on validation."""
        reader = self.reader(Reading.parse(reading))
        given = None if ratings is None else self.numbered(reader.events(ratings))
        reader.refuse_unused()
        self.tell(reader.notes)
        return evaluate(self.run, self.blend, given)

    def export(self, out: storage.Location) -> list[UPath]:
        """Write an ONNX file, and the item and user tables beside it. Returns the three."""
        from distrec.serving.export import export

        return export(self, storage.locate(out))

    @cached_property
    def item_directions(self) -> Tensor:
        return similar.directions(self)

    def predictions(self, pairs: Any, history: Any, reader: LaterReader) -> Iterator[pa.Table]:
        """`predict`, as a stream."""
        given = self.read_history(history, reader)
        for batch in predictions.pair_batches(self, pairs, reader):
            yield predictions.predict(self, batch, given, reader.notes)
        self.tell(reader.notes)

    def recommendations(
        self, users: Any, history: Any, filters: lists.Filters, reader: LaterReader
    ) -> Iterator[pa.Table]:
        """`recommend`, as a stream."""
        given = self.read_history(history, reader)
        reader.refuse_unused()
        self.tell(reader.notes)  # now, as they may be why the filters leave nothing
        lister = lists.Lister(self, filters)
        names = None if users is None else id_list(users, "user").unique()
        if given and names is not None and reader.is_basket(history):
            if len(names) != 1:
                raise DistrecError("A basket is one user's. Name one user, or none.")
            given = replace(given, names=names, numbers=self.user_ids.numbers(names))
        for each in (
            audience.everyone(self, given) if names is None else audience.named(self, names, given)
        ):
            yield lister.lists(each, reader.notes)
        self.tell(reader.notes)

    def read_history(self, history: Any, reader: LaterReader) -> NumberedEvents | None:
        given = super().read_history(history, reader)
        reader.notes.update(audience.skipped_notes(self, given))
        return given
