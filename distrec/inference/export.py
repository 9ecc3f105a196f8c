"""A run as ONNX, and its user and item vectors as Parquet."""

import logging
import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from upath import UPath

from distrec import storage
from distrec.errors import DistrecError, require
from distrec.inference.ensemble import Ensemble, Users
from distrec.inference.output import write_table
from distrec.inference.served import Served
from distrec.kernels.pattern import Pattern


def export(served: Served, out: UPath) -> list[UPath]:
    require("onnxscript", "onnx")
    if out.suffix != ".onnx":
        raise DistrecError(f"{out.name} must end in .onnx.")
    items, users = (out.with_name(f"{out.stem}.{side}.parquet") for side in ("items", "users"))
    _write_onnx(served, out)
    vectors = _item_vectors(served.ensemble)
    table = pa.table({
        "index": np.arange(len(vectors)),
        "item": served.item_ids.names.cast(pa.string()),
        "title": served.dataset.items["title"],
        "rankable": served.rankable.numpy(),
        "vector": _lists(vectors),
    })  # fmt: skip
    write_table(items, table.schema, [table])
    schema = pa.schema({"user": pa.string(), "vector": table["vector"].type})
    write_table(users, schema, _user_tables(served, schema))
    return [out, items, users]


class _OneRow(Pattern):
    """One user's history in operations that ONNX has, so that the encoders trace as they are."""

    def times(self, vals: Tensor, table: Tensor) -> Tensor:
        return vals[None] @ table[self.cols]

    def row_sums(self, vals: Tensor) -> Tensor:
        return vals.sum(0, keepdim=True)

    def spread(self, per_row: Tensor) -> Tensor:
        return per_row


class _FromVector(nn.Module):
    """`user_vector` [users, K] to `scores` [users, items], and `predictions` for ratings."""

    def __init__(self, served: Served) -> None:
        super().__init__()
        self.ensemble, self.explicit, self.rankable = (
            served.ensemble,
            served.explicit,
            served.rankable,
        )
        self.ensemble.products  # noqa: B018  worked out now, so that its tensors are constants

    def forward(self, user_vector: Tensor) -> tuple[Tensor, ...]:
        widths = [scorer.items.shape[1] for scorer in self.ensemble.scorers]
        *vectors, bias, _ = user_vector.split([*widths, 1, 1], 1)
        return self.outputs(vectors, bias)

    def outputs(self, vectors: list[Tensor], bias: Tensor) -> tuple[Tensor, ...]:
        ensemble = self.ensemble
        scores = torch.where(self.rankable, ensemble.scores_of(vectors), -torch.inf)
        if not self.explicit:
            return (scores,)
        base = ensemble.base(bias + ensemble.baseline.items.values)
        each = [s.output(v @ s.items.T) for s, v in zip(ensemble.scorers, vectors, strict=True)]
        blended = ensemble.blend(base, each, ensemble.weights.rating).clamp(*ensemble.bounds)
        return scores, torch.where(self.rankable, blended, base)


class _FromHistory(_FromVector):
    """One user's `items` and `ratings` to the same outputs. Those items score -inf."""

    def forward(self, items: Tensor, ratings: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        row = _OneRow(items, items)
        vectors = [scorer.from_history(row, ratings) for scorer in self.ensemble.scorers]
        scores, *rest = self.outputs(
            vectors, self.ensemble.baseline.user_biases(row, ratings)[:, None]
        )
        return scores.scatter(1, items[None], -torch.inf), *rest


def _write_onnx(served: Served, out: UPath) -> None:
    scorers = served.ensemble.scorers
    if all(scorer.users is None for scorer in scorers):
        module: nn.Module = _FromHistory(served)
        inputs = {"items": torch.arange(2), "ratings": torch.ones(2)}
    else:
        module = _FromVector(served)
        inputs = {"user_vector": torch.zeros(2, sum(s.items.shape[1] for s in scorers) + 2)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["scores", "predictions"][: 1 + served.explicit],
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(inputs),
            verbose=False,
        )
    assert program is not None
    if (
        sum(
            each.const_value.nbytes
            for each in program.model.graph.initializers.values()
            if each.const_value
        )
        >= 2**31
    ):
        raise DistrecError("This model is over ONNX's limit of 2 GB. Train a narrower one.")
    with storage.publishing(out) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())


def _item_vectors(ensemble: Ensemble) -> Tensor:
    """With a user's vector, their dot product is the ranking score, less any output activation."""
    pairs = list(zip(ensemble.weights.ranking, ensemble.scorers, strict=True))
    prior = ensemble.linear_items[1][:, None]
    return torch.cat([*(w * s.spread * s.items for w, s in pairs), 0 * prior, prior], 1)


def _user_vectors(users: Users) -> Tensor:
    return torch.cat([*users.vectors, users.bias[:, None], torch.ones(len(users.bias), 1)], 1)


def _user_tables(served: Served, schema: pa.Schema) -> Iterator[pa.Table]:
    for part in range(served.parts(None)):
        for names, users, _ in served.part(part, None):
            table = pa.table([names, _lists(_user_vectors(users))], schema=schema)
            yield table.filter(users.known.numpy())


def _lists(vectors: Tensor) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), vectors.shape[1])
