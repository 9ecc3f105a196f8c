"""Which column is the user, the item, the rating and the time."""

import re
from collections.abc import Collection, Mapping, Sequence

from distrec.errors import DistrecError

Roles = dict[str, int]
"""The position of the column that plays each role."""

_USERS = "user customer cust reviewer visitor member account client profile shopper player reader"
_ITEMS = "item movie product film book article song track artist anime game business video recipe"
_KEYS = "no nr num number ref code key"
# For each role, names in tiers. A name in an earlier tier beats one in a later tier.
_NAMES = {
    "user": [
        [f"{word}id" for word in _USERS.split()] + ["uid"],
        [*_USERS.split(), "username", "reviewername"],
        ["sessionid"],
        [word + key for word in _USERS.split() for key in _KEYS.split()],
    ],
    "item": [
        [f"{word}id" for word in _ITEMS.split()] + ["iid", "asin", "isbn", "sku", "stockcode"],
        [*_ITEMS.split(), "parentasin"],
        ["title", "itemname", "productname"],
        [word + key for word in _ITEMS.split() for key in _KEYS.split()],
    ],
    "rating": [
        ["rating", "ratings", "overall", "stars", "starrating", "bookrating", "userrating"],
        ["score", "reviewscore", "rate"],
    ],
    "count": [["count", "counts", "plays", "playcount", "clicks", "views", "quantity", "weight"]],
    "time": [
        ["timestamp", "unixreviewtime", "unixtime", "ts", "datetime", "eventtime", "ratedat"],
        ["date", "reviewdate", "ratingdate", "createdat", "invoicedate"],
        ["time", "reviewtime"],
    ],
}
_SKIP = ("-", "_", "")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_TIME = re.compile(r"\d{9,19}(\.\d*)?|\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}\b.*|\d{4}-\d\d-\d\dT.*")


def plain(name: str) -> str:
    """A column name without case, punctuation or RecBole's `:type` ending."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip().lower()))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_code_name(name: str) -> bool:
    """Whether a plain name is one like `bookref`, which gives way to any other name for an item."""
    return name in _NAMES["item"][-1]


def known_names(cells: Sequence[str], spec: str | None) -> int:
    """How many of these cells name a column."""
    names = {name for tiers in _NAMES.values() for tier in tiers for name in tier} | {"id", "text"}
    names |= {plain(token.split("=")[-1]) for token in (spec or "").split(",")} - {""}
    return sum(plain(cell) in names for cell in cells)


def named(header: Sequence[str], role: str, where: str) -> int | None:
    """The position of the column with a usual name for this role."""
    for tier in _NAMES[role]:
        found = [at for at, name in enumerate(header) if plain(name) in tier]
        if len(found) > 1 and role != "time":
            choices = " and ".join(f'"{header[at]}"' for at in found)
            raise DistrecError(
                f"{where}: {choices} could each be the {role}. "
                f"Say which with --columns {role}={header[found[0]]}."
            )
        if found:
            return found[0]
    return None


def find_roles(
    header: Sequence[str] | None,
    sample: Sequence[Sequence[str]],
    spec: str | None,
    needed: Collection[str],
    where: str,
    remembered: Mapping[str, str],
) -> Roles:
    """`sample` holds the first values of each column. `spec` is the value of --columns.

    `remembered` has the names that roles had in training, for those that have no usual name.
    """
    tokens = [token.strip() for token in spec.split(",")] if spec else []
    if tokens and "=" not in "".join(tokens):
        roles = _listed(tokens, header, len(sample), where)
    elif header is None:
        roles = _by_position(sample, needed)
    else:
        roles = _assigned(tokens, header, where)
        for role in _NAMES:
            at = None if role in roles else named(header, role, where)
            if at is not None and at not in roles.values():
                roles[role] = at
        for role, name in remembered.items():
            if name in header and header.index(name) not in roles.values():
                roles.setdefault(role, header.index(name))
        if len(header) == len(needed) == 1:
            roles = dict.fromkeys(needed, 0)
    if missing := [role for role in needed if role not in roles]:
        found = f"the columns {', '.join(header)}" if header else f"{len(sample)} column(s)"
        spare = [role for role in ("rating", "time") if role not in needed]
        shown = {"user", "item", *needed, *spare[: max(len(sample) - len(needed), 0)]}
        example = ",".join(role for role in _NAMES if role in shown)
        raise DistrecError(
            f"{where} has {found}, and it is not clear which is the {' or the '.join(missing)}. "
            f"Give each column's role in order, as in --columns {example}, with - to skip one."
        )
    return roles


def unexplained_numbers(
    header: Sequence[str] | None, sample: Sequence[Sequence[str]], roles: Roles
) -> list[str]:
    """The names of the numeric columns that have no role, and so might be a rating."""
    return [
        name
        for at, name in enumerate(header or [])
        if at not in roles.values()
        and not re.search(r"(id|index|^unnamed\d*|^)$", plain(name))
        and mostly(_NUMBER, sample[at])
    ]


def mostly(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > sum(map(bool, cells))


def is_numeric(cells: Sequence[str]) -> bool:
    return mostly(_NUMBER, cells)


def _by_position(sample: Sequence[Sequence[str]], needed: Collection[str]) -> Roles:
    roles = dict(
        zip(needed if len(sample) == 1 else ("user", "item"), range(len(sample)), strict=False)
    )
    if len(sample) > 2:
        roles["time" if mostly(_TIME, sample[2]) else "rating"] = 2
    if len(sample) > 3 and "time" in roles:
        roles["rating"] = 3
    elif len(sample) > 3 and (mostly(_TIME, sample[3]) or is_numeric(sample[3])):
        roles["time"] = 3
    return roles


def _listed(tokens: list[str], header: Sequence[str] | None, width: int, where: str) -> Roles:
    """Roles in the file's order, or else header names in the order user, item, rating, time."""
    roles = [_role(token) for token in tokens]
    names = [plain(name) for name in header or []]
    if header and all(plain(token) in names for token in tokens if token not in _SKIP):
        if not {"user", "item"} <= set(roles) or None in roles:
            roles = ["user", "item", "rating", "time"]
        pairs = [f"{r}={t}" for r, t in zip(roles, tokens, strict=False) if t not in _SKIP]
        return _assigned(pairs, header, where)
    if None in roles:
        unnamed = [token for token in tokens if token not in _SKIP and plain(token) not in names]
        wrong = next((token for token in unnamed if not _role(token)), unnamed[0])
        raise DistrecError(
            f'--columns: "{wrong}" is not a column of {where}. Give only header names, or only '
            f"roles, which are {', '.join(_NAMES)}, and - skips a column."
        )
    given = [role for role in roles if role != "-"]
    if len(given) != len(set(given)):
        raise DistrecError(f"--columns {','.join(tokens)} gives one role to two columns.")
    return {role: at for at, role in enumerate(roles[:width]) if role and role != "-"}


def _assigned(pairs: list[str], header: Sequence[str], where: str) -> Roles:
    roles, names = {}, [plain(name) for name in header]
    for pair in pairs:
        role, _, name = (part.strip() for part in pair.partition("="))
        if role not in _NAMES:
            raise DistrecError(f'--columns: "{role}" is not one of {", ".join(_NAMES)}.')
        if plain(name) not in names:
            raise DistrecError(f'{where} has no column "{name}". It has {", ".join(header)}.')
        roles[role] = header.index(name) if name in header else names.index(plain(name))
    return roles


def _role(token: str) -> str | None:
    if token in _SKIP:
        return "-"
    found = (role for role, tiers in _NAMES.items() if any(plain(token) in t for t in tiers))
    return next(found, None)
