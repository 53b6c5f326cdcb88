"""A small write to Neo4j, such as a post, whose reads and writes share a single database transaction."""

import secrets
from collections.abc import Collection

from travelrec.stores.base import Transaction
from travelrec.stores.neo4j import graph, transaction
from travelrec.stores.neo4j.bolt import OpenTransaction
from travelrec.stores.neo4j.cypher import JOURNAL_LABEL
from travelrec.stores.patch import Patch
from travelrec.stores.state import State

_CREATE_ENTRIES = f"FOREACH (entry IN $entries | CREATE (:{JOURNAL_LABEL} {{name: entry[0], data: entry[1]}}))"


class DirectTransaction(Transaction):
    """Applies patches immediately, so components must be written before their trip, and a trip before its bookings."""

    def __init__(self, open_transaction: OpenTransaction, revision: int) -> None:
        """Wrap `open_transaction`. `revision` is the revision that this write creates."""
        self._open_transaction = open_transaction
        self._run_query = open_transaction.run_query
        self._revision = revision
        self._new_entries: dict[str, bytes] = {}
        self._may_have_orphans = False

    def apply_patch(self, patch: Patch, before: Patch, entry_name: str | None) -> None:
        if patch.table == "users":
            graph.replace_users(self._run_query, patch, self._revision)
            return
        graph.put_nodes(self._run_query, patch.table, patch.rows, self._revision)
        graph.soft_delete_nodes(self._run_query, patch.table, patch.deleted_keys)
        self._may_have_orphans |= patch.table in graph.TRIP_TABLES and bool(patch.deleted_keys)

    def save_journal_entry(self, patch: Patch) -> str:
        name = secrets.token_hex(8)
        self._new_entries[name] = patch.to_bytes()
        return name

    def drop_journal_entries(self, names: Collection[str]) -> None:
        self._run_query(transaction.DELETE_ENTRIES, names=list(names))

    def retain_journal_entries(self, names: Collection[str]) -> None:
        self.drop_journal_entries(transaction.list_journal_entries(self._run_query).difference(names))

    def find_booked_trips(self, trip_ids: list[str], visits_only: bool = False) -> set[str]:
        booking_counts = graph.count_bookings(self._run_query, trip_ids, visits_only)
        return {trip_id for trip_id, count in booking_counts.items() if count}

    def commit(self, state: State) -> str | None:
        if self._may_have_orphans:
            graph.delete_orphans(self._run_query)
        entries = list(self._new_entries.items())
        query = f"{transaction.COMMIT_STATE} {_CREATE_ENTRIES}"
        self._run_query(query, state=state.to_json(), revision=state.revision, entries=entries)
        self._open_transaction.driver_transaction.commit()
        return None
