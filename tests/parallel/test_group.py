"""On the same rows, two workers make one worker's update, over gloo or through shared memory."""

import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.testing import assert_close

from distrec.data.rows import Split
from distrec.layers.batch import Batch
from distrec.layers.sparse_linear import wide_layers
from distrec.parallel.group import Group
from tests.support import ROOT, build_model, optimiser_of

STILL = {"dropout": 0, "hide": 0}
DEEP = {"name": "deepae", "layers": [6, 4], "activation": "selu", **STILL}
CASES = {
    "momentum": ("stars", DEEP, {"optimizer": "momentum"}),
    "tied and re-fed": ("stars", DEEP | {"tied": True, "refeed": 1}, {"optimizer": "momentum"}),
    "re-fed, by factors": (
        "stars",
        DEEP | {"layers": [40], "refeed": 1},
        {"optimizer": "momentum", "batch_size": 24},
    ),
    "lazy AdamW on item rows": ("stars", DEEP | {"rows": "items"}, {}),
    "REVAE-g": (
        "stars",
        {"name": "revae", "hidden": 5, "latent": 5, "variational": False, **STILL},
        {},
    ),
    "softmax": ("clicks", DEEP | {"loss": "multinomial"}, {"optimizer": "momentum"}),
    "CIDL": (
        "clicks",
        {"name": "cidl", "factors": 4, "text_loss": "reconstruction", "corruption": 0},
        {},
    ),
    "CIDL by SGD": (
        "clicks",
        {"name": "cidl", "factors": 4, "text": False, "solver": "sgd"},
        {"optimizer": "momentum"},
    ),
}
FIRST_SHARES = [0.5, 0.1, 1.0, 0.0, 0.8]  # of each batch; with 1 or 0, a worker has no rows


def trained(data, case, group):
    folder, settings, train = CASES[case]
    model = build_model(
        data[folder], settings, train | {"precision": "float32", "weight_decay": 0.1}, group=group
    )
    optimiser, feed = optimiser_of(model), model.context.feed
    model.context.feed = type(feed)(feed.dataset, rank=group.rank, workers=group.size)
    for epoch in range(2):
        for phase in model.phases():
            for step, rows in enumerate(feed.batches(phase.view, Split.TRAIN, 24, [epoch])):
                cut = round(len(rows) * FIRST_SHARES[step % 5]) if group.size > 1 else len(rows)
                for loss in phase.step(
                    Batch.of(rows.take(np.split(np.arange(len(rows)), [cut])[group.rank]))
                ):
                    optimiser.step(loss, 0.01)
    for table in wide_layers(model).values():
        table.whole()
    return model.state_dict()


def worker(rank, data, folder):
    from distrec.parallel.torch_group import TorchGroup

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    groups = [TorchGroup(torch.device("cpu"))] * 2
    states = {case: [trained(data, case, group) for group in groups] for case in CASES}
    torch.save(states, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def results(stars, clicks, tmp_path_factory):
    data, folder = {"stars": stars, "clicks": clicks}, tmp_path_factory.mktemp("workers")
    alone = {case: trained(data, case, Group()) for case in CASES}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        torch.multiprocessing.spawn(worker, (data, folder), nprocs=2)
    return alone, [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_two_workers_make_one_workers_update(results, case):
    alone, (first, second) = results
    assert_close(first[case], second[case], atol=0, rtol=0)
    assert_close(first[case], [alone[case]] * 2, atol=1e-4, rtol=1e-4)
