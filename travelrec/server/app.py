"""The FastAPI application and its routes. A route's `name` determines its OpenAPI operation id and summary."""

import json
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

import pandas as pd
from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from travelrec.errors import (
    USER_FACING_ERRORS,
    BadInputError,
    NoModelError,
    NotFoundError,
    UnsettledError,
    format_error,
)
from travelrec.ingest import PostedBookings, PostResult
from travelrec.options import UserId
from travelrec.server import schemas
from travelrec.server.middleware import RequestValidationMiddleware, build_error_response
from travelrec.server.query_route import QueryModelRoute
from travelrec.server.request_batcher import RequestBatcher, serialize_recommendations
from travelrec.server.write_queue import WriteQueue
from travelrec.workspace.base import BaseWorkspace

MAX_READER_THREADS = 4  # For the read requests that are not batched.
# The first matching type applies. A write raises `UnsettledError` if the workspace's store changed after startup.
_STATUS_CODES = {NoModelError: 503, UnsettledError: 503, NotFoundError: 404, BadInputError: 400, UnicodeError: 400}
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Error, "description": "The request is invalid or was rejected."},
    503: {"model": schemas.Error, "description": "The store is unavailable or busy, or there is no model."},
}


def create_app(workspace: BaseWorkspace, token: str | None = None) -> FastAPI:
    """Return the application that serves `workspace`. If `token` is set, requests must send it as a bearer token."""
    app = FastAPIOffline(
        title="travelrec",
        version=version("travelrec"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        responses=_ERROR_RESPONSES,
        dependencies=[Security(HTTPBearer(auto_error=False))] if token else [],  # Enables Authorize in /docs.
    )
    app.add_middleware(RequestValidationMiddleware, token=token)
    for error_type in (*USER_FACING_ERRORS, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)
    _add_read_routes(app, workspace)
    _add_write_routes(app, workspace)
    return app


def _add_read_routes(app: FastAPI, workspace: BaseWorkspace) -> None:
    batcher, reader_limiter = RequestBatcher(workspace), CapacityLimiter(MAX_READER_THREADS)

    async def get_recommendations(query: Annotated[schemas.ListQuery, Query()]) -> Response:
        options = query.get_options()

        def compute_unbatched_response() -> bytes:
            if query.user:
                return serialize_recommendations(workspace.lists.recommend(UserId(query.user), query.k, **options))
            return serialize_recommendations(
                workspace.lists.recommend_for(query.been_to, query.parse_attributes(), query.k, **options)
            )

        body = await batcher.request_full_list(query.user or "", query.k, options) if query.is_stored_user() else None
        return Response(
            body or await to_thread.run_sync(compute_unbatched_response, limiter=reader_limiter),
            media_type="application/json",
        )

    app.router.add_api_route(
        "/recommendations",
        get_recommendations,
        name="recommendations",
        description=(
            "Return the recommendations for a stored, ad hoc or anonymous user, based on all stored bookings."
        ),
        response_model=schemas.Recommendations,
        route_class_override=QueryModelRoute,
    )

    @app.get(
        "/similar",
        name="similar",
        description="Return the available destinations that are most similar to `destination`.",
    )
    async def get_similar_destinations(query: Annotated[schemas.SimilarQuery, Query()]) -> schemas.SimilarDestinations:
        destinations = await to_thread.run_sync(workspace.similar, query.destination, query.k, limiter=reader_limiter)
        return schemas.SimilarDestinations(similar=_to_records(destinations))

    @app.get(
        "/explanation",
        name="explanation",
        description="Return the contribution of each signal and visited destination to the score of `destination`.",
    )
    async def get_explanation(query: Annotated[schemas.ExplanationQuery, Query()]) -> schemas.Explanation:
        def compute_explanation() -> schemas.Explanation:
            if query.is_stored_user():
                explanation = workspace.explain(UserId(query.user), query.destination, when=query.when)
            else:
                explanation = workspace.explain_for(
                    query.been_to, query.parse_attributes(), query.destination, when=query.when
                )
            tables = {"signals": _to_records(explanation.signals), "paths": _to_records(explanation.paths)}
            return schemas.Explanation.model_validate(vars(explanation) | tables)

        return await to_thread.run_sync(compute_explanation, limiter=reader_limiter)

    @app.get("/health", name="health", description="Return status 200 if the server can compute recommendations.")
    def get_health() -> schemas.Health:
        return schemas.Health(model=workspace.model().name, model_is_stale=workspace.model_is_stale())


def _add_write_routes(app: FastAPI, workspace: BaseWorkspace) -> None:
    queue = WriteQueue()

    @app.post(
        "/bookings",
        name="bookings",
        description="Store the bookings atomically. After the response, they are durable and affect recommendations.",
    )
    async def post_bookings(bookings: PostedBookings, request: Request) -> PostResult:
        return await queue.submit(request, partial(workspace.post, bookings))

    @app.post(
        "/feedback",
        name="feedback",
        description="Record or clear a user's interest in, or refusal of, `destination`.",
    )
    async def post_feedback(feedback: schemas.Feedback, request: Request) -> schemas.Acknowledgement:
        record_feedback = partial(workspace.feedback, UserId(feedback.user), feedback.destination, feedback.verdict)
        return schemas.Acknowledgement(message=await queue.submit(request, record_feedback))


def _to_records(table: pd.DataFrame) -> list:
    return json.loads(table.to_json(orient="records"))


async def _handle_error(_: Request, error: Exception) -> Response:
    """Convert `error` to a JSON error response with the corresponding status code."""
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        return build_error_response(422, f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}.")
    if isinstance(error, HTTPException):
        response = build_error_response(error.status_code, f"{error.detail}.")
        response.headers.update(error.headers or {})
        return response
    status_code = next(
        (status_code for error_type, status_code in _STATUS_CODES.items() if isinstance(error, error_type)), 503
    )
    return build_error_response(status_code, format_error(error))
