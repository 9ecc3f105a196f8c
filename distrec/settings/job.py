"""A job: the models to train and how. A request is the part of one that the user spells out."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, PositiveInt

from distrec import storage
from distrec.errors import DistrecError
from distrec.settings.base import Settings, merge, nested, unknown
from distrec.settings.models import MODEL_SETTINGS, ModelSettings

Request = dict[str, Any]
_DEEPEST = 20
METRIC = r"^(rmse|mae|(recall|ndcg)@[1-9]\d*)$"


class Train(Settings):
    epochs: PositiveInt = 40
    """Passes over the rows, those of `put_back` included."""
    batch_size: PositiveInt = 128
    """Rows a step, all workers together."""
    optimizer: Literal["adamw", "adam", "momentum", "adagrad", "rmsprop"] = "adamw"
    """Momentum is exact. The others are lazy: they step only the wide rows that a batch touches."""
    lr: float = Field(0.003, gt=0)
    """The learning rate: the peak of one cycle, or the start of a stepped schedule."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, and Adam's β1."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled for AdamW, and an L2 penalty for the others. Biases have none."""
    schedule: Literal["one-cycle", "steps"] = "one-cycle"
    """Rise and anneal, or multiply by `gamma` at each of the `milestones`."""
    milestones: list[PositiveInt] = []
    """The epochs after which a stepped rate drops."""
    gamma: float = Field(0.5, gt=0)
    """The factor of each drop."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better validation figure."""
    put_back: float = Field(0.15, ge=0, lt=1)
    """The last share of the epochs, which learn from validation too. With 0 nothing reads it."""
    put_back_lr: float = Field(0.2, gt=0)
    """The learning rate of those epochs, as a share of `lr`."""
    validate_every: PositiveInt = 1
    """The epochs between two validations."""
    metric: str | None = Field(None, pattern=METRIC)
    """The validation figure that picks the best epoch: by default rmse, or ndcg@100 for ranking."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of dense products with a wide layer. Auto is bfloat16 where the hardware has it."""
    graphs: bool = True
    """On one GPU, replay an autoencoder's steps as CUDA graphs."""
    checkpoint_seconds: float = Field(300.0, ge=0)
    """The longest time between checkpoints. They also follow epochs, when that costs under 5 %."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the weights, the order of rows and all noise."""


class Finish(Settings):
    calibrate: bool = True
    """Mix a single model with its baseline (biases or popularity) as far as validation advises."""
    times: bool = False
    """For a pair that has a time, use the user's other ratings from around that time."""
    refit: bool = False
    """Put test back as well as validation: the model to ship, which has no test score."""
    interest: int = Field(64, ge=0)
    """The rank of the who-rates-what model that helps `recommend` with stars. 0 for none."""


class Member(Settings):
    model: ModelSettings = Field(discriminator="name")
    train: Train

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Member":
        model = request["model"]
        return cls(
            model=MODEL_SETTINGS[model["name"]].parse(model, "model."),
            train=Train.parse(request.get("train", {}), "train."),
        )


class Job(Settings):
    """Every setting of a run, with nothing left to choose."""

    blend: list[Member]
    finish: Finish

    def as_request(self) -> Request:
        """The form that `--job` reads."""
        whole = self.model_dump(mode="json")
        return {**whole.pop("blend")[0], **whole} if len(self.blend) == 1 else whole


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
