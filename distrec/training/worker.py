"""One worker's part in a job. The only worker of a local run does just the same."""

from dataclasses import dataclass, field

import torch

from distrec.data.dataset import Dataset
from distrec.data.feed import Feed, ShardReader, read_here
from distrec.data.rows import Split
from distrec.layers.sparse_linear import wide_layers
from distrec.models.base import Context
from distrec.models.baseline import fit_baseline
from distrec.parallel.group import Group
from distrec.runs.run import Run
from distrec.runs.tensors import save_tree
from distrec.training.finish import finish_run
from distrec.training.job import Job
from distrec.training.logs import Log
from distrec.training.loop import Controls, Loop
from distrec.training.machine import gpu_failures_explained
from distrec.training.memory import check_fits
from distrec.training.warm_start import warm_start


@dataclass(frozen=True)
class Worker:
    """What a process has to train with."""

    device: torch.device
    memory: float  # bytes
    controls: Controls
    group: Group = field(default_factory=Group)
    read: ShardReader = read_here


@gpu_failures_explained()
def work(
    job: Job, dataset: Dataset, run: Run, worker: Worker, init: Run | None, trial: bool
) -> None:
    """Train the members that are not trained yet, and finish the run.

    A trial stops, with a checkpoint, once its best epoch is known.
    """
    dataset = dataset if job.finish.refit else dataset.without_test()
    check_fits(job, dataset, worker.memory, worker.group.size)
    group, device = worker.group, worker.device
    feed = Feed(dataset, worker.read, group.rank, group.size, group.deal)
    members = job.main if trial else job.members
    waiting = {n: m for n, m in members.items() if not run.member(n).summary.exists()}
    baseline = final = fit_baseline(feed, group, Split.TRAIN)
    last = max(map(job.last_split, members.values()))
    if last > Split.TRAIN and not trial:
        final = fit_baseline(feed, group, last, baseline)
    if group.rank == 0:
        save_tree(run.baselines, {"validation": baseline, "final": final})
    for name, member in waiting.items():
        files = run.member(name)
        # The caller's random state is left as it was.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(member.train.seed)
            context = Context(feed, group, device, baseline, member.train)
            model = member.kind(member.model, context)
            for layer in wide_layers(model).values():
                layer.distribute(group)
            model.to(device)
            if init and name in init.manifest.members:
                warm_start(model, init, name)
            lines = run.metrics if name in job.main else files.folder / run.metrics.name
            log = Log(lines, run.tensorboard, name)
            loop = Loop(model, member.ranks, files, log, worker.controls)
            loop.find_best()
            if trial:
                loop.save()
            else:
                loop.finish(job.last_split(member))
        del model, loop
    if not trial:
        group.gather(None)  # worker 0 has written the members' summaries
        finish_run(run, list(members), job.tree(), job.finish, group)
