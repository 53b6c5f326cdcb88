"""The ranker's input for a batch of users: one query per user, with the history in reverse chronological order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from travelrec.arrays import compute_offsets
from travelrec.data.dataset import Visits
from travelrec.data.dates import compute_age

MAX_HISTORY_LENGTH = 128
IMMEDIACY_SCALE_DAYS = 10


@dataclass(frozen=True)
class History:
    """Each query's latest visits with a positive rating weight, latest first.

    Every array except `offsets` has an entry per visit.
    """

    offsets: np.ndarray  # (queries + 1,)
    query: np.ndarray
    position: np.ndarray  # 0 for the query's latest visit.
    source_index: np.ndarray  # The index in the `Visits` passed to `from_visits`.
    trip: np.ndarray
    age: np.ndarray  # Days before the query's day, or NaN.
    nights: np.ndarray  # 0 where unknown.
    rating_weight: np.ndarray

    @classmethod
    def from_visits(cls, visits: Visits, rating_weights: np.ndarray, query_days: np.ndarray) -> History:
        """Select each user's latest `MAX_HISTORY_LENGTH` `visits` that have positive `rating_weights`.

        `visits.user` indexes `query_days`, and each user's visits must be in chronological order.
        """
        positive_indices = rating_weights.nonzero()[0]
        visit_counts = np.bincount(visits.user[positive_indices], minlength=len(query_days))
        lengths = np.minimum(visit_counts, MAX_HISTORY_LENGTH)
        offsets, query = compute_offsets(lengths), np.arange(len(lengths)).repeat(lengths)
        position = np.arange(len(query)) - offsets[query]
        source_indices = positive_indices[visit_counts.cumsum()[query] - 1 - position]
        age = compute_age(visits.day[source_indices], query_days[query])
        nights = np.fmax(visits.nights[source_indices], 0)
        return cls(
            offsets,
            query,
            position,
            source_indices,
            visits.trip[source_indices],
            age,
            nights,
            rating_weights[source_indices],
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def sum_by_query(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.query, values, len(self.lengths))

    def get_visit_indices(self, positions: np.ndarray) -> np.ndarray:
        """Return queries × `positions` visit indices, with -1 where the history is shorter."""
        return np.where(positions < self.lengths[:, None], self.offsets[:-1, None] + positions, -1)


@dataclass(frozen=True)
class Queries:
    """A batch of ranking queries. Each array has a row per query."""

    history: History
    day: np.ndarray  # The target epoch day or, for an undated query, the epoch day on which the query is issued.
    is_dated: np.ndarray
    attribute_codes: dict[str, np.ndarray]  # Keyed by the column of a user attribute.
    home: np.ndarray  # (queries, 3) unit vectors, or NaN if unknown.

    def __len__(self) -> int:
        return len(self.day)

    @cached_property
    def has_time(self) -> np.ndarray:
        """Whether each query specifies a time of day."""
        return self.is_dated & (self.day % 1 > 0)

    @cached_property
    def immediacy(self) -> np.ndarray:
        """For each query, 1 / (1 + days since the latest visit ended / `IMMEDIACY_SCALE_DAYS`), or 0 if undated."""
        history = self.history
        gaps = np.append(np.maximum(history.age - history.nights, 0), np.float32("nan"))
        latest_gaps = gaps[np.where(history.lengths > 0, history.offsets[:-1], -1)]
        return np.fmax(1 / (1 + latest_gaps / IMMEDIACY_SCALE_DAYS), 0) * self.is_dated
