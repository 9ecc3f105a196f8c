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
from distrec.data.dataset import Dataset, table_folder
from distrec.data.extend import extend
from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.errors import DistrecError
from distrec.inference.finish import finish_run
from distrec.inference.metrics import loss_sign
from distrec.inference.run import FORMAT, INTEREST, Run
from distrec.models.group import Group
from distrec.progress import Progress
from distrec.settings.compute import Compute
from distrec.settings.job import Job
from distrec.settings.request import Request
from distrec.settings.trees import merge
from distrec.training.loop import Controls
from distrec.training.plan import Plan
from distrec.training.sizing import check_fits, memory_of, needs_of
from distrec.training.status import show
from distrec.training.worker import local_device, work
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
            learned = Split(earlier.manifest.learned)
            dataset, in_place = extend(dataset, earlier.dataset, learned, scratch), False
        job = claim(run, dataset, request, compute, earlier)
        if run.is_finished:
            progress.note(f"{out} already holds this run, finished.")
            return run
        if not Dataset.is_at(run.data):
            dataset.copy_to(run.data)
        members = defaults.named_members(job, dataset)
        plan = Plan(run, dataset if in_place else run.dataset, members, job.finish.refit, earlier)
        controls = Controls(partial(show, progress))
        stack.callback(progress.clear)
        with stopping_on_sigterm(controls):
            execute(plan, compute, controls)
    storage.remove(table_folder(run.data, "items"))
    finish_run(run, list(members), job.as_request(), job.finish)
    _compare_with_baseline(run, progress)
    return run


def execute(plan: Plan, compute: Compute, controls: Controls) -> None:
    """Train a plan's members, in this process or on the cluster that it is connected to."""
    for member in plan.members.values():
        for table in needs_of(member, plan.dataset).tables:
            plan.dataset.table(table)  # item rows are made on first need, once
    if compute.workers:
        from distrec.distributed.train import train_on_ray

        train_on_ray(plan, compute, controls)
    else:
        work(plan, Feed(plan.dataset), Group(), local_device(compute.device), controls)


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
    job = defaults.choose_job(request, dataset, compute.device)
    identity = fingerprints(dataset) | {
        "init": earlier.manifest.data.fingerprint if earlier else None
    }
    if run.plan.exists():
        stored = storage.read_manifest(run.plan, FORMAT)
        check_same(run.folder, stored["identity"], identity)
        if stored["request"] == request:  # defaults may differ on another machine
            return Job.model_validate(stored["job"])
        if storage.contents(run.folder / "members") or run.is_finished:
            check_same(run.folder, Job.model_validate(stored["job"]).as_request(), job.as_request())
    if not compute.workers:
        for member in job.blend:
            check_fits(member, dataset, memory_of(local_device(compute.device)))
    plan = {
        "format": FORMAT,
        "identity": identity,
        "request": request,
        "job": job.model_dump(mode="json"),
    }
    storage.write_json(run.plan, plan)
    storage.write_text(
        run.job, yaml.safe_dump(job.as_request(), sort_keys=False, default_flow_style=None)
    )
    return job


def _continued(earlier: Run, request: Request) -> Request:
    """The earlier run's settings with a shorter, gentler schedule, under the user's own."""
    job = earlier.manifest.job
    if "runs" in job:
        raise DistrecError(
            f"{earlier.folder} is a blend of runs. Go on from each, then blend them."
        )
    if "blend" in request:
        return request
    members = []
    for member in job.get("blend", [job]):
        train, name = member["train"], member["model"]["name"]
        if request.get("model", {}).get("name", name) != name:
            raise DistrecError(
                f"{earlier.folder} holds {name}, and --init goes on with that model."
            )
        shorter = {}
        if not storage.read_manifest(earlier.plan, FORMAT)["identity"]["init"]:
            epochs = max(round(train["epochs"] * _INIT_EPOCHS), min(train["epochs"], 3))
            shorter = {"epochs": epochs, "lr": train["lr"] * _INIT_RATE, "schedule": "one-cycle"}
        members.append({"model": member["model"], "train": train | shorter})
    return merge({"blend": members, "finish": job["finish"] | {"refit": False}}, request)


def _compare_with_baseline(run: Run, progress: Progress) -> None:
    manifest = run.manifest
    explicit = manifest.data.feedback == "explicit"
    baseline = "the bias baseline" if explicit else "popularity"
    if not manifest.validation:
        progress.note("There was nothing to validate on, so the last epoch was kept.")
    for metric in list(manifest.validation)[:1]:
        plain, sign = manifest.baseline[metric], loss_sign(metric)
        for name, member in manifest.members.items():
            figure = member.validation.get(metric)
            if name != INTEREST and figure is not None and sign * figure >= sign * plain:
                progress.note(
                    f"{name} does not beat {baseline}: its validation {metric.upper()} is "
                    f"{figure:.4f}, against {plain:.4f}."
                )
