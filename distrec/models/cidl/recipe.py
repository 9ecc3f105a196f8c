"""CIDL's settings, as a function of the dataset's statistics.

The end points were searched on validation data with 1, 6, 80 and 140 interactions a user.
"""

import math
from collections.abc import Iterator

import numpy as np

from distrec.models.base import (
    DatasetStatistics,
    Recipe,
    rounded,
)
from distrec.settings.request import MemberRequest


def cidl_recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
    model = asked.model
    worded = data.words > 0 and model.get("text", True)
    per_user, per_item = data.ratings / data.users, data.ratings / data.items
    # Without text only the product of λu and λv matters. With it, the less that is known of a
    # user, the harder their vector is shrunk, and the freer items are to leave their text.
    product = max(5 / per_user**0.3, math.sqrt(per_user * per_item))
    lambda_u = math.sqrt(product)
    if worded:
        lambda_u *= np.interp(math.log(per_user), [0, math.log(6)], [13, 2.3])
    density = per_user / data.items
    background = max(2 * density, min(per_user**1.2 / 1100, 1.5 * math.sqrt(density)))
    chosen = {
        "lambda_u": rounded(lambda_u),
        "lambda_v": rounded(product / lambda_u),
        "background": rounded(np.clip(background, 0.008, 0.35)),
    }
    if worded and data.ratings == data.users:
        # No two items share a user, and nothing can be validated. So items keep to their text,
        # which is also safe when the one item of each user is not a fair draw.
        chosen |= {"lambda_u": 10.0, "lambda_v": 10.0, "lambda_n": 20.0}
    epochs, widest = (12, 512) if worded else (10, 128)
    train = {"lr": 0.006, "weight_decay": 0.3, "batch_size": 1024, "put_back": 0.17}
    if model.get("text_loss") == "reconstruction":
        # A sigmoid code is about √K / 2 long, where a contrastive one has length 1.
        chosen["lambda_n"], widest = 10.0, 128
        train |= {"lr": 0.003, "batch_size": 256}
    if model.get("solver") == "sgd":
        epochs, train["lr"] = 3 * epochs, 0.03
    if model.get("solver") == "bayes":
        widest = 128
    epochs = asked.train.get("epochs", epochs)
    train |= {"epochs": epochs, "validate_every": -(-epochs // 3)}
    for factors in (512, 256, 128, 64, 32):
        if factors <= widest:
            yield {"model": {"factors": factors, **chosen}, "train": train}
