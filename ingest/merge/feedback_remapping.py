"""Migrates feedback and consent to the destination ids and user ids that result from new aliases."""

from collections import defaultdict

import pandas as pd

from travelrec import consent, tables
from travelrec.arrow_tables import filter_null, get_distinct_values, to_records
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.stores import feedback
from travelrec.stores.base import Store
from travelrec.stores.feedback import Entry
from travelrec.stores.user_search import merge_feedback_and_consent
from travelrec.stores.writer import Writer


class FeedbackMigration:
    """Collects the id changes of an alias update, and then applies them to the users' feedback and consent."""

    def __init__(self, store: Store, resolver: Resolver) -> None:
        self._store, self._resolver = store, resolver
        self.new_user_ids: dict[str, str] = {}  # Keyed by the old id.
        self._new_destinations: dict[str, set[tuple]] = defaultdict(set)  # (id, name, country), keyed by the old id.
        self._used_destination_ids: set[str] = set()

    def record_id_changes(self, stored_bookings: pd.DataFrame, resolved_bookings: pd.DataFrame) -> None:
        """Record how the ids of `stored_bookings` differ in the corresponding rows of `resolved_bookings`."""
        is_renamed = stored_bookings["user_id"] != resolved_bookings["user_id"]
        self.new_user_ids |= dict(
            zip(stored_bookings["user_id"][is_renamed], resolved_bookings["user_id"][is_renamed], strict=True)
        )
        old_ids = tables.split_trip_ids(stored_bookings["trip_id"])["destination_id"]
        self._used_destination_ids.update(resolved_bookings["destination_id"].unique().tolist())
        remapped_rows = resolved_bookings[["destination_id", "destination", "stated_country"]].assign(old_id=old_ids)
        remapped_rows = remapped_rows[remapped_rows["destination_id"] != old_ids].drop_duplicates(
            ["old_id", "destination_id"]
        )
        for *destination, old_id in zip(
            *(tables.to_object_array(cells) for _, cells in remapped_rows.items()), strict=True
        ):
            self._new_destinations[old_id].add(tuple(destination))

    def migrate_users(self, writer: Writer, unused_user_ids: set[str]) -> None:
        """Write the migrated users to `writer`. `unused_user_ids` are the old ids that no longer have a booking."""
        trips = self._store.read_table("trips", columns=["destination_id", "listed"])
        self._used_destination_ids |= get_distinct_values(trips.filter(trips["listed"].is_valid()), "destination_id")
        cells = self._store.read_table("users", columns=feedback.COLUMNS)
        user_ids = get_distinct_values(cells, "user_id") - get_distinct_values(
            filter_null(cells, *feedback.COLUMNS), "user_id"
        )
        user_ids |= {*self.new_user_ids, *self.new_user_ids.values()}
        stored_users = {user["user_id"]: user for user in to_records(self._store.read_table("users", user_ids))}
        users = {user_id: dict(user) for user_id, user in stored_users.items()}
        for old_id, new_id in self.new_user_ids.items():
            merge_feedback_and_consent(users[new_id], stored_users[old_id])
            if old_id in unused_user_ids and "listed" not in stored_users[old_id]:
                users[old_id] |= dict.fromkeys([*feedback.COLUMNS, *consent.list_columns(stored_users[old_id])])
        for user in users.values():
            for column in filter(user.get, feedback.COLUMNS):
                old_entries = feedback.parse_entries(user[column])
                new_entries = [new_entry for entry in old_entries for new_entry in self._remap_entry(entry)]
                user[column] = feedback.serialize_entries(feedback.merge_entries(new_entries))
        writer.put_rows("users", [user for user_id, user in users.items() if user != stored_users[user_id]])

    def _remap_entry(self, entry: Entry) -> list[Entry]:
        """Return a copy of `entry` for each new id of its destination, from the bookings or else from an alias.

        `entry` itself is included if it has no new id, or if a booking or a listed trip still uses its id.
        """
        destinations = self._new_destinations.get(entry.destination_id, set())
        if not destinations and entry.destination and self._resolver.has_alias(entry.destination, entry.country):
            place = self._resolver.resolve_place(entry.destination, entry.country, None, None, None)
            destinations = {(place.destination_id, place.destination, place.country)}
        remapped_entries = [
            entry._replace(destination_id=destination_id, destination=name, country=country)
            for destination_id, name, country in destinations
        ]
        return (
            [entry, *remapped_entries]
            if not remapped_entries or entry.destination_id in self._used_destination_ids
            else remapped_entries
        )
