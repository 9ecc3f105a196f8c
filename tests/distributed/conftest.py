"""One real Ray cluster and one real S3 server, shared by these tests."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path

import psutil
import pytest

import distrec
from examples.synthetic import catalogue
from tests.support import ROOT

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
# The setting that keeps Ray on loopback also makes its command line refuse to start a worker node.
# So the command line alone is shown another value.
_AS_WORKER = """
from types import SimpleNamespace
from ray.scripts import scripts
constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = SimpleNamespace(**constants)
scripts.main()
"""
RAY_AS_WORKER = [sys.executable, "-c", _AS_WORKER]


def named(title):
    """The processes of this test run whose command starts so."""
    mine = psutil.Process().children(recursive=True)
    return [
        p
        for p in mine
        if p.status() != psutil.STATUS_ZOMBIE and "".join(p.cmdline()).startswith(title)
    ]


def until(process, text):
    """Read a process's notes up to the one with this text."""
    seen = []
    for line in process.stderr:
        seen.append(line)
        if text in line:
            return
    pytest.fail("".join(seen))


def submit(address, *arguments):
    upload = f"--working-dir . --runtime-env jobs/runtime-env.yaml --address {address}"
    command = [*f"ray job submit {upload} -- python -m distrec".split(), *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@contextmanager
def ray_node(options, variables):
    """`ray start --block`, whose processes are killed afterwards."""
    with subprocess.Popen(
        [*(["ray"] if "--head" in options else RAY_AS_WORKER), "start", *options],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as node:
        try:
            said = []
            while not any("Ray runtime started" in line for line in said):
                said.append(node.stdout.readline())
                assert said[-1], "".join(said)
            yield
        finally:
            for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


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
            "RAY_worker_niceness": "0",  # at Ray's 15, a busy machine starves them
            "RAY_GRAFANA_HOST": "DISABLED",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        }.items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


class Store:
    """Moto's S3 server, behind a door that can fail requests or refuse writes."""

    FAULTS = (
        ("503 Slow Down", "SlowDown"),
        ("400 Bad Request", "ExpiredToken"),
        ("500 Internal Server Error", "InternalError"),
    )

    def __init__(self):
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        self.moto, self.requests = DomainDispatcherApplication(create_backend_app), count(1)
        self.fails = lambda number: False
        self.failed, self.read_only, self.written = [], [], defaultdict(list)

    def __call__(self, request, respond):
        method, url = request["REQUEST_METHOD"], f"s3:/{request['PATH_INFO']}"
        if self.fails(next(self.requests)):
            status, code = self.FAULTS[len(self.failed) % len(self.FAULTS)]
            self.failed.append((method, code))
        elif method == "PUT" and url.startswith(tuple(self.read_only)):
            status, code = "403 Forbidden", "AccessDenied"
        else:
            self.written[url] += [time.monotonic()] * (method == "PUT")
            return self.moto(request, respond)
        respond(status, [("Connection", "close")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]


@pytest.fixture(scope="package")
def store(environment):
    import s3fs
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    server = make_server("127.0.0.1", port, store := Store(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    s3fs.S3FileSystem().mkdir("bucket")
    yield store
    server.shutdown()


@pytest.fixture(scope="package")
def s3(store):
    """A function that gives a new folder's URL."""
    return lambda: f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def flaky(store, monkeypatch):
    """The store fails one request in twenty, and no object may be written twice in a second."""
    monkeypatch.setattr(store, "fails", lambda number: number % 20 == 0)
    store.failed.clear()
    store.written.clear()
    yield
    assert {code for _, code in store.failed} == {code for _, code in Store.FAULTS}
    hurried = [u for u, at in store.written.items() if any(b - a < 1 for a, b in pairwise(at))]
    assert hurried == []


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


@pytest.fixture(scope="package")
def data(s3):
    """A dataset on the store."""
    ratings, items = catalogue(users=2000)
    distrec.prepare(ratings, url := s3(), split="random", items=items, quiet=True)
    return url
