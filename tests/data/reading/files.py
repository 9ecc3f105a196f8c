"""Small files, and what `prepare` makes of them."""

import numpy as np
import pandas as pd

import distrec
from tests.support import entries

PAIRS = pd.DataFrame({"user": np.arange(120) // 6 + 101, "item": np.arange(120) * 7 % 30 + 1})
STARS = PAIRS.assign(rating=np.random.default_rng(0).integers(1, 6, 120))


def prepared(source, folder, **options):
    return distrec.prepare(source, folder / "out", quiet=True, **options)


def written(folder, text, name="ratings.csv", encoding="utf-8"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def bare(frame, **options):
    """As text with no header."""
    return frame.to_csv(**{"index": False, "header": False} | options)


def read(source, folder, **options):
    """The dataset's description, and each pair's value. Text stands for a file that holds it."""
    about = prepared(
        written(folder, source) if isinstance(source, str) else source, folder, **options
    )
    found = entries(folder / "out")
    return about, dict(
        zip(zip(found["user"], found["item"], strict=True), found["rating"], strict=True)
    )


def values_of(frame, values=1):
    pairs = zip(frame["user"].astype(str), frame["item"].astype(str), strict=True)
    return dict(zip(pairs, np.broadcast_to(values, len(frame)).tolist(), strict=True))
