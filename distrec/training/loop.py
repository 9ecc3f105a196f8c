"""The training loop: epochs, validation, the best weights, checkpoints and logs."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from upath import UPath

from distrec import storage
from distrec.data.feed import Share
from distrec.data.rows import Rows, Split
from distrec.errors import DivergedError, Stopped
from distrec.layers.optimiser import Optimiser
from distrec.models.base import Model, Phase
from distrec.models.scorer import Scorer
from distrec.parallel.shard import marked_like, state_of
from distrec.runs.run import MemberFolder, MemberSummary
from distrec.runs.tensors import remove_tree, save_tree
from distrec.scoring.metrics import Metrics, loss_sign
from distrec.training.checkpoint import Checkpoints, Position, Totals
from distrec.training.graphs import Stepper
from distrec.training.logs import Log, Record
from distrec.training.schedule import learning_rate, put_back_epochs
from distrec.training.status import Meter, Observer
from distrec.training.validation import Validator

_CHECK_STEPS = 32  # between looks at the loss, each of which makes a GPU's host wait
_POLL_STEPS = 16  # between the times that several workers agree whether to stop or save


@dataclass
class Controls:
    """The caller's hold on a running loop. If any worker's `stop` is set, they all stop."""

    observe: Observer = lambda event: None
    # Every worker calls this after each epoch, with its record and the latest checkpoint's folder.
    report: Callable[[Record, UPath | None], None] = lambda record, checkpoint: None
    stop: threading.Event = field(default_factory=threading.Event)


class Loop:
    """Trains one model, from its checkpoint if it has one. Every worker takes each turn alike."""

    def __init__(
        self, model: Model, ranks: bool, files: MemberFolder, log: Log, controls: Controls
    ) -> None:
        self.model, self.files, self.log, self.controls = model, files, log, controls
        self.context, self.train, self.name = model.context, model.context.train, files.folder.name
        self.group = self.context.group
        self.searching_epochs = self.train.epochs - put_back_epochs(self.train)
        # With a copy, since a cycle would keep the data until the garbage collector ran.
        self.validator = Validator(replace(self.context), ranks)
        self.context.merits = self.validator.merits
        self.optimiser = Optimiser(model, model.parameter_options, self.train, self.group)
        self.stepper = Stepper(self.optimiser, model)
        self.checkpoints = Checkpoints(files.checkpoint, self.train.checkpoint_seconds, self.group)
        self.at = Position()
        self.best: dict[str, Tensor] = {}
        if self.group.once(files.checkpoint.exists):
            self.at, self.best = self.checkpoints.restore(model, self.optimiser)
            controls.observe(f"Resuming {self.name} in epoch {self.at.epoch + 1}.")
        self.meter = Meter(self.name, self.train.epochs, self.validator.metric, controls.observe)

    def find_best(self) -> None:
        """Train, and go back to the epoch that is best on validation."""
        if self.at.put_back_from is None:
            while self.at.epoch < self.searching_epochs and self._is_patient():
                self._epoch()
            self._keep_best()

    def finish(self, put_back: Split) -> None:
        """Learn from every split up to `put_back`, and write the result."""
        self.context.up_to, at = put_back, self.at
        while at.epoch < (at.put_back_from or 0) + put_back_epochs(self.train):
            self._epoch()
        # Ranking reads validation as history, unless that lies in the test period.
        reads_valid = self.validator.ranks and self.context.dataset.validated_period is None
        self._save_scorer(self.files.scorer, self._scorer())
        state = state_of(self.model)
        weights = {name: state[name] for name, _ in self.model.named_parameters()}
        save_tree(self.files.weights, weights, self.group)
        if self.group.rank == 0:
            summary = MemberSummary(
                model=self.model.chosen_settings().model_dump(mode="json"),
                ranks=self.validator.ranks,
                best_epoch=at.best_epoch,
                validation=at.best,
                learned=put_back,
                reads=max(put_back, Split.VALID) if reads_valid else put_back,
            )
            storage.write_json(self.files.summary, summary.model_dump())
            remove_tree(self.files.checkpoint)
            storage.remove_drafts(self.files.folder)

    def save(self) -> None:
        self._check_weights()
        self.checkpoints.save(self.at, self.model, self.optimiser, self.best)

    def _epoch(self) -> None:
        at = self.at
        self.model.train()
        for index, phase in enumerate(self.model.phases()):
            if index >= at.phase:
                self._phase(phase)
                at.phase, at.step = index + 1, 0
        at.epoch, at.phase = at.epoch + 1, 0
        record = {"epoch": at.epoch, "member": self.name, **at.totals.record()}
        if at.put_back_from is not None:
            record["put_back"] = True
        elif at.epoch == self.searching_epochs or at.epoch % self.train.validate_every == 0:
            record |= {f"valid_{name}": value for name, value in self._validate().items()}
        at.records.append(record)
        at.totals = Totals()
        if self.group.rank == 0:
            self.log.write(at.records)
        if self.group.once(lambda: self.checkpoints.is_due(epoch_ended=True)):
            self.save()
        self.meter.epoch_ended(record)
        self.controls.report(record, self.files.folder)

    def _phase(self, phase: Phase) -> None:
        at, totals, context = self.at, self.at.totals, self.context
        steps = context.feed.steps(phase.view, phase.batch_size)
        seed = self.train.seed, at.epoch, at.phase
        share: Share = "columns" if self.model.sharded else "rows"
        batches = context.feed.batches(phase.view, context.up_to, phase.batch_size, seed, share)
        losses, asked = torch.zeros((), device=context.device), time.perf_counter()
        for rows in islice(batches, at.step, None):
            totals.waiting += time.perf_counter() - asked
            losses += self._step(phase, rows, at.step / steps)
            at.step += 1
            totals.entries += len(rows.cols) * context.group.size
            stopping, due = self._interruptions(last=at.step == steps)
            saving = phase.resumable and (stopping or due)
            if saving or at.step % _CHECK_STEPS == 0 or at.step == steps:
                totals.loss += self._finite(losses)
                losses.zero_()
            totals.seconds += time.perf_counter() - asked
            if saving:
                self.save()
            if stopping:
                raise Stopped
            self.meter.stepped(at.epoch + at.step / steps, totals.entries / totals.seconds)
            asked = time.perf_counter()

    def _interruptions(self, last: bool) -> tuple[bool, bool]:
        """Whether to stop, and whether a checkpoint is due."""
        if self.group.size > 1 and self.at.step % _POLL_STEPS and not last:
            return False, False
        mine = self.controls.stop.is_set(), self.checkpoints.is_due(epoch_ended=False)
        stops, dues = zip(*self.group.gather(mine), strict=True)
        return any(stops), dues[0]

    def _step(self, phase: Phase, rows: Rows, share: float) -> Tensor | float:
        """Returns the first loss. Later ones, such as re-feeding's, show only if not finite."""
        at, device = self.at, self.context.device
        seeds = np.random.SeedSequence((self.train.seed, at.epoch, at.phase, at.step))
        key, *own = seeds.generate_state(1 + self.group.size).tolist()
        generators = torch.cuda.default_generators if device.type == "cuda" else None
        generator = generators[device.index] if generators else torch.default_generator
        generator.manual_seed(own[self.group.rank])
        position = at.epoch - (at.put_back_from or 0) + share
        rate = learning_rate(self.train, position, at.put_back_from is not None)
        values = self.stepper(phase, rows, rate, key >> 1)
        at.totals.updates += bool(values)
        return sum(values[:1]) + sum(0 * value for value in values[1:])

    def _validate(self) -> Metrics:
        found, metric = self.validator.metrics(self._scorer()), self.validator.metric
        self._finite(torch.tensor(sum(found.values())))
        sign = loss_sign(metric)
        if found and sign * found[metric] < sign * self.at.best.get(metric, sign * np.inf):
            self.at.best, self.at.best_epoch = found, self.at.epoch
            for name, tensor in state_of(self.model).items():
                if name not in self.best:
                    self.best[name] = marked_like(torch.empty_like(tensor, device="cpu"), tensor)
                self.best[name].copy_(tensor)
        return found

    def _is_patient(self) -> bool:
        at, patience = self.at, self.train.patience
        judged = at.best and at.epoch % self.train.validate_every == 0
        return not (patience and judged) or at.epoch - at.best_epoch < patience

    def _keep_best(self) -> None:
        """Go back to the best epoch, and store its validation predictions."""
        if self.best and self.at.best_epoch < self.at.epoch:
            self.model.load_state_dict(self.best)
        self.best, self.at.best_epoch = {}, self.at.best_epoch or self.at.epoch
        scorer = self._scorer()
        self._save_scorer(self.files.validated_scorer, scorer)
        if not self.validator.ranks:
            self.validator.write_predictions(scorer, self.files.predictions)
        self.at.put_back_from = self.at.epoch

    def _save_scorer(self, path: UPath, scorer: Scorer) -> None:
        state = state_of(scorer) if isinstance(scorer, nn.Module) else scorer.state_dict()
        save_tree(path, state, self.group)

    @torch.no_grad()
    def _scorer(self) -> Scorer:
        self._check_weights()
        return self.model.eval().scorer()

    def _check_weights(self) -> None:
        sums = (tensor.sum().float().cpu() for tensor in self.model.state_dict().values())
        self.group.sum(total := sum(sums, torch.zeros(())))
        self._finite(total)

    def _finite(self, value: Tensor) -> float:
        if value.isfinite():
            return float(value)
        checkpoint = self.files.checkpoint
        raise DivergedError(
            f"Training diverged after {self.at.epoch} epoch(s): the loss is not finite. Lower the "
            f"rate, as in --set train.lr={self.train.lr / 10:g}"
            + (
                f", with a new --out. The last good checkpoint is {checkpoint}."
                if checkpoint.exists()
                else "."
            )
        )
