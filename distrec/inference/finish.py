"""Turn trained members into a run: fit their weights and write the manifest."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

from distrec import storage
from distrec.data.shards import read_parquet
from distrec.inference.ensemble import Weights
from distrec.inference.metrics import Figures
from distrec.inference.ranking_fit import RankingFit
from distrec.inference.rating_fit import RatingFit
from distrec.inference.run import INTEREST, MANIFEST, Run, RunManifest
from distrec.inference.tensors import load_tree
from distrec.settings.job import Finish
from distrec.version import __version__


def finish_run(run: Run, members: list[str], job: dict[str, Any], finish: Finish) -> None:
    dataset, baseline = run.dataset, load_tree(run.baselines)["validation"]
    summaries = {name: run.member(name).read_summary() for name in members}
    panels = [load_tree(run.member(name).panel) for name in members]
    panel = RankingFit(dataset, baseline, panels[0]["users"].numpy(), [p["scorer"] for p in panels])
    if dataset.manifest.feedback == "explicit":
        files = [run.member(name).predictions for name in members if name != INTEREST]
        fit = RatingFit(list(map(read_parquet, files)), baseline, dataset)
        weights, validation, plain = _for_ratings(fit, panel, finish)
    else:
        names = list(summaries[members[0]].validation) or ["ndcg@10"]
        weights = panel.members[0]
        if finish.calibrate and not panel.relevant.counts.any():
            weights = panel.guess()
        elif finish.calibrate or len(members) > 1:
            weights = panel.mixture(
                [*panel.members, panel.popularity], [*[1.0] * len(members), 0.0]
            )
        validation, plain = panel.figures(weights, names), panel.figures(panel.popularity, names)
    manifest = RunManifest(
        job=job,
        data=dataset.manifest,
        members=summaries,
        weights=weights,
        validation=validation,
        baseline=plain,
        versions={"python": platform.python_version(), "distrec": __version__}
        | {name: metadata.version(name) for name in ("torch", "numpy", "numba")},
    )
    storage.write_json(run.folder / MANIFEST, manifest.model_dump())


def _for_ratings(
    fit: RatingFit, panel: RankingFit, finish: Finish
) -> tuple[Weights, Figures, Figures]:
    """The weights, then the validation figures of the run and of the baseline."""
    raters = fit.offers.shape[1]
    offers, rating, timed = fit.offers, np.full(raters, 1 / raters), []
    if len(offers) and (finish.calibrate or raters > 1):
        rating = fit.weights(offers)
    shown, interest = rating, panel.members[raters:]
    if len(offers) and finish.times and fit.dataset.manifest.first_time is not None:
        shown = fit.weights(offers := fit.with_moods())
        timed = np.insert(shown, [raters] * len(interest), 0).tolist()
    each = [*rating.tolist(), *[0.0] * len(interest)]
    stars = Weights(ranking=each, item_bias=1 - sum(each))
    # Popularity leads until validation shows that who rates what is the better guide.
    starts = [[0.0, 1.0, 0.25], [1.0, 0.0, 0.5]] if interest else [[1.0, 0.5]]
    ranking = panel.mixture([*interest, panel.popularity, stars], *starts)
    weights = ranking.model_copy(update={"rating": each, "timed": timed})
    return weights, fit.figures(offers, shown), fit.figures(offers, 0 * shown)
