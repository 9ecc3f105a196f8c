"""Notes and progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_LINE_SECONDS = 10  # between plain lines


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._bar: bars.Progress | None = None
        self._last_line = time.monotonic()

    def note(self, text: str) -> None:
        if not self.quiet:
            print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)

    def status(self, label: str, done: float | None, detail: str, milestone: bool = False) -> None:
        """Show how far a job is. `done` is a share, and a milestone always gets its plain line."""
        if self.quiet:
            return
        if sys.stderr.isatty():
            self._draw(label, done, detail)
        elif milestone or time.monotonic() - self._last_line > _LINE_SECONDS:
            self._last_line = time.monotonic()
            self.note(f"{label}: {detail}")

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    @contextmanager
    def task(
        self, label: str, total: int | None = None, unit: str = ""
    ) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts work as it is done."""
        count = 0

        def advance(more: int) -> None:
            nonlocal count
            count += more
            of = f" of {total:,}" if total else ""
            self.status(label, count / total if total else None, f"{count:,}{of} {unit}")

        try:
            yield advance
        finally:
            self.clear()

    def _draw(self, label: str, done: float | None, detail: str) -> None:
        if self._bar is None:
            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(20),
                bars.TextColumn("{task.fields[detail]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._bar.add_task(label, total=None if done is None else 1, detail=detail)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=label, completed=done, detail=detail)


def printable(text: str) -> str:
    """One line that cannot steer a terminal, since it may quote the user's files."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
