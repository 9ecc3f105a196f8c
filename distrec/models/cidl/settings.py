"""CIDL's settings."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from distrec.settings.job import Activation, ModelSettings


class CIDLSettings(ModelSettings):
    fixed = ("factors", "layers", "text_loss")
    used_with = {
        "corruption": ("text_loss", "reconstruction"),
        "draws": ("solver", "bayes"),
        "posterior_temperature": ("solver", "bayes"),
    }

    factors: PositiveInt = 256
    """The width K of user and item vectors, and of the code."""
    layers: list[PositiveInt] = []
    """The widths between the words and the code."""
    activation: Activation = "sigmoid"
    """The activation of those layers, and of a reconstructing network's code and output."""
    text_loss: Literal["reconstruction", "contrastive"] = "contrastive"
    """Rebuild the bag of words, or match two random halves of it."""
    temperature: float = Field(0.13, gt=0)
    """The temperature of the contrastive loss."""
    corruption: float = Field(0.3, ge=0, lt=1)
    """The share of a reconstructing network's inputs that is masked."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the hidden layers."""
    confidence: float = Field(1.0, gt=0)
    """a: the weight of a pair with one interaction."""
    background: float = Field(0.01, gt=0)
    """b: the weight of every other pair."""
    lambda_u: float = Field(3.0, gt=0)
    """The precision of user vectors around their prior mean."""
    lambda_v: float = Field(1.0, gt=0)
    """The precision of item vectors around their text's code."""
    lambda_n: float = Field(0.2, ge=0)
    """The weight of the text loss."""
    lambda_w: float = Field(0.0, ge=0)
    """The precision of the network's weights around 0."""
    lambda_s: float | None = Field(None, gt=0)
    """The precision of the noise on each layer. None is infinite: no noise."""
    coupled: bool = True
    """Let the feedback train the network. Without that it is the two-step model."""
    text: bool = True
    """Use item text where there is any. Without it the model is weighted factorisation."""
    user_autoencoder: bool = False
    """Make the code of a user's feedback row the prior mean of their vector."""
    solver: Literal["map", "sgd", "bayes"] = "map"
    """Alternating solves, stochastic steps, or sampling from the posterior."""
    solver_steps: PositiveInt = 3
    """The conjugate-gradient steps of a solve."""
    draws: PositiveInt = 8
    """How many of the latest samples the Bayesian solver averages."""
    posterior_temperature: float = Field(0.0005, gt=0)
    """The Bayesian solver samples from exp(-objective / this)."""

    @model_validator(mode="after")
    def _interactions_count_more(self) -> Self:
        if self.confidence <= self.background:
            raise ValueError("model.confidence must be above model.background")
        return self
