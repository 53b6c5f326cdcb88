"""The change log in the table `changes`. Each change references journal entries with its old and new rows."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from travelrec.errors import CorruptJournalError
from travelrec.records import ListOf, RecordFormat
from travelrec.stores.base import Store

ChangeKind = Literal["load", "restore", "post", "feedback", "judgement", "undo"]

LOAD_KINDS = ("load", "restore")  # The kinds that `undo` reverts if `change_id` is None.
SMALL_KINDS = ("post", "feedback", "judgement")
RETAINED_COUNTS: dict[tuple[str, ...], int] = {LOAD_KINDS: 10, ("undo",): 10, SMALL_KINDS: 1000}


@dataclass
class Step:
    """The names of the two journal entries that store the rows for a patch's keys, before and after the patch."""

    table: str
    before: str
    after: str | None = None  # None until a format-2 journal has been migrated.


@dataclass
class Change:
    """One committed write, with the data needed to undo it."""

    id: int  # The revision that the change created.
    kind: ChangeKind
    time: str | None = None  # ISO 8601, in UTC. Format 2 did not store it.
    description: str = ""  # Never contains a user's id or name.
    user_id: str | None = None  # Set for a post or feedback that affects exactly one user.
    keeps_model_current: bool = False
    is_undone: bool = False
    # For an undo: the id of the reverted change, followed by the `target_ids` of that change.
    target_ids: list[int] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # Oldest first.
    # Journal entries with the components of the trips that this change unlinked. A later change may delete them.
    component_entries: list[str] = field(default_factory=list)
    new_columns: dict[str, list[str]] = field(default_factory=dict)  # By table.
    # [before, after] for each of `aliases`, `layouts` and `rating_scale` that this change modified.
    settings: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return format_key(self.id)

    @property
    def entries(self) -> list[str]:
        """The names of all journal entries that this change references."""
        return [*(name for step in self.steps for name in (step.before, step.after) if name), *self.component_entries]

    def to_record(self) -> dict[str, str]:
        """Return this change as a row of the table `changes`."""
        text = json.dumps(_CHANGE_FORMAT.encode(self))
        return {"change_id": self.key, "change": text, "checksum": _compute_checksum(self.key, text)}


def format_key(change_id: int) -> str:
    """Zero-pad `change_id`, so that keys sort in id order."""
    return f"{change_id:012}"


def read_changes(store: Store) -> list[Change]:
    """Return the retained changes of `store`, oldest first. A change whose row is corrupt has no steps."""

    def read_log() -> list[Change]:
        if unmigrated_change := store.get_state().unmigrated_change:
            return [_CHANGE_FORMAT.decode(unmigrated_change)]
        return sorted(map(_decode_change, store.read_records("changes")), key=lambda change: change.id)

    return store.read_snapshot(read_log)


def find_expired_changes(changes: list[Change]) -> Iterator[Change]:
    """Yield the `changes`, given oldest first, that exceed the limits in `RETAINED_COUNTS`."""
    for kinds, retained_count in RETAINED_COUNTS.items():
        yield from [change for change in changes if change.kind in kinds][:-retained_count]


def check_integrity(change: Change) -> None:
    """Raise `CorruptJournalError` if the stored row of `change` is corrupt."""
    if change.description == _CORRUPT_DESCRIPTION:
        raise CorruptJournalError(f"The record of change {change.id} is corrupt, so it cannot be undone.")


def _compute_checksum(key: str, text: str | None) -> str:
    return f"{zlib.crc32(f'{key} {text}'.encode()):08x}"


def _decode_change(record: dict[str, str]) -> Change:
    """Decode `record`. A corrupt record becomes a load, so that `undo` without an id cannot skip it."""
    key = record["change_id"]
    if record.get("checksum") != _compute_checksum(key, record.get("change")):
        return Change(int(key) if key.isdecimal() else 0, "load", description=_CORRUPT_DESCRIPTION)
    return _CHANGE_FORMAT.decode(json.loads(record["change"]))


_CORRUPT_DESCRIPTION = "(damaged record)"
_CHANGE_FORMAT = RecordFormat(
    Change,
    {
        "id": "id",
        "kind": "kind",
        "time": "time",
        "description": "description",
        "user_id": "user_id",
        "is_quiet": "keeps_model_current",
        "is_undone": "is_undone",
        "targets": "target_ids",
        "steps": "steps",
        "part_entries": "component_entries",
        "new_columns": "new_columns",
        "settings": "settings",
    },
    steps=ListOf(RecordFormat(Step, {"table": "table", "before": "before", "after": "after"})),
)
