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
from distrec.training.ranking_fit import RankingFit


def export(model: Recommender, out: UPath) -> list[UPath]:
    require("onnxscript", "onnx")
    if out.suffix != ".onnx":
        raise DistrecError(f"{out.name} must end in .onnx.")
    blend = model.blend
    if len(blend.dot_products) + len(blend.item_to_item) < len(blend.scorers):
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
    if blend.item_to_item.keys() & blend.rankers.keys():
        model.progress.note(_what_vectors_lose(model))
    return [out, items, users]


def _what_vectors_lose(model: Recommender) -> str:
    run, lacking = model.run, model.blend.item_to_item
    members, weights = run.manifest.members, run.manifest.weights
    names = ", ".join(name for at, name in enumerate(members) if at in lacking)
    ranking = [weight * (at not in lacking) for at, weight in enumerate(weights.ranking)]
    loss = "There is no validation data to measure the loss on."
    for metric, whole in list(run.manifest.validation.items())[:1]:
        fit = RankingFit.of(run, members)
        alone = fit.metrics(weights.model_copy(update={"ranking": ranking}), [metric])[metric]
        loss = f"Their validation {metric.upper()} is {alone:.4f}, against its {whole:.4f}."
    return (
        f"The vectors leave out {names}, so only the ONNX model gives the run's lists. {loss} "
        "For vectors that give a run's lists, train with --model deepae or --model cidl."
    )


class _OneRow(Pattern):
    """One user's history in operations that ONNX has, so that the encoders trace as they are."""

    def partial_times(self, vals: Tensor, table: Tensor) -> Tensor:
        return vals[None] @ table[self.cols]

    def row_sums(self, vals: Tensor) -> Tensor:
        return vals.sum(-1, keepdim=True)

    def broadcast(self, per_row: Tensor) -> Tensor:
        return per_row


class _Scores(nn.Module):
    """To `scores` [users, items], and `predictions` for ratings.

    It takes `user_vector` [users, K], or one user's `items` and `ratings`. Scorers without vectors
    need `items` in either case. Those items score -inf.
    """

    def __init__(self, model: Recommender) -> None:
        super().__init__()
        self.blend, self.explicit, self.rankable = model.blend, model.explicit, model.blend.rankable
        self.blend.products, self.blend.prior  # noqa: B018  worked out now, so that they are constants
        self.widths = [scorer.items.shape[1] for scorer in self.blend.dot_products.values()]
        self.sparse = [
            (s, w) for k, s in self.blend.item_to_item.items() if (w := self.blend.rankers.get(k))
        ]

    def example(self) -> dict[str, Tensor]:
        if all(scorer.users is None for scorer in self.blend.dot_products.values()):
            return {"items": torch.arange(2), "ratings": torch.ones(2)}
        vectors = torch.zeros(2, sum(self.widths) + 2)
        if self.sparse:
            return {"user_vector": vectors[:1], "items": torch.arange(2)}
        return {"user_vector": vectors}

    def forward(
        self,
        user_vector: Tensor | None = None,
        items: Tensor | None = None,
        ratings: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        blend = self.blend
        if user_vector is not None:
            *parts, bias, _ = user_vector.split([*self.widths, 1, 1], 1)
        else:
            assert items is not None and ratings is not None  # noqa: PT018
            row = _OneRow(items, items)
            parts = [scorer.from_history(row, ratings) for scorer in blend.dot_products.values()]
            bias = blend.baseline.user_biases(row, ratings)[:, None]
        vectors = dict(zip(blend.dot_products, parts, strict=True))
        scores = blend.scores_of(vectors).expand(bias.shape[0], -1)
        if items is not None:
            scores = sum((w * scorer.for_export(items) for scorer, w in self.sparse), scores)
            scores = scores.scatter(1, items[None], -torch.inf)
        scores = torch.where(self.rankable, scores, -torch.inf)
        if not self.explicit:
            return (scores,)
        base = blend.base(bias + blend.baseline.items.values)
        each = {k: s.output(vectors[k] @ s.items.T) for k, s in blend.dot_products.items()}
        blended = blend.mixed(base, each, blend.weights.rating).clamp(*blend.bounds)
        return scores, torch.where(self.rankable, blended, base)


def _write_onnx(model: Recommender, out: UPath) -> None:
    module = _Scores(model)
    inputs = module.example()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            kwargs=inputs,
            input_names=list(inputs),
            output_names=["scores", "predictions"][: 1 + model.explicit],
            dynamic_shapes={
                name: {0: torch.export.Dim.DYNAMIC} if len(x) > 1 else None
                for name, x in inputs.items()
            },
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
    pairs = [(blend.weights.ranking[k], scorer) for k, scorer in blend.dot_products.items()]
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
