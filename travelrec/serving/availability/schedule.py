"""Matching of the available departures to each user's departure window and existing bookings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from travelrec.arrays import expand_segments, find_segment_argmax
from travelrec.ranking.batch import UserBatch
from travelrec.serving.availability.departures import NO_DEPARTURE, Departures

_MAX_PAIRS_PER_CHUNK = 2**21  # Pairs of a recommendation and a departure of its trip.
_WINDOW_CACHE_SIZE = 16
_DAY_PENALTY = 1e7  # The penalty per day from the preferred day, larger than any price difference.


@dataclass(frozen=True)
class DepartureWindows:
    """Each user's inclusive range of start days and preferred start day, of shape (users,). NaN is no constraint."""

    first_days: np.ndarray
    last_days: np.ndarray
    preferred_days: np.ndarray


class WindowDepartures:
    """The available departures that start within one window, with a preference score for each."""

    def __init__(
        self, departures: Departures, available_indices: np.ndarray, window: tuple[float, ...], trip_count: int
    ) -> None:
        """Filter `available_indices` by `window`, one entry of `DepartureWindows` with -inf instead of NaN."""
        (first_day, last_day, preferred_day), start_days = window, departures.start_days[available_indices]
        self._departures, self._trip_count = departures, trip_count
        self.indices = available_indices[~(start_days < first_day) & ~((start_days > last_day) & np.isfinite(last_day))]
        start_days = departures.start_days[self.indices].astype(float)
        day_distances = np.nan_to_num(np.abs(start_days - preferred_day)) if np.isfinite(preferred_day) else 0
        prices = np.nan_to_num(departures.per_person_prices[self.indices].astype(float), nan=_DAY_PENALTY / 2)
        self.scores = -_DAY_PENALTY * day_distances - prices - np.nan_to_num(start_days) / _DAY_PENALTY
        best_positions = find_segment_argmax(departures.trip_indices[self.indices], self.scores, trip_count)
        self.best_by_trip = np.append(self.indices, NO_DEPARTURE)[best_positions]

    @cached_property
    def trip_offsets(self) -> np.ndarray:
        """The offset of each trip's departures in `indices`, of shape (trips + 1,)."""
        return np.searchsorted(self._departures.trip_indices[self.indices], np.arange(self._trip_count + 1))

    @cached_property
    def trip_date_bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trips that have a departure, with the earliest end day and latest start day of each. NaN if undated."""
        trips = np.flatnonzero(self.best_by_trip != NO_DEPARTURE)
        end_days, start_days = self._departures.end_days[self.indices], self._departures.start_days[self.indices]
        offsets = self.trip_offsets[trips]
        return trips, np.minimum.reduceat(end_days, offsets), np.maximum.reduceat(start_days, offsets)


class Inventory:
    """The trips and departures that pass a request's user-independent rules."""

    def __init__(self, departures: Departures, trip_mask: np.ndarray, departure_mask: np.ndarray) -> None:
        self.departures, self.trip_mask = departures, trip_mask
        available_indices = np.flatnonzero(departure_mask)
        self.is_listed = departures.build_trip_mask(slice(None), len(trip_mask))
        self.first_start_day = np.fmin.reduce(departures.start_days[available_indices], initial=np.inf)
        self.get_window_departures = lru_cache(_WINDOW_CACHE_SIZE)(
            partial(WindowDepartures, departures, available_indices, trip_count=len(trip_mask))
        )


