"""One real Ray cluster and one real S3 server, shared by these tests."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT


def named(title):
    """The processes of this test run whose command starts so."""
    mine = psutil.Process().children(recursive=True)
    return [
        p
        for p in mine
        if p.status() != psutil.STATUS_ZOMBIE and "".join(p.cmdline()).startswith(title)
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="package")
def environment(tmp_path_factory):
    """Variables that keep Ray on loopback, with a home and a state folder of its own."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as state:
        for name, value in {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": state,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_GRAFANA_HOST": "DISABLED",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        }.items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="package")
def s3(environment):
    """A function that gives a new folder's URL."""
    import s3fs

    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert server.poll() is None
                time.sleep(0.1)
            s3fs.S3FileSystem().mkdir("bucket")
            yield lambda: f"s3://bucket/{uuid.uuid4().hex}"
        finally:
            server.terminate()


@pytest.fixture(scope="package")
def cluster(environment):
    """A head with no CPUs and two worker nodes. Gives the address for `ray job submit`."""
    command = [sys.executable, ROOT / "cluster/local.py", "--port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            line = script.stdout.readline()
            assert line.startswith("Ray is up")
            yield line.split()[-1]
        finally:
            script.send_signal(signal.SIGTERM)
