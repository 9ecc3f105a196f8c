"""Replayed steps on padded buffers make the updates that plain steps make."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from distrec.data.rows import Split
from distrec.kernels import backend, cpu
from distrec.kernels.pattern import Pattern
from distrec.layers import optimiser_state
from distrec.layers.batch import Batch
from distrec.layers.sparse_linear import wide_layers
from distrec.training.graphs import Stepper, padded
from tests.support import build_model, optimiser_of

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
NOISY = {"dropout": 0.2, "hide": 0.3}
DEEP = {"name": "deepae", "layers": [6, 4], "activation": "selu", **NOISY}
CASES = {
    "momentum": ("stars", DEEP, "momentum"),
    "tied and re-fed": ("stars", DEEP | {"tied": True, "refeed": 1}, "momentum"),
    "lazy AdamW on item rows": ("stars", DEEP | {"rows": "items"}, "adamw"),
    "REVAE": (
        "stars",
        {"name": "revae", "hidden": 5, "latent": 5, **NOISY},
        "adam",
    ),
    "softmax": ("clicks", DEEP | {"loss": "multinomial"}, "momentum"),
}
# On a GPU these make the host wait, or copy from it, and so cannot be captured.
FORBIDDEN = "_local_scalar_dense", "nonzero", "unique", "masked_select", "lift_fresh"


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph on the CPU: it repeats the same calls on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert not any(name in str(function) for name in FORBIDDEN), function
        return self.record(function, *arguments, **(options or {}))

    def record(self, function, *arguments, **options):
        with _disable_current_modes():
            result = function(*arguments, **options)
        self.calls.append((partial(function, *arguments, **options), tree_leaves(result)))
        return result

    @torch.no_grad()
    def replay(self):
        for call, results in self.calls:
            for old, new in zip(results, tree_leaves(call()), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def taped(modules, launch):
    tape, before = Tape(), [{k: v.clone() for k, v in m.state_dict().items()} for m in modules]
    names = (name for name in vars(backend.Backend) if not name.startswith("_"))
    kernels = SimpleNamespace(**{name: partial(tape.record, getattr(cpu, name)) for name in names})
    with pytest.MonkeyPatch.context() as patch, tape:
        patch.setattr(backend, "backend_for", lambda tensor: kernels)
        launch()
    for module, state in zip(modules, before, strict=True):  # capturing runs nothing
        module.load_state_dict(state)
    return tape.replay


@pytest.mark.parametrize("case", CASES)
def test_replayed_steps_match_plain_ones(request, monkeypatch, case):
    monkeypatch.setattr(optimiser_state, "_STAMPS", 8)
    data, settings, optimizer = CASES[case]
    train, results = {"optimizer": optimizer, "weight_decay": 0.1, "precision": "float32"}, []
    for graphs in (False, True):
        model = build_model(
            request.getfixturevalue(data), settings, train | {"graphs": graphs}, DEVICE
        )
        optimiser = optimiser_of(model)
        stepper, losses, (phase,) = Stepper(optimiser, model), [], model.phases()
        if graphs and DEVICE.type == "cpu":
            stepper.capture = partial(taped, [model, optimiser])
        for step, rows in enumerate(model.context.feed.batches(phase.view, Split.TRAIN, 4, [0])):
            losses += map(float, stepper(phase, rows, 0.002 * (1 + step % 3), step))
        for table in wide_layers(model).values():
            table.whole()
        results.append([losses, model.state_dict()])
    assert 0 < sum(bool(graph.replay) for graph in stepper.graphs.values()) < step / 3
    assert_close(*results, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize(("data", "loss"), [("stars", "squared"), ("clicks", "multinomial")])
def test_padding_is_never_hidden_or_shown(request, data, loss):
    settings = DEEP | {"loss": loss, "hide": 0.4}
    model, losses = build_model(request.getfixturevalue(data), settings, {}), []
    rows = next(model.context.feed.batches("users", Split.TRAIN, 9, [0]))
    ids, indptr, cols, vals, padding = padded(rows)
    assert padding.sum() > 0
    for batch in Batch.of(rows), Batch(ids, Pattern(indptr, cols, padding), vals):
        (found,) = model.step(batch)
        losses.append([found.total, found.count])
    assert_close(*losses)
