"""The callback through which a long-running job reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # The task's description, the completed count and the total count.


def ignore_progress(task: str, completed_count: int, total_count: int) -> None:
    """Discard the progress update. This is the default `Progress` callback."""
