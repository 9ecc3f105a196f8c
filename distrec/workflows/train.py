"""`train`: prepare if need be, choose the settings, train here or on Ray, and finish the run."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import yaml

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset, table_folder
from distrec.data.extend import Overlap, extend
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.runs.live import open_run
from distrec.runs.run import FORMAT, Run
from distrec.scoring.metrics import loss_sign
from distrec.settings.compute import Compute
from distrec.settings.request import Request
from distrec.settings.trees import dotted
from distrec.training.job import Job
from distrec.training.loop import Controls
from distrec.training.machine import keep_to_cpu_quota, local_device, memory_of
from distrec.training.memory import check_fits
from distrec.training.status import show
from distrec.training.worker import Worker, work
from distrec.workflows import defaults
from distrec.workflows.continuing import check_fixed, continued
from distrec.workflows.guards import check_same, claimed, fingerprints
from distrec.workflows.prepare import dataset_from, scratch_folder
from distrec.workflows.stopping import on_sigterm


class Room(NamedTuple):
    """The bytes that one worker has, and the fewest workers that a job may get."""

    memory: float
    workers: int = 1


def train(
    source: Any,
    out: storage.Location,
    request: Request,
    preparing: Mapping[str, Any],
    compute: Compute,
    progress: Progress,
    init: storage.Location | None = None,
    overlap: Overlap | None = None,
    callbacks: Sequence[Any] = (),
) -> Run:
    if earlier := open_run(init) if init else None:
        request = continued(earlier, request)
    if overlap not in (None, "add", "same"):
        raise DistrecError(f"overlap cannot be {overlap!r}: it is add or same.")
    if overlap and not earlier:
        raise DistrecError("--overlap says how ratings join those of --init, which is not given.")
    compute.check_workers()
    defaults.check_names(request)
    loggers: Sequence[Any] = ()
    if callbacks:
        from distrec.distributed.callbacks import as_trial, sorted_by_kind

        callbacks, loggers = sorted_by_kind(callbacks)
        if callbacks and not compute.workers:
            raise DistrecError("Ray Train's callbacks are for its workers. Give workers too.")
    with ExitStack() as stack:
        stack.enter_context(on_sigterm())
        run = Run(stack.enter_context(claimed(out, [source, init], "plan.json")))
        room = Room(math.inf) if run.is_finished else _room(compute, progress, stack)
        implied = {} if earlier else defaults.implied_options(request)
        remembered = earlier.manifest.data.reading if earlier else None
        dataset, in_place = stack.enter_context(
            dataset_from(
                source,
                preparing,
                implied,
                progress,
                remembered,
                out=run.folder,
                on_cluster=bool(compute.workers) and not run.is_finished,
            )
        )
        if earlier:
            scratch = stack.enter_context(scratch_folder())
            dataset, in_place = (
                extend(dataset, earlier.dataset, earlier.manifest.learned, overlap, scratch),
                False,
            )
        job = claim(run, dataset, request, room, earlier)
        if run.is_finished:
            run.check_files()
            progress.note(f"{out} already holds this run, finished.")
            return run
        controls = Controls(partial(show, progress))
        stack.callback(progress.clear)
        if loggers:
            as_run = as_trial(loggers, run.folder.name, dotted(job.tree()), controls)
            controls = stack.enter_context(as_run)
        if not in_place:
            dataset = run.dataset if Dataset.is_at(run.data) else dataset.copy_to(run.data)
        complete(job, dataset, run, compute, room, controls, earlier, callbacks)
    _compare_with_baseline(run, progress)
    return run


def complete(
    job: Job,
    dataset: Dataset,
    run: Run,
    compute: Compute,
    room: Room,
    controls: Controls,
    init: Run | None = None,
    callbacks: Sequence[Any] = (),
) -> None:
    """Take a run that is claimed to its end."""
    if not Dataset.is_at(run.data):
        dataset.copy_to(run.data)
    with on_sigterm(controls.stop.set):
        execute(job, dataset, run, compute, room, controls, init, callbacks)
    storage.remove(table_folder(run.data, "items"))


def execute(
    job: Job,
    dataset: Dataset,
    run: Run,
    compute: Compute,
    room: Room,
    controls: Controls,
    init: Run | None = None,
    callbacks: Sequence[Any] = (),
    trial: bool = False,
) -> None:
    """Train a job's members, in this process or on the cluster that it is connected to."""
    task = partial(_with_logs_flushed, partial(work, job, dataset, run, init=init, trial=trial))
    if compute.workers:
        from distrec.distributed.train import train_on_ray

        files = [dataset.folder / MANIFEST, run.plan]
        train_on_ray(task, files, compute, controls, run.folder, callbacks)
    else:
        keep_to_cpu_quota()
        device = local_device(compute.device)
        task(Worker(device, min(room.memory, memory_of(device)), controls))


def _with_logs_flushed(task: Callable[[Worker], None], worker: Worker) -> None:
    try:
        task(worker)
    finally:
        storage.flush()


def _room(compute: Compute, progress: Progress, stack: ExitStack) -> Room:
    """Connect to the cluster, if there is to be one, and refuse the impossible before any work."""
    if not compute.workers:
        return Room(memory_of(local_device(compute.device)))
    from distrec.distributed.cluster import connected
    from distrec.distributed.placement import place, worker_memory

    stack.enter_context(connected())
    fewest = place(compute, 1, progress.note)._replace(workers=compute.workers[0])
    return Room(worker_memory(fewest), fewest.workers)


def claim(run: Run, dataset: Dataset, request: Request, room: Room, earlier: Run | None) -> Job:
    """The job to run. A folder that has one already must be for the same data and settings."""
    choose = partial(defaults.choose_job, dataset=dataset, memory=room.memory, workers=room.workers)
    identity = fingerprints(dataset) | {"init": earlier and earlier.manifest.data.fingerprint}
    job = choose(request)
    if earlier:
        check_fixed(earlier, job)
    if run.plan.exists():
        stored = storage.read_manifest(run.plan, FORMAT)
        check_same(run.folder, stored["identity"], identity)
        before = choose(Request.of(stored["job"]))
        if Request.of(stored["request"]) == request:  # defaults may differ on another machine
            check_fits(before, dataset, *room)
            return before
        if storage.contents(run.folder / "members") or run.is_finished:
            check_same(run.folder, before.tree(), job.tree())
    check_fits(job, dataset, *room)
    plan = {"format": FORMAT, "identity": identity, "request": request.tree(), "job": job.tree()}
    storage.write_json(run.plan, plan)
    storage.write_text(
        run.job, yaml.safe_dump(job.tree(), sort_keys=False, default_flow_style=None)
    )
    return job


def _compare_with_baseline(run: Run, progress: Progress) -> None:
    manifest = run.manifest
    explicit = manifest.data.feedback == "explicit"
    baseline = "the bias baseline" if explicit else "popularity"
    if not manifest.validation:
        progress.note("There was nothing to validate on, so the last epoch was kept.")
    for metric in list(manifest.validation)[:1]:
        plain, sign = manifest.baseline[metric], loss_sign(metric)
        for name, member in manifest.main.items():
            figure = member.validation.get(metric)
            if figure is not None and sign * figure >= sign * plain:
                progress.note(
                    f"{name} does not beat {baseline}: its validation {metric.upper()} is "
                    f"{figure:.4f}, against {plain:.4f}."
                )
