"""Read-only queries for the dashboard, exposed as `Workspace.queries`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.analytics.destination_profile import BOOKING_COLUMNS, DestinationProfile
from travelrec.analytics.filter_choices import FilterChoices, list_common_conditions
from travelrec.errors import NotFoundError
from travelrec.evaluation import result
from travelrec.evaluation.result import Evaluation
from travelrec.files import read_json, report_corruption
from travelrec.serving.adhoc_user import extend_catalog, find_unknown_attributes
from travelrec.serving.request import Request
from travelrec.settings import SETTINGS_FORMAT
from travelrec.stores import export, feedback
from travelrec.stores.user_search import read_consent_columns
from travelrec.workspace.model_service import ModelService

if TYPE_CHECKING:
    from travelrec.ingest import Report

UserCategory = Literal["Anyone", "One booking", "Frequent traveller", "No history", "A hit", "A miss"]
FREQUENT_USER_QUANTILE = 0.98  # A frequent user's booking count is at or above this quantile.
DEMO_USER_ID = "G00000"
_DESTINATION_COLUMNS = ["destination_id", "destination", "country", "latitude", "longitude"]
# Maps the label of each histogram bin to its minimum booking count.
_HISTORY_LENGTH_BINS = {"0": 0, "1": 1, "2": 2, "3": 3, "4–5": 4, "6–10": 6, "11–20": 11, "21–50": 21, "51+": 51}


class JudgementCounts(NamedTuple):
    """The number of "up" and of "down" judgements."""

    up: int
    down: int
    user_count: int  # Users with at least one judged recommendation.


_build_filter_choices = lru_cache(maxsize=1)(FilterChoices.from_recommender)


class DashboardQueries:
    """Queries on the store, the active model and the last evaluation of one workspace."""

    def __init__(self, model_service: ModelService) -> None:
        self._model_service, self._directory = model_service, model_service.directory
        self._booking_count_cache: tuple[str, pd.DataFrame] | None = None

    def get_data_version(self) -> str:
        """Return a cache key that changes with every write to the store."""
        state = self._directory.store.get_state()
        return f"{state.identity}:{state.revision}"

    def get_row_counts(self) -> dict[str, int]:
        return self._directory.store.get_row_counts()

    def is_demo(self) -> bool:
        return bool(self._directory.read_setting("demo", None))

    def find_first_user(self) -> str | None:
        """Return `DEMO_USER_ID` in a demo workspace, otherwise the smallest user id, or None if there is no user."""
        if self.is_demo() and len(self._directory.store.read_frame("users", [DEMO_USER_ID], [])):
            return DEMO_USER_ID
        return self.find_next_user("")

    def find_next_user(self, user_id: str) -> str | None:
        """Return the id that follows `user_id` in sort order, wrapping around to the first id."""
        for after_user_id in (user_id, ""):
            if len(users := self._directory.store.read_page("users", after_user_id, 1, [])):
                return users["user_id"].iloc[0]
        return None

    def pick_random_user(self, category: UserCategory) -> str | None:
        """Return a random user id in `category`, or None. Hits and misses refer to the last evaluation."""
        users = self._read_booking_counts()
        user_ids, booking_counts = users["user_id"], users["bookings"]
        if category in ("A hit", "A miss"):
            user_ids = user_ids[tables.is_in(user_ids, self._find_evaluated_users(with_hit=category == "A hit"))]
        elif category == "Frequent traveller":
            user_ids = user_ids[booking_counts >= max(2, booking_counts.quantile(FREQUENT_USER_QUANTILE))]
        elif category != "Anyone":
            user_ids = user_ids[booking_counts == (1 if category == "One booking" else 0)]
        return user_ids.sample().iloc[0] if len(user_ids) else None

    def sample_users(self, size: int, seed: int) -> list[str]:
        """Return the ids of up to `size` users with a booking. The sample is deterministic for a given `seed`."""
        users = self._read_booking_counts().query("bookings > 0")
        return users["user_id"].sample(min(size, len(users)), random_state=seed).tolist()

    def compute_history_length_histogram(self) -> pd.DataFrame:
        """Return a table with the number of `users` in each bin of `bookings`, without empty bins at either end."""
        booking_counts = self._read_booking_counts()["bookings"]
        bin_indices = np.searchsorted(list(_HISTORY_LENGTH_BINS.values()), booking_counts, "right") - 1
        user_counts = np.bincount(bin_indices, minlength=len(_HISTORY_LENGTH_BINS))
        histogram = pd.DataFrame({"bookings": list(_HISTORY_LENGTH_BINS), "users": user_counts})
        return histogram.iloc[bin_indices.min() : bin_indices.max() + 1]

    def find_top_destinations(self, limit: int) -> pd.DataFrame:
        """Return the `limit` most booked destinations, with the columns `destination` and `bookings`.

        A destination whose name is missing or not unique is labelled with its id.
        """
        trips = self._directory.store.read_snapshot(self._count_trip_bookings)
        destinations = trips.groupby("destination_id").agg({"destination": "first", "bookings": "sum"})
        destinations = destinations.nlargest(limit, "bookings").reset_index()
        has_unique_name = destinations["destination"].notna() & ~destinations["destination"].duplicated(keep=False)
        return destinations.assign(
            destination=destinations["destination"].where(has_unique_name, destinations["destination_id"])
        )

    def get_filter_choices(self) -> FilterChoices:
        return _build_filter_choices(self._model_service.get_recommender())

    def list_user_conditions(self) -> list[str]:
        """Return the COLUMN=VALUE conditions to suggest for selecting users."""
        store = self._directory.store
        return list_common_conditions(
            store.read_frame("users", columns=tables.get_metadata_columns(store.get_state().columns.get("users", ())))
        )

    def read_consent_columns(self) -> tuple[str, ...]:
        return read_consent_columns(self._directory.store)

    def find_destinations(self, names: Sequence[str]) -> pd.DataFrame:
        """Resolve each id or name in `names` to a row with the columns `_DESTINATION_COLUMNS`."""
        recommender = self._model_service.get_recommender()
        rows = tables.find_indices(pd.Series(names, dtype="str"), recommender.catalog.destinations["destination_id"])
        recommender = extend_catalog(recommender, self._directory.store, list(compress(names, rows < 0)))
        resolved_rows = [
            row if row >= 0 else recommender.filter.find_destination_index(name)
            for name, row in zip(names, rows, strict=True)
        ]
        return recommender.catalog.destinations[_DESTINATION_COLUMNS].take(resolved_rows).reset_index(drop=True)

    def compute_destination_profile(self, destination_id: str) -> DestinationProfile:
        store, catalog = self._directory.store, self._model_service.get_recommender().catalog
        user_columns = [attribute.column for attribute in catalog.user_attributes]
        return store.read_snapshot(
            lambda: DestinationProfile.from_blocks(
                catalog, destination_id, store.iterate_user_blocks(user_columns, BOOKING_COLUMNS)
            )
        )

    def find_unknown_attributes(self, attributes: Mapping[str, object]) -> list[str]:
        """Return the keys of `attributes` whose value has no effect on an ad hoc user's list."""
        return find_unknown_attributes(self._model_service.get_recommender(), attributes)

    def read_feedback(self, user_id: str, column: str = "feedback") -> pd.DataFrame:
        """Return the entries of `user_id` in `column` ("feedback" or "judgements"), with `status` and `is_refusal`."""
        return feedback.build_entry_table(self._directory.store.read_frame("users", [user_id], [column]), column).drop(
            columns="user"
        )

    def count_judgements(self) -> JudgementCounts:
        entries = feedback.build_entry_table(
            self._directory.store.read_frame("users", columns=["judgements"]), "judgements"
        )
        return JudgementCounts(
            int((~entries["is_refusal"]).sum()), int(entries["is_refusal"].sum()), entries["user"].nunique()
        )

    def find_most_popular_destinations(self, user: str, k: int = 10, **options: Any) -> pd.DataFrame:
        """Return the `k` most visited destinations, under the same filters and rules as the list of `user`."""
        recommender, users = self._model_service.read_users(user)
        top_indices = recommender.find_most_popular_destinations(
            users.take(np.zeros(1, int)), Request.from_options(k, options)
        )
        return recommender.catalog.destinations[["destination_id", "destination", "country"]].take(top_indices)

    def recommend_with_baseline(self, user: str, k: int = 10, **options: Any) -> pd.DataFrame | None:
        """Return the list for `user` from the last evaluation's baseline LightGCN, or None if there is no baseline."""
        try:
            recommender, users = self._model_service.read_users(user, use_baseline=True)
        except NotFoundError:
            return None
        return recommender.recommend(users, replace(Request.from_options(k, options), variety=0, reasons=False)).table

    def get_training_losses(self) -> list[float]:
        return self._model_service.get_recommender().model.embeddings.losses

    def load_last_evaluation(self) -> Evaluation | None:
        return result.load_evaluation(self._directory.evaluation_directory)

    def matches_active_model(self, evaluation: Evaluation) -> bool:
        """Return whether `evaluation` used the data version and the settings of the active model."""
        facts = self._model_service.get_recommender().model.facts
        evaluated_settings = replace(SETTINGS_FORMAT.decode(evaluation.settings), device=facts.settings.device)
        return (evaluation.version, evaluated_settings) == (facts.version, facts.settings)

    def matches_stored_data(self, evaluation: Evaluation) -> bool:
        """Return whether `evaluation` used the store's current data version."""
        return evaluation.version == self._directory.store.get_state().version

    def load_held_out_ranks(self, user_id: str) -> pd.DataFrame | None:
        """Return the ranks of the held-out bookings of `user_id` in the last evaluation, or None if there is none."""
        ranks = result.load_ranks(self._directory.evaluation_directory)
        return None if ranks is None else ranks[ranks["user_id"] == user_id]

    def load_last_report(self) -> Report | None:
        report_data = read_json(self._directory.report_path)
        if not report_data:
            return None
        from travelrec.ingest import Report

        with report_corruption(self._directory.report_path):
            return Report.from_dict(report_data)

    def _read_booking_counts(self) -> pd.DataFrame:
        cache_entry, version = self._booking_count_cache, self.get_data_version()
        if not cache_entry or cache_entry[0] != version:
            cache_entry = self._booking_count_cache = (
                version,
                self._directory.store.read_frame("users", columns=["bookings"]),
            )
        return cache_entry[1]

    def _find_evaluated_users(self, with_hit: bool) -> pd.Series:
        """Return the ids of the evaluated users whose top k has (if `with_hit`) or lacks a held-out booking."""
        evaluation, ranks = self.load_last_evaluation(), result.load_ranks(self._directory.evaluation_directory)
        if evaluation is None or ranks is None:
            return pd.Series(dtype="str")
        has_hit = (ranks["rank"] <= evaluation.k).groupby(ranks["user_id"]).any()
        return has_hit.index[has_hit == with_hit].to_series().astype("str")

    def _count_trip_bookings(self) -> pd.DataFrame:
        store = self._directory.store
        trips = tables.select_known_columns(
            export.read_trips_with_components(store), ["trip_id", "destination_id", "destination"]
        )
        booking_counts = np.zeros(len(trips), int)
        for page in store.iterate_pages("bookings", ["trip_id", "cancelled", "interest"]):
            visited_trip_ids = page["trip_id"][tables.is_visit(page)]
            booking_counts += np.bincount(tables.find_indices(visited_trip_ids, trips["trip_id"]), minlength=len(trips))
        return trips.assign(bookings=booking_counts)
