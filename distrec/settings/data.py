"""How files are read, and how ratings become a dataset. Each setting is also a CLI option."""

import codecs
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from distrec.settings.base import Settings, spelt

# Kuchaiev and Ginsburg's periods: the first day of train, the first of test and the last of test.
NETFLIX_SPLITS = {
    "netflix-full": ("1999-12-01", "2005-12-01", "2005-12-31"),
    "netflix-1y": ("2004-06-01", "2005-06-01", "2005-06-30"),
    "netflix-6m": ("2005-06-01", "2005-12-01", "2005-12-31"),
    "netflix-3m": ("2005-09-01", "2005-12-01", "2005-12-31"),
}
SOURCES = "valid", "test", "items"  # the options that name more files or tables


class Reading(Settings):
    columns: str | None = None
    """Each column's role in order (user,item,-,rating), or roles by header name (user=who)."""
    layout: Literal["pairs", "lists", "matrix"] | None = None
    """A user and an item in each row, a user and all their items, or users by items."""
    header: bool | None = None
    """Whether the first row names the columns, where that is ambiguous: yes or no."""
    encoding: str = "utf-8"
    """The encoding of text files, such as latin-1 or utf-16."""
    time_format: str | None = None
    """How dates are written, where that is ambiguous, such as %d/%m/%Y."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where a number such as 1.500 is ambiguous. The other groups thousands."""

    @field_validator("columns", mode="before")
    @classmethod
    def _joined(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @field_validator("encoding", "items_encoding", check_fields=False)
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError as error:
            raise ValueError(str(error)) from None


class Preparing(Reading):
    valid: Any = None
    """Your own validation ratings. Without them, validation is cut from the ratings."""
    test: Any = None
    """Your own test ratings."""
    split: (
        Literal[
            "random", "time", "per-user", "netflix-full", "netflix-1y", "netflix-6m", "netflix-3m"
        ]
        | None
    ) = None
    """How to cut a test set. Without this or --test there is none."""
    feedback: Literal["explicit", "implicit"] | None = None
    """Predict ratings, or rank from interactions. Implicit if no rating varies."""
    items: Any = None
    """A file of item ids with titles and text."""
    items_encoding: str | None = None
    """The encoding of the --items file, if it differs from --encoding."""
    valid_share: float = Field(0.05, gt=0, lt=1)
    """The share of the training data that goes to validation."""
    test_share: float = Field(0.1, gt=0, lt=1)
    """The share that a random split tests on, or the last share that a time split holds out."""
    per_user: int = Field(10, ge=1)
    """The items of each user that a per-user split keeps out of test."""
    test_from: str | None = None
    """The date at which a time split's training period ends."""
    split_seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the split."""
    since: str | None = None
    """Leave out ratings before this date."""
    until: str | None = None
    """Leave out ratings after this date."""
    threshold: float | None = None
    """Count ratings at or above this as interactions, and leave out the rest."""
    min_user: int = Field(1, ge=1)
    """Leave out users with fewer ratings than this."""
    min_item: int = Field(1, ge=1)
    """Leave out items with fewer ratings than this."""
    drop_unseen: bool = False
    """Leave out held-out ratings of users and items that are absent from train."""
    words: int = Field(20_000, ge=1)
    """The largest vocabulary for item text."""
    skip_bad_rows: bool = False
    """Count bad rows and write them to bad-rows.csv, instead of stopping."""
    memory: float = Field(2.0, ge=0.75)
    """The memory that preparing may use, in GB."""
    scratch: str | None = None
    """The folder for scratch files, which take about 30 bytes a rating."""

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if given.get("split") in NETFLIX_SPLITS:
            dates = NETFLIX_SPLITS[given["split"]]
            implied = dict(zip(("since", "test_from", "until"), dates, strict=True))
            implied["drop_unseen"] = True
        if given.get("threshold") is not None:
            implied["feedback"] = "implicit"
        for option, split in (
            ("test_from", "time"),
            ("per_user", "per-user"),
            ("test_share", "random"),
        ):
            if given.get(option) is not None and (split == "time" or given.get("test") is None):
                implied.setdefault("split", split)
        return implied | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.threshold is not None and self.feedback == "explicit":
            raise ValueError("--threshold makes implicit feedback. Leave out --feedback explicit")
        if self.test is not None and self.split in ("random", "per-user"):
            raise ValueError(f"--test and --split {self.split} both give a test set. Choose one")
        if self.test_from and not self.by_time:
            raise ValueError(f"--test-from needs --split time, not --split {self.split}")
        return self

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        split = f"--split {self.split}"
        own_valid, own_test = self.valid is not None, self.test is not None
        netflix, drawn = self.split in NETFLIX_SPLITS, self.split in ("random", "per-user")
        # An option, when it has no effect, and why.
        for option, unused, cause in (
            ("per_user", own_test, "with --test"),
            ("per_user", self.split != "per-user", "without --split per-user"),
            ("test_share", own_test, "with --test"),
            ("test_share", self.split not in ("random", "time"), f"with {split}"),
            ("test_share", self.test_from, "with --test-from"),
            ("valid_share", own_valid, "with --valid"),
            ("valid_share", netflix, f"with {split}"),
            ("valid_share", own_test and self.test_from, "with --test and --test-from"),
            ("split", self.split == "time" and own_valid and own_test, "with --valid and --test"),
            ("split_seed", self.split == "time", f"with {split}"),
            ("split_seed", own_valid and not drawn, "with --valid"),
            ("items_encoding", self.items is None, "without --items"),
            ("words", self.items is None, "without --items"),
        ):
            if unused and option in self.model_fields_set and getattr(self, option) is not None:
                raise ValueError(f"{spelt('--', option)} has no effect {cause}. Leave it out")
        return self

    @property
    def by_time(self) -> bool:
        return self.split == "time" or self.split in NETFLIX_SPLITS
