"""The schema of the SQLite file. A column that no query references is added when its first value is written."""

import sqlite3
from collections.abc import Iterable

from travelrec import tables
from travelrec.stores.base import PUBLISHED_COLUMNS
from travelrec.stores.state import FORMAT_VERSION
from travelrec.tables import KEY_COLUMNS, TRIP_COMPONENTS

APPLICATION_ID = 0x54524543  # "TREC". This value in the file header identifies a travelrec database.
PRIMARY_KEYS = {**KEY_COLUMNS, "bookings": "user_id, position", "recommendations": "user_id, rank"}
IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"  # The parameter is a JSON array.


def create_schema(connection: sqlite3.Connection) -> None:
    columns = {table: [key] for table, key in KEY_COLUMNS.items()}
    columns["users"] += ["bookings"]
    columns["trips"] += [f"{component}_id" for component in TRIP_COMPONENTS]
    columns["bookings"] = ["user_id", "position", "trip_id"]
    columns["recommendations"] = list(PUBLISHED_COLUMNS)
    statements = [
        f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(map(_declare_column, names))}, "
        f"PRIMARY KEY ({PRIMARY_KEYS[table]})) WITHOUT ROWID"
        for table, names in columns.items()
    ]
    connection.executescript(f"""
        PRAGMA page_size = 16384;
        PRAGMA journal_mode = WAL;
        BEGIN IMMEDIATE;
        PRAGMA application_id = {APPLICATION_ID};
        PRAGMA user_version = {FORMAT_VERSION};
        CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, json TEXT);
        CREATE TABLE IF NOT EXISTS journal (name TEXT PRIMARY KEY, data BLOB);
        {"; ".join(statements)};
        COMMIT
    """)


def list_columns(connection: sqlite3.Connection, table: str) -> set[str]:
    return {name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")}


def add_missing_columns(connection: sqlite3.Connection, table: str, names: Iterable[str]) -> None:
    for name in sorted(set(names) - list_columns(connection, table)):
        connection.execute(f"ALTER TABLE {table} ADD COLUMN {_declare_column(name)}")


def quote_columns(names: Iterable[str]) -> str:
    """Return `names` as a comma-separated list of quoted SQL identifiers."""
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _declare_column(name: str) -> str:
    return f"{quote_columns([name])} {'NUMERIC' if name in tables.NUMERIC_COLUMNS else 'TEXT'}"
