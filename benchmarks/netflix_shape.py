"""Synthetic ratings with the Netflix Prize's sizes and skew, and low-rank tastes planted in them.

python -m benchmarks.netflix_shape OUT.csv [SHARE_OF_USERS]
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv

import distrec

USERS, ITEMS, RATINGS = 480_189, 17_770, 100_480_507
STAR_SHARES = (0.046, 0.101, 0.287, 0.336, 0.231)
# Quantiles of the number of ratings. The real set's are at 0, 1/4, 1/2, 3/4 and 1 (and 0.99 for
# films); the others are set so that the totals come out right.
USER_COUNTS = {
    0: 1,
    0.02: 8,
    0.25: 34,
    0.5: 89,
    0.75: 245,
    0.9: 550,
    0.99: 1450,
    0.9999: 4500,
    1: 17_653,
}
ITEM_COUNTS = {
    0: 3,
    0.01: 50,
    0.25: 192,
    0.5: 561,
    0.75: 2668,
    0.9: 12_500,
    0.99: 97_128,
    1: 232_944,
}
RANK = 8
_BLOCK = 4096


def _counts(quantiles, size, rng):
    at = (rng.permutation(size) + 0.5) / size
    return np.exp(np.interp(at, list(quantiles), np.log(list(quantiles.values()))))


def blocks(users=USERS, items=ITEMS, seed=0):
    """Tables of user, item, rating and date, in blocks of users, as dense as Netflix's."""
    rng = np.random.default_rng(seed)
    activity = (_counts(USER_COUNTS, users, rng) * items / ITEMS).round().astype(int).clip(1)
    popularity = _counts(ITEM_COUNTS, items, rng)
    wheel = np.repeat(np.arange(items), np.ceil(popularity / popularity.mean() * 200).astype(int))
    item_bias, item_taste = rng.normal(0, 0.4, items), rng.normal(0, 1, (items, RANK))
    cuts = None
    for start in range(0, users, _BLOCK):
        wanted = activity[start : start + _BLOCK]
        pairs = np.zeros(0, np.int64)
        for _ in range(8):  # draw again for what repeats took away
            missing = wanted - np.bincount(pairs // items, minlength=len(wanted))
            who = np.repeat(np.arange(len(wanted)), missing)
            pairs = np.sort(np.append(pairs, who * items + rng.choice(wheel, len(who))))
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        user, item = np.divmod(pairs, items)
        bias, taste = (
            rng.normal(0, 0.4, len(wanted)),
            rng.normal(0, 0.5 / RANK**0.5, (len(wanted), RANK)),
        )
        liking = bias[user] + item_bias[item] + np.einsum("ij,ij->i", taste[user], item_taste[item])
        liking += rng.normal(0, 0.7, len(user))
        cuts = np.quantile(liking, np.cumsum(STAR_SHARES)[:-1]) if cuts is None else cuts
        days = rng.integers(10_926, 13_149, len(user), dtype=np.int32)  # 1999-12 to 2005-12
        yield pa.table({
            "user": user + start + 1,
            "item": item + 1,
            "rating": np.searchsorted(cuts, liking) + 1,
            "date": pa.array(days, pa.date32()),
        })  # fmt: skip


def dataset(folder, users=USERS, items=ITEMS, **options):
    """Prepare the ratings in `folder`, unless that has been done."""
    if not folder.exists():
        distrec.prepare(pa.concat_tables(blocks(users, items)), folder, quiet=True, **options)
    return folder


def twentieth(folder):
    return dataset(folder / "twentieth", USERS // 20)


def write_csv(path, users=USERS):
    with open(path, "wb") as file:
        for at, block in enumerate(blocks(users)):
            pa.csv.write_csv(block, file, pa.csv.WriteOptions(include_header=at == 0))


if __name__ == "__main__":
    write_csv(sys.argv[1], round(USERS * float(sys.argv[2] if len(sys.argv) > 2 else 1)))
