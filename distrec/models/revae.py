"""REVAE: the variational autoencoder for ratings of Chen, Qian and others, 2021."""

import torch
from torch import Tensor, nn

from distrec.data.dataset import Manifest
from distrec.kernels.dense import linear
from distrec.models.autoencoder import Autoencoder, autoencoder_needs
from distrec.models.base import Context, Needs, Shape, Treatment, xavier
from distrec.models.encoder import Layer, dropout
from distrec.models.recipe import autoencoder_recipe
from distrec.settings.models import REVAESettings
from distrec.settings.request import Request
from distrec.settings.trees import merge

_SMALL_LOG_VARIANCE = -6.0


class REVAE(Autoencoder):
    """z_I = sigmoid(Wx + b), and z_S ~ N(μ(z_I), σ²(z_I)) rebuilds x. Predictions use μ."""

    def __init__(self, settings: REVAESettings, context: Context) -> None:
        super().__init__(settings, context, (settings.hidden, settings.latent), tied=False)
        self.settings = settings
        shape, gentle = (settings.latent, settings.hidden), settings.identity_start
        self.mean = nn.Parameter(torch.eye(*shape) if gentle else xavier(*shape))
        self.mean_bias = nn.Parameter(torch.zeros(settings.latent))
        if settings.variational:
            self.variance = nn.Parameter(torch.zeros(shape) if gentle else xavier(*shape))
            start = _SMALL_LOG_VARIANCE if gentle else 0.0
            self.variance_bias = nn.Parameter(torch.full((settings.latent,), start))

    @staticmethod
    def recipe(shape: Shape, asked: Request) -> Request:
        # On validation, the less that the mean layer leaves the identity, the better.
        width, shared = autoencoder_recipe(shape, asked, asked["model"].get("hidden"))
        return merge(shared, {"model": {"hidden": width, "latent": width, "latent_lr": 0.001}})

    @staticmethod
    def needs(settings: REVAESettings, data: Manifest, batch_size: int) -> Needs:
        wide = settings.hidden * (1 + settings.marker) + settings.latent
        middle = 2 * settings.hidden * settings.latent
        return autoencoder_needs(settings, data, wide, middle, 0, "model.hidden and model.latent")

    def treatment(self, name: str) -> Treatment | None:
        if name.startswith(("mean", "variance")):
            return Treatment(
                self.settings.latent_lr, self.settings.latent_decay * ("bias" not in name)
            )
        return super().treatment(name)

    def layers(self) -> list[Layer]:
        return [Layer(None, None, "sigmoid"), Layer(self.mean, self.mean_bias, "linear")]

    def middle(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        squash, to_mean = self.layers()
        hidden = squash(x)
        if self.settings.hidden_noise:
            hidden = hidden + self.settings.hidden_noise * torch.randn_like(hidden)
        mean = to_mean(hidden)
        if not self.settings.variational:
            return dropout(mean, self.settings.dropout), 0.0
        log_variance = linear(hidden, self.variance, self.variance_bias)
        sample = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return dropout(sample, self.settings.dropout), self.settings.kl_weight * divergence
