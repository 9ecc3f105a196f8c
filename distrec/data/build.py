"""Ratings to a dataset, out of core: the order of the steps, whose pieces a pool runs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from distrec import storage
from distrec.data import splits
from distrec.data.catalogue import write_catalogue
from distrec.data.dataset import BAD_ROWS, MANIFEST, Dataset, Manifest, digest, table_folder
from distrec.data.intake import Intake
from distrec.data.pieces import Pieces
from distrec.data.pool import Pool, drained
from distrec.data.ranges import Masks, Steps, Summary
from distrec.data.reading.events import EventReader
from distrec.data.reading.finding import describe
from distrec.data.reading.items import read_items
from distrec.data.reading.ratings import BadRows
from distrec.data.reading.remembered import Remembered
from distrec.data.rows import Split
from distrec.data.shards import publish, write_parquet
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.settings.data import SOURCES, Preparing

MOST_EVENTS = 1_000_000  # of one user, beyond which their repeats are stored merged
_START_UP_BYTES = 0.5e9  # the interpreter, its libraries and the id tables
_BYTES_AN_ENTRY = 450  # all the copies that two threads hold of a range of entries


def build_dataset(
    ratings: Any,
    folder: UPath,
    options: Preparing,
    earlier: Remembered | None,
    pool: Pool,
    progress: Progress,
) -> Dataset:
    """Nothing is written to the folder until all has been read and checked."""
    capacity = int((options.memory * 1e9 - _START_UP_BYTES) / _BYTES_AN_ENTRY)
    bad_rows = BadRows(
        pool.scratch / BAD_ROWS if options.skip_bad_rows else None,
        "Fix the line, or pass --skip-bad-rows.",
    )
    catalogue = listed = None
    if options.items is not None:
        catalogue = read_items(options.items, options.items_encoding or options.encoding, bad_rows)
        listed = catalogue["id"].combine_chunks()
    given = {Split.TRAIN: ratings, Split.VALID: options.valid, Split.TEST: options.test}
    given = {split: source for split, source in given.items() if source is not None}
    # The options travel with each piece, and these may be whole tables.
    light = {name: True for name in SOURCES if getattr(options, name) is not None}
    reader = EventReader(options.model_copy(update=light), bad_rows, earlier)
    with progress.task("reading", unit="ratings") as advance:
        intake = Intake(Pieces(reader, bad_rows, pool, capacity // 2, advance), given, listed)
    intake.dropped["bad rows"] += bad_rows.count
    builder = _Builder(intake, catalogue, progress)
    manifest = builder.write(folder, builder.finished(capacity), describe(ratings), options)
    if bad_rows.count:
        storage.copy(UPath(pool.scratch, BAD_ROWS), folder / BAD_ROWS)
    storage.write_json(folder / MANIFEST, manifest.model_dump())
    return Dataset(folder)


class _Builder:
    def __init__(self, intake: Intake, catalogue: pa.Table | None, progress: Progress) -> None:
        self.intake, self.catalogue, self.progress = intake, catalogue, progress
        self.options, self.pool = intake.reader.options, intake.pool
        self.ids = {side: numbering.ids for side, numbering in intake.sides.items()}
        self.events = intake.sides["rows"].counts
        draws = splits.PairDraws(self.ids["rows"], self.ids["cols"], self.options.split_seed)
        everyone = {side: np.ones(len(ids), bool) for side, ids in self.ids.items()}
        self.steps = Steps(
            self.options,
            intake.feedback,
            intake.periods,
            draws,
            self.pool.put,
            crowded=self.events > MOST_EVENTS,
            kept=everyone,
            present=everyone,
        )

    def finished(self, capacity: int) -> Summary:
        """Unless some ids may go, each range is sorted and finished in one step."""
        options, folded = self.options, 0
        with self.progress.task("sorting", int(self.events.sum()), "ratings") as advance:
            ranges: list[Any] = self.intake.ranges(capacity, advance)
        least = {"rows": options.min_user, "cols": options.min_item}
        if max(least.values()) > 1 or options.drop_unseen or options.threshold is not None:
            grouped = self._each("grouping", self.steps.group, drained(ranges))
            ranges, folded = grouped.grouped, grouped.events
            counts = self._filter(ranges, grouped.counts, least)
            if options.drop_unseen:
                counts = self._each("splitting", partial(self.steps.count, True), ranges).counts
            self.steps = replace(self.steps, present=self._present(counts))
        summary = self._each("writing", self.steps.finish, drained(ranges))
        summary.events += folded
        return summary

    def write(self, folder: UPath, summary: Summary, source: str, options: Preparing) -> Manifest:
        """Write the tables, and describe the whole."""
        intake, reader, present = self.intake, self.intake.reader, self.steps.present
        users, items = (
            splits.id_table(ids, summary.counts[side]).filter(present[side])
            for side, ids in self.ids.items()
        )
        if not (reader.goes_on and summary.vals):  # or else the earlier run brings the rest
            self._check_enough(users, items, source)
        items, words, text_fingerprint = write_catalogue(
            folder, items, self.catalogue, reader.titles(), options
        )
        publish(table_folder(folder, "users"), drained(summary.shards), self.pool.map)
        write_parquet(folder / "users.parquet", users)
        write_parquet(folder / "items.parquet", items)
        train, valid, test, _ = summary.counts["rows"].sum(0).tolist()
        checksums = sorted((name, each.crc) for name, each in summary.checksums.items())
        return Manifest(
            feedback="implicit" if intake.feedback.implicit else "explicit",
            users=len(users),
            items=len(items),
            known_users=present["rows"][: intake.sides["rows"].known].sum(),
            known_items=present["cols"][: intake.sides["cols"].known].sum(),
            events=summary.events,
            ratings=train + valid + test,
            train=train,
            valid=valid,
            test=test,
            test_from_file=options.test is not None,
            test_from=intake.periods.test_from,
            valid_in_test=intake.periods.valid_in_test,
            lowest=float(str(min(summary.vals))),
            highest=float(str(max(summary.vals))),
            first_time=int(min(summary.times)) if summary.times else None,
            last_time=int(max(summary.times)) if summary.times else None,
            words=words,
            columns=reader.columns,
            reading=reader.remembered(),
            dropped=dict(+intake.dropped),
            fingerprint=digest(checksums, users["id"], items["id"]),
            text_fingerprint=text_fingerprint,
            options=self.options.model_dump(exclude={*SOURCES, "memory", "scratch"}),
        )

    def _each(self, label: str, step: Callable[[Any], Summary], ranges: Iterable[Any]) -> Summary:
        total = Summary(splits.no_counts(*map(len, self.ids.values())))
        with self.progress.task(label, len(self.events), "users") as advance:
            for summary in self.pool.map(step, ranges):
                total.add(summary)
                advance(len(summary.counts["rows"]))
        self.intake.dropped.update(total.dropped)
        return total

    def _filter(
        self, ranges: list[Any], counts: splits.Counts, least: dict[str, int]
    ) -> splits.Counts:
        """Drop users and items with too few ratings, until all that remain have enough."""
        while True:
            # Neither a test file nor a test period has a say in who is kept.
            kept = {
                side: mask
                & (counts[side][:, : Split.TEST].sum(1) >= least[side] * (least[side] > 1))
                for side, mask in self.steps.kept.items()
            }
            if all((kept[side] == self.steps.kept[side]).all() for side in kept):
                return counts
            self.steps = replace(self.steps, kept=kept)
            counts = self._each("filtering", partial(self.steps.count, False), ranges).counts

    def _present(self, counts: splits.Counts) -> Masks:
        needed, kept = (
            slice(Split.VALID if self.options.drop_unseen else Split.PASSED),
            self.steps.kept,
        )
        present = {side: each[:, needed].sum(1) > 0 for side, each in counts.items()}
        if not self.options.drop_unseen:  # a user who liked nothing still has items to be spared
            present["rows"] |= counts["rows"][:, Split.PASSED] > 0
            if self.intake.periods.test_from is not None:  # or the test period would decide
                for side, numbering in self.intake.sides.items():
                    present[side][: numbering.known] = kept[side][: numbering.known]
        if self.catalogue is not None:
            listed = pc.is_in(self.ids["cols"], self.catalogue["id"].cast(pa.large_string()))
            present["cols"] |= listed.to_numpy(zero_copy_only=False) & kept["cols"]
        return present

    def _check_enough(self, users: pa.Table, items: pa.Table, source: str) -> None:
        for name, table in ("user", users), ("item", items):
            trained = np.count_nonzero(table["train"])
            if trained < 2:
                dropped = +self.intake.dropped
                causes = ", ".join(f"{n:,} {cause}" for cause, n in dropped.items())
                raise DistrecError(
                    f"{source} leaves {'one' if trained else 'no'} {name} to train on, and a "
                    f"recommender needs at least two.{f' Left out: {causes}.' if causes else ''}"
                )
