"""Atomic file writes, JSON files, and the errors for corrupt or unsupported files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from travelrec.errors import UnavailableError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Even if the process is killed, `path` never has partial content.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` as JSON, atomically."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file does not exist."""
    try:
        with report_corruption(path):
            return json.loads(path.read_bytes()) | {}  # The union raises `TypeError` for a value that is not an object.
    except FileNotFoundError:
        return {}


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert a parsing or structure error in the block to an `UnavailableError` that names `path`."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UnavailableError(f"{path} is corrupt. Restore it from a backup, or delete it.") from error


def check_format(format_number: int, max_format_number: int, source_name: str) -> None:
    """Raise an `UnavailableError` that names `source_name` if `format_number` exceeds `max_format_number`."""
    if format_number > max_format_number:
        raise UnavailableError(
            f"{source_name} has format {format_number}, from a newer travelrec; "
            f"this version supports formats up to {max_format_number}. Upgrade travelrec."
        )
