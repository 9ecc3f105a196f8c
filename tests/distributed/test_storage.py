"""Every command works on a real S3-protocol server, and outlasts its passing errors."""

import io
import itertools
import threading

import pandas as pd
import pytest
from upath import UPath

import distrec
from distrec import DistrecError
from tests.support import cli, records

pytestmark = pytest.mark.slow


def test_every_step_on_s3(s3, ratings, items, stars_model):
    source, data, run, other = (s3() for _ in range(4))
    for part in (0, 1):
        UPath(source, f"part-{part}.csv").write_text(ratings[part::2].to_csv(index=False))
    distrec.prepare(f"{source}/*.csv", data, split="random", items=items, quiet=True)
    assert distrec.info(data)["ratings"] == len(ratings)
    model = distrec.train(data, run, epochs=30, quiet=True)
    pd.testing.assert_frame_equal(model.predict(source), stars_model.predict(source))
    distrec.train(source, other, split="random", model="revae", epochs=2, quiet=True)
    blend = distrec.blend([run, other], s3())
    assert blend.evaluate()["rmse"] == pytest.approx(model.evaluate()["rmse"], abs=0.01)
    assert cli("recommend", run, "--all", "--out", out := f"{s3()}/lists.csv").returncode == 0
    assert len(pd.read_csv(io.BytesIO(UPath(out).read_bytes()))) == len(model.recommend())
    with pytest.raises(DistrecError, match="not empty"):
        distrec.prepare(ratings, run)


def test_passing_errors_are_retried(environment, stars, monkeypatch):
    import s3fs
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    store, requests, failed = (
        DomainDispatcherApplication(create_backend_app),
        itertools.count(1),
        [],
    )

    def flaky(request, respond):
        if next(requests) % 19:
            return store(request, respond)
        failed.append(request["REQUEST_METHOD"])
        respond("503 Slow Down", [("Connection", "close")])
        return [b"<Error><Code>SlowDown</Code></Error>"]

    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        s3fs.S3FileSystem().mkdir("flaky")
        result = cli("train", stars, "--out", "s3://flaky/run", "--epochs", 12)
        assert result.returncode == 0, result.stderr
        assert (len(records("s3://flaky/run")), "PUT" in failed) == (12, True)
    finally:
        server.shutdown()
        s3fs.S3FileSystem.clear_instance_cache()
