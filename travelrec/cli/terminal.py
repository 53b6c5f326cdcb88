"""Terminal output. Control characters are escaped and markup is disabled, so that stored text is printed literally."""

import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from travelrec.progress import Progress, ignore_progress
from travelrec.text import escape_control_characters

LOG_INTERVAL_SECONDS = 10  # Between progress lines, if standard error is not a terminal.


def print_stderr(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)


def print_stdout(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(line))


@contextmanager
def open_csv_output() -> Iterator[BinaryIO]:
    """Yield a binary stream to standard output. If standard output is a terminal, control characters are escaped."""
    if not sys.stdout.isatty():
        yield sys.stdout.buffer
        return
    with tempfile.TemporaryFile() as temporary_file:
        yield temporary_file
        temporary_file.seek(0)
        for line in temporary_file:
            print_stdout(line.decode().removesuffix("\r\n"))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right_aligned_columns: Sequence[str] = ()
) -> None:
    """Print `rows` under `header`, omitting empty columns and right-aligning `right_aligned_columns`."""
    rows = list(rows)
    nonempty_indices = [index for index in range(len(header)) if any(row[index] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index in nonempty_indices:
        table.add_column(
            Text(header[index]), justify="right" if header[index] in right_aligned_columns else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(escape_control_characters(row[index])) for index in nonempty_indices))
    Console(width=None if sys.stdout.isatty() else 240).print(table)
    print()


@contextmanager
def display_progress(has_streamed_output: bool = False) -> Iterator[Progress]:
    """Yield a progress callback that draws a bar if standard error is a terminal, and otherwise logs periodically.

    If `has_streamed_output` and standard output is a terminal, no progress is displayed among the results.
    """
    if has_streamed_output and sys.stdout.isatty():
        yield ignore_progress
    elif sys.stderr.isatty():
        with _open_progress_bar() as update_bar:
            yield update_bar
    else:
        yield _create_progress_logger()


def _create_progress_logger() -> Progress:
    """Return a callback that prints a line when the task changes, and then every `LOG_INTERVAL_SECONDS`."""
    last_task, next_log_time = "", time.monotonic() + LOG_INTERVAL_SECONDS

    def log_progress(task: str, completed_count: int, total_count: int) -> None:
        nonlocal last_task, next_log_time
        if task != last_task or time.monotonic() > next_log_time:
            has_counts = task == last_task and total_count != 0
            print_stderr(f"{task}: {completed_count:,} of {total_count:,}" if has_counts else f"{task}...")
            last_task, next_log_time = task, time.monotonic() + LOG_INTERVAL_SECONDS

    return log_progress


@contextmanager
def _open_progress_bar() -> Iterator[Progress]:
    """Yield a callback that draws the current task as a transient bar on standard error."""
    from rich import progress as rich_progress

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
    )
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        current_task = ""

        def update_bar(task: str, completed_count: int, total_count: int) -> None:
            nonlocal current_task
            if task != current_task:
                for task_id in bar.task_ids:
                    bar.remove_task(task_id)
                bar.add_task(escape_control_characters(task), total=total_count or None)
                current_task = task
            bar.update(bar.task_ids[0], completed=completed_count)

        yield update_bar
