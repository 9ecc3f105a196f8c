"""Which column has which role: as `--columns` says, as earlier files had it, or as is usual."""

from collections.abc import Collection, Mapping, Sequence

from distrec.data.reading import names
from distrec.data.reading.layouts import LISTS, MATRIX
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import NAMES, is_number, is_time, mostly, plain
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Source

Roles = dict[str, int]
"""The position of the column that has each role."""

IDS = ("user", "item")
_SKIP = ("-", "_", "")
_RIVAL = {"rating": "count", "count": "rating"}


def find_roles(source: Source, spec: str | None, earlier: Remembered | None) -> Roles:
    """`spec` is the value of --columns."""
    header, given = source.header, given_roles(source, spec)
    roles = {role: at for role, at in given.items() if at is not None}
    if not is_listed(spec):
        if header is None:
            roles = _as_before(source, earlier) if earlier else _by_position(source.sample)
        else:
            roles = _by_name(source, header, roles, set(given), earlier)
    # What the first file called or placed as a rating may have turned out to be a count.
    if earlier and earlier.counts and "rating" in roles and "count" not in roles:
        name = plain(earlier.headers.get("count", ""))
        if header is None or plain(header[roles["rating"]]) == name:
            roles["count"] = roles.pop("rating")
    return roles


def given_roles(source: Source, spec: str | None) -> Mapping[str, int | None]:
    """The roles that --columns gives. `time=-` says that no column has the role."""
    if is_listed(spec):
        return _listed(tokens_of(spec), source)
    pairs = [(r.strip(), n.strip()) for r, _, n in (t.partition("=") for t in tokens_of(spec))]
    return _assigned(pairs, source) if source.header else {}


def tokens_of(spec: str | None) -> list[str]:
    return [token.strip() for token in spec.split(",")] if spec else []


def is_listed(spec: str | None) -> bool:
    """Whether --columns is a list, which gives every role that there is."""
    return bool(spec) and "=" not in str(spec)


def require_roles(source: Source, roles: Roles, needed: Collection[str]) -> None:
    if missing := [role for role in needed if role not in roles]:
        header, width = source.header, len(source.sample)
        found = f"the columns {', '.join(header)[:300]}" if header else f"{width} column(s)"
        spare = [role for role in ("rating", "time") if role not in needed]
        shown = {*IDS, *needed, *spare[: max(width - len(needed), 0)]}
        example = ",".join(role for role in NAMES if role in shown)
        raise InputError(
            f"{source.name} has {found}, and it is not clear which is the "
            f"{' or the '.join(missing)}. Give each column's role in order, as in "
            f"--columns {example}, with - to skip one." + f" {LISTS} {MATRIX}" * ("item" in missing)
        )


def _by_name(
    source: Source, header: list[str], roles: Roles, settled: set[str], earlier: Remembered | None
) -> Roles:
    def free(role: str) -> bool:
        return role not in settled and role not in roles and _RIVAL.get(role) not in roles

    def unused(ignored: Collection[str] = ()) -> list[str]:
        return ["" if at in roles.values() or n in ignored else n for at, n in enumerate(header)]

    for role, name in earlier.headers.items() if earlier else ():
        if free(role) and name and (at := _position(name, unused())) is not None:
            roles[role] = at
    for role in filter(free, NAMES):
        left = unused(earlier.ignored if earlier and role not in earlier.headers else ())
        at = names.named(left, role, source.name)
        if at is None and role == "count":
            found = [
                at
                for at, name in enumerate(left)
                if names.names_an_interaction(name) and names.is_yes_or_no(source.sample[at], True)
            ]
            at = names.the_one(found, header, role, source.name) if found else None
        if at is not None:
            roles[role] = at
    return roles


def _by_position(sample: Sequence[Sequence[str]]) -> Roles:
    roles = dict(zip(IDS, range(len(sample)), strict=False))
    if len(sample) > 2 and any(map(any, sample[2:4])):
        roles["time" if mostly(is_time, sample[2]) else "rating"] = 2
    if len(sample) > 3 and "time" in roles:
        roles |= {"rating": 3} if any(sample[3]) else {}
    elif len(sample) > 3 and (mostly(is_time, sample[3]) or mostly(is_number, sample[3])):
        roles["time"] = 3
    return roles


def _as_before(source: Source, earlier: Remembered) -> Roles:
    """For a file with no header, which may have fewer or more columns than the first had."""
    usual, order, width = _by_position(source.sample), earlier.order, len(source.sample)
    if not order or source.layout != earlier.layout or width < 2:
        return usual
    before = {role: at for at, role in enumerate(order) if role != "-"}
    ids = sorted(IDS, key=before.__getitem__)
    if earlier.headers:
        alike = (usual.get(r, usual.get(_RIVAL.get(r, r))) == at for r, at in before.items())
        if width != len(order) or all(alike):
            return usual
    elif width >= len(order):
        return before | ({"time": usual["time"]} if usual.get("time", 0) >= len(order) else {})
    elif order[:2] == ids or width == 2:
        return usual | {role: at for at, role in enumerate(ids)}
    raise InputError(
        f"{source.name} has no header and {width} columns, and training read {','.join(order)}. "
        "Give each column's role in order with --columns."
    )


def _listed(tokens: list[str], source: Source) -> Mapping[str, int | None]:
    """Roles in the file's order, or else header names in the order user, item, rating, time."""
    roles = ["-" if token in _SKIP else names.role_of(token) for token in tokens]
    unnamed = [t for t in tokens if t not in _SKIP and _position(t, source.header or []) is None]
    if source.header and not unnamed:
        if not set(IDS) <= set(roles) or None in roles:
            if len(tokens) > 4:
                raise InputError("--columns takes four names at most: user, item, rating and time.")
            third = (
                roles[2] if roles[2:] in (["count"], ["time"]) or "count" in roles[2:3] else None
            )
            roles = [*IDS, third or "rating", "time"]
        pairs = [(str(r), t) for r, t in zip(roles, tokens, strict=False) if t not in _SKIP]
        return _assigned(pairs, source)
    if None in roles:
        wrong = next((token for token in unnamed if not names.role_of(token)), unnamed[0])
        raise InputError(
            f'--columns: "{wrong}" is not a column of {source.name}. Give only header names, or '
            f"only roles, which are {', '.join(NAMES)}, and - skips a column."
        )
    given = [role for role in roles if role != "-"]
    if len(given) != len(set(given)):
        raise InputError(f"--columns {','.join(tokens)} gives one role to two columns.")
    return {role: at for at, role in enumerate(roles[: len(source.sample)]) if role in NAMES}


def _assigned(pairs: list[tuple[str, str]], source: Source) -> dict[str, int | None]:
    roles: dict[str, int | None] = {}
    header = source.header or []
    for role, name in pairs:
        if role not in NAMES:
            raise InputError(f'--columns: "{role}" is not one of {", ".join(NAMES)}.')
        at = None if name == "-" else _position(name, header)
        if at is None and name != "-":
            raise InputError(f'{source.name} has no column "{name}". It has {", ".join(header)}.')
        if role in roles or (at is not None and at in roles.values()):
            raise InputError(f"--columns {role}={name} repeats a role or a column.")
        roles[role] = at
    return roles


def _position(name: str, header: Sequence[str]) -> int | None:
    if name in header:
        return header.index(name)
    return next((at for at, each in enumerate(header) if plain(each) == plain(name) != ""), None)
