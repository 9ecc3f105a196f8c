"""The usual names of columns, and the look of their values."""

import re
from collections.abc import Callable, Collection, Sequence

from distrec.data.reading import values
from distrec.data.reading.messages import InputError

_USERS = "user customer cust reviewer visitor member account client profile shopper player reader"
_ITEMS = "item movie product film book article song track artist anime game business video recipe"
_KEYS = "no nr num number ref code key"
_DEEDS = "order purchase transaction event sale"
ITEM_CODES = [word + key for word in _ITEMS.split() for key in _KEYS.split()]
ITEM_LISTS = [word + end for word in _ITEMS.split() for end in ("s", "ids", "list", "idlist")]
ITEM_LISTS += ["skus", "history", "sequence", "basket"]
QUANTITIES = ["quantity", "qty", "units", "quantityordered", "orderquantity", "orderqty"]
TITLES = ["title", "name", "movietitle", "booktitle", "itemname", "productname", "producttitle"]
DESCRIPTIONS = ["description", "itemdescription", "productdescription"]
# For each role, names in tiers. A name in an earlier tier beats one in a later tier.
NAMES = {
    "user": [
        [f"{word}id" for word in _USERS.split()] + ["uid"],
        [*_USERS.split(), "username", "reviewername"],
        ["sessionid"],
        [word + key for word in _USERS.split() for key in _KEYS.split()],
        ["buyerid", "buyer", "customeremail", "email", "users", "userids"],
    ],
    "item": [
        [f"{word}id" for word in _ITEMS.split()] + ["iid", "asin", "isbn", "sku", "stockcode"],
        [*_ITEMS.split(), "parentasin"],
        ["title", "itemname", "productname"],
        ITEM_CODES,
        ITEM_LISTS,
    ],
    "rating": [
        ["rating", "ratings", "overall", "stars", "starrating", "bookrating", "userrating"],
        ["score", "reviewscore", "rate"],
    ],
    "count": [
        ["count", "counts", "plays", "playcount", "clicks", "views", "quantity", "weight"],
        QUANTITIES,
    ],
    "time": [
        ["timestamp", "unixreviewtime", "unixtime", "ts", "datetime", "eventtime", "ratedat"],
        ["date", "reviewdate", "ratingdate", "createdat", "invoicedate"],
        ["time", "reviewtime"],
        [word + end for word in _DEEDS.split() for end in ("date", "time", "timestamp")],
        ["orderedat", "purchasedat", "timestamps", "times", "dates"],
    ],
}
_KNOWN = {name for tiers in NAMES.values() for tier in tiers for name in tier}
_KNOWN |= {"id", "text", "who", "what", "source", "target", "author", *TITLES, *DESCRIPTIONS}
_INTERACTION = re.compile(
    r"(is|has|was|did)?(click|lik|purchas|bought|buy|watch|view|play|listen|read|seen|visit|open"
    r"|order|convert|conversion|interact|interaction|engag|favou?rit|label|target)(e|ed)?"
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_TIME = re.compile(
    r"\d{9,19}(\.\d*)?|\d\.\d+e\+(0[89]|1\d)|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\.0+)?"
    r"|\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}\b.*|\d{4}-?\d\d-?\d\dT.*"
    r"|\d{1,3}([.,\s]\d{3}){2,}|(\d\d? [A-Z][a-z]+|[A-Z][a-z]+ \d\d?,) \d{4}\b.*"
)


def plain(name: str) -> str:
    """A column name without case, punctuation or RecBole's `:type` ending."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip().lower()))


def role_of(name: str) -> str | None:
    return next((r for r, tiers in NAMES.items() if any(plain(name) in t for t in tiers)), None)


def has_role(header: Sequence[str] | None, *roles: str) -> bool:
    """Whether each of these roles has a column with a usual name."""
    return set(roles) <= set(map(role_of, header or []))


def named(header: Sequence[str], role: str, where: str) -> int | None:
    """The position of the column with a usual name for this role."""
    for tier in NAMES[role]:
        found = [at for at, name in enumerate(header) if plain(name) in tier]
        if found:
            return found[0] if role == "time" else the_one(found, header, role, where)
    return None


def the_one(found: Sequence[int], header: Sequence[str], role: str, where: str) -> int:
    if len(found) > 1:
        choices = " and ".join(f'"{header[at]}"' for at in found)
        raise InputError(
            f"{where}: {choices} could each be the {role}. "
            f"Say which with --columns {role}={header[found[0]]}."
        )
    return found[0]


def is_header(cells: Sequence[str], also: Collection[str] = ()) -> bool:
    """Whether these cells name columns, with the usual names or `also` these."""
    others = set(map(plain, also)) - {""}
    known = sum(is_name(cell) or plain(cell) in others for cell in cells)
    return known >= min(2, len(cells)) and not any(map(is_number, cells))


def is_name(cell: str) -> bool:
    return plain(cell) in _KNOWN or bool(re.search(r"(?i:[_ ](id|title|name))$|[a-z]I[dD]$", cell))


def names_an_interaction(name: str) -> bool:
    """Such as `clicked` or `is_purchase`."""
    return bool(_INTERACTION.fullmatch(plain(name)))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell))


def has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    """Whether more than half of the cells that are filled pass the test."""
    return 2 * sum(bool(cell and test(cell)) for cell in cells) > sum(map(bool, cells))


def is_yes_or_no(cells: Sequence[str], digits: bool = False) -> bool:
    """Whether a column holds yes and no: in words or, with `digits`, also as 1, 0 and -1."""
    filled = [cell.lower() for cell in cells if cell.lower() not in values.NOTHING]
    words = sum(cell in values.YES or cell in values.NO for cell in filled)
    ones = sum(bool(re.fullmatch(r"(-?1|0)([.,]0+)?", cell)) for cell in filled)
    if cells and not filled:  # a rare yes, among cells that are empty for no
        return digits
    return words + ones > 0.9 * len(filled) and bool(words or digits)
