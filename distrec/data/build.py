"""Ratings to a dataset, out of core: group by user, merge repeats, filter, split and write."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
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
from distrec.data.intake import Intake
from distrec.data.prefetch import ahead
from distrec.data.reading import values
from distrec.data.reading.events import EventReader
from distrec.data.reading.finding import describe
from distrec.data.reading.items import read_items
from distrec.data.reading.ratings import BadRows
from distrec.data.reading.remembered import Remembered
from distrec.data.regroup import Spool, regroup
from distrec.data.rows import Entries, Rows, Split, take_entries
from distrec.data.shards import write_parquet, write_shards
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.settings.data import Preparing

_START_UP_BYTES = 0.5e9  # the interpreter, its libraries and the id tables
_BYTES_AN_ENTRY = 400  # all the copies that two threads hold of a range of entries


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
    intake.reader.dropped["bad rows"] += bad_rows.count
    builder = _Builder(intake, catalogue, scratch)
    with progress.task("sorting", int(intake.users.counts.sum()), "ratings") as advance:
        for events in builder.merge(capacity):
            advance(events)
    builder.filter()
    with progress.task("writing", unit="ratings") as advance:
        write_shards(table_folder(folder, "users"), ahead(builder.rows(advance)))
    manifest = builder.finish(folder, describe(ratings))
    storage.write_json(folder / MANIFEST, manifest.model_dump())
    return Dataset(folder)


class _Builder:
    def __init__(self, intake: Intake, catalogue: pa.Table | None, scratch: Path) -> None:
        self.intake, self.catalogue, self.scratch = intake, catalogue, scratch
        self.options, self.dropped = intake.options, intake.reader.dropped
        self.draws = splits.PairDraws(intake.users.ids, intake.items.ids, self.options.split_seed)
        self.merged = Spool(scratch / "merged")
        self.kept = {
            "rows": np.ones(len(intake.users.ids), bool),
            "cols": np.ones(len(intake.items.ids), bool),
        }
        # The entries of each user and item in each split, first as merged and then as written.
        self.counts = self._no_counts()
        self.checksums: Counter[str] = Counter()
        self.ranges: dict[str, list[Any]] = {"vals": [], "times": []}

    def merge(self, capacity: int) -> Iterator[int]:
        """Spool each pair's entry, in order. Yields the number of events dealt with."""
        options, implicit = self.options, self.intake.reader.feedback == "implicit"
        counts = self.intake.users.counts
        cutoff = self._cutoff() if options.by_time else None
        for entries, _, _ in ahead(
            regroup(ahead(self.intake), counts, capacity, str(self.scratch))
        ):
            events = len(entries["rows"])
            if cutoff is not None:
                splits.split_by_time(entries, cutoff, self.draws, options)
            entries = splits.settle(
                entries, implicit, options.threshold, self.dropped, options.test is not None
            )
            self.merged.append(entries)
            splits.count_entries(entries, self.counts)
            yield events
        self.intake.spool.path.unlink()

    def filter(self) -> None:
        """Drop users and items with too few ratings, until all that remain have enough."""
        least = {"rows": self.options.min_user, "cols": self.options.min_item}
        while True:
            # A test file has no say in who is kept.
            own = slice(Split.TEST if self.options.test is not None else Split.PASSED)
            short = {
                side: self.kept[side] & (self.counts[side][:, own].sum(1) < least[side])
                for side in least
                if least[side] > 1
            }
            if not any(mask.any() for mask in short.values()):
                return
            for side, mask in short.items():
                self.kept[side] &= ~mask
            self.counts = self._no_counts()
            for entries in self.merged:
                splits.count_entries(
                    take_entries(entries, _within(self.kept, entries)), self.counts
                )

    def rows(self, advance: Callable[[int], None]) -> Iterator[Rows]:
        """The final rows. Ids with nothing left are dropped, and the rest numbered anew."""
        if self.options.drop_unseen:
            self.counts = self._no_counts()
            for entries in self._split(Counter()):
                splits.count_entries(entries, self.counts)
        needed = slice(Split.VALID if self.options.drop_unseen else Split.PASSED)
        self.present = {side: counts[:, needed].any(1) for side, counts in self.counts.items()}
        if not self.options.drop_unseen:  # a user who liked nothing still has items to be spared
            self.present["rows"] |= self.counts["rows"][:, Split.PASSED] > 0
        if self.catalogue is not None:
            listed = pc.is_in(self.intake.items.ids, self.catalogue["id"].cast(pa.large_string()))
            self.present["cols"] |= listed.to_numpy(zero_copy_only=False) & self.kept["cols"]
        trained = {side: counts[:, Split.TRAIN] > 0 for side, counts in self.counts.items()}
        numbers = {side: np.cumsum(mask, dtype=np.int32) - 1 for side, mask in self.present.items()}
        self.counts, start = self._no_counts(), 0
        for entries in self._split(self.dropped):
            if self.options.drop_unseen:
                entries = self._keep(entries, _within(trained, entries), "absent from train")
            if self.options.threshold is not None:
                entries = take_entries(entries, _within(self.present, entries))
            if not len(entries["rows"]):
                continue
            splits.count_entries(entries, self.counts)
            entries |= {side: numbers[side][entries[side]] for side in numbers}
            self._summarise(entries)
            stop = int(entries["rows"][-1]) + 1
            yield Rows.from_entries(entries, start, stop)
            start = stop
            advance(len(entries["rows"]))
        if 0 < start < (stop := int(self.present["rows"].sum())):
            yield Rows.from_entries(entries, start, stop)  # the last users have no entries left

    def finish(self, folder: UPath, source: str) -> Manifest:
        """Write the id tables and the text, and describe the whole."""
        users = self._id_table("rows", self.intake.users.ids)
        items = self._id_table("cols", self.intake.items.ids)
        totals = self.counts["rows"].sum(0).tolist()
        self._check_enough(users, items, source)
        items, words, text_fingerprint = write_catalogue(
            folder, items, self.catalogue, self.intake.reader.titles(), self.options
        )
        write_parquet(folder / "users.parquet", users)
        write_parquet(folder / "items.parquet", items)
        vals, times = self.ranges["vals"], self.ranges["times"]
        recorded = self.options.model_dump(exclude={"valid", "test", "items", "memory", "scratch"})
        return Manifest(
            feedback=self.intake.reader.feedback or "explicit",
            users=len(users),
            items=len(items),
            ratings=sum(totals[: Split.PASSED]),
            train=totals[Split.TRAIN],
            valid=totals[Split.VALID],
            test=totals[Split.TEST],
            test_from_file=self.options.test is not None,
            lowest=float(str(min(vals))),
            highest=float(str(max(vals))),
            first_time=int(min(times)) if times else None,
            last_time=int(max(times)) if times else None,
            words=words,
            columns=self.intake.reader.columns,
            reading=self.intake.reader.remembered(),
            dropped=dict(+self.dropped),
            fingerprint=digest(sorted(self.checksums.items()), users["id"], items["id"]),
            text_fingerprint=text_fingerprint,
            options=recorded,
        )

    def _cutoff(self) -> int:
        if self.options.test_from:
            return values.moment(self.options.test_from, "--test-from")
        share = self.options.test_share if self.options.test is None else self.options.valid_share
        spool = self.intake.spool
        return splits.time_cutoff(
            lambda: (entries["times"][entries["splits"] == Split.TRAIN] for entries in spool), share
        )

    def _split(self, dropped: Counter[str]) -> Iterator[Entries]:
        for entries in ahead(self.merged):
            if not all(mask.all() for mask in self.kept.values()):
                kept = _within(self.kept, entries)
                dropped["of users or items with too few"] += int((~kept).sum())
                entries = take_entries(entries, kept)
            if not self.options.by_time:
                splits.split_by_pair(entries, self.draws, self.options)
            yield entries

    def _keep(self, entries: Entries, keep: NDArray[np.bool_], cause: str) -> Entries:
        self.dropped[cause] += int((~keep).sum())
        return take_entries(entries, keep)

    def _no_counts(self) -> dict[str, NDArray[np.int64]]:
        return {
            side: np.zeros((len(mask), len(Split)), np.int64) for side, mask in self.kept.items()
        }

    def _summarise(self, entries: Entries) -> None:
        for name, column in entries.items():
            self.checksums[name] = zlib.crc32(
                np.ascontiguousarray(column).data, self.checksums[name]
            )
        found = {"vals": entries["vals"][entries["splits"] < Split.TEST]}
        if "times" in entries:
            found["times"] = entries["times"][entries["times"] != values.NO_TIME]
        for name, column in found.items():
            self.ranges[name] += [column.min(), column.max()] if len(column) else []

    def _id_table(self, side: str, ids: pa.Array) -> pa.Table:
        return splits.id_table(ids, self.counts[side]).filter(self.present[side])

    def _check_enough(self, users: pa.Table, items: pa.Table, source: str) -> None:
        for name, table in ("user", users), ("item", items):
            trained = np.count_nonzero(table["train"])
            if trained < 2:
                causes = ", ".join(f"{n:,} {cause}" for cause, n in (+self.dropped).items())
                raise DistrecError(
                    f"{source} leaves {'one' if trained else 'no'} {name} to train on, and a "
                    f"recommender needs at least two.{f' Left out: {causes}.' if causes else ''}"
                )


def _within(masks: Mapping[str, Any], entries: Entries) -> NDArray[np.bool_]:
    return masks["rows"][entries["rows"]] & masks["cols"][entries["cols"]]
