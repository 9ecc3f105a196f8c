"""The settings of a job that are the same for every model."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from distrec.settings.base import Settings

Activation = Literal["selu", "elu", "lrelu", "relu", "relu6", "sigmoid", "tanh", "swish", "linear"]
METRIC = r"^(rmse|mae|(recall|ndcg)@[1-9]\d*)$"


class Train(Settings):
    used_with = dict.fromkeys(["milestones", "gamma"], ("schedule", "steps"))

    epochs: PositiveInt = 40
    """Passes over the rows, those of `put_back` included."""
    batch_size: PositiveInt = 128
    """Rows a step, all workers together."""
    optimizer: Literal["adamw", "adam", "momentum", "adagrad", "rmsprop"] = "adamw"
    """Momentum is exact. The others are lazy: they step only the wide rows that a batch touches."""
    lr: float = Field(0.003, gt=0)
    """The learning rate: the peak of one cycle, or the start of a stepped schedule."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, and Adam's β1."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled for AdamW, and an L2 penalty for the others. Biases have none."""
    schedule: Literal["one-cycle", "steps"] = "one-cycle"
    """Rise and anneal, or multiply by `gamma` at each of the `milestones`."""
    milestones: list[PositiveInt] = []
    """The epochs after which a stepped rate drops."""
    gamma: float = Field(0.5, gt=0)
    """The factor of each drop."""
    patience: PositiveInt | None = None
    """Stop at a validation that comes this many epochs, or more, after the best one."""
    put_back: float = Field(0.15, ge=0, lt=1)
    """The last share of the epochs, which learn from validation too. With 0 none does."""
    put_back_lr: float = Field(0.2, gt=0)
    """The learning rate of those epochs, as a share of `lr`."""
    validate_every: PositiveInt = 1
    """The epochs between two validations."""
    metric: str | None = Field(None, pattern=METRIC)
    """The validation metric that picks the best epoch: by default rmse, or ndcg@100 for ranking."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of dense products with a wide layer. Auto is bfloat16 where the hardware has it."""
    graphs: bool = True
    """On one GPU, replay an autoencoder's steps as CUDA graphs."""
    checkpoint_seconds: float = Field(300.0, ge=0)
    """The longest time between checkpoints. They also follow epochs, when that costs under 5 %."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the weights, the order of rows and all noise."""


class Finish(Settings):
    calibrate: bool = True
    """Mix a single model with its baseline (biases or popularity) as far as validation advises."""
    times: bool = False
    """For a pair that has a time, use the user's other ratings from around that time."""
    refit: bool = False
    """Put test back as well as validation: the model to ship, which has no test score."""
    interest: int = Field(64, ge=0)
    """The rank of the who-rates-what model that helps `recommend` with stars. 0 for none."""


class ModelSettings(Settings):
    fixed: ClassVar[tuple[str, ...]] = ()  # the settings that `--init` cannot change

    name: str
