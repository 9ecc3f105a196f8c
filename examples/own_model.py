"""A model that lives outside distrec: a GRU reads a user's history and scores every item.

python examples/own_model.py RATINGS RUN
DISTREC_PLUGINS=examples/own_model.py distrec recommend RUN --user 42
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

import distrec
from distrec.layers.optimiser import Loss
from distrec.layers.sparse_linear import SparseLinear
from distrec.models.base import Model, Phase
from distrec.models.registry import register
from distrec.settings.job import ModelSettings


class GRUSettings(ModelSettings):
    width: int = 64
    """The width of item vectors, and of the GRU's state."""
    steps: int = 6
    """The GRU reads a history in this many parts, oldest first."""
    hide: float = 0.3
    """The share of a history that training hides, and must predict."""


class Network(nn.Module):
    """This is the scorer: it takes histories, and has a state dict."""

    def __init__(self, settings, items):
        super().__init__()
        self.steps = settings.steps
        self.vectors = SparseLinear(0.1 * torch.randn(items, settings.width), "items")
        self.gru = nn.GRU(settings.width, settings.width, batch_first=True)
        self.output = SparseLinear(0.1 * torch.randn(items, settings.width), "items")

    def forward(self, histories):
        events = histories.sequences
        return self.output.score_all(self.read(events, torch.ones_like(events.vals)))

    def read(self, events, shown):
        """[users, width]: the GRU's mean state over the events that are shown."""
        pattern = events.pattern
        lengths, starts = pattern.indptr.diff(), pattern.indptr[:-1]
        places = torch.arange(len(shown), device=shown.device) - pattern.broadcast(starts)
        part = places * self.steps // pattern.broadcast(lengths)
        weights = shown * pattern.broadcast((lengths + 1).rsqrt())
        parts = [self.vectors.embed(pattern, weights * (part == n)) for n in range(self.steps)]
        states, _ = self.gru(3 * torch.stack(parts, 1))
        return states.mean(1)


@register("gru")
class GRU(Model):
    Settings = GRUSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.network = Network(settings, context.dataset.manifest.items)

    @staticmethod
    def recipes(data, asked):
        yield {"train": {"epochs": 30, "batch_size": 64, "lr": 0.01, "weight_decay": 0.1}}

    def phases(self):
        yield Phase("sequences", self.context.train.batch_size, self.step)

    def step(self, events):
        noise = events.noise  # unlike torch's, it is the same for any number of workers
        hidden = (noise.for_entries(events.pattern, events.vals) < self.settings.hide).float()
        state = noise.dropout(self.network.read(events, 1 - hidden), 0.2)
        scores = self.network.output.score_all(state)
        likelihoods = F.log_softmax(scores, 1)[events.pattern.rows, events.pattern.cols]
        yield Loss(-(hidden * likelihoods).sum(), hidden.sum())

    def scorer(self):
        return self.network

    @staticmethod
    def load_scorer(settings, state):
        network = Network(settings, len(state["output.weight"]))
        network.load_state_dict(state)
        return network


if __name__ == "__main__":
    ratings, run = sys.argv[1:]
    # Without calibration, the run is this model alone, with no share of popularity.
    settings = {"finish.calibrate": False}
    test = {} if distrec.storage.locate(ratings).is_dir() else {"split": "random"}
    result = distrec.train(ratings, run, model="gru", settings=settings, **test).evaluate()
    print(f"NDCG@10 {result['ndcg@10']:.3f} (popularity {result['baseline_ndcg@10']:.3f})")
