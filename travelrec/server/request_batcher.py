"""Batches concurrent recommendation requests, because scoring a batch costs much less per user."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd
from pydantic_core import to_json

from travelrec.list_result import ListResult
from travelrec.options import Options
from travelrec.workspace.base import BaseWorkspace

MAX_BATCH_SIZE = 128  # In requests.
BATCH_WAIT_SECONDS = 0.002  # A batch is closed once no request has arrived for this duration.


def serialize_recommendations(result: ListResult, rows: list[dict] | None = None) -> bytes:
    """Return the JSON of `schemas.Recommendations`, with all the rows of `result` or only `rows`."""
    why_short = result.diagnostics.why_short if rows is None else None
    rows = _to_rows(result.table) if rows is None else rows
    body = {"model": result.diagnostics.model_name, "why_short": why_short, "recommendations": rows}
    return to_json(body, inf_nan_mode="null")


def _to_rows(lists: pd.DataFrame) -> list[dict]:
    column_names = lists.columns.tolist()
    return [dict(zip(column_names, row, strict=True)) for row in lists.to_numpy(object).tolist()]


@dataclass(frozen=True)
class _PendingRequest:
    user_id: str
    k: int
    options: Options
    response_future: asyncio.Future[bytes | None]


class RequestBatcher:
    """Scores one batch at a time. Requests that arrive during scoring form the next batch."""

    def __init__(self, workspace: BaseWorkspace) -> None:
        self._workspace = workspace
        self._pending_requests: list[_PendingRequest] = []
        self._worker_task: asyncio.Task | None = None

    async def request_full_list(self, user_id: str, k: int, options: Options) -> bytes | None:
        """Return the JSON response with the `k` recommendations of `user_id` under `options`.

        Return None if `user_id` is unknown or its list has fewer than `k` rows. The caller must then make an unbatched
        call.
        """
        request = _PendingRequest(user_id, k, options, asyncio.get_running_loop().create_future())
        self._pending_requests.append(request)
        if not self._worker_task or self._worker_task.done():
            self._worker_task = asyncio.create_task(self._process_pending_requests())
        return await request.response_future

    async def _process_pending_requests(self) -> None:
        while self._pending_requests:
            await self._wait_for_more_requests()
            batch = self._pending_requests[:MAX_BATCH_SIZE]
            self._pending_requests = self._pending_requests[MAX_BATCH_SIZE:]
            requests_by_options: dict[tuple, list[_PendingRequest]] = defaultdict(list)
            for request in batch:
                requests_by_options[request.k, *request.options.items()].append(request)
            for requests in requests_by_options.values():
                await self._score_requests(requests)

    async def _wait_for_more_requests(self) -> None:
        """Wait while requests keep arriving, because one large batch is scored faster than two small batches."""
        previous_count = 1
        while previous_count < len(self._pending_requests) < MAX_BATCH_SIZE:
            previous_count = len(self._pending_requests)
            await asyncio.sleep(BATCH_WAIT_SECONDS)

    async def _score_requests(self, requests: list[_PendingRequest]) -> None:
        """Score `requests`, which have equal `k` and `options`, in a thread, and resolve their futures."""
        scoring_task = asyncio.create_task(asyncio.to_thread(self._compute_full_lists, requests))
        await asyncio.wait([scoring_task])
        for request in requests:
            if request.response_future.cancelled():
                continue
            if error := scoring_task.exception():
                request.response_future.set_exception(error)
            else:
                request.response_future.set_result(scoring_task.result().get(request.user_id))

    def _compute_full_lists(self, requests: list[_PendingRequest]) -> dict[str, bytes]:
        """Return the JSON response, keyed by user id, for each of `requests` whose list has `k` rows."""
        k, options = requests[0].k, requests[0].options
        result = self._workspace.lists.recommend_many([request.user_id for request in requests], k, **options)
        rows_by_user = defaultdict(list)
        for row in _to_rows(result.table):
            rows_by_user[row["user_id"]].append(row)
        return {
            user_id: serialize_recommendations(result, rows) for user_id, rows in rows_by_user.items() if len(rows) == k
        }
