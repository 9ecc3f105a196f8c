"""The settings of each model. A model's recipe replaces some defaults to suit the data."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from distrec.settings.base import Settings

Activation = Literal["selu", "elu", "lrelu", "relu", "relu6", "sigmoid", "tanh", "swish"]


class AutoencoderSettings(Settings):
    rows: Literal["users", "items"] = "users"
    """Whether a row is a user's ratings or an item's."""
    loss: Literal["squared", "multinomial"] = "squared"
    """Squared error on rated entries, or a softmax over items, which ranks."""
    centre: Literal["none", "mean", "biases"] = "biases"
    """What to take off ratings before scaling them to unit variance: none leaves them raw."""
    marker: bool = True
    """Add a second input that marks what was rated."""
    row_scale: float = Field(4.0, ge=0)
    """Scale a row's inputs by this over √(count + 1). 0 leaves them as they are."""
    hide: float = Field(0.3, ge=0, lt=1)
    """The share of inputs that a step hides, and must predict."""
    visible_weight: float = Field(0.1, ge=0)
    """The weight of visible entries in the squared loss, when some are hidden."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout on the code layer."""
    output_lr: float = Field(1.0, gt=0)
    """The output layer's learning rate, as a multiple of train.lr, unless it is tied."""
    output_decay: float = Field(1.0, ge=0)
    """Its weight decay, as a multiple of train.weight_decay, unless it is tied."""
    marker_decay: float = Field(1.0, ge=0)
    """The marker's weight decay, as a multiple of train.weight_decay."""
    samples: int = Field(8192, ge=1)
    """In a catalogue over twice this wide, the softmax has a batch's items and this many more."""

    @model_validator(mode="after")
    def _ranks_items(self) -> Self:
        if self.loss == "multinomial" and self.rows == "items":
            raise ValueError("model.loss=multinomial ranks a user's items. Set model.rows=users")
        return self


class DeepAESettings(AutoencoderSettings):
    name: Literal["deepae"] = "deepae"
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


class REVAESettings(AutoencoderSettings):
    name: Literal["revae"] = "revae"
    hidden: PositiveInt = 512
    """The width of the sigmoid layer, z_I."""
    latent: PositiveInt = 512
    """The width of the sampled layer, z_S."""
    kl_weight: float = Field(0.01, ge=0)
    """The weight of the KL divergence against the summed reconstruction loss."""
    variational: bool = True
    """Sample z_S. Without that the model is REVAE-g."""
    hidden_noise: float = Field(0.0, ge=0)
    """The standard deviation of noise added to z_I in training."""
    identity_start: bool = True
    """Start the mean layer as the identity and the variance small."""
    latent_lr: float = Field(0.1, gt=0)
    """The learning rate of those two layers, as a multiple of train.lr."""
    latent_decay: float = Field(0.0, ge=0)
    """Their weight decay, as a multiple of train.weight_decay."""


class CIDLSettings(Settings):
    name: Literal["cidl"] = "cidl"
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


class EASESettings(Settings):
    name: Literal["ease"] = "ease"
    rank: PositiveInt = 256
    """The eigenvectors of the item Gram matrix to keep. With all of them the model is exact."""
    l2: float = Field(500.0, gt=0)
    """The ridge penalty λ."""


ModelSettings = DeepAESettings | REVAESettings | CIDLSettings | EASESettings
MODEL_SETTINGS: dict[str, type[ModelSettings]] = {
    "deepae": DeepAESettings,
    "revae": REVAESettings,
    "cidl": CIDLSettings,
    "ease": EASESettings,
}
