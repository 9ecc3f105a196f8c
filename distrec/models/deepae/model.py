"""DeepAE's network and recipe."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.data.dataset import Manifest
from distrec.kernels.pattern import Full
from distrec.layers.batch import Batch
from distrec.layers.dense import ACTIVATIONS, Layer, xavier
from distrec.layers.noise import Noise
from distrec.layers.optimiser import Loss
from distrec.layers.optimiser_state import ParameterOptions
from distrec.models.autoencoder.network import Autoencoder, autoencoder_memory
from distrec.models.autoencoder.recipe import autoencoder_recipes
from distrec.models.base import (
    Context,
    DatasetStatistics,
    MemoryEstimate,
    Recipe,
    rounded,
)
from distrec.models.deepae.settings import DeepAESettings
from distrec.models.registry import register
from distrec.settings.request import MemberRequest
from distrec.settings.trees import merge


@register("deepae")
class DeepAE(Autoencoder):
    """f(x) = decode(dropout(encode(x))), with dense re-feeding."""

    Settings = DeepAESettings
    settings: DeepAESettings

    def __init__(self, settings: DeepAESettings, context: Context) -> None:
        widths = settings.layers
        super().__init__(settings, context, (widths[0], widths[0]), settings.tied)
        if settings.output_activation:
            self.output_activation = settings.activation
        self.down = nn.ParameterList(xavier(b, a) for a, b in pairwise(widths))
        ups = [] if settings.tied else pairwise(reversed(widths))
        self.up = nn.ParameterList(xavier(b, a) for a, b in ups)
        self.biases = nn.ParameterList(torch.zeros(w) for w in [*widths[1:], *widths[-2::-1]])
        if settings.identity_start:
            self._start_as_identity()

    @staticmethod
    def recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
        layers = asked.model.get("layers", [None])
        for width, shared in autoencoder_recipes(data, asked, layers[0]):
            own: dict[str, Any] = {"activation": "swish", "tied": True} if data.implicit else {}
            if (depth := len(layers)) > 1 and "activation" not in asked.model:
                # From a random start, these activations leave a deep network little above biases.
                own |= {"identity_start": True, "middle_lr": 0.03}
                if data.implicit:  # each swish layer then doubles large inputs
                    own["row_scale"] = rounded(shared["model"]["row_scale"] / 3 ** (depth - 1))
            yield merge(shared, {"model": {"layers": [width], **own}})

    @staticmethod
    def memory(settings: DeepAESettings, data: Manifest, batch_size: int) -> MemoryEstimate:
        first, copies = settings.layers[0], 1 if settings.tied else 2
        middle = copies * sum(a * b for a, b in pairwise(settings.layers))
        dense = 3 * first + 12 * batch_size if settings.refeed else 0
        wide, names = first * (copies + settings.marker), "model.layers or train.batch_size"
        estimate = autoencoder_memory(settings, data, batch_size, wide, dense)
        return estimate._replace(copied=middle, settings=names)

    def parameter_options(self, name: str) -> ParameterOptions | None:
        if name.startswith(("down", "up", "biases")):
            # Decay would pull a layer away from the identity.
            decays = "bias" not in name and not self.settings.identity_start
            return ParameterOptions(self.settings.middle_lr, float(decays))
        return super().parameter_options(name)

    def layers(self) -> list[Layer]:
        up = [weight.T for weight in reversed(self.down)] if self.settings.tied else self.up
        pairs = zip([None, *self.down, *up], [None, *self.biases], strict=True)
        return [Layer(weight, bias, self.settings.activation) for weight, bias in pairs]

    def middle(self, x: Tensor, noise: Noise) -> tuple[Tensor, float]:
        for depth, layer in enumerate(self.layers(), 1):
            x = layer(x)
            if depth == len(self.settings.layers):
                x = noise.dropout(x, self.settings.dropout)
        return x, 0.0

    def step(self, batch: Batch) -> Iterator[Loss]:
        loss, state = self.loss(batch)
        if not self.settings.refeed:
            yield loss
            return
        full, lost = Full(batch.pattern.split), self.settings.refeed_noise
        with torch.no_grad():
            outputs = self.outputs(full, state)
        yield loss
        for _ in range(self.settings.refeed):
            targets = outputs.detach()
            marks = torch.ones_like(targets)
            if lost:
                marks = batch.noise.for_entries(full, targets).ge_(lost).div_(1 - lost)
            inputs = self.inputs.visible(full, targets, marks)
            outputs = self.outputs(full, self.run(full, inputs, batch.noise))
            yield Loss(F.mse_loss(outputs, targets, reduction="sum"), targets.numel())

    @torch.no_grad()
    def _start_as_identity(self) -> None:
        """To first order, each layer then undoes the activation before it."""
        below, at_0, above = ACTIVATIONS[self.settings.activation](torch.tensor([-0.01, 0, 0.01]))
        gain = 0.02 / (above - below)
        for weight in [*self.down, *self.up]:
            nn.init.eye_(weight).mul_(gain)
        for layer, bias in zip(self.layers()[1:], self.biases, strict=True):
            bias -= at_0 * cast(Tensor, layer.weight).sum(1)
