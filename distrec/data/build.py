"""Ratings to a dataset, out of core: group events by user, filter, split and write."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from upath import UPath

from distrec import storage
from distrec.data import splits
from distrec.data.catalogue import write_catalogue
from distrec.data.dataset import BAD_ROWS, MANIFEST, Dataset, Manifest, digest, table_folder
from distrec.data.feedback import pair_starts
from distrec.data.intake import Intake
from distrec.data.prefetch import ahead
from distrec.data.reading.events import EventReader
from distrec.data.reading.finding import describe
from distrec.data.reading.items import read_items
from distrec.data.reading.ratings import BadRows
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.values import NO_TIME
from distrec.data.regroup import Spool, regroup, with_order
from distrec.data.rows import Rows, Split
from distrec.data.shards import write_parquet, write_shards
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.settings.data import Preparing

_START_UP_BYTES = 0.5e9  # the interpreter, its libraries and the id tables
_BYTES_AN_ENTRY = 450  # all the copies that two threads hold of a range of entries
Masks = dict[str, NDArray[np.bool_]]
"""A flag for each user, as `rows`, and for each item, as `cols`."""


def build_dataset(
    ratings: Any,
    folder: UPath,
    options: Preparing,
    earlier: Remembered | None,
    scratch: Path,
    progress: Progress,
) -> Dataset:
    """Write a dataset to a local folder."""
    capacity = int((options.memory * 1e9 - _START_UP_BYTES) / _BYTES_AN_ENTRY)
    bad_rows = BadRows(
        Path(folder.path, BAD_ROWS) if options.skip_bad_rows else None,
        "Fix the line, or pass --skip-bad-rows.",
    )
    catalogue = None
    if options.items is not None:
        catalogue = read_items(options.items, options.items_encoding or options.encoding, bad_rows)
    intake = Intake(EventReader(options, bad_rows, earlier), scratch)
    with progress.task("reading", unit="ratings") as advance:
        intake.read(ratings, catalogue, capacity // 2, advance)
    intake.dropped["bad rows"] += bad_rows.count
    builder = _Builder(intake, catalogue, scratch)
    with progress.task("sorting", int(intake.users.counts.sum()), "ratings") as advance:
        builder.group(capacity, advance)
    builder.filter()
    with progress.task("writing", unit="ratings") as advance:
        write_shards(table_folder(folder, "users"), ahead(builder.rows(advance)))
    manifest = builder.finish(folder, describe(ratings))
    storage.write_json(folder / MANIFEST, manifest.model_dump())
    return Dataset(folder)


class _Builder:
    def __init__(self, intake: Intake, catalogue: pa.Table | None, scratch: Path) -> None:
        self.intake, self.catalogue, self.scratch = intake, catalogue, scratch
        self.options, self.feedback, self.dropped = intake.options, intake.feedback, intake.dropped
        self.ids = {"rows": intake.users.ids, "cols": intake.items.ids}
        self.draws = splits.PairDraws(intake.users.ids, intake.items.ids, self.options.split_seed)
        self.grouped = Spool(scratch / "grouped")
        self.kept: Masks = {side: np.ones(len(ids), bool) for side, ids in self.ids.items()}
        # The ratings of each user and item in each split, first as read and then as written.
        self.counts = self._counted([])
        self.events = 0
        self.checksums: Counter[str] = Counter()
        self.ranges: dict[str, list[Any]] = {"vals": [], "times": []}

    def group(self, capacity: int, advance: Callable[[int], None]) -> None:
        """Spool each user's events, in order."""
        counts, scratch = self.intake.users.counts, str(self.scratch)
        for events in ahead(regroup(ahead(self.intake), counts, capacity, scratch, with_order)):
            self.grouped.append({"ids": events.ids, "indptr": events.indptr, **events.columns})
            splits.add_counts(self.feedback.by_first_split(events, self.dropped), self.counts)
            advance(len(events.cols))
        self.intake.spool.path.unlink()

    def filter(self) -> None:
        """Drop users and items with too few ratings, until all that remain have enough."""
        least = {"rows": self.options.min_user, "cols": self.options.min_item}
        while True:
            # Neither a test file nor a test period has a say in who is kept.
            short = {
                side: self.kept[side] & (self.counts[side][:, : Split.TEST].sum(1) < least[side])
                for side in least
                if least[side] > 1
            }
            if not any(mask.any() for mask in short.values()):
                return
            for side, mask in short.items():
                self.kept[side] &= ~mask
            self.counts = self._counted(self._kept(Counter()))

    def rows(self, advance: Callable[[int], None]) -> Iterator[Rows]:
        """The final rows. Ids with nothing left are dropped, and the rest numbered anew."""
        if self.options.drop_unseen:
            self.counts = self._counted(self._split(Counter()))
        self.present = self._present()
        numbers = {side: np.cumsum(mask, dtype=np.int32) - 1 for side, mask in self.present.items()}
        self.counts = self._counted([])
        for events in self._split(self.dropped):
            counter = self.dropped if self.options.drop_unseen else Counter()
            events = self._within(self.present, events, counter, "absent from train")
            splits.add_counts(self.feedback.by_first_split(events), self.counts)
            if len(events := self._renumbered(events, numbers)):
                self._summarise(events)
                yield events
                advance(len(events.cols))

    def finish(self, folder: UPath, source: str) -> Manifest:
        """Write the id tables and the text, and describe the whole."""
        intake, reader = self.intake, self.intake.reader
        users, items = (
            splits.id_table(ids, self.counts[side]).filter(self.present[side])
            for side, ids in self.ids.items()
        )
        train, valid, test, _ = self.counts["rows"].sum(0).tolist()
        self._check_enough(users, items, source)
        items, words, text_fingerprint = write_catalogue(
            folder, items, self.catalogue, reader.titles(), self.options
        )
        write_parquet(folder / "users.parquet", users)
        write_parquet(folder / "items.parquet", items)
        vals, times = self.ranges["vals"], self.ranges["times"]
        return Manifest(
            feedback="implicit" if self.feedback.implicit else "explicit",
            users=len(users),
            items=len(items),
            known_users=self.present["rows"][: intake.users.known].sum(),
            known_items=self.present["cols"][: intake.items.known].sum(),
            events=self.events + intake.folded,
            ratings=train + valid + test,
            train=train,
            valid=valid,
            test=test,
            test_from_file=self.options.test is not None,
            test_from=intake.periods.test_from,
            valid_in_test=intake.periods.valid_in_test,
            lowest=float(str(min(vals))),
            highest=float(str(max(vals))),
            first_time=int(min(times)) if times else None,
            last_time=int(max(times)) if times else None,
            words=words,
            columns=reader.columns,
            reading=reader.remembered(),
            dropped=dict(+self.dropped),
            fingerprint=digest(sorted(self.checksums.items()), users["id"], items["id"]),
            text_fingerprint=text_fingerprint,
            options=self.options.model_dump(
                exclude={"valid", "test", "items", "memory", "scratch"}
            ),
        )

    def _kept(self, dropped: Counter[str]) -> Iterator[Rows]:
        for spooled in ahead(self.grouped):
            events = Rows(spooled.pop("ids"), spooled.pop("indptr"), spooled)
            yield self._within(self.kept, events, dropped, "of users or items with too few")

    def _split(self, dropped: Counter[str]) -> Iterator[Rows]:
        for events in self._kept(dropped):
            periods = self.intake.periods
            splits.split_by_pair(events, self.feedback, self.draws, self.options, periods)
            yield events

    def _present(self) -> Masks:
        needed = slice(Split.VALID if self.options.drop_unseen else Split.PASSED)
        present = {side: counts[:, needed].sum(1) > 0 for side, counts in self.counts.items()}
        if not self.options.drop_unseen:  # a user who liked nothing still has items to be spared
            present["rows"] |= self.counts["rows"][:, Split.PASSED] > 0
            if self.intake.periods.test_from is not None:  # or the test period would decide
                for side, numbering in ("rows", self.intake.users), ("cols", self.intake.items):
                    present[side][: numbering.known] = self.kept[side][: numbering.known]
        if self.catalogue is not None:
            listed = pc.is_in(self.ids["cols"], self.catalogue["id"].cast(pa.large_string()))
            present["cols"] |= listed.to_numpy(zero_copy_only=False) & self.kept["cols"]
        return present

    def _within(self, masks: Masks, events: Rows, dropped: Counter[str], cause: str) -> Rows:
        if all(mask.all() for mask in masks.values()):
            return events
        keep = np.repeat(masks["rows"][events.ids], events.counts) & masks["cols"][events.cols]
        dropped[cause] += int((~keep & pair_starts(events)).sum())
        return events.where(keep)

    def _renumbered(self, events: Rows, numbers: dict[str, NDArray[np.int32]]) -> Rows:
        if all(mask.all() for mask in self.present.values()):
            return events
        events = events.take(np.flatnonzero(self.present["rows"][events.ids]))
        columns = events.columns | {"cols": numbers["cols"][events.cols]}
        return Rows(numbers["rows"][events.ids], events.indptr, columns)

    def _counted(self, parts: Iterable[Rows]) -> splits.Counts:
        counts = splits.no_counts(*map(len, self.ids.values()))
        for events in parts:
            splits.add_counts(self.feedback.by_first_split(events), counts)
        return counts

    def _summarise(self, events: Rows) -> None:
        pairs = self.feedback.by_first_split(events)
        self.events += len(self.feedback.liked(events).cols)
        # Under a split by time, a pair's later events are learned from too.
        for name, column in (events if self.options.split == "time" else pairs).entries().items():
            if name != "order":
                self.checksums[name] = zlib.crc32(
                    np.ascontiguousarray(column).data, self.checksums[name]
                )
        found = {"vals": pairs.vals[pairs.splits < Split.TEST]}
        if "times" in events.columns:
            found["times"] = events.columns["times"][events.columns["times"] != NO_TIME]
        for name, column in found.items():
            self.ranges[name] += [column.min(), column.max()] if len(column) else []

    def _check_enough(self, users: pa.Table, items: pa.Table, source: str) -> None:
        if self.intake.reader.goes_on and self.ranges["vals"]:  # the earlier run brings the rest
            return
        for name, table in ("user", users), ("item", items):
            trained = np.count_nonzero(table["train"])
            if trained < 2:
                causes = ", ".join(f"{n:,} {cause}" for cause, n in (+self.dropped).items())
                raise DistrecError(
                    f"{source} leaves {'one' if trained else 'no'} {name} to train on, and a "
                    f"recommender needs at least two.{f' Left out: {causes}.' if causes else ''}"
                )
