"""The settings that autoencoders share."""

from typing import Literal, Self

from pydantic import Field, model_validator

from distrec.settings.job import ModelSettings


class AutoencoderSettings(ModelSettings):
    used_with = {"marker_decay": ("marker", True)} | dict.fromkeys(
        ["samples", "in_batch", "temperature", "user_weight"], ("loss", "multinomial")
    )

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
    in_batch: bool = False
    """In any catalogue, it has just a batch's hidden items and `samples` more, and no bias."""
    temperature: float | None = Field(None, gt=0)
    """Score by the cosine of the vectors over this. With none, by their dot product."""
    user_weight: float = Field(0.5, ge=0)
    """In the softmax, an entry counts as its user's number of items to minus this power."""

    @model_validator(mode="after")
    def _ranks_items(self) -> Self:
        if self.loss == "multinomial" and self.rows == "items":
            raise ValueError("model.loss=multinomial ranks a user's items. Set model.rows=users")
        if self.loss == "squared" and self.temperature:
            raise ValueError("A cosine cannot reach the ratings. Set model.temperature=null")
        return self
