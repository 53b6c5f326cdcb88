"""The interface between the loader and a `Workspace`."""

from contextlib import AbstractContextManager
from typing import Protocol

from travelrec.home.directory import WorkspaceDirectory
from travelrec.progress import Progress


class LoadTarget(Protocol):
    """The members of a `Workspace` that a load uses."""

    directory: WorkspaceDirectory

    def acquire_lock(self, progress: Progress, is_load: bool, is_confirmed: bool) -> AbstractContextManager[None]:
        """Acquire the workspace's lock."""
