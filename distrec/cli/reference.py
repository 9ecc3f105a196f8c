"""The settings reference, from the declarations: `make docs` writes it to docs/settings.md."""

import json

from pydantic.fields import FieldInfo

from distrec.models.registry import PLUGINS, all_models
from distrec.settings.base import Settings, choices, spelt
from distrec.settings.compute import Compute
from distrec.settings.data import Preparing
from distrec.settings.job import Finish, ModelSettings, Train
from distrec.settings.sweep import Axis, Search

_INTRODUCTION = """# Settings

`make docs` generates this page from the settings' declarations.

Give a setting with `--set train.lr=0.001`, or in a job file with `--job`. `--set` wins over the
file, and the file over the defaults. A model's recipe replaces many of the defaults below to suit
the data, and `RUN/job.yaml` records every value that a run used.
"""
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    users: dict[type[Settings], list[str]] = {}  # the models that have each group of settings
    for name, model in all_models().items():
        for group in reversed(model.Settings.mro()[: model.Settings.mro().index(ModelSettings)]):
            users.setdefault(group, []).extend([name] * (name not in PLUGINS))
    sections = [
        _section("Data options", Preparing, "--"),
        _section("Compute options", Compute, "--"),
        _section("Training", Train, "train."),
        _section("Finishing", Finish, "finish."),
        *(_section(" and ".join(names), each, "model.") for each, names in users.items() if names),
        _section("A sweep's search", Search, "search."),
        _section("A sweep's space", Axis, "space.SETTING."),
    ]
    return "\n".join([_INTRODUCTION, *sections])


def _section(title: str, group: type[Settings], prefix: str) -> str:
    lines = [f"## {title}", "", "| setting | default | values | meaning |", "|---|---|---|---|"]
    for name, field in group.model_fields.items():
        if prefix != "model." or name in group.__annotations__:
            default = (
                "" if field.default is None else f"`{json.dumps(field.default)}`".replace('"', "")
            )
            lines.append(
                f"| `{spelt(prefix, name)}` | {default} | {_values(field)} | {field.description} |"
            )
    return "\n".join(lines) + "\n"


def _values(field: FieldInfo) -> str:
    bounds = (
        f"{sign} {getattr(m, key):g}"
        for m in field.metadata
        for key, sign in _BOUNDS.items()
        if hasattr(m, key)
    )
    return ", ".join([*choices(field), *bounds])


if __name__ == "__main__":
    print(reference(), end="")
