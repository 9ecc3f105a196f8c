"""S3 whose credentials may expire. Its client library retries other passing errors by itself."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from botocore.exceptions import BotoCoreError
from fsspec import register_implementation
from s3fs import S3FileSystem

_EXPIRED = {"ExpiredToken", "TokenRefreshRequired", "400"}  # a HEAD's answer has only its status
_WAITS = (0, 0.5, 1, 2, 4, 8)  # seconds
Request = Callable[..., Awaitable[Any]]


def _renewing(request: Request) -> Request:
    @wraps(request)
    async def again(store: S3FileSystem, *arguments: Any, **keywords: Any) -> Any:
        for seconds in _WAITS:
            try:
                return await request(store, *arguments, **keywords)
            except BotoCoreError as error:
                raise OSError(f"S3 cannot be used: {error}") from error
            except OSError as error:
                answer = getattr(error.__cause__, "response", {})
                if answer.get("Error", {}).get("Code") not in _EXPIRED:
                    raise
                refusal = error
            await asyncio.sleep(seconds)
            await store.set_session(refresh=True)  # which looks for credentials anew
        raise ConnectionError(f"S3 refuses the credentials ({refusal}). Renew them")

    return again


class S3(S3FileSystem):
    _call_s3 = _renewing(S3FileSystem._call_s3)
    _lsdir = _renewing(S3FileSystem._lsdir)


register_implementation("s3", S3, clobber=True)
