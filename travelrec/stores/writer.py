"""Atomic writes to either store backend, journaled so that any change can be undone."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import arrow_tables, tables
from travelrec.arrow_tables import Record, build_keys, set_column
from travelrec.errors import BadInputError, CorruptJournalError, require
from travelrec.stores import journal, refusals
from travelrec.stores.base import PAGE_SIZE, Store, Transaction, WriteMode
from travelrec.stores.journal import Change, ChangeKind, Step
from travelrec.stores.patch import Patch
from travelrec.stores.references import ReferenceTracker
from travelrec.stores.state import FORMAT_VERSION
from travelrec.tables import KEY_COLUMNS, TRIP_COMPONENTS

WRITE_BATCH_ROWS = 40_000  # Old plus new rows per batch. One user's history is never split, and may exceed it.
MAX_METADATA_COLUMNS = 470  # Including the standard fields, an export stays within the loader's limit of 500 columns.
PRUNING_INTERVAL = 100  # A small write prunes expired changes if its revision is a multiple of this.

type Rows = pd.DataFrame | pa.Table | list[Record]


@contextmanager
def open_writer(store: Store, kind: ChangeKind | None = "load") -> Iterator[Writer]:
    """Yield an exclusive `Writer` for `store`, and commit at the end of the block. An exception rolls the write back.

    `kind` is the kind of the logged change. If `kind` is None, no change is logged.
    """
    mode: WriteMode = "small" if kind in journal.SMALL_KINDS else "bulk" if kind == "load" else "repair"
    with store.begin_transaction(mode) as transaction:
        writer = Writer(store, transaction, kind)
        yield writer
        writer.commit()
    refusals.delete_refused_recommendations(store, writer.users_with_refusals)


class Writer:
    """Applies patches that are committed atomically. The writing thread reads its own uncommitted writes."""

    def __init__(self, store: Store, transaction: Transaction, kind: ChangeKind | None) -> None:
        self.store, self._transaction = store, transaction
        self.state = store.get_state()
        self.state.counts = store.get_row_counts()
        self.has_changes = False  # A caller that modifies only `state` must set this flag.
        self.warning: str | None = None  # Set if a step after the commit failed.
        self.users_with_refusals: set[str] = set()  # Users whose feedback changed and contains a refusal.
        self.reference_tracker = ReferenceTracker(store, transaction)

        self.change = Change(self.state.revision + 1, kind or "load", datetime.now(UTC).isoformat(timespec="seconds"))
        self._is_logged = kind is not None
        self._changed_tables: set[str] = set()
        self._initial_columns = dict(self.state.columns)
        self._initial_settings = self._get_settings()
        self._cached_reads: dict[str, tuple[list[str], pa.Table]] = {}
        if self.state.format < FORMAT_VERSION:
            self._migrate_rows()
        if self.state.has_unmigrated_listings:
            self._migrate_listings()

    def read_table(self, table: str, keys: Iterable[str]) -> pa.Table:
        """Read the rows of `table` with `keys`, and cache the result for a subsequent write to the same `keys`."""
        sorted_keys = sorted(set(keys))
        if table not in self._cached_reads or self._cached_reads[table][0] != sorted_keys:
            self._cached_reads[table] = sorted_keys, self.store.read_table(table, sorted_keys)
        return self._cached_reads[table][1]

    def put_rows(self, table: str, rows: Rows) -> None:
        """Write `rows` to `table`, replacing any rows with the same keys."""
        self.apply_patch(_build_patch(table, rows))

    def put_users(self, users: Rows, bookings: Rows) -> None:
        """Write `users`, and replace their complete histories with `bookings`, preserving the order of `bookings`."""
        patch, bookings = _build_patch("users", users), _normalize_rows(bookings, "user_id")
        user_rows = tables.find_indices(bookings["user_id"], patch.keys)
        users = set_column(patch.rows, "bookings", np.bincount(user_rows, minlength=len(patch.keys)).astype(float))
        positions = np.arange(len(user_rows)) - np.searchsorted(user_rows, user_rows)
        self.apply_patch(Patch("users", patch.keys, users, set_column(bookings, "position", positions.astype(float))))

    def remove_users(self, user_ids: Iterable[str]) -> None:
        """Delete the users with `user_ids`, with their bookings and published recommendations."""
        self.remove_rows("users", user_ids)

    def remove_rows(self, table: str, keys: Iterable[str], is_journaled: bool = True) -> None:
        sorted_keys = sorted(keys)
        empty_rows = arrow_tables.from_records([], KEY_COLUMNS[table])
        for start in range(0, len(sorted_keys), PAGE_SIZE):
            empty_bookings = empty_rows if table == "users" else None
            batch_keys = build_keys(sorted_keys[start : start + PAGE_SIZE])
            self.apply_patch(Patch(table, batch_keys, empty_rows, empty_bookings), is_journaled)

    def apply_patch(self, patch: Patch, is_journaled: bool = True) -> None:
        """Write `patch` in batches. If `is_journaled`, save the rows before and after each batch in the journal."""
        if not len(patch.keys):
            return
        keys = patch.keys.to_pylist()
        _check_key_lengths(patch)
        histories = None if patch.bookings is None else self.read_table("bookings", keys)
        before = Patch(patch.table, patch.keys, self.read_table(patch.table, keys), histories)
        self._cached_reads.clear()
        self._track_patch(patch, before)
        is_journaled = is_journaled and self._is_logged
        if is_journaled:
            self._changed_tables.add(patch.table)
        max_row_count = min(WRITE_BATCH_ROWS, self._transaction.max_patch_rows)
        for batch, batch_before in _split_patch(patch, before, max_row_count):
            entry_name = None
            if is_journaled:
                entry_name = self._transaction.save_journal_entry(batch)
                self.change.steps.append(
                    Step(patch.table, self._transaction.save_journal_entry(batch_before), entry_name)
                )
            self._transaction.apply_patch(batch, batch_before, entry_name)

    def put_changes(self, changes: list[Change]) -> None:
        self.apply_patch(_build_patch("changes", [change.to_record() for change in changes]), is_journaled=False)

    def erase_from_journal(self, is_erased: Callable[[str], bool]) -> None:
        """Remove each user id for which `is_erased` is true from the journal, so that no undo can restore the id."""
        changes, modified_changes = journal.read_changes(self.store), []
        self._transaction.retain_journal_entries(
            {name for change in (*changes, self.change) for name in change.entries}
        )
        for change in changes:
            original_entries = change.entries
            for step in (step for step in change.steps if step.table == "users"):
                step.before = self._erase_from_entry(step.before, is_erased)
                step.after = step.after and self._erase_from_entry(step.after, is_erased)
            if change.user_id and is_erased(change.user_id):
                change.user_id, change.description = None, "a forgotten user"
                original_entries = []  # Forces the change to be rewritten.
            if change.entries != original_entries:
                modified_changes.append(change)
        self.put_changes(modified_changes)

    def drop_unreferenced_rows(self) -> None:
        """Delete the trips that are neither booked nor listed, then the unlisted components that no trip references."""
        if self._is_logged:
            self._save_components(self.change, self.reference_tracker.pop_unlinked_trips())
        self.remove_rows("trips", self.reference_tracker.find_unreferenced_trips())
        for table, keys in self.reference_tracker.find_unreferenced_components().items():
            self.remove_rows(table, keys)
        self.apply_patch(_build_patch("trips", self.reference_tracker.find_stale_visit_flags()), is_journaled=False)
        self.reference_tracker.clear_marks()

    def commit(self) -> None:
        """Log the change and commit it as a new revision. Do nothing unless `has_changes` is set."""
        if not self.has_changes:
            return
        self.drop_unreferenced_rows()
        self.change.keeps_model_current |= self._changed_tables == {"departures"}
        if self._is_logged:
            self._log_change()
        self.state.revision += 1
        self.state.model_neutral_revision_count += self.change.keeps_model_current
        self.warning = self._transaction.commit(self.state)

    def _log_change(self) -> None:
        """Write `self.change` to the change log, and prune expired changes."""
        for table, columns in self.state.columns.items():
            if new_columns := sorted(set(columns).difference(self._initial_columns.get(table, ()))):
                self.change.new_columns[table] = new_columns
        self.change.new_columns.pop("changes", None)
        for name, value in self._get_settings().items():
            if value != self._initial_settings[name]:
                self.change.settings[name] = [self._initial_settings[name], value]
        self.put_changes([self.change])
        if self.change.kind not in journal.SMALL_KINDS or self.change.id % PRUNING_INTERVAL == 0:
            expired_changes = list(journal.find_expired_changes(journal.read_changes(self.store)))
            self.remove_rows("changes", [change.key for change in expired_changes], is_journaled=False)
            self._transaction.drop_journal_entries([name for change in expired_changes for name in change.entries])

    def _get_settings(self) -> dict[str, object]:
        return {"aliases": self.state.aliases, "rating_scale": self.state.rating_scale}

    def _track_patch(self, patch: Patch, before: Patch) -> None:
        """Update the state's counts and columns, and track the rows that `patch` may leave unreferenced."""
        self.has_changes = True
        if patch.table not in ("users", "changes"):
            self.state.catalog_token = secrets.token_hex(8)
        for table in (patch.table, "bookings"):
            new_rows, old_rows = patch.get_rows(table), before.get_rows(table)
            if new_rows is not None and old_rows is not None:
                if table in self.state.counts:
                    self.state.counts[table] += len(new_rows) - len(old_rows)
                self._add_columns(table, arrow_tables.get_non_null_column_names(new_rows))
        self.reference_tracker.track_patch(patch, before)
        if patch.table == "users":
            self.users_with_refusals |= refusals.find_users_with_new_feedback(patch.rows, before.rows)

    def _add_columns(self, table: str, names: list[str]) -> None:
        columns = self.state.columns
        if new_names := set(names).difference(columns.get(table, ())):
            stored_metadata = set(tables.get_metadata_columns(chain.from_iterable(columns.values())))
            added_metadata = set(tables.get_metadata_columns(new_names)) - stored_metadata
            require(
                not added_metadata or len(stored_metadata) + len(added_metadata) <= MAX_METADATA_COLUMNS,
                f"The store has {len(stored_metadata)} metadata columns, and {len(added_metadata)} more would "
                f"exceed the limit of {MAX_METADATA_COLUMNS}. Nothing was stored.",
            )
            columns[table] = sorted([*columns.get(table, ()), *new_names])

    def _save_components(self, change: Change, trip_ids: set[str]) -> None:
        """Save the components of `trip_ids` in journal entries of `change`."""
        for index, component in enumerate(TRIP_COMPONENTS if trip_ids else ()):
            keys = {tables.split_trip_id(trip_id)[index] for trip_id in trip_ids} - {""}
            if len(rows := self.store.read_table(f"{component}s", keys)):
                change.component_entries.append(
                    self._transaction.save_journal_entry(_build_patch(f"{component}s", rows))
                )

    def _erase_from_entry(self, name: str, is_erased: Callable[[str], bool]) -> str:
        """Rewrite the journal entry `name` without erased users, and return its new name. Delete a corrupt entry."""
        try:
            patch = self.store.read_journal_entry(name)
        except CorruptJournalError:
            self._transaction.drop_journal_entries([name])
            return name
        if not (erased_ids := list(filter(is_erased, patch.keys.to_pylist()))):
            return name
        self._transaction.drop_journal_entries([name])
        return self._transaction.save_journal_entry(patch.exclude_keys(build_keys(erased_ids)))

    def _migrate_rows(self) -> None:
        """Migrate the rows of format 1 or 2. The migration is committed only together with another change."""
        changes = journal.read_changes(self.store)
        self.state.format, self.state.unmigrated_change = FORMAT_VERSION, None
        for change in changes:
            with suppress(CorruptJournalError):
                self._add_after_entries(change)
        self.put_changes(changes)
        self.reference_tracker.mark_keys(
            "trips", arrow_tables.get_distinct_values(self.store.read_table("trips"), "trip_id")
        )
        self.apply_patch(_build_patch("trips", self.reference_tracker.find_stale_visit_flags()), is_journaled=False)
        self.reference_tracker.clear_marks()
        self.has_changes = False

    def _migrate_listings(self) -> None:
        """Mark the listed trips that have no departure. The migration is committed only with another change."""
        trip_ids = arrow_tables.get_distinct_values(self.store.read_table("departures", columns=["trip_id"]), "trip_id")
        trips = [
            trip | {"listed": tables.LISTED_WITHOUT_DEPARTURES}
            for trip in self.store.read_records("trips")
            if "listed" in trip and trip["trip_id"] not in trip_ids
        ]
        self.apply_patch(_build_patch("trips", trips), is_journaled=False)
        self.state.has_unmigrated_listings = self.has_changes = False

    def _add_after_entries(self, change: Change) -> None:
        """Add `after` entries to the format-2 `change`, which has only `before` entries, from the current rows."""
        steps, trip_ids = [], set()
        journaled_keys: dict[tuple[str, bool], set[str]] = {}
        for step in change.steps:
            before = self.store.read_journal_entry(step.before)
            seen_keys = journaled_keys.setdefault((before.table, before.bookings is None), set())
            keys = [key for key in before.keys.to_pylist() if key not in seen_keys]
            before = before.exclude_keys(build_keys(seen_keys.intersection(before.keys.to_pylist())))
            seen_keys.update(keys)
            histories = None if before.bookings is None else self.store.read_table("bookings", keys)
            after = Patch(before.table, before.keys, self.store.read_table(before.table, keys), histories)
            steps.append(
                Step(
                    before.table,
                    self._transaction.save_journal_entry(before),
                    self._transaction.save_journal_entry(after),
                )
            )
            trip_ids |= arrow_tables.get_distinct_values(before.bookings or before.rows, "trip_id")
        self._transaction.drop_journal_entries(change.entries)
        change.steps = steps
        self._save_components(change, trip_ids)


