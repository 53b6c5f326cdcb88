"""Computes the terms that do not sum over visits: popularity, trends, seasons, user groups, home and returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from travelrec import tables
from travelrec.data.attributes import Attribute
from travelrec.data.counts import MAX_PERIODS, Timeline
from travelrec.data.dates import get_month_indices, get_time_of_day_bins
from travelrec.gazetteer.geometry import EARTH_RADIUS_KM
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking import seasonality
from travelrec.ranking.item_metadata import has_positions, has_trip_level, list_item_attributes
from travelrec.ranking.kernels import PRIOR_COUNT
from travelrec.ranking.queries import Queries
from travelrec.ranking.terms import Cause, Term
from travelrec.text import slugify

VISITOR_PSEUDOCOUNT = 0.3  # Pseudocount added to an item's visitor count before the logarithm.
HIGH_VISITOR_COUNT = 8
# If all items have similar popularity, a fold's counts and its targets are negatively correlated. An unbounded gate
# would learn a negative weight, and promote items without bookings.
MIN_VISITORS_GATE = 0.2
PROMINENCE_OFFSET = 1000  # The prominence of a small town, added before the logarithm.
REFERENCE_RATING_SCALE = 5  # Ratings are rescaled to this maximum.
TREND_DECAYS = (0.8, 0.96, 1.0)  # Decay factors per period, for a timeline of `MAX_PERIODS` periods.
GROUP_PSEUDOCOUNT = 5  # Added to a group's observed and expected bookings, to shrink its log lift toward zero.
MAX_GROUP_CELLS = 2_000_000  # Cell limit per user attribute. The smallest groups are dropped to fit.
HOME_DISTANCE_OFFSET_KM = 100
MIN_HOME_PROXIMITY = 0.3  # Also the proximity of an unknown position.


@dataclass(frozen=True)
class _Feature:
    """A term whose values for a query are the row of `table` that `find_rows` selects."""

    term: Term
    table: np.ndarray  # (rows, items)
    find_rows: Callable[[Queries], np.ndarray] | None = None  # None for a table of one row.


class ItemFeatures:
    """The item terms of one model and level. The home and return terms are computed, and the others are looked up."""

    def __init__(self, model: Model, level: Level) -> None:
        self._model, self._level, catalog = model, level, model.catalog
        self._item_trips = catalog.get_item_trips(level)
        self._destinations = catalog.destination_indices[self._item_trips]
        features = [*self._create_static_features(), *self._create_time_features(), *self._create_group_features()]
        self._row_finders = [feature.find_rows for feature in features]
        self._first_rows = np.cumsum([0, *(len(feature.table) for feature in features[:-1])])
        self._table = np.ascontiguousarray(np.vstack([feature.table for feature in features], dtype=np.float32))
        popularity = model.counts.get_item_counts(level).weighted_visitors
        self._table -= (self._table @ (popularity / popularity.sum()).astype(np.float32))[:, None]

        self._has_homes = model.counts.has_home_locations and has_positions(model)
        self._unit_vectors = catalog.unit_vectors[self._item_trips].astype(np.float32)
        self.terms = [feature.term for feature in features]
        self.terms += [Term("home", Cause.DISTANCE, 0.1, 0.01)] if self._has_homes else []
        self.terms += [Term("latest stop", Cause.RETURN, -0.3, -0.3), Term("visited", Cause.RETURN, 0.0)]

    def compute_values(self, queries: Queries, candidates: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
        """Return the queries × terms × candidates values for `queries`.

        `candidates` is queries × candidates item indices, or None for all items. `positions` is queries ×
        candidates: 1 + the history position of the latest visit to the candidate, or 0.
        """
        item_count, table_count = len(self._item_trips), len(self._first_rows)
        rows = np.zeros((len(queries), len(self.terms)), int)
        rows[:, :table_count] = self._first_rows
        for index, find_rows in enumerate(self._row_finders):
            if find_rows:
                rows[:, index] += find_rows(queries)
        if candidates is None:
            values = self._table.take(rows, axis=0)
        else:
            values = self._table.ravel().take(rows[:, :, None] * item_count + candidates[:, None])
        values[:, -2], values[:, -1] = (positions == 1) & self._model.supports_dated_queries, positions > 0
        if self._has_homes:
            unit_vectors = self._unit_vectors if candidates is None else self._unit_vectors.take(candidates, axis=0)
            cosines = (unit_vectors @ queries.home.astype(np.float32)[:, :, None])[:, :, 0]
            distances_km = np.sqrt(np.maximum(2 - 2 * cosines, 0)) * EARTH_RADIUS_KM
            values[:, -3] = np.fmax(
                np.log((2 * EARTH_RADIUS_KM + HOME_DISTANCE_OFFSET_KM) / (distances_km + HOME_DISTANCE_OFFSET_KM)),
                MIN_HOME_PROXIMITY,
            )
        return values

    def _create_static_features(self) -> Iterator[_Feature]:
        model, counts = self._model, self._model.counts.get_item_counts(self._level)

        def create_feature(name: str, values: np.ndarray, *weights: float, cause: Cause = Cause.POPULARITY) -> _Feature:
            return _Feature(Term(name, cause, *weights), values[None])

        is_dated = model.counts.timeline is not None
        yield create_feature(
            "visitors",
            np.log(counts.weighted_visitors + VISITOR_PSEUDOCOUNT),
            0.3 if is_dated else 0.6,
            1.0,
            MIN_VISITORS_GATE,
        )
        yield create_feature("many visitors", np.log1p(counts.weighted_visitors / HIGH_VISITOR_COUNT), 0.1, 0.0, 0.0)
        if has_trip_level(model, self._level):
            yield create_feature(
                "destination visitors", np.log1p(model.counts.destination.weighted_visitors)[self._destinations], 0.0
            )
            yield create_feature("rival trips", -np.log(np.bincount(self._destinations))[self._destinations], 0.1)
        if counts.ratings is not None and counts.rating_sum is not None:
            mean_rating = counts.rating_sum.sum() / max(counts.ratings.sum(), 1)
            rating_deviation = (counts.rating_sum - counts.ratings * mean_rating) / (counts.ratings + PRIOR_COUNT)
            yield create_feature(
                "ratings",
                REFERENCE_RATING_SCALE * rating_deviation / model.facts.rating_scale,
                0.2,
                0.01,
                cause=Cause.RATINGS,
            )
        if (
            has_positions(model)
            and tables.select_known_columns(model.trained_catalog.trips, ["fame"])["fame"].notna().any()
        ):
            log_prominence = np.log(model.catalog.trips["fame"] + PROMINENCE_OFFSET)
            yield create_feature(
                "fame", log_prominence.fillna(log_prominence.median()).to_numpy()[self._item_trips], 0.05, 0.15
            )

    def _create_time_features(self) -> Iterator[_Feature]:
        counts, catalog = self._model.counts, self._model.catalog
        if timeline := counts.timeline:
            for index, decay in enumerate(TREND_DECAYS):
                table = _compute_log_trends(timeline, decay)[:, self._destinations]
                term = Term(f"trend/{index}", Cause.POPULARITY, 0.15)
                yield _Feature(term, table, lambda queries: timeline.count_completed_periods(queries.day))
        if counts.by_month is not None:
            lifts = seasonality.compute_period_lifts(counts.by_month, catalog)
            lifts = np.hstack([lifts, seasonality.compute_window_lifts(counts.by_month)])
            yield _Feature(Term("season", Cause.SEASON, 0.5, 0.5), lifts[self._destinations].T, _find_season_rows)
        if counts.by_time_of_day is not None:
            lifts = np.pad(seasonality.compute_period_lifts(counts.by_time_of_day, catalog), [(0, 0), (1, 0)])
            term = Term("time of day", Cause.SEASON, 0.5, 0.5)
            yield _Feature(
                term,
                lifts[self._destinations].T,
                lambda queries: (get_time_of_day_bins(queries.day) + 1) * queries.has_time,
            )

    def _create_group_features(self) -> Iterator[_Feature]:
        """Yield the features of each user attribute. Row 0 of each table is zero, for users without a value."""
        model, max_row_count = self._model, max(1, MAX_GROUP_CELLS // len(self._item_trips))

        def create_feature(term: Term, attribute: Attribute, groups: np.ndarray, table: np.ndarray) -> _Feature:
            row_by_code = np.zeros(len(attribute.labels) + 1, int)
            row_by_code[groups] = np.arange(1, len(groups) + 1)
            return _Feature(term, np.pad(table, [(1, 0), (0, 0)]), partial(_find_group_rows, attribute, row_by_code))

        for attribute in model.catalog.user_attributes:
            tables_by_facet = model.counts.by_attribute[attribute.column]
            groups = np.argsort(-tables_by_facet["destination"].total, kind="stable")[:max_row_count]
            log_lifts = np.zeros((len(groups), len(self._item_trips)), np.float32)
            for facet_name in tables_by_facet if has_trip_level(model, self._level) else ["destination"]:
                table, codes = tables_by_facet[facet_name], model.catalog.facets[facet_name].codes[self._item_trips]
                shares = table.weight.sum(axis=0) / max(table.total_weight.sum(), 1e-9)
                expected_weights = np.outer(table.total_weight[groups], shares) + GROUP_PSEUDOCOUNT
                log_lifts += np.log((table.weight[groups].toarray() + GROUP_PSEUDOCOUNT) / expected_weights)[
                    :, codes
                ] * (codes >= 0)
            yield create_feature(
                Term(f"group/{attribute.column}", Cause.GROUP, 0.4, 0.02), attribute, groups, log_lifts
            )

            for item_attribute, item_codes in list_shared_attributes(model, self._level, attribute):
                codes = model.catalog.facets[item_attribute.column].codes[self._item_trips]
                term = Term(f"own/{attribute.column}/{item_attribute.column}", Cause.GROUP, 0.1)
                yield create_feature(term, attribute, groups, (item_codes[groups, None] == codes) & (codes >= 0))


def list_shared_attributes(model: Model, level: Level, user_attribute: Attribute) -> list[tuple[Attribute, np.ndarray]]:
    """Return the item attributes that share at least two values with `user_attribute`.

    Each item attribute is paired with an array that maps `user_attribute` codes to item attribute codes, or to -1.
    """
    shared_attributes = []
    for attribute in list_item_attributes(model, level):
        if not (attribute.edges or attribute.separator or user_attribute.edges):
            codes = np.array([attribute.code_by_slug.get(slugify(label), -1) for label in user_attribute.labels])
            if (codes >= 0).sum() > 1:
                shared_attributes.append((attribute, codes))
    return shared_attributes


def _find_group_rows(attribute: Attribute, row_by_code: np.ndarray, queries: Queries) -> np.ndarray:
    return row_by_code[queries.attribute_codes[attribute.column]]


def _find_season_rows(queries: Queries) -> np.ndarray:
    """Return the season table's row per query: the target month if dated, else 12 + the first upcoming month."""
    return np.where(
        queries.is_dated, get_month_indices(queries.day), 12 + seasonality.find_window_start_months(queries.day)
    )


def _compute_log_trends(timeline: Timeline, decay: float) -> np.ndarray:
    """Return (periods + 1) × destinations. Row p is log(1 + the visits before period p, discounted by `decay`)."""
    period_count = timeline.visits.shape[1]
    lags = np.arange(period_count + 1)[:, None] - 1 - np.arange(period_count)
    weights = np.where(lags >= 0, decay ** (np.abs(lags) * MAX_PERIODS / period_count), 0).astype(np.float32)
    return np.log(1 + weights @ timeline.visits.T)
