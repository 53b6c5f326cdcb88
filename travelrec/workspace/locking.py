"""Exclusive access to a workspace for commands that write."""

from collections.abc import Iterator
from contextlib import contextmanager

from travelrec.home import store_guard
from travelrec.home.directory import WorkspaceDirectory
from travelrec.progress import Progress, ignore_progress
from travelrec.stores.journal import ChangeKind
from travelrec.stores.writer import Writer, open_writer
from travelrec.workspace import file_erasure


@contextmanager
def lock_workspace(
    directory: WorkspaceDirectory,
    progress: Progress = ignore_progress,
    is_load: bool = False,
    is_confirmed: bool = False,
) -> Iterator[None]:
    """Acquire the workspace lock and apply pending erasures. See `bind_store` for `is_load` and `is_confirmed`."""
    with directory.lock_and_delete_temporary_files(progress):
        store_guard.bind_store(directory, is_load, is_confirmed)
        file_erasure.apply_pending_erasures(directory, directory.store.get_state())
        yield
        if is_load:
            store_guard.save_store_identity(directory)


@contextmanager
def open_locked_writer(
    directory: WorkspaceDirectory, kind: ChangeKind, timeout: float | None = None
) -> Iterator[Writer]:
    """Acquire the workspace lock and open a writer. Unlike `lock_workspace`, this needs no extra state read."""
    store = directory.store
    with directory.acquire_lock(timeout=timeout):
        store_guard.bind_store(directory, is_load=False, is_confirmed=False)
        with open_writer(store, kind) as writer:
            file_erasure.apply_pending_erasures(directory, writer.state)
            yield writer
