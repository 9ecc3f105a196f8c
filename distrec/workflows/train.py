"""`train`: prepare if need be, choose the settings, train here or on Ray, and finish the run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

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
from distrec.training.job import Job
from distrec.training.loop import Controls
from distrec.training.machine import local_device, memory_of
from distrec.training.memory import check_fits
from distrec.training.status import show
from distrec.training.worker import Worker, work
from distrec.workflows import defaults
from distrec.workflows.continuing import check_fixed, continued
from distrec.workflows.guards import check_same, claimed, fingerprints
from distrec.workflows.prepare import dataset_from, scratch_folder
from distrec.workflows.stopping import on_sigterm


def train(
    source: Any,
    out: storage.Location,
    request: Request,
    preparing: Mapping[str, Any],
    compute: Compute,
    progress: Progress,
    init: storage.Location | None = None,
    overlap: Overlap | None = None,
) -> Run:
    if earlier := open_run(init) if init else None:
        request = continued(earlier, request)
    if overlap not in (None, "add", "same"):
        raise DistrecError(f"overlap cannot be {overlap!r}: it is add or same.")
    if overlap and not earlier:
        raise DistrecError("--overlap says how ratings join those of --init, which is not given.")
    compute.check_workers()
    defaults.check_names(request)
    with ExitStack() as stack:
        stack.enter_context(on_sigterm())
        run = Run(stack.enter_context(claimed(out, [source, init], "plan.json")))
        if compute.workers:
            from distrec.distributed.cluster import connected
            from distrec.distributed.placement import place

            stack.enter_context(connected())
            place(compute, 1, progress.note)  # refuse the impossible before any work
        else:
            local_device(compute.device)
        implied = {} if earlier else defaults.implied_options(request)
        remembered = earlier.manifest.data.reading if earlier else None
        dataset, in_place = stack.enter_context(
            dataset_from(source, preparing, implied, progress, remembered)
        )
        if earlier:
            scratch = stack.enter_context(scratch_folder())
            dataset, in_place = (
                extend(dataset, earlier.dataset, earlier.manifest.learned, overlap, scratch),
                False,
            )
        job = claim(run, dataset, request, compute, earlier)
        if run.is_finished:
            run.check_files()
            progress.note(f"{out} already holds this run, finished.")
            return run
        if not Dataset.is_at(run.data):
            dataset.copy_to(run.data)
        controls = Controls(partial(show, progress))
        stack.callback(progress.clear)
        with on_sigterm(controls.stop.set):
            execute(job, dataset if in_place else run.dataset, run, compute, controls, earlier)
        storage.remove(table_folder(run.data, "items"))
    _compare_with_baseline(run, progress)
    return run


def execute(
    job: Job,
    dataset: Dataset,
    run: Run,
    compute: Compute,
    controls: Controls,
    init: Run | None = None,
    trial: bool = False,
) -> None:
    """Train a job's members, in this process or on the cluster that it is connected to."""
    if any(member.kind.reads_item_rows(member.model) for member in job.members.values()):
        dataset.table("items")  # they are made on first need, once
    task = partial(work, job, dataset, run, init=init, trial=trial)
    if compute.workers:
        from distrec.distributed.train import train_on_ray

        train_on_ray(task, [dataset.folder / MANIFEST, run.plan], compute, controls)
    else:
        device = local_device(compute.device)
        task(Worker(device, memory_of(device), controls))


def memory_here(compute: Compute) -> int:
    """This machine's memory, or its GPU's if that may be used and has less."""
    devices = {"cpu", "cpu" if compute.device == "cpu" else "auto"}
    return min(memory_of(local_device(each)) for each in devices)


def claim(
    run: Run, dataset: Dataset, request: Request, compute: Compute, earlier: Run | None
) -> Job:
    """The job to run. A folder that has one already must be for the same data and settings."""
    choose = partial(defaults.choose_job, dataset=dataset, memory=memory_here(compute))
    identity = fingerprints(dataset) | {"init": earlier and earlier.manifest.data.fingerprint}
    job = choose(request)
    if earlier:
        check_fixed(earlier, job)
    if run.plan.exists():
        stored = storage.read_manifest(run.plan, FORMAT)
        check_same(run.folder, stored["identity"], identity)
        before = choose(Request.of(stored["job"]))
        if Request.of(stored["request"]) == request:  # defaults may differ on another machine
            return before
        if storage.contents(run.folder / "members") or run.is_finished:
            check_same(run.folder, before.tree(), job.tree())
    if not compute.workers:
        check_fits(job, dataset, memory_of(local_device(compute.device)))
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
