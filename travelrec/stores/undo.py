"""Undo of any retained change. Data that later changes stored is preserved."""

from collections.abc import Callable, Mapping

from travelrec import arrow_tables, tables
from travelrec.arrow_tables import Record, build_keys, get_distinct_values, group_records
from travelrec.errors import NotFoundError, require
from travelrec.stores import feedback_recording, journal, three_way_merge
from travelrec.stores.journal import Change
from travelrec.stores.patch import Patch
from travelrec.stores.references import COMPONENT_TABLES
from travelrec.stores.writer import Writer
from travelrec.tables import KEY_COLUMNS


def undo_change(writer: Writer, change_id: int | None) -> Change:
    """Revert the change `change_id` and return it. If `change_id` is None, revert the last load that is not undone."""
    changes = journal.read_changes(writer.store)
    target_change = _find_target_change(changes, change_id)
    journal.check_integrity(target_change)
    reverter = _Reverter(writer)
    for step in reversed(target_change.steps):
        reverter.revert_step(
            writer.store.read_journal_entry(step.before), writer.store.read_journal_entry(step.after or "")
        )
    reverter.restore_references(target_change)
    _revert_settings(writer, target_change)

    inverse_change = writer.change
    inverse_change.target_ids = [target_change.id, *target_change.target_ids]
    inverse_change.keeps_model_current = target_change.keeps_model_current
    inverse_change.description = f"change {target_change.id}"
    toggled_changes = [change for change in changes if change.id in inverse_change.target_ids]
    for change in toggled_changes:
        change.is_undone = inverse_change.target_ids.index(change.id) % 2 == 0
    writer.put_changes(toggled_changes)
    writer.drop_unreferenced_rows()
    if "aliases" in target_change.settings:
        feedback_recording.reresolve_refusals(writer)
    drop_empty_columns(writer, target_change.new_columns)
    return target_change


def drop_empty_columns(writer: Writer, columns_by_table: Mapping[str, list[str]]) -> None:
    """Remove from the state each column in `columns_by_table` that is null in every row."""
    for table, names in columns_by_table.items():
        empty_columns = set(names) - {KEY_COLUMNS[table]}
        for page in writer.store.iterate_pages(table, sorted(empty_columns)) if empty_columns else ():
            if not (empty_columns := empty_columns.difference(tables.get_non_null_columns(page))):
                break
        writer.state.columns[table] = [
            name for name in writer.state.columns.get(table, ()) if name not in empty_columns
        ]


def _find_target_change(changes: list[Change], change_id: int | None) -> Change:
    if change_id is None:
        if loads := [change for change in changes if change.kind in journal.LOAD_KINDS and not change.is_undone]:
            return loads[-1]
        raise NotFoundError("There is no load to undo. To list the other changes, run: travelrec changes")
    target_change = next((change for change in changes if change.id == change_id), None)
    if target_change is None:
        raise NotFoundError(
            f"There is no change {change_id}, or it has expired. To list the change ids, run: travelrec changes"
        )
    require(
        not target_change.is_undone,
        f"Change {change_id} has been undone already. To redo it, undo the change that reverted it.",
    )
    return target_change


def _revert_settings(writer: Writer, target_change: Change) -> None:
    state = writer.state
    if "aliases" in target_change.settings:
        versions = (*target_change.settings["aliases"], state.aliases)
        fields = sorted({field for version in versions for field in version})
        aliases = {
            field: three_way_merge.revert_mapping(*(version.get(field, {}) for version in versions)) for field in fields
        }
        state.aliases = {field: mapping for field, mapping in aliases.items() if mapping}
    scale_before, scale_after = target_change.settings.get("rating_scale", [None, None])
    if state.rating_scale == scale_after:
        state.rating_scale = scale_before
    if "layouts" in target_change.settings:
        writer.change.settings["layouts"] = target_change.settings["layouts"][::-1]


