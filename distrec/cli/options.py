"""Command-line options made from groups of settings, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, get_args

import typer

from distrec.settings.base import Settings, choices, spelt

Command = Callable[..., None]
Given = dict[str, Any]


def with_options(
    name: str, group: type[Settings], only: Collection[str] | None = None
) -> Callable[[Command], Command]:
    """Replace the command's parameter `name` with an option for each setting of a group.

    The parameter receives those that were given, unchecked.
    """
    fields = {key: field for key, field in group.model_fields.items() if not only or key in only}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> None:
            given = {key: arguments.pop(key) for key in fields}
            command(
                **arguments, **{name: {k: v for k, v in given.items() if v not in (None, False)}}
            )

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        added = [_parameter(key, field) for key, field in fields.items()]
        gathering.__signature__ = inspect.Signature([*kept, *added])  # type: ignore[attr-defined]
        gathering.__annotations__ = {p.name: p.annotation for p in [*kept, *added]}
        return gathering

    return decorate


def _parameter(key: str, field: Any) -> inspect.Parameter:
    kinds = [field.annotation, *get_args(field.annotation)]
    is_flag = field.annotation is bool
    option = typer.Option(
        spelt("--", key),
        help=field.description
        + f" One of {', '.join(choices(field))}." * bool(choices(field))
        + f" [default: {field.default}]" * (not is_flag and field.default is not None),
        metavar=None if is_flag else "N" if {int, float} & set(kinds) else "TEXT",
    )
    kind, default = (bool, False) if is_flag else (str | None, None)
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
