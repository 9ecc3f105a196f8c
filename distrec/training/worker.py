"""One worker's part in a plan. The only worker of a local run does just the same."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.errors import DistrecError
from distrec.inference.run import INTEREST
from distrec.inference.tensors import save_tree
from distrec.models.base import Context
from distrec.models.baseline import fit_baseline
from distrec.models.catalogue import MODELS
from distrec.models.group import Group
from distrec.training.logs import Log
from distrec.training.loop import Controls, Loop
from distrec.training.plan import Plan
from distrec.training.warm_start import warm_start


def local_device(asked: str) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise DistrecError("--device cuda needs a GPU, and torch finds none. Use --device cpu.")
    if asked == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def _gpu_failures_explained() -> Iterator[None]:
    """Neither would go away on a second try."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error
    except RuntimeError as error:
        if "C compiler" not in str(error):
            raise
        raise DistrecError(
            "Triton needs a C compiler to launch kernels. Install gcc, or use --device cpu."
        ) from error


@_gpu_failures_explained()
def work(plan: Plan, feed: Feed, group: Group, device: torch.device, controls: Controls) -> None:
    """Train each member that is not trained yet."""
    run = plan.run
    waiting = {n: m for n, m in plan.members.items() if not run.member(n).summary.exists()}
    baseline = final = fit_baseline(feed, group, Split.TRAIN)
    last = max(map(plan.last_split, plan.members.values()))
    if last > Split.TRAIN and not plan.trial:
        final = fit_baseline(feed, group, last, baseline)
    if group.rank == 0:
        save_tree(run.baselines, {"validation": baseline, "final": final})
    for name, member in waiting.items():
        files = run.member(name)
        # The caller's random state is left as it was.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(member.train.seed)
            context = Context(feed, group, device, baseline, member.train)
            model = MODELS[member.model.name](member.model, context).to(device)
            if plan.init and name in plan.init.manifest.members:
                warm_start(model, plan.init, name)
            lines = files.folder / run.metrics.name if name == INTEREST else run.metrics
            ranks = name == INTEREST or feed.dataset.manifest.feedback == "implicit"
            loop = Loop(model, ranks, files, Log(lines, run.tensorboard, name), controls)
            loop.find_best()
            if plan.trial:
                loop.save()
            else:
                loop.finish(plan.last_split(member))
        del model, loop
