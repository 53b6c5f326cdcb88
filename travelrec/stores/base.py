"""The abstract interface of a store and its transactions. tests/stores/test_contract.py tests the contract."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import tables
from travelrec.arrow_tables import Record, concat_tables, from_columns, to_frame, to_records
from travelrec.errors import BusyError
from travelrec.stores.patch import Patch
from travelrec.stores.state import State
from travelrec.tables import KEY_COLUMNS

COUNTED_TABLES = [table for table in KEY_COLUMNS if table != "changes"]
PAGE_SIZE = 50_000  # Rows per page of a keyed table.
BOOKINGS_PER_BLOCK = 200_000  # Approximate, since a user's history is never split.
LOCK_TIMEOUT_SECONDS = 3  # The timeout for the write lock, which a writer in another workspace may hold.
PUBLISHED_COLUMNS = (
    *tables.RECOMMENDATION_COLUMNS,
    "trip_id",
    "accommodation_id",
    "transport_id",
    "model",
    *tables.OFFER_COLUMNS,
)

UserBlock = tuple[pd.DataFrame, pd.DataFrame]  # (users, bookings)
# "small" writes the rows of a few users with low latency. "repair" is like "bulk", but may also follow a committed
# write that Neo4j cannot apply.
WriteMode = Literal["bulk", "small", "repair"]


class Transaction(ABC):
    """The backend-specific part of a write. Before `commit`, the write is visible only to the writing thread."""

    max_patch_rows = math.inf  # Overridden by a backend that is faster with batches below `WRITE_BATCH_ROWS`.

    @abstractmethod
    def apply_patch(self, patch: Patch, before: Patch, entry_name: str | None) -> None:
        """Write `patch`. `before` has the current rows for `patch.keys`. `entry_name` is the patch's journal entry."""

    @abstractmethod
    def save_journal_entry(self, patch: Patch) -> str:
        """Save `patch` in the journal, and return the name of the entry."""

    @abstractmethod
    def drop_journal_entries(self, names: Collection[str]) -> None:
        """Delete the journal entries in `names`."""

    @abstractmethod
    def retain_journal_entries(self, names: Collection[str]) -> None:
        """Delete the journal entries that are not in `names`."""

    @abstractmethod
    def find_booked_trips(self, trip_ids: list[str], visits_only: bool = False) -> set[str]:
        """Return the subset of `trip_ids` that a booking references, counting only visits if `visits_only`."""

    @abstractmethod
    def commit(self, state: State) -> str | None:
        """Commit the write with `state`, and return a warning if a step after the commit failed.

        An exception means that the write was not committed.
        """


