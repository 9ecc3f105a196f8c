"""From the folder that a user names to the run that it stands for."""

from distrec import storage
from distrec.runs.run import Run


def open_run(location: storage.Location) -> Run:
    return Run(storage.locate(location))
