"""A pool of SQLite connections that reconnects if the database file is replaced or deleted."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from travelrec.errors import BusyError, UnavailableError
from travelrec.files import check_format
from travelrec.stores.base import LOCK_TIMEOUT_SECONDS
from travelrec.stores.sqlite import schema
from travelrec.stores.state import FORMAT_VERSION

CORRUPTION_MESSAGE = "is corrupt. Restore a backup into a new workspace, or delete it and load your files again."
_MESSAGE_BY_ERROR_CODE = {
    sqlite3.SQLITE_FULL: "cannot be written: the disk is full. Nothing was changed; free some disk space.",
    sqlite3.SQLITE_IOERR: "could not be read or written. Check the free disk space. Nothing was changed.",
    sqlite3.SQLITE_READONLY: "is read-only. Nothing was changed.",
    sqlite3.SQLITE_CORRUPT: CORRUPTION_MESSAGE,
    sqlite3.SQLITE_NOTADB: CORRUPTION_MESSAGE,
}


class ConnectionPool:
    """Shares idle connections among threads, and closes every idle connection when the file at `path` changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._idle_connections: list[sqlite3.Connection] = []
        self._signature: tuple[int, ...] | None = None  # The signature of the file that the idle connections have open.
        self._generation = 0

    @contextmanager
    def acquire_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection to the current file at `_path`. An open transaction is rolled back after the block."""
        with self.translate_errors():
            with self._lock:
                if (signature := self._read_signature()) != self._signature:
                    self._close_idle_connections()
                    self._signature = signature
                generation = self._generation
                connection = self._idle_connections.pop() if self._idle_connections else None
            connection = connection or self._open_connection()
            try:
                yield connection
            finally:
                connection.rollback()
                with self._lock:
                    if generation == self._generation:
                        self._idle_connections.append(connection)
                    else:
                        connection.close()

    def get_file_id(self) -> tuple[int, ...] | None:
        """Return the device and inode of the file at `_path`, or None if there is no file."""
        signature = self._read_signature()
        return signature and signature[:2]

    def refresh_signature(self) -> None:
        """Update the file signature after a checkpoint by this pool, so that the idle connections stay open."""
        with self._lock:
            signature = self._read_signature()
            if signature and self._signature and signature[:2] == self._signature[:2]:
                self._signature = signature

    def close(self) -> None:
        with self._lock:
            self._close_idle_connections()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert a `sqlite3.DatabaseError` in the block to `BusyError` or `UnavailableError`."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise BusyError(
                    f"The store {self._path} is locked by another command. Try again when that command has finished."
                ) from error
            message = _MESSAGE_BY_ERROR_CODE.get(code, f"cannot be used: {error}.")
            raise UnavailableError(f"The store {self._path} {message}") from error

    def _close_idle_connections(self) -> None:
        self._generation += 1
        while self._idle_connections:
            self._idle_connections.pop().close()

    def _read_signature(self) -> tuple[int, ...] | None:
        """Return the file's device, inode, size and modification time, or None if it does not exist."""
        try:
            file_stat = self._path.stat()
        except FileNotFoundError:
            return None
        return file_stat.st_dev, file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns

    def _open_connection(self) -> sqlite3.Connection:
        # A WAL reader creates -wal and -shm files. `immutable=1` avoids that, and is safe if no -wal file exists.
        is_immutable = not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()
        connection = sqlite3.connect(
            self._path.absolute().as_uri() + ("?immutable=1" if is_immutable else ""),
            timeout=LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            if not connection.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                schema.create_schema(connection)
            if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
                raise UnavailableError(
                    f"{self._path} is not a travelrec database, and was not modified. Choose another --home."
                )
            check_format(connection.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION, str(self._path))
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = FULL")
        except BaseException:
            connection.close()
            raise
        return connection
