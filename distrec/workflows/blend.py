"""`blend`: several runs on one split, as a run of its own."""

from collections.abc import Sequence

from distrec import storage
from distrec.errors import DistrecError
from distrec.runs.live import open_run
from distrec.runs.run import Run, read_records, write_records
from distrec.settings.job import Finish
from distrec.training.finish import finish_run
from distrec.workflows.defaults import unique_names
from distrec.workflows.guards import claimed
from distrec.workflows.stopping import on_sigterm


def blend(locations: Sequence[storage.Location], out: storage.Location) -> Run:
    if len(locations) < 2:
        raise DistrecError("A blend needs at least two runs.")
    with on_sigterm(), claimed(out, locations) as folder:
        _combine([open_run(each) for each in locations], Run(folder))
    return Run(folder)


def _combine(runs: list[Run], result: Run) -> None:
    for run in runs[1:]:
        if _identity(run) != _identity(runs[0]):
            raise DistrecError(
                f"{run.folder} and {runs[0].folder} differ in their ratings or their splits, so "
                "their validation predictions cannot be compared. Train both on one dataset."
            )
    worded = [run for run in runs if run.manifest.data.words]
    if len({run.manifest.data.text_fingerprint for run in worded}) > 1:
        raise DistrecError("These runs have different item text. Train them on one dataset.")
    sources = [(run, name) for run in runs for name in run.manifest.main]
    # Members that only help to rank are all alike, so one run's are enough.
    others = [[(r, n) for n in r.manifest.members if n not in r.manifest.main] for r in runs]
    sources += next(filter(None, others), [])
    names = unique_names([name.partition("-")[0] for _, name in sources])
    members = dict(zip(names, sources, strict=True))
    records = []
    for name, (run, old_name) in members.items():
        for file in storage.contents(run.member(old_name).folder):
            storage.copy(file, result.member(name).folder / file.name)
        lines = read_records(run.metrics)
        records += [line | {"member": name} for line in lines if line["member"] == old_name]
    write_records(result.metrics, records)
    storage.copy(max(runs, key=lambda run: run.manifest.learned).baselines, result.baselines)
    (worded or runs)[0].dataset.copy_to(result.data)
    finish = Finish(times=any(run.manifest.weights.timed for run in runs))
    finish_run(result, list(members), {"runs": [run.manifest.job for run in runs]}, finish)


def _identity(run: Run) -> tuple[str, int, int]:
    """A run that was refitted also knows the users and items of a test period."""
    data = run.known_data.manifest
    return data.fingerprint, data.users, data.items
