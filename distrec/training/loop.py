"""The training loop: epochs, validation, the best weights, checkpoints and logs."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from distrec import storage
from distrec.data.rows import Split
from distrec.data.shards import write_parquet
from distrec.errors import DivergedError, Stopped
from distrec.inference.metrics import lower_is_better
from distrec.inference.run import MemberFolder, MemberSummary
from distrec.inference.tensors import save_tree
from distrec.models.base import Model, Phase
from distrec.models.batch import Batch
from distrec.models.scorer import Scorer
from distrec.training.checkpoint import Checkpoints, Position
from distrec.training.logs import Log, Observer, Status
from distrec.training.optimiser import Optimiser
from distrec.training.schedule import learning_rate, put_back_epochs
from distrec.training.validation import Validator

_STATUS_SECONDS = 0.5
_CHECK_STEPS = 32  # between looks at the loss, each of which makes a GPU's host wait


@dataclass
class Controls:
    """The caller's hold on a running loop."""

    observe: Observer = lambda event: None
    stop: threading.Event = field(default_factory=threading.Event)


class Loop:
    """Trains one model, from its checkpoint if it has one. Only worker 0 writes."""

    def __init__(
        self, name: str, model: Model, ranks: bool, files: MemberFolder, log: Log, controls: Controls
    ) -> None:
        self.name, self.model, self.files, self.log, self.controls = name, model, files, log, controls
        self.context, self.train = model.context, model.context.train
        self.leads = self.context.group.rank == 0
        self.validator = Validator(self.context, ranks)
        self.optimiser = Optimiser(model, self.train, self.context.group)
        self.checkpoints = Checkpoints(files.checkpoint, self.train.checkpoint_seconds)
        self.at = Position(workers=self.context.group.size)
        self.best: dict[str, Tensor] = {}
        if files.checkpoint.exists():
            self._resume()
        self.context.group.sum(torch.zeros(1))  # all have looked before worker 0 writes
        self._started = time.monotonic(), self.at.epoch
        self._shown = 0.0

    def find_best(self) -> None:
        """Train, and go back to the epoch that is best on validation."""
        if self.at.put_back_from is None:
            while self.at.epoch < self.train.epochs - put_back_epochs(self.train) and self._is_patient():
                self._epoch()
            self._keep_best()

    def finish(self, put_back: Split) -> None:
        """Learn from every split up to `put_back`, and write the result."""
        self.context.up_to = put_back
        while self.at.epoch < (self.at.put_back_from or 0) + put_back_epochs(self.train):
            self._epoch()
        reads = max(put_back, Split.VALID) if self.validator.ranks else put_back
        scorer = replace(self._scorer(), reads=int(reads))
        if self.leads:
            save_tree(self.files.scorer, scorer)
            save_tree(self.files.weights, dict(self.model.named_parameters()))
            summary = MemberSummary(best_epoch=self.at.best_epoch, validation=self.at.best, learned=put_back)
            storage.write_json(self.files.summary, summary.model_dump())
            storage.remove(self.files.checkpoint)

    def _resume(self) -> None:
        self.at, self.best = self.checkpoints.restore(self.model, self.optimiser)
        if self.at.workers != self.context.group.size:
            # Rows are dealt differently now, so take the phase from its start and miss none.
            self.at.workers, self.at.step = self.context.group.size, 0
        self.controls.observe(f"Resuming {self.name} in epoch {self.at.epoch + 1}.")

    def _epoch(self) -> None:
        self._seed(-1)
        for index, phase in enumerate(self.model.phases()):
            if index >= self.at.phase:
                self._phase(phase)
                self.at.phase, self.at.step = index + 1, 0
        self._end_epoch()

    def _phase(self, phase: Phase) -> None:
        at, context = self.at, self.context
        steps = context.feed.steps(phase.table, phase.batch_size)
        seed = self.train.seed, at.epoch, at.phase
        batches = context.feed.batches(phase.table, context.up_to, phase.batch_size, seed)
        losses, totals = torch.zeros((), device=context.device), Counter(at.totals)
        at.totals, asked = totals, time.perf_counter()
        for rows in islice(batches, at.step, None):
            totals["waiting"] += time.perf_counter() - asked
            self._seed(at.step)
            position = at.epoch - (at.put_back_from or 0) + at.step / steps
            rate = learning_rate(self.train, position, at.put_back_from is not None)
            for count, loss in enumerate(phase.step(Batch.of(rows, context.device))):
                value = self.optimiser.step(loss, rate)
                losses += value if count == 0 else 0 * value  # re-feeding only counts if it is NaN
                totals["updates"] += count == 0
            at.step += 1
            totals["entries"] += len(rows.cols) * context.group.size
            stopping = self.controls.stop.is_set()
            saving = self.leads and phase.resumable and (stopping or self.checkpoints.is_due(False))
            if saving or at.step % _CHECK_STEPS == 0 or at.step == steps:
                totals["loss"] += self._finite(losses)
                losses.zero_()
            totals["seconds"] += time.perf_counter() - asked
            if saving:
                self.save()
            if stopping:
                raise Stopped
            if time.monotonic() - self._shown > _STATUS_SECONDS:
                self._show(at.epoch + at.step / steps)
            asked = time.perf_counter()

    def _end_epoch(self) -> None:
        at, totals = self.at, Counter(self.at.totals)
        at.epoch, at.phase = at.epoch + 1, 0
        record = {
            "epoch": at.epoch,
            "member": self.name,
            "seconds": totals["seconds"],
            "waiting_seconds": totals["waiting"],
            "ratings_per_second": totals["entries"] / totals["seconds"],
            "time": time.time(),
        }
        if totals["updates"]:
            record["loss"] = totals["loss"] / totals["updates"]
        last = at.epoch == self.train.epochs - put_back_epochs(self.train)
        if at.put_back_from is not None:
            record["put_back"] = True
        elif last or at.epoch % self.train.validate_every == 0:
            record |= {f"valid_{name}": value for name, value in self._validate().items()}
        at.records.append(record)
        self._show(at.epoch, record)
        at.totals = {}
        if self.leads:
            self.log.write(at.records)
            if self.checkpoints.is_due(True):
                self.save()

    def _validate(self) -> dict[str, float]:
        with torch.no_grad():
            figures = self.validator.figures(self._scorer())
        self._finite(torch.tensor(sum(figures.values())))
        if metric := figures and self.validator.metric:
            sign = 1 if lower_is_better(metric) else -1
            if not self.at.best or sign * figures[metric] < sign * self.at.best[metric]:
                self.at.best, self.at.best_epoch = figures, self.at.epoch
                for name, tensor in self.model.state_dict().items():
                    if name not in self.best:
                        self.best[name] = torch.empty_like(tensor, device="cpu")
                    self.best[name].copy_(tensor)
        return figures

    def _is_patient(self) -> bool:
        patience = self.train.patience
        return not (patience and self.at.best) or self.at.epoch - self.at.best_epoch < patience

    def _keep_best(self) -> None:
        """Go back to the best epoch, and store its validation predictions."""
        if self.best and self.at.best_epoch < self.at.epoch:
            self.model.load_state_dict(self.best)
        self.at.best_epoch = self.at.best_epoch or self.at.epoch
        scorer = self._scorer()
        panel = self.validator.panel_scorer(scorer)
        predictions = None if self.validator.ranks else self.validator.predictions(scorer)
        if self.leads:
            save_tree(self.files.panel, panel)
            if predictions is not None:
                write_parquet(self.files.predictions, predictions)
        self.best, self.at.put_back_from = {}, self.at.epoch

    def _scorer(self) -> Scorer:
        with torch.no_grad():
            scorer = self.model.scorer()
            self._finite(scorer.items.sum())
        return scorer

    def save(self) -> None:
        if not self.leads:
            return
        self._finite(torch.stack([t.sum().float() for t in self.model.state_dict().values()]).sum())
        self.checkpoints.save(self.at, self.model, self.optimiser, self.best)

    def _finite(self, value: Tensor) -> float:
        if not value.isfinite():
            kept = f" The last good checkpoint is {self.files.checkpoint}." * self.files.checkpoint.exists()
            raise DivergedError(
                f"Training diverged in epoch {self.at.epoch + 1}: the loss is not finite. Lower the "
                f"rate, as in --set train.lr={self.train.lr / 10:g}, with a new --out.{kept}"
            )
        return float(value)

    def _seed(self, step: int) -> None:
        at, device = self.at, self.context.device
        key = self.train.seed, at.epoch, at.phase, step + 1, self.context.group.rank
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        on_gpu = device.type == "cuda"
        (torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator).manual_seed(seed)

    def _show(self, position: float, record: dict | None = None) -> None:
        self._shown = time.monotonic()
        since, first_epoch = self._started
        left = (self._shown - since) * (self.train.epochs - position) / (position - first_epoch)
        key = f"valid_{self.validator.metric}"
        latest = next((r[key] for r in reversed(self.at.records) if key in r), None)
        validation = "" if latest is None else f"validation {self.validator.metric.upper()} {latest:.4f}"
        if self.at.put_back_from is not None:
            validation = "validation put back"
        speed = self.at.totals["entries"] / self.at.totals["seconds"]
        self.controls.observe(Status(self.name, position, self.train.epochs, speed, left, validation, record))
