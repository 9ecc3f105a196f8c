"""Write a small synthetic catalogue: ratings.csv and items.csv, with planted tastes for genres.

python examples/synthetic.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

GENRES = {
    "Space": "rocket orbit planet alien galaxy captain",
    "Crime": "detective murder alibi witness heist police",
    "Romance": "wedding letter kiss summer promise heart",
    "Western": "sheriff desert horse outlaw ranch duel",
    "Horror": "ghost cellar curse scream midnight mask",
    "Comedy": "prank neighbour holiday mistake clown party",
}


def catalogue(users=1000, items=300, seed=0):
    """Ratings (user, item, rating, timestamp) and items (item, title, text).

    People mostly rate the genres that they like, and rate those higher.
    """
    rng, names = np.random.default_rng(seed), list(GENRES)
    genre = rng.integers(len(names), size=items)
    taste = rng.normal(size=(users, len(names)))[:, genre]
    appeal = 1.2 * taste + rng.normal(0, 0.8, items) + rng.gumbel(size=(users, items))
    counts = rng.integers(items // 20, items // 4, size=(users, 1))
    user, item = np.nonzero((-appeal).argsort(1).argsort(1) < counts)
    stars = 2.8 + 0.8 * taste[user, item] + rng.normal(0, 0.4, items)[item]
    stars += rng.normal(0, 0.3, users)[user] + rng.normal(0, 0.4, len(user))
    ratings = pd.DataFrame({
        "user": (user + 1).astype(str),
        "item": (item + 1).astype(str),
        "rating": stars.round().clip(1, 5),
        "timestamp": rng.integers(1_600_000_000, 1_700_000_000, len(user)),
    })  # fmt: skip
    about = pd.DataFrame({
        "item": np.arange(1, items + 1).astype(str),
        "title": [f"Synthetic {names[g]} film {at + 1}" for at, g in enumerate(genre)],
        "text": [" ".join(rng.choice(GENRES[names[g]].split(), 8)) for g in genre],
    })  # fmt: skip
    return ratings, about


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in zip(("ratings.csv", "items.csv"), catalogue(), strict=True):
        frame.to_csv(folder / name, index=False)
