"""Reads the complete content of a store as patches, and replaces another store's content with those patches."""

from collections.abc import Iterable, Iterator

from travelrec.arrow_tables import build_keys, from_frame, get_distinct_values
from travelrec.stores.base import Store
from travelrec.stores.patch import Patch
from travelrec.stores.references import COMPONENT_TABLES
from travelrec.stores.state import State
from travelrec.stores.tombstones import Tombstones
from travelrec.stores.undo import drop_empty_columns
from travelrec.stores.writer import Writer
from travelrec.tables import KEY_COLUMNS

_NODE_TABLES = [*COMPONENT_TABLES, "trips", "departures"]  # In dependency order: referenced tables first.


def read_content(store: Store) -> Iterator[Patch]:
    """Yield all rows of `store` as patches. The patches share one state only within `Store.read_snapshot`."""
    for table in _NODE_TABLES:
        for rows in map(from_frame, store.iterate_pages(table)):
            yield Patch(table, rows[KEY_COLUMNS[table]].combine_chunks(), rows)
    for users, bookings in (map(from_frame, block) for block in store.iterate_user_blocks()):
        yield Patch("users", users["user_id"].combine_chunks(), users, bookings)


def replace_content(writer: Writer, source_state: State, patches: Iterable[Patch]) -> None:
    """Make the store of `writer` a copy of the source store, which has `source_state` and the content `patches`.

    A user who is erased in either store stays erased.
    """
    store, state = writer.store, writer.state
    target_tombstones, source_tombstones = Tombstones(state), Tombstones(source_state)
    keys_to_delete = {
        table: get_distinct_values(store.read_table(table, columns=[]), KEY_COLUMNS[table])
        for table in ("users", *reversed(_NODE_TABLES))
    }
    if source_tombstones:
        erased_ids = set(filter(source_tombstones.has_id, keys_to_delete["users"]))
        keys_to_delete["users"] -= erased_ids
        writer.remove_rows("users", erased_ids, is_journaled=False)
        writer.erase_from_journal(source_tombstones.has_id)
    is_exact_copy = True
    for patch in patches:
        keys = patch.keys.to_pylist()
        if patch.table == "users" and (
            excluded_ids := [
                key for key in keys if target_tombstones.is_possibly_erased(key, key in keys_to_delete["users"])
            ]
        ):
            is_exact_copy, patch = False, patch.exclude_keys(build_keys(excluded_ids))
        keys_to_delete[patch.table].difference_update(keys)
        writer.apply_patch(patch)
    for table, keys in keys_to_delete.items():
        writer.remove_rows(table, keys)
    writer.drop_unreferenced_rows()
    drop_empty_columns(
        writer,
        {
            table: sorted(set(names) - set(source_state.columns.get(table, ())))
            for table, names in state.columns.items()
        },
    )
    for table in (*_NODE_TABLES, "users", "bookings"):
        state.columns[table] = sorted({*state.columns.get(table, ()), *source_state.columns.get(table, ())})

    for identity, fingerprints in source_state.tombstones.items():
        state.add_tombstones(set(fingerprints), identity)
    state.identity, state.aliases, state.rating_scale = (
        source_state.identity,
        source_state.aliases,
        source_state.rating_scale,
    )
    state.has_unmigrated_listings = source_state.has_unmigrated_listings
    # The revision is monotonic. This offset reproduces the `version` that the source's models were trained on.
    state.model_neutral_revision_count = (
        state.revision + 1 - (source_state.revision - source_state.model_neutral_revision_count) - (not is_exact_copy)
    )
    writer.has_changes = True
