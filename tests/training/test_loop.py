"""Stopping, resuming, divergence, the schedule and the logs."""

import errno
import gc
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrec
from distrec import DistrecError, DivergedError
from distrec.runs import tensors
from distrec.runs.tensors import load_tree
from distrec.settings.job import Train
from distrec.training import loop
from distrec.training.checkpoint import Checkpoints
from distrec.training.schedule import learning_rate
from tests.support import records

EVERY_STEP = {
    "train.checkpoint_seconds": 0,
    "train.epochs": 4,
    "train.put_back": 0.25,
    "train.batch_size": 150,
}
JOBS = {
    "adamw": (
        "stars",
        {"model": "revae", "settings": EVERY_STEP | {"model.hidden": 8, "model.latent": 8}},
    ),
    "momentum": (
        "stars",
        {
            "job": "deepae-netflix",
            "settings": EVERY_STEP | {"model.layers": [8, 4], "model.refeed": 0},
        },
    ),
    "bayes": (
        "clicks",
        {"model": "cidl", "settings": EVERY_STEP | {"model.factors": 4, "model.solver": "bayes"}},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_run_that_stops_at_every_step_ends_as_an_undisturbed_one(
    request, ratings, tmp_path, monkeypatch, job
):
    data, options = request.getfixturevalue(JOBS[job][0]), JOBS[job][1]
    rarely = options | {"settings": options["settings"] | {"train.checkpoint_seconds": 300}}
    calm, save, stops = (
        distrec.train(data, tmp_path / "calm", quiet=True, **rarely),
        Checkpoints.save,
        0,
    )

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_die)
    while not (tmp_path / "run" / "run.json").exists():
        try:
            model = distrec.train(data, tmp_path / "run", quiet=True, **options)
        except KeyboardInterrupt:
            stops += 1
    assert stops >= 12
    pd.testing.assert_frame_equal(model.predict(ratings), calm.predict(ratings), check_exact=True)
    assert [line["epoch"] for line in records(tmp_path / "run")] == [1, 2, 3, 4]
    assert not list((tmp_path / "run").rglob("checkpoint*"))


def test_the_best_epoch_is_kept_and_patience_stops_the_run(stars, tmp_path):
    settings = {
        "train.schedule": "steps",
        "train.lr": 0.05,
        "train.weight_decay": 0,
        "model.hide": 0,
    }
    settings |= {"train.patience": 3, "train.put_back": 0, "finish.calibrate": False}
    model = distrec.train(stars, tmp_path, settings=settings, epochs=200, quiet=True)
    curve = [line["valid_rmse"] for line in records(tmp_path)]
    assert len(curve) == curve.index(min(curve)) + 4
    assert model.run.manifest.validation["rmse"] == pytest.approx(min(curve), abs=1e-5)


def test_patience_waits_for_the_next_validation(stars, tmp_path):
    settings = {"train.patience": 2, "train.validate_every": 4, "train.put_back": 0}
    model = distrec.train(stars, tmp_path, settings=settings, epochs=12, quiet=True)
    assert model.run.manifest.members["deepae"].best_epoch == 12


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(stars, tmp_path):
    settings = {
        "train.lr": 0.001,
        "train.milestones": [2],
        "train.gamma": 1e12,
        "model.layers": [8],
    }
    with pytest.raises(DivergedError, match=r"after 2 epoch.*train\.lr=0\.0001.*checkpoint"):
        distrec.train(stars, tmp_path, job="deepae-netflix", settings=settings, quiet=True)
    state = load_tree(distrec.storage.locate(tmp_path / "members/deepae/checkpoint.safetensors"))
    assert state["position"]["epoch"] in (1, 2)
    assert all(tensor.isfinite().all() for tensor in state["model"].values())


def test_a_failed_write_keeps_the_checkpoint_before_it(stars, tmp_path, monkeypatch):
    save_file, writes = tensors.save_file, []

    def filling_up(state, path, metadata):
        save_file(state, path, metadata)
        writes.append(path)
        if len(writes) == 4:
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tensors, "save_file", filling_up)
    with pytest.raises(OSError, match="No space"):
        distrec.train(stars, tmp_path, settings=EVERY_STEP, quiet=True)
    assert [path.name for path in (tmp_path / "members/deepae").iterdir()] == [
        "checkpoint.safetensors"
    ]
    (draft := tmp_path / "members/deepae/.checkpoint.safetensors.0.partial").write_bytes(b"killed")
    assert distrec.train(stars, tmp_path, settings=EVERY_STEP, quiet=True).run.is_finished
    assert not draft.exists()


def test_a_model_that_cannot_fit_is_refused_at_once(stars, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "__init__", lambda *_: pytest.fail("training started"))
    with pytest.raises(DistrecError, match=r"about [\d,.]+ GB.*Lower model\.layers"):
        distrec.train(stars, tmp_path / "run", settings={"model.layers": [10**6, 10**6]})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("raised", "shown"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), MemoryError),
        (RuntimeError("Failed to find C compiler."), DistrecError),
    ],
)
def test_a_gpus_lasting_failures_are_explained(stars, tmp_path, monkeypatch, raised, shown):
    monkeypatch.setattr(loop.Loop, "find_best", Mock(side_effect=raised))
    with pytest.raises(shown):
        distrec.train(stars, tmp_path, quiet=True)


@pytest.mark.parametrize("job", JOBS)
def test_no_tensor_waits_for_the_garbage_collector(request, tmp_path, job):
    data, options = request.getfixturevalue(JOBS[job][0]), JOBS[job][1]
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        distrec.train(data, tmp_path, quiet=True, **options)
        gc.collect()
        assert not [each.shape for each in gc.garbage if type(each) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_tensorboard_has_the_curves(stars_model):
    events = EventAccumulator(str(stars_model.run.tensorboard / "deepae")).Reload()
    expected = [
        line["valid_rmse"] for line in records(stars_model.run.folder) if "valid_rmse" in line
    ]
    assert [event.value for event in events.Scalars("valid_rmse")] == pytest.approx(expected)


def test_schedules():
    steps = Train(schedule="steps", milestones=[24, 36], lr=0.004)
    assert [learning_rate(steps, at, False) for at in (0, 23.9, 24, 36)] == [
        0.004,
        0.004,
        0.002,
        0.001,
    ]
    cycle = Train(epochs=10, put_back=0, lr=1)
    assert [learning_rate(cycle, at, False) for at in (0, 3, 6.5, 10)] == pytest.approx(
        [0.04, 1, 0.5, 0]
    )
