"""Training on a head and two worker nodes, with data and output on an S3 server."""

import os
import signal
import subprocess
import time
from functools import partial

import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.settings.compute import Compute
from distrec.training.loop import Controls
from tests.distributed.conftest import named, submit, until
from tests.support import DISTREC, ROOT, cli, records

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]


def test_a_submitted_job_trains_on_two_nodes(cluster, s3, data, flaky, tmp_path):
    result = submit(cluster, "train", data, "--out", out := s3(), "--workers", 2, "--epochs", 30)
    assert result.returncode == 0, result.stdout
    assert "Starting 2 Ray worker(s)" in result.stdout
    assert "deepae epoch 30/30" in result.stdout
    assert len(records(out)) == 30
    alone = distrec.train(data, tmp_path, epochs=30, quiet=True)
    assert distrec.load(out).evaluate()["rmse"] == pytest.approx(
        alone.evaluate()["rmse"], abs=0.005
    )


def test_a_job_that_fails_says_so(cluster, s3, data):
    result = submit(cluster, "train", data, "--out", s3(), "--workers", 3)
    assert result.returncode != 0
    assert "The cluster has 2 CPUs" in result.stdout


def test_a_job_will_not_write_into_its_upload(cluster, data):
    result = submit(cluster, "train", data, "--out", "runs/lost")
    assert result.returncode != 0
    assert "inside the Ray job's upload" in result.stdout


def test_a_folder_that_other_nodes_cannot_see_is_refused(stars):
    result = cli("train", stars, "--out", "memory://only-here", "--workers", 2)
    assert (result.returncode, "cannot see memory://only-here" in result.stderr) == (1, True)


def test_a_job_that_waits_for_a_busy_cluster_says_so_and_can_be_stopped(stars, tmp_path):
    import ray

    from distrec.distributed.cluster import connected

    command = [*DISTREC, "train", stars, "--out", tmp_path, "--workers", "2"]
    with connected():
        busy = ray.util.placement_group([{"CPU": 1}])
        assert busy.wait(60)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            until(driver, "Waiting for other jobs")
            driver.send_signal(signal.SIGTERM)
            assert driver.wait(60) == 143
        ray.util.remove_placement_group(busy)


