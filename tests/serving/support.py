"""Real servers on loopback, and the command line in this process."""

import socket
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from typer.testing import CliRunner

from distrec.cli.commands import app
from distrec.progress import Progress
from distrec.serving.http.following import Follower
from distrec.serving.http.server import configured


@contextmanager
def serving(run, key=None, catalogue=None):
    """Yields a client."""
    config = configured(Follower(run, catalogue, Progress()), key)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def offered(response):
    assert response.status_code == 200, response.text
    return [each["item"] for each in response.json()["items"]]
