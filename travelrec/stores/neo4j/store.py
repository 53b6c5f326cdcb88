"""The Neo4j implementation of `Store`, with optimistic snapshot reads and serialized writes."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from travelrec.arrow_tables import build_keys, concat_tables, filter_keys, from_columns
from travelrec.errors import BusyError, CorruptJournalError, TravelrecError, UnavailableError
from travelrec.files import check_format
from travelrec.stores import journal
from travelrec.stores.base import COUNTED_TABLES, LOCK_TIMEOUT_SECONDS, PUBLISHED_COLUMNS, Store, Transaction, WriteMode
from travelrec.stores.neo4j import cypher, migrations, publishing, transaction
from travelrec.stores.neo4j.bolt import BoltClient, QueryRunner
from travelrec.stores.neo4j.cypher import LABELS, LOCK_NODE, STORE_NODE, format_node, quote_identifier
from travelrec.stores.neo4j.direct_transaction import DirectTransaction
from travelrec.stores.neo4j.fence import Fence, acquire_fence
from travelrec.stores.neo4j.transaction import STAGED_CHANGES_FORMAT, StagedChange, StagedTransaction
from travelrec.stores.patch import Patch, apply_patches
from travelrec.stores.state import FORMAT_VERSION, State
from travelrec.tables import KEY_COLUMNS, NUMERIC_COLUMNS

READ_RETRY_TIMEOUT_SECONDS = 60  # The maximum retry time for a read that conflicts with commits.
MAX_UNLOCKED_READ_ATTEMPTS = 2  # Later attempts acquire the write lock.
SMALL_WRITE_TIMEOUT_SECONDS = 15  # Including the wait for the lock.
_HEAD_PROPERTIES = "s.format, s.state, s.staged, s.edition, s.phase, s.patches"
# The new token fences off a writer that has lost the lock.
_LOCK_AND_READ_HEAD = f"""MATCH (lock:{LOCK_NODE}) SET lock.held = true
    WITH lock MATCH (s:{STORE_NODE}) SET s.writer = $token RETURN {_HEAD_PROPERTIES}"""
_READER_THREAD_COUNT = 4  # The server uses one core per query.
_KEYS_PER_QUERY = 2500
_MAX_KEY = "\U0010ffff"


@dataclass(frozen=True)
class _StoreHead:
    """The properties of the store node. A read is consistent if they are equal before and after that read."""

    format_version: int = FORMAT_VERSION
    state_json: str | None = None
    staged_json: str | None = None
    edition: str | None = None
    phase: str | None = None  # Set only in format 1.
    patch_count: int | None = None  # Incremented when lists of the current edition are replaced.

    @property
    def staged_changes(self) -> list[StagedChange]:
        return STAGED_CHANGES_FORMAT.decode(json.loads(self.staged_json or "[]"))


class Neo4jStore(Store):
    """A store in `database` on the Neo4j server at `uri`."""

    def __init__(self, uri: str, database: str | None = None) -> None:
        super().__init__()
        self.name = f"Neo4j {uri}"
        self.client = BoltClient(uri, database)
        if migrations.is_upgrade_required_for_reads(self._fetch_head().phase):
            with self._acquire_write_lock():
                pass

    def read_journal_entry(self, name: str) -> Patch:
        return transaction.read_journal_entry(self.client.run_read_query, name)

    def publish_recommendations(self, batches: Iterable[pd.DataFrame], max_row_count: int) -> int:
        with self._acquire_write_lock() as (fence, state, _), self._pin_view(state, []):
            return publishing.publish_recommendations(fence, batches, max_row_count)

    def read_published_recommendations(self, user_ids: list[str]) -> pa.Table:
        expressions = _build_property_expressions("t", PUBLISHED_COLUMNS)
        expressions |= _build_property_expressions("u", ["user_id", "user_name"])
        expressions |= _build_property_expressions("r", publishing.NODE_COLUMNS)
        expressions |= _build_property_expressions("t", ["destination_id"])
        match_clause = f"""MATCH (s:{STORE_NODE}) UNWIND $keys AS key
            MATCH {format_node("users", "key", "u")}-[:IS_OFFERED]->(r:TravelrecRecommendation)-[:OF]->(t:TravelrecTrip)
            WHERE r.edition = s.edition WITH key, u, r, t ORDER BY key, r.rank"""
        return self.read_snapshot(
            lambda: from_columns(
                PUBLISHED_COLUMNS,
                _collect_columns(self.client.run_read_query, match_clause, expressions, keys=user_ids),
            )
        )

    def delete_published_recommendations(self, user_ids: list[str], destination_ids: list[str]) -> None:
        self.client.run_transaction(
            lambda run_query: publishing.delete_recommendations(run_query, user_ids, destination_ids)
        )

    def purge_deleted_rows(self) -> None:
        """Do nothing. Neo4j retains deleted text in its logs and store files, which a client cannot purge."""

    def close(self) -> None:
        self.client.close()

    def _fetch_state(self) -> State:
        return self._parse_state(self._fetch_head())

    def _run_in_snapshot[T](self, read: Callable[[], T]) -> T:
        """Call `read`, and retry after a concurrent commit, even if `read` raised. Neo4j has no snapshot isolation."""
        deadline = time.monotonic() + READ_RETRY_TIMEOUT_SECONDS
        for attempt in count():
            with ExitStack() as stack:
                if attempt >= MAX_UNLOCKED_READ_ATTEMPTS:  # Frequent posts would otherwise starve a long read.
                    with suppress(TravelrecError):
                        stack.enter_context(self.client.acquire_lock(LOCK_NODE, LOCK_TIMEOUT_SECONDS))
                head = self._fetch_head()
                try:
                    with self._pin_view(self._parse_state(head), head.staged_changes):
                        result = read()
                except Exception as error:
                    is_unreachable = isinstance(error, UnavailableError) and not isinstance(error, CorruptJournalError)
                    if is_unreachable or self._fetch_head() == head:
                        raise
                else:
                    if self._fetch_head() == head:
                        return result
            if time.monotonic() > deadline:
                break
        raise BusyError(
            f"Concurrent writes invalidated every read attempt for {READ_RETRY_TIMEOUT_SECONDS} s. Try again."
        )

    @contextmanager
    def _begin_transaction(self, mode: WriteMode) -> Iterator[Transaction]:
        if mode == "small":
            token = secrets.token_hex(8)
            with self.client.begin_transaction(
                _LOCK_AND_READ_HEAD, SMALL_WRITE_TIMEOUT_SECONDS, token=token
            ) as open_transaction:
                head = self._parse_head(open_transaction.first_records)
                state = self._parse_state(head)
                # A graph that needs initialization, migration or recovery falls through to the staged path.
                if head.state_json and state.format == FORMAT_VERSION and not head.staged_json:
                    with self._pin_view(state, [], open_transaction.run_query):
                        yield DirectTransaction(open_transaction, state.revision + 1)
                    return
        with self._acquire_write_lock(allow_unapplied=mode == "repair") as (fence, state, unapplied_changes):
            staged_transaction = StagedTransaction(self, self.client, fence, unapplied_changes)
            try:
                with self._pin_view(state, staged_transaction.staged_changes):
                    yield staged_transaction
            except Exception as error:
                if not isinstance(error, UnavailableError) or isinstance(error, CorruptJournalError):
                    with suppress(UnavailableError):  # If recovery fails, the next writer retries it.
                        fence.check_token()  # A lost lock is reported as the cause of the failure.
                        self._recover_writes(fence)
                raise

    @contextmanager
    def _acquire_write_lock(self, allow_unapplied: bool = False) -> Iterator[tuple[Fence, State, list[StagedChange]]]:
        """Acquire the write lock, recover from earlier writes, and yield the fence, the state and unapplied changes.

        Committed changes that cannot be applied raise `UnavailableError`, unless `allow_unapplied` is set.
        """
        head = self._fetch_head()
        if head.state_json is None or head.format_version < FORMAT_VERSION:
            for statement in cypher.SCHEMA_STATEMENTS:
                self.client.run_write_query(statement)
            query = f"MERGE (s:{STORE_NODE}) ON CREATE SET s.format = $format, s.revision = 0, s.state = $state"
            self.client.run_write_query(query, format=FORMAT_VERSION, state=State().to_json())
        with acquire_fence(self.client) as fence:
            head = self._fetch_head()
            migrations.upgrade_graph(fence, head.format_version, head.phase, self._parse_state(head).revision)
            unapplied_changes = []
            try:
                self._recover_writes(fence)
            except BusyError:
                raise
            except TravelrecError as error:
                if not (unapplied_changes := self._fetch_head().staged_changes):
                    raise
                if not allow_unapplied:
                    raise UnavailableError(
                        f"The last large write is committed, but could not be applied to the graph. {error} "
                        "Fix that error and try again, or revert that write with: travelrec undo"
                    ) from error
            yield fence, self._parse_state(head), unapplied_changes

    def _recover_writes(self, fence: Fence) -> None:
        """Apply the changes that an earlier writer committed, and delete unreferenced journal entries."""
        head = self._fetch_head()
        state = self._parse_state(head)
        if head.staged_json:
            transaction.apply_staged_changes(fence, state, head.staged_changes)
        with self._pin_view(state, []):
            retained_names = {name for change in journal.read_changes(self) for name in change.entries}
        transaction.delete_journal_entries(
            fence, transaction.list_journal_entries(self.client.run_read_query) - retained_names
        )

    def _fetch_head(self) -> _StoreHead:
        return self._parse_head(self.client.run_read_query(f"MATCH (s:{STORE_NODE}) RETURN {_HEAD_PROPERTIES}"))

    def _parse_head(self, records: list) -> _StoreHead:
        head = _StoreHead(*records[0]) if records else _StoreHead()
        with self._translate_parse_errors():
            check_format(head.format_version, FORMAT_VERSION, f"The graph in {self.name}")
        return head

    def _parse_state(self, head: _StoreHead) -> State:
        with self._translate_parse_errors():
            return State.from_json(head.state_json)

    @contextmanager
    def _translate_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, TypeError) as error:
            raise UnavailableError(f"The TravelrecStore node in {self.name} is corrupt. Restore a backup.") from error

    @contextmanager
    def _pin_view(
        self, state: State, staged_changes: list[StagedChange], run_query: QueryRunner | None = None
    ) -> Iterator[None]:
        """Pin `state` for this thread. The thread's reads overlay `staged_changes`, and use `run_query` if given."""
        self._local.staged_changes = staged_changes
        self._local.run_query = run_query or self.client.run_read_query
        self._local.visible_revision = state.revision + (run_query is not None)
        with self._pin_state(state):
            yield

    def _get_staged_changes(self, table: str) -> list[StagedChange]:
        patch_table = "users" if table == "bookings" else table
        return [change for change in self._local.staged_changes if change.table == patch_table]

    def _overlay_staged_changes(self, table: str, rows: pa.Table, first_key: str, last_key: str) -> pa.Table:
        """Return `rows` of `table` after applying the staged patches to the keys from `first_key` to `last_key`."""
        changes = [
            change
            for change in self._get_staged_changes(table)
            if change.first_key <= last_key and change.last_key >= first_key
        ]
        if not changes:
            return rows
        patches = [self.read_journal_entry(change.entry_name).slice_keys(first_key, last_key) for change in changes]
        return apply_patches(table, rows, patches).select(rows.column_names)

    def _count_rows(self) -> dict[str, int]:
        aggregates = {table: (LABELS.get(table), "count(n)") for table in COUNTED_TABLES}
        aggregates["bookings"] = (LABELS["users"], "sum(n.bookings)")
        row_counts = {}
        for table, (label, aggregate) in aggregates.items():
            query = f"MATCH (n:{label}) WHERE n._load <= $revision RETURN {aggregate}"
            row_counts[table] = self._local.run_query(query, revision=self._local.visible_revision)[0][0]
        return row_counts

    def _select_by_keys(self, table: str, columns: list[str], keys: list[str]) -> pa.Table:
        expressions = _build_property_expressions("n", self._filter_stored_columns(table, columns))
        run_query, revision = self._local.run_query, self._local.visible_revision
        if table == "bookings":
            expressions |= {"user_id": "key"} | _build_property_expressions("t", expressions.keys() & {"trip_id"})
            match_clause = f"""MATCH {format_node("users", "key", "u")}-[n:TOOK]->(t:TravelrecTrip)
                WHERE n._load <= $revision WITH n, t, key ORDER BY key, n.position"""
        else:
            match_clause = f"MATCH {format_node(table, 'key')} WHERE n._load <= $revision WITH n, key ORDER BY key"

        def fetch_batch(start: int) -> dict[str, Sequence]:
            batch_keys = keys[start : start + _KEYS_PER_QUERY]
            return _collect_columns(
                run_query, f"UNWIND $keys AS key {match_clause}", expressions, keys=batch_keys, revision=revision
            )

        with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
            is_parallel = len(keys) > _KEYS_PER_QUERY and run_query == self.client.run_read_query
            map_batches = pool.map if is_parallel else map
            batches = list(map_batches(fetch_batch, range(0, len(keys), _KEYS_PER_QUERY)))
        values_by_name = {name: list(chain.from_iterable(batch[name] for batch in batches)) for name in expressions}
        rows = from_columns(columns, values_by_name)
        if self._get_staged_changes(table):
            rows = filter_keys(
                self._overlay_staged_changes(table, rows, keys[0], keys[-1]), KEY_COLUMNS[table], build_keys(keys)
            )
        return rows

    def _select_page(self, table: str, columns: list[str], after_key: str, limit: int) -> pa.Table:
        key_column, staged_changes = KEY_COLUMNS[table], self._get_staged_changes(table)
        if not staged_changes:
            return self._select_nodes(table, columns, f"n.{key_column} > $after", limit, after=after_key)
        segments: list[pa.Table] = []  # A segment ends at a staged change's `last_key`, so it needs few patches.
        condition = f"$after < n.{key_column} <= $last"
        while sum(map(len, segments)) < limit and after_key < _MAX_KEY:
            last_key = min(
                (change.last_key for change in staged_changes if change.last_key > after_key), default=_MAX_KEY
            )
            rows = self._select_nodes(table, columns, condition, limit, after=after_key, last=last_key)
            if len(rows) == limit:
                last_key = rows[key_column][-1].as_py()
            rows = self._overlay_staged_changes(table, rows, after_key, last_key)
            segments.append(rows.filter(pc.greater(rows[key_column], after_key)))
            after_key = last_key
        return concat_tables(segments)[:limit]

    def _select_users_by_name(
        self, columns: list[str], terms: list[str], is_exact: bool, limit: int | None
    ) -> pa.Table:
        if is_exact:
            condition = "n.name_key IN $terms"
        else:
            condition = " AND ".join(f"n.name_key CONTAINS $terms[{index}]" for index in range(len(terms)))
        if not self._get_staged_changes("users"):
            return self._select_nodes("users", columns, condition, limit, terms=terms)
        rows = self._select_nodes("users", list(dict.fromkeys([*columns, "name_key"])), condition, None, terms=terms)
        rows = self._overlay_staged_changes("users", rows, "", _MAX_KEY)
        if is_exact:
            rows = filter_keys(rows, "name_key", build_keys(terms))
        for substring in () if is_exact else terms:
            rows = rows.filter(pc.match_substring(rows["name_key"], substring))
        return rows.select(columns)[:limit]

    def _select_nodes(
        self, table: str, columns: list[str], condition: str, limit: int | None, **parameters: Any
    ) -> pa.Table:
        """Select the first `limit` nodes of `table`, in key order, that satisfy `condition`. Ignore staged changes."""
        match_clause = f"""MATCH (n:{LABELS[table]}) WHERE {condition} AND n._load <= $revision
            WITH n ORDER BY n.{KEY_COLUMNS[table]}"""
        if limit is not None:
            match_clause += " LIMIT $limit"
        expressions = _build_property_expressions("n", self._filter_stored_columns(table, columns))
        parameters |= {"revision": self._local.visible_revision, "limit": limit}
        return from_columns(columns, _collect_columns(self._local.run_query, match_clause, expressions, **parameters))


def _collect_columns(
    run_query: QueryRunner, match_clause: str, expressions: dict[str, str], **parameters: Any
) -> dict[str, Sequence]:
    """Run `match_clause`, and return one list per entry of `expressions`, by column name.

    Cypher's `collect` drops nulls, so a null is transferred as NaN or as an empty string.
    """
    projections = ", ".join(
        f"collect(coalesce({expression}, {'NaN' if name in NUMERIC_COLUMNS else repr('')})) AS c{index}"
        for index, (name, expression) in enumerate(expressions.items())
    )
    return dict(zip(expressions, run_query(f"{match_clause} RETURN {projections}", **parameters)[0], strict=True))


def _build_property_expressions(variable: str, columns: Iterable[str]) -> dict[str, str]:
    """Return, for each of `columns`, the Cypher expression for that property of `variable`."""
    return {name: f"{variable}.{quote_identifier(name)}" for name in columns}
