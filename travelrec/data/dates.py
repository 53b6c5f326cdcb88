"""Date arithmetic on epoch days: float64 days since 1970-01-01, with NaN for a missing date."""

import math
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec.arrow_tables import get_column, get_numbers

DAYS_PER_YEAR, SECONDS_PER_DAY = 365, 86400
ONE_DAY, ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
TIME_OF_DAY_BIN_COUNT = 12
MAX_OUTLIER_FRACTION = 0.02  # The maximum fraction of the dates that can be outliers. Only the latest dates qualify.
MIN_OUTLIER_GAP_DAYS = 14
_TIMESTAMP_TYPE, _EPOCH = pa.timestamp("s"), np.datetime64(0, "s")


def to_epoch_days(dates: pd.Series | pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert the ISO strings `dates` to epoch days."""
    text = pa.array(dates.array) if isinstance(dates, pd.Series) else dates
    if text.null_count == len(text):
        return np.full(len(text), np.nan)
    return (np.asarray(text.cast(_TIMESTAMP_TYPE)) - _EPOCH) / ONE_DAY


def compute_age(days: np.ndarray, reference_day: np.ndarray | float) -> np.ndarray:
    """Return `reference_day - days`, clipped at 0. Unlike an epoch day, an age is precise enough as a float32."""
    return np.maximum(reference_day - days, 0).astype(np.float32)


def to_epoch_day(value: date | str) -> float:
    return float(np.datetime64(value, "s").astype(np.int64) / SECONDS_PER_DAY)


def to_date(day: float) -> np.datetime64:
    return np.datetime64(math.floor(day), "D")


def to_epoch_months(days: np.ndarray) -> np.ndarray:
    """Convert `days` to months since January 1970, with 0 for NaN."""
    whole_days = np.floor(np.where(np.isfinite(days), days, 0)).astype(np.int64)
    return whole_days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)


def get_month_indices(days: np.ndarray) -> np.ndarray:
    """Return the month of each of `days`, from 0 for January, or -1 for NaN."""
    return np.where(np.isnan(days), -1, to_epoch_months(days) % 12)


def get_time_of_day_bins(days: np.ndarray) -> np.ndarray:
    """Return the zero-based time-of-day bin of each of `days`, or -1 if it has no time component."""
    return np.where(days % 1 > 0, np.nan_to_num(days % 1 * TIME_OF_DAY_BIN_COUNT).astype(int), -1)


def count_nights(rows: pd.DataFrame | pa.Table, start_days: np.ndarray | None = None) -> np.ndarray:
    """Return the nights of each of `rows`, from its dates or else its `duration`.

    `start_days` is the `start_date` column in epoch days. If it is None, the column is parsed.
    """
    if start_days is None:
        start_days = to_epoch_days(get_column(rows, "start_date"))
    nights = np.floor(to_epoch_days(get_column(rows, "end_date"))) - np.floor(start_days)
    return np.where(np.isnan(nights), get_numbers(rows, "duration"), nights)


def infer_reference_day(days: np.ndarray) -> float:
    """Return the earlier of the system date and the last of `days` that is not an outlier, or 0 if all are NaN.

    An outlier exceeds the 98th percentile by more than both `MIN_OUTLIER_GAP_DAYS` and the distance from the 90th to
    the 98th percentile.
    """
    finite_days = days[np.isfinite(days)]
    if not len(finite_days):
        return 0.0
    max_outlier_count = math.ceil(MAX_OUTLIER_FRACTION * len(finite_days))
    ranks = [max(0, len(finite_days) - 1 - offset) for offset in (5 * max_outlier_count, max_outlier_count)]
    lower_quantile, upper_quantile = np.partition(finite_days, ranks)[ranks]
    outlier_threshold = upper_quantile + max(upper_quantile - lower_quantile, MIN_OUTLIER_GAP_DAYS)
    last_day = finite_days[finite_days <= outlier_threshold].max()
    return min(float(last_day), to_epoch_day(date.today()))
