"""Datasets of format 1, read as format 2. Their files are never changed.

Format 1 merged a pair's repeats, stored confidences in place of counts, and kept no file order.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from distrec.data.feedback import Feedback
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.values import moment
from distrec.data.rows import Rows, Split

_MERGED = ("repeats", "held out but already trained on")


def upgraded_manifest(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "reading": remembered(stored),
        "events": stored["ratings"] + sum(stored["dropped"].get(cause, 0) for cause in _MERGED),
        "known_users": stored["users"],
        "known_items": stored["items"],
        **stored,
    }


def remembered(stored: Mapping[str, Any]) -> Remembered:
    """Format 1 has only the columns' descriptions and `prepare`'s options."""
    columns, options = stored["columns"], stored["options"]
    headers = {role: name[1:-1] for role, name in columns.items() if name.startswith('"')}
    places = {name: role for role, name in columns.items()}
    spec = "" if headers or "=" in (options.get("columns") or "") else options.get("columns")
    order = [places.get(f"column {at + 1}", "-") for at in range(len((spec or "").split(",")))]
    return Remembered(
        feedback=stored["feedback"],
        threshold=options["threshold"],
        headers=headers,
        order=order if spec else [],
        counts="how many" if "count" in columns else None,
        time_format=options.get("time_format"),
    )


def as_events(feedback: Feedback, rows: Rows) -> Rows:
    """Each pair as one event, which has the pair's whole count."""
    if feedback.adds_up:
        counts = np.exp2(rows.vals.astype(np.float64)) - 1
        whole = np.isclose(counts, counts.round(), rtol=1e-5, atol=0)
        return rows.with_columns(vals=np.where(whole, counts.round(), counts))
    if feedback.threshold is None:
        return rows
    disliked = rows.splits == Split.PASSED
    return rows.with_columns(
        vals=feedback.threshold - disliked, splits=np.where(disliked, Split.TRAIN, rows.splits)
    )


def validated_period(options: Mapping[str, Any], shards: Iterable[Rows]) -> int | None:
    """When a time split's test period starts, if validation has events from it."""
    first_test, first_valid, last_valid = np.inf, np.inf, -np.inf
    for rows in shards:
        valid, test = (rows.only(split).columns["times"] for split in (Split.VALID, Split.TEST))
        first_test = min([first_test, *np.sort(test)[:1]])
        if len(valid):
            first_valid, last_valid = min(first_valid, valid.min()), max(last_valid, valid.max())
    if options["test_from"]:
        start = moment(options["test_from"], "--test-from")
        return start if last_valid >= start else None
    return int(min(first_valid, first_test)) if last_valid >= first_test else None
