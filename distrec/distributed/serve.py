"""The HTTP app as a Ray Serve deployment. Each replica holds the run, and follows it by itself.

serve run distrec.distributed.serve:app run=s3://bucket/live
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ray import serve

from distrec import storage
from distrec.progress import Progress
from distrec.serving.http.guard import api_key
from distrec.settings.base import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI


class Arguments(Settings):
    run: str
    """A run or a live folder that every node can read."""
    catalogue: str | None = None
    """An item file with fresh columns to filter on."""


def app(arguments: Mapping[str, Any]) -> Any:
    """The key is read where a replica runs, so it is in no configuration that Ray shows."""
    given = Arguments.parse(arguments)
    run, catalogue = (each and str(storage.locate(each)) for each in (given.run, given.catalogue))

    def build() -> "FastAPI":
        from distrec.serving.http.app import make_app
        from distrec.serving.http.following import Follower

        key = api_key("Ray Serve")
        return make_app(Follower(str(run), catalogue, Progress()), key)

    # Ray's default of 5 requests under way would keep batches small.
    deployment = serve.deployment(
        name="distrec", max_ongoing_requests=256, logging_config={"enable_access_log": False}
    )
    return deployment(serve.ingress(build)()).bind()
