"""A reference model of a store's content after any sequence of writes. It uses plain dicts and no product code."""

from copy import deepcopy
from dataclasses import dataclass, field

LOAD_KINDS = ("load", "restore")
RETAINED_COUNT = 10


@dataclass
class LoggedChange:
    """A change in the model's log, with snapshots of all rows before and after it."""

    id: int
    kind: str
    before: dict
    after: dict
    targets: list = field(default_factory=list)
    is_undone: bool = False


class ReferenceModel:
    """`rows` maps (table, user_id, key) to a dict. A booking's `posted` has a sequence number per posted column."""

    def __init__(self):
        self.rows, self.changes, self.erased_user_ids = {}, [], set()

    def get_table(self, table):
        return {key: row for key, row in self.rows.items() if key[0] == table}

    def commit_change(self, change_id, kind, rows, targets=()):
        rows = self.drop_erased_rows(rows)
        self.changes.append(LoggedChange(change_id, kind, deepcopy(self.rows), deepcopy(rows), list(targets)))
        self.rows = rows

    def list_retained_changes(self):
        expired_ids = [
            change.id
            for kinds in (LOAD_KINDS, ("undo",))
            for change in [change for change in self.changes if change.kind in kinds][:-RETAINED_COUNT]
        ]
        return [change for change in self.changes if change.id not in expired_ids]

    def find_last_load(self):
        loads = [
            change for change in self.list_retained_changes() if change.kind in LOAD_KINDS and not change.is_undone
        ]
        return loads[-1] if loads else None

    def undo_change(self, change_id, target):
        """Revert the change `target`, and log that as the change `change_id`."""
        rows = {}
        for key in {*self.rows, *target.before}:
            if row := revert_row(target.before.get(key), target.after.get(key), self.rows.get(key), key[0]):
                rows[key] = row
        targets = [target, *target.targets]
        for depth, change in enumerate(targets):
            change.is_undone = depth % 2 == 0
        self.commit_change(change_id, "undo", rows, targets)

    def erase_user(self, user_id):
        self.erased_user_ids.add(user_id)
        self.rows = self.drop_erased_rows(self.rows)
        for change in self.changes:
            change.before, change.after = self.drop_erased_rows(change.before), self.drop_erased_rows(change.after)

    def drop_erased_rows(self, rows):
        return {key: row for key, row in rows.items() if key[1] not in self.erased_user_ids}


def revert_row(before, after, current, table):
    """Revert each value of `current` to `before`, unless it has been changed or posted since `after`.

    A row of the `table` "feedback" or "consent" is reverted as a single value.
    """
    if current == after:
        return before
    if not (before and after and current) or table in ("feedback", "consent"):
        return current
    posted_after, posted_current = (row.get("posted") or {} for row in (after, current))
    return {
        name: before.get(name)
        if value == after.get(name) and posted_after.get(name) == posted_current.get(name)
        else value
        for name, value in current.items()
    }
