"""The aggregate visit statistics that the ranker uses: popularity, co-visits, transitions and seasonality.

The statistics contain no per-user data.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from travelrec.arrays import build_incidence_matrix, compute_time_decay, encode_one_hot, get_row_indices, pad_rows
from travelrec.data.catalog import Catalog
from travelrec.data.cooccurrence import MAX_ROW_ENTRIES, CooccurrenceMatrix, binarize_matrix, compute_cooccurrence
from travelrec.data.dataset import Dataset
from travelrec.data.dates import (
    DAYS_PER_YEAR,
    TIME_OF_DAY_BIN_COUNT,
    compute_age,
    get_month_indices,
    get_time_of_day_bins,
)
from travelrec.options import Level

HALF_LIFE_DAYS = 365  # The half-life of a visit's weight.
MIN_TIME_DECAY = 0.2
MAX_CROSSED_FACET_SIZE = 60  # A larger facet, except the destination, is not crossed with the user attributes.
MAX_JOURNEY_LAG = 3  # The maximum distance, in visits, between the two visits of a same-journey pair.
MAX_DENSE_ITEMS = 1200  # Up to this catalog size, every item is a candidate and the kernels are precomputed.
MAX_NEIGHBORS = 128  # The maximum entries per row of an item-item matrix, for dated data above `MAX_DENSE_ITEMS`.
MIN_TRIPS_PER_DESTINATION = 1.05  # At or below this ratio, the destination ranker also ranks trips.
MIN_PERIODS, MAX_PERIODS = 12, 96
_MAX_TIMELINE_CELLS = 500_000
_MIN_VISIT_WEIGHT = 1e-20  # Nonzero, so that a sparse product keeps a low-rated visit, which still counts as a visit.


@dataclass(frozen=True)
class ItemCounts:
    """Statistics per destination or per trip, each of shape (items,). An unavailable or unused statistic is None."""

    visitors: np.ndarray
    weighted_visitors: np.ndarray  # The sum of the visitors' rating weights.
    last_year_visitors: np.ndarray | None = None  # The number of first visits in the last year.
    ratings: np.ndarray | None = None  # The number of ratings.
    rating_sum: np.ndarray | None = None
    returns: np.ndarray | None = None  # The number of repeat visits.
    co_visits: CooccurrenceMatrix | None = None  # Shape (items, items).

    @cached_property
    def mean_log_weighted_visitors(self) -> float:
        """The mean of log(1 + `weighted_visitors`), weighted by `weighted_visitors`."""
        return float(np.average(np.log1p(self.weighted_visitors), weights=self.weighted_visitors))

    def pad_items(self, item_count: int) -> ItemCounts:
        """Return these statistics zero-padded to `item_count` items."""
        vectors = {
            name: pad_rows(value, item_count) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return ItemCounts(**vectors, co_visits=self.co_visits and self.co_visits.pad_to_shape(item_count, item_count))


@dataclass(frozen=True)
class Timeline:
    """A histogram of first visits by booking period. The first period also includes all earlier visits."""

    visits: np.ndarray  # Shape (destinations, periods).
    end_day: float
    period_days: float

    def count_completed_periods(self, days: np.ndarray) -> np.ndarray:
        """Return the number of periods that end on or before each of `days`."""
        period_count = self.visits.shape[1]
        return (period_count - np.ceil((self.end_day - days) / self.period_days)).clip(0, period_count).astype(int)


@dataclass(frozen=True)
class Counts:
    """All aggregate statistics of a model's training visits."""

    degree: np.ndarray  # The degree of each trip in the LightGCN graph, shape (trips,).
    destination: ItemCounts
    trip: ItemCounts
    transitions: CooccurrenceMatrix | None = None  # Pairs of consecutive visits, shape (destinations, destinations).
    by_month: np.ndarray | None = None  # Shape (destinations, 12).
    # Keyed by user attribute column, then by facet name. Each matrix has shape (attribute values, facet values).
    by_attribute: dict[str, dict[str, CooccurrenceMatrix]] = field(default_factory=dict)
    has_home_locations: bool = False
    # Pairs of visits at most `MAX_JOURNEY_LAG` apart, in either order. Shape (destinations, destinations).
    same_journey: CooccurrenceMatrix | None = None
    timeline: Timeline | None = None
    # Shape (destinations, `TIME_OF_DAY_BIN_COUNT`). None unless most visits have a time of day.
    by_time_of_day: np.ndarray | None = None

    def get_item_counts(self, level: Level) -> ItemCounts:
        return self.destination if level == "destination" else self.trip

    def pad_to_catalog(self, catalog: Catalog) -> Counts:
        """Return these counts zero-padded for the trips and destinations added to `catalog` after training."""
        destination_count, trip_count = catalog.facets["destination"].size, len(catalog.trips)
        by_attribute = {
            column: {
                facet_name: matrix.pad_to_shape(len(matrix.total), catalog.facets[facet_name].size)
                for facet_name, matrix in matrix_by_facet.items()
            }
            for column, matrix_by_facet in self.by_attribute.items()
        }
        return Counts(
            pad_rows(self.degree, trip_count),
            self.destination.pad_items(destination_count),
            self.trip.pad_items(trip_count),
            self.transitions and self.transitions.pad_to_shape(destination_count, destination_count),
            None if self.by_month is None else pad_rows(self.by_month, destination_count),
            by_attribute,
            self.has_home_locations,
            self.same_journey and self.same_journey.pad_to_shape(destination_count, destination_count),
            self.timeline and replace(self.timeline, visits=pad_rows(self.timeline.visits, destination_count)),
            None if self.by_time_of_day is None else pad_rows(self.by_time_of_day, destination_count),
        )


