"""DeepAE as plain dense PyTorch: the slow, obvious twin of the sparse model, and its baseline."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = {
    "selu": nn.SELU(),
    "elu": nn.ELU(),
    "lrelu": nn.LeakyReLU(),
    "relu": nn.ReLU(),
    "relu6": nn.ReLU6(),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "swish": nn.SiLU(),
}


def dense(rows, width):
    """The ratings, and a mask of what was rated."""
    ratings, rated = torch.zeros(2, len(rows), width)
    at = torch.from_numpy(rows.positions), torch.from_numpy(rows.cols)
    ratings[at], rated[at] = torch.from_numpy(rows.vals), 1.0
    return ratings, rated


class DenseDeepAE(nn.Module):
    def __init__(self, width, layers, activation="selu", tied=False, dropout=0.0, last_active=True):
        super().__init__()
        sizes = [width, *layers]
        self.encoder = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.decoder = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(reversed(sizes)))
        for layer in [*self.encoder, *self.decoder]:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        if tied:
            for layer in self.decoder:
                layer.weight = None
        self.activation, self.dropout, self.last_active = (
            ACTIVATIONS[activation],
            dropout,
            last_active,
        )

    def forward(self, x):
        for layer in self.encoder:
            x = self.activation(layer(x))
        x = F.dropout(x, self.dropout, self.training)
        for layer, mirror in zip(self.decoder, reversed(self.encoder), strict=True):
            x = F.linear(x, mirror.weight.T if layer.weight is None else layer.weight, layer.bias)
            if self.last_active or layer is not self.decoder[-1]:
                x = self.activation(x)
        return x


def masked_loss(outputs, ratings, rated):
    return ((outputs - ratings) * rated).square().sum() / rated.sum().clamp(min=1)


def train_step(model, update, ratings, rated, refeed=0):
    """`update(loss, rated)` descends a loss."""
    outputs = model(ratings)
    update(masked_loss(outputs, ratings, rated), rated)
    for _ in range(refeed):
        targets = outputs.detach()
        outputs = model(targets)
        update(F.mse_loss(outputs, targets), None)


def with_optimizer(optimizer):
    def update(loss, rated):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return update
