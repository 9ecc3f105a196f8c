"""The cluster files, as far as they can be checked without a cloud."""

import json
from importlib import resources

import jsonschema
import pytest
import yaml

from tests.support import ROOT


def load(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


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
