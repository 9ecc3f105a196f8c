"""REVAE's network and recipe."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from distrec.data.dataset import Manifest
from distrec.kernels.dense import linear
from distrec.layers.dense import Layer, xavier
from distrec.layers.noise import Noise, normal
from distrec.layers.optimiser_state import ParameterOptions
from distrec.models.autoencoder.network import Autoencoder, autoencoder_memory
from distrec.models.autoencoder.recipe import autoencoder_recipes
from distrec.models.base import (
    Context,
    DatasetStatistics,
    MemoryEstimate,
    Recipe,
)
from distrec.models.registry import register
from distrec.models.revae.settings import REVAESettings
from distrec.settings.request import MemberRequest
from distrec.settings.trees import merge

_SMALL_LOG_VARIANCE = -6.0


@register("revae")
class REVAE(Autoencoder):
    """z_I = sigmoid(Wx + b), and z_S ~ N(μ(z_I), σ²(z_I)) rebuilds x. Predictions use μ."""

    Settings = REVAESettings
    settings: REVAESettings

    def __init__(self, settings: REVAESettings, context: Context) -> None:
        super().__init__(settings, context, (settings.hidden, settings.latent), tied=False)
        shape, gentle = (settings.latent, settings.hidden), settings.identity_start
        self.mean = nn.Parameter(torch.eye(*shape) if gentle else xavier(*shape))
        self.mean_bias = nn.Parameter(torch.zeros(settings.latent))
        if settings.variational:
            self.variance = nn.Parameter(torch.zeros(shape) if gentle else xavier(*shape))
            start = _SMALL_LOG_VARIANCE if gentle else 0.0
            self.variance_bias = nn.Parameter(torch.full((settings.latent,), start))

    @staticmethod
    def recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
        for width, shared in autoencoder_recipes(data, asked, asked.model.get("hidden")):
            # On validation, the less that the mean layer leaves the identity, the better.
            yield merge(shared, {"model": {"hidden": width, "latent": width, "latent_lr": 0.001}})

    @staticmethod
    def memory(settings: REVAESettings, data: Manifest, batch_size: int) -> MemoryEstimate:
        wide = settings.hidden * (1 + settings.marker) + settings.latent
        middle = 2 * settings.hidden * settings.latent
        estimate = autoencoder_memory(settings, data, batch_size, wide)
        return estimate._replace(copied=middle, settings="model.hidden and model.latent")

    def parameter_options(self, name: str) -> ParameterOptions | None:
        if name.startswith(("mean", "variance")):
            return ParameterOptions(
                self.settings.latent_lr, self.settings.latent_decay * ("bias" not in name)
            )
        return super().parameter_options(name)

    def layers(self) -> list[Layer]:
        return [Layer(None, None, "sigmoid"), Layer(self.mean, self.mean_bias, "linear")]

    def middle(self, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor | float]:
        squash, to_mean = self.layers()
        hidden = squash(x)
        if self.settings.hidden_noise:
            hidden = hidden + self.settings.hidden_noise * normal(noise.for_vectors(hidden))
        mean = to_mean(hidden)
        if not self.settings.variational:
            return noise.dropout(mean, self.settings.dropout), 0.0
        log_variance = linear(hidden, self.variance, self.variance_bias)
        sample = mean + (log_variance / 2).exp() * normal(noise.for_vectors(mean))
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return noise.dropout(sample, self.settings.dropout), self.settings.kl_weight * divergence
