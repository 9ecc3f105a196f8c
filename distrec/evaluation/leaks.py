"""Runs that learned from their own test period, as format 1's splits by time did. No torch here."""

from distrec.data.reading.values import day
from distrec.data.rows import Split
from distrec.runs.run import Run


def leak(run: Run) -> str | None:
    """Why the run has no honest score on its test period, if that is so."""
    if run.dataset.manifest.format > 1 or run.manifest.learned == Split.TRAIN:
        return None
    if (start := run.dataset.validated_period) is None:
        return None
    return (
        f"{run.folder} has learned from its test period, which starts on {day(start)}, so any "
        "score on that period would be too good. Train again, with a new --out."
    )
