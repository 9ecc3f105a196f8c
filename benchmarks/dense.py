"""The baseline: plain dense PyTorch trainers, with their batches built beforehand."""

import statistics
import time

import numpy as np
import torch
from torch import nn
from upath import UPath

from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from tests import twin

BATCH = 128
RATE = 0.001  # at which the published network is stable without re-feeding


def batches(data, side, count, device="cpu", seed=0):
    dataset, rng = Dataset(UPath(data)), np.random.default_rng(seed)
    table, width = (
        dataset.table(side),
        getattr(dataset.manifest, {"users": "items", "items": "users"}[side]),
    )
    rows = (table.take(rng.choice(table.rows, BATCH, replace=False)) for _ in range(count))
    return [[x.to(device) for x in twin.dense(each.only(Split.TRAIN), width)] for each in rows]


def step_seconds(step, batches, warm_up):
    """The median over all the batches, after a few to warm up."""
    times = []
    for batch in batches[:warm_up] + batches:
        start = time.perf_counter()
        step(*batch)
        torch.get_device_module(batch[0].device).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def deepae_step(batches, refeed, wrap=lambda model: model):
    """The published network's step."""
    ratings = batches[0][0]
    model = twin.DenseDeepAE(ratings.shape[1], [512, 512, 1024], dropout=0.8).to(ratings.device)
    update, model = twin.with_optimizer(torch.optim.SGD(model.parameters(), RATE, 0.9)), wrap(model)
    return lambda ratings, rated: twin.train_step(model, update, ratings, rated, refeed)


def deepae_seconds(data, refeed, device="cpu", **options):
    prepared = batches(data, "users", 40, device)
    return step_seconds(deepae_step(prepared, refeed, **options), prepared, 5)


def compiled(model):
    """Under `torch.compile`, in bfloat16."""
    device = next(model.parameters()).device.type
    return torch.compile(torch.autocast(device, torch.bfloat16)(lambda x: model(x).float()))


def revae_seconds(data):
    """The published REVAE's step, on item rows."""
    prepared = batches(data, "items", 3)
    width = prepared[0][0].shape[1]
    layers = nn.ModuleList(nn.Linear(*shape) for shape in [(width, 500), (500, 1000), (500, width)])
    update = twin.with_optimizer(torch.optim.Adam(layers.parameters(), weight_decay=0.002))

    def step(ratings, rated):
        mean, log_variance = layers[1](layers[0](ratings).sigmoid()).chunk(2, 1)
        outputs = layers[2](mean + (log_variance / 2).exp() * torch.randn_like(mean))
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        update(twin.masked_loss(outputs, ratings, rated) + 0.1 * divergence / rated.sum(), rated)

    return step_seconds(step, prepared, 1)
