"""The ranker's training examples: a visit to predict, and the history that was known before it."""

from dataclasses import dataclass, fields, replace

import numpy as np

from travelrec.arrays import compute_offsets, concatenate_fields, expand_segments
from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.data.splits import LONG_LEAD_FRACTION, MAX_LEAD_DAYS
from travelrec.ranking.batch import find_homes
from travelrec.ranking.queries import MAX_HISTORY_LENGTH, History, Queries

MAX_HORIZON_DAYS = 270  # The maximum time between an undated query and the booking of its target.
MAX_HORIZON_FRACTION = 0.25  # The maximum horizon as a fraction of the data's time span.
RECENCY_SCALE_DAYS = 900  # The weight of an undated example decays by a factor of e in this number of days.
EMPTY_HISTORY_RATE = 0.5  # The sampling rate of examples with an empty history.
COLD_START_RATE = 0.15  # In undated data, the fraction of examples whose history is masked.


@dataclass(frozen=True)
class Examples:
    """Training examples as parallel arrays, with one element per example."""

    target: np.ndarray  # The index of the visit to predict.
    is_dated: np.ndarray
    day: np.ndarray  # The value of `Queries.day`.
    query_day: np.ndarray  # Visits that were booked after this day are excluded from the history.
    history_end: np.ndarray  # The index after the last visit that the history may include.
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.target)

    def select_rows(self, rows: np.ndarray | slice) -> Examples:
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))


class ExampleSampler:
    """Samples examples from the visits of a dataset, and builds their queries."""

    def __init__(self, data: Dataset, catalog: Catalog) -> None:
        self._data, self._visits = data, data.visits
        self._rating_weights = data.visits.compute_rating_weights(data.rating_scale)
        self._first_known_days = data.visits.first_known_day
        self._visit_counts = np.bincount(data.visits.user, minlength=len(data.users))
        self._offsets = compute_offsets(self._visit_counts)
        self._attribute_codes = {
            attribute.column: attribute.encode_values(data.users) for attribute in catalog.user_attributes
        }
        self._homes = find_homes(data.users)
        self.is_target = (self._rating_weights > 0) & (np.isfinite(data.visits.day) | (not data.is_dated))
        if data.is_dated:
            self._first_day, last_day = np.nanmin(self._first_known_days), np.nanmax(self._first_known_days)
            self._user_stride = last_day - self._first_day + 2 * (MAX_HORIZON_DAYS + 1)
            keys = self._compute_keys(data.visits.user, np.nan_to_num(self._first_known_days, nan=-np.inf))
            self._sorted_keys = np.minimum.accumulate(keys[::-1])[::-1].copy()
            span_days = float(np.diff(np.nanquantile(self._first_known_days, [0.02, 0.98]))[0])
            self._horizon_days = min(MAX_HORIZON_DAYS, MAX_HORIZON_FRACTION * span_days)

    def sample_examples(
        self, targets: np.ndarray, example_count: int, is_dated: bool, rng: np.random.Generator
    ) -> Examples:
        """Return up to `example_count` examples that cover the visit indices `targets` nearly uniformly."""
        chunks: list[Examples] = []
        for _ in range(-(-2 * example_count // max(len(targets), 1)) or 1):
            if sum(map(len, chunks)) < example_count or not chunks:
                chunks.append(self._create_examples(rng.permutation(targets)[: 4 * example_count], is_dated, rng))
        examples = concatenate_fields(chunks).select_rows(slice(example_count))
        return replace(examples, weight=(examples.weight * len(examples) / examples.weight.sum()).astype(np.float32))

    def create_queries(self, examples: Examples) -> Queries:
        """Return a query for each of `examples`, with the history that was known on its `query_day`."""
        users = self._visits.user[examples.target]
        starts = np.maximum(self._offsets[users], examples.history_end - MAX_HISTORY_LENGTH)
        query_rows, indices = expand_segments(
            np.column_stack([starts, examples.history_end]).ravel(), 2 * np.arange(len(users))
        )
        is_future = self._first_known_days[indices] > examples.query_day[query_rows]
        is_known = ~is_future & (indices != examples.target[query_rows])
        visits = replace(self._visits.take(indices), user=query_rows)
        history = History.from_visits(visits, self._rating_weights[indices] * is_known, examples.day)
        attribute_codes = {column: codes[users] for column, codes in self._attribute_codes.items()}
        return Queries(history, examples.day, examples.is_dated, attribute_codes, self._homes[users])

    def _create_examples(self, targets: np.ndarray, is_dated: bool, rng: np.random.Generator) -> Examples:
        users, example_count = self._visits.user[targets], len(targets)
        starts: np.ndarray = self._offsets[users]
        weights = self._visit_counts[users] ** -0.5
        if not self._data.is_dated:  # The history is all of the user's other visits.
            ends = np.where(rng.random(example_count) < COLD_START_RATE, starts, self._offsets[users + 1])
            days, query_days = np.full(example_count, self._data.today), np.full(example_count, np.inf)
            return Examples(targets, np.zeros(example_count, bool), days, query_days, ends, weights)

        booking_days = self._first_known_days[targets]
        if is_dated:
            days, has_long_lead = self._visits.day[targets], rng.random(example_count) < LONG_LEAD_FRACTION
            lead_days = min(MAX_LEAD_DAYS, self._horizon_days) * rng.random(example_count)
            query_days = np.where(has_long_lead, np.minimum(booking_days, days - lead_days), booking_days)
            days, weights = np.where(has_long_lead, np.floor(days), days), np.sqrt(weights)
        else:
            days = query_days = booking_days - self._horizon_days * rng.random(example_count) - 1e-3
            weights *= np.exp(np.clip((booking_days - self._data.today) / RECENCY_SCALE_DAYS, -5, 0))
        ends = self._sorted_keys.searchsorted(self._compute_keys(users, query_days), "right")
        ends = np.minimum(ends, targets) if is_dated else ends
        examples = Examples(targets, np.full(example_count, is_dated), days, query_days, ends, weights)
        return examples.select_rows(np.flatnonzero((ends > starts) | (rng.random(example_count) < EMPTY_HISTORY_RATE)))

    def _compute_keys(self, users: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return sort keys that order by `users`, and then by `days`."""
        return users * self._user_stride + np.maximum(days - self._first_day, -MAX_HORIZON_DAYS - 1)
