"""A write to SQLite in a single database transaction."""

import json
import secrets
import sqlite3
from collections.abc import Collection
from itertools import batched, chain

import pyarrow as pa

from travelrec.arrow_tables import to_python_values
from travelrec.errors import UnavailableError
from travelrec.stores.base import LOCK_TIMEOUT_SECONDS, Transaction
from travelrec.stores.patch import Patch
from travelrec.stores.sqlite import schema
from travelrec.stores.sqlite.connections import ConnectionPool
from travelrec.stores.sqlite.schema import IN_JSON_ARRAY
from travelrec.stores.state import State
from travelrec.tables import KEY_COLUMNS, NON_VISIT_FLAGS

_VALUES_PER_STATEMENT = 4000


class SQLiteTransaction(Transaction):
    """A write on a connection that has begun a transaction. The commit is followed by a checkpoint."""

    def __init__(
        self, connection: sqlite3.Connection, pool: ConnectionPool, state: State, checkpoint_timeout: float
    ) -> None:
        self._connection, self._pool, self._checkpoint_timeout = connection, pool, checkpoint_timeout
        self._file_id, self._initial_columns = pool.get_file_id(), dict(state.columns)

    def apply_patch(self, patch: Patch, before: Patch, entry_name: str | None) -> None:
        if len(before.rows):
            deleted_keys = patch.deleted_keys
            self._delete_rows(patch.table, deleted_keys)
            if patch.table == "users":
                self._delete_rows("recommendations", deleted_keys)
            if patch.bookings is not None:
                self._delete_rows("bookings", patch.keys.to_pylist())
        insert_rows(self._connection, patch.table, patch.rows)
        if patch.bookings is not None:
            insert_rows(self._connection, "bookings", patch.bookings)

    def save_journal_entry(self, patch: Patch) -> str:
        name = secrets.token_hex(8)
        self._connection.execute("INSERT INTO journal VALUES (?, ?)", [name, patch.to_bytes()])
        return name

    def drop_journal_entries(self, names: Collection[str]) -> None:
        self._connection.execute(f"DELETE FROM journal WHERE name {IN_JSON_ARRAY}", [json.dumps(list(names))])

    def retain_journal_entries(self, names: Collection[str]) -> None:
        self._connection.execute(f"DELETE FROM journal WHERE name NOT {IN_JSON_ARRAY}", [json.dumps(list(names))])

    def find_booked_trips(self, trip_ids: list[str], visits_only: bool = False) -> set[str]:
        flags = schema.list_columns(self._connection, "bookings").intersection(NON_VISIT_FLAGS) if visits_only else ()
        conditions = " AND ".join([f"trip_id {IN_JSON_ARRAY}", *(f"{flag} IS NULL" for flag in flags)])
        query = f"SELECT DISTINCT trip_id FROM bookings WHERE {conditions} LIMIT ?"
        return {trip_id for (trip_id,) in self._connection.execute(query, [json.dumps(trip_ids), len(trip_ids)])}

    def commit(self, state: State) -> str | None:
        for table, names in state.columns.items():
            if names != self._initial_columns.get(table):  # A restore may add all-null columns.
                schema.add_missing_columns(self._connection, table, names)
        self._connection.execute("INSERT OR REPLACE INTO state VALUES (1, ?)", [state.to_json()])
        self._connection.execute("COMMIT")
        warning = None
        try:  # Checkpoint, so that the database file is complete and the WAL has no copy of deleted rows.
            truncate_wal(self._connection, self._checkpoint_timeout)
        except sqlite3.DatabaseError as error:
            warning = (
                f"The write is committed, but the WAL checkpoint failed ({error}). "
                "Free some disk space, and do not delete the -wal file."
            )
        if self._pool.get_file_id() != self._file_id:
            raise UnavailableError("The SQLite file was replaced or deleted during this write. Retry the write.")
        self._pool.refresh_signature()
        return warning

    def _delete_rows(self, table: str, keys: list[str]) -> None:
        if keys:
            self._connection.execute(
                f"DELETE FROM {table} WHERE {KEY_COLUMNS.get(table, 'user_id')} {IN_JSON_ARRAY}", [json.dumps(keys)]
            )


def truncate_wal(connection: sqlite3.Connection, timeout: float) -> bool:
    """Checkpoint and truncate the write-ahead log. Return False if a reader blocked that for `timeout` seconds."""
    connection.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
    try:
        is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_SECONDS * 1000:.0f}")
    return not is_blocked


def insert_rows(connection: sqlite3.Connection, table: str, rows: pa.Table) -> None:
    """Insert or replace `rows` in `table`, adding any missing columns."""
    if not len(rows):
        return
    schema.add_missing_columns(connection, table, rows.column_names)
    statement = f"INSERT OR REPLACE INTO {table} ({schema.quote_columns(rows.column_names)}) VALUES "
    placeholders = f"({', '.join('?' * rows.num_columns)})"
    values = zip(*map(to_python_values, rows.columns), strict=True)
    # Multi-row statements take half the time of `executemany`.
    for batch in batched(values, max(1, _VALUES_PER_STATEMENT // rows.num_columns), strict=False):
        connection.execute(statement + ", ".join([placeholders] * len(batch)), list(chain.from_iterable(batch)))
