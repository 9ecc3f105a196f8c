"""The HTTP server on one core, under load from a client on another, over loopback.

    python -m benchmarks.server [PART...]

The peer is a plain FastAPI route over implicit's `recommend`, at the same width and on the same
histories. Its factors are random, which costs the same as trained ones. Gowalla's default members
are trained for one epoch, for the same reason. Nothing caches answers, and users are drawn evenly.
"""

import asyncio
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import numpy as np
import psutil
import uvloop

import distrec
from benchmarks import commands
from distrec.data.rows import Rows
from distrec.progress import Progress
from distrec.settings.data import Reading
from distrec.workflows import promote

SECONDS = 5
CONNECTIONS = 16


def peer():
    """The app that `uvicorn --factory` runs."""
    from fastapi import FastAPI
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    model = distrec.load(os.environ["PEER_RUN"])
    rows, items = Rows.concat(list(model.events)), model.item_ids.names.to_pylist()
    seen = csr_matrix((rows.vals, rows.cols, rows.indptr), (len(rows), len(items)))
    users = {name: at for at, name in enumerate(model.user_ids.names.to_pylist())}
    als, app = AlternatingLeastSquares(width(model), num_threads=1), FastAPI()
    als.user_factors, als.item_factors = (
        np.random.default_rng(0).random((size, als.factors), np.float32) for size in seen.shape
    )

    @app.get("/recommend")
    def recommend(user: str, n: int = 10):
        best, scores = als.recommend(users[user], seen[users[user]], n)
        pairs = zip(best.tolist(), scores.tolist(), strict=True)
        return {"items": [{"item": items[at], "score": score} for at, score in pairs]}

    @app.get("/async/recommend")
    async def recommend_in_the_loop(user: str, n: int = 10):
        return recommend(user, n)

    return app


def width(model):
    return sum(product.weight.shape[1] for product in model.blend.products.values())


@contextmanager
def pinned(*arguments, **variables):
    """A server on its core, and this process on the other. Yields its port and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, cores = probe.getsockname()[1], os.sched_getaffinity(0)
    command = ["taskset", "-c", max(cores), sys.executable, "-m", *arguments, "--port", port]
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables) as server:
        try:
            os.sched_setaffinity(0, {min(cores)})
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert server.poll() is None
                time.sleep(0.1)
            yield port, psutil.Process(server.pid)
        finally:
            os.sched_setaffinity(0, cores)
            server.terminate()


def gets(model, route="/recommend"):
    users = model.user_ids.names.to_pylist()
    return [
        f"GET {route}?user={user}&n=10 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        for user in users
    ]


def baskets(model):
    items = model.item_ids.names.filter(model.blend.rankable.numpy()).to_pylist()
    bodies = (json.dumps({"history": random.sample(items, 5)}) for _ in range(10_000))
    head = "POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]


def load(port, requests, connections, done):
    """Each connection asks again as soon as it is answered. Returns a row of figures."""
    latencies, statuses = [], Counter()

    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while not done():
            sent = time.perf_counter()
            writer.write(random.choice(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            latencies.append(time.perf_counter() - sent)
            statuses[head[9:12]] += 1
        writer.close()

    async def ask_all():
        await asyncio.gather(*(ask() for _ in range(connections)))

    start = time.perf_counter()
    uvloop.run(ask_all())
    rate = len(latencies) / (time.perf_counter() - start)
    percentiles = (f"{1000 * each:.1f}" for each in np.percentile(latencies, [50, 99, 100]))
    return connections, round(rate), *percentiles, len(latencies) - statuses[b"200"]


def timed(label, port, requests, connections=CONNECTIONS):
    for seconds in 0.5, SECONDS if connections > 1 else 2:  # the first warms up
        end = time.perf_counter() + seconds
        figures = load(port, requests, connections, lambda end=end: time.perf_counter() > end)
    commands.row(label, *figures)


def heading(title):
    commands.row(title, "connections", "answers/s", "median ms", "99th", "most", "failed")


def against_the_peer(run):
    model = distrec.load(run)
    heading(f"{run.name}, {width(model)} wide")
    with pinned("distrec", "serve", run) as (port, _):
        timed("distrec", port, gets(model))
        timed("distrec", port, gets(model), 64)
        timed("distrec", port, gets(model), 1)
        timed("distrec, baskets of five", port, baskets(model))
    options = "--factory", "--no-access-log", "--log-level", "warning"
    with pinned("uvicorn", "benchmarks.server:peer", *options, PEER_RUN=str(run)) as (port, _):
        timed("implicit, def", port, gets(model))
        timed("implicit, async def", port, gets(model, "/async/recommend"))
        timed("implicit, async def", port, gets(model, "/async/recommend"), 1)


def trained_on_ml_1m(folder):
    data = commands.public_data() / "ml-1m"
    items = "--items", data / "movies.dat", "--items-encoding", "latin-1"
    if not (folder / "ml-1m/run.json").exists():
        commands.distrec("train", data / "train.dat.gz", *items, "--out", folder / "ml-1m")
    return folder / "ml-1m"


def ml_1m(folder):
    against_the_peer(trained_on_ml_1m(folder))


def gowalla(folder):
    if not (folder / "gowalla/run.json").exists():
        members = [{"model": {"name": name}, "train": {"epochs": 1}} for name in ("deepae", "cidl")]
        (job := folder / "gowalla.yaml").write_text(json.dumps({"blend": members}))
        ratings = commands.public_data() / "gowalla/train.csv.gz"
        commands.distrec("train", ratings, "--job", job, "--out", folder / "gowalla")
    against_the_peer(folder / "gowalla")


def switches(folder):
    """20 promotions and 20 undos under load. Each waits until the server has picked it up."""
    run, live, twin, quiet = trained_on_ml_1m(folder), folder / "live", folder / "twin", Progress(1)
    shutil.rmtree(live, ignore_errors=True)
    shutil.copytree(run, twin, dirs_exist_ok=True)
    promote.promote(run, live, None, Reading(), quiet)
    requests, megabytes, delays = gets(distrec.load(run)), [], []

    def switch(client, server):
        for number in range(40):
            before = client.get("/health").json()["run"]
            if number % 2:
                promote.undo(live, quiet)
            else:
                promote.promote(twin, live, None, Reading(), quiet)
            start = time.perf_counter()
            while client.get("/health").json()["run"] == before:
                time.sleep(0.05)
            delays.append(time.perf_counter() - start)
            time.sleep(0.2)  # for the old run to be let go
            megabytes.append(round(server.memory_info().rss / 1e6))

    with (
        pinned("distrec", "serve", live) as (port, server),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        (switcher := threading.Thread(target=switch, args=(client, server))).start()
        heading("ml-1m")
        figures = load(port, requests, CONNECTIONS, lambda: not switcher.is_alive())
    commands.row(f"during {len(delays)} switches", *figures)
    commands.row("the longest wait for a switch, seconds", max(delays))
    commands.row("MB after each switch", " ".join(map(str, megabytes)))


if __name__ == "__main__":
    commands.run_parts(__doc__, ml_1m, gowalla, switches)
