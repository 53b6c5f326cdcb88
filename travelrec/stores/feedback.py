"""Feedback on destinations, stored as JSON in the user's row so that undo and erasure include it.

The column `feedback` has the user's own interest and refusals. The column `judgements` has reviewers' thumbs-up and
thumbs-down votes, which do not affect recommendations. Each column has at most one entry per destination.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from travelrec import tables
from travelrec.text import slugify

COLUMNS = ("feedback", "judgements")
STATUS_BY_VERDICT = {"yes": "Interested", "no": "Not interested", "up": "Thumbs up", "down": "Thumbs down"}
IMPLICIT_INTEREST = "Interest"  # The default for a row without a status.
_REQUIRED_FIELD_COUNT = 6  # The number of `Entry` fields without a default.
_EXPLICIT_INTEREST_STATUSES = ("interested", "yes", "y", "true")


class Entry(NamedTuple):
    """Feedback on one destination, stored as a JSON array, so the field order is part of the format."""

    destination_id: str
    destination: str | None
    country: str | None
    date: str | None
    status: str  # Verbatim from the input.
    is_refusal: bool
    # `revision` and `input_name` are set only if the entry was recorded individually, not loaded from a table.
    revision: int = 0  # The id of the change that wrote the entry. Undo uses it to distinguish equal entries.
    input_name: str | None = None  # The destination name in the input. Resolved again when an undo changes the aliases.

    @property
    def day(self) -> str:
        """The `YYYY-MM-DD` prefix of `date`, or "" if the entry is undated."""
        return (self.date or "")[: len("2027-01-04")]


def parse_entries(cell: object) -> list[Entry]:
    """Parse the JSON in `cell`. A null `cell` has no entries."""
    return [Entry(*values) for values in json.loads(cell)] if isinstance(cell, str) else []


def serialize_entries(entries: Iterable[Entry]) -> str | None:
    """Serialize `entries` as JSON, sorted by destination id. Return None if `entries` is empty."""
    sorted_entries = sorted(entries, key=lambda entry: entry.destination_id)
    values = [entry if entry.revision else entry[:_REQUIRED_FIELD_COUNT] for entry in sorted_entries]
    return json.dumps(values, ensure_ascii=False) if sorted_entries else None


def merge_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Return the effective entry for each destination in `entries`.

    A refusal is overridden only by a later entry whose status is in `_EXPLICIT_INTEREST_STATUSES`.
    """
    effective_entries: dict[str, Entry] = {}
    for entry in sorted(entries, key=_get_sort_key):
        previous_entry = effective_entries.get(entry.destination_id)
        if (
            not (previous_entry and previous_entry.is_refusal)
            or entry.is_refusal
            or slugify(entry.status) in _EXPLICIT_INTEREST_STATUSES
        ):
            effective_entries[entry.destination_id] = entry
    return list(effective_entries.values())


def build_entry_table(users: pd.DataFrame, column: str = "feedback") -> pd.DataFrame:
    """Return one row per entry in `column` of `users`. The column `user` has the row index into `users`."""
    cells = tables.select_known_columns(users, [column])[column].reset_index(drop=True).dropna()
    rows = [(row, *entry[:_REQUIRED_FIELD_COUNT]) for row, cell in cells.items() for entry in parse_entries(cell)]
    dtypes: dict[str, Any] = {
        "user": int,
        **dict.fromkeys(Entry._fields[:_REQUIRED_FIELD_COUNT], "str"),
        "is_refusal": bool,
    }
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def _get_sort_key(entry: Entry) -> tuple[bool, str, bool, str, int]:
    """Return the chronological sort key of `entry`. An undated refusal sorts last, so it is never overridden."""
    return entry.is_refusal and not entry.day, entry.day, entry.is_refusal, entry.status, entry.revision
