"""The SQLite implementation of `Store`."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import pandas as pd
import pyarrow as pa

from travelrec import arrow_tables
from travelrec.errors import BusyError, UnavailableError
from travelrec.stores.base import COUNTED_TABLES, PUBLISHED_COLUMNS, Store, Transaction, WriteMode
from travelrec.stores.patch import Patch
from travelrec.stores.sqlite import migrations, schema
from travelrec.stores.sqlite.connections import CORRUPTION_MESSAGE, ConnectionPool
from travelrec.stores.sqlite.schema import IN_JSON_ARRAY
from travelrec.stores.sqlite.transaction import SQLiteTransaction, insert_rows, truncate_wal
from travelrec.stores.state import State
from travelrec.tables import KEY_COLUMNS

PURGE_TIMEOUT_SECONDS = 20
_BULK_CACHE_KIB = 200_000


class SQLiteStore(Store):
    """A store in one SQLite file. Each snapshot or transaction uses one connection from a pool."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.name = f"SQLite {path}"
        self._pool = ConnectionPool(path)

    def read_journal_entry(self, name: str) -> Patch:
        rows = self._execute_query("SELECT data FROM journal WHERE name = ?", [name])
        return Patch.from_bytes(rows[0][0] if rows else None)

    def publish_recommendations(self, batches: Iterable[pd.DataFrame], max_row_count: int) -> int:
        row_count = 0
        with self.begin_transaction() as transaction:
            self._execute_query("DELETE FROM recommendations")
            for batch in batches:
                insert_rows(
                    self._local.connection, "recommendations", arrow_tables.from_frame(batch[list(PUBLISHED_COLUMNS)])
                )
                row_count += len(batch)
            transaction.commit(self.get_state())
        return row_count

    def read_published_recommendations(self, user_ids: list[str]) -> pa.Table:
        return self._select_rows(
            "recommendations", PUBLISHED_COLUMNS, f"user_id {IN_JSON_ARRAY}", [json.dumps(user_ids)]
        )

    def delete_published_recommendations(self, user_ids: list[str], destination_ids: list[str]) -> None:
        with self.begin_transaction("small") as transaction:
            query = "DELETE FROM recommendations WHERE user_id = ? AND destination_id = ?"
            self._local.connection.executemany(query, zip(user_ids, destination_ids, strict=True))
            transaction.commit(self.get_state())

    def purge_deleted_rows(self) -> None:
        with self._acquire_connection() as connection:
            if not truncate_wal(connection, PURGE_TIMEOUT_SECONDS):
                raise BusyError(
                    f"The rows are deleted, but a reader blocked the WAL checkpoint of {self.path} for "
                    f"{PURGE_TIMEOUT_SECONDS} s, so the database file still has a copy of those rows. "
                    "Close the process that is reading the database, and run this command again."
                )

    def close(self) -> None:
        self._pool.close()

    def _fetch_state(self) -> State:
        rows = self._execute_query("SELECT json FROM state")
        try:
            return State.from_json(rows[0][0] if rows else None)
        except (KeyError, ValueError, TypeError) as error:
            raise UnavailableError(f"The store {self.path} {CORRUPTION_MESSAGE}") from error

    def _run_in_snapshot[T](self, read: Callable[[], T]) -> T:
        if not self.path.exists():
            with self._pin_state(State()):
                return read()
        with self._acquire_connection() as connection:
            connection.execute("BEGIN")
            with self._pin_state(self._fetch_state()):
                return read()

    @contextmanager
    def _begin_transaction(self, mode: WriteMode) -> Iterator[Transaction]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._acquire_connection() as connection:
            if mode != "small":
                connection.execute(f"PRAGMA cache_size = -{_BULK_CACHE_KIB}")
            try:
                connection.execute("BEGIN IMMEDIATE")
                migrations.upgrade_sqlite(connection)
                state = self._fetch_state()
                with self._pin_state(state):
                    yield SQLiteTransaction(
                        connection, self._pool, state, checkpoint_timeout=0 if mode == "small" else 1
                    )
            finally:
                if mode != "small":
                    self.close()  # Frees the page cache of `_BULK_CACHE_KIB`.

    def _count_rows(self) -> dict[str, int]:
        queries = {table: f"SELECT count(*) FROM {table}" for table in COUNTED_TABLES}
        if not self._filter_existing_columns("departures", ["departure_id"]):  # Format 1 has no `departures`.
            queries["departures"] = "SELECT 0"
        queries["bookings"] = "SELECT total(bookings) FROM users"
        rows = self._execute_query("SELECT " + ", ".join(f"({query})" for query in queries.values()))
        return dict(zip(queries, map(int, rows[0]), strict=True)) if rows else dict.fromkeys(queries, 0)

    def _select_by_keys(self, table: str, columns: list[str], keys: list[str]) -> pa.Table:
        return self._select_rows(table, columns, f"{KEY_COLUMNS[table]} {IN_JSON_ARRAY}", [json.dumps(keys)])

    def _select_page(self, table: str, columns: list[str], after_key: str, limit: int) -> pa.Table:
        return self._select_rows(table, columns, f"{KEY_COLUMNS[table]} > ?", [after_key], limit)

    def _select_users_by_name(
        self, columns: list[str], terms: list[str], is_exact: bool, limit: int | None
    ) -> pa.Table:
        if is_exact:
            return self._select_rows("users", columns, f"name_key {IN_JSON_ARRAY}", [json.dumps(terms)], limit)
        return self._select_rows("users", columns, " AND ".join(["instr(name_key, ?)"] * len(terms)), terms, limit)

    def _select_rows(
        self, table: str, columns: Sequence[str], condition: str, parameters: list[str], limit: int | None = None
    ) -> pa.Table:
        stored_columns = (
            self._filter_stored_columns(table, columns)
            if table in KEY_COLUMNS
            else self._filter_existing_columns(table, columns)
        )
        projection, sort_key = schema.quote_columns(stored_columns), schema.PRIMARY_KEYS[table]
        query = f"SELECT {projection} FROM {table} WHERE {condition} ORDER BY {sort_key} LIMIT ?"
        rows = self._execute_query(query, [*parameters, -1 if limit is None else limit])
        values_by_name = {name: list(map(itemgetter(index), rows)) for index, name in enumerate(stored_columns)}
        return arrow_tables.from_columns(columns, values_by_name)

    def _filter_existing_columns(self, table: str, columns: Sequence[str]) -> list[str]:
        existing_columns = {name for _, name, *_ in self._execute_query(f"PRAGMA table_info({table})")}
        return [name for name in columns if name in existing_columns]

    def _execute_query(self, query: str, parameters: Sequence = ()) -> list[tuple]:
        if not hasattr(self._local, "connection") and not self.path.exists():  # A read must not create the file.
            return []
        with self._acquire_connection() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def _acquire_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection of this thread's snapshot or transaction, or else a connection from the pool."""
        if hasattr(self._local, "connection"):
            with self._pool.translate_errors():
                yield self._local.connection
            return
        with self._pool.acquire_connection() as self._local.connection:
            try:
                yield self._local.connection
            finally:
                del self._local.connection
