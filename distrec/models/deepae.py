"""DeepAE: Kuchaiev and Ginsburg, "Training Deep AutoEncoders for Collaborative Filtering", 2017."""

from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.kernels.pattern import Full
from distrec.models.autoencoder import Autoencoder
from distrec.models.base import Context, Loss, Shape, xavier
from distrec.models.batch import Batch
from distrec.models.encoder import Layer
from distrec.models.recipe import autoencoder_recipe
from distrec.settings.base import merge
from distrec.settings.job import Request
from distrec.settings.models import DeepAESettings


class DeepAE(Autoencoder):
    """f(x) = decode(dropout(encode(x))), with dense re-feeding."""

    size_settings = "model.layers or train.batch_size"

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

    @staticmethod
    def recipe(shape: Shape, asked: Request) -> Request:
        width, shared = autoencoder_recipe(shape, asked)
        own = {"activation": "swish", "tied": True} if shape.implicit else {}
        return merge(shared, {"model": {"layers": [width], **own}})

    def working_values(self) -> int:
        dense = 2 * self.last.weight.numel() + 12 * self.context.train.batch_size * len(
            self.last.weight
        )
        return super().working_values() + dense * bool(self.settings.refeed)

    def layers(self) -> list[Layer]:
        up = [weight.T for weight in reversed(self.down)] if self.settings.tied else self.up
        pairs = zip([None, *self.down, *up], [None, *self.biases], strict=True)
        return [Layer(weight, bias, self.settings.activation) for weight, bias in pairs]

    def middle(self, x: Tensor) -> tuple[Tensor, float]:
        for depth, layer in enumerate(self.layers(), 1):
            x = layer(x)
            if depth == len(self.settings.layers):
                x = F.dropout(x, self.settings.dropout)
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
            marks = F.dropout(torch.ones_like(targets), self.settings.refeed_noise)
            outputs = self.outputs(
                Full(), self.run(Full(), self.inputs.visible(Full(), targets, marks))
            )
            yield Loss(F.mse_loss(outputs, targets, reduction="sum"), targets.numel())
