"""DeepAE's settings."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from distrec.models.autoencoder.settings import AutoencoderSettings
from distrec.settings.job import Activation


class DeepAESettings(AutoencoderSettings):
    fixed = ("rows", "layers", "tied", "loss", "centre")
    used_with = {"refeed_noise": ("refeed", 1)} | AutoencoderSettings.used_with

    layers: list[PositiveInt] = Field([512], min_length=1)
    """The encoder's widths, ending with the code's. The decoder mirrors them."""
    activation: Activation = "sigmoid"
    """The activation of every hidden layer."""
    output_activation: bool = False
    """Apply the activation to the output too."""
    tied: bool = False
    """Let the decoder use the encoder's weights, transposed."""
    identity_start: bool = False
    """Start the layers between the wide ones so that they pass their inputs on."""
    middle_lr: float = Field(1.0, gt=0)
    """Their learning rate, as a multiple of train.lr."""
    refeed: int = Field(0, ge=0)
    """Dense re-feeding updates after each step."""
    refeed_noise: float = Field(0.0, ge=0, lt=1)
    """The share of a re-fed input that is dropped."""

    @model_validator(mode="after")
    def _reaches_the_ratings(self) -> Self:
        if self.output_activation and self.activation in ("sigmoid", "tanh"):
            raise ValueError(
                f"A {self.activation} output cannot reach the ratings. "
                "Set model.output_activation=false"
            )
        if self.refeed and self.loss == "multinomial":
            raise ValueError("Re-feeding needs model.loss=squared. Set model.refeed=0")
        return self
