"""The recommendation calls with typed results, exposed as `Workspace.lists`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from travelrec.errors import require
from travelrec.list_result import ListResult
from travelrec.options import Options, require_in_range
from travelrec.progress import Progress, ignore_progress
from travelrec.serving.adhoc_user import build_adhoc_user, extend_catalog
from travelrec.serving.request import Request
from travelrec.stores.user_search import read_consent_columns
from travelrec.workspace.locking import lock_workspace
from travelrec.workspace.model_service import ModelService

MAX_AUDIENCE_SIZE = 100_000
_PUBLISHED_ID_COLUMNS = ("trip_id", "accommodation_id", "transport_id")


class ListService:
    """Builds recommendation lists as `ListResult`s.

    `Workspace` documents the parameters, and converts each result to the DataFrame of the public API.
    """

    def __init__(self, model_service: ModelService) -> None:
        self._model_service, self._directory = model_service, model_service.directory

    def recommend(self, user: str, k: int = 10, **options: Any) -> ListResult:
        request = self._build_request(k, options)
        recommender, users = self._model_service.read_users(user)
        return recommender.recommend(users, request)

    def recommend_many(self, user_ids: Sequence[str], k: int = 10, **options: Any) -> ListResult:
        request = self._build_request(k, options)
        recommender, users = self._model_service.read_users_by_id(user_ids)
        return recommender.recommend(users, request)

    def recommend_for(
        self, been_to: Sequence[str], attributes: Mapping[str, object], k: int = 10, **options: Any
    ) -> ListResult:
        request = self._build_request(k, options)
        recommender = extend_catalog(self._model_service.get_recommender(), self._directory.store, been_to)
        return recommender.recommend(build_adhoc_user(recommender, been_to, attributes, request), request)

    def recommend_all(self, k: int = 10, progress: Progress = ignore_progress, **options: Any) -> Iterator[ListResult]:
        return self._model_service.iterate_all_lists(self._build_request(k, options, is_bulk=True), progress)

    def recommend_each(
        self, requests: str | os.PathLike | pd.DataFrame, k: int = 10, **options: Any
    ) -> Iterator[ListResult]:
        from travelrec.ingest import read_requests

        request = self._build_request(k, options, is_bulk=True)
        require(request.when is None, "--when cannot be combined with --requests, whose rows have their own dates.")
        request_table = read_requests(requests, self._model_service.get_recommender().model.facts.today)
        return self._model_service.iterate_requested_lists(request_table, request)

    def rank_audience(self, destination: str, n: int = 100, **options: Any) -> ListResult:
        require_in_range("n", n, 1, MAX_AUDIENCE_SIZE)
        return self._model_service.rank_audience(
            destination, n, self._build_request(1, {"ignore_consent": False} | options)
        )

    def publish(self, k: int, progress: Progress, on_block: Callable[[ListResult], None], **options: Any) -> int:
        request = replace(self._build_request(k, options, is_bulk=True), extra_columns=_PUBLISHED_ID_COLUMNS)

        def prepare_block(result: ListResult) -> pd.DataFrame:
            on_block(replace(result, table=result.table.drop(columns=list(_PUBLISHED_ID_COLUMNS))))
            return result.table.assign(model=result.diagnostics.model_name)

        with lock_workspace(self._directory, progress):
            self._model_service.get_recommender()  # Raises before anything is written if there is no model.
            store, results = self._directory.store, self._model_service.iterate_all_lists(request, progress)
            return store.publish_recommendations(map(prepare_block, results), k * store.get_row_counts()["users"])

    def _build_request(self, k: int, options: Options, is_bulk: bool = False) -> Request:
        request = Request.from_options(k, options, is_bulk)
        if is_bulk or not request.ignore_consent:
            return replace(request, consent_columns=read_consent_columns(self._directory.store))
        return request
