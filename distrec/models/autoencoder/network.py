"""An autoencoder's two wide layers, its hiding of inputs, and its losses."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.data.dataset import Manifest, Side
from distrec.kernels.dense import linear
from distrec.kernels.pattern import Full, Pattern
from distrec.layers.batch import Batch
from distrec.layers.dense import ACTIVATIONS, Layer
from distrec.layers.noise import Noise, numbers
from distrec.layers.optimiser import Loss
from distrec.layers.optimiser_state import ParameterOptions
from distrec.layers.softmax import softmax_loss
from distrec.layers.sparse_linear import SparseLinear
from distrec.models.autoencoder.scorer import AutoencoderScorer, RatingInputs, RatingSolver
from distrec.models.autoencoder.settings import AutoencoderSettings
from distrec.models.base import (
    Context,
    MemoryEstimate,
    Model,
    Phase,
)
from distrec.models.encoder import Encoder, Inputs
from distrec.parallel.shard import Shard

_ROW_SHRINK = 8.0  # beyond the baseline's, since the marker also tells of a row's bias
_UNEXPLAINED = 0.6  # the share of the ratings' variance that folding in takes for noise
_POPULARITY = 0.25  # the share of log popularity that stands in for a bias which is not learned


class Pass(NamedTuple):
    """A forward pass up to the output layer, and the penalty that it adds to the loss."""

    hidden: Tensor  # of every worker's rows
    row_bias: Tensor | None
    penalty: Tensor | float


class Autoencoder(Model):
    """A subclass supplies the layers between the wide ones."""

    settings: AutoencoderSettings
    load_scorer = staticmethod(AutoencoderScorer.load)
    output_activation = "linear"
    sharded = True

    def __init__(
        self, settings: AutoencoderSettings, context: Context, widths: tuple[int, int], tied: bool
    ) -> None:
        super().__init__(settings, context)
        self.columns: Side = "items" if settings.rows == "users" else "users"
        counts = context.baseline.side(self.columns).counts
        self.inputs = self._inputs()

        def wide(width: int) -> SparseLinear:
            return SparseLinear(context.table(len(counts), width), self.columns, context.precision)

        self.first = wide(widths[0])
        self.marks = wide(widths[0]) if settings.marker else None
        self.first_bias = nn.Parameter(torch.zeros(widths[0]))
        self.last = self.first if tied else wide(widths[1])
        start = torch.zeros(len(counts))
        if settings.loss == "multinomial":
            start += (counts.to(start.device) + 0.5).log() * (
                _POPULARITY if settings.in_batch else 1
            )
        self.last_bias = SparseLinear(context.own((start - start.mean())[:, None]), self.columns)

    @abstractmethod
    def middle(self, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor | float]:
        """From the first layer's sums to the last layer's inputs, with noise. Also a penalty."""

    @abstractmethod
    def layers(self) -> list[Layer]:
        """The same, without noise."""

    @staticmethod
    def ranks(asked: Mapping[str, Any]) -> bool | None:
        return asked["loss"] == "multinomial" if "loss" in asked else None

    def parameter_options(self, name: str) -> ParameterOptions | None:
        if name == "last.weight":
            return ParameterOptions(self.settings.output_lr, self.settings.output_decay)
        if name == "marks.weight":
            return ParameterOptions(decay=self.settings.marker_decay)
        return super().parameter_options(name)

    def phases(self) -> Iterator[Phase]:
        size = self.context.train.batch_size
        yield Phase(self.settings.rows, size, self.step, replayable=not self._takes_rows)

    def step(self, batch: Batch) -> Iterator[Loss]:
        yield self.loss(batch)[0]

    def loss(self, batch: Batch) -> tuple[Loss, Pass]:
        pattern, targets = batch.pattern, self.inputs.standardised(batch.vals)
        present = visible = weights = torch.ones_like(targets) - pattern.padding
        if self.settings.hide:
            visible = present * (batch.noise.for_entries(pattern, targets) >= self.settings.hide)
            weights = present - visible
        state = self.run(pattern, self.inputs.visible(pattern, targets, visible), batch.noise)
        if self.settings.loss == "multinomial":
            total, count = self._multinomial(batch, state.hidden, present, weights)
        else:
            if self.settings.hide:
                weights = weights + self.settings.visible_weight * visible
            total = (weights * (self.outputs(pattern, state) - targets).square()).sum()
            count = weights.sum()
        return Loss(total + state.penalty, count), state

    def run(self, pattern: Pattern | Full, inputs: Inputs, noise: Noise) -> Pass:
        x = self.first.own_embed(pattern, inputs.vals)
        if self.marks is not None and inputs.marks is not None:
            x = x + self.marks.own_embed(pattern, inputs.marks)
        hidden, penalty = self.middle(pattern.split.summed(x) + self.first_bias, noise)
        return Pass(pattern.split.gathered(hidden), inputs.row_bias, penalty)

    def outputs(self, pattern: Pattern | Full, state: Pass) -> Tensor:
        """The standardised ratings that a pass predicts at a pattern."""
        y = self.last.own_score(pattern, state.hidden)
        if isinstance(pattern, Full):
            y = y + self.last_bias.own().T
        else:
            y = y + self.last_bias.own_score(pattern, state.hidden.new_ones(len(pattern), 1))
        if self.inputs.column_bias is not None and state.row_bias is not None:
            y = y + pattern.pick(self.inputs.column_bias) + pattern.broadcast(state.row_bias)
        return ACTIVATIONS[self.output_activation](y)

    def scorer(self) -> AutoencoderScorer:
        inputs, marks = self.inputs, self.marks.shard() if self.marks else None
        layers = [Layer(None, self.first_bias, "linear"), *self.layers()]
        layers += [Layer(None, None, "unit")] if self.settings.temperature else []
        encoder = Encoder(inputs, self.first.shard(), marks, layers, biased=True)
        bias = self.last_bias.own()
        if inputs.column_bias is not None:
            bias = bias + inputs.column_bias[:, None]
        vectors = self._output_vectors(self.last.own())
        columns = Shard.of(torch.cat([vectors, torch.ones_like(bias), bias], 1), self.group)
        output = inputs.mean, inputs.std, self.output_activation
        if self.settings.rows == "users":
            return AutoencoderScorer(columns, None, encoder, None, *output)
        items = self.context.encode_all("items", encoder, columns.shape[1])
        baseline = self.context.baseline
        trained = baseline.users.counts.nonzero()[:, 0]
        # An output activation is as good as linear over the range of the ratings.
        unit = inputs.std * float(ACTIVATIONS[self.output_activation](torch.tensor(4.0))) / 4
        noise = _UNEXPLAINED * (baseline.std / unit) ** 2
        solver = RatingSolver(items, columns, trained, inputs.mean, unit, noise)
        return AutoencoderScorer(items, columns, solver, None, *output)

    def _inputs(self) -> RatingInputs:
        baseline, settings = self.context.baseline, self.settings
        if settings.centre == "none" or settings.loss == "multinomial":
            return RatingInputs(row_scale=settings.row_scale)
        bias = self.context.own(baseline.side(self.columns).values / baseline.std)
        return RatingInputs(
            baseline.mean,
            baseline.std,
            bias if settings.centre == "biases" else None,
            _ROW_SHRINK * baseline.side(settings.rows).shrink,
            settings.row_scale,
        )

    @property
    def _samples_items(self) -> bool:
        settings = self.settings
        wide = self.last.rows > 2 * settings.samples
        return settings.loss == "multinomial" and (wide or settings.in_batch)

    @property
    def _takes_rows(self) -> bool:
        """Whether the softmax reads a copy of the output layer's rows, and not the layer."""
        return self._samples_items or self.settings.temperature is not None

    def _multinomial(
        self, batch: Batch, hidden: Tensor, present: Tensor, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The negative log-likelihood of the wanted entries, among all that are not visible."""
        pattern, settings = batch.pattern, self.settings
        counts = pattern.row_sums(present).clamp(min=1)
        weights = wanted * batch.vals * pattern.broadcast(counts**-settings.user_weight)
        barred, hidden = wanted - present, F.normalize(hidden) if settings.temperature else hidden
        if self._takes_rows:
            kept, places = self._sample(batch, wanted if settings.in_batch else present)
            inside = places >= 0
            pattern = pattern.where(inside)
            places, weights, barred = places[inside], weights[inside], barred[inside]
            logits = self._logits(hidden, kept, places)
        else:
            logits = self.last.own_score(Full(), hidden) + self.last_bias.own().T
            places = pattern.cols
        flat = pattern.rows.long() * logits.shape[1] + places
        logits.detach().view(-1).index_add_(0, flat, barred * 1e4)  # autograd would copy them
        return softmax_loss(logits, pattern, places, weights), weights.sum()

    def _sample(self, batch: Batch, needed: Tensor) -> tuple[Tensor, Tensor]:
        """The items of the needed entries and some more, and each entry's place there or -1."""
        cols = batch.pattern.cols
        if not self._samples_items:
            return numbers(len(self.last.weight), cols.device), cols.long()
        drawn = batch.noise.integers(self.last.rows, self.settings.samples)
        drawn = drawn[self.group.owns(drawn)] // self.group.size
        kept = torch.cat([cols[needed > 0], drawn]).unique()
        places = torch.searchsorted(kept, cols)
        return kept, places.masked_fill_(F.pad(kept, (0, 1), value=-1)[places] != cols, -1)

    def _logits(self, hidden: Tensor, items: Tensor, places: Tensor) -> Tensor:
        """[rows, some of this worker's items]. Those at `places` are the batch's own."""
        vectors, precision = self._output_vectors(self.last.own_take(items)), self.last.precision
        logits = linear(hidden.to(precision), vectors.to(precision))
        if self.settings.in_batch:
            return logits.float()
        # A drawn item stands for all those that were left out.
        share = self.last.rows / self.settings.samples if self._samples_items else 1
        stands_for = hidden.new_full((len(items),), share).index_fill_(0, places, 1)
        return logits + (stands_for.log() + self.last_bias.own_take(items).T)

    def _output_vectors(self, weights: Tensor) -> Tensor:
        temperature = self.settings.temperature
        if not temperature:
            return weights
        return weights * (1 / temperature / weights.norm(dim=1, keepdim=True).clamp(min=1e-12))


def autoencoder_memory(
    settings: AutoencoderSettings, data: Manifest, batch_size: int, wide: int, dense: int = 0
) -> MemoryEstimate:
    """`wide` is the summed width of the wide layers, and `dense` the full rows of a step."""
    rows, columns = (data.users, data.items)[:: 1 if settings.rows == "users" else -1]
    working = columns * dense + (rows * wide // 2 if settings.rows == "items" else 0)
    if settings.loss == "multinomial":  # the logits, a copy, and the weights that give them
        sampled = 2 * settings.samples + batch_size * data.train // rows
        working += min(columns, sampled) * 2 * (batch_size + wide)
    return MemoryEstimate(columns * wide, 0, working)
