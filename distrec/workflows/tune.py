"""`tune`: run a sweep's trials on Ray Tune, rank them, and finish the winner as a run."""

import csv
import io
from collections.abc import Mapping
from functools import partial
from typing import Any

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset
from distrec.distributed.cluster import check_visible, connected, on_a_node, with_plugins
from distrec.distributed.placement import Placement, capacity, place
from distrec.distributed.tune import run_trials
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.runs.sweep import FORMAT, Sweep
from distrec.scoring.metrics import default_metric
from distrec.scoring.sample import can_validate_ranking
from distrec.settings.compute import Compute
from distrec.settings.request import Request, read_job_file
from distrec.settings.sweep import Axis, Search, check_factors, parse_space
from distrec.settings.trees import dotted, merge, nested
from distrec.workflows import defaults
from distrec.workflows.guards import check_same, claimed, fingerprints
from distrec.workflows.prepare import dataset_from
from distrec.workflows.search import Proposer
from distrec.workflows.stopping import on_sigterm
from distrec.workflows.train import memory_here
from distrec.workflows.trials import Trials

_STOPPING = {"asha", "grace", "reduction"}  # like its limits, these may change as a sweep goes on


def tune(
    source: Any,
    out: storage.Location,
    file: storage.Location,
    settings: Mapping[str, Any],
    preparing: Mapping[str, Any],
    compute: Compute,
    progress: Progress,
) -> Sweep:
    request, space, search = _read(file, settings)
    implied = defaults.implied_options(request)
    compute = compute.model_copy(update={"cpus_per_worker": compute.cpus_per_worker or search.cpus})
    with on_sigterm(), claimed(out, [source], "sweep.json") as folder, connected():
        sweep = Sweep(folder)
        each, room = _room(compute, search, progress)
        with dataset_from(source, preparing, implied, progress) as (dataset, in_place):
            untuned = defaults.choose_job(request, dataset, memory_here(compute), single=True)
            check_factors(space, dotted(untuned.tree()))
            request = Request.of({"model.name": next(iter(untuned.main))}, request.tree())
            _describe(sweep, dataset, request, space, search)
            if not in_place and not Dataset.is_at(sweep.data):
                dataset.copy_to(sweep.data)
        dataset = dataset if in_place else Dataset(sweep.data)
        check_visible(dataset.folder / MANIFEST, sweep.description)
        proposer = Proposer(sweep, space, search, dotted(untuned.tree()), progress)
        trials = Trials(sweep, dataset, request, compute, search.keep)
        if proposer.has_more:
            run_trials(proposer, with_plugins(trials.run), search, each, search.concurrency or room)
        _finish(sweep, trials, each, progress)
    return sweep


def _read(
    file: storage.Location, settings: Mapping[str, Any]
) -> tuple[Request, dict[str, Axis], Search]:
    content = read_job_file(file)
    space = content.pop("space", None)
    request = merge(content, nested(settings))
    search = Search.parse(asked := request.pop("search", {}), "search.")
    search.check_used(asked, "search.")
    axes = parse_space(space, search)
    if "blend" in request:
        raise DistrecError("A sweep tunes one model. Tune each member, then blend the winners.")
    for key, axis in axes.items():
        for value in axis.choice or [None]:
            defaults.check_names(Request.of(request, {key: value}))
    # The winner is left as it was ranked.
    metric = {"train.metric": search.metric} if search.metric else {}
    return Request.of({"finish.calibrate": False}, request, metric), axes, search


def _room(compute: Compute, search: Search, progress: Progress) -> tuple[Placement, int]:
    """What Tune reserves for a trial, and how many trials the cluster can hold."""
    one = place(compute, 1 if compute.workers else search.gpus, progress.note)
    return (Placement(1, 0, 0) if compute.workers else one), capacity(one)


def _describe(
    sweep: Sweep, dataset: Dataset, request: Request, space: dict[str, Axis], search: Search
) -> None:
    """Write what the sweep is, or check it against what is there."""
    ranks = dataset.manifest.feedback == "implicit"
    description = {
        "format": FORMAT,
        "metric": request.train.get("metric") or default_metric(ranks),
        **fingerprints(dataset),
        "job": request.tree(),
        "space": {
            key: axis.model_dump(mode="json", exclude_none=True) for key, axis in space.items()
        },
        "search": search.model_dump(include={"algorithm", "seed", *_STOPPING}),
    }
    judged = can_validate_ranking(dataset).any() if ranks else dataset.manifest.valid
    if not (judged or search.keep):
        raise DistrecError(
            "No user has both train and validation ratings, so trials cannot be ranked. Prepare "
            "the data with --valid, or pass --set search.keep=true and compare the runs yourself."
        )
    if sweep.description.exists():
        stopping = {"search": search.model_dump(include=_STOPPING)}
        check_same(sweep.folder, merge(sweep.describe(), stopping, {"format": FORMAT}), description)
    storage.write_json(sweep.description, description)


def _finish(sweep: Sweep, trials: Trials, each: Placement, progress: Progress) -> None:
    rows, text = sweep.rows(), io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    storage.write_text(sweep.leaderboard, text.getvalue())
    if (winner := sweep.leader()) is None:
        problem = next((trial.problem for trial in sweep.trials() if trial.problem), "")
        raise DistrecError(f"No trial finished. See {sweep.leaderboard}. {problem}")
    best = sweep.best
    before = storage.read_manifest(best.plan, FORMAT)["job"] if best.plan.exists() else None
    if before and defaults.choose_job(Request.of(before), trials.dataset, 0) != trials.job(winner):
        # More trials have found a better winner. The earlier one is kept.
        count = len(list(sweep.folder.glob("earlier-best-*")))
        earlier = sweep.folder / f"earlier-best-{count + 1}"
        best.folder.fs.mv(best.folder.path, earlier.path, recursive=True)
    progress.note(f"Finishing trial {winner.number} as {best.folder}.")
    # The driver's own node may be too small, or have no GPU.
    on_a_node(with_plugins(partial(trials.finish, winner, best)), each)
    storage.copy(best.job, sweep.best_job)
