"""`tune`: run a sweep's trials on Ray Tune, rank them, and finish the winner as a run."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset
from distrec.distributed.cluster import check_visible, connected, on_a_node, with_plugins
from distrec.distributed.placement import Placement, place, worker_memory
from distrec.distributed.search import SweepSearcher
from distrec.distributed.space import Space
from distrec.distributed.tune import Own, run_trials
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.runs.sweep import FORMAT, Ledger, Sweep, Trial
from distrec.scoring.metrics import default_metric
from distrec.scoring.sample import can_validate_ranking
from distrec.settings.compute import Compute
from distrec.settings.request import Request, read_job_file
from distrec.settings.sweep import Search, check_factors, parse_space
from distrec.settings.trees import dotted, merge, nested
from distrec.workflows import defaults
from distrec.workflows.guards import check_same, claimed, fingerprints
from distrec.workflows.prepare import dataset_from
from distrec.workflows.stopping import on_sigterm
from distrec.workflows.train import Room
from distrec.workflows.trials import Trials

if TYPE_CHECKING:
    import pandas as pd

    from distrec.serving.recommender import Recommender

_STOPPING = {"asha", "grace", "reduction"}  # like its limits, these may change as a sweep goes on


class Tuned(NamedTuple):
    leaderboard: "pd.DataFrame"
    best: "Recommender"


def tune(
    source: Any,
    out: storage.Location,
    file: storage.Location | None,
    settings: Mapping[str, Any],
    preparing: Mapping[str, Any],
    compute: Compute,
    progress: Progress,
    given_space: Mapping[str, Any] | None = None,
    own: Own = Own(),  # noqa: B008
) -> Sweep:
    request, axes, crossed, search = _read(file, settings, given_space)
    own.check()
    implied = defaults.implied_options(request)
    compute = compute.model_copy(update={"cpus_per_worker": compute.cpus_per_worker or search.cpus})
    with on_sigterm(), claimed(out, [source], "sweep.json") as folder, connected():
        sweep, fewest = Sweep(folder), compute.workers[0] if compute.workers else 1
        each = place(compute, 1 if compute.workers else search.gpus, progress.note)
        room = Room(worker_memory(each._replace(workers=fewest)), fewest)
        compute = compute.model_copy(update={"device": "cuda" if each.gpus else "cpu"})
        given = dataset_from(source, preparing, implied, progress, out=folder, on_cluster=True)
        with given as (dataset, in_place):
            untuned = defaults.choose_job(request, dataset, *room, single=True)
            check_factors(axes, values := dotted(untuned.tree()))
            space = Space(axes, crossed, {key: values.get(key, {}) for key in axes})
            request = Request.of({"model.name": next(iter(untuned.main))}, request.tree())
            _describe(sweep, dataset, request, space, search)
            if not in_place and not Dataset.is_at(sweep.data):
                dataset.copy_to(sweep.data)
        dataset = dataset if in_place else Dataset(sweep.data)
        check_visible(dataset.folder / MANIFEST, sweep.description)
        searcher = SweepSearcher(Ledger(sweep), space, search, own.search_alg)
        trials = Trials(sweep, dataset, request, compute, room, search.keep)
        if searcher.remaining:
            ended = partial(_ended, searcher, progress)
            run_trials(searcher, with_plugins(trials.run), each, compute, own, ended)
        _finish(sweep, trials, each, progress)
    return sweep


def _read(
    file: storage.Location | None, settings: Mapping[str, Any], space: Mapping[str, Any] | None
) -> tuple[Request, dict[str, Any], list[str], Search]:
    content = read_job_file(file) if file else {}
    filed = content.pop("space", None)
    request = merge(content, nested(settings))
    search = Search.parse(asked := request.pop("search", {}), "search.")
    search.check_used(asked, "search.")
    axes, crossed = parse_space(filed if space is None else space, search)
    if "blend" in request:
        raise DistrecError("A sweep tunes one model. Tune each member, then blend the winners.")
    for key, axis in axes.items():
        for value in getattr(axis, "choice", None) or getattr(axis, "categories", [None]):
            defaults.check_names(Request.of(request, {key: value}))
    # The winner is left as it was ranked.
    metric = {"train.metric": search.metric} if search.metric else {}
    return Request.of({"finish.calibrate": False}, request, metric), axes, crossed, search


def _describe(
    sweep: Sweep, dataset: Dataset, request: Request, space: Space, search: Search
) -> None:
    """Write what the sweep is, or check it against what is there."""
    ranks = dataset.manifest.feedback == "implicit"
    description = {
        "format": FORMAT,
        "metric": request.train.get("metric") or default_metric(ranks),
        **fingerprints(dataset),
        "job": request.tree(),
        "space": space.describe(),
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


def _ended(searcher: SweepSearcher, progress: Progress, trial: Trial) -> None:
    searcher.ledger.drop_checkpoints(trial)
    figure = "" if trial.score is None else f", {searcher.metric} {trial.score:.4f}"
    status = "was cut short" if trial.status == "running" else trial.status
    progress.note(
        f"Trial {trial.number} ({searcher.limit} in all) {status} after {trial.epochs} "
        f"epoch(s){figure}. {trial.problem}".strip()
    )


def _finish(sweep: Sweep, trials: Trials, each: Placement, progress: Progress) -> None:
    storage.flush()
    sweep.write_leaderboard()
    ranked = sweep.ranked()
    if cut := next((t for t in ranked if t.status == "running" and t.problem), None):
        raise DistrecError(f"Trial {cut.number}: {cut.problem}. Repeat the command to resume it.")
    if (winner := sweep.leader(ranked)) is None:
        problem = next((trial.problem for trial in ranked if trial.problem), "")
        raise DistrecError(f"No trial finished. See {sweep.leaderboard}. {problem}")
    best = sweep.best
    before = storage.read_manifest(best.plan, FORMAT)["job"] if best.plan.exists() else None
    if before and defaults.choose_job(Request.of(before), trials.dataset, 0) != trials.job(winner):
        # More trials have found a better winner. The earlier one is kept.
        count = len(list(sweep.folder.glob("earlier-best-*")))
        earlier = sweep.folder / f"earlier-best-{count + 1}"
        best.folder.fs.mv(best.folder.path, earlier.path, recursive=True)
    if not best.is_finished:
        progress.note(f"Finishing trial {winner.number} as {best.folder}.")
        finish = with_plugins(partial(trials.finish, winner, best))
        finish() if trials.compute.workers else on_a_node(finish, each.cpus, each.gpus)
    storage.copy(best.job, sweep.best_job)
