"""Runs of format 1, read as format 2. Their files are never changed.

A run that format 1 began and format 2 finished has files of both, so each is upgraded by itself.
"""

from collections.abc import Mapping
from typing import Any

from distrec.data.rows import Split


def upgraded_summary(member: str, stored: Mapping[str, Any], implicit: bool) -> dict[str, Any]:
    """Format 1 told a member's model, and whether it ranks, by the member's name."""
    ranks = implicit or member == "interest"
    return {
        "model": {"name": "ease" if member == "interest" else member.partition("-")[0]},
        "ranks": ranks,
        "reads": max(stored["learned"], Split.VALID) if ranks else stored["learned"],
        **stored,
    }


def upgraded_fields(node: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 named the class of each node of a tensor file, and called a deviation a spread."""
    renamed = {"spread": "std"} if node.get("kind") else {}
    return {renamed.get(name, name): value for name, value in node["fields"].items()}


def upgraded_position(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1's batches depended on the number of workers, so with several a phase starts anew."""
    position = dict(stored)
    return position if position.pop("workers", 1) == 1 else position | {"step": 0}


def sampled_vectors(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of its scorer at validation, format 1 kept only the vectors of items and of sampled users."""
    ids, state = stored["users"].long(), stored["scorer"]
    users = state["users"].new_zeros(int(ids.max()) + 1, state["users"].shape[1])
    kept = {name: value for name, value in state.items() if name != "reads"}
    return kept | {"users": users.index_copy_(0, ids, state["users"])}
