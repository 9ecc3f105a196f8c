"""REVAE's settings."""

from pydantic import Field, PositiveInt

from distrec.models.autoencoder.settings import AutoencoderSettings


class REVAESettings(AutoencoderSettings):
    fixed = ("rows", "hidden", "latent", "loss", "centre")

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
