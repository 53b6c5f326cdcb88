"""Selection of the trip to display for each recommended destination."""

import numpy as np

from travelrec.arrays import expand_segments, find_segment_argmax
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.item_features import VISITOR_PSEUDOCOUNT
from travelrec.ranking.kernel_set import PRIOR_VISITS
from travelrec.ranking.kernels import MIN_VALUE_SHARE, TRIP_WEIGHT_PSEUDOCOUNT
from travelrec.ranking.scorer import Stages
from travelrec.serving.filtering.eligibility import Eligibility
from travelrec.serving.filtering.reachability import OverlandReachability

COMPONENT_AFFINITY_WEIGHT, PRICE_WEIGHT, LIGHTGCN_WEIGHT = 2.0, 2.0, 0.3
# Each penalty exceeds the next, and `_UNCERTAIN_TRANSPORT_PENALTY` exceeds any difference in score.
_FILTERED_PENALTY, _UNREACHABLE_PENALTY, _UNCERTAIN_TRANSPORT_PENALTY = 1e6, 1e4, 1e2


class TripSelector:
    """Selects, among a destination's trips that are eligible for the user, the trip that maximizes

    log(visitors + 0.3) + 2 Σ log(1 + s / (q + 0.01)) - 2 |log price - the user's mean log price| + 0.3 cosine / τ

    The sum is over accommodation and transport. s is the fraction of the user's visits that have the trip's value, and
    q is that fraction for all users.
    """

    def __init__(self, stages: Stages, reachability: OverlandReachability) -> None:
        self._lightgcn, self._reachability, self._catalog = stages.lightgcn, reachability, stages.model.catalog
        visitor_counts = stages.model.counts.trip.weighted_visitors
        self._log_visitors = np.log(visitor_counts + VISITOR_PSEUDOCOUNT)
        self._log_prices = np.log1p(self._catalog.trips["price_level"].to_numpy())
        self._components = []  # Per component: each trip's value code and 1 / (q + 0.01), or 0 for a missing value.
        smoothed_counts = visitor_counts + TRIP_WEIGHT_PSEUDOCOUNT
        for codes in (self._catalog.facets[component].codes + 1 for component in ("accommodation", "transport")):
            fractions = np.bincount(codes, smoothed_counts) / smoothed_counts.sum()
            self._components.append((codes, (codes > 0) / (fractions[codes] + MIN_VALUE_SHARE)))

    def select_trips(
        self, users: UserBatch, rows: np.ndarray, destinations: np.ndarray, eligibility: Eligibility
    ) -> np.ndarray:
        """Return a trip index for each pair of `rows` of `users` and `destinations`."""
        pairs, positions = expand_segments(self._catalog.destination_trip_matrix.indptr, destinations)
        trips, user_rows = self._catalog.destination_trip_matrix.indices[positions], rows[pairs]
        scores = self._score_trips(users, user_rows, trips)
        is_uncertain = self._reachability.is_overland[trips] & (users.home_country == "")[user_rows]
        scores -= _UNCERTAIN_TRANSPORT_PENALTY * (is_uncertain | (self._catalog.facets["transport"].codes[trips] < 0))
        scores -= _FILTERED_PENALTY * ~eligibility.is_bookable(user_rows, trips)
        scores -= _UNREACHABLE_PENALTY * ~self._reachability.is_reachable(users, user_rows, trips)
        return trips[find_segment_argmax(pairs, scores, len(rows))]

    def _score_trips(self, users: UserBatch, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Evaluate the formula in the class docstring for each pair of `rows` of `users` and `trips`."""
        is_positive = users.rating_weights > 0
        visit_users, visit_trips = users.visits.user[is_positive].astype(np.int64), users.visits.trip[is_positive]
        inverse_lengths = 1 / (np.bincount(visit_users, minlength=len(users)) + PRIOR_VISITS)
        queries, directions = self._lightgcn.compute_queries(users), self._lightgcn.trip_directions
        cosines = np.vecdot(queries.take(rows, axis=0), directions.take(trips, axis=0))
        scores = (self._log_visitors[trips] + LIGHTGCN_WEIGHT * cosines).astype(float)
        for codes, inverse_fractions in self._components:
            visit_keys = np.sort(visit_users * (len(codes) + 1) + codes[visit_trips])
            keys = rows * (len(codes) + 1) + codes[trips]
            match_counts = visit_keys.searchsorted(keys, "right") - visit_keys.searchsorted(keys)
            lifts = match_counts * inverse_lengths[rows] * inverse_fractions[trips]
            scores += COMPONENT_AFFINITY_WEIGHT * np.log(1 + lifts)
        log_prices = self._log_prices[visit_trips]
        log_price_sums, price_counts = (
            np.bincount(visit_users, values, len(users)) for values in (np.fmax(log_prices, 0), log_prices >= 0)
        )
        mean_log_prices = log_price_sums / np.where(price_counts > 0, price_counts, np.nan)
        return scores - PRICE_WEIGHT * np.fmax(np.abs(self._log_prices[trips] - mean_log_prices[rows]), 0)