def test_training_survives_a_killed_worker_and_sigterm(stars, tmp_path):
    options = [
        "--out",
        tmp_path / "run",
        "--epochs",
        "60",
        "--set",
        "train.batch_size=4",
        "--set",
        "model.layers=[16]",
    ]
    command = [*DISTREC, "train", stars, *options, "--workers", "1:2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        until(driver, "epoch 3/")
        named("ray::RayTrainWorker")[-1].kill()
        until(driver, "Resuming deepae")
        until(driver, "validation RMSE")
        driver.send_signal(signal.SIGTERM)
        until(driver, "Stopped at a checkpoint")
    assert driver.returncode == 143
    assert cli("train", stars, *options).returncode == 0
    assert [line["epoch"] for line in records(tmp_path / "run")] == list(range(1, 61))
    result = distrec.load(tmp_path / "run").evaluate()
    assert result["rmse"] < 0.95 * result["baseline_rmse"]


def test_bulk_scoring_gives_the_local_answers_though_a_worker_dies(ratings, tmp_path, monkeypatch):
    monkeypatch.setattr(distrec.data.shards, "SHARD_ENTRIES", 40)
    model = distrec.train(ratings, run := tmp_path / "run", epochs=10, quiet=True)
    out, workers = tmp_path / "lists.parquet", ["--workers", "2"]
    with subprocess.Popen([*DISTREC, "recommend", run, "--all", "--out", out, *workers]) as driver:
        while not any(path.stat().st_size > 4 for path in tmp_path.glob(".lists*")):
            assert driver.poll() is None
            time.sleep(0.02)
        named("ray::RayTrainWorker")[-1].kill()
        assert not out.exists()
    assert driver.returncode == 0
    pd.testing.assert_frame_equal(pd.read_parquet(out), model.recommend(), atol=1e-5)
    ratings.to_csv(pairs := tmp_path / "pairs.csv", index=False)
    assert cli("predict", run, pairs, "--out", out, *workers).returncode == 0
    pd.testing.assert_frame_equal(pd.read_parquet(out), model.predict(pairs), atol=1e-5)


def test_divergence_is_not_retried(stars, tmp_path):
    result = cli(
        "train",
        stars,
        "--out",
        tmp_path,
        "--workers",
        2,
        "--job",
        "deepae-netflix-3m",
        "--set",
        "train.lr=1e9",
    )
    assert (result.returncode, result.stderr.count("Starting 2"), "diverged" in result.stderr) == (
        1,
        1,
        True,
    )


def test_a_passing_error_is_retried_and_one_workers_mistake_is_not(tmp_path):
    from distrec.distributed.cluster import connected
    from distrec.distributed.train import train_on_ray

    def task(worker):
        import torch

        if worker.group.rank == 1:
            (tmp_path / str(tries := len(list(tmp_path.iterdir())))).touch()
            raise TypeError("a mistake") if tries else ConnectionResetError("reset")
        worker.group.sum(torch.zeros(1))  # which the other never joins

    with connected(), pytest.raises(TypeError, match="a mistake"):
        train_on_ray(task, [], Compute(workers=2), Controls())
    assert len(list(tmp_path.iterdir())) == 2


def test_rays_callbacks_see_a_run_whose_shards_are_streamed(ratings, tmp_path, monkeypatch):
    """Item rows are made by one of the workers, and never by the driver."""
    from ray.train import UserCallback
    from ray.tune.logger import CSVLoggerCallback

    class OnTheController(UserCallback):
        def after_report(self, run_context, metrics, checkpoint):
            (tmp_path / "last").write_text(f"{metrics[1]['epoch']} {checkpoint.path}")

    class Logger(CSVLoggerCallback):
        def log_trial_end(self, trial, failed=False):
            super().log_trial_end(trial, failed)
            self.seen = trial.config, pd.read_csv(f"{trial.local_path}/progress.csv")

    monkeypatch.setattr(distrec.data.shards, "SHARD_ENTRIES", 4000)
    distrec.prepare(ratings, data := tmp_path / "data", split="random", quiet=True)
    assert len(list(data.glob("user-rows/part-*"))) > 1
    monkeypatch.delattr(distrec.data.dataset.Dataset, "_transpose")
    train = partial(distrec.train, data, run := tmp_path / "run", model="revae", epochs=6)
    with pytest.raises(DistrecError, match="Give workers too"):
        train(callbacks=[OnTheController()])
    settings, callbacks = {"model.rows": "items"}, [OnTheController(), logger := Logger()]
    train(workers=2, settings=settings | {"finish.interest": 0}, callbacks=callbacks, quiet=True)
    assert (tmp_path / "last").read_text() == f"6 {run}/members/revae"
    config, logged = logger.seen
    assert config["train.epochs"] == 6
    assert logged["loss"].tolist() == pytest.approx([each["loss"] for each in records(run)])


def test_an_outside_model_trains_and_is_tuned_on_nodes_that_lack_it(clicks, tmp_path):
    """The sweep's trial is itself a Ray Train job."""
    (tmp_path / "sweep.yaml").write_text("{model.name: gru, space: {train.lr: [0.01]}}")
    options = ["--job", tmp_path / "sweep.yaml", "--trials", 1, "--epochs", 4, "--workers", 2]
    plugin = os.environ | {"DISTREC_PLUGINS": str(ROOT / "examples/own_model.py")}
    result = cli("tune", clicks, "--out", tmp_path / "out", *options, env=plugin)
    assert result.returncode == 0, result.stderr
    (score,) = pd.read_csv(tmp_path / "out/leaderboard.csv")["ndcg@100"]
    best = distrec.info(tmp_path / "out/best")
    assert best["members"]["gru"]["validation"]["ndcg@100"] == pytest.approx(score, abs=1e-4)
