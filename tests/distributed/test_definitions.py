"""The cluster files, as far as they can be checked without a cloud."""

import json
import os
import re
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from importlib import resources

import jsonschema
import psutil
import pytest
import yaml

from tests.distributed.conftest import LOOPBACK, free_port, ray_node
from tests.support import ROOT

FILES = ROOT / "cluster"
ON_THE_GPU_NODE = "import ray; ray.get(ray.remote(num_gpus=1)(lambda: 0).remote(), timeout=60)"


def load(name):
    return yaml.safe_load((FILES / name).read_text())


@pytest.mark.slow
def test_the_launcher_file_meets_rays_schema():
    schema = resources.files("ray").joinpath("autoscaler/ray-schema.json").read_text()
    jsonschema.validate(load("aws.yaml"), json.loads(schema))


@pytest.mark.slow
def test_rays_autoscaler_reads_the_gpu_group_of_the_manifests():
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    cluster = load("raycluster.yaml")
    assert load("rayjob.yaml")["spec"]["rayClusterSpec"] == cluster["spec"]
    cluster["metadata"]["namespace"] = "default"
    group = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]["gpu"]
    assert (group["min_workers"], group["max_workers"], group["resources"]["GPU"]) == (0, 8, 1)


def test_the_image_and_the_launcher_file_give_a_gpu_its_driver():
    image, launcher = image_variables(), load("aws.yaml")
    assert image["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert "compute" in image["NVIDIA_DRIVER_CAPABILITIES"]
    assert "/usr/local/nvidia/lib64" in image["LD_LIBRARY_PATH"]
    assert "--gpus=all" in launcher["docker"]["worker_run_options"]
    assert all("ImageId" in n["node_config"] for n in launcher["available_node_types"].values())


def image_variables():
    lines = re.findall(r"^ENV (.*)", (FILES / "Dockerfile").read_text(), re.MULTILINE)
    return dict(pair.split("=", 1) for line in lines for pair in line.split())


def kuberay(spec, token, root):
    """The head's and a worker's options and variables, as the operator's pod.go makes them."""
    for group in spec["headGroupSpec"], *spec["workerGroupSpecs"]:
        (container,) = group["template"]["spec"]["containers"]
        limits, name = container["resources"]["limits"], group.get("groupName", "headgroup")
        options = {"num-cpus": limits["cpu"], "num-gpus": limits.get("nvidia.com/gpu", 0)}
        options["memory"] = int(limits["memory"].removesuffix("Gi")) << 30
        variables = {each["name"]: each["value"] for each in container.get("env", [])}
        variables |= {"RAY_CLOUD_INSTANCE_ID": f"{name}-pod", "RAY_NODE_TYPE_NAME": name}
        if spec.get("authOptions", {}).get("mode") == "token":
            variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        if group is spec["headGroupSpec"] and spec["autoscalerOptions"]["version"] == "v2":
            variables["RAY_enable_autoscaler_v2"] = "true"
        flags = [f"--{key}={value}" for key, value in (options | group["rayStartParams"]).items()]
        yield flags + ["--head"] * (group is spec["headGroupSpec"]), variables


def launcher(config, token, root):
    """The same from Ray's own defaults and `docker run`, which mounts the token."""
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.docker import docker_start_cmds
    from ray.autoscaler._private.util import prepare_config

    config, home = prepare_config(config), image_variables().get("HOME", "/root")
    run = docker_start_cmds("", "image", [AUTH_TOKEN_REMOTE_PATH], "name", [], "c", home, "docker")
    (mounted := root / re.search(r"-v \S+:/(\S+)", run)[1]).parent.mkdir(parents=True)
    mounted.write_text(token)
    for role, kind in zip(("head", "worker"), config["available_node_types"].values(), strict=True):
        (start,) = (line for line in config[f"{role}_start_ray_commands"] if "ray start" in line)
        # With its autoscaling config, the head would call AWS.
        flags = [flag for flag in start.split() if flag.startswith("--") and "autosc" not in flag]
        variables = {"RAY_OVERRIDE_RESOURCES": json.dumps(kind["resources"])}
        yield flags, variables | {"RAY_AUTH_MODE": config.get("auth_mode", "token")}


@pytest.mark.ray
@pytest.mark.parametrize("file", ["raycluster.yaml", "rayjob.yaml", "aws.yaml"])
def test_a_cluster_starts_and_takes_jobs_only_with_its_token(file, environment, stars, tmp_path):
    """Addresses and ports are replaced, to keep to loopback. `tmp_path` is the container's root."""
    spec, token = load(file).get("spec"), secrets.token_hex(32)
    nodes = (
        kuberay(spec.get("rayClusterSpec", spec), token, tmp_path)
        if spec
        else launcher(load(file), token, tmp_path)
    )
    (home := tmp_path / "home/ray").mkdir(parents=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    port, dashboard = free_port(), free_port()
    job = ["python", "-c", ON_THE_GPU_NODE]
    if spec and "entrypoint" in spec:
        job = re.sub(r"s3://\S+", str(stars), spec["entrypoint"], count=1).split()
        job += ["--out", tmp_path / "run", "--workers", "1", "--device", "cpu", "--epochs", "1"]
        job += ["--cpus-per-worker", "1"]
    with ExitStack() as stack:
        state = stack.enter_context(tempfile.TemporaryDirectory())
        outside = os.environ | {"HOME": str(home), "RAY_TMPDIR": state, "PYTHONUNBUFFERED": "1"}
        for flags, variables in nodes:
            flags += ["--block", "--object-manager-port=0", "--object-store-memory=100000000"]
            flags += [f"--dashboard-agent-listen-port={free_port()}"]
            if "--head" in flags:
                flags += [f"--port={port}", f"--dashboard-port={dashboard}", "--no-monitor"]
                flags += ["--dashboard-host=127.0.0.1", f"--ray-client-server-port={free_port()}"]
            else:
                flags += [f"--address=127.0.0.1:{port}"]
            inside = image_variables() | outside | variables | {"RAY_enable_worker_prestart": "0"}
            stack.enter_context(ray_node(flags, inside))
        listening = {
            connection.laddr.ip
            for process in psutil.Process().children(recursive=True)
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
        assert listening <= LOOPBACK
        submit = ["ray", "job", "submit", "--address", f"http://127.0.0.1:{dashboard}", "--", *job]
        submitter = outside | {"HOME": str(tmp_path)}
        refused = subprocess.run(submit, env=submitter, capture_output=True, text=True)
        assert (refused.returncode, "uthentication" in refused.stdout + refused.stderr) == (1, True)
        submitter["RAY_AUTH_TOKEN"] = token
        taken = subprocess.run(submit, env=submitter, capture_output=True, text=True)
        assert (taken.returncode, "succeeded" in taken.stdout) == (0, True), taken