class Store(ABC):
    """A database of bookings and the rows that they reference. Reads never write, and see only complete writes."""

    name: str  # The display name, which contains no password.

    def __init__(self) -> None:
        self._local = threading.local()  # Has the attribute `state` while the thread is in a snapshot or a transaction.

    def get_state(self) -> State:
        """Return the state of this thread's snapshot or transaction, or else the latest committed state."""
        return self._local.state if self._is_state_pinned() else self._fetch_state()

    def read_snapshot[T](self, read: Callable[[], T]) -> T:
        """Call `read` so that all its reads see one state, and return its result. `read` may be retried.

        This is not a context manager, so that a suspended generator cannot leave a snapshot open.
        """
        return read() if self._is_state_pinned() else self._run_in_snapshot(read)

    @contextmanager
    def begin_transaction(self, mode: WriteMode = "bulk") -> Iterator[Transaction]:
        """Begin an exclusive write. Within the block, `get_state()` returns the state to modify and commit."""
        if self._is_state_pinned():
            raise BusyError(
                "The store cannot be written during another store call in the same thread, "
                "such as from a progress callback."
            )
        with self._begin_transaction(mode) as transaction:
            yield transaction

    def get_row_counts(self) -> dict[str, int]:
        """Return the row count of each table in `COUNTED_TABLES`."""
        return dict.fromkeys(COUNTED_TABLES, 0) | (self.get_state().counts or self.read_snapshot(self._count_rows))

    def read_frame(
        self, table: str, keys: Iterable[str] | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return the result of `read_table` as a DataFrame."""
        return to_frame(self.read_table(table, keys, columns))

    def read_records(
        self, table: str, keys: Iterable[str] | None = None, columns: Sequence[str] | None = None
    ) -> list[Record]:
        """Return the result of `read_table` as a list of records."""
        return to_records(self.read_table(table, keys, columns))

    def read_table(
        self, table: str, keys: Iterable[str] | None = None, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Read the rows of `table` with `keys`, sorted by key, and bookings also by position.

        None for `keys` or `columns` selects all. The key column is always included.
        """
        sorted_keys = None if keys is None else sorted(set(keys))

        def read_rows() -> pa.Table:
            names = self._resolve_columns(table, columns)
            if sorted_keys == [] or not self._filter_stored_columns(table, names):
                return from_columns(names, {})
            if sorted_keys:
                return self._select_by_keys(table, names, sorted_keys)
            if table == "bookings":
                return self.read_table(table, self.read_table("users", None, [])["user_id"].to_pylist(), columns)
            pages = [self._select_page(table, names, "", PAGE_SIZE)]
            while len(pages[-1]) == PAGE_SIZE:
                pages.append(self._select_page(table, names, pages[-1][KEY_COLUMNS[table]][-1].as_py(), PAGE_SIZE))
            return concat_tables(pages)

        return self.read_snapshot(read_rows)

    def read_page(self, table: str, after_key: str, limit: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Read the first `limit` rows of `table` whose keys are greater than `after_key`."""

        def read_rows() -> pd.DataFrame:
            names = self._resolve_columns(table, columns)
            if not self._filter_stored_columns(table, names):
                return to_frame(from_columns(names, {}))
            return to_frame(self._select_page(table, names, after_key, limit))

        return self.read_snapshot(read_rows)

    def iterate_pages(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield all rows of `table`, one page at a time."""
        if table == "bookings":
            yield from (bookings for _, bookings in self.iterate_user_blocks(["user_id"], columns))
            return
        after_key = ""
        while len(page := self.read_page(table, after_key, PAGE_SIZE, columns)):
            after_key = page[KEY_COLUMNS[table]].iloc[-1]
            yield page

    def read_user_block(
        self, after_key: str, user_columns: Sequence[str] | None, booking_columns: Sequence[str] | None
    ) -> UserBlock:
        """Read the users whose ids follow `after_key`, and their bookings, up to about `BOOKINGS_PER_BLOCK`."""

        def read_block() -> UserBlock:
            columns = None if user_columns is None else [*user_columns, "bookings"]
            users = self.read_page("users", after_key, PAGE_SIZE, columns)
            if len(users):
                users = users.iloc[: 1 + np.searchsorted(np.cumsum(users["bookings"]), BOOKINGS_PER_BLOCK)]
            return users, self.read_frame("bookings", users["user_id"].tolist(), booking_columns)

        return self.read_snapshot(read_block)

    def iterate_user_blocks(
        self, user_columns: Sequence[str] | None = None, booking_columns: Sequence[str] | None = None
    ) -> Iterator[UserBlock]:
        """Yield all users and their bookings in blocks. The blocks share one state only within `read_snapshot`."""
        read_block = partial(self.read_user_block, user_columns=user_columns, booking_columns=booking_columns)
        users, bookings = read_block("")
        while len(users):
            yield users, bookings
            users, bookings = read_block(users["user_id"].iloc[-1])

    def read_users_by_name(self, name_keys: Iterable[str], columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Read the users whose `name_key` is in `name_keys`."""
        return self._read_matching_users(list(name_keys), is_exact=True, limit=None, columns=columns)

    def read_users_by_name_substrings(
        self, substrings: list[str], limit: int, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Read the first `limit` users, in id order, whose `name_key` contains all `substrings`."""
        return self._read_matching_users(substrings, is_exact=False, limit=limit, columns=columns)

    def _read_matching_users(
        self, terms: list[str], is_exact: bool, limit: int | None, columns: Sequence[str] | None
    ) -> pd.DataFrame:
        def read_users() -> pd.DataFrame:
            names = self._resolve_columns("users", columns)
            if not self._filter_stored_columns("users", ["name_key"]):
                return to_frame(from_columns(names, {}))
            return to_frame(self._select_users_by_name(names, terms, is_exact, limit))

        return self.read_snapshot(read_users)

    def _resolve_columns(self, table: str, columns: Sequence[str] | None) -> list[str]:
        """Return the key column of `table`, followed by `columns` or, if that is None, by all stored columns."""
        names = self.get_state().columns.get(table, []) if columns is None else columns
        return list(dict.fromkeys([KEY_COLUMNS[table], *names]))

    def _filter_stored_columns(self, table: str, columns: Sequence[str]) -> list[str]:
        """Return the `columns` that the state lists for `table`. Any other column is null, and needs no query."""
        stored_columns = self.get_state().columns.get(table, [])
        return [name for name in columns if name in stored_columns]

    def _is_state_pinned(self) -> bool:
        return hasattr(self._local, "state")

    @contextmanager
    def _pin_state(self, state: State) -> Iterator[None]:
        """Make `get_state` return `state` in this thread for the duration of the block."""
        self._local.state = state
        try:
            yield
        finally:
            del self._local.state

    @abstractmethod
    def read_journal_entry(self, name: str) -> Patch:
        """Read the journal entry `name`. Raises `CorruptJournalError` if it is missing or corrupt."""

    @abstractmethod
    def publish_recommendations(self, batches: Iterable[pd.DataFrame], max_row_count: int) -> int:
        """Replace the published recommendations with `batches`, and return the row count.

        `batches` have the `PUBLISHED_COLUMNS`, and at most `max_row_count` rows in total.
        """

    @abstractmethod
    def read_published_recommendations(self, user_ids: list[str]) -> pa.Table:
        """Read the published recommendations of `user_ids`, sorted by user and rank."""

    @abstractmethod
    def delete_published_recommendations(self, user_ids: list[str], destination_ids: list[str]) -> None:
        """Delete the published recommendations for each pair in `zip(user_ids, destination_ids)`."""

    @abstractmethod
    def purge_deleted_rows(self) -> None:
        """Remove the database's remaining copies of deleted rows, if the backend supports that operation."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _fetch_state(self) -> State: ...

    @abstractmethod
    def _run_in_snapshot[T](self, read: Callable[[], T]) -> T: ...

    @abstractmethod
    def _begin_transaction(self, mode: WriteMode) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _count_rows(self) -> dict[str, int]: ...

    @abstractmethod
    def _select_by_keys(self, table: str, columns: list[str], keys: list[str]) -> pa.Table: ...

    @abstractmethod
    def _select_page(self, table: str, columns: list[str], after_key: str, limit: int) -> pa.Table: ...

    @abstractmethod
    def _select_users_by_name(
        self, columns: list[str], terms: list[str], is_exact: bool, limit: int | None
    ) -> pa.Table:
        """Select the users whose `name_key` is in `terms` if `is_exact`, and otherwise contains all `terms`."""
