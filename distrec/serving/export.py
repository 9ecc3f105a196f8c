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
from distrec.kernels.pattern import Pattern
from distrec.models.scorer import Histories
from distrec.runs.outputs import output_file
from distrec.scoring.blend import Blend
from distrec.serving.audience import everyone
from distrec.serving.output import write_table
from distrec.serving.recommender import Recommender
from distrec.serving.similar import no_vectors


def export(model: Recommender, out: UPath) -> list[UPath]:
    require("onnxscript", "onnx")
    if out.suffix != ".onnx":
        raise DistrecError(f"{out.name} must end in .onnx.")
    if len(model.blend.dot_products) < len(model.blend.scorers):
        raise no_vectors(model, "export")
    items, users = (out.with_name(f"{out.stem}.{side}.parquet") for side in ("items", "users"))
    for file in out, items, users:
        output_file(file, model.run.folder)
    _write_onnx(model, out)
    vectors = _item_vectors(model.blend)
    table = pa.table({
        "index": np.arange(len(vectors)),
        "item": model.item_ids.names.cast(pa.string()),
        "title": model.items["title"],
        "rankable": model.blend.rankable.numpy(),
        "vector": _lists(vectors),
    })  # fmt: skip
    write_table(items, table.schema, [table])
    schema = pa.schema({"user": pa.string(), "vector": table["vector"].type})
    write_table(users, schema, _user_tables(model, schema))
    return [out, items, users]


class _OneRow(Pattern):
    """One user's history in operations that ONNX has, so that the encoders trace as they are."""

    def times(self, vals: Tensor, table: Tensor) -> Tensor:
        return vals[None] @ table[self.cols]

    def row_sums(self, vals: Tensor) -> Tensor:
        return vals.sum(0, keepdim=True)

    def broadcast(self, per_row: Tensor) -> Tensor:
        return per_row


class _FromVector(nn.Module):
    """`user_vector` [users, K] to `scores` [users, items], and `predictions` for ratings."""

    def __init__(self, model: Recommender) -> None:
        super().__init__()
        self.blend, self.explicit, self.rankable = model.blend, model.explicit, model.blend.rankable
        self.blend.products, self.blend.prior  # noqa: B018  worked out now, so that they are constants

    def forward(self, user_vector: Tensor) -> tuple[Tensor, ...]:
        widths = [scorer.items.shape[1] for scorer in self.blend.dot_products.values()]
        *vectors, bias, _ = user_vector.split([*widths, 1, 1], 1)
        return self.outputs(vectors, bias)

    def outputs(self, vectors: list[Tensor], bias: Tensor) -> tuple[Tensor, ...]:
        blend = self.blend
        scores = blend.scores_of(dict(enumerate(vectors))).expand(bias.shape[0], -1)
        scores = torch.where(self.rankable, scores, -torch.inf)
        if not self.explicit:
            return (scores,)
        base = blend.base(bias + blend.baseline.items.values)
        each = [
            s.output(v @ s.items.T)
            for s, v in zip(blend.dot_products.values(), vectors, strict=True)
        ]
        blended = blend.mixed(base, dict(enumerate(each)), blend.weights.rating).clamp(
            *blend.bounds
        )
        return scores, torch.where(self.rankable, blended, base)


class _FromHistory(_FromVector):
    """One user's `items` and `ratings` to the same outputs. Those items score -inf."""

    def forward(self, items: Tensor, ratings: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        row = _OneRow(items, items)
        vectors = [scorer.from_history(row, ratings) for scorer in self.blend.dot_products.values()]
        scores, *rest = self.outputs(
            vectors, self.blend.baseline.user_biases(row, ratings)[:, None]
        )
        return scores.scatter(1, items[None], -torch.inf), *rest


def _write_onnx(model: Recommender, out: UPath) -> None:
    scorers = model.blend.dot_products.values()
    if all(scorer.users is None for scorer in scorers):
        module: nn.Module = _FromHistory(model)
        inputs = {"items": torch.arange(2), "ratings": torch.ones(2)}
    else:
        module = _FromVector(model)
        inputs = {"user_vector": torch.zeros(2, sum(s.items.shape[1] for s in scorers) + 2)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["scores", "predictions"][: 1 + model.explicit],
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(inputs),
            verbose=False,
        )
    assert program is not None
    weights = (each.const_value for each in program.model.graph.initializers.values())
    if sum(each.nbytes for each in weights if each) >= 2**31:
        raise DistrecError("This model is over ONNX's limit of 2 GB. Train a narrower one.")
    with storage.publishing(out) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())


def _item_vectors(blend: Blend) -> Tensor:
    """With a user's vector, their dot product is the ranking score, less any output activation."""
    pairs = list(zip(blend.weights.ranking, blend.dot_products.values(), strict=True))
    prior = blend.prior[:, None]
    return torch.cat([*(w * s.std * s.items for w, s in pairs), 0 * prior, prior], 1)


def _user_vectors(blend: Blend, histories: Histories) -> Tensor:
    vectors, bias = (
        (blend.user_vectors(histories, k) for k in blend.dot_products),
        blend.user_biases(histories),
    )
    return torch.cat([*vectors, bias[:, None], torch.ones(len(bias), 1)], 1)


def _user_tables(model: Recommender, schema: pa.Schema) -> Iterator[pa.Table]:
    for names, histories, _ in everyone(model, None):
        table = pa.table([names, _lists(_user_vectors(model.blend, histories))], schema=schema)
        yield table.filter(model.blend.known(histories).numpy())


def _lists(vectors: Tensor) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), vectors.shape[1])
