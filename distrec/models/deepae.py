"""DeepAE: Kuchaiev and Ginsburg, "Training Deep AutoEncoders for Collaborative Filtering", 2017."""

from collections.abc import Iterator
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.data.dataset import Manifest
from distrec.kernels.pattern import Full
from distrec.models.autoencoder import Autoencoder, autoencoder_needs
from distrec.models.base import Context, Loss, Needs, Shape, Treatment, rounded, xavier
from distrec.models.batch import Batch
from distrec.models.encoder import ACTIVATIONS, Layer, dropout
from distrec.models.recipe import autoencoder_recipe
from distrec.settings.models import DeepAESettings
from distrec.settings.request import Request
from distrec.settings.trees import merge


class DeepAE(Autoencoder):
    """f(x) = decode(dropout(encode(x))), with dense re-feeding."""

    def __init__(self, settings: DeepAESettings, context: Context) -> None:
        widths = settings.layers
        super().__init__(settings, context, (widths[0], widths[0]), settings.tied)
        self.settings = settings
        if settings.output_activation:
            self.output_activation = settings.activation
        self.down = nn.ParameterList(xavier(b, a) for a, b in pairwise(widths))
        ups = [] if settings.tied else pairwise(reversed(widths))
        self.up = nn.ParameterList(xavier(b, a) for a, b in ups)
        self.biases = nn.ParameterList(torch.zeros(w) for w in [*widths[1:], *widths[-2::-1]])
        if settings.identity_start:
            self._start_as_identity()

    @staticmethod
    def recipe(shape: Shape, asked: Request) -> Request:
        width, shared = autoencoder_recipe(shape, asked, asked["model"].get("layers", [None])[0])
        own: Request = {"activation": "swish", "tied": True} if shape.implicit else {}
        depth = len(asked["model"].get("layers", [width]))
        if depth > 1 and "activation" not in asked["model"]:
            # From a random start, these activations leave a deep network little above biases.
            own |= {"identity_start": True, "middle_lr": 0.03}
            if shape.implicit:  # each swish layer then doubles large inputs
                own["row_scale"] = rounded(shared["model"]["row_scale"] / 3 ** (depth - 1))
        return merge(shared, {"model": {"layers": [width], **own}})

    @staticmethod
    def needs(settings: DeepAESettings, data: Manifest, batch_size: int) -> Needs:
        first, copies = settings.layers[0], 1 if settings.tied else 2
        middle = copies * sum(a * b for a, b in pairwise(settings.layers))
        dense = 3 * first + 12 * batch_size if settings.refeed else 0
        wide, names = first * (copies + settings.marker), "model.layers or train.batch_size"
        return autoencoder_needs(settings, data, wide, middle, dense, names)

    def treatment(self, name: str) -> Treatment | None:
        if name.startswith(("down", "up", "biases")):
            # Decay would pull a layer away from the identity.
            decays = "bias" not in name and not self.settings.identity_start
            return Treatment(self.settings.middle_lr, float(decays))
        return super().treatment(name)

    def layers(self) -> list[Layer]:
        up = [weight.T for weight in reversed(self.down)] if self.settings.tied else self.up
        pairs = zip([None, *self.down, *up], [None, *self.biases], strict=True)
        return [Layer(weight, bias, self.settings.activation) for weight, bias in pairs]

    def middle(self, x: Tensor) -> tuple[Tensor, float]:
        for depth, layer in enumerate(self.layers(), 1):
            x = layer(x)
            if depth == len(self.settings.layers):
                x = dropout(x, self.settings.dropout)
        return x, 0.0

    def step(self, batch: Batch) -> Iterator[Loss]:
        loss, state = self.loss(batch)
        if not self.settings.refeed:
            yield loss
            return
        with torch.no_grad():
            outputs = self.outputs(Full(), state)
        yield loss
        for _ in range(self.settings.refeed):
            targets = outputs.detach()
            marks = dropout(torch.ones_like(targets), self.settings.refeed_noise)
            outputs = self.outputs(
                Full(), self.run(Full(), self.inputs.visible(Full(), targets, marks))
            )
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
