"""Aggregation of a destination's bookings by month, and of its visitors by attribute value."""

import calendar
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.data import dates
from travelrec.data.attributes import Attribute
from travelrec.data.catalog import Catalog

BOOKING_COLUMNS = ["trip_id", "start_date", "cancelled", "interest"]
MAX_GROUPS_PER_ATTRIBUTE = 2


@dataclass(frozen=True)
class DestinationProfile:
    """The visitor statistics of one destination."""

    visitor_count: int  # The number of users who have booked the destination.
    by_month: pd.DataFrame  # The number of `bookings` that start in each `month`.
    # One row per `attribute` and `value` of the largest groups, with the group's number of `visitors`, its fraction
    # of all visitors (`share`), and its fraction of all users with a booking (`usual_share`).
    groups: pd.DataFrame

    @classmethod
    def from_blocks(
        cls, catalog: Catalog, destination_id: str, blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]]
    ) -> DestinationProfile:
        """Aggregate the profile of `destination_id` from `blocks`, the (users, bookings) pairs of the store."""
        trip_ids = catalog.trips["trip_id"][catalog.trips["destination_id"] == destination_id]
        visitor_counter, baseline_counter = (_GroupCounter(catalog.user_attributes) for _ in range(2))
        monthly_counts = np.zeros(12, int)
        for users, bookings in blocks:
            all_visits = bookings[tables.is_visit(bookings)]
            destination_visits = all_visits[tables.is_in(all_visits["trip_id"], trip_ids)]
            months = dates.get_month_indices(dates.to_epoch_days(destination_visits["start_date"]))
            monthly_counts += np.bincount(months[months >= 0], minlength=12)
            visitor_counter.add_users(users[tables.is_in(users["user_id"], destination_visits["user_id"])])
            baseline_counter.add_users(users[tables.is_in(users["user_id"], all_visits["user_id"])])
        month_table = pd.DataFrame({"month": calendar.month_abbr[1:], "bookings": monthly_counts})
        return cls(visitor_counter.user_count, month_table, visitor_counter.find_largest_groups(baseline_counter))


class _GroupCounter:
    """Counts users by the value of each attribute."""

    def __init__(self, attributes: list[Attribute]) -> None:
        self.attributes, self.user_count = attributes, 0
        self.group_sizes = [np.zeros(len(attribute.labels), int) for attribute in attributes]

    def add_users(self, users: pd.DataFrame) -> None:
        self.user_count += len(users)
        for attribute, sizes in zip(self.attributes, self.group_sizes, strict=True):
            codes = attribute.encode_values(users)
            sizes += np.bincount(codes[codes >= 0], minlength=len(sizes))

    def find_largest_groups(self, baseline: _GroupCounter) -> pd.DataFrame:
        """Return each attribute's largest groups, with their fractions of this counter's users and of `baseline`'s."""
        rows = []
        for attribute, sizes, baseline_sizes in zip(
            self.attributes, self.group_sizes, baseline.group_sizes, strict=True
        ):
            for group in np.argsort(-sizes, kind="stable")[: min(MAX_GROUPS_PER_ATTRIBUTE, np.count_nonzero(sizes))]:
                fractions = sizes[group] / self.user_count, baseline_sizes[group] / baseline.user_count
                rows.append((attribute.title, attribute.labels[group], int(sizes[group]), *fractions))
        return pd.DataFrame(rows, columns=["attribute", "value", "visitors", "share", "usual_share"])
