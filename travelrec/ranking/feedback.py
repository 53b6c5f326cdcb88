"""Encodes the interest and the refusals of a batch of users as the model's destination indices."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, starmap

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from travelrec import tables
from travelrec.arrays import build_incidence_matrix, compute_time_decay, expand_segments
from travelrec.arrow_tables import get_column, to_frame
from travelrec.data.catalog import Catalog
from travelrec.data.dates import compute_age, to_epoch_days
from travelrec.stores import feedback

INTEREST_HALF_LIFE_DAYS, MIN_INTEREST = 180, 0.1


@dataclass(frozen=True)
class Feedback:
    """The feedback of a batch. `user`, `destination` and `day` have an entry per interest event, sorted by user."""

    user: np.ndarray
    destination: np.ndarray
    day: np.ndarray
    refusals: sparse.csr_array  # Users × destinations: 1 for each destination that a refusal covers.

    @classmethod
    def from_store_rows(cls, catalog: Catalog, users: pa.Table, bookings: pa.Table) -> Feedback | None:
        """Collect the feedback of `users` and the `bookings` flagged as interest. Return None if none exists."""
        if get_column(users, "feedback").null_count == len(users) and bookings["interest"].null_count == len(bookings):
            return None
        entries = feedback.build_entry_table(to_frame(users))
        interest_bookings = bookings.filter(bookings["interest"].is_valid())
        interest_destinations = np.append(catalog.destination_indices, -1)[
            catalog.find_trip_rows(interest_bookings["trip_id"])
        ]
        user = np.r_[entries["user"], tables.find_indices(interest_bookings["user_id"], users["user_id"])]
        destination = np.r_[catalog.find_destination_indices(entries["destination_id"]), interest_destinations]
        day = np.r_[
            to_epoch_days(entries["date"]),
            np.fmin(to_epoch_days(interest_bookings["booking_date"]), to_epoch_days(interest_bookings["start_date"])),
        ]
        refusals = _build_refusals(catalog, entries[entries["is_refusal"]], len(users))
        order = user.argsort(kind="stable")
        return cls(user[order], destination[order], day[order], refusals)

    def take(self, rows: np.ndarray) -> Feedback:
        """Return the feedback of the users at `rows`."""
        user, entry_indices = expand_segments(self.user.searchsorted(np.arange(self.refusals.shape[0] + 1)), rows)
        return Feedback(user, self.destination[entry_indices], self.day[entry_indices], self.refusals[rows])

    def compute_interest(self, today: float, target_days: np.ndarray | None) -> sparse.csr_array:
        """Return users × destinations interest weights, which decay from 1 with the event's age.

        If a user's entry in `target_days` precedes `today`, later events are ignored. A refused destination has weight
        0.
        """
        reference_days = (
            np.full(len(self.user), today) if target_days is None else np.minimum(target_days[self.user], today)
        )
        weights = compute_time_decay(compute_age(self.day, reference_days), INTEREST_HALF_LIFE_DAYS, MIN_INTEREST)
        weights[(reference_days < today) & (self.day > reference_days)] = 0
        interest = build_incidence_matrix(self.user, self.destination, self.refusals.shape, weights)
        return sparse.csr_array(interest - interest * self.refusals)


def _build_refusals(catalog: Catalog, entries: pd.DataFrame, user_count: int) -> sparse.csr_array:
    """Return `user_count` × destinations, with 1 for each destination that one of the refusal `entries` covers."""
    columns = (tables.to_object_array(entries[name]) for name in ("destination_id", "destination", "country"))
    refused_destinations = zip(*columns, strict=True)
    covered_indices = (
        list(starmap(cache(catalog.place_lookup.find_refused_rows), refused_destinations)) if len(entries) else []
    )
    user_rows = np.repeat(entries["user"].to_numpy(), list(map(len, covered_indices)))
    shape = user_count, catalog.facets["destination"].size
    return build_incidence_matrix(user_rows, np.fromiter(chain.from_iterable(covered_indices), int), shape)
