"""An atomic write of any size to Neo4j, in four phases.

1. Stage. Each patch is serialized into a `TravelrecJournal` node, which queries on the public labels do not match.
2. Commit. One transaction increments the store's revision, and lists the staged changes on the store node.
3. Apply. The staged changes are written as nodes and relationships, each user's history in one transaction.
4. Clean up. The list of staged changes is removed, and then the journal entries that undo does not need.

A small write performs phases 2 and 3 in one transaction. While staged changes are listed, readers overlay them on the
graph. If the writer crashes, the next writer performs phases 3 and 4, or only phase 4 if there was no commit.
"""

import json
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import batched

import pyarrow as pa

from travelrec.arrow_tables import filter_null, get_distinct_values
from travelrec.errors import TravelrecError
from travelrec.records import ListOf, RecordFormat
from travelrec.stores.base import Store, Transaction
from travelrec.stores.neo4j import graph
from travelrec.stores.neo4j.bolt import BoltClient, QueryRunner
from travelrec.stores.neo4j.cypher import JOURNAL_LABEL, STORE_NODE
from travelrec.stores.neo4j.fence import Fence, TransactionFunction, run_sequentially
from travelrec.stores.patch import Patch, apply_patches
from travelrec.stores.state import FORMAT_VERSION, State
from travelrec.tables import KEY_COLUMNS, NON_VISIT_FLAGS

MAX_TRANSACTION_ROWS = 50_000  # Old plus new rows that one transaction can apply within a heap of 1 GB.
COMMIT_STATE = f"MATCH (s:{STORE_NODE}) SET s.format = {FORMAT_VERSION}, s.state = $state, s.revision = $revision"
DELETE_ENTRIES = f"UNWIND $names AS name MATCH (j:{JOURNAL_LABEL} {{name: name}}) DELETE j"
_DELETE_BATCH_SIZE = 20


@dataclass(frozen=True)
class StagedChange:
    """The journal entry name, table and key range of a staged patch, so that a reader can skip irrelevant patches."""

    entry_name: str
    table: str
    first_key: str
    last_key: str


STAGED_CHANGES_FORMAT = ListOf(
    RecordFormat(StagedChange, {"entry": "entry_name", "table": "table", "first": "first_key", "last": "last_key"})
)


def read_journal_entry(run_query: QueryRunner, name: str) -> Patch:
    """Read the journal entry `name`. Raises `CorruptJournalError` if it is missing or corrupt."""
    records = run_query(f"MATCH (j:{JOURNAL_LABEL} {{name: $name}}) RETURN j.data", name=name)
    return Patch.from_bytes(records[0][0] if records else None)


class StagedTransaction(Transaction):
    """A write that stages its patches in the journal, and applies them to the graph at or after the commit."""

    max_patch_rows = 10_000  # A larger transaction has a higher commit time per row.

    def __init__(self, store: Store, client: BoltClient, fence: Fence, unapplied_changes: list[StagedChange]) -> None:
        """Begin a write after `unapplied_changes`, which are committed but could not be applied to the graph.

        This write may replace the rows that caused that failure.
        """
        self._store, self._client, self._fence = store, client, fence
        self.staged_changes = list(unapplied_changes)
        self._has_unapplied_changes = bool(unapplied_changes)
        self._row_count = 0
        # `visits_only` -> trip id -> the booking count that this write adds to the count in the graph.
        self._added_booking_counts: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
        self._dropped_entries: set[str] = set()

    def apply_patch(self, patch: Patch, before: Patch, entry_name: str | None) -> None:
        if entry_name is None:
            entry_name = self.save_journal_entry(patch)
            self._dropped_entries.add(entry_name)
        self.staged_changes.append(StagedChange(entry_name, patch.table, patch.keys[0].as_py(), patch.keys[-1].as_py()))
        self._row_count += patch.row_count + before.row_count
        for visits_only, counts in self._added_booking_counts.items():
            counts.update(_count_bookings_by_trip(patch.bookings, visits_only))
            counts.subtract(_count_bookings_by_trip(before.bookings, visits_only))

    def save_journal_entry(self, patch: Patch) -> str:
        name = secrets.token_hex(8)
        self._fence.run_query(
            f"CREATE (:{JOURNAL_LABEL} {{name: $name, data: $data}})", name=name, data=patch.to_bytes()
        )
        return name

    def drop_journal_entries(self, names: Collection[str]) -> None:
        self._dropped_entries.update(names)

    def retain_journal_entries(self, names: Collection[str]) -> None:
        self.drop_journal_entries(list_journal_entries(self._client.run_read_query).difference(names))

    def find_booked_trips(self, trip_ids: list[str], visits_only: bool = False) -> set[str]:
        if self._has_unapplied_changes:  # An earlier write is partly applied, so the graph's counts are unreliable.
            bookings = self._store.read_table("bookings", columns=["trip_id", *NON_VISIT_FLAGS])
            return _count_bookings_by_trip(bookings, visits_only).keys() & set(trip_ids)
        counts = graph.count_bookings(self._client.run_read_query, trip_ids, visits_only)
        added_counts = self._added_booking_counts[visits_only]
        return {trip_id for trip_id in trip_ids if counts.get(trip_id, 0) + added_counts[trip_id] > 0}

    def commit(self, state: State) -> str | None:
        fits_one_transaction = self._row_count <= MAX_TRANSACTION_ROWS and not self._has_unapplied_changes

        def commit_state(run_query: QueryRunner) -> None:
            staged_json = json.dumps(STAGED_CHANGES_FORMAT.encode(self.staged_changes))
            query = f"{COMMIT_STATE}, s.staged = $staged"
            run_query(query, state=state.to_json(), revision=state.revision, staged=staged_json)
            if fits_one_transaction:
                _write_staged_changes(
                    run_query, partial(run_sequentially, run_query), self.staged_changes, state.revision
                )

        self._fence.run_transaction(commit_state)
        try:
            apply_staged_changes(self._fence, state, [] if fits_one_transaction else self.staged_changes)
            delete_journal_entries(self._fence, self._dropped_entries)
        except TravelrecError as error:
            return f"The write is committed, but updating the graph failed. The next write retries the update. {error}"
        return None


