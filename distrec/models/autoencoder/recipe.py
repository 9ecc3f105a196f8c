"""The autoencoders' settings, as a function of the dataset's statistics.

The values were searched on validation data. Between two sizes they are interpolated.
"""

import math
from collections.abc import Iterator

import numpy as np

from distrec.data.dataset import Side
from distrec.models.base import (
    DatasetStatistics,
    Recipe,
    rounded,
)
from distrec.settings.job import Train
from distrec.settings.request import MemberRequest

# Item rows at 10^5 ratings and at 10^6, then user rows at the same two sizes.
_FOR_RATINGS = {
    "hide": (0.35, 0.47, 0.23, 0.47),
    "visible_weight": (0.27, 0.7, 0.4, 0.7),
    "dropout": (0.27, 0.07, 0.4, 0.07),
    "row_scale": (5.5, 3.5, 3.1, 3.5),
    "output_lr": (2.5, 0.9, 2.5, 0.9),
    "output_decay": (3.0, 2.2, 1.1, 1.7),
    "marker_decay": (0.08, 0.6, 0.45, 0.6),
    "lr": (0.0022, 0.0025, 0.0014, 0.003),
    "put_back_lr": (0.1, 0.5, 0.1, 0.5),
    "weight_decay": (0.7, 2.0, 2.0, 1.35),
}
_WIDTHS = (384, 256, 128, 64)
_TUNED_WIDTH = 256
_MOST_WEIGHTS = 1 << 26  # in a table of cosines, unless it is the narrowest
_TUNED_TOUCHES = 50  # the updates that a wide row had in an epoch, at most, where decay was tuned


def autoencoder_recipes(
    data: DatasetStatistics, asked: MemberRequest, width: int | None
) -> Iterator[tuple[int, Recipe]]:
    """Hidden widths, unless one is given, each with the settings that autoencoders share."""
    widest = 256 if data.implicit or data.ratings < 300_000 else 384
    sides = [asked.model["rows"]] if "rows" in asked.model else _orientations(data, asked)
    for side in sides:
        narrowest = 0 if side == sides[-1] else 128  # below that, the other side does better
        for each in [width] if width else [w for w in _WIDTHS if narrowest <= w <= widest]:
            yield each, _recipe(data, asked, side, each)


def cosine_recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
    """One tied table with no activation, for the clicks of a large catalogue."""
    epochs = asked.train.get("epochs") or round(np.clip(18 * (1e6 / data.ratings) ** 0.35, 6, 30))
    model = {"loss": "multinomial", "activation": "linear", "tied": True, "marker": False}
    model |= {"temperature": 0.12, "in_batch": True, "samples": 256}
    model |= {"hide": 0.3, "dropout": 0.0, "row_scale": 0.0}
    train = {"batch_size": min(512, 4 * _batch_size(data.users)), "lr": 0.02, "weight_decay": 0.1}
    train |= {"epochs": epochs, "validate_every": -(-epochs // 3)}
    for width in _WIDTHS[1:]:
        if width * data.items <= _MOST_WEIGHTS or width == _WIDTHS[-1]:
            yield {"model": model | {"layers": [width]}, "train": train}


def _recipe(data: DatasetStatistics, asked: MemberRequest, side: Side, width: int) -> Recipe:
    rows, columns = (data.users, data.items)[:: 1 if side == "users" else -1]
    batch = asked.train.get("batch_size") or _batch_size(rows)
    epochs = asked.train.get("epochs") or round(np.clip(60 * (1e6 / data.ratings) ** 0.35, 12, 60))
    # AdamW's decay acts at each update of a row, and should not grow with the updates an epoch has.
    steps = math.ceil(rows / batch)
    touches = -steps * math.expm1(-data.ratings / columns / steps)
    decay = min(1.0, _TUNED_TOUCHES / touches) * (asked.train.get("optimizer", "adamw") == "adamw")
    train = {"batch_size": batch, "epochs": epochs}
    if data.implicit:
        model = {"loss": "multinomial", "marker": False, "row_scale": 1.8, "hide": 0.18}
        model |= {"dropout": 0.2, "output_decay": 0.45}
        train |= {"lr": 0.012, "weight_decay": rounded(decay), "validate_every": -(-epochs // 10)}
    else:
        size, model = math.log10(data.ratings), {}
        for name, values in _FOR_RATINGS.items():
            ends = values[:2] if side == "items" else values[2:]
            group = train if name in Train.model_fields else model
            group[name] = rounded(np.interp(size, [5, 6], ends))
        train["weight_decay"] = rounded(decay * train["weight_decay"])
    # A narrow layer's outputs move less for a step of one size.
    train["lr"] = rounded(train["lr"] * max(1, _TUNED_WIDTH / width) ** 0.5)
    return {"model": {"rows": side, **model}, "train": train}


def _orientations(data: DatasetStatistics, asked: MemberRequest) -> list[Side]:
    """Item rows predict ratings better, unless users far outnumber items or rate very few."""
    many_users = data.users > 5 * data.items or data.ratings < 10 * data.users
    if data.implicit or many_users or asked.model.get("refeed"):
        return ["users"]
    return ["items"] if data.users < data.items else ["items", "users"]


def _batch_size(rows: int) -> int:
    """128, unless an epoch would then have under 8 steps or over 300."""
    size = 2 ** math.floor(math.log2(max(rows / 8, 1))) if rows < 1024 else 128
    while rows / size > 300 and size < 2048:
        size *= 2
    return int(size)