def compute_counts(dataset: Dataset, catalog: Catalog, for_ranker: bool) -> Counts:
    """Aggregate the visits of `dataset` over `catalog`.

    If `for_ranker` is False, compute only the statistics that plain LightGCN lists and their reasons need.
    """
    counter = _VisitCounter(dataset, catalog)
    degree = counter.build_visit_matrix("trip", counter.rating_weights > 0).sum(axis=0)
    if not for_ranker:
        return Counts(degree, counter.count_visitors("destination"), counter.count_visitors("trip"))
    has_trip_ranker = len(catalog.trips) > MIN_TRIPS_PER_DESTINATION * catalog.facets["destination"].size
    return Counts(
        degree,
        counter.compute_item_counts("destination", with_co_visits=True),
        counter.compute_item_counts("trip", with_co_visits=has_trip_ranker),
        counter.count_transitions() if dataset.is_dated else None,
        counter.count_by_bin(get_month_indices(dataset.visits.day), 12) if dataset.is_dated else None,
        counter.count_by_attribute(),
        has_home_locations="home_latitude" in dataset.users,
        same_journey=counter.count_same_journey_pairs() if dataset.is_dated else None,
        timeline=counter.build_timeline() if dataset.is_dated else None,
        by_time_of_day=counter.count_by_bin(get_time_of_day_bins(dataset.visits.day), TIME_OF_DAY_BIN_COUNT)
        if dataset.has_time_of_day
        else None,
    )


