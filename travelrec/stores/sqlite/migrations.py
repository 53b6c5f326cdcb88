"""Migrates the schema of a SQLite file. `stores/migrations.py` lists the formats."""

import sqlite3

from travelrec.tables import KEY_COLUMNS


def upgrade_sqlite(connection: sqlite3.Connection) -> None:
    """Migrate the schema in the open transaction of `connection`, so that the migration commits with the write."""
    if connection.execute("PRAGMA user_version").fetchone()[0] < 3:
        connection.execute("CREATE TABLE IF NOT EXISTS journal (name TEXT PRIMARY KEY, data BLOB)")
        for table in ("departures", "changes"):
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {table} ({KEY_COLUMNS[table]} TEXT PRIMARY KEY) WITHOUT ROWID"
            )
        connection.execute("PRAGMA user_version = 3")