def _normalize_rows(rows: Rows, key_column: str) -> pa.Table:
    """Return `rows` as an Arrow table sorted by `key_column`, without its all-null columns."""
    if isinstance(rows, list):
        rows = arrow_tables.from_records(rows, key_column)
    elif isinstance(rows, pd.DataFrame):
        rows = arrow_tables.from_frame(rows[list(dict.fromkeys([key_column, *tables.get_non_null_columns(rows)]))])
    return arrow_tables.sort_by_key(
        rows.select(list(dict.fromkeys([key_column, *arrow_tables.get_non_null_column_names(rows)]))), key_column
    )


def _build_patch(table: str, rows: Rows) -> Patch:
    sorted_rows = _normalize_rows(rows, KEY_COLUMNS[table])
    return Patch(table, sorted_rows[KEY_COLUMNS[table]].combine_chunks(), sorted_rows)


def _split_patch(patch: Patch, before: Patch, max_row_count: float) -> Iterator[tuple[Patch, Patch]]:
    """Split `patch` and `before` into pairs with the same keys and about `max_row_count` rows in total."""
    if patch.row_count + before.row_count <= max_row_count:
        yield patch, before
        return
    batch_indices = np.cumsum(patch.count_rows_by_key() + before.count_rows_by_key()) // max_row_count
    starts = np.flatnonzero(np.diff(batch_indices, prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(patch.keys)], strict=True):
        key_range = patch.keys[start].as_py(), patch.keys[end - 1].as_py()
        yield patch.slice_keys(*key_range), before.slice_keys(*key_range)


def _check_key_lengths(patch: Patch) -> None:
    """Raise `BadInputError` if a key or a country in `patch` is longer than `tables.MAX_INDEXED_LENGTH`.

    Neo4j indexes keys and countries, and would reject a long value only after a large write has been committed.
    """
    for name in {KEY_COLUMNS[patch.table], "country"}.intersection(patch.rows.column_names):
        longest_value = max(filter(None, patch.rows[name].to_pylist()), key=len, default="")
        if len(longest_value) > tables.MAX_INDEXED_LENGTH:
            raise BadInputError(
                f"{name} must have at most {tables.MAX_INDEXED_LENGTH:,} characters, got {len(longest_value):,} in "
                f"{longest_value[:40]!r}…. Nothing was stored."
            )
