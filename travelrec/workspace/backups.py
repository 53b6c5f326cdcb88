"""Backs up a workspace to one zip file, and restores it into SQLite or Neo4j.

| Member | Content |
|---|---|
| `manifest.json` | `format`, and the store's `state` |
| `store/NNNNNN` | The rows, as patches in the order in which they are applied |
| `files/...` | The workspace's files, by their relative paths |
"""

import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from travelrec.errors import BadInputError, Question, UnsettledError, require
from travelrec.files import check_format, replace_atomically
from travelrec.home import store_guard
from travelrec.home.directory import WorkspaceDirectory
from travelrec.progress import Progress
from travelrec.stores import replication
from travelrec.stores.patch import Patch
from travelrec.stores.state import State
from travelrec.stores.writer import open_writer
from travelrec.text import format_count
from travelrec.workspace import file_erasure

BACKUP_FORMAT = 1
_MANIFEST_NAME = "manifest.json"
_BACKUP_FILE_PATTERN = re.compile(
    r"model\.arrow|last-load\.json|models/[^/]+\.arrow|set-aside/[^/]+\.csv|evaluation/(result\.json|ranks\.parquet|plain\.arrow)"
)
_BACKUP_SETTINGS = ("layouts", "money")  # Keys of workspace.json. The store address is excluded.


def write_backup(directory: WorkspaceDirectory, path: Path, progress: Progress) -> str:
    """Write a snapshot of the store and then the workspace files to `path`. Return a summary message."""
    store = directory.store
    require(store.get_state().revision, f"{store.name} is empty, so no backup was written. Check --home.")
    require(not path.exists() or _is_backup(path), f"{path} exists and is not a backup, so it was not overwritten.")

    def write_store(temporary_path: Path) -> tuple[State, dict[str, int]]:
        with zipfile.ZipFile(temporary_path, "w") as archive:
            for index, patch in enumerate(replication.read_content(store)):
                progress("Backing up", 0, 0)
                archive.writestr(f"store/{index:06}", patch.to_bytes())
        return store.get_state(), store.get_row_counts()

    with replace_atomically(path) as temporary_path:
        state, counts = store.read_snapshot(lambda: write_store(temporary_path))
        lock = directory.acquire_lock(progress) if directory.is_writable else nullcontext()
        with lock, zipfile.ZipFile(temporary_path, "a") as archive:
            if directory.is_writable:
                file_erasure.apply_pending_erasures(directory, store.get_state())
            for name in _list_backup_files(directory):
                archive.write(directory.path / name, f"files/{name}")
            settings = {name: directory.read_setting(name, {}) for name in _BACKUP_SETTINGS}
            manifest = {
                "format": BACKUP_FORMAT,
                "state": replace(state, unmigrated_change=None).to_json(),
                "settings": settings,
            }
            archive.writestr(_MANIFEST_NAME, json.dumps(manifest))
    return f"Saved {_format_counts(counts)} to {path}."


def restore_backup(directory: WorkspaceDirectory, path: Path, is_confirmed: bool, progress: Progress) -> str:
    """Replace the store content and the workspace files with the backup at `path`. Return a summary message.

    Unless `is_confirmed`, raises `UnsettledError` if the restore would replace stored data or switch stores.
    """
    with _open_backup(path) as (archive, backup_state, settings), directory.lock_and_delete_temporary_files(progress):
        store = directory.store
        if any((counts := store.get_row_counts()).values()) and not is_confirmed:
            cause = f"{store.name} has {_format_counts(counts)}, which the backup would replace. Nothing was changed."
            remedy = "Restore into a new --home, or add --yes. `travelrec undo` reverts the data, but not the models."
            raise UnsettledError(Question("confirm", cause, remedy))
        if not is_confirmed:
            store_guard.check_store(directory, is_load=False, backup_state=backup_state)
        progress("Restoring", 0, 0)
        member_names = sorted(archive.namelist())
        patches = (Patch.from_bytes(archive.read(name)) for name in member_names if name.startswith("store/"))
        with open_writer(store, "restore") as writer:
            for previous_store in directory.list_stores()[1:]:
                for identity, fingerprints in previous_store.get_state().tombstones.items():
                    writer.state.add_tombstones(set(fingerprints), identity)
            replication.replace_content(writer, backup_state, patches)
            writer.change.description = f"{path.name} ({_format_counts(writer.state.counts)})"
        store_guard.bind_store(directory, is_load=True, is_confirmed=True)

        file_erasure.reset_checkpoint(directory)  # The files may contain users who were erased after the backup.
        file_names = {name.removeprefix("files/") for name in member_names if name.startswith("files/")}
        for name in filter(_BACKUP_FILE_PATTERN.fullmatch, file_names):
            with (
                replace_atomically(directory.path / name) as temporary_path,
                temporary_path.open("wb") as file,
                archive.open(f"files/{name}") as member,
            ):
                shutil.copyfileobj(member, file)
        for name in set(_list_backup_files(directory)) - file_names:
            if not name.startswith("set-aside/"):  # Rejected rows have no other copy.
                (directory.path / name).unlink()
        for name in _BACKUP_SETTINGS:
            directory.write_setting(name, settings[name])
        file_erasure.apply_pending_erasures(directory, writer.state)
        if backup_state.tombstones and counts["users"]:
            store.purge_deleted_rows()
    return f"Restored {_format_counts(writer.state.counts)} into {store.name}. {writer.warning or ''}".rstrip()


@contextmanager
def _open_backup(path: Path) -> Iterator[tuple[zipfile.ZipFile, State, dict]]:
    """Verify the checksums of the backup at `path`, then yield its archive, store state and settings."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = json.loads(archive.read(_MANIFEST_NAME))
            check_format(manifest["format"], BACKUP_FORMAT, f"The backup {path}")
            if corrupt_member_name := archive.testzip():
                raise ValueError(corrupt_member_name)
            state, settings = State.from_json(manifest["state"]), manifest["settings"]
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise BadInputError(f"{path} is corrupt, or is not a travelrec backup. Nothing was changed.") from error
        yield archive, state, settings


def _is_backup(path: Path) -> bool:
    """Return whether `path` is a zip file with a manifest, or is empty."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _MANIFEST_NAME in archive.namelist()
    return path.stat().st_size == 0


def _list_backup_files(directory: WorkspaceDirectory) -> list[str]:
    paths = [*directory.path.glob("*"), *directory.path.glob("*/*")]
    return sorted(
        filter(_BACKUP_FILE_PATTERN.fullmatch, (path.relative_to(directory.path).as_posix() for path in paths))
    )


def _format_counts(counts: dict[str, int]) -> str:
    return f"{format_count(counts['bookings'], 'booking')} of {format_count(counts['users'], 'user')}"
