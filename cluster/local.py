"""A Ray head and worker nodes on this machine, on loopback, until Ctrl-C."""

import argparse
import signal
import subprocess
import sys

from ray.cluster_utils import Cluster

from distrec.distributed.cluster import private_environment
from distrec.distributed.private import write_ray_address

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=2, help="worker nodes, beside the head")
parser.add_argument("--cpus", type=int, default=1, help="of each worker node")
parser.add_argument("--port", type=int, default=8265, help="the one that takes jobs")
options = parser.parse_args()

token = [sys.executable, "-m", "ray.scripts.scripts", "get-auth-token", "--generate"]
subprocess.run(token, check=True, capture_output=True)
with private_environment():
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, include_dashboard=True, dashboard_port=options.port)
        for node in range(options.nodes):
            # With one folder for uploads, each node would delete the others' copy.
            own = {"runtime_env_dir_name": f"uploads-{node}", "dashboard_agent_listen_port": 0}
            cluster.add_node(num_cpus=options.cpus, **own)
        write_ray_address(cluster.address)  # so that distrec finds it, as after `ray start`
        print(f"Ray is up. Submit jobs to http://127.0.0.1:{options.port}", flush=True)
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, lambda *_: sys.exit())
        while True:
            signal.pause()
    finally:
        cluster.shutdown()
