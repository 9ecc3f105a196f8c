"""Nested groups of settings, and their dotted names."""

from collections.abc import Mapping
from typing import Any

from distrec.errors import DistrecError


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nested mappings laid over each other. Later ones win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            if isinstance(value, Mapping):
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def nested(dotted_names: Mapping[str, Any]) -> dict[str, Any]:
    """`{"train.lr": 1}` as `{"train": {"lr": 1}}`."""
    layers = []
    given: set[str] = set()
    for key, value in dotted_names.items():
        *groups, name = str(key).split(".")
        layer = {name: value}
        for group in reversed(groups):
            layer = {group: layer}
        if twice := given & (names := dotted(layer).keys()):
            raise DistrecError(f"{min(twice)} is given twice. Keep one.")
        layers.append(layer)
        given |= names
    return merge(*layers)


def dotted(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The reverse of `nested`. Lists of groups are numbered."""
    if isinstance(tree, list) and tree and isinstance(tree[0], Mapping):
        tree = dict(enumerate(tree))
    if not isinstance(tree, Mapping):
        return {prefix.rstrip("."): tree}
    return {k: v for key, sub in tree.items() for k, v in dotted(sub, f"{prefix}{key}.").items()}
