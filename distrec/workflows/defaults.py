"""From what the user asked for, and the shape of the data, to a job with every setting."""

import math
from collections import Counter
from typing import Any

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.inference.run import INTEREST
from distrec.models.base import Shape
from distrec.models.catalogue import MODELS, best_models, interest_model
from distrec.settings.base import unknown
from distrec.settings.job import Finish, Job, Member, Train
from distrec.settings.models import MODEL_SETTINGS
from distrec.settings.request import Request, member_requests
from distrec.settings.trees import merge
from distrec.training.schedule import put_back_epochs
from distrec.training.sizing import memory_of
from distrec.training.worker import local_device


def check_names(request: Request) -> None:
    """Catch a misspelt name before any data is read."""
    for asked in member_requests(request):
        name = asked["model"].get("name")
        if name is not None and name not in MODELS:
            raise unknown("model", str(name), list(MODELS))
        kinds = [MODEL_SETTINGS[name]] if name else MODEL_SETTINGS.values()
        known = {f"model.{field}" for kind in kinds for field in kind.model_fields}
        known |= {f"train.{field}" for field in Train.model_fields}
        known |= {f"finish.{field}" for field in Finish.model_fields}
        for group, settings in (asked | {"finish": request.get("finish", {})}).items():
            for key in settings:
                if f"{group}.{key}" not in known:
                    raise unknown(
                        f"{name} setting" if name else "setting", f"{group}.{key}", sorted(known)
                    )


def implied_options(request: Request) -> dict[str, Any]:
    """Models that cannot predict ratings take a ratings file as implicit feedback."""
    models = [asked["model"] for asked in member_requests(request)]
    ranks = all("name" in model and MODELS[model["name"]].ranks(model) for model in models)
    return {"feedback": "implicit"} if ranks else {}


def choose_job(request: Request, dataset: Dataset, device: str, single: bool = False) -> Job:
    """Fill in what the request leaves open. With `single`, never choose a blend."""
    shape, members = _shape(dataset, device), []
    for asked in member_requests(request):
        names = [asked["model"]["name"]] if "name" in asked["model"] else best_models(shape)
        # Settings of one model, or a number of epochs, cannot be meant for a blend of two kinds.
        if single or asked["model"] or set(asked["train"]) - {"seed"}:
            names = names[:1]
        members += [_member(merge(asked, {"model": {"name": name}}), shape) for name in names]
    for member in members:
        _check_suits(member, shape)
    finish = Finish.parse(request.get("finish", {}), "finish.")
    return Job(blend=list(map(_with_put_back, members)) if finish.refit else members, finish=finish)


def named_members(job: Job, dataset: Dataset) -> dict[str, Member]:
    """The job's members, and for ratings the model that helps to rank."""
    members = dict(zip(unique_names([m.model.name for m in job.blend]), job.blend, strict=True))
    if job.finish.interest and dataset.manifest.feedback == "explicit":
        asked = merge(
            interest_model(job.finish.interest), {"train": {"seed": job.blend[0].train.seed}}
        )
        if not any(member.train.put_back for member in job.blend):
            asked["train"]["put_back"] = 0
        members[INTEREST] = _member(asked, _shape(dataset, "cpu"))
    return members


def unique_names(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique


def _shape(dataset: Dataset, device: str) -> Shape:
    """With this machine's memory, or its GPU's if that may be used and has less."""
    devices = {"cpu", "cpu" if device == "cpu" else "auto"}
    return Shape.of(dataset, min(memory_of(local_device(each)) for each in devices))


def _member(asked: Request, shape: Shape) -> Member:
    name = asked["model"]["name"]
    checked = {
        "model": MODEL_SETTINGS[name].parse_some(asked["model"], "model."),
        "train": Train.parse_some(asked["train"], "train."),
    }
    return Member.of(merge(MODELS[name].recipe(shape, checked), checked))


def _with_put_back(member: Member) -> Member:
    """Refitting happens in the put-back epochs, so a job that has none is given some more."""
    if put_back_epochs(train := member.train):
        return member
    more = math.ceil(Train().put_back * train.epochs)
    longer = {"epochs": train.epochs + more, "put_back": more / (train.epochs + more)}
    return Member(model=member.model, train=train.model_copy(update=longer))


def _check_suits(member: Member, shape: Shape) -> None:
    name, metric = member.model.name, member.train.metric
    if MODELS[name].ranks(member.model.model_dump()) != shape.implicit:
        raise DistrecError(
            f"As set, {name} predicts ratings, and this data has none. Leave model.loss unset."
            if shape.implicit
            else f"As set, {name} ranks, and this dataset has ratings to predict. "
            "Prepare it with --feedback implicit, or with --threshold."
        )
    if metric and ("@" in metric) != shape.implicit:
        example = "ndcg@10" if shape.implicit else "rmse"
        raise DistrecError(
            f"The metric {metric} does not suit this feedback. Use one like {example}."
        )
