"""The live folder: copies of promoted runs, and one small file that says which is live.

Replacing that file is the whole switch, so a reader finds the old run or the new one.
"""

import hashlib
import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field
from upath import UPath

from distrec import storage
from distrec.errors import DistrecError
from distrec.runs.run import MANIFEST as RUN_MANIFEST
from distrec.runs.run import Run

FORMAT = 2
MANIFEST = "live.json"


class Promotion(BaseModel, frozen=True):
    run: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # its copy's folder
    source: str
    time: str


class Live:
    def __init__(self, folder: UPath) -> None:
        self.folder, self.manifest, self.copies = folder, folder / MANIFEST, folder / "runs"

    def promotions(self) -> list[Promotion]:
        """The live one first, and then those that undoing goes back to."""
        if not self.manifest.exists():
            return []
        content = storage.read_manifest(self.manifest, FORMAT)
        with storage.reading(self.manifest):
            return [Promotion(**each) for each in content["promotions"]]

    def switch(self, promotions: list[Promotion]) -> None:
        listed = [each.model_dump() for each in promotions]
        storage.write_json(self.manifest, {"format": FORMAT, "promotions": listed})

    def run(self, promotion: Promotion) -> Run:
        return Run(self.copies / promotion.run)

    def remove_unlisted(self) -> None:
        """Copies that were undone, have grown too old, or were left half made."""
        listed = {each.run for each in self.promotions()}
        for copy in storage.contents(self.copies):
            if copy.name not in listed:
                storage.remove(copy)
        storage.remove_drafts(self.folder)


def promotion_of(run: Run) -> Promotion:
    """The copy is named after the folder and the content, so one name never means two runs."""
    files = run.folder / RUN_MANIFEST, run.metrics, run.baselines
    content = b"".join(file.read_bytes() for file in files if file.exists())
    digest = hashlib.sha256(content).hexdigest()[:8]
    name = re.sub(r"^\W|[^\w.-]", "_", run.folder.name.removesuffix(f"-{digest}"), flags=re.ASCII)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Promotion(run=f"{name[:100] or 'run'}-{digest}", source=str(run.folder), time=now)


def open_run(location: storage.Location) -> Run:
    """The run in a folder, or the one that is live there."""
    live = Live(storage.locate(location))
    if not live.manifest.exists():
        return Run(live.folder)
    if not (promotions := live.promotions()):
        raise DistrecError(f"Nothing is live in {live.folder} yet. Promote a run to it.")
    return live.run(promotions[0])
