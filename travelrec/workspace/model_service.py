"""Serves recommendations from the saved model and the users' current histories in the store."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import tables
from travelrec.arrow_tables import concat_tables, filter_keys, from_frame, get_column, select_columns, set_column
from travelrec.data import dataset
from travelrec.errors import BusyError, NotFoundError, require
from travelrec.home.directory import WorkspaceDirectory
from travelrec.list_result import ListResult
from travelrec.progress import Progress
from travelrec.ranking.batch import UserBatch
from travelrec.serving import target_date
from travelrec.serving.adhoc_user import extend_catalog
from travelrec.serving.audience import AudienceRanker
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request
from travelrec.serving.reranking.exposure_cap import ExposureCap
from travelrec.stores import user_search
from travelrec.stores.base import Store
from travelrec.workspace import file_erasure
from travelrec.workspace.model_cache import ModelCache

MAX_RECOMMENDATIONS_PER_BATCH = 200_000
MAX_USERS_PER_BATCH = 5000


class ModelService:
    """Caches the workspace's models, and reads users from the store as batches for scoring."""

    def __init__(self, directory: WorkspaceDirectory) -> None:
        self.directory = directory
        self._active_cache = ModelCache(directory.model_path, "There is no model yet. Run: travelrec train")
        self._baseline_cache = ModelCache(
            directory.baseline_model_path, "There is no plain LightGCN yet. Run: travelrec evaluate"
        )

    def get_recommender(self, use_baseline: bool = False) -> Recommender:
        """Return the recommender of the active model or, if `use_baseline`, of the last evaluation's baseline."""

        def read_recommender() -> Recommender:
            self.apply_pending_erasures()
            return (self._baseline_cache if use_baseline else self._active_cache).get_recommender(self.directory.store)

        return self.directory.store.read_snapshot(read_recommender)

    def read_users(self, user: str, use_baseline: bool = False) -> tuple[Recommender, UserBatch]:
        """Return the recommender and the batch of the users whose id or name is `user`."""
        return self._read_batch(lambda store: user_search.find_users_table(store, user), use_baseline)

    def read_users_by_id(self, user_ids: Sequence[str]) -> tuple[Recommender, UserBatch]:
        return self._read_batch(lambda store: store.read_table("users", map(str, user_ids)))

    def _read_batch(
        self, find_users: Callable[[Store], pa.Table], use_baseline: bool = False
    ) -> tuple[Recommender, UserBatch]:
        store = self.directory.store

        def read_rows() -> tuple[Recommender, pa.Table, pa.Table]:
            users = find_users(store)
            bookings = store.read_table("bookings", users["user_id"].to_pylist(), dataset.VISIT_COLUMNS)
            return self.get_recommender(use_baseline), users, bookings

        recommender, users, bookings = store.read_snapshot(read_rows)
        return recommender, UserBatch.from_store_rows(recommender.model, users, bookings)

    def iterate_user_batches(self) -> Iterator[tuple[Recommender, UserBatch]]:
        for recommender, users, bookings in self._iterate_blocks():
            yield recommender, UserBatch.from_store_rows(recommender.model, users, bookings)

    def iterate_all_lists(self, request: Request, progress: Progress) -> Iterator[ListResult]:
        """Yield the lists of all users that `request` selects, one batch at a time."""
        user_count, completed_count = self.directory.store.get_row_counts()["users"], 0
        exposure_cap = _build_exposure_cap(request)
        blocks = self._iterate_selected_users(request) if exposure_cap else self.iterate_user_batches()
        for recommender, block in blocks:
            batch_count = math.ceil(len(block) / _compute_batch_size(request)) or 1
            for rows in np.array_split(np.arange(len(block)), batch_count):
                progress("Recommending", completed_count, user_count)
                yield recommender.recommend(block.take(rows), request, exposure_cap)
                completed_count += len(rows)
        if exposure_cap:
            exposure_cap.require_feasible_cap()

    def _iterate_selected_users(self, request: Request) -> Iterator[tuple[Recommender, UserBatch]]:
        """Yield the users that `request` selects, in blocks that are large enough for the exposure cap."""
        blocks: list[tuple[pa.Table, pa.Table]] = []

        def join_blocks() -> UserBatch:
            users, bookings = map(concat_tables, zip(*blocks, strict=True))
            blocks.clear()
            return UserBatch.from_store_rows(recommender.model, users, bookings)

        for recommender, users, bookings in self._iterate_blocks():
            users = users.filter(recommender.filter.select_users(users, request))
            blocks.append((users, filter_keys(bookings, "user_id", users["user_id"])))
            if sum(len(users) for users, _ in blocks) >= MAX_USERS_PER_BATCH:
                yield recommender, join_blocks()
        if blocks:
            yield recommender, join_blocks()

    def _iterate_blocks(self) -> Iterator[tuple[Recommender, pa.Table, pa.Table]]:
        """Yield (recommender, users, bookings) by block. Each block's snapshot is closed before the yield."""
        store = self.directory.store

        def read_block(after_user_id: str) -> tuple[Recommender, pa.Table, pa.Table]:
            user_columns = [*dataset.list_user_columns(store), "user_name", "feedback"]
            users, bookings = store.read_user_block(after_user_id, user_columns, dataset.VISIT_COLUMNS)
            return self.get_recommender(), from_frame(users), from_frame(bookings)

        recommender, users, bookings = store.read_snapshot(partial(read_block, ""))
        require(len(users), "There are no users. Load some bookings with: travelrec load FILE")
        with ThreadPoolExecutor(1) as executor:  # The next block is read while the current block is scored.
            while len(users):
                next_block = executor.submit(store.read_snapshot, partial(read_block, users["user_id"][-1].as_py()))
                yield recommender, users, bookings
                recommender, users, bookings = next_block.result()

    def iterate_requested_lists(self, requests: pd.DataFrame, request: Request) -> Iterator[ListResult]:
        """Yield a list for each row of `requests`, which has the columns `user_id`, `when` and `day`.

        All rows are validated before the first batch is yielded.
        """
        store = self.directory.store
        stored_ids = store.read_frame("users", requests["user_id"].tolist(), [])["user_id"]
        if len(unknown_ids := requests["user_id"][~tables.is_in(requests["user_id"], stored_ids)]):
            raise NotFoundError(
                f"Row {unknown_ids.index[0]} of the requests: no user has the id {unknown_ids.iloc[0]!r}."
            )
        target_date.require_dates(self.get_recommender().model.facts.today)

        batch_size, exposure_cap = _compute_batch_size(request), _build_exposure_cap(request)
        for start in range(0, len(requests), batch_size):
            request_batch = requests.iloc[start : start + batch_size]
            recommender, batch = self.read_users_by_id(request_batch["user_id"].tolist())
            users = batch.table
            rows = tables.find_indices(request_batch["user_id"], users["user_id"])  # -1 for a concurrently erased user.
            request_batch, rows = request_batch[rows >= 0], rows[rows >= 0]
            users_by_request = set_column(users.take(rows), "when", get_column(request_batch, "when"))
            batch = replace(batch.take(rows), table=users_by_request, table_rows=np.arange(len(rows)))
            yield recommender.recommend(
                target_date.truncate_histories(batch, request_batch["day"].to_numpy()), request, exposure_cap
            )
        if exposure_cap:
            exposure_cap.require_feasible_cap()

    def rank_audience(self, destination: str, size: int, request: Request) -> ListResult:
        """Return the top `size` users for `destination`, each with their recommendation."""
        store = self.directory.store

        def rank_users() -> ListResult:
            recommender = extend_catalog(self.get_recommender(), store, [destination], is_available=True)
            ranker = AudienceRanker(recommender, recommender.filter.find_destination_index(destination), size, request)
            model = recommender.model
            has_conditions = bool(request.filters.where)
            user_columns = ["feedback", *request.consent_columns, *(recommender.user_columns if has_conditions else ())]
            booking_columns = [
                name for name in dataset.VISIT_COLUMNS if name not in ("end_date", "duration", "booking_date")
            ]
            blocks = (
                UserBatch.from_store_rows(
                    model, from_frame(users), select_columns(from_frame(bookings), dataset.VISIT_COLUMNS)
                )
                for users, bookings in store.iterate_user_blocks(user_columns, booking_columns)
            )
            candidate_ids = ranker.select_candidates(blocks)
            users = store.read_table("users", candidate_ids)
            bookings = store.read_table("bookings", candidate_ids, dataset.VISIT_COLUMNS)
            return ranker.rank_users(UserBatch.from_store_rows(model, users, bookings))

        return store.read_snapshot(rank_users)

    def apply_pending_erasures(self) -> None:
        """Erase from this workspace's files the users that another workspace has erased from the store.

        If the directory is locked or read-only, the erasure is deferred to the next command.
        """
        state = self.directory.store.get_state()
        if file_erasure.has_pending_erasures(self.directory, state) and self.directory.is_writable:
            with suppress(BusyError, PermissionError), self.directory.acquire_lock(timeout=0):
                file_erasure.apply_pending_erasures(self.directory, state)


def _build_exposure_cap(request: Request) -> ExposureCap | None:
    return ExposureCap(request.max_share) if request.max_share else None


def _compute_batch_size(request: Request) -> int:
    return max(1, min(MAX_USERS_PER_BATCH, MAX_RECOMMENDATIONS_PER_BATCH // request.k))