def apply_staged_changes(fence: Fence, state: State, staged_changes: list[StagedChange]) -> None:
    """Apply the committed `staged_changes` to the graph, and remove their list from the store node."""
    _write_staged_changes(fence.run_query, fence.run_parallel_transactions, staged_changes, state.revision)
    fence.run_query(f"MATCH (s:{STORE_NODE}) REMOVE s.staged")


def list_journal_entries(run_query: QueryRunner) -> set[str]:
    """Return the names of all journal entries."""
    return set(run_query(f"MATCH (j:{JOURNAL_LABEL}) RETURN collect(j.name)")[0][0])


def delete_journal_entries(fence: Fence, names: Iterable[str]) -> None:
    for batch in batched(names, _DELETE_BATCH_SIZE, strict=False):
        fence.run_query(DELETE_ENTRIES, names=batch)


def _write_staged_changes(
    run_query: QueryRunner,
    run_functions: Callable[[Iterable[TransactionFunction]], None],
    staged_changes: list[StagedChange],
    revision: int,
) -> None:
    """Write `staged_changes` to the graph. `run_functions` runs the writes of users, which are independent.

    Trips and components are written before users and deleted after them, so that no booking has a dangling reference.
    Only the last staged version of a row is written, so a later change can replace a row that Neo4j rejects.
    """
    deleted_keys = {}
    for table in (*graph.TRIP_TABLES, "changes"):
        if patches := [
            read_journal_entry(run_query, change.entry_name) for change in staged_changes if change.table == table
        ]:
            rows = apply_patches(table, patches[0].rows, patches[1:])
            graph.put_nodes(run_query, table, rows, revision)
            keys = {key for patch in patches for key in patch.keys.to_pylist()}
            deleted_keys[table] = sorted(keys - get_distinct_values(rows, KEY_COLUMNS[table]))
    runs = _split_ascending_runs([change for change in staged_changes if change.table == "users"])
    for index, changes in enumerate(runs):
        later_changes = [change for later_run in runs[index + 1 :] for change in later_run]
        run_functions(
            partial(_write_staged_users, change=change, later_changes=later_changes, revision=revision)
            for change in changes
        )
    for table, table_keys in deleted_keys.items():
        graph.soft_delete_nodes(run_query, table, table_keys)
    # A destination that was written may have changed its country, leaving an orphaned country node.
    if "destinations" in deleted_keys or any(map(deleted_keys.get, graph.TRIP_TABLES)):
        graph.delete_orphans(run_query)


def _split_ascending_runs(changes: list[StagedChange]) -> list[list[StagedChange]]:
    """Split `changes` into runs with ascending key ranges. No user is in two changes of a run, so they commute."""
    runs: list[list[StagedChange]] = []
    for change in changes:
        if not runs or change.first_key <= runs[-1][-1].last_key:
            runs.append([])
        runs[-1].append(change)
    return runs


def _write_staged_users(
    run_query: QueryRunner, change: StagedChange, later_changes: list[StagedChange], revision: int
) -> None:
    """Apply the users patch of `change`, except for the users that `later_changes` overwrite."""
    patch = read_journal_entry(run_query, change.entry_name)
    for later_change in later_changes:
        if later_change.first_key > change.last_key or later_change.last_key < change.first_key:
            continue
        later_patch = read_journal_entry(run_query, later_change.entry_name)
        if later_patch.bookings is not None or patch.bookings is None:
            patch = patch.exclude_keys(later_patch.keys)
    graph.replace_users(run_query, patch, revision)


def _count_bookings_by_trip(bookings: pa.Table | None, visits_only: bool) -> dict[str, int]:
    if bookings is None or not len(bookings):
        return {}
    counts = (filter_null(bookings, *NON_VISIT_FLAGS) if visits_only else bookings)["trip_id"].value_counts()
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))
