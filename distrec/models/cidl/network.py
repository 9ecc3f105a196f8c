"""CIDL's stacked denoising autoencoder, for an item's words or a user's feedback."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from distrec.kernels.dense import linear
from distrec.kernels.pattern import Full, Pattern
from distrec.layers.batch import Batch
from distrec.layers.dense import ACTIVATIONS, Layer, xavier
from distrec.layers.noise import Noise, normal
from distrec.layers.sparse_linear import SparseLinear
from distrec.models.base import Context
from distrec.models.cidl.scorer import WordInputs
from distrec.models.cidl.settings import CIDLSettings
from distrec.models.encoder import Encoder
from distrec.parallel.row_split import stacked


class Network(nn.Module):
    """f_e, which gives a row's code, with the loss that λn weighs."""

    def __init__(self, settings: CIDLSettings, context: Context, axis: str, idf: Tensor) -> None:
        super().__init__()
        self.settings, self.precision = settings, context.precision
        self.contrastive = settings.text_loss == "contrastive"
        self.inputs = WordInputs(context.own(idf) if self.contrastive else None)
        widths = [*settings.layers, settings.factors]
        self.first = SparseLinear(context.table(len(idf), widths[0]), axis)
        self.down = nn.ParameterList(xavier(b, a) for a, b in pairwise(widths))
        # A linear contrastive encoder has no bias, so that a row with no words has no code.
        biased = widths if settings.layers or not self.contrastive else []
        self.down_biases = nn.ParameterList(torch.zeros(width) for width in biased)
        if not self.contrastive:
            self.up = nn.ParameterList(xavier(b, a) for a, b in pairwise(reversed(widths)))
            self.up_biases = nn.ParameterList(torch.zeros(width) for width in widths[-2::-1])
            self.last = SparseLinear(context.table(len(idf), widths[0]), axis, self.precision)
            self.last_bias = SparseLinear(context.own(torch.zeros(len(idf), 1)), axis)

    def encoder(self) -> Encoder[WordInputs]:
        return Encoder(self.inputs, self.first.shard(), None, self._layers())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The codes [rows, K] of corrupted rows, and the summed loss of the rows themselves."""
        pattern, vals = batch.pattern, self.inputs(batch.pattern, batch.vals).vals
        noise = batch.noise
        if self.contrastive:
            return self._match_halves(pattern, vals, noise)
        kept = noise.for_entries(pattern, vals) >= self.settings.corruption
        code = self._run(self.first.embed(pattern, vals * kept), self._layers(), noise)
        pairs = zip(self.up, self.up_biases, strict=True)
        decoder = [Layer(weight, bias, self.settings.activation) for weight, bias in pairs]
        hidden = pattern.split.gathered(self._run(code, decoder, noise))
        outputs = self.last.own_score(Full(), hidden) + self.last_bias.own().T
        outputs = ACTIVATIONS[self.settings.activation](outputs)
        # |f_r - x|², without building x.
        at_words = outputs[pattern.rows, pattern.cols]
        return code, (outputs.square().sum() + (vals * (vals - 2 * at_words)).sum()) / 2

    def _match_halves(self, pattern: Pattern, vals: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Each half of a row's words must pick out its other half, among the batch's."""
        half, split = noise.for_entries(pattern, vals) < 0.5, pattern.split
        sums = [self.first.embed(pattern, vals * part) for part in (half, ~half)]
        left, right = (self._run(x, self._layers(), noise) for x in sums)
        left, right = left / self.settings.temperature, split.gathered(right)
        logits = linear(left.to(self.precision), right.to(self.precision)).float()
        by_right = split.mine(stacked(logits.logsumexp(0), split.group).logsumexp(0))
        losses = (by_right + logits.logsumexp(1)) / 2 - logits.diagonal(split.start)
        has_halves = split.mine(pattern.row_sums(torch.ones_like(vals))) > 1
        return self._run(sums[0] + sums[1], self._layers(), noise), (losses * has_halves).sum()

    def _layers(self) -> list[Layer]:
        activations: list[str] = [self.settings.activation] * len(self.down)
        activations.append("unit" if self.contrastive else self.settings.activation)
        parts = zip([None, *self.down], self.down_biases or [None], activations, strict=True)
        return [Layer(*part) for part in parts]

    def _run(self, x: Tensor, layers: list[Layer], noise: Noise) -> Tensor:
        for depth, layer in enumerate(layers):
            x = layer(noise.dropout(x, self.settings.dropout) if depth else x)
            if self.settings.lambda_s:
                x = x + normal(noise.for_vectors(x)) / self.settings.lambda_s**0.5
        return x
