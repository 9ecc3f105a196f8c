"""Turn trained members into a run: fit their weights and write the manifest."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from distrec.data.shards import read_parquet
from distrec.parallel.group import ALONE, Group
from distrec.runs.opening import load_baseline, load_scorer
from distrec.runs.run import MANIFEST, Run, RunManifest
from distrec.scoring.metrics import Metrics
from distrec.scoring.weights import Weights
from distrec.settings.job import Finish
from distrec.training.ranking_fit import RankingFit
from distrec.training.rating_fit import RatingFit
from distrec.version import __version__


def finish_run(
    run: Run, members: list[str], job: dict[str, Any], finish: Finish, group: Group = ALONE
) -> None:
    """Members that predict ratings come first. Every worker calls this."""
    summaries = {name: run.read_summary(name) for name in members}
    learned = max(summary.learned for summary in summaries.values())
    dataset, baseline = Dataset(run.data, learned < Split.TEST), load_baseline(run, "validation")
    scorers = [load_scorer(run.member(n).validated_scorer, s, group) for n, s in summaries.items()]
    lists = RankingFit(dataset, baseline, scorers, group)
    if files := [run.member(n).predictions for n, each in summaries.items() if not each.ranks]:
        weights, validation, plain = group.once(
            lambda: _rating_weights(
                RatingFit(list(map(read_parquet, files)), baseline, dataset), len(members), finish
            )
        )
        weights = _with_ranking(weights, lists, len(files))
    else:
        names = list(summaries[members[0]].validation) or ["ndcg@10"]
        weights = lists.members[0]
        if finish.calibrate and not lists.relevant.counts.any():
            weights = lists.guess()
        elif finish.calibrate or len(members) > 1:
            weights = lists.mixture(
                [*lists.members, lists.popularity], [*[1.0] * len(members), 0.0]
            )
        validation, plain = lists.metrics(weights, names), lists.metrics(lists.popularity, names)
    manifest = RunManifest(
        job=job,
        data=run.dataset.manifest,
        members=summaries,
        weights=weights,
        validation=validation,
        baseline=plain,
        versions={"python": platform.python_version(), "distrec": __version__}
        | {name: metadata.version(name) for name in ("torch", "numpy", "numba")},
    )
    group.once(lambda: storage.write_json(run.folder / MANIFEST, manifest.model_dump()))


def _rating_weights(
    fit: RatingFit, members: int, finish: Finish
) -> tuple[Weights, Metrics, Metrics]:
    """Weights that rank by stars alone, then the validation metrics of the run and the baseline."""
    raters = fit.offers.shape[1]
    offers, rating, timed = fit.offers, np.full(raters, 1 / raters), []
    if len(offers) and (finish.calibrate or raters > 1):
        rating = fit.weights(offers)
    shown = rating
    if len(offers) and finish.times and fit.dataset.manifest.first_time is not None:
        shown = fit.weights(offers := fit.with_residuals())
        timed = np.insert(shown, [raters] * (members - raters), 0).tolist()
    each = [*rating.tolist(), *[0.0] * (members - raters)]
    weights = Weights(rating=each, timed=timed, ranking=each, item_bias=1 - sum(each))
    return weights, fit.metrics(offers, shown), fit.metrics(offers, 0 * shown)


def _with_ranking(stars: Weights, lists: RankingFit, raters: int) -> Weights:
    rankers = lists.members[raters:]
    # Popularity leads until validation shows that who rates what is the better guide.
    starts = [[0.0, 1.0, 0.25], [1.0, 0.0, 0.5]] if rankers else [[1.0, 0.5]]
    ranking = lists.mixture([*rankers, lists.popularity, stars], *starts)
    return ranking.model_copy(update={"rating": stars.rating, "timed": stars.timed})