class Schedule:
    """Matches the departures of `inventory` to `users`, within their `windows` and outside their booked dates."""

    def __init__(self, inventory: Inventory, users: UserBatch, windows: DepartureWindows) -> None:
        self._inventory, self._departures, self._users = inventory, inventory.departures, users
        bounds = np.c_[windows.first_days, windows.last_days, windows.preferred_days]
        unique_bounds, self._window_codes = np.unique(
            np.nan_to_num(bounds, nan=-np.inf, neginf=-np.inf), axis=0, return_inverse=True
        )
        self._windows = [inventory.get_window_departures(tuple(window)) for window in unique_bounds.tolist()]

    def build_bookable_mask(self) -> np.ndarray:
        """Return a mask that is False for a listed trip without a matching departure.

        The mask's shape is (users, trips), or (1, trips) if all users share one row.
        """
        is_listed = self._inventory.is_listed
        window_masks = np.array([~is_listed | (window.best_by_trip != NO_DEPARTURE) for window in self._windows])
        interval_users, start_days, end_days = self._booked_intervals
        if len(window_masks) == 1 and not len(interval_users):
            return window_masks
        is_bookable = window_masks[self._window_codes]
        first_booked_days, last_booked_days = np.full(len(self._users), np.inf), np.full(len(self._users), -np.inf)
        np.minimum.at(first_booked_days, interval_users, start_days)
        np.maximum.at(last_booked_days, interval_users, end_days)
        for window, _, rows in self._group_rows_by_window(np.unique(interval_users)):
            # A trip needs the exact check only if all its departures overlap the range of the user's booked days.
            trips, earliest_end_days, latest_start_days = window.trip_date_bounds
            row_positions, trip_positions = np.nonzero(
                (earliest_end_days >= first_booked_days[rows, None])
                & (latest_start_days <= last_booked_days[rows, None])
            )
            pair_rows, pair_trips = rows[row_positions], trips[trip_positions]
            is_bookable[pair_rows, pair_trips] = (
                self._select_window_departures(window, pair_rows, pair_trips) != NO_DEPARTURE
            )
        return is_bookable

    def select_departures(self, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Return a departure index, or `NO_DEPARTURE`, for each pair of user `rows` and `trips`.

        Departures are ordered by distance from the preferred day, then by price, then by start day.
        """
        departures = np.full(len(rows), NO_DEPARTURE)
        for window, positions, window_rows in self._group_rows_by_window(rows):
            departures[positions] = self._select_window_departures(window, window_rows, trips[positions])
        return departures

    def _group_rows_by_window(self, rows: np.ndarray) -> Iterator[tuple[WindowDepartures, np.ndarray, np.ndarray]]:
        """Yield each distinct window of the user `rows`, with the matching indices into `rows` and their values."""
        for code in np.unique(self._window_codes[rows]):
            positions = np.flatnonzero(self._window_codes[rows] == code)
            yield self._windows[code], positions, rows[positions]

    def _select_window_departures(self, window: WindowDepartures, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Return the best departure in `window` without a date conflict, for each pair of user `rows` and `trips`."""
        departures = window.best_by_trip[trips]
        conflicts = np.flatnonzero((departures != NO_DEPARTURE) & self._has_conflict(rows, departures))
        if not len(conflicts):
            return departures
        chunk_count = 1 + np.diff(window.trip_offsets)[trips[conflicts]].sum() // _MAX_PAIRS_PER_CHUNK
        for chunk in np.array_split(conflicts, chunk_count):
            pairs, positions = expand_segments(window.trip_offsets, trips[chunk])
            is_valid = ~self._has_conflict(rows[chunk][pairs], window.indices[positions])
            best_positions = find_segment_argmax(pairs[is_valid], window.scores[positions[is_valid]], len(chunk))
            departures[chunk] = np.append(window.indices[positions[is_valid]], NO_DEPARTURE)[best_positions]
        return departures

    @cached_property
    def _booked_intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The user row, start day and end day of each visit that could overlap a departure, sorted by user row."""
        visit_tables = (self._users.visits, self._users.future_visits)
        rows, days, night_counts = (
            np.concatenate([getattr(visits, name) for visits in visit_tables]) for name in ("user", "day", "nights")
        )
        start_days = np.floor(days)
        end_days = start_days + np.nan_to_num(night_counts)
        indices = np.flatnonzero(end_days >= self._inventory.first_start_day)
        indices = indices[np.argsort(rows[indices], kind="stable")]
        return rows[indices], start_days[indices], end_days[indices]

    def _has_conflict(self, rows: np.ndarray, departures: np.ndarray) -> np.ndarray:
        """Return, for each pair of user `rows` and `departures`, whether the departure overlaps a booked interval."""
        interval_users, start_days, end_days = self._booked_intervals
        pairs, intervals = expand_segments(np.searchsorted(interval_users, np.arange(len(self._users) + 1)), rows)
        pair_departures = departures[pairs]
        is_overlapping = (self._departures.start_days[pair_departures] <= end_days[intervals]) & (
            self._departures.end_days[pair_departures] >= start_days[intervals]
        )
        return np.bincount(pairs, is_overlapping, len(rows)) > 0
