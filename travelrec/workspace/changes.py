"""Lists the store's changes, and undoes a change along with its load report and saved column mappings."""

from typing import Any

import pandas as pd

from travelrec.errors import require
from travelrec.home.directory import WorkspaceDirectory
from travelrec.stores import journal
from travelrec.stores.base import Store
from travelrec.stores.journal import Change
from travelrec.stores.three_way_merge import revert_mapping
from travelrec.stores.undo import undo_change
from travelrec.stores.writer import open_writer
from travelrec.text import format_count

_COLUMN_TYPES: dict[str, Any] = {
    "id": int,
    "time": "str",
    "kind": "str",
    "description": "str",
    "user_id": "str",
    "is_undone": bool,
}


def list_changes(store: Store) -> pd.DataFrame:
    """Return the journal of `store`, newest first."""
    rows = [
        (change.id, change.time, change.kind, change.description, change.user_id, change.is_undone)
        for change in reversed(journal.read_changes(store))
    ]
    return pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)


def revert_change(directory: WorkspaceDirectory, change_id: int | str | None) -> str:
    """Undo the change `change_id`, or the last load if `change_id` is None, and return a summary message.

    The caller must hold the workspace lock.
    """
    require(
        change_id is None or (str(change_id).isascii() and str(change_id).isdecimal() and len(str(change_id)) < 20),
        f"change must be an id that `travelrec changes` lists, got {change_id!r}.",
    )
    with open_writer(directory.store, "undo") as writer:
        undone_change = undo_change(writer, None if change_id is None else int(change_id))
        load_ids = [change.id for change in journal.read_changes(directory.store) if change.kind in journal.LOAD_KINDS]
    if [undone_change.id] == load_ids[-1:]:
        directory.report_path.unlink(missing_ok=True)
    _revert_column_mappings(directory, undone_change)
    booking_count_text = format_count(writer.state.counts["bookings"], "booking")
    return (
        f"Reverted the {undone_change.kind} of {undone_change.description}. The store now has {booking_count_text}. "
        f"To redo that change, undo change {writer.change.id}. {writer.warning or ''}"
    ).rstrip()


def _revert_column_mappings(directory: WorkspaceDirectory, change: Change) -> None:
    column_mappings = directory.read_setting("layouts", {})
    if "layouts" in change.settings:
        before, after = change.settings["layouts"]
        directory.write_setting("layouts", revert_mapping(before, after, column_mappings))
    elif change.time is None and change.kind == "load":  # Format 2 saved the previous mappings in workspace.json.
        directory.write_setting(
            "layouts", column_mappings and directory.read_setting("before_load", {}).get("layouts", column_mappings)
        )
