"""With no cluster running, distrec starts one and ends it. These run before the shared cluster."""

import signal
import subprocess
import time

import psutil
import pytest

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


def test_its_cluster_stays_on_loopback_and_ctrl_c_ends_it(stars, tmp_path):
    command = [*DISTREC, "train", stars, "--out", tmp_path, "--workers", "2", "--epochs", "100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        assert any("epoch 2/" in line for line in driver.stderr)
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
