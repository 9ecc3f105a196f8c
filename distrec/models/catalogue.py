"""Every model by name, and the ones to use when none is named."""

from distrec.models.base import Model, Shape
from distrec.models.cidl.model import CIDL
from distrec.models.deepae import DeepAE
from distrec.models.ease import EASE
from distrec.models.revae import REVAE
from distrec.settings.request import Request

MODELS: dict[str, type[Model]] = {"deepae": DeepAE, "revae": REVAE, "cidl": CIDL, "ease": EASE}


def best_models(shape: Shape) -> list[str]:
    """What to train, and blend if there are several, when the user names no model."""
    if not shape.implicit:
        return ["deepae"]
    if shape.words:
        return ["cidl"]
    return ["deepae", "ease"] if EASE.is_exact(shape) else ["deepae", "cidl"]


def interest_model(rank: int) -> Request:
    """A quick model of who rates what, which keeps obscure items out of a list by stars."""
    return {"model": {"name": "ease", "rank": rank}}
