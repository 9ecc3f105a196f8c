"""All that distrec needs of Ray's private parts, which is why Ray's version has an upper bound.

Two promises rest on them. A cluster that distrec starts listens only on loopback, and Ray reads
that choice once, on import. An impossible request is refused, and Ray would wait for ever: its
autoscaler does not publish its limits, and `ray.init` goes on calling a cluster that has ended.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address as read_ray_address
from ray._private.utils import write_ray_address as write_ray_address
from ray._private.worker import global_worker
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import _internal_kv_get

_ANSWER_SECONDS = 11  # the autoscaler looks at the demand every five


@contextmanager
def loopback_only() -> Iterator[None]:
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def has_autoscaler() -> bool:
    """Whether KubeRay or the cluster launcher started the nodes. Ray names any others node_ID."""
    named = (not kind.startswith("node_") for kind in _version_1().get("active_nodes", ()))
    return any(named) or any(n.instance_id for n in _version_2().cluster_resource_state.node_states)


def autoscaler_will_add(bundles: list[dict[str, float]]) -> bool:
    """Version 2 says what it cannot place. Version 1 shows only what is on its way."""
    request, asked = ray.util.placement_group(bundles), None
    deadline = time.monotonic() + _ANSWER_SECONDS
    try:
        while not request.wait(0.25):
            status, coming = _version_2(), _version_1().get("pending_resources", {})
            asked = asked or status.cluster_resource_state.cluster_resource_state_version
            if status.autoscaling_state.last_seen_cluster_resource_state_version > asked:
                refused = status.autoscaling_state.infeasible_gang_resource_requests
                return not any(request.id.hex() in each.details for each in refused)
            if all(coming.get(kind) for kind in bundles[0]):
                return True
            if time.monotonic() > deadline:
                return False
        return True
    finally:
        ray.util.remove_placement_group(request)


def _version_1() -> dict[str, Any]:
    status = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    return status.get("autoscaler_report") or {}


def _version_2() -> Any:
    return GetClusterStatusReply.FromString(global_worker.gcs_client.get_cluster_status())
