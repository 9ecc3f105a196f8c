"""`--init`: the settings with which training goes on from an earlier run."""

from typing import Any

from distrec import storage
from distrec.errors import DistrecError
from distrec.runs.run import FORMAT, Run
from distrec.settings.request import Request
from distrec.training.job import Job

_EPOCHS = 0.22  # going on from a run takes this share of its epochs,
_RATE = 0.5  # at this share of its rate


def continued(earlier: Run, request: Request) -> Request:
    """The earlier run's settings with a shorter, gentler schedule, under the user's own."""
    members = []
    for key, member in _members(earlier).items():
        train, name = member["train"], member["model"]["name"]
        if request.model.get("name", name) != name:
            raise DistrecError(
                f"{earlier.folder} holds {name}, and --init goes on with that model."
            )
        shorter = {}
        if not storage.read_manifest(earlier.plan, FORMAT)["identity"]["init"]:
            epochs = max(round(train["epochs"] * _EPOCHS), min(train["epochs"], 3))
            shorter = {"epochs": epochs, "lr": train["lr"] * _RATE, "schedule": "one-cycle"}
        # What a model chose on validation stays, since newer ratings may be too few to choose on.
        model = member["model"] | earlier.manifest.members[key].model
        members.append({"model": model, "train": train | shorter})
    if request.blend:
        return request
    finish = earlier.manifest.job["finish"] | {"refit": False}
    return Request.of({"blend": members, "finish": finish}, request.tree())


def check_fixed(earlier: Run, job: Job) -> None:
    """Refuse settings under which the earlier weights would mean something else."""
    before = _members(earlier)
    if not before.keys() & job.main.keys():
        raise DistrecError(f"{earlier.folder} holds {', '.join(before)}, which this job lacks.")
    for name in before.keys() & job.main.keys():
        then, now = before[name]["model"], job.main[name].tree()["model"]
        for key in job.main[name].model.fixed:
            if then[key] != now[key]:
                raise DistrecError(
                    f"model.{key} is {then[key]} in {earlier.folder}, and {now[key]} here. "
                    "With --init, leave it as it was."
                )


def _members(earlier: Run) -> dict[str, dict[str, Any]]:
    if "runs" in (job := earlier.manifest.job):
        raise DistrecError(
            f"{earlier.folder} is a blend of runs. Go on from each, then blend them."
        )
    return dict(zip(earlier.manifest.main, job.get("blend", [job]), strict=True))
