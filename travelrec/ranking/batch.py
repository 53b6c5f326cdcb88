"""A batch of users to score, with their histories and attributes encoded for one model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from travelrec.arrays import build_incidence_matrix, expand_segments, sum_bags
from travelrec.arrow_tables import get_column, get_numbers, select_columns, to_frame
from travelrec.data.catalog import Facet
from travelrec.data.dataset import Visits
from travelrec.data.dates import to_epoch_day
from travelrec.gazetteer.geometry import to_unit_vectors
from travelrec.model.trained import Model
from travelrec.ranking.feedback import Feedback
from travelrec.ranking.queries import History, Queries


@dataclass(frozen=True)
class UserBatch:
    """Users that are scored together. Each array has a row per user, and `visits` is sorted by user row."""

    model: Model
    visits: Visits
    layer_0: np.ndarray  # E0: the user's id embedding, if trained, plus the metadata embeddings.
    attribute_codes: dict[str, np.ndarray]  # Keyed by the attribute's column.
    home: np.ndarray  # (users, 3) unit vectors, or NaN if unknown.
    home_country: np.ndarray  # Country names, or "" if unknown.
    table: pa.Table  # The users' stored rows. A batch returned by `take` shares this table.
    table_rows: np.ndarray  # Each user's row in `table`.
    future_visits: Visits  # Visits after `when`. Excluded from the history and from the candidates.
    when: np.ndarray | None = None  # Each user's target epoch day. None for undated queries.
    query_day: np.ndarray | None = None  # In validation, the epoch day on which each dated query is issued.
    feedback: Feedback | None = None

    @classmethod
    def from_visits(cls, model: Model, users: pa.Table, visits: Visits) -> UserBatch:
        """Build a batch from `users` and their `visits`, which index the rows of `users` and the trips of `model`."""
        attribute_codes = {
            attribute.column: attribute.encode_values(users) for attribute in model.catalog.user_attributes
        }
        home_countries = np.array([name or "" for name in get_column(users, "home_country").to_pylist()], object)
        return cls(
            model,
            visits,
            _compute_layer_0(model, users, attribute_codes),
            attribute_codes,
            find_homes(users),
            home_countries,
            users,
            np.arange(len(users)),
            visits.take(np.arange(0)),
        )

    @classmethod
    def from_store_rows(cls, model: Model, users: pa.Table, bookings: pa.Table) -> UserBatch:
        """Build a batch, including feedback, from stored `users` and their `bookings`."""
        visits, _ = Visits.from_bookings(bookings, users["user_id"], model.catalog.find_trip_rows(bookings["trip_id"]))
        return replace(
            cls.from_visits(model, users, visits), feedback=Feedback.from_store_rows(model.catalog, users, bookings)
        )

    def __len__(self) -> int:
        return len(self.table_rows)

    def rebind_model(self, model: Model) -> UserBatch:
        """Return these users encoded for `model`, whose catalog must have the same trips."""
        if model is self.model:
            return self
        return replace(
            UserBatch.from_visits(model, self.table.take(self.table_rows), self.visits),
            future_visits=self.future_visits,
            when=self.when,
            query_day=self.query_day,
        )

    def select_columns(self, *names: str) -> pd.DataFrame:
        """Return the columns `names` of `table`, with a row for each user of the batch."""
        return to_frame(select_columns(self.table, names).take(self.table_rows))

    def take(self, rows: np.ndarray) -> UserBatch:
        """Return the batch of the users at `rows`, which may repeat."""
        visit_rows, visit_indices = expand_segments(self.offsets, rows)
        visits = replace(self.visits.take(visit_indices), user=visit_rows)
        visit_rows, visit_indices = expand_segments(
            np.searchsorted(self.future_visits.user, np.arange(len(self) + 1)), rows
        )
        return replace(
            self,
            visits=visits,
            future_visits=replace(self.future_visits.take(visit_indices), user=visit_rows),
            query_day=None if self.query_day is None else self.query_day[rows],
            when=None if self.when is None else self.when[rows],
            feedback=self.feedback and self.feedback.take(rows),
            layer_0=self.layer_0[rows],
            attribute_codes={name: codes[rows] for name, codes in self.attribute_codes.items()},
            home=self.home[rows],
            home_country=self.home_country[rows],
            table_rows=self.table_rows[rows],
        )

    def clear_history(self) -> UserBatch:
        """Return a copy without past or future visits."""
        empty_visits = self.visits.take(np.arange(0))
        return replace(self, visits=empty_visits, future_visits=empty_visits)

    def iterate_blocks(self, block_size: int) -> Iterator[tuple[np.ndarray, UserBatch]]:
        """Yield the row indices and the batch of each block of at most `block_size` users."""
        for start in range(0, len(self), block_size):
            rows = np.arange(start, min(start + block_size, len(self)))
            yield rows, self if len(rows) == len(self) else self.take(rows)

    @cached_property
    def interest(self) -> sparse.csr_array:
        """The users × destinations matrix of interest weights, from 0 to 1."""
        return self.feedback.compute_interest(self.model.facts.today, self.when) if self.feedback else self.refusals

    @property
    def has_interest(self) -> bool:
        return self.feedback is not None and self.interest.nnz > 0

    @property
    def refusals(self) -> sparse.csr_array:
        """The users × destinations matrix with 1 for each destination that a refusal covers."""
        shape = len(self), self.model.catalog.facets["destination"].size
        return self.feedback.refusals if self.feedback else sparse.csr_array(shape, dtype=np.float32)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index in `visits` of each user's first visit, followed by the visit count."""
        return np.searchsorted(self.visits.user, np.arange(len(self) + 1))

    @cached_property
    def rating_weights(self) -> np.ndarray:
        """The rating weight of each visit, from 0 to 1."""
        return self.visits.compute_rating_weights(self.model.facts.rating_scale)

    @cached_property
    def later_visit_counts(self) -> np.ndarray:
        """For each visit, the number of later visits by the same user."""
        return self.offsets[1:][self.visits.user] - 1 - np.arange(len(self.visits))

    @cached_property
    def is_upcoming(self) -> np.ndarray:
        """For each visit, whether it starts in the future.

        The reference day is `query_day` if set, and otherwise `facts.today`. For a visit booked after `facts.today`,
        the reference day is the system date, unless the model was trained with `as_of`.
        """
        facts, visits = self.model.facts, self.visits
        if self.query_day is not None:
            return visits.day >= self.query_day[visits.user] + 1
        is_after_training = (visits.first_known_day >= facts.today + 1) & (facts.settings.as_of is None)
        return visits.day >= np.where(is_after_training, to_epoch_day(date.today()), facts.today) + 1

    def find_disliked_visits(self, items: np.ndarray) -> np.ndarray:
        """Return for each visit whether the user's last rating of the visit's entry in `items` has weight 0."""
        if self.rating_weights.all():
            return np.zeros(len(items), bool)
        pair_ids, last_rated_indices = self.visits.compute_pair_ids(items), np.full(len(items), -1)
        np.maximum.at(last_rated_indices, pair_ids, np.where(np.isnan(self.visits.rating), -1, np.arange(len(items))))
        return np.append(self.rating_weights == 0, False)[last_rated_indices[pair_ids]]

    def select_last_visit_values(self, visit_values: np.ndarray) -> np.ndarray:
        """Return for each user the row of `visit_values` of their latest visit, or NaN if they have no visit."""
        values = np.full((len(self), *visit_values.shape[1:]), np.nan)
        is_last = self.later_visit_counts == 0
        values[self.visits.user[is_last]] = visit_values[is_last]
        return values

    def build_booking_matrix(self, facet: Facet) -> sparse.csr_array:
        """Return users × values of `facet`, nonzero for the values of `visits` and of `future_visits`."""
        if not len(self.future_visits):
            return self.build_visit_matrix(facet)
        return self.build_visit_matrix(facet) + build_incidence_matrix(
            self.future_visits.user, facet.codes[self.future_visits.trip], (len(self), facet.size)
        )

    def sum_by_user(self, visit_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.visits.user, visit_values, len(self))

    def build_visit_matrix(self, facet: Facet, weights: np.ndarray | None = None) -> sparse.csr_array:
        """Return users × values of `facet`: the maximum of `weights` (default 1) over the user's visits per value."""
        return build_incidence_matrix(self.visits.user, facet.codes[self.visits.trip], (len(self), facet.size), weights)

    def create_queries(self, is_dated: bool) -> Queries:
        """Return a query per user, with `day` = `when` if `is_dated` and `when` is set, else `facts.today`."""
        day = self.when if is_dated and self.when is not None else np.full(len(self), self.model.facts.today)
        history = History.from_visits(self.visits, self.rating_weights, day)
        return Queries(history, day, np.full(len(self), is_dated), self.attribute_codes, self.home)

    @cached_property
    def link_weights(self) -> np.ndarray:
        """For each visit, Â[user, trip] for the user's first positively weighted visit to the trip, else 0."""
        is_positive = self.rating_weights > 0
        link_indices = (is_positive & self.visits.is_first_visit((self.visits.trip + 1) * is_positive)).nonzero()[0]
        user_rows, weights = self.visits.user[link_indices], np.zeros(len(self.visits), np.float32)
        trip_degrees = np.maximum(self.model.counts.degree[self.visits.trip[link_indices]], 1)
        weights[link_indices] = (np.bincount(user_rows)[user_rows] * trip_degrees) ** -0.5
        return weights

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The users × dim final LightGCN embeddings of the current histories. `Embeddings` gives the formula."""
        model_embeddings = self.model.embeddings
        messages = sum_bags(model_embeddings.trip_messages, self.visits.trip, self.offsets, self.link_weights)
        return (self.layer_0 + messages) / np.float32(model_embeddings.layers + 1)


def find_homes(users: pd.DataFrame | pa.Table) -> np.ndarray:
    """Return the home positions of `users` as users × 3 unit vectors, with NaN for an unknown home."""
    return to_unit_vectors(get_numbers(users, "home_latitude"), get_numbers(users, "home_longitude"))


def _compute_layer_0(model: Model, users: pa.Table, attribute_codes: dict[str, np.ndarray]) -> np.ndarray:
    """Return E0 of `users` as users × dim: the sum of their id, attribute and tag embeddings."""
    model_embeddings = model.embeddings
    layer_0 = np.zeros((len(users), model_embeddings.trips.shape[1]), np.float32)
    if len(model_embeddings.user_id_vectors):
        rows = model.find_user_rows(users["user_id"])
        layer_0[rows >= 0] = model_embeddings.user_id_vectors[rows[rows >= 0]]
    if len(model_embeddings.user_metadata):
        first_row = 0
        for attribute in model.catalog.user_attributes:
            codes = attribute_codes[attribute.column]
            layer_0 += model_embeddings.user_metadata[first_row + codes] * (codes >= 0)[:, None]
            first_row += len(attribute.labels)
        for tags in (tags for tags in model.catalog.tags if tags.node_type == "user"):
            layer_0 += (
                tags.encode_multi_hot(users) @ model_embeddings.user_metadata[first_row : first_row + len(tags.labels)]
            )
            first_row += len(tags.labels)
    return layer_0
