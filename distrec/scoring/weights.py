"""The weights of a blend. No torch here."""

from pydantic import BaseModel


class Weights(BaseModel, frozen=True):
    """rating = baseline + Σ rating[k] · (scorer k - baseline)

    ranking score = Σ ranking[k] · scorer k + popularity · log(1 + count) + item_bias · bias

    For a pair with a time, `timed` replaces `rating`, and goes on to weigh the temporal residuals.
    """

    rating: list[float] = []
    ranking: list[float]
    popularity: float = 0.0
    item_bias: float = 0.0
    timed: list[float] = []
