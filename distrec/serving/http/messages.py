"""What may be asked, with its limits, and what is answered. The OpenAPI page comes from these."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints
from typing_extensions import TypedDict

from distrec.data.reading.values import LONGEST_ID, text_of

HEAD_BYTES = 64 << 10
BODY_BYTES = 4 << 20
LONGEST_LIST = 1000
LONGEST_HISTORY = 20_000  # Netflix's keenest user rated 17,653 films
MOST_PAIRS = 20_000
MOST_LISTED = 100_000
MOST_CONDITIONS = 50
REPEATABLE = "only", "never", "where"  # in a URL
TOO_LARGE = f"The body is larger than {BODY_BYTES >> 20} MB. Send less at a time."


def _as_text(given: Any) -> Any:
    return text_of(given) if type(given) in (int, float) else given


def _as_event(given: Any) -> Any:
    return given if isinstance(given, dict) else {"item": given}


def _at_most(length: int) -> Any:
    return Field(max_length=length, fail_fast=True)


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_ID)]
Id = Annotated[Text, BeforeValidator(_as_text, json_schema_input_type=str | int)]
Number = Annotated[float, Field(ge=-1e9, le=1e9)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Event(Message):
    item: Id
    rating: Number | None = None
    """For a run that was trained on ratings. Without it, the item was liked."""
    count: Annotated[Number, Field(gt=0)] | None = None
    """For any other run: how many."""
    time: datetime | None = None
    """In ISO 8601, or in seconds since 1970."""


class Pair(Message):
    user: Id
    item: Id
    time: datetime | None = None


class UserEvent(Event):
    user: Id


class Filtered(Message):
    n: int = Field(10, ge=1, le=LONGEST_LIST)
    """The length of the list."""
    only: Annotated[tuple[Id, ...], _at_most(MOST_LISTED)] | None = None
    """The only items to offer."""
    never: Annotated[tuple[Id, ...], _at_most(MOST_LISTED)] = ()
    """Items never to offer."""
    where: Annotated[tuple[Text, ...], _at_most(MOST_CONDITIONS)] = ()
    """Tests of the item file's columns, such as `category=toys|games` or `stock>0`."""


class SimilarQuery(Filtered):
    item: Id


class ListOptions(Filtered):
    keep_seen: bool = False
    """Also offer what the user has."""
    reasons: bool = False
    """Give the items of the history that did most for each item."""


class ListQuery(ListOptions):
    user: Id


class ListBody(ListOptions):
    user: Id | None = None
    """Without a user, the history is that of a visitor."""
    history: Annotated[
        list[Annotated[Event, BeforeValidator(_as_event, json_schema_input_type=Event | Id)]],
        _at_most(LONGEST_HISTORY),
    ] = []
    """Item ids or events that training did not have, oldest first."""


class PredictBody(Message):
    pairs: Annotated[list[Pair], _at_most(MOST_PAIRS)]
    history: Annotated[list[UserEvent], _at_most(LONGEST_HISTORY)] = []
    """Events that training did not have, of any users."""


class Titled(TypedDict):
    item: str
    title: str


class Offer(Titled):
    score: float
    reasons: NotRequired[list[Titled]]


class Answer(TypedDict):
    run: str
    notes: list[str]


class ItemsAnswer(Answer):
    items: list[Offer]


class ListAnswer(ItemsAnswer):
    popular: bool  # whether nothing was known of the user


class Prediction(TypedDict):
    user: str
    item: str
    prediction: float


class PredictAnswer(Answer):
    predictions: list[Prediction]


class Health(Answer):
    status: Literal["ok", "stale"]
