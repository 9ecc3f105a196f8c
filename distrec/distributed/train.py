"""A job on Ray Train, which places its workers, restarts them, and adds more as nodes join."""

import logging
import pickle
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from ray.train import (
    ControllerError,
    FailureConfig,
    Result,
    RunConfig,
    ScalingConfig,
    UserCallback,
    WorkerGroupError,
)
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue
from upath import UPath

from distrec import storage
from distrec.distributed.cluster import on_this_node, with_plugins
from distrec.distributed.controller import NoProcessGroup, Triage, last_line
from distrec.distributed.data import start_services_here
from distrec.distributed.placement import capacity, is_free, place
from distrec.distributed.private import has_autoscaler
from distrec.distributed.worker import filesystem_of, run_worker
from distrec.errors import DistrecError, Stopped
from distrec.settings.compute import Compute
from distrec.training.loop import Controls
from distrec.training.worker import Worker

T = TypeVar("T")
_POLL_SECONDS = 0.5
_RESIZE_SECONDS = 5  # between looks for nodes that have joined
_PARTING_SECONDS = 15  # the wait for the workers to stop, when the driver itself is interrupted
_RAY_RESULT = "checkpoint_manager_snapshot.json"


def train_on_ray(
    task: Callable[[Worker], T],
    files: list[UPath],
    compute: Compute,
    controls: Controls,
    folder: UPath | None = None,
    callbacks: Sequence[UserCallback] = (),
) -> T:
    """Call `task` on every worker, and give worker 0's result. Their nodes must see the `files`.

    The checkpoints that the task reports must lie in `folder`, where Ray keeps its result.
    """
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    least, most = compute.workers or (1, 1)
    each = place(compute, 1, controls.observe)._replace(workers=least)
    if capacity(each) and not is_free(each):
        controls.observe("Waiting for other jobs to free the cluster's resources.")
    if has_autoscaler():
        start_services_here()
    events = Queue(actor_options={"num_cpus": 0, "label_selector": on_this_node()})
    task = with_plugins(task)
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        folder = folder or UPath(scratch, "job")
        storage.remove(folder / _RAY_RESULT)  # the run resumes from its own files
        trainer = DataParallelTrainer(
            lambda: run_worker(task, files, each, events),
            backend_config=NoProcessGroup(),
            scaling_config=ScalingConfig(
                num_workers=least if least == most else (least, most),
                use_gpu=bool(each.gpus),
                resources_per_worker=each.resources,
                elastic_resize_monitor_interval_s=_RESIZE_SECONDS,
            ),
            run_config=RunConfig(
                name=folder.name,
                storage_path=folder.parent.path,
                storage_filesystem=filesystem_of(folder),
                failure_config=FailureConfig(max_failures=compute.restarts),
                callbacks=[*callbacks, Triage(events)],
            ),
        )
        try:
            result = _follow(_in_background(trainer.fit), events, controls)
        except ControllerError as error:
            raise error.controller_failure from None
        except WorkerGroupError as error:
            raise DistrecError(
                f"The workers failed {compute.restarts + 1} time(s), the last with: "
                f"{last_line(error)} Repeat the command to resume from the last checkpoint."
            ) from error
    if isinstance(result.return_value, Stopped):
        raise result.return_value
    return result.return_value


def _follow(fitting: Future[Result], events: Queue, controls: Controls) -> Result:
    """Pass on the workers' events. Closing their queue stops them at a checkpoint."""
    running, patience = False, None
    try:
        while not (controls.stop.is_set() or (fitting.done() and events.empty())):
            with suppress(Empty):
                running, event = events.get(timeout=_POLL_SECONDS)
                controls.observe(pickle.loads(event))
    except BaseException:
        patience = _PARTING_SECONDS
        raise
    finally:
        events.shutdown(force=True)
        if running:
            wait([fitting], patience)
    if not fitting.done() or (controls.stop.is_set() and fitting.exception()):
        raise Stopped
    return fitting.result()


def _in_background(call: Callable[[], Any]) -> Future[Any]:
    """A pool's thread would keep the process alive while Ray waits for nodes."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
