"""Start a model from an earlier run's weights, matching wide rows by their ids."""

import pyarrow as pa
import pyarrow.compute as pc
import torch

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.inference.run import Run
from distrec.inference.tensors import load_tree
from distrec.models.base import Model


@torch.no_grad()
def warm_start(model: Model, earlier: Run, member: str) -> None:
    """Users, items and words that the earlier run lacks keep their fresh weights."""
    stored, tables = load_tree(earlier.member(member).weights), model.wide_tables()
    for name, tensor in model.named_parameters():
        if name not in stored:
            continue
        old, skip = stored[name].to(tensor.device), int(name in tables)
        if old.shape[skip:] != tensor.shape[skip:]:
            raise DistrecError(
                f"{name} is {list(old.shape)} in {earlier.folder} and {list(tensor.shape)} here. "
                "With --init, leave the model's sizes as they were."
            )
        if name not in tables:
            tensor.copy_(old)
            continue
        now, then = (
            _names(data, tables[name].axis) for data in (model.context.dataset, earlier.dataset)
        )
        rows = torch.tensor(pc.index_in(now, then).fill_null(-1).to_numpy(), device=tensor.device)
        tensor[rows >= 0] = old[rows[rows >= 0]]


def _names(dataset: Dataset, axis: str) -> pa.ChunkedArray:
    return dataset.vocabulary["word"] if axis == "words" else getattr(dataset, axis)["id"]
