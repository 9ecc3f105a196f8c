"""Start a model from an earlier run's weights, matching wide rows by their ids."""

import pyarrow as pa
import pyarrow.compute as pc
import torch

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.layers.sparse_linear import SparseLinear, wide_layers
from distrec.models.base import Model
from distrec.parallel.shard import own_rows
from distrec.runs.run import Run
from distrec.runs.tensors import load_tree


@torch.no_grad()
def warm_start(model: Model, earlier: Run, member: str) -> None:
    """Users, items and words that the earlier run lacks keep their fresh weights."""
    group, layers = model.context.group, wide_layers(model)
    stored = load_tree(earlier.member(member).weights, group)
    for name, tensor in model.named_parameters():
        if name not in stored:
            continue
        old, skip = stored.pop(name), int(name in layers)
        if old.shape[skip:] != tensor.shape[skip:]:
            raise DistrecError(
                f"{name} is {list(old.shape)} in {earlier.folder} and {list(tensor.shape)} here. "
                "With --init, leave the model's sizes as they were. Only a SparseLinear can grow."
            )
        if name not in layers:
            tensor.copy_(old)
            continue
        before = SparseLinear(own_rows(old, group), layers[name].axis)
        now = _names(model.context.dataset, before.axis)
        then = _names(earlier.dataset, before.axis)[: before.rows]
        rows = group.own(torch.tensor(pc.index_in(now, then).fill_null(-1).to_numpy()))
        tensor[rows >= 0] = before.take(rows[rows >= 0]).to(tensor.device)


def _names(dataset: Dataset, axis: str) -> pa.ChunkedArray:
    return dataset.vocabulary["word"] if axis == "words" else getattr(dataset, axis)["id"]
