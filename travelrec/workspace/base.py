"""The Python API without `serve`, since the server imports this module. See docs/api.md."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, get_args, overload

import pandas as pd

from travelrec import tables
from travelrec.arrow_tables import Record, to_frame, to_records
from travelrec.errors import reject_unknown_keywords, require
from travelrec.evaluation.result import Evaluation
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model.trained import Facts
from travelrec.options import Filters, Level
from travelrec.progress import Progress, ignore_progress
from travelrec.serving.adhoc_user import build_adhoc_user, extend_catalog
from travelrec.serving.explanation.breakdown import Explanation
from travelrec.serving.request import Request
from travelrec.serving.similar_destinations import find_similar_destinations
from travelrec.settings import Settings
from travelrec.stores import export, feedback_recording, user_search
from travelrec.stores.base import Store
from travelrec.stores.tombstones import Tombstones
from travelrec.stores.writer import Writer
from travelrec.tables import FeedbackVerdict, Judgement, Kind
from travelrec.workspace import backups, changes, erasure, inspection, jobs, model_registry, personal_data, table_export
from travelrec.workspace.dashboard_queries import DashboardQueries
from travelrec.workspace.list_service import ListService
from travelrec.workspace.locking import lock_workspace, open_locked_writer
from travelrec.workspace.model_service import ModelService
from travelrec.workspace.table_export import ExportKind

if TYPE_CHECKING:
    from torch import nn
    from torch_geometric.data import HeteroData

    from travelrec.ingest import PostedBooking, PostResult, Preview, Report
    from travelrec.ingest.posting.poster import Poster

_STATUS_COUNT_KEYS = ("users", "bookings", "trips", "destinations", "accommodations", "transports", "departures")


class BaseWorkspace:
    """A facade over the store, the model and the recommendation lists of one workspace.

    `home` is the workspace directory, and `neo4j` the URI of a Neo4j store to use instead of SQLite. The `options` of
    the recommendation methods are the keys of `Options`.
    """

    def __init__(self, home: str | os.PathLike | None = None, neo4j: str | None = None) -> None:
        self.directory = WorkspaceDirectory(home, neo4j)
        self.model_service = ModelService(self.directory)
        self.lists = ListService(self.model_service)
        self.queries = DashboardQueries(self.model_service)

    @property
    def home(self) -> Path:
        return self.directory.path

    @property
    def uri(self) -> str:
        return self.directory.uri

    @property
    def store(self) -> Store:
        return self.directory.store

    def close(self) -> None:
        self.directory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Stored data.

    def load(self, *inputs: str | os.PathLike | pd.DataFrame, **options: Any) -> Report:
        """Load `inputs` into this workspace. `travelrec.ingest.load` documents the `options`."""
        from travelrec.ingest import load

        return load(self, *inputs, **options)

    def preview(self, path: str | os.PathLike, kind: Kind = "bookings", encoding: str | None = None) -> Preview:
        """Return the first rows of the file at `path`, and the field that `load` would map each column to."""
        from travelrec.ingest import preview

        return preview(self, path, kind, encoding)

    def post(
        self, bookings: Sequence[PostedBooking | Mapping[str, object]], timeout: float | None = None
    ) -> PostResult:
        """Upsert `bookings` atomically. Raises `BusyError` after waiting `timeout` seconds for the workspace lock."""
        from travelrec.ingest.posting.poster import validate_bookings

        validated_bookings = validate_bookings(bookings)
        with open_locked_writer(self.directory, "post", timeout) as writer:
            return self._poster.post_bookings(
                writer, validated_bookings, Tombstones(*(store.get_state() for store in self.directory.list_stores()))
            )

    def changes(self) -> pd.DataFrame:
        """Return the changes that can be undone, newest first."""
        return changes.list_changes(self.store)

    @reject_unknown_keywords
    def undo(self, change: int | str | None = None, progress: Progress = ignore_progress) -> str:
        """Undo the change with the id `change`, by default the last load, and return a summary message."""
        with self.acquire_lock(progress):
            return changes.revert_change(self.directory, change)

    def backup(self, path: str | os.PathLike, progress: Progress = ignore_progress) -> str:
        """Write the store content, the models and the reports to the file `path`, and return a summary message."""
        return backups.write_backup(self.directory, Path(path), progress)

    @reject_unknown_keywords
    def restore(self, path: str | os.PathLike, yes: bool = False, progress: Progress = ignore_progress) -> str:
        """Restore the backup at `path` and return a summary message. Replacing stored data requires `yes`."""
        return backups.restore_backup(self.directory, Path(path), yes, progress)

    def forget(self, user: str, progress: Progress = ignore_progress) -> str:
        """Erase `user` from the store, the models and the reports, exclude them from later loads, and return the id."""
        with self.acquire_lock(progress):
            return erasure.erase_user(self.directory, str(user))

    def get_store_name(self) -> str:
        """Return the store's name. Raises if the store is unreachable."""
        self.store.get_state()
        return self.store.name

    def status(self) -> dict[str, Any]:
        """Return the row counts, the names of the `store` and the active `model`, and `model_is_stale`."""
        state, counts = self.store.read_snapshot(lambda: (self.store.get_state(), self.store.get_row_counts()))
        self.model_service.apply_pending_erasures()
        facts = jobs.read_saved_facts(self.directory)
        model_status = {"model": facts and facts.name, "model_is_stale": facts and facts.version != state.version}
        return {name: counts[name] for name in _STATUS_COUNT_KEYS} | {"store": self.store.name} | model_status

    @overload
    def export(self, kind: ExportKind = "bookings") -> pd.DataFrame: ...

    @overload
    def export(self, *, user: str) -> dict[str, Any]: ...

    @reject_unknown_keywords
    def export(self, kind: ExportKind = "bookings", user: str | None = None) -> pd.DataFrame | dict[str, Any]:
        """Return the table `kind` as text that `load` accepts, or all data about `user` as JSON values."""
        if user is not None:
            return personal_data.collect_personal_data(self.directory, str(user))
        return table_export.read_table(self.store, kind)

    def export_csv(self, file: BinaryIO, kind: ExportKind = "bookings", progress: Progress = ignore_progress) -> None:
        """Write the table `kind` to `file` as CSV, in bounded memory. Writing starts after all rows have been read."""
        table_export.write_csv(self.store, file, kind, progress)

    @reject_unknown_keywords
    def search(self, text: str, limit: int = 20) -> pd.DataFrame:
        """Return up to `limit` users whose id starts with `text` or whose name contains every word of `text`."""
        return self.store.read_snapshot(lambda: user_search.search_users(self.store, text, limit))

    def users(self, user: str) -> pd.DataFrame:
        """Return the users whose id or name is `user`, with their metadata."""
        users = user_search.find_users(self.store, user)
        return tables.select_known_columns(
            users, [*user_search.COLUMNS, *tables.get_metadata_columns(users.columns)]
        ).astype({"bookings": int})

    def history(self, user: str) -> pd.DataFrame:
        """Return the bookings of the users whose id or name is `user`, oldest first."""
        return self.store.read_snapshot(
            lambda: export.read_histories(self.store, user_search.find_users(self.store, user))
        )

    # Training and evaluation.

    @reject_unknown_keywords
    def train(self, settings: Settings | None = None, progress: Progress = ignore_progress, yes: bool = False) -> Facts:
        """Train on all bookings with `settings`. The previous model stays active until the new model is saved.

        `yes` confirms a store switch, or training on fewer than half as many bookings as the active model.
        """
        return jobs.run_training(self.directory, settings or Settings(), progress, yes)

    @reject_unknown_keywords
    def evaluate(
        self, level: Level = "destination", k: int = 10, progress: Progress = ignore_progress, live: bool = False
    ) -> Evaluation:
        """Evaluate the last training settings, or the defaults, on held-out bookings, with lists of `k` at `level`.

        The active model is not changed. With `live`, evaluate the active model instead, on the bookings that were
        stored after its training.
        """
        request = Request(k, level=level)
        return (
            jobs.run_live_evaluation(self.model_service, request, progress)
            if live
            else jobs.run_holdout_evaluation(self.directory, request, progress)
        )

    def model(self) -> Facts:
        """Return the facts of the active model. Raises `NotFoundError` if there is none."""
        return self.model_service.get_recommender().model.facts

    @reject_unknown_keywords
    def models(self, use: str | None = None) -> pd.DataFrame:
        """Return the retained models, newest first. If given, first activate the model whose name contains `use`."""
        if use is not None:
            with self.acquire_lock():
                model_registry.activate_model(self.directory, use)
        return model_registry.list_models(self.directory, self.store.get_state().version)

    def model_is_stale(self) -> bool:
        """Return whether the stored data has changed since the active model was trained."""
        return self.model().version != self.store.get_state().version

    def read_last_settings(self) -> Settings:
        """Return the settings of the active model, or the defaults if there is none."""
        return jobs.read_last_settings(self.directory)

    def graph(self) -> HeteroData:
        """Return the stored data as a PyG graph, with nodes in the model's order."""
        return inspection.build_graph(self.model_service)

    def embeddings(self, node_type: str) -> pd.DataFrame:
        """Return the final embeddings of `node_type` that serving uses, shape (nodes, dim), indexed by id."""
        return inspection.compute_embeddings(self.model_service, node_type)

    def lightgcn(self) -> nn.Module:
        """Return the trained LightGCN as a PyG module that maps `graph()` to the final embeddings by node type."""
        return inspection.build_lightgcn(self.model_service)

    # Recommendations.

    def recommend(self, user: str, k: int = 10, **options: Any) -> pd.DataFrame:
        """Return the top `k` recommendations for each user whose id or name is `user`, concatenated."""
        return self.lists.recommend(user, k, **options).to_frame()

    def recommend_many(self, user_ids: Sequence[str], k: int = 10, **options: Any) -> pd.DataFrame:
        """Return the top `k` recommendations for each stored id in `user_ids`, ordered by id.

        The users are scored as one batch, which is much faster than one `recommend` call per user.
        """
        return self.lists.recommend_many(user_ids, k, **options).to_frame()

    def recommend_for(
        self,
        been_to: Sequence[str] = (),
        attributes: Mapping[str, object] | None = None,
        k: int = 10,
        **options: Any,
    ) -> pd.DataFrame:
        """Return the top `k` recommendations for an ad hoc user with the destinations `been_to` and `attributes`."""
        return self.lists.recommend_for(been_to, attributes or {}, k, **options).to_frame()

    def recommend_all(
        self, k: int = 10, progress: Progress = ignore_progress, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Return an iterator over the top `k` recommendations of all users, with one DataFrame per batch."""
        return (result.to_frame() for result in self.lists.recommend_all(k, progress, **options))

    def recommend_each(
        self, requests: str | os.PathLike | pd.DataFrame, k: int = 10, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Return an iterator over the top `k` recommendations for each row of `requests`, in batches.

        `requests` is a file or a DataFrame with the columns `user_id` and `when`. Each list includes its `when`.
        """
        return (result.to_frame() for result in self.lists.recommend_each(requests, k, **options))

    def audience(self, destination: str, n: int = 100, **options: Any) -> pd.DataFrame:
        """Return the top `n` users to contact about `destination`, with their recommendation and priority (`score`).

        Users who have not consented to be contacted are excluded, unless `ignore_consent` is set.
        """
        return self.lists.rank_audience(destination, n, **options).to_frame()

    @reject_unknown_keywords
    def similar(self, destination: str, k: int = 10, filters: Filters | None = None) -> pd.DataFrame:
        """Return the `k` available destinations most similar to `destination`, with `likeness` and `reason` columns."""
        request = Request(k, filters=filters or Filters())
        recommender = extend_catalog(self.model_service.get_recommender(), self.store, [destination])
        return find_similar_destinations(
            recommender, recommender.filter.find_destination_index(destination), request.k, request.filters
        )

    def feedback(self, user: str, destination: str, verdict: FeedbackVerdict, timeout: float | None = None) -> str:
        """Record the feedback of `user` on `destination`, and return a summary message.

        `verdict` is "yes" (interest), "no" (refusal) or "clear". Raises `BusyError` after waiting `timeout` seconds
        for the workspace lock.
        """
        require(verdict in get_args(FeedbackVerdict), f"verdict must be yes, no or clear, got {verdict!r}.")
        with open_locked_writer(self.directory, "feedback", timeout) as writer:
            return feedback_recording.record_feedback(writer, _read_user(writer, user), destination, verdict)

    def judge(self, user: str, destination: str, judgement: Judgement) -> None:
        """Record a reviewer's `judgement` of recommending `destination` to `user`.

        `judgement` is "up", "down" or "clear". A judgement does not affect recommendations.
        """
        require(judgement in get_args(Judgement), f"judgement must be up, down or clear, got {judgement!r}.")
        with open_locked_writer(self.directory, "judgement") as writer:
            feedback_recording.record_judgement(writer, _read_user(writer, user), destination, judgement)

    def explain(self, user: str, destination: str, **options: Any) -> Explanation:
        """Return the contribution of each signal, and of each visit of `user`, to the score of `destination`."""
        recommender, users = self.model_service.read_users(user_search.find_user_id(self.store, user))
        return recommender.explain(users, destination, Request.from_options(1, options))

    def explain_for(
        self, been_to: Sequence[str], attributes: Mapping[str, object], destination: str, **options: Any
    ) -> Explanation:
        """Explain the score of `destination` for an ad hoc user with the destinations `been_to` and `attributes`."""
        request = Request.from_options(1, options)
        recommender = extend_catalog(self.model_service.get_recommender(), self.store, been_to)
        return recommender.explain(build_adhoc_user(recommender, been_to, attributes, request), destination, request)

    def publish(
        self,
        k: int = 10,
        progress: Progress = ignore_progress,
        on_block: Callable[[pd.DataFrame], None] | None = None,
        **options: Any,
    ) -> int:
        """Replace the published lists in the store with every user's top `k`, and return the number of rows written.

        `on_block` is called with each batch of lists, as `recommend_all` yields it.
        """
        return self.lists.publish(
            k, progress, lambda result: on_block(result.to_frame()) if on_block else None, **options
        )

    def published(self, user: str) -> pd.DataFrame:
        """Return the recommendations that `publish` last wrote for `user`."""
        rows = to_frame(self.store.read_published_recommendations([str(user_search.find_user_id(self.store, user))]))
        return rows[[*tables.RECOMMENDATION_COLUMNS, "model", *tables.OFFER_COLUMNS]].astype({"rank": int})

    def load_demo(self, progress: Progress = ignore_progress) -> Report:
        """Load the generated demo data. Raises `BadInputError` if the workspace has any other data."""
        return jobs.load_demo(self, progress)

    def acquire_lock(
        self, progress: Progress = ignore_progress, is_load: bool = False, is_confirmed: bool = False
    ) -> AbstractContextManager[None]:
        """Acquire the workspace's lock. `lock_workspace` describes the parameters."""
        return lock_workspace(self.directory, progress, is_load, is_confirmed)

    @cached_property
    def _poster(self) -> Poster:
        from travelrec.ingest.posting.poster import Poster

        return Poster()


def _read_user(writer: Writer, user: str) -> Record:
    """Return the stored row of the user whose id or name is `user`."""
    records = to_records(writer.read_table("users", [str(user)]))
    return (records or to_records(writer.read_table("users", [str(user_search.find_user_id(writer.store, user))])))[0]
