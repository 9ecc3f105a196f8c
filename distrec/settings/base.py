"""The base of every group of settings, and readable errors for wrong ones."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.fields import FieldInfo

from distrec.errors import DistrecError

S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )
    # For a setting that does nothing unless another has some value: that other, and such a value.
    used_with: ClassVar[dict[str, tuple[str, Any]]] = {}

    def check_used(self, asked: Mapping[str, Any], prefix: str) -> None:
        """Refuse a setting that was asked for without the one that would put it to use."""
        for name, (other, value) in self.used_with.items():
            if name in asked and other not in asked and getattr(self, other) != value:
                raise DistrecError(
                    f"{prefix}{name} would be ignored. It needs {prefix}{other}={value}."
                )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Check values. `prefix` is how the user names this group, such as `train.` or `--`."""
        return cls._checked(cls, values, prefix)

    @classmethod
    def parse_some(cls, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Check and convert each value by itself, before the rest are known."""
        fields: dict[str, Any] = {name: (f.annotation, f) for name, f in cls.model_fields.items()}
        apart = create_model(cls.__name__, __base__=Settings, **fields)
        return dict(cls._checked(apart, values, prefix).model_dump(exclude_unset=True))

    @classmethod
    def _checked(cls, model: type[S], values: Mapping[str, Any], prefix: str) -> S:
        if not isinstance(values, Mapping):
            raise DistrecError(f"{prefix.rstrip('.')} is a group of settings, not {values!r}.")
        for name in values:
            if name not in cls.model_fields:
                known = [spelt(prefix, each) for each in cls.model_fields]
                raise unknown("setting", spelt(prefix, str(name)), known)
        try:
            return model.model_validate(dict(values))
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").rstrip(".")
            if not first["loc"]:
                raise DistrecError(f"{reason}.") from None
            name = ".".join(str(part) for part in first["loc"] if isinstance(part, str))
            raise DistrecError(
                f"{spelt(prefix, name)} cannot be {first['input']!r}: {reason}."
            ) from None


def spelt(prefix: str, name: str) -> str:
    return prefix + (name.replace("_", "-") if prefix == "--" else name)


def choices(field: FieldInfo) -> tuple[str, ...]:
    kinds = [field.annotation, *get_args(field.annotation)]
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def check_keywords(
    function: Callable[..., Any], given: Iterable[str], *groups: type[Settings]
) -> None:
    """A function takes these groups' settings as keywords, beside its own parameters."""
    settings = [name for group in groups for name in group.model_fields]
    for name in given:
        if name not in settings:
            raise unknown("keyword", name, [*inspect.signature(function).parameters, *settings])


def unknown(kind: str, name: str, known: list[str]) -> DistrecError:
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
    return DistrecError(f"There is no {kind} {name}. Did you mean {nearest[0]}?")
