"""`compare` and `promote`: replace the live run, but not with a worse one, and go back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from distrec import storage
from distrec.errors import DistrecError
from distrec.evaluation.verdicts import Comparison, Rejected
from distrec.progress import Progress
from distrec.runs.live import MANIFEST, Live, open_run, promotion_of
from distrec.runs.run import MANIFEST as RUN_MANIFEST
from distrec.runs.run import Run
from distrec.settings.data import Reading
from distrec.workflows.guards import claimed
from distrec.workflows.stopping import on_sigterm

_KEEP = 10  # earlier promotions that can be gone back to


def compare(old: Run, new: Run, ratings: Any, reading: Reading, progress: Progress) -> Comparison:
    from distrec.evaluation.comparison import Contender, compared
    from distrec.serving.recommender import Recommender

    models = [Recommender(run, progress) for run in (old, new)]
    if models[0].explicit != models[1].explicit:
        raise DistrecError(
            f"Of {old.folder} and {new.folder}, one predicts ratings and the other learned from "
            "implicit feedback, so no one measure suits both. Train them on the same feedback."
        )
    reader = models[1].reader(reading)
    events = reader.events(ratings)
    reader.refuse_unused()
    before, after = (Contender(m.run, m.blend, m.user_ids, m.item_ids) for m in models)
    comparison = compared(before, after, events, reader.notes)
    models[1].tell(reader.notes)
    return comparison


def promote(
    source: storage.Location,
    to: storage.Location,
    check: Any,
    reading: Reading,
    progress: Progress,
    keep: int | None = None,
) -> Comparison | None:
    """Raises `Rejected`, with nothing changed, unless the run holds its own on `check`."""
    if keep is not None and keep < 1:
        raise DistrecError(f"--keep {keep} leaves no way back. Keep 1 or more.")
    if check is None and reading.model_fields_set:
        raise DistrecError("Options that say how to read a file need --check RATINGS.")
    (run := open_run(source)).check_files()
    promotion, comparison = promotion_of(run), None
    with _claimed(to, source) as live:
        earlier = live.promotions()
        if earlier and earlier[0].run == promotion.run and _is_whole(live.run(promotion)):
            progress.note(f"{promotion.run} is live in {to} already.")
            return None
        if check is not None and not earlier:
            progress.note(f"Nothing is live in {to} yet, so there is no run to check against.")
        elif check is not None:
            comparison = compare(live.run(earlier[0]), run, check, reading, progress)
            if comparison["verdict"] != "pass":
                raise Rejected(comparison)
        live.switch(earlier)  # which marks a new folder as a live one, should this be killed
        live.remove_unlisted()
        if not _is_whole(live.run(promotion)):
            _copy(run, live.run(promotion))
        if earlier and earlier[0].run == promotion.run:  # its copy has just been mended
            del earlier[0]
        live.switch([promotion, *earlier[: keep or _KEEP]])
        live.remove_unlisted()
    progress.note(f"{promotion.run} is live in {to}.")
    return comparison


def undo(to: storage.Location, progress: Progress) -> None:
    """The undone copy stays until the next promotion, since programs may be reading it."""
    if not Live(storage.locate(to)).manifest.exists():
        raise DistrecError(f"{to} is not a live folder. Give the --to of an earlier promote.")
    with _claimed(to) as live:
        if not (earlier := live.promotions()[1:]):
            raise DistrecError(f"{to} has no earlier run to go back to. Promote one instead.")
        live.run(earlier[0]).check_files()
        live.switch(earlier)
    progress.note(f"{earlier[0].run} is live in {to} again.")


@contextmanager
def _claimed(to: storage.Location, *inputs: Any) -> Iterator[Live]:
    try:
        with on_sigterm(), claimed(to, inputs, MANIFEST) as folder:
            yield Live(folder)
    except DistrecError as error:
        error.args = (str(error).replace("another --out", "another --to"),)
        raise


def _is_whole(run: Run) -> bool:
    with suppress(DistrecError):
        run.check_files()
        return True
    return False


def _copy(run: Run, copy: Run) -> None:
    """All but TensorBoard's logs. The manifest goes last, to mark the copy whole."""
    run.dataset.copy_to(copy.data)
    for name in run.manifest.members:
        _copy_folder(run.member(name).folder, copy.member(name).folder)
    for file in run.plan, run.job, run.metrics, run.baselines, run.folder / RUN_MANIFEST:
        if file.exists():
            storage.copy(file, copy.folder / file.name)
    copy.check_files()


def _copy_folder(source: UPath, target: UPath) -> None:
    for each in storage.contents(source):
        (_copy_folder if each.is_dir() else storage.copy)(each, target / each.name)
