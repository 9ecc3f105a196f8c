"""With no cluster running, distrec starts one and ends it. These run before the shared cluster."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import yaml

import distrec
import distrec.data.shards
from tests.distributed.conftest import LOOPBACK, free_port, named, ray_node
from tests.support import DISTREC, cli, records

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("environment")]
RAYLET = str(Path(find_spec("ray").origin).parent / "core/src/ray/raylet/raylet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", 6400], "6400 worker(s) need 1 CPU each"),
        (["--workers", 64, "--device", "cuda"], "GPU"),
    ],
)
def test_an_impossible_request_fails_before_any_work(stars, tmp_path, options, message):
    result = cli("train", stars, "--out", tmp_path / "run", *options, timeout=120)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (
        1,
        True,
        False,
    )
    assert not (tmp_path / "run").exists()


def test_an_address_with_no_cluster_is_named(stars, tmp_path):
    environment = os.environ | {"RAY_ADDRESS": (address := f"127.0.0.1:{free_port()}")}
    result = cli("train", stars, "--out", tmp_path, "--workers", 1, env=environment, timeout=120)
    assert f"No Ray cluster answers at {address}" in result.stderr


def test_its_cluster_survives_a_kill_stays_on_loopback_and_ends_on_ctrl_c(stars, monkeypatch):
    """Ray is imported first, and `~` is still the user's home."""
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    command = [sys.executable, "-c", "import ray, distrec.cli; distrec.cli.main()", "train", stars]
    command += ["--out", "~/run", "--workers", "2", "--epochs", "100000"]
    # A shell ignores SIGINT in what it starts in the background, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as driver:
        assert any("epoch 2/" in line for line in driver.stderr)
        named("ray::RayTrainWorker")[-1].kill()  # the other is left waiting at its pipe
        assert any("Resuming deepae" in line for line in driver.stderr)
        started = psutil.Process(driver.pid).children(recursive=True)
        listening = {
            c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN"
        }
        driver.send_signal(signal.SIGINT)
        assert "Traceback" not in driver.stderr.read()
    assert driver.returncode == 130
    assert len(records(Path.home() / "run")) >= 2
    deadline = time.monotonic() + 20
    while alive := [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, [p.cmdline() for p in alive]
        time.sleep(0.2)
    assert listening <= LOOPBACK


@pytest.fixture(params=[1, 2], ids=["version 1", "version 2"])
def autoscaled(request, tmp_path):
    """Ray's real autoscaler, whose fake provider starts up to two nodes on this machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "launch_multiple"], True
    )
    provider |= {"disable_launch_config_check": True, "head_node_id": fake.FAKE_HEAD_NODE_ID}
    provider["gcs_address"] = address = f"127.0.0.1:{(port := free_port())}"
    kinds = {
        name: {"resources": {"CPU": cpus}, "node_config": {}, "max_workers": 2 * cpus}
        for name, cpus in (("ray.head.default", 0), ("small", 1))
    }
    config = {"cluster_name": "test", "provider": provider, "available_node_types": kinds}
    config |= {"head_node_type": "ray.head.default", "max_workers": 2, "auth": {}}
    for name in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        config[f"{name}_commands"] = []
    config |= {"file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 0.1}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    variables = dict.fromkeys(["AUTOSCALER_UPDATE_INTERVAL_S", "RAY_FAKE_CLUSTER"], "1")
    variables |= dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], fake.FAKE_HEAD_NODE_ID
    )
    subprocess.run(["ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    options = f"--head --block --num-cpus 0 --include-dashboard false --port {port}"
    command = [*options.split(), "--autoscaling-config", tmp_path / "cluster.yaml"]
    environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    environment["RAY_enable_autoscaler_v2"] = str(request.param - 1)
    with ray_node(command, environment):
        yield os.environ | {"RAY_ADDRESS": address}


def test_an_autoscaler_is_waited_for_unless_it_refuses(autoscaled, ratings, tmp_path, monkeypatch):
    """Afterwards the node goes again, though Ray Data has streamed shards to it."""
    monkeypatch.setattr(distrec.data.shards, "SHARD_ENTRIES", 4000)
    distrec.prepare(ratings, data := tmp_path / "data", quiet=True)
    command = "train", data, "--out", tmp_path / "run", "--epochs", 2, "--workers"
    refused = cli(*command, 1, "--device", "cuda", env=autoscaled, timeout=120)
    assert "will not grow to fit. Add GPU nodes" in refused.stderr
    result = cli(*command, 1, env=autoscaled, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "Waiting for the autoscaler" in result.stderr
    deadline = time.monotonic() + 60
    while len(named(RAYLET)) > 1:
        assert time.monotonic() < deadline, "the idle node was kept"
        time.sleep(0.2)


@pytest.mark.parametrize("autoscaled", [2], indirect=True)
def test_a_sweep_asks_the_autoscaler_for_what_it_could_use(autoscaled, stars, tmp_path):
    command = [*DISTREC, "tune", stars, "--job", "sweeps/deepae", "--out", tmp_path / "sweep"]
    with subprocess.Popen([*command, "--epochs", "100000"], env=autoscaled) as driver:
        while len(named(RAYLET)) < 3 or len(list(tmp_path.glob("sweep/trials/*"))) < 8:
            assert driver.poll() is None
            time.sleep(0.2)
        driver.kill()
