"""A request: the part of a job that the user spells out, in a job file and in options."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from distrec import storage
from distrec.errors import DistrecError
from distrec.settings.base import unknown
from distrec.settings.job import Train
from distrec.settings.models import MODEL_SETTINGS
from distrec.settings.trees import merge, nested

Request = dict[str, Any]
_DEEPEST = 20


def make_request(
    job: storage.Location | None, model: str | None, settings: Mapping[str, Any]
) -> Request:
    """Lay `--model` and dotted settings over a job file."""
    request = read_job_file(job) if job else {}
    named = request.get("model", {}).get("name") if isinstance(request.get("model"), dict) else None
    if model and (named not in (None, model) or "blend" in request):
        raise DistrecError(f"{job} already says what to train. Leave out --model {model}.")
    if "space" in request:
        raise DistrecError(f"{job} is a sweep. Run it with distrec tune.")
    return check_request(
        merge(request, {"model": {"name": model}} if model else {}, nested(settings))
    )


def check_request(request: Request) -> Request:
    _check_groups(request, ["model", "train", "finish", "blend"])
    if not isinstance(request.get("blend", []), list):
        raise DistrecError("blend must be a list, with model and train settings for each member.")
    for member in request.get("blend", []):
        _check_groups(member, ["model", "train"])
    return request


def member_requests(request: Request) -> list[Request]:
    """What is asked of each member. Settings outside `blend` apply to all of them."""
    shared = {group: request.get(group, {}) for group in ("model", "train")}
    return [merge(nested(member), shared) for member in request.get("blend") or [{}]]


def with_shortcuts(
    settings: Mapping[str, Any], epochs: int | None, seed: int | None, refit: bool = False
) -> dict[str, Any]:
    """Add the settings that have options of their own."""
    short = {"train.epochs": epochs, "train.seed": seed, "finish.refit": refit or None}
    return {**settings, **{key: value for key, value in short.items() if value is not None}}


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, with values in YAML."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DistrecError(f"--set {assignment} has no value. Write it as train.lr=0.001.")
        settings[key.strip()] = _parse_yaml(value, f"--set {assignment}")
    return settings


def read_job_file(job: storage.Location, depth: int = 0) -> dict[str, Any]:
    """Read YAML from a path, or else the shipped job of that name. `extends` names one below it."""
    path = storage.locate(job)
    if not path.is_file():
        shipped = shipped_jobs()
        name = str(job).removeprefix("jobs/").removesuffix(".yaml")
        if name not in shipped:
            raise unknown("job file", str(job), list(shipped))
        path = storage.locate(shipped[name])
    content = _parse_yaml(path.read_bytes(), str(job)) or {}
    if not isinstance(content, dict):
        raise DistrecError(f"{job} must hold groups of settings, such as model: and train:.")
    content = nested(content)
    if base := content.pop("extends", None):
        beside = path.parent / str(base)
        if depth > _DEEPEST:
            raise DistrecError(f"{job} extends itself, through {base}.")
        return merge(read_job_file(beside if beside.is_file() else str(base), depth + 1), content)
    return content


def shipped_jobs() -> dict[str, Path]:
    """A wheel carries `jobs/` inside the package, and a checkout beside it."""
    package = Path(str(resources.files("distrec")))
    folder = package / "jobs" if (package / "jobs").is_dir() else package.parent / "jobs"
    files = sorted(set(folder.rglob("*.yaml")) - {folder / "runtime-env.yaml"})
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def _parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise DistrecError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _check_groups(request: Any, groups: list[str]) -> None:
    if not isinstance(request, dict):
        raise DistrecError(f"{request!r} is not a blend member. Give it model: and train: groups.")
    for group, settings in nested(request).items():
        if group not in groups:
            names = {f"train.{name}" for name in Train.model_fields}
            names |= {f"model.{name}" for s in MODEL_SETTINGS.values() for name in s.model_fields}
            raise unknown("setting", group, sorted(names) + groups)
        if group != "blend" and not isinstance(settings, dict):
            raise DistrecError(f"{group} is a group of settings. Name one, as in model.name=revae.")
