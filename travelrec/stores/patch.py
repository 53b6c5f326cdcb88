"""`Patch`, the unit of writes, journal entries, backups and staged Neo4j loads."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from travelrec import tables
from travelrec.arrow_tables import concat_tables, filter_keys
from travelrec.errors import CorruptJournalError
from travelrec.tables import KEY_COLUMNS

_MIN_COMPRESSED_ROWS = 100


@dataclass(frozen=True)
class Patch:
    """Replaces the rows of `table` that have `keys` with `rows`. A key without a row is deleted.

    Applying a patch is idempotent. `keys`, `rows` and `bookings` are sorted by key.
    """

    table: str
    keys: pa.Array
    rows: pa.Table
    bookings: pa.Table | None = None  # For `users`: the complete histories, or None to leave them unchanged.

    @property
    def deleted_keys(self) -> list[str]:
        if len(self.rows) == len(self.keys):
            return []
        return self.keys.filter(pc.invert(pc.is_in(self.keys, self.rows[KEY_COLUMNS[self.table]]))).to_pylist()

    @property
    def row_count(self) -> int:
        return len(self.keys) + (0 if self.bookings is None else len(self.bookings))

    def get_rows(self, table: str) -> pa.Table | None:
        """Return the rows that this patch writes to `table`, or None if it does not affect `table`."""
        if table == "bookings":
            return self.bookings
        return self.rows if table == self.table else None

    def count_rows_by_key(self) -> np.ndarray:
        """Return the row count of each key, including its bookings. Shape: (len(keys),)."""
        if self.bookings is None:
            return np.ones(len(self.keys), int)
        return 1 + np.bincount(tables.find_indices(self.bookings["user_id"], self.keys), minlength=len(self.keys))

    def slice_keys(self, first_key: str, last_key: str) -> Patch:
        """Return the sub-patch for the keys from `first_key` to `last_key` inclusive."""

        def find_range(keys: pa.Array) -> slice:
            return slice(tables.bisect_column(keys, first_key), tables.bisect_column(keys, last_key, after=True))

        rows = self.rows[find_range(self.rows[KEY_COLUMNS[self.table]])]
        bookings = None if self.bookings is None else self.bookings[find_range(self.bookings["user_id"])]
        return Patch(self.table, self.keys[find_range(self.keys)], rows, bookings)

    def exclude_keys(self, keys: pa.Array) -> Patch:
        """Return a copy of this patch without `keys` and their rows."""
        rows = filter_keys(self.rows, KEY_COLUMNS[self.table], keys, invert=True)
        bookings = None if self.bookings is None else filter_keys(self.bookings, "user_id", keys, invert=True)
        return Patch(self.table, self.keys.filter(pc.invert(pc.is_in(self.keys, keys))), rows, bookings)

    def to_bytes(self) -> bytes:
        """Return a zip archive of Arrow streams: `keys`, `rows` (named after `table`), and any `bookings`."""
        members = {"keys": pa.table({"key": self.keys}), self.table: self.rows, "bookings": self.bookings}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, rows in members.items():
                if rows is not None:
                    archive.writestr(name, _serialize_table(rows))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes | None) -> Patch:
        """Deserialize `data`. Raises `CorruptJournalError` if `data` is None or is not output of `to_bytes`."""
        try:
            with zipfile.ZipFile(io.BytesIO(data or b"")) as archive:
                members = {name: pa.ipc.open_stream(archive.read(name)).read_all() for name in archive.namelist()}
            keys, bookings = members.pop("keys")["key"].combine_chunks(), members.pop("bookings", None)
            ((table, rows),) = members.items()
        except (
            zipfile.BadZipFile,
            pa.ArrowException,
            EOFError,
            KeyError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise CorruptJournalError(
                "An undo journal entry is corrupt or missing, so its change cannot be undone. Nothing was changed."
            ) from error
        return cls(table, keys, rows, bookings)


def apply_patches(table: str, rows: pa.Table, patches: list[Patch]) -> pa.Table:
    """Apply `patches` to `rows` of `table`, and return all resulting rows, added ones too, sorted by key."""
    key_column = KEY_COLUMNS[table]
    for patch in patches:
        if (new_rows := patch.get_rows(table)) is not None:
            rows = concat_tables([filter_keys(rows, key_column, patch.keys, invert=True), new_rows])
    return rows.sort_by(key_column)


def _serialize_table(table: pa.Table) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression="lz4" if len(table) >= _MIN_COMPRESSED_ROWS else None)
    # Copy, because a slice is written with bytes of adjacent rows as padding, which `forget` could not erase.
    table = table.take(np.arange(len(table)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()
