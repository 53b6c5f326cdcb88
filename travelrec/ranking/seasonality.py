"""Computes each destination's seasonal lift, by month of the year or by time of day.

With u = (all bookings in the period + 1) / (all bookings + 3):

    log lift = log((the destination's bookings in the period / u + 20 × prior) / (all its bookings + 20))
"""

import numpy as np

from travelrec.data.catalog import Catalog
from travelrec.data.dates import get_month_indices

SEASON_WINDOW_MONTHS = 6
MID_MONTH_DAYS = 15
PRIOR_BOOKINGS = 20
ADJACENT_PERIOD_WEIGHT = 0.5


def find_window_start_months(days: np.ndarray) -> np.ndarray:
    """Return for each of `days` the 0-based month that starts the window of `SEASON_WINDOW_MONTHS` months."""
    return get_month_indices(days + MID_MONTH_DAYS)


def sum_month_windows(by_month: np.ndarray) -> np.ndarray:
    """Return destinations × 12: the sums of `by_month` over the `SEASON_WINDOW_MONTHS` months from each month."""
    return np.sum([np.roll(by_month, -shift, axis=1) for shift in range(SEASON_WINDOW_MONTHS)], axis=0)


def compute_window_lifts(by_month: np.ndarray) -> np.ndarray:
    """Return the destinations × 12 log lifts of the windows that `sum_month_windows` computes from `by_month`."""
    return _compute_log_lifts(sum_month_windows(by_month), by_month.sum(axis=1, keepdims=True), 1)


def compute_period_lifts(bookings: np.ndarray, catalog: Catalog) -> np.ndarray:
    """Return the log lifts of `bookings`, which is destinations × the periods of a cycle.

    A destination's prior is the variance-weighted mean ratio of the groups that share one of its attribute values.
    """
    smoothed_bookings = bookings + ADJACENT_PERIOD_WEIGHT * (
        np.roll(bookings, 1, axis=1) + np.roll(bookings, -1, axis=1)
    )
    totals, destinations = bookings.sum(axis=1, keepdims=True), catalog.destinations
    deviation, total_weight = np.zeros_like(smoothed_bookings), np.full((len(destinations), 1), 1e-6)
    for attribute in (*catalog.attributes, *catalog.tags):
        if attribute.node_type == "destination":
            memberships = attribute.encode_multi_hot(destinations)
            ratio = (memberships.T @ _deseasonalize_bookings(smoothed_bookings, totals) + PRIOR_BOOKINGS) / (
                memberships.T @ totals + PRIOR_BOOKINGS
            )
            weight = ratio.var(axis=1, keepdims=True)
            deviation += memberships @ (weight * (ratio - 1))
            total_weight += memberships @ weight
    return _compute_log_lifts(smoothed_bookings, totals, 1 + deviation / total_weight)


def _deseasonalize_bookings(bookings: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Divide `bookings` by each period's smoothed share of the sum of `totals`."""
    return bookings / ((bookings.sum(axis=0) + 1) / (totals.sum() + 3))


def _compute_log_lifts(bookings: np.ndarray, totals: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    return np.log((_deseasonalize_bookings(bookings, totals) + PRIOR_BOOKINGS * prior) / (totals + PRIOR_BOOKINGS))
