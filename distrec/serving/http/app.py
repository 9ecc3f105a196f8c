"""The routes."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any

import prometheus_client
import pydantic_core
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from distrec.errors import DistrecError
from distrec.progress import printable
from distrec.serving.http import messages
from distrec.serving.http.batching import Batcher
from distrec.serving.http.following import Follower
from distrec.serving.http.guard import Guard, Metrics
from distrec.serving.similar import UnknownItem
from distrec.version import __version__

_LONGEST_CAUSE = 500  # characters


class _ListRoute(APIRoute):
    """Gives pydantic the whole query at once, where FastAPI would first walk its fields."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        async def handle(request: Request) -> Response:
            given = request.query_params
            fields = {k: given.getlist(k) if k in messages.REPEATABLE else given[k] for k in given}
            try:
                query = messages.ListQuery.model_validate(fields)
            except pydantic_core.ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            return await self.endpoint(query)

        return handle


def make_app(follower: Follower, key: bytes | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with follower.following():
            yield

    app = FastAPI(title="distrec", version=__version__, lifespan=lifespan, redoc_url=None)
    batcher, metrics = Batcher(follower), Metrics(follower)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=messages.BODY_BYTES)
    app.add_middleware(Guard, key=key, metrics=metrics)

    async def recommend(query: Annotated[messages.ListQuery, Query()]) -> Response:
        """A user's best items. One whom the run does not know gets popular items."""
        return _json(await batcher.answer(query))

    app.router.add_api_route(
        "/recommend", recommend, response_model=messages.ListAnswer, route_class_override=_ListRoute
    )

    @app.post("/recommend", response_model=messages.ListAnswer)
    async def recommend_from_history(body: messages.ListBody) -> Response:
        """The best items for a visitor's history, or for a user with newer events."""
        if body.user is None and "history" not in body.model_fields_set:
            raise DistrecError("Say whom to recommend for: give user, history or both.")
        return _json(await batcher.answer(body))

    @app.get("/similar", response_model=messages.ItemsAnswer)
    def similar(query: Annotated[messages.SimilarQuery, Query()]) -> Response:
        """The items that are most like an item."""
        return _json(follower.served.similar(query))

    @app.post("/predict", response_model=messages.PredictAnswer)
    def predict(body: messages.PredictBody) -> Response:
        """A rating for each pair, or for implicit feedback its ranking score."""
        return _json(follower.served.predict(body))

    @app.get("/health")
    async def health() -> messages.Health:
        """`stale` while something newer cannot be loaded. The server still answers then."""
        failed = list(follower.problems)
        notes = [f"The new {what} cannot be loaded. The server's log says why." for what in failed]
        return {"run": follower.served.name, "status": "stale" if failed else "ok", "notes": notes}

    @app.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    @app.exception_handler(DistrecError)
    @app.exception_handler(RequestValidationError)
    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: Exception) -> Response:
        status, cause = _refusal(error)
        answer = {"run": follower.served.name, "detail": printable(cause[:_LONGEST_CAUSE])}
        return _json(answer, status, getattr(error, "headers", None))

    schema = app.openapi()
    text = {"type": "string"}
    refusal = {"type": "object", "properties": {"run": text, "detail": text}}
    schema["components"]["schemas"]["HTTPValidationError"] = refusal
    if key:
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    return app


def _refusal(error: Exception) -> tuple[int, str]:
    """The status and the cause. FastAPI's own answer would repeat the whole input."""
    if isinstance(error, HTTPException):
        return error.status_code, messages.TOO_LARGE if error.status_code == 413 else error.detail
    if not isinstance(error, RequestValidationError):
        return 404 if isinstance(error, UnknownItem) else 422, str(error)
    if isinstance(error.body, bytes):
        return 422, "The body must be JSON. Send it with: Content-Type: application/json"
    first = error.errors()[0]
    return 422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}."


def _json(
    answer: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = pydantic_core.to_json(answer, inf_nan_mode="null")
    return Response(body, status, headers, media_type="application/json")
