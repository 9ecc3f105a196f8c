"""The sweep folder: its trials, and its leaderboard."""

import csv
import io
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel
from upath import UPath

from distrec import storage
from distrec.data.reading.values import spreadsheet_safe
from distrec.runs.run import Run
from distrec.scoring.metrics import loss_sign

FORMAT = 2


class Trial(BaseModel):
    number: int
    settings: dict[str, Any]  # the values of the searched settings
    draws: dict[str, Any] = {}  # what the search algorithm drew, which gave those
    status: Literal["running", "finished", "stopped", "diverged", "failed"] = "running"
    score: float | None = None  # at the best epoch
    best_epoch: int | None = None
    epochs: int = 0
    seconds: float = 0.0
    problem: str = ""


class Sweep:
    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self.description = folder / "sweep.json"
        self.data = folder / "data"
        self.best = Run(folder / "best")
        self.best_job = folder / "best.yaml"
        self.leaderboard = folder / "leaderboard.csv"

    def describe(self) -> dict[str, Any]:
        return storage.read_manifest(self.description, FORMAT)

    def trial_run(self, number: int) -> Run:
        return Run(self.folder / "trials" / f"{number:04}")

    def kept_run(self, number: int) -> Run:
        return Run(self.folder / "runs" / f"{number:04}")

    def trial_file(self, number: int) -> UPath:
        return self.trial_run(number).folder / "trial.json"

    def trial(self, number: int) -> Trial:
        with storage.reading(file := self.trial_file(number)):
            return Trial.model_validate_json(file.read_bytes())

    def trials(self) -> list[Trial]:
        files = self.folder.glob("trials/*/trial.json")
        return [self.trial(number) for number in sorted(int(file.parent.name) for file in files)]

    def ranked(self, trials: Iterable[Trial] | None = None) -> list[Trial]:
        """These trials or all, the best first. Those that diverged or failed come last."""
        sign = loss_sign(self.describe()["metric"])

        def place(trial: Trial) -> tuple[bool, bool, float, int]:
            sound = trial.status in ("finished", "stopped")
            return not sound, trial.score is None, sign * (trial.score or 0), trial.number

        return sorted(self.trials() if trials is None else trials, key=place)

    def leader(self, trials: Iterable[Trial] | None = None) -> Trial | None:
        return next((trial for trial in self.ranked(trials) if trial.status == "finished"), None)

    def rows(self) -> list[dict[str, Any]]:
        """The leaderboard."""
        metric = self.describe()["metric"]
        return [
            {"rank": rank, "trial": trial.number, metric: trial.score, "status": trial.status}
            | {"best_epoch": trial.best_epoch, "epochs": trial.epochs}
            | {"seconds": round(trial.seconds, 1), **trial.settings}
            for rank, trial in enumerate(self.ranked(), 1)
        ]

    def write_leaderboard(self) -> None:
        rows, text = self.rows(), io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for cells in list(rows[0]), *(row.values() for row in rows):
            writer.writerow(spreadsheet_safe("" if cell is None else str(cell)) for cell in cells)
        storage.write_text(self.leaderboard, text.getvalue())


class Ledger:
    """A sweep's trials, in the hands of the one process that writes them."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.metric = sweep, sweep.describe()["metric"]
        self.sign = loss_sign(self.metric)
        self.trials = {trial.number: trial for trial in sweep.trials()}

    def record(self, trial: Trial) -> Trial:
        self.trials[trial.number] = trial
        content = trial.model_dump_json(indent=2) + "\n"
        storage.write_soon(self.sweep.trial_file(trial.number), content.encode())
        return trial

    def drop_checkpoints(self, ended: Trial) -> None:
        """Only the leader's is of further use."""
        storage.flush()
        leader = self.sweep.leader(self.trials.values())
        for each in [ended, *(t for t in self.trials.values() if t.status == "finished")]:
            if each is not leader and each.status != "running":
                storage.remove(self.sweep.trial_run(each.number).folder / "members")
