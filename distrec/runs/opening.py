"""A run's scorers and baselines, from its folder into memory."""

from typing import Literal

from torch import nn
from upath import UPath

from distrec import storage
from distrec.errors import DistrecError
from distrec.models.baseline import Baseline
from distrec.models.registry import find_model
from distrec.models.scorer import DotProduct, Scorer, restored
from distrec.parallel.group import ALONE, Group
from distrec.runs import migration
from distrec.runs.run import MemberSummary, Run
from distrec.runs.tensors import load_tree
from distrec.scoring.blend import Blend


def load_blend(run: Run, group: Group) -> Blend:
    members = run.manifest.members
    return Blend(
        run.known_data,
        [load_scorer(run.member(n).scorer, summary, group) for n, summary in members.items()],
        [summary.reads for summary in members.values()],
        run.manifest.weights,
        load_baseline(run, "final"),
        group=group,
    )


def load_baseline(run: Run, stage: Literal["validation", "final"]) -> Baseline:
    with storage.reading(run.baselines):
        return restored(Baseline, load_tree(run.baselines)[stage])


def load_scorer(file: UPath, summary: MemberSummary, group: Group) -> Scorer:
    try:
        kind = find_model(summary.model["name"])
    except DistrecError as error:
        raise DistrecError(f"{file.parent} cannot be opened. {error}") from None
    state = load_tree(file, group if kind.sharded else ALONE)
    if state.keys() == {"users", "scorer"}:
        return DotProduct(**migration.sampled_vectors(state))
    scorer = kind.load_scorer(kind.Settings.parse(summary.model, "model."), state)
    return scorer.eval() if isinstance(scorer, nn.Module) else scorer
