"""Promoting and undoing, with a server that follows."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.runs.live import open_run
from tests.serving.support import command, offered, serving, until
from tests.support import DISTREC, ROOT

# Promotes in a child that is killed at its first step on the disk, then at its second, and so on.
KILLING = """
import itertools, os, shutil, signal, sys
from distrec import DistrecError
from distrec.progress import Progress
from distrec.runs.live import open_run
from distrec.settings.data import Reading
from distrec.workflows.promote import promote

run, start, live = sys.argv[1:]
for step in itertools.count():
    shutil.rmtree(live, ignore_errors=True)
    shutil.copytree(start, live)
    if not (child := os.fork()):
        steps, changes = itertools.count(), ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        def kill(event, _):
            if event in changes and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        promote(run, live, None, Reading(), Progress(True), 1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    try:
        open_run(live).check_files()
        print(open_run(live).folder.name.split("-")[0])
    except DistrecError:
        print("nothing")
    promote(run, live, None, Reading(), Progress(True), 1)
    open_run(live).check_files()
    if status != signal.SIGKILL:
        sys.exit(status)
"""


def name_of(live):
    return open_run(live).folder.name.split("-")[0]


def renamed(model, folder):
    return shutil.copytree(model.run.folder.path, folder)


def test_what_is_live_outlasts_its_run_and_serves_every_command(shop, ratings, tmp_path):
    run, live = renamed(shop, tmp_path / "run"), tmp_path / "live"
    command("promote", run, "--to", live)
    shutil.rmtree(run)
    pd.testing.assert_frame_equal(distrec.load(live).recommend(), shop.recommend())
    assert distrec.info(live) == distrec.info(shop.run.folder)
    assert distrec.blend([live, shop.run.folder], tmp_path / "blend").recommend("5").size
    newer = ratings[:300].assign(user="new " + ratings["user"])
    assert distrec.train(newer, tmp_path / "next", init=live, quiet=True).recommend("new 1").size
    command("promote", live, "--to", tmp_path / "elsewhere")
    assert open_run(tmp_path / "elsewhere").folder.name == open_run(live).folder.name


def test_undo_goes_back_as_far_as_runs_are_kept(shop, tmp_path):
    live = tmp_path / "live"
    for name in "abccd":
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        command("promote", renamed(shop, tmp_path / name), "--to", live, "--keep", 2)
    assert len(list((live / "runs").iterdir())) == 3
    for name in "cb":
        command("promote", "--undo", "--to", live)
        assert name_of(live) == name
    with pytest.raises(DistrecError, match="no earlier run"):
        command("promote", "--undo", "--to", live)
    assert name_of(live) == "b"


def test_mistakes_change_nothing(shop, other_shop, tmp_path):
    live, damaged = tmp_path / "live", renamed(other_shop, tmp_path / "damaged")
    (damaged / "members/ease/scorer.safetensors").write_bytes(b"")
    command("promote", shop.run.folder, "--to", live)
    before = sorted(tmp_path.rglob("*"))
    for arguments, cause in [
        ([damaged, "--to", live], "missing or damaged"),
        ([tmp_path / "nowhere", "--to", live], "not a run"),
        ([shop.run.folder, "--to", damaged], "not empty. Choose another --to"),
        ([live, "--to", live], "also an input"),
        (["--undo", "--to", damaged], "not a live folder"),
        ([shop.run.folder, "--undo", "--to", live], "either"),
        (["--to", live], "either"),
        ([other_shop.run.folder, "--to", live, "--check", tmp_path / "no.csv"], "no.csv"),
    ]:
        with pytest.raises(DistrecError, match=cause):
            command("promote", *arguments)
    assert (sorted(tmp_path.rglob("*")), name_of(live)) == (before, "monday")


@pytest.mark.slow
@pytest.mark.parametrize("before", ["nothing", "monday"])
def test_a_kill_at_any_step_leaves_the_old_run_or_the_new(shop, other_shop, tmp_path, before):
    (start := tmp_path / "start").mkdir()
    if before == "monday":
        for run in renamed(shop, tmp_path / "sunday"), shop.run.folder:
            command("promote", run, "--to", start)
    arguments = [
        sys.executable,
        "-c",
        KILLING,
        other_shop.run.folder.path,
        start,
        tmp_path / "live",
    ]
    found = subprocess.check_output(arguments, text=True, cwd=ROOT).split()
    switch = found.index("tuesday")
    assert switch > 20
    assert (set(found[:switch]), set(found[switch:])) == ({before}, {"tuesday"})


@pytest.mark.slow
def test_two_at_once_leave_one(shop, other_shop, tmp_path):
    runs = {each.run.folder.name: each.run.folder.path for each in (shop, other_shop)}
    both = [subprocess.Popen([*DISTREC, "promote", r, "--to", tmp_path]) for r in runs.values()]
    succeeded = [name for name, process in zip(runs, both, strict=True) if not process.wait()]
    assert name_of(tmp_path) in succeeded
    assert len(list((tmp_path / "runs").iterdir())) == len(succeeded)
    assert distrec.load(tmp_path).recommend("5").size


@pytest.mark.slow
def test_a_server_follows_and_fails_no_request(shop, other_shop, tmp_path):
    lists = {m.run.folder.name: m.recommend("5")["item"].tolist() for m in (shop, other_shop)}
    command("promote", shop.run.folder, "--to", tmp_path)
    done = threading.Event()

    def ask():
        answered = set()
        while not done.wait(0.005):
            answer = client.get("/recommend?user=5")
            answered.add(name := answer.json()["run"].split("-")[0])
            assert offered(answer) == lists[name]
        return answered

    with serving(tmp_path) as client, ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            for change in [other_shop.run.folder, "--undo"] * 3:
                command("promote", change, "--to", tmp_path)
                until(lambda: client.get("/health").json()["run"] == open_run(tmp_path).folder.name)
        finally:
            done.set()
        assert set().union(*(each.result() for each in askers)) == set(lists)


def test_a_server_keeps_its_run_when_the_new_one_cannot_be_loaded(
    shop, other_shop, tmp_path, capsys
):
    live, foreign = tmp_path / "live", renamed(other_shop, tmp_path / "foreign")
    manifest = Path(foreign, "run.json")
    manifest.write_text(manifest.read_text().replace('"name": "ease"', '"name": "plugin"'))
    command("promote", shop.run.folder, "--to", live)
    with serving(live) as client:
        before = client.get("/recommend?user=5").json()
        command("promote", foreign, "--to", live)
        until(lambda: client.get("/health").json()["status"] == "stale")
        assert "distrec_stale 1.0" in client.get("/metrics").text
        until(lambda: "no model plugin" in capsys.readouterr().err)
        assert client.get("/recommend?user=5").json() == before
        command("promote", "--undo", "--to", live)
        until(lambda: client.get("/health").json()["status"] == "ok")
        shutil.rmtree(live)
        until(lambda: client.get("/health").json()["status"] == "stale")
        assert client.get("/recommend?user=5").json() == before


def test_a_server_follows_the_stock(shop, other_shop, tmp_path):
    def in_stock():
        return offered(client.get("/recommend?user=5&keep_seen=true&where=stock>0"))

    (stock := tmp_path / "stock.csv").write_text("item,stock\n1,0\n2,5\n")
    command("promote", shop.run.folder, "--to", live := tmp_path / "live")
    with serving(live, catalogue=stock) as client:
        assert in_stock() == ["2"]
        stock.write_text("item,stock\n1,12\n2,0\n")
        until(lambda: in_stock() == ["1"])
        stock.write_text("")
        until(lambda: client.get("/health").json()["status"] == "stale")
        command("promote", other_shop.run.folder, "--to", live)
        until(lambda: client.get("/health").json()["run"].startswith("tuesday"))
        assert in_stock() == ["1"]
