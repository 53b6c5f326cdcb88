"""Fencing tokens, which keep writes to a graph exclusive even if a writer loses its lock undetected."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import Any

import neo4j

from travelrec.errors import BusyError
from travelrec.stores.base import LOCK_TIMEOUT_SECONDS
from travelrec.stores.neo4j.bolt import BoltClient, QueryRunner
from travelrec.stores.neo4j.cypher import LOCK_NODE, STORE_NODE

# The write acquires the node's lock, so values that are read afterwards stay valid until the transaction ends.
_LOCK_STORE_NODE = f"MATCH (s:{STORE_NODE}) SET s.checked = true REMOVE s.checked"
WRITER_THREAD_COUNT = 2

TransactionFunction = Callable[[QueryRunner], object]


class _AlreadyCommittedError(Exception):
    """Rolls back the retry of a transaction that an earlier attempt has committed."""


class Fence:
    """Runs transactions that fail once another writer has set its token on the store node.

    Each transaction has a sequence number, so that a retry after a lost commit response is not applied twice.
    """

    def __init__(self, client: BoltClient) -> None:
        self._client = client
        self._token = secrets.token_hex(8)
        self._sequence_number = 0
        counters = {"step": 0} | {f"step_{thread_index}": 0 for thread_index in range(WRITER_THREAD_COUNT)}
        client.run_write_query(
            f"MATCH (s:{STORE_NODE}) SET s.writer = $token, s += $counters", token=self._token, counters=counters
        )

    def run_transaction(self, function: TransactionFunction) -> None:
        """Run `function` in one fenced transaction."""
        self._sequence_number += 1

        def run_fenced(run_query: QueryRunner) -> None:
            if self._read_sequence_number(run_query, "step") < self._sequence_number:
                function(run_query)
                run_query(f"MATCH (s:{STORE_NODE}) SET s.step = $step", step=self._sequence_number)

        self._client.run_transaction(run_fenced)

    def run_parallel_transactions(self, functions: Iterable[TransactionFunction]) -> None:
        """Run each of `functions` in its own transaction, `WRITER_THREAD_COUNT` at a time.

        The server uses one core per transaction. The `functions` must be independent of each other. The iterable is
        consumed lazily, while earlier transactions run.
        """
        with ThreadPoolExecutor(WRITER_THREAD_COUNT) as pool:
            futures: dict[int, Future] = {}
            for thread_index, function in zip(cycle(range(WRITER_THREAD_COUNT)), functions):
                self._sequence_number += 1
                if thread_index in futures:
                    futures[thread_index].result()
                futures[thread_index] = pool.submit(
                    self._run_thread_transaction, function, f"step_{thread_index}", self._sequence_number
                )
            for future in futures.values():
                future.result()

    def run_query(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """Run `query` with `parameters` in its own fenced transaction."""
        records: list[neo4j.Record] = []

        def fetch_records(run_query: QueryRunner) -> None:
            records[:] = run_query(query, **parameters)

        self.run_transaction(fetch_records)
        return records

    def check_token(self) -> None:
        """Raise `BusyError` if another writer has replaced this fence's token."""
        self.run_transaction(lambda run_query: None)

    def _run_thread_transaction(self, function: TransactionFunction, counter_name: str, sequence_number: int) -> None:
        """Run `function`, and check the token only afterwards, so that the store node is locked only for the commit."""

        def run_fenced(run_query: QueryRunner) -> None:
            function(run_query)
            if self._read_sequence_number(run_query, counter_name) >= sequence_number:
                raise _AlreadyCommittedError
            run_query(f"MATCH (s:{STORE_NODE}) SET s.{counter_name} = $step", step=sequence_number)

        with suppress(_AlreadyCommittedError):
            self._client.run_transaction(run_fenced)

    def _read_sequence_number(self, run_query: QueryRunner, counter_name: str) -> int:
        """Lock the store node, check the token, and return the last committed value of `counter_name`."""
        token, sequence_number = run_query(f"{_LOCK_STORE_NODE} RETURN s.writer, s.{counter_name}")[0]
        if token != self._token:
            raise BusyError(
                f"This command lost its lock on {self._client.uri}, and another command began to write. Try again."
            )
        return sequence_number


def run_sequentially(run_query: QueryRunner, functions: Iterable[TransactionFunction]) -> None:
    """Run `functions` in the transaction of `run_query`, as an alternative to `Fence.run_parallel_transactions`."""
    for function in functions:
        function(run_query)


@contextmanager
def acquire_fence(client: BoltClient) -> Iterator[Fence]:
    """Acquire the write lock and yield a new `Fence`. The lock serializes writers, and the token ensures integrity."""
    with client.acquire_lock(LOCK_NODE, LOCK_TIMEOUT_SECONDS):
        yield Fence(client)
