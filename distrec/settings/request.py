"""A request: the part of a job that the user spells out, in a job file and in options."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from distrec import storage
from distrec.errors import DistrecError
from distrec.settings.base import Settings, unknown
from distrec.settings.job import Train
from distrec.settings.trees import merge, nested
from distrec.settings.yaml_text import parse_yaml

_DEEPEST = 20


class MemberRequest(Settings):
    """The settings that are asked of one model. Their names and values are its to check."""

    model: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Request(MemberRequest):
    """Settings outside `blend` apply to all of its members."""

    finish: dict[str, Any] = {}
    blend: list[MemberRequest] = []

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """From nested or dotted settings. Later layers win."""
        merged = merge(*map(nested, layers))
        tree = _grouped(to_jsonable_python(merged, fallback=_plain, inf_nan_mode="constants"), cls)
        if not isinstance(members := tree.get("blend", []), list):
            raise DistrecError("blend must be a list, with model and train settings for each.")
        return cls.parse(tree | {"blend": [_grouped(each, MemberRequest) for each in members]})

    def tree(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def members(self) -> list[MemberRequest]:
        return [
            MemberRequest(model=own.model | self.model, train=own.train | self.train)
            for own in self.blend or [MemberRequest()]
        ]


def make_request(
    job: storage.Location | None, model: str | None, settings: Mapping[str, Any]
) -> Request:
    """Lay `--model` and dotted settings over a job file."""
    if "space" in (content := read_job_file(job) if job else {}):
        raise DistrecError(f"{job} is a sweep. Run it with distrec tune.")
    filed = Request.of(content)
    if model and (filed.model.get("name", model) != model or filed.blend):
        raise DistrecError(f"{job} already says what to train. Leave out --model {model}.")
    return Request.of(content, {"model.name": model} if model else {}, settings)


def with_shortcuts(
    settings: Mapping[str, Any], epochs: int | None, seed: int | None, refit: bool = False
) -> dict[str, Any]:
    """Add the settings that have options of their own."""
    short = {"train.epochs": epochs, "train.seed": seed, "finish.refit": refit or None}
    return merge(nested(settings), nested({k: v for k, v in short.items() if v is not None}))


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, with values in YAML."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DistrecError(f"--set {assignment} has no value. Write it as train.lr=0.001.")
        settings[key.strip()] = parse_yaml(value, f"--set {assignment}")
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
    content = parse_yaml(path.read_bytes(), str(job)) or {}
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


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays are Python's. Anything else is refused as text."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _grouped(tree: Any, kind: type[MemberRequest]) -> dict[str, Any]:
    if not isinstance(tree, dict):
        raise DistrecError(f"{tree!r} is not a blend member. Give it model: and train: groups.")
    for group, settings in (tree := nested(tree)).items():
        if group not in kind.model_fields:
            meant = f"{'train' if group in Train.model_fields else 'model'}.{group}"
            raise unknown("setting", group, [meant, *kind.model_fields])
        if group != "blend" and not isinstance(settings, dict):
            raise DistrecError(f"{group} is a group of settings. Name one, as in train.lr=0.001.")
    return tree
