"""`info`: what a dataset, a run or a sweep holds."""

from typing import Any

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.evaluation.leaks import leak
from distrec.runs.live import open_run
from distrec.runs.sweep import Sweep


def info(location: storage.Location) -> dict[str, Any]:
    folder = storage.locate(location)
    if Dataset.is_at(folder):
        return {"kind": "dataset", **Dataset(folder).manifest.model_dump()}
    run, sweep = open_run(folder), Sweep(folder)
    if sweep.description.exists():
        about = sweep.describe()
        data = about["data"]
        sizes = {"users": data["users"], "items": data["items"]}
        sizes["ratings"] = data["train"] + data["valid"] + data["test"]
        return {"kind": "sweep", **sizes, **about, "leaderboard": sweep.rows()}
    if not run.is_finished and not run.plan.exists():
        raise DistrecError(f"{location} is not a dataset, a run or a sweep. Check the path.")
    run.check_files()
    sizes = run.manifest.data.model_dump(include={"users", "items", "ratings", "events", "test"})
    about = {"kind": "run", **sizes, **run.manifest.model_dump(mode="json")}
    if problem := leak(run):
        for scored in about, *about["members"].values():
            scored["validation"] = {}
        about |= {"baseline": {}, "warning": problem}
    return about
