"""CIDL's stacked denoising autoencoder, for an item's words or a user's feedback."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from distrec.kernels.dense import linear
from distrec.kernels.pattern import Full, Pattern
from distrec.layers.batch import Batch
from distrec.layers.dense import ACTIVATIONS, Layer, dropout, xavier
from distrec.layers.sparse_linear import SparseLinear
from distrec.models.cidl.scorer import WordInputs
from distrec.models.cidl.settings import CIDLSettings
from distrec.models.encoder import Encoder


class Network(nn.Module):
    """f_e, which gives a row's code, with the loss that λn weighs."""

    def __init__(
        self, settings: CIDLSettings, axis: str, idf: Tensor, precision: torch.dtype
    ) -> None:
        super().__init__()
        self.settings, self.precision = settings, precision
        self.contrastive = settings.text_loss == "contrastive"
        self.inputs = WordInputs(idf if self.contrastive else None)
        widths = [*settings.layers, settings.factors]
        self.first = SparseLinear(xavier(len(idf), widths[0]), axis)
        self.down = nn.ParameterList(xavier(b, a) for a, b in pairwise(widths))
        # A linear contrastive encoder has no bias, so that a row with no words has no code.
        biased = widths if settings.layers or not self.contrastive else []
        self.down_biases = nn.ParameterList(torch.zeros(width) for width in biased)
        if not self.contrastive:
            self.up = nn.ParameterList(xavier(b, a) for a, b in pairwise(reversed(widths)))
            self.up_biases = nn.ParameterList(torch.zeros(width) for width in widths[-2::-1])
            self.last = SparseLinear(xavier(len(idf), widths[0]), axis, precision)
            self.last_bias = SparseLinear(torch.zeros(len(idf), 1), axis)

    def encoder(self) -> Encoder[WordInputs]:
        return Encoder(self.inputs, self.first.whole(), None, self._layers())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The codes [rows, K] of corrupted rows, and the summed loss of the rows themselves."""
        pattern, vals = batch.pattern, self.inputs(batch.pattern, batch.vals).vals
        if self.contrastive:
            return self._match_halves(pattern, vals)
        kept = torch.rand_like(vals) >= self.settings.corruption
        code = self._run(self.first.embed(pattern, vals * kept), self._layers())
        pairs = zip(self.up, self.up_biases, strict=True)
        hidden = self._run(code, [Layer(w, b, self.settings.activation) for w, b in pairs])
        outputs = self.last.score(Full(), hidden) + self.last_bias.whole().T
        outputs = ACTIVATIONS[self.settings.activation](outputs)
        # |f_r - x|², without building x.
        at_words = outputs[pattern.rows, pattern.cols]
        return code, (outputs.square().sum() + (vals * (vals - 2 * at_words)).sum()) / 2

    def _match_halves(self, pattern: Pattern, vals: Tensor) -> tuple[Tensor, Tensor]:
        """Each half of a row's words must pick out its other half, among the batch's."""
        half = torch.rand_like(vals) < 0.5
        sums = [self.first.embed(pattern, vals * part) for part in (half, ~half)]
        left, right = (self._run(x, self._layers()) for x in sums)
        left, right = (
            (left / self.settings.temperature).to(self.precision),
            right.to(self.precision),
        )
        logits = linear(left, right).float()
        losses = (logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diagonal()
        return self._run(sums[0] + sums[1], self._layers()), losses[pattern.indptr.diff() > 1].sum()

    def _layers(self) -> list[Layer]:
        activations: list[str] = [self.settings.activation] * len(self.down)
        activations.append("unit" if self.contrastive else self.settings.activation)
        parts = zip([None, *self.down], self.down_biases or [None], activations, strict=True)
        return [Layer(*part) for part in parts]

    def _run(self, x: Tensor, layers: list[Layer]) -> Tensor:
        for depth, layer in enumerate(layers):
            x = layer(dropout(x, self.settings.dropout) if depth else x)
            if self.settings.lambda_s:
                x = x + torch.randn_like(x) / self.settings.lambda_s**0.5
        return x
