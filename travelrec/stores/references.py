"""Tracking of the references that a write modifies: from bookings to trips, and from trips to their components.

An unlisted trip that only quotes or cancellations reference has `unvisited` = 1, and is not recommended.
"""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from travelrec.arrow_tables import Record, filter_null, get_distinct_values, select_columns
from travelrec.stores.base import Store, Transaction
from travelrec.stores.patch import Patch
from travelrec.stores.state import FORMAT_VERSION
from travelrec.tables import KEY_COLUMNS, NON_VISIT_FLAGS, TRIP_COMPONENTS

COMPONENT_TABLES = [f"{component}s" for component in TRIP_COMPONENTS]
_MAX_COMPARED_BOOKINGS = 1000  # Above this count, treating every trip as unlinked is faster than comparing bookings.


def read_unvisited_trips(store: Store) -> set[str]:
    """Return the ids of the trips in `store` that are unlisted and have no visit."""
    trips = filter_null(store.read_table("trips", columns=["listed", "unvisited"]), "listed")
    if store.get_state().format == FORMAT_VERSION:
        return get_distinct_values(trips.filter(trips["unvisited"].is_valid()), "trip_id")
    # An older format has no `unvisited` flags until the next write migrates the store.
    visits = filter_null(store.read_table("bookings", columns=["trip_id", *NON_VISIT_FLAGS]), *NON_VISIT_FLAGS)
    return get_distinct_values(trips, "trip_id") - get_distinct_values(visits, "trip_id")


class ReferenceTracker:
    """Finds the trips and components that a transaction leaves unreferenced, and outdated `unvisited` flags."""

    def __init__(self, store: Store, transaction: Transaction) -> None:
        self._store, self._transaction = store, transaction
        self._marked_keys: dict[str, set[str]] = {table: set() for table in ("trips", *COMPONENT_TABLES)}
        self._unlinked_trip_ids: set[str] = set()
        # The ids of the trips for which this transaction wrote a booking, and a visit. These trips need no query.
        self._booked_trip_ids: set[str] = set()
        self._visited_trip_ids: set[str] = set()

    def mark_keys(self, table: str, keys: Iterable[str]) -> None:
        """Mark the trips or components with `keys` in `table` for a reference check at commit."""
        self._marked_keys[table].update(keys)

    def track_patch(self, patch: Patch, before: Patch) -> None:
        """Record the references that `patch` adds and removes. `before` has the previous rows for `patch.keys`."""
        if patch.bookings is not None and before.bookings is not None:
            self._track_bookings(patch.bookings, before.bookings)
        elif patch.table == "departures":
            self._unlinked_trip_ids |= get_distinct_values(before.rows, "trip_id")
        elif patch.table in self._marked_keys:
            self.mark_keys(patch.table, get_distinct_values(patch.rows, KEY_COLUMNS[patch.table]))
            for component in TRIP_COMPONENTS if patch.table == "trips" else ():
                ids_before, ids_after = (
                    get_distinct_values(version.rows, f"{component}_id") for version in (before, patch)
                )
                self.mark_keys(f"{component}s", ids_before if patch.deleted_keys else ids_before - ids_after)

    def pop_unlinked_trips(self) -> set[str]:
        """Return and reset the ids of the trips that may have lost a reference from a booking or a departure."""
        trip_ids, self._unlinked_trip_ids = self._unlinked_trip_ids, set()
        return trip_ids

    def find_unreferenced_trips(self) -> set[str]:
        """Return the ids of the marked trips that are neither listed nor booked."""
        candidates = self._find_unlisted_keys("trips", self._marked_keys["trips"] - self._booked_trip_ids)
        return candidates - self._transaction.find_booked_trips(sorted(candidates)) if candidates else set()

    def find_unreferenced_components(self) -> dict[str, set[str]]:
        """Return, by table, the ids of the marked components that are neither listed nor referenced by a trip."""
        candidates = {table: self._find_unlisted_keys(table, self._marked_keys[table]) for table in COMPONENT_TABLES}
        if not any(candidates.values()):
            return {}
        trips = self._store.read_table("trips", columns=[KEY_COLUMNS[table] for table in COMPONENT_TABLES])
        return {table: keys - get_distinct_values(trips, KEY_COLUMNS[table]) for table, keys in candidates.items()}

    def find_stale_visit_flags(self) -> list[Record]:
        """Return the rows of the trips whose `unvisited` flag is outdated, with the new value."""
        trip_ids = self._marked_keys["trips"] - self._visited_trip_ids
        if "unvisited" in self._store.get_state().columns.get("trips", ()):
            trip_ids |= self._visited_trip_ids
        flags = self._store.read_table("trips", trip_ids, ["listed", "unvisited"])
        unvisited_ids = get_distinct_values(filter_null(flags, "listed"), "trip_id") - self._visited_trip_ids
        if unvisited_ids:
            unvisited_ids -= self._transaction.find_booked_trips(sorted(unvisited_ids), visits_only=True)
        flagged_ids = get_distinct_values(flags.filter(flags["unvisited"].is_valid()), "trip_id")
        return [
            trip | {"unvisited": 1.0 if trip["trip_id"] in unvisited_ids else None}
            for trip in self._store.read_records("trips", unvisited_ids ^ flagged_ids)
        ]

    def clear_marks(self) -> None:
        for keys in self._marked_keys.values():
            keys.clear()

    def _track_bookings(self, bookings: pa.Table, previous_bookings: pa.Table) -> None:
        previous_trip_ids = get_distinct_values(previous_bookings, "trip_id")
        self._booked_trip_ids = (self._booked_trip_ids - previous_trip_ids) | get_distinct_values(bookings, "trip_id")
        visited_ids = get_distinct_values(filter_null(bookings, *NON_VISIT_FLAGS), "trip_id")
        self._visited_trip_ids = (self._visited_trip_ids - previous_trip_ids) | visited_ids
        self.mark_keys("trips", previous_trip_ids)
        if len(previous_bookings) > _MAX_COMPARED_BOOKINGS:
            self._unlinked_trip_ids |= previous_trip_ids
        else:
            self._unlinked_trip_ids.update(
                trip_id
                for trip_id, *_ in _count_links(previous_bookings) - _count_links(bookings[:_MAX_COMPARED_BOOKINGS])
            )

    def _find_unlisted_keys(self, table: str, keys: set[str]) -> set[str]:
        return get_distinct_values(
            filter_null(self._store.read_table(table, keys, ["listed"]), "listed"), KEY_COLUMNS[table]
        )


def _count_links(bookings: pa.Table) -> Counter[tuple]:
    columns = select_columns(bookings, ["trip_id", "user_id", "start_date", "booking_id"]).columns
    return Counter(zip(*(column.to_pylist() for column in columns), strict=True))
