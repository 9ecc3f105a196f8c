"""What every request passes through first: who may ask, how much, and the metrics."""

import hmac
import os
import re
import time
from collections.abc import Iterator
from functools import cache

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from distrec.errors import DistrecError
from distrec.serving.http.following import Follower
from distrec.serving.http.messages import BODY_BYTES, TOO_LARGE

KEY = "DISTREC_API_KEY"
_KEYED = "/recommend", "/similar", "/predict", "/metrics"
_OPEN = "/health", "/docs", "/openapi.json"  # for probes, and for a browser to be given the key in
_LOOPBACK = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1])(:\d+)?", re.IGNORECASE)
_BUCKETS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5


def api_key(needed_for: str | None) -> bytes | None:
    key = os.fsencode(os.environ.get(KEY, "").strip())
    if needed_for and not key:
        raise DistrecError(
            f"{needed_for} lets other machines in, so it needs an API key. "
            f"Set {KEY}, for instance to the output of: openssl rand -hex 32"
        )
    return key or None


class Metrics(Collector):
    def __init__(self, follower: Follower) -> None:
        self.follower, self.registry = follower, CollectorRegistry()
        about = "distrec_request_seconds", "Requests, and the time to answer them."
        seconds = Histogram(*about, ["route", "status"], registry=self.registry, buckets=_BUCKETS)
        self.seconds = cache(seconds.labels)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        run = GaugeMetricFamily("distrec_run_info", "The run that answers.", labels=["run"])
        run.add_metric([self.follower.served.name], 1)
        yield run
        stale = bool(self.follower.problems)
        yield GaugeMetricFamily("distrec_stale", "Whether something newer failed to load.", stale)


class Guard:
    def __init__(self, app: ASGIApp, key: bytes | None, metrics: Metrics) -> None:
        self.app, self.key, self.metrics = app, key, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, status, path = time.perf_counter(), 500, _route(scope)

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(path, dict(scope["headers"])) or self.app)(scope, receive, noting)
        finally:
            route = path if path in _KEYED or path in _OPEN else "other"
            self.metrics.seconds(route, status).observe(time.perf_counter() - start)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self.key is None and not _is_local(headers):
            cause = f"Without {KEY}, the Host and any Origin must be this server on loopback."
            return JSONResponse({"detail": cause}, 403)
        if self.key and path not in _OPEN and not _has_key(headers, self.key):
            cause = "The API key is missing or wrong. Send it as: Authorization: Bearer KEY"
            return JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": "Bearer"})
        # The app would refuse it as well, but without saying what the limit is.
        if (size := headers.get(b"content-length", b"")).isdigit() and float(size) > BODY_BYTES:
            return JSONResponse({"detail": TOO_LARGE}, 413)
        return None


def _route(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def _is_local(headers: dict[bytes, bytes]) -> bool:
    """A web page can make a browser here ask loopback, even under the page's own host name."""
    host = headers.get(b"host", b"localhost")
    own = b"http://" + host
    return bool(_LOOPBACK.fullmatch(host)) and headers.get(b"origin", own) == own


def _has_key(headers: dict[bytes, bytes], key: bytes) -> bool:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    given = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
    return hmac.compare_digest(given, key)
