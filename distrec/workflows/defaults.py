"""From what the user asked for, and the data's statistics, to a job with every setting."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.models.base import DatasetStatistics
from distrec.models.ease.model import EXACT_ITEMS
from distrec.models.registry import all_models, find_model
from distrec.settings.base import unknown
from distrec.settings.job import Finish, Train
from distrec.settings.request import MemberRequest, Request
from distrec.settings.trees import merge
from distrec.training.job import Job, Member
from distrec.training.memory import needed_bytes
from distrec.training.schedule import put_back_epochs

_ROOMY = 0.6  # the share of a worker's memory that default settings may take


def default_models(data: DatasetStatistics) -> list[str]:
    """What to train, and blend if there are several, when the user names no model."""
    if not data.implicit:
        return ["deepae"]
    if data.words:
        return ["cidl"]
    return ["deepae", "ease" if data.items <= EXACT_ITEMS else "cidl"]


def check_names(request: Request) -> None:
    """Catch a misspelt name before any data is read."""
    for asked in request.members():
        name = asked.model.get("name")
        kinds = all_models().values() if name is None else [find_model(str(name))]
        known = {f"model.{field}" for kind in kinds for field in kind.Settings.model_fields}
        known |= {f"train.{field}" for field in Train.model_fields}
        known |= {f"finish.{field}" for field in Finish.model_fields}
        for group, settings in (dict(asked) | {"finish": request.finish}).items():
            for key in (f"{group}.{key}" for key in settings):
                if key not in known:
                    raise unknown(f"{name} setting" if name else "setting", key, sorted(known))


def implied_options(request: Request) -> dict[str, Any]:
    """Models that cannot predict ratings take a ratings file as implicit feedback."""
    models = [asked.model for asked in request.members()]
    ranks = all("name" in model and find_model(model["name"]).ranks(model) for model in models)
    return {"feedback": "implicit"} if ranks else {}


def choose_job(
    request: Request, dataset: Dataset, memory: float, workers: int = 1, single: bool = False
) -> Job:
    """Fill in what the request leaves open. With `single`, never choose a blend.

    `memory` is the bytes of one of the `workers`.
    """
    finish = Finish.parse(request.finish, "finish.")
    dataset, members = dataset if finish.refit else dataset.without_test(), []
    data = DatasetStatistics.of(dataset)
    for asked in request.members():
        names = [asked.model["name"]] if "name" in asked.model else default_models(data)
        # Settings of one model, or a number of epochs, cannot be meant for a blend of two kinds.
        if single or asked.model or set(asked.train) - {"seed"}:
            names = names[:1]
        members += [_member(name, asked, dataset, memory, workers) for name in names]
    for member in members:
        _check_suits(member, data)
    if finish.refit:
        members = list(map(_with_put_back, members))
    elif dataset.validated_period is not None:
        members = [_with(member, put_back=0.0) for member in members]
    named = dict(zip(unique_names([each.model.name for each in members]), members, strict=True))
    if finish.interest and not data.implicit:
        # A quick model of who rates what keeps obscure items out of a list by stars.
        train: dict[str, Any] = {"seed": members[0].train.seed}
        train |= {} if any(each.train.put_back for each in members) else {"put_back": 0}
        asked = MemberRequest(model={"rank": finish.interest}, train=train)
        named["interest"] = _member("ease", asked, dataset, memory, workers)
    return Job(named, finish)


def unique_names(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique


def _member(
    name: str, asked: MemberRequest, dataset: Dataset, memory: float, workers: int
) -> Member:
    """By the model's first recipe that leaves room to spare, or else by its last."""
    kind = find_model(name)
    asked = MemberRequest(
        model=kind.Settings.parse_some(asked.model | {"name": name}, "model."),
        train=Train.parse_some(asked.train, "train."),
    )
    for recipe in kind.recipes(DatasetStatistics.of(dataset), asked):
        chosen = merge(recipe, dict(asked))
        model = kind.Settings.parse(chosen["model"], "model.")
        ranks = kind.ranks(model.model_dump())
        ranks = dataset.feedback.implicit if ranks is None else ranks
        member = Member(kind, model, Train.parse(chosen["train"], "train."), ranks)
        if needed_bytes(member, dataset, workers) <= _ROOMY * memory:
            break
    member.model.check_used(asked.model, "model.")
    member.train.check_used(asked.train, "train.")
    return member


def _with(member: Member, **train: float) -> Member:
    return replace(member, train=member.train.model_copy(update=train))


def _with_put_back(member: Member) -> Member:
    """Refitting happens in the put-back epochs, so a job that has none is given some more."""
    if put_back_epochs(train := member.train):
        return member
    more = math.ceil(Train().put_back * train.epochs)
    return _with(member, epochs=train.epochs + more, put_back=more / (train.epochs + more))


def _check_suits(member: Member, data: DatasetStatistics) -> None:
    name, metric = member.model.name, member.train.metric
    if member.ranks != data.implicit:
        raise DistrecError(
            f"As set, {name} predicts ratings, and this data has none. Choose a model that ranks."
            if data.implicit
            else f"As set, {name} ranks, and this dataset has ratings to predict. "
            "Prepare it with --feedback implicit, or with --threshold."
        )
    if metric and ("@" in metric) != data.implicit:
        example = "ndcg@10" if data.implicit else "rmse"
        raise DistrecError(
            f"The metric {metric} does not suit this feedback. Use one like {example}."
        )
