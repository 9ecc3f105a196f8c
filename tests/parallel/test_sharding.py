"""Any number of workers train the same model, and give the same lists. They talk over gloo."""

import os
import pickle
import shutil
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.testing import assert_close
from upath import UPath

import distrec
from distrec.data import feed, shards
from distrec.data.dataset import Dataset
from distrec.errors import Stopped
from distrec.parallel.group import Group
from distrec.parallel.torch_group import TorchGroup, spare_gloo_threads
from distrec.progress import Progress
from distrec.runs.run import Run
from distrec.runs.tensors import load_tree
from distrec.serving import lists
from distrec.serving.recommender import Recommender
from distrec.settings.request import Request
from distrec.training.loop import Controls
from distrec.training.worker import Worker, work
from distrec.workflows import score
from distrec.workflows.defaults import choose_job
from examples import own_model  # noqa: F401  which registers a model
from examples.synthetic import catalogue
from tests.support import ROOT, records

pytestmark = pytest.mark.slow
RATINGS, ITEMS = catalogue(users=150, items=61)
CPU, SIZES = torch.device("cpu"), (2, 3, 4)
DEEP = {"name": "deepae", "layers": [6, 4], "activation": "selu", "dropout": 0.3, "hide": 0.3}
REFED = DEEP | {"tied": True, "refeed": 1, "refeed_noise": 0.2, "rows": "users"}
CIDL = {"name": "cidl", "factors": 4}
WHOLE_CIDL = {"text_loss": "reconstruction", "layers": [5], "dropout": 0.2, "lambda_s": 100}
MOMENTUM = {"optimizer": "momentum", "lr": 0.005}
# For each case: its data, and its `model` and `train` settings.
CASES = {
    "item rows": ("stars", {"name": "deepae", "layers": [8], "rows": "items"}, {}),
    "deep, with momentum": ("stars", DEEP | {"rows": "users"}, MOMENTUM),
    "tied and re-fed": ("stars", REFED, MOMENTUM),
    "REVAE": ("stars", {"name": "revae", "hidden": 5, "latent": 5, "hidden_noise": 0.1}, {}),
    "softmax": ("clicks", DEEP, {}),
    "sampled softmax": ("clicks", DEEP | {"samples": 3}, {}),
    # With two short rows a batch, some workers get no row, and some own none of its items.
    "two rows a batch": ("few", DEEP | {"samples": 1}, {"batch_size": 2}),
    "fewer items than workers": ("three", DEEP, {}),
    "exact EASE": ("clicks", {"name": "ease"}, {}),
    "low-rank EASE": ("clicks", {"name": "ease", "rank": 5}, {}),
    "CIDL": ("clicks", CIDL, {}),
    "all of CIDL": ("clicks", CIDL | WHOLE_CIDL | {"user_autoencoder": True}, {}),
    "CIDL by SGD": ("clicks", CIDL | {"solver": "sgd"}, {}),
    "Bayesian CIDL": ("clicks", CIDL | {"solver": "bayes", "draws": 2}, {}),
    "a user's own": ("clicks", {"name": "gru", "width": 4, "steps": 2}, {}),
    "a user's own, two rows a batch": ("few", {"name": "gru", "width": 4}, {"batch_size": 2}),
}
RESUMED = ["deep, with momentum", "Bayesian CIDL"]
CLOSE = {"atol": 2e-3, "rtol": 2e-3}


def train(case, folder, name, group, controls=None, init=None):
    data, model, settings = CASES[case]
    settings = {"epochs": 3, "put_back": 0.34, "batch_size": 50, "precision": "float32"} | settings
    dataset, run = Dataset(UPath(folder / data)), Run(UPath(folder / case / name))
    job = choose_job(Request.of({"model": model, "train": settings}), dataset, 1e10)
    group.once(lambda: dataset.copy_to(run.data))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feed, "RESIDENT_ENTRIES", 0 if data == "stars" else 10**6)
        work(job, dataset, run, Worker(CPU, 1e10, controls or Controls(), group), init, False)
    return run


def answers(run, group):
    model, new = Recommender(run, Progress(), group), RATINGS[:200].assign(user="new")
    history = new if model.explicit else new.drop(columns="rating")
    found = [model.predict(RATINGS), model.recommend(n=3), model.recommend(history=history, n=3)]
    if run.manifest.job["model"]["name"] == "cidl":
        found.append(model.recommend(n=3, items=ITEMS.assign(item="new " + ITEMS["item"])))
    return found


class Counting(TorchGroup):
    """Counts the bytes of tensors, and not those of the rows' own entries, which are dealt."""

    sent = 0

    def exchange(self, x, sent, received):
        self.sent += x.nbytes * x.is_floating_point()
        return super().exchange(x, sent, received)

    def start_sum(self, *tensors):
        self.sent += sum(each.nbytes for each in tensors)
        return super().start_sum(*tensors)


def epoch_bytes(folder, data, model):
    group, sent = Counting(CPU), []
    controls = Controls(report=lambda *_: sent.append(group.sent))
    CASES[data] = data, model, {"validate_every": 3, "put_back": 0}
    train(data, folder, model["loss"], group, controls)
    return sent[1] - sent[0]


