"""`train`: prepare if need be, choose the settings, train here or on Ray, and finish the run."""

import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import yaml
from upath import UPath

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset, table_folder
from distrec.data.extend import extend
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.runs.run import FORMAT, Run
from distrec.scoring.metrics import loss_sign
from distrec.settings.compute import Compute
from distrec.settings.request import Request
from distrec.training.finish import finish_run
from distrec.training.job import Job
from distrec.training.loop import Controls
from distrec.training.memory import check_fits, memory_of
from distrec.training.status import show
from distrec.training.worker import Worker, local_device, work
from distrec.workflows import defaults
from distrec.workflows.prepare import dataset_from
from distrec.workflows.resume import check_free, check_same, fingerprints

_INIT_EPOCHS = 0.22  # going on from a run takes this share of its epochs,
_INIT_RATE = 0.5  # at this share of its rate


def train(
    source: Any,
    out: storage.Location,
    request: Request,
    preparing: Mapping[str, Any],
    compute: Compute,
    progress: Progress,
    init: storage.Location | None = None,
) -> Run:
    run, earlier = Run(storage.locate(out)), Run(storage.locate(init)) if init else None
    check_free(run.folder, run.plan)
    if earlier:
        request = _continued(earlier, request)
    defaults.check_names(request)
    with ExitStack() as stack:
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
            scratch = UPath(stack.enter_context(tempfile.TemporaryDirectory(prefix="distrec-")))
            dataset, in_place = (
                extend(dataset, earlier.dataset, earlier.manifest.learned, None, scratch),
                False,
            )
        job = claim(run, dataset, request, compute, earlier)
        if run.is_finished:
            progress.note(f"{out} already holds this run, finished.")
            return run
        if not Dataset.is_at(run.data):
            dataset.copy_to(run.data)
        controls = Controls(partial(show, progress))
        stack.callback(progress.clear)
        with stopping_on_sigterm(controls):
            execute(job, dataset if in_place else run.dataset, run, compute, controls, earlier)
    storage.remove(table_folder(run.data, "items"))
    finish_run(run, list(job.members), job.tree(), job.finish)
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


@contextmanager
def stopping_on_sigterm(controls: Controls) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: controls.stop.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def claim(
    run: Run, dataset: Dataset, request: Request, compute: Compute, earlier: Run | None
) -> Job:
    """The job to run. A folder that has one already must be for the same data and settings."""
    choose = partial(defaults.choose_job, dataset=dataset, memory=memory_here(compute))
    identity = fingerprints(dataset) | {"init": earlier and earlier.manifest.data.fingerprint}
    job = choose(request)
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


def _continued(earlier: Run, request: Request) -> Request:
    """The earlier run's settings with a shorter, gentler schedule, under the user's own."""
    job = earlier.manifest.job
    if "runs" in job:
        raise DistrecError(
            f"{earlier.folder} is a blend of runs. Go on from each, then blend them."
        )
    if request.blend:
        return request
    members = []
    for member in job.get("blend", [job]):
        train, name = member["train"], member["model"]["name"]
        if request.model.get("name", name) != name:
            raise DistrecError(
                f"{earlier.folder} holds {name}, and --init goes on with that model."
            )
        shorter = {}
        if not storage.read_manifest(earlier.plan, FORMAT)["identity"]["init"]:
            epochs = max(round(train["epochs"] * _INIT_EPOCHS), min(train["epochs"], 3))
            shorter = {"epochs": epochs, "lr": train["lr"] * _INIT_RATE, "schedule": "one-cycle"}
        members.append({"model": member["model"], "train": train | shorter})
    return Request.of(
        {"blend": members, "finish": job["finish"] | {"refit": False}}, request.tree()
    )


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
