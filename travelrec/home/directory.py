"""The workspace directory: its file paths, its settings file, its store connection and its write lock."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from travelrec.errors import BadInputError, BusyError, require
from travelrec.files import read_json, report_corruption, write_json
from travelrec.progress import Progress, ignore_progress
from travelrec.stores.base import Store
from travelrec.stores.sqlite.store import SQLiteStore

if TYPE_CHECKING:
    from travelrec.stores.neo4j.bolt import BoltClient


LOCK_POLL_SECONDS = 0.01


def _has_value_types(mapping: dict, *value_types: type) -> bool:
    return all(isinstance(value, value_types) for value in mapping.values())


# A validator for each key of workspace.json. For an invalid value, a validator returns a falsy result, or raises
# `TypeError`, `KeyError` or `AttributeError`.
_SETTING_VALIDATORS: dict[str, Callable[[Any], object]] = {
    "store": lambda store: isinstance(store["uri"], str) and isinstance(store.get("database"), str | None),
    "layouts": lambda column_mappings: all(
        _has_value_types(entry["mapping"], str) and isinstance(entry["identify"], list)
        for entry in column_mappings.values()
    ),
    "before_load": lambda snapshot: _SETTING_VALIDATORS["layouts"](snapshot["layouts"]),
    "money": lambda currency_settings: (
        isinstance(currency_settings.get("currency"), str | None)
        and _has_value_types(currency_settings.get("rates", {}), int, float)
    ),
    "forgotten": lambda checkpoint: isinstance(checkpoint, list),
    "demo": lambda versions: isinstance(versions, list),
}


class WorkspaceDirectory:
    """The files and the store of one workspace.

    `home` defaults to $TRAVELREC_HOME, then to ".travelrec". `neo4j` is the store's URI or "sqlite", and defaults to
    $TRAVELREC_NEO4J_URI, then to the URI saved in workspace.json, then to "sqlite".
    """

    def __init__(self, home: str | os.PathLike | None = None, neo4j: str | None = None) -> None:
        self.path = Path(home or os.environ.get("TRAVELREC_HOME") or ".travelrec").expanduser().absolute()
        require(not self.path.is_file(), f"The workspace {self.path} is a file. --home must be a directory.")
        self.model_path = self.path / "model.arrow"
        self.models_directory = self.path / "models"
        self.report_path = self.path / "last-load.json"
        self.rejected_rows_directory = self.path / "set-aside"
        self.evaluation_directory = self.path / "evaluation"
        self.baseline_model_path = self.evaluation_directory / "plain.arrow"
        self._settings_path = self.path / "workspace.json"
        self._sqlite_store = SQLiteStore(self.path / "travelrec.sqlite")
        saved_address = self.read_setting("store", {})
        self.uri: str = neo4j or os.environ.get("TRAVELREC_NEO4J_URI") or saved_address.get("uri", "sqlite")
        require(
            "@" not in self.uri, "The Neo4j URI must not contain a password. Set NEO4J_USERNAME and NEO4J_PASSWORD."
        )
        saved_database = saved_address.get("database") if self.uri == saved_address.get("uri") else None
        self._database = os.environ.get("NEO4J_DATABASE") or saved_database

    @cached_property
    def store(self) -> Store:
        return self.open_store(self.uri, self._database)

    @property
    def store_address(self) -> dict[str, str | None]:
        return {"uri": self.uri, "database": None if self.uri == "sqlite" else self._database}

    def open_store(self, uri: str, database: str | None) -> Store:
        if uri == "sqlite":
            return self._sqlite_store
        from travelrec.stores.neo4j.store import Neo4jStore  # Deferred: the driver is slow to import.

        return Neo4jStore(uri, database)

    def list_stores(self) -> list[Store]:
        """Return the active store, followed by the SQLite store if its file remains after a switch to Neo4j."""
        has_previous_store = self.uri != "sqlite" and self._sqlite_store.path.exists()
        return [self.store, self._sqlite_store] if has_previous_store else [self.store]

    def list_archived_models(self) -> list[Path]:
        return sorted(self.models_directory.glob("*.arrow"))

    def list_model_paths(self) -> list[Path]:
        """Return the paths of all saved models: the active model, the evaluation baseline and archived models."""
        return list(filter(Path.exists, [self.model_path, self.baseline_model_path, *self.list_archived_models()]))

    def get_bolt_client(self) -> BoltClient:
        """Return the store's Bolt client. Raises `BadInputError` unless the store is Neo4j."""
        if client := getattr(self.store, "client", None):
            return client
        raise BadInputError("A Cypher query needs a Neo4j server, but the store is SQLite. Pass --neo4j URI.")

    def read_setting(self, name: str, default: Any) -> Any:
        """Return the validated value of `name` in workspace.json, or `default` if it is absent or null."""
        value = read_json(self._settings_path).get(name)
        with report_corruption(self._settings_path):
            if value is not None and not _SETTING_VALIDATORS[name](value):
                raise ValueError(name)
        return default if value is None else value

    def write_setting(self, name: str, value: Any) -> None:
        settings = read_json(self._settings_path)
        if settings.get(name) != value:
            write_json(self._settings_path, settings | {name: value})

    @contextmanager
    def lock_and_delete_temporary_files(self, progress: Progress = ignore_progress) -> Iterator[None]:
        """Acquire the workspace lock, then delete the temporary files that a killed command has left."""
        self.store.get_state()  # If the store cannot be reached, no directory is created.
        with self.acquire_lock(progress):
            for directory in (
                self.path,
                self.models_directory,
                self.rejected_rows_directory,
                self.evaluation_directory,
            ):
                for temporary_path in directory.glob("*.draft"):
                    temporary_path.unlink()
            shutil.rmtree(self.scratch_directory, ignore_errors=True)
            yield

    @contextmanager
    def acquire_lock(self, progress: Progress = ignore_progress, timeout: float | None = None) -> Iterator[None]:
        """Acquire the workspace lock, which is also released if its process exits.

        Raises `BusyError` after `timeout` seconds. If `timeout` is None, waits indefinitely.
        """
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / "lock")
        try:
            try:
                lock.acquire(timeout=0)
            except Timeout:
                progress("Waiting for another travelrec command to finish", 0, 0)
                lock.acquire(timeout=-1 if timeout is None else timeout, poll_interval=LOCK_POLL_SECONDS)
        except Timeout:
            raise BusyError("The workspace is locked by another command. Try again when it has finished.") from None
        try:
            yield
        finally:
            lock.release()

    @property
    def is_writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    @property
    def scratch_directory(self) -> Path:
        return self.path / "travelrec-scratch"

    def close(self) -> None:
        self._sqlite_store.close()
        if store := vars(self).pop("store", None):
            store.close()
