"""A cluster whose nodes come and go, or promise what they do not have."""

import subprocess
import time

import pytest

from tests.distributed.conftest import until
from tests.support import DISTREC, cli, records

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def head(environment):
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "memory": 1 << 20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    yield cluster
    cluster.shutdown()


@pytest.fixture
def nodes(head, monkeypatch):
    """A cluster with no worker node yet. Its head has too little memory for any model."""
    monkeypatch.setenv("RAY_ADDRESS", head.address)
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node)


def test_a_run_takes_up_a_node_that_joins_and_survives_the_loss_of_one(nodes, stars, tmp_path):
    from ray.train import Result

    first, run = nodes.add_node(num_cpus=1), tmp_path / "run"
    settings = ["--epochs", "100000", "--set", "train.batch_size=8", "--set", "model.layers=[16]"]
    command = [*DISTREC, "train", stars, "--out", run, "--workers", "1:2", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        until(driver, "Starting 1 Ray worker")
        nodes.add_node(num_cpus=1)
        for note in "Starting 2 Ray worker", "Resuming deepae", "validation RMSE":
            until(driver, note)
        nodes.remove_node(first, allow_graceful=False)
        for note in "A worker was lost", "Starting 1 Ray worker", "Resuming deepae", "validation":
            until(driver, note)
        time.sleep(1)
        driver.terminate()
        until(driver, "Stopped at a checkpoint")
    epochs, result = records(run), Result.from_path(run)
    assert [each["epoch"] for each in epochs] == list(range(1, len(epochs) + 1))
    assert result.metrics["valid_rmse"] == epochs[-1]["valid_rmse"]
    assert result.checkpoint.path == str(run / "members/deepae")
    assert len(result.metrics_dataframe) >= 3
    assert list((run / "members/deepae").glob("checkpoint*"))


def test_a_workers_memory_is_that_of_its_node(nodes, stars, tmp_path):
    nodes.add_node(num_cpus=2, memory=600_000_000)
    refused = cli("train", stars, "--out", tmp_path, "--workers", 2).stderr
    assert ("0.3 GB" in refused, "Starting" in refused) == (True, False), refused


@pytest.mark.parametrize("command", ["train --workers 1", "tune --job sweeps/deepae"])
def test_a_gpu_that_torch_cannot_use_gives_one_error(nodes, stars, tmp_path, command):
    import torch

    if torch.cuda.is_available():
        pytest.skip("the GPU would be real")
    nodes.add_node(num_cpus=1, num_gpus=1)
    result = cli(*command.split(), stars, "--out", tmp_path)
    (error,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert error.startswith("Error: The job needs a GPU, and torch can use none: ")
    assert error.endswith("or use --device cpu.")
