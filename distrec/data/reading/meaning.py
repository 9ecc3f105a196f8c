"""What the first training file's columns mean, from their names and their values.

What could be meant in two ways gets a question. Later files are read by the answer, unchecked.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.reading import layouts, names, values
from distrec.data.reading.columns import (
    IDS,
    Roles,
    find_roles,
    given_roles,
    is_listed,
    require_roles,
    tokens_of,
)
from distrec.data.reading.layouts import LISTS, MATRIX
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import is_number, is_time, is_yes_or_no, mostly, plain
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Source
from distrec.settings.data import Preparing

_SURVEY_ROWS = 100_000
_HIGHEST_SCALE = 100  # ratings may be percentages
_NO_RATING = re.compile(r"(id|index|price|cost|total|^unnamed\d*|^row|^(invoice|order)\w*|^)$")


def decide(first: Source, others: Iterable[Source], options: Preparing) -> Remembered:
    """`others` are the rest of the ratings, which are looked at only if the first is too short."""
    spec = options.columns
    _check_shape(first, options)
    roles = find_roles(first, spec, None)
    require_roles(first, roles, IDS)
    _check_spec(first, roles, options)
    rated, counts = options.feedback == "explicit" or options.threshold is not None, None
    if rated:
        require_roles(first, roles, ["rating"])
    elif "count" in roles:
        roles.pop("rating", None)
        counts = _kind_of_count(first, roles["count"])
    elif "rating" in roles:
        counts = _counts_in_ratings(first, others, roles, options)
        rated = not counts and options.feedback is None
        if counts:
            roles["count"] = roles.pop("rating")
    elif not is_listed(spec) and "count" not in given_roles(first, spec):
        _check_spare_columns(first, roles, options)
    feedback = "explicit" if rated and options.threshold is None else "implicit"
    meaning = {"feedback": feedback, "threshold": options.threshold, "counts": counts}
    return Remembered.model_validate(meaning | placing(first, roles, options))


def placing(source: Source, roles: Roles, options: Preparing) -> dict[str, Any]:
    """The part of `Remembered` that says where the roles are."""
    header, role_at = source.header or [], {at: role for role, at in roles.items()}
    order = [role_at.get(at, "-") for at in range(len(source.sample))]
    return {
        "layout": source.layout,
        "headers": {role: header[at] for role, at in roles.items() if header},
        "ignored": [name for at, name in enumerate(header) if at not in role_at],
        "order": order if header or options.columns else [],
    }


def _check_shape(source: Source, options: Preparing) -> None:
    """Ask about a file that may not have a user and an item at the start of each row."""
    name, sample, asked = source.name, source.sample, options.layout or options.columns
    if source.layout != "pairs":
        return
    if not asked and layouts.looks_like_matrix(source):
        raise InputError(
            f"{name} has a row of ids or empty cells. {MATRIX} If not, --layout pairs."
        )
    if not options.layout and layouts.looks_like_lists(source):
        raise InputError(
            f"{name} has more items on some lines than others. {LISTS} If not, --layout pairs."
        )
    if source.header or options.columns or len(sample) < 3:
        return
    if _numbers_rows(source):
        rest = ["user", "item", "rating", "time"][: len(sample) - 1]
        raise InputError(
            f"{name}: does column 1 number the rows? If so, pass --columns -,{','.join(rest)}. "
            f"If it is the user, pass --columns {','.join(rest)}. {LISTS} {MATRIX}"
        )
    timed = any(mostly(is_time, cells) for cells in sample[2:4])
    worded = mostly(lambda cell: not is_number(cell), sample[2]) and not is_yes_or_no(sample[2])
    wide = sum(mostly(is_number, cells) for cells in sample[3:]) > 1
    if not asked and not timed and (wide or (worded and options.feedback is None)):
        require_roles(source, {}, IDS)


def _numbers_rows(source: Source) -> bool:
    """Whether the first column is an index: consecutive, or with no repeat in a long file."""
    cells, third = source.sample[0], source.sample[2]
    if len(cells) < 2 or len(set(cells)) < len(cells) or not all(map(str.isdecimal, cells)):
        return False
    if int(cells[0]) <= 1 and all(int(cell) == int(cells[0]) + at for at, cell in enumerate(cells)):
        stars = np.abs(values.numbers(pa.array(third))) <= 10
        return len(cells) >= 10 or not (stars.any() or mostly(is_time, third))
    seen = _survey(_numbers(source, 0))
    return seen.total() == len(seen) >= 1000


def _check_spec(source: Source, roles: Roles, options: Preparing) -> None:
    spec, tokens = options.columns, tokens_of(options.columns)
    if spec and not is_listed(spec) and not source.header:
        raise InputError(
            f"--columns {spec} names columns, and {source.name} has no header. "
            "Give each column's role in order, as in --columns user,item,rating."
        )
    if is_listed(spec) and set(tokens[len(source.sample) :]) - {"-"}:
        raise InputError(
            f"--columns {spec} lists more than the {len(source.sample)} columns there."
        )
    if "count" in given_roles(source, spec) and "count" in roles:
        if options.feedback == "explicit" or options.threshold is not None:
            option = "--feedback explicit" if options.threshold is None else "--threshold"
            raise InputError(f"{option} reads ratings, so the count in --columns would be unused.")
        if "rating" in roles and options.feedback is None:
            raise InputError(
                f"--columns {spec} has a rating and a count. Leave one out, or pass "
                "--feedback implicit to use the count."
            )


def _kind_of_count(source: Source, at: int) -> str:
    name = source.header[at] if source.header else ""
    if is_yes_or_no(source.sample[at], digits=names.names_an_interaction(name)):
        return "yes or no"
    return "how many"


def _counts_in_ratings(
    first: Source, others: Iterable[Source], roles: Roles, options: Preparing
) -> str | None:
    """The kind of count that a column holds, where its name or place says that it is a rating."""
    at, spec = roles["rating"], options.columns
    if is_yes_or_no(first.sample[at]):
        return "yes or no"
    given = "rating" in given_roles(first, spec)
    named = bool(first.header and plain(first.header[at]) in names.NAMES["rating"][0])
    seen = _survey(
        numbers
        for source in chain([first], others)
        if (found := find_roles(source, spec, None).get("rating")) is not None
        for numbers in _numbers(source, found, options.decimal)
    )
    if not seen:
        return None
    low, high, mean = min(seen), max(seen), np.average([*seen], weights=[*seen.values()])
    binary = set(seen) in ({0, 1}, {-1, 1})
    if options.feedback == "implicit":
        return "yes or no" if set(seen) == {0, 1} else None
    if low == high > 0:
        return "once"
    skewed = low >= 0 and high > 5 and mean <= high / 4
    # One stray number in a column that is called a rating is more likely a total or a slip.
    large = sum(count for value, count in seen.items() if value > _HIGHEST_SCALE) > named
    if given or not (low == high or (large and skewed if named else binary or large or skewed)):
        return None
    what, unnamed = "1 means yes" if binary else "they are counts", first.header is None
    raise InputError(
        f"{first.name}: {first.column(at)} runs from {low:,.10g} to {high:,.10g}. If those are "
        f"ratings, pass --feedback explicit. If {what}, pass "
        + _cure(first, roles, at, "count", spec)
        + f"; if times, {_cure(first, roles, at, 'time', spec)}" * (large and "time" not in roles)
        + ". To count each row once, pass --feedback implicit."
        + f" {LISTS}" * (unnamed and not binary and first.layout == "pairs")
    )


def _check_spare_columns(source: Source, roles: Roles, options: Preparing) -> None:
    """With no rating or count in sight, ask about a column that could be one."""
    spare = [
        at
        for at, name in enumerate(source.header or [])
        if at not in roles.values() and not _NO_RATING.search(plain(name))
    ]
    for at in spare:
        cells, count = source.sample[at], _cure(source, roles, at, "count", options.columns)
        letter = len("".join(set(cells))) == 1 and all(cells)  # such as F, for female
        if is_yes_or_no(cells) and not letter and (options.feedback is None or len(spare) == 1):
            none = ",".join(filter(None, [options.columns, "count=-"]))
            raise InputError(
                f"{source.name}: does {source.column(at)} say which rows are interactions? If so, "
                f'pass {count}. If every row is one, pass --columns "{none}".'
            )
        if mostly(is_number, cells) and options.feedback is None:
            raise InputError(
                f"{source.name}: is {source.column(at)} the rating? If so, pass "
                f"{_cure(source, roles, at, 'rating', options.columns)}. If it is a count, or 1 "
                f"for yes, pass {count}. If it is neither, pass --feedback implicit."
            )


def _cure(source: Source, roles: Roles, at: int, role: str, spec: str | None) -> str:
    """The option that gives this column this role."""
    if source.header:
        return '--columns "' + ",".join(filter(None, [spec, f"{role}={source.header[at]}"])) + '"'
    role_at = {place: each for each, place in roles.items()} | {at: role}
    return "--columns " + ",".join(role_at.get(place, "-") for place in range(max(role_at) + 1))


def _numbers(source: Source, at: int, decimal: str | None = None) -> Iterator[NDArray[np.float64]]:
    with suppress(InputError):  # which the reading proper will meet, after any earlier fault
        for (column,), _ in source.batches([at], lambda *_: None):
            numbers = values.numbers(values.flat(column), decimal, source.decimal_comma)
            yield numbers[np.abs(numbers) <= np.finfo(np.float32).max]


def _survey(batches: Iterable[NDArray[np.float64]]) -> Counter[float]:
    """The counts of a column's first values, or of all of them while they are sorted."""
    seen: Counter[float] = Counter()
    rising, last = True, -np.inf
    for numbers in filter(len, batches):
        rising &= bool(numbers[0] >= last and (np.diff(numbers) >= 0).all())
        last = numbers[-1]
        seen.update(dict(zip(*(a.tolist() for a in np.unique_counts(numbers)), strict=True)))
        if seen.total() >= _SURVEY_ROWS and (not rising or len(seen) > _HIGHEST_SCALE):
            break
    return seen