class _VisitCounter:
    """Computes the fields of `Counts` from one set of visit weights."""

    def __init__(self, dataset: Dataset, catalog: Catalog) -> None:
        self._dataset, self._catalog, self._visits = dataset, catalog, dataset.visits
        self._today, self._rating_scale = dataset.today, dataset.rating_scale
        self._destination_count = catalog.facets["destination"].size
        self._ages = compute_age(self._visits.day, self._today)
        self.rating_weights = self._visits.compute_rating_weights(self._rating_scale)
        time_decay = compute_time_decay(self._ages, HALF_LIFE_DAYS, MIN_TIME_DECAY)
        self._visit_weights = np.maximum(self.rating_weights * time_decay, _MIN_VISIT_WEIGHT)

    def build_visit_matrix(self, facet_name: str, weights: np.ndarray | None = None) -> sparse.csr_array:
        """Return the maximum of the visits' `weights` (default 1) by user and value of the facet `facet_name`."""
        facet = self._catalog.facets[facet_name]
        shape = (len(self._dataset.users), facet.size)
        return build_incidence_matrix(self._visits.user, facet.codes[self._visits.trip], shape, weights)

    def count_visitors(self, level: Level) -> ItemCounts:
        """Return only the unweighted and weighted visitor counts of the items of `level`."""
        return ItemCounts(
            self.build_visit_matrix(level).sum(axis=0), self.build_visit_matrix(level, self.rating_weights).sum(axis=0)
        )

    def compute_item_counts(self, level: Level, with_co_visits: bool) -> ItemCounts:
        facet, visits = self._catalog.facets[level], self._visits
        items = facet.codes[visits.trip]
        last_year_counts = rating_counts = rating_sums = None
        if self._dataset.is_dated:  # First visits predict an item's future visitors better than repeat visits do.
            is_first_visit = visits.is_first_visit(items) & np.isfinite(visits.day)
            is_recent_first_visit = is_first_visit & (self._ages < DAYS_PER_YEAR) & (visits.day <= self._today)
            last_year_counts = self.build_visit_matrix(level, is_recent_first_visit).sum(axis=0)
        if self._dataset.has_ratings:
            is_rated = visits.rating <= self._rating_scale
            rating_counts = np.bincount(items[is_rated], minlength=facet.size).astype(np.float32)
            rating_sums = np.bincount(items[is_rated], visits.rating[is_rated], facet.size)
        visitor_counts = self.count_visitors(level)
        return replace(
            visitor_counts,
            last_year_visitors=last_year_counts,
            ratings=rating_counts,
            rating_sum=rating_sums,
            returns=np.bincount(items, minlength=facet.size).astype(np.float32) - visitor_counts.visitors,
            co_visits=self._count_co_visits(level) if with_co_visits else None,
        )

    def count_transitions(self) -> CooccurrenceMatrix:
        """Count each user's pairs of consecutive dated visits to different destinations."""
        visits = self._visits
        destinations = self._catalog.destination_indices[visits.trip]
        is_transition = (
            (visits.user[1:] == visits.user[:-1])
            & (destinations[1:] != destinations[:-1])
            & np.isfinite(visits.day[:-1])
        )
        source_rows = np.flatnonzero(is_transition)
        target_rows = source_rows + 1
        transition_indices, shape = np.arange(len(source_rows)), (len(source_rows), self._destination_count)
        return self._compute_item_cooccurrence(
            build_incidence_matrix(transition_indices, destinations[source_rows], shape),
            build_incidence_matrix(
                transition_indices, destinations[target_rows], shape, self._visit_weights[target_rows]
            ),
        )

    def count_same_journey_pairs(self) -> CooccurrenceMatrix:
        """Count each user's pairs of visits at most `MAX_JOURNEY_LAG` apart, in both directions.

        A pair's weight is scaled by 1 / lag / (1 + time gap / median time gap of consecutive visits).
        """
        visits = self._visits
        destinations = self._catalog.destination_indices[visits.trip]
        sources, targets, weights, median_gap = [], [], [], 1.0
        for lag in range(1, MAX_JOURNEY_LAG + 1):
            gaps = compute_age(visits.day[:-lag], visits.day[lag:])
            rows = np.flatnonzero((visits.user[lag:] == visits.user[:-lag]) & np.isfinite(gaps))
            if lag == 1 and len(rows):
                median_gap = max(float(np.median(gaps[rows])), 1e-2)
            pair_weights = self._visit_weights[rows + lag] / lag / (1 + gaps[rows] / median_gap)
            sources += [destinations[rows], destinations[rows + lag]]
            targets += [destinations[rows + lag], destinations[rows]]
            weights += [np.maximum(pair_weights, _MIN_VISIT_WEIGHT)] * 2
        source_matrix, target_matrix = (
            encode_one_hot(np.concatenate(chunks), self._destination_count) for chunks in (sources, targets)
        )
        target_matrix.data *= np.concatenate(weights)
        return self._compute_item_cooccurrence(source_matrix, target_matrix)

    def build_timeline(self) -> Timeline:
        visits = self._visits
        destinations = self._catalog.destination_indices[visits.trip]
        period_count = np.clip(_MAX_TIMELINE_CELLS // self._destination_count, MIN_PERIODS, MAX_PERIODS)
        first_visit_rows = np.flatnonzero(np.isfinite(visits.day) & visits.is_first_visit(destinations))
        days = visits.first_known_day[first_visit_rows]
        span_days = max(self._today - float(np.quantile(days, 0.02)), 1) if len(days) else 1
        histogram = np.zeros((self._destination_count, period_count), np.float32)
        timeline = Timeline(histogram, self._today, span_days / int(period_count))
        periods = np.minimum(timeline.count_completed_periods(days), period_count - 1)
        np.add.at(timeline.visits, (destinations[first_visit_rows], periods), self.rating_weights[first_visit_rows])
        return timeline

    def count_by_bin(self, bins: np.ndarray, bin_count: int) -> np.ndarray:
        """Return the visit counts, shape (destinations, `bin_count`). `bins` has the bin of each visit, or -1."""
        destinations = self._catalog.destination_indices[self._visits.trip]
        flat_indices = (destinations * bin_count + bins)[bins >= 0]
        counts = np.bincount(flat_indices, minlength=self._destination_count * bin_count)
        return counts.astype(np.float32).reshape(self._destination_count, bin_count)

    def count_by_attribute(self) -> dict[str, dict[str, CooccurrenceMatrix]]:
        """Return the co-occurrences of user attribute values and visited facet values, by column and facet name."""
        users, attributes = self._dataset.users, self._catalog.user_attributes
        visit_matrices = {
            facet_name: self.build_visit_matrix(facet_name, self._visit_weights)
            for facet_name in _list_crossed_facets(self._catalog)
            if attributes
        }
        has_visits = np.bincount(self._visits.user, minlength=len(users)) > 0
        matrices_by_column = {}
        for attribute in attributes:
            codes = np.where(has_visits, attribute.encode_values(users), -1)
            attribute_matrix = encode_one_hot(codes, len(attribute.labels))
            matrices_by_column[attribute.column] = {
                facet_name: compute_cooccurrence(attribute_matrix, visit_matrix)
                for facet_name, visit_matrix in visit_matrices.items()
            }
        return matrices_by_column

    def _count_co_visits(self, level: Level) -> CooccurrenceMatrix:
        """Count the users who visited both of two items of `level`.

        A user's weight is scaled by 1 / √(their item count), because a long history is weak evidence for each pair.
        """
        weights = self.build_visit_matrix(level, self._visit_weights)
        weights.data *= np.diff(weights.indptr)[get_row_indices(weights)] ** -0.5
        return self._compute_item_cooccurrence(binarize_matrix(weights), weights)

    def _compute_item_cooccurrence(self, keys: sparse.csr_array, weights: sparse.csr_array) -> CooccurrenceMatrix:
        """Return the item-item co-occurrences of `keys` and `weights`, without the diagonal.

        In an undated dataset, co-visits are the only item-item statistic, so rows are not pruned to `MAX_NEIGHBORS`.
        """
        is_pruned = self._dataset.is_dated and keys.shape[1] > MAX_DENSE_ITEMS
        return compute_cooccurrence(
            keys, weights, without_diagonal=True, max_row_entries=MAX_NEIGHBORS if is_pruned else MAX_ROW_ENTRIES
        )


def _list_crossed_facets(catalog: Catalog) -> list[str]:
    """Return the names of the facets of `catalog` whose visits are counted per user attribute value."""
    sizes = {name: facet.size for name, facet in catalog.facets.items()}
    optional_names = ("accommodation", "transport", "price_level")
    return ["destination", *(name for name in optional_names if 1 < sizes.get(name, 0) <= MAX_CROSSED_FACET_SIZE)]