def worker(rank, folder):
    torch.set_num_threads(1)
    spare_gloo_threads()
    found = {}
    for size in reversed(SIZES[rank - 1 :] if rank > 1 else SIZES):
        dist.init_process_group("gloo", f"file://{folder}/{size}", rank=rank, world_size=size)
        group = TorchGroup(CPU)
        for case in CASES:
            run = train(case, folder, str(size), group)
            if size == 3:  # of a run that four workers wrote
                found[case] = answers(Run(run.folder.with_name("4")), group)
        for case in RESUMED * (size < 4):
            controls = Controls()
            if (size, rank) == (3, 2):
                controls.report = lambda *_, stop=controls.stop: stop.set()
            with suppress(Stopped):
                train(case, folder, "resumed", group, controls)
        for memory in (0, 1e10) * (size == 3):  # which shares the model out, and which does not
            job = score.Scoring(Run(UPath(folder / "CIDL/4")), None, lists.SCHEMA, None)
            parts, me = (
                partial(score._lists, lists.Filters()),
                Worker(CPU, memory, Controls(), group),
            )
            found[memory] = list(score._score(job, parts, me)[0])
        if size == 2:
            train("softmax", folder, "init 2", group, init=Run(UPath(folder / "softmax/3")))
            for model in REFED | {"loss": "squared"}, DEEP | {"loss": "multinomial"}:
                sizes = (f"{model['loss']} {items}" for items in (20, 60))
                found[model["loss"]] = [epoch_bytes(folder, data, model) for data in sizes]
        elif size == 3 and rank == 0:
            shutil.copytree(folder / RESUMED[0] / "resumed", folder / "stopped")
        dist.barrier()
        dist.destroy_process_group()
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, clicks = tmp_path_factory.mktemp("workers"), {"feedback": "implicit"}
    number = RATINGS["item"].astype(int)
    sets = {
        "stars": (RATINGS, {}),
        "clicks": (RATINGS, clicks | {"items": ITEMS}),
        "few": (RATINGS.groupby("user").head(2)[:30], clicks),
        "three": (RATINGS.assign(item=number % 3).groupby("user").head(2), clicks),
    }
    for items in 20, 60:
        sets[f"squared {items}"] = RATINGS.assign(item=number % items), {}
        sets[f"multinomial {items}"] = RATINGS.assign(item=number % items), clicks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_ENTRIES", 400)
        for name, (ratings, options) in sets.items():
            distrec.prepare(ratings, folder / name, quiet=True, **options)
            Dataset(UPath(folder / name)).table("items")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        torch.multiprocessing.spawn(worker, (folder,), nprocs=max(SIZES))
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return pickle.loads((folder / "0.pickle").read_bytes())


def check_same_model(folder, other):
    runs = Run(UPath(folder)), Run(UPath(other))
    predicted = [distrec.load(run.folder).predict(RATINGS)["prediction"] for run in runs]
    np.testing.assert_allclose(*predicted, **CLOSE)
    name = next(iter(runs[0].manifest.members))
    assert_close(*(load_tree(run.member(name).weights) for run in runs), **CLOSE)
    logs = [pd.DataFrame(records(run.folder)).filter(regex="loss|valid") for run in runs]
    pd.testing.assert_frame_equal(*logs, **CLOSE)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_workers_train_one_model(folder, case):
    alone = train(case, folder, "1", Group())
    for size in SIZES:
        check_same_model(folder / case / str(size), alone.folder)


@pytest.mark.parametrize("case", CASES)
def test_workers_answer_as_one_process_does(folder, found, case):
    alone = answers(Run(UPath(folder / case / "4")), Group())
    for theirs, ours in zip(found[case], alone, strict=True):
        pd.testing.assert_frame_equal(theirs, ours, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("memory", [0, 1e10])
def test_everyone_gets_one_list_in_order(folder, found, memory):
    theirs = pa.concat_tables(found[memory]).to_pandas()
    pd.testing.assert_frame_equal(theirs, distrec.load(folder / "CIDL/4").recommend(), atol=1e-4)


@pytest.mark.parametrize("case", RESUMED)
def test_what_three_workers_stopped_two_finish(folder, case):
    assert len(list(folder.glob("stopped/members/deepae/checkpoint.*.safetensors"))) == 3
    check_same_model(folder / case / "resumed", folder / case / "2")
    assert not list((folder / case / "resumed").rglob("checkpoint*"))


def test_workers_start_from_an_earlier_run_as_one_does(folder):
    alone = train("softmax", folder, "init 1", Group(), init=Run(UPath(folder / "softmax/3")))
    check_same_model(folder / "softmax/init 2", alone.folder)


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_the_bytes_of_a_step_do_not_grow_with_the_catalogue(found, loss):
    narrow, wide = found[loss]
    assert narrow == wide > 0


def test_a_missing_part_is_named(folder, tmp_path):
    run = shutil.copytree(folder / "softmax/3", tmp_path / "run")
    (part := next(run.glob("members/deepae/scorer.*.2.safetensors"))).unlink()
    for opening in distrec.load, lambda run: Run(UPath(run)).check_files():
        with pytest.raises(distrec.DistrecError, match=part.name):
            opening(run)
