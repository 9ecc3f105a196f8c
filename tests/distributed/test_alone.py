"""With no cluster running, distrec starts one and ends it. These run before the shared cluster."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest
import yaml

from tests.distributed.conftest import free_port, named
from tests.support import DISTREC, cli

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("environment")]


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


def test_its_cluster_survives_a_kill_stays_on_loopback_and_ends_on_ctrl_c(stars, tmp_path):
    command = [*DISTREC, "train", stars, "--out", tmp_path, "--workers", "2", "--epochs", "100000"]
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
    deadline = time.monotonic() + 20
    while alive := [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, [p.cmdline() for p in alive]
        time.sleep(0.2)
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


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
    config |= {"file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 5}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    variables = dict.fromkeys(["AUTOSCALER_UPDATE_INTERVAL_S", "RAY_FAKE_CLUSTER"], "1")
    variables |= dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], fake.FAKE_HEAD_NODE_ID
    )
    subprocess.run(["ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    options = f"--head --block --num-cpus 0 --include-dashboard false --port {port}"
    command = ["ray", "start", *options.split(), "--autoscaling-config", tmp_path / "cluster.yaml"]
    environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    environment["RAY_enable_autoscaler_v2"] = str(request.param - 1)
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as head:
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            yield os.environ | {"RAY_ADDRESS": address}
        finally:
            for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_an_autoscaler_is_waited_for_unless_it_refuses(autoscaled, stars, tmp_path):
    command = "train", stars, "--out", tmp_path / "run", "--epochs", 2, "--workers"
    refused = cli(*command, 1, "--device", "cuda", env=autoscaled, timeout=120)
    assert "will not grow to fit. Add GPU nodes" in refused.stderr
    result = cli(*command, 1, env=autoscaled, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "Waiting for the autoscaler" in result.stderr
