"""CIDL's settings, as a function of the data's shape.

The end points were searched on validation data with 1, 6, 80 and 140 interactions a user.
"""

import math

import numpy as np

from distrec.models.base import Shape, rounded
from distrec.settings.request import Request


def cidl_recipe(shape: Shape, asked: Request) -> Request:
    model = asked["model"]
    worded = shape.words > 0 and model.get("text", True)
    per_user, per_item = shape.ratings / shape.users, shape.ratings / shape.items
    # Without text only the product of λu and λv matters. With it, the less that is known of a
    # user, the harder their vector is shrunk, and the freer items are to leave their text.
    product = max(5 / per_user**0.3, math.sqrt(per_user * per_item))
    lambda_u = math.sqrt(product)
    if worded:
        lambda_u *= np.interp(math.log(per_user), [0, math.log(6)], [13, 2.3])
    factors = 512 if worded else 128
    while factors > 32 and 24 * factors * (shape.users + shape.items) > shape.memory:
        factors //= 2
    density = per_user / shape.items
    background = max(2 * density, min(per_user**1.2 / 1100, 1.5 * math.sqrt(density)))
    chosen = {
        "factors": factors,
        "lambda_u": rounded(lambda_u),
        "lambda_v": rounded(product / lambda_u),
        "background": rounded(np.clip(background, 0.008, 0.35)),
    }
    if worded and shape.ratings == shape.users:
        # No two items share a user, and nothing can be validated. So items keep to their text,
        # which is also safe when the one item of each user is not a fair draw.
        chosen |= {"lambda_u": 10.0, "lambda_v": 10.0, "lambda_n": 20.0}
    epochs = 12 if worded else 10
    train = {"lr": 0.006, "weight_decay": 0.3, "batch_size": 1024, "put_back": 0.17}
    if model.get("text_loss") == "reconstruction":
        # A sigmoid code is about √K / 2 long, where a contrastive one has length 1.
        chosen |= {"factors": min(factors, 128), "lambda_n": 10.0}
        train |= {"lr": 0.003, "batch_size": 256}
    if model.get("solver") == "sgd":
        epochs, train["lr"] = 3 * epochs, 0.03
    if model.get("solver") == "bayes":
        chosen["factors"] = min(factors, 128)
    epochs = asked["train"].get("epochs", epochs)
    return {"model": chosen, "train": train | {"epochs": epochs, "validate_every": -(-epochs // 3)}}
