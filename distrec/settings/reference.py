"""The settings reference, from the declarations: `make docs` writes it to docs/settings.md."""

import json
from collections.abc import Collection

from pydantic.fields import FieldInfo

from distrec.settings.base import Settings, choices, spelt
from distrec.settings.compute import Compute
from distrec.settings.data import Preparing
from distrec.settings.job import Finish, Train
from distrec.settings.models import MODEL_SETTINGS, AutoencoderSettings
from distrec.settings.sweep import Axis, Search

_INTRODUCTION = """# Settings

`make docs` generates this page from `distrec/settings/`.

Give a setting with `--set train.lr=0.001`, or in a job file with `--job`. `--set` wins over the
file, and the file over the defaults. A model's recipe replaces many of the defaults below to suit
the data, and `RUN/job.yaml` records every value that a run used.
"""
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    shared = AutoencoderSettings.model_fields
    sections = [
        _section("Data options", Preparing, "--"),
        _section("Compute options", Compute, "--"),
        _section("Training", Train, "train."),
        _section("Finishing", Finish, "finish."),
        _section("deepae and revae", AutoencoderSettings, "model."),
        *(
            _section(
                name,
                group,
                "model.",
                {"name", *(shared if issubclass(group, AutoencoderSettings) else ())},
            )
            for name, group in MODEL_SETTINGS.items()
        ),
        _section("A sweep's search", Search, "search."),
        _section("A sweep's space", Axis, "space.SETTING."),
    ]
    return "\n".join([_INTRODUCTION, *sections])


def _section(title: str, group: type[Settings], prefix: str, skip: Collection[str] = ()) -> str:
    lines = [f"## {title}", "", "| setting | default | values | meaning |", "|---|---|---|---|"]
    for name, field in group.model_fields.items():
        if name not in skip:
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
