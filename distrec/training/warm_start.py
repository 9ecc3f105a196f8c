"""Start a model from an earlier run's weights, matching wide rows by their ids."""

import pyarrow as pa
import pyarrow.compute as pc
import torch

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.layers.sparse_linear import wide_layers
from distrec.models.base import Model
from distrec.runs.run import Run
from distrec.runs.tensors import load_tree


@torch.no_grad()
def warm_start(model: Model, earlier: Run, member: str) -> None:
    """Users, items and words that the earlier run lacks keep their fresh weights."""
    stored, layers = load_tree(earlier.member(member).weights), wide_layers(model)
    for name, tensor in model.named_parameters():
        if name not in stored:
            continue
        old, skip = stored[name].to(tensor.device), int(name in layers)
        if old.shape[skip:] != tensor.shape[skip:]:
            raise DistrecError(
                f"{name} is {list(old.shape)} in {earlier.folder} and {list(tensor.shape)} here. "
                "With --init, leave the model's sizes as they were. Only a SparseLinear can grow."
            )
        if name not in layers:
            tensor.copy_(old)
            continue
        now = _names(model.context.dataset, layers[name].axis)
        then = _names(earlier.dataset, layers[name].axis)[: len(old)]
        rows = torch.tensor(pc.index_in(now, then).fill_null(-1).to_numpy(), device=tensor.device)
        tensor[rows >= 0] = old[rows[rows >= 0]]


def _names(dataset: Dataset, axis: str) -> pa.ChunkedArray:
    return dataset.vocabulary["word"] if axis == "words" else getattr(dataset, axis)["id"]