class _Reverter:
    """Reverts the steps of one change, and then restores the rows that the reverted rows reference."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._store = writer, writer.store
        self._trip_ids: set[str] = set()  # The trips that were reverted, or that reverted rows reference.

    def revert_step(self, before: Patch, after: Patch) -> None:
        if before.table == "users":
            self._revert_users(before, after)
        else:
            is_departures = before.table == "departures"
            revert_function = three_way_merge.revert_optional_row if is_departures else three_way_merge.revert_node
            self._revert_rows(before, after, revert_function)

    def restore_references(self, target_change: Change) -> None:
        """Re-create the trips and components that later changes deleted as unreferenced, and update `listed`."""
        departure_trip_ids = get_distinct_values(self._store.read_table("departures", columns=["trip_id"]), "trip_id")
        stored_trips = {trip["trip_id"]: trip for trip in self._store.read_records("trips", self._trip_ids)}
        trips = []
        for trip_id in self._trip_ids:
            trip = stored_trips.get(trip_id) or {"trip_id": trip_id, **tables.get_component_ids(trip_id)}
            if trip_id in departure_trip_ids:
                trip = trip | {"listed": tables.LISTED_BY_DEPARTURES}
            elif trip.get("listed") == tables.LISTED_BY_DEPARTURES:
                trip = {"trip_id": trip_id, **tables.get_component_ids(trip_id)}
            if trip != stored_trips.get(trip_id):
                trips.append(trip)
        component_patches = list(map(self._store.read_journal_entry, target_change.component_entries))
        for index, table in enumerate(COMPONENT_TABLES):
            key_column = KEY_COLUMNS[table]
            keys = {tables.split_trip_id(trip_id)[index] for trip_id in self._trip_ids} - {""}
            missing_keys = keys - get_distinct_values(self._store.read_table(table, keys, []), key_column)
            saved_rows = {
                row[key_column]: row
                for patch in component_patches
                if patch.table == table
                for row in arrow_tables.to_records(patch.rows)
            }
            rows = [saved_rows.get(key, {}) | {key_column: key, "listed": None} for key in missing_keys]
            self._writer.put_rows(table, rows)
        self._writer.put_rows("trips", trips)

    def _revert_rows(self, before: Patch, after: Patch, revert_function: Callable[..., Record | None]) -> None:
        table, key_column, keys = before.table, KEY_COLUMNS[before.table], before.keys.to_pylist()
        old_rows, new_rows, current_rows = (
            {row[key_column]: row for row in arrow_tables.to_records(rows)}
            for rows in (before.rows, after.rows, self._writer.read_table(table, keys))
        )
        reverted_rows = {
            key: revert_function(old_rows.get(key), new_rows.get(key), current_rows.get(key)) for key in keys
        }
        changed_rows = [row for key, row in reverted_rows.items() if row and row != current_rows.get(key)]
        self._writer.put_rows(table, changed_rows)
        self._writer.remove_rows(table, [key for key in current_rows if not reverted_rows[key]])
        self._trip_ids.update(
            row["trip_id"] for row in (*reverted_rows.values(), *current_rows.values()) if row and "trip_id" in row
        )
        if table != "departures":
            self._writer.reference_tracker.mark_keys(table, keys)

    def _revert_users(self, before: Patch, after: Patch) -> None:
        """Restore the `before` rows of the users who are unmodified since `after`, and three-way merge the rest."""
        keys = before.keys.to_pylist()
        modified_ids = arrow_tables.find_differing_keys(after.rows, self._writer.read_table("users", keys), "user_id")
        if after.bookings is not None:
            modified_ids |= arrow_tables.find_differing_keys(
                after.bookings, self._writer.read_table("bookings", keys), "user_id"
            )
        self._writer.apply_patch(before.exclude_keys(build_keys(modified_ids)))
        if before.bookings is not None:
            self._trip_ids |= get_distinct_values(before.bookings, "trip_id")
        if not modified_ids:
            return
        unmodified_ids = build_keys(set(keys) - modified_ids)
        current_rows = [self._writer.read_table(table, modified_ids) for table in ("users", "bookings")]
        patches = (
            before.exclude_keys(unmodified_ids),
            after.exclude_keys(unmodified_ids),
            Patch("users", before.keys, *current_rows),
        )
        user_versions = [group_records(patch.rows, "user_id") for patch in patches]
        history_versions = [group_records(patch.bookings, "user_id") if patch.bookings else {} for patch in patches]
        users, bookings = [], []
        for user_id in modified_ids:
            history = three_way_merge.revert_history(*(version.get(user_id, []) for version in history_versions))
            old_user, new_user, current_user = (version.get(user_id, [None])[0] for version in user_versions)
            if user := three_way_merge.revert_user(old_user, new_user, current_user, history):
                users.append(user)
                bookings += history
        self._trip_ids.update(booking["trip_id"] for booking in bookings)
        self._writer.put_users(users, arrow_tables.build_history(bookings))
        self._writer.remove_users(modified_ids.intersection(user_versions[-1]) - {user["user_id"] for user in users})
