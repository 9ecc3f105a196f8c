"""Turn trained members into a run: fit their weights and write the manifest."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.data.shards import read_parquet
from distrec.inference.blending import Panel, fit_ratings
from distrec.inference.ensemble import Weights
from distrec.inference.run import INTEREST, MANIFEST, Run, RunManifest
from distrec.inference.tensors import load_tree


def finish_run(
    run: Run, dataset: Dataset, members: list[str], job: dict[str, Any], calibrate: bool
) -> None:
    data, baseline = dataset.manifest, load_tree(run.baselines)["validation"]
    summaries = {name: run.member(name).read_summary() for name in members}
    panels = [load_tree(run.member(name).panel) for name in members]
    panel = Panel(dataset, baseline, panels[0]["users"].numpy(), [p["scorer"] for p in panels])
    alone = [Weights(rating=[], ranking=row) for row in np.eye(len(members)).tolist()]
    popularity = panel.nothing.model_copy(update={"popularity": 1.0})
    if data.feedback == "explicit":
        raters = [name for name in members if name != INTEREST]
        predictions = [read_parquet(run.member(name).predictions) for name in raters]
        bounds = data.lowest, data.highest
        rating, validation, plain = fit_ratings(predictions, baseline, bounds, calibrate)
        rating += [0.0] * (len(members) - len(raters))
        stars = Weights(rating=[], ranking=rating, item_bias=1 - sum(rating))
        interest = alone[len(raters) :]
        start = [1.0, *[0.0] * len(interest), 0.5]
        weights = panel.mixture([*interest, popularity, stars], start)
        weights = weights.model_copy(update={"rating": rating})
    else:
        weights = alone[0]
        if calibrate or len(members) > 1:
            weights = panel.mixture([*alone, popularity], [*[1.0] * len(members), 0.0])
        weights = weights.model_copy(update={"rating": [0.0] * len(members)})
        names = list(summaries[members[0]].validation) or ["ndcg@10"]
        validation, plain = panel.figures(weights, names), panel.figures(popularity, names)
    manifest = RunManifest(
        job=job,
        data=data,
        members=summaries,
        weights=weights,
        validation=validation,
        baseline=plain,
        versions={"python": platform.python_version()}
        | {name: _version(name) for name in ("distrec", "torch", "numpy", "numba")},
    )
    storage.write_json(run.folder / MANIFEST, manifest.model_dump())


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # run from a checkout, as under `ray job submit`
        return "not installed"
