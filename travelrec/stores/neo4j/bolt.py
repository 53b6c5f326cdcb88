"""A client for a Neo4j server that retries transient failures and translates driver errors to one-line messages."""

import logging
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import neo4j
from neo4j import exceptions

from travelrec.errors import BadInputError, BusyError, TravelrecError, UnavailableError

CONNECT_TIMEOUT_SECONDS = 20.0  # For a slow or paused server. A stopped server fails immediately.
RETRY_TIMEOUT_SECONDS = 6.0  # The driver's maximum retry time for a failed transaction, once connected.
MAX_RETRIES = 3  # For errors that the driver does not retry, but that are safe to retry here.
_LOCK_TIMEOUT_CODES = ("TransactionTimedOut", "TransactionTimedOutClientConfiguration", "LockClientStopped")
_BUSY_CODES = (*_LOCK_TIMEOUT_CODES[1:], "DeadlockDetected")

QueryRunner = Callable[..., list[neo4j.Record]]  # Runs a query with keyword parameters in a transaction.

# The driver logs each retry, and without a handler Python prints those records in addition to travelrec's message.
logging.getLogger("neo4j").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class OpenTransaction:
    """An explicit write transaction, and the records that its first query returned."""

    driver_transaction: neo4j.Transaction
    first_records: list[neo4j.Record]

    def run_query(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        return list(self.driver_transaction.run(query, parameters))


class BoltClient:
    """A connection pool for `database` at `uri`, authenticated with NEO4J_USERNAME and NEO4J_PASSWORD."""

    def __init__(self, uri: str, database: str | None) -> None:
        self.uri, self.database = uri, database
        password = os.environ.get("NEO4J_PASSWORD")
        try:
            self._driver = neo4j.GraphDatabase.driver(
                uri,
                auth=(os.environ.get("NEO4J_USERNAME") or "neo4j", password) if password else None,
                connection_timeout=CONNECT_TIMEOUT_SECONDS,
                connection_acquisition_timeout=CONNECT_TIMEOUT_SECONDS,
                max_transaction_retry_time=RETRY_TIMEOUT_SECONDS,
                notifications_min_severity="OFF",
                telemetry_disabled=True,
            )
        except (exceptions.ConfigurationError, ValueError) as error:
            raise BadInputError(f"The Neo4j URI must be of the form bolt://localhost:7687, got {uri!r}.") from error
        with self._translate_errors():
            self._driver.verify_connectivity()

    def run_read_query(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """Run `query` with `parameters` in a read transaction, in which the server rejects writes."""

        def fetch_records() -> list[neo4j.Record]:
            routing = neo4j.RoutingControl.READ
            return self._driver.execute_query(query, parameters, routing, self.database).records

        def is_transient(error: Exception) -> bool:
            # Neo4j reads without locks, so a node can be deleted during the query.
            is_deleted = isinstance(error, exceptions.Neo4jError) and _get_error_name(error) == "EntityNotFound"
            return is_deleted or isinstance(error, exceptions.IncompleteCommit)

        return self._run_with_retries(fetch_records, is_transient)

    def run_transaction[T](self, function: Callable[[QueryRunner], T]) -> T:
        """Run `function` in one write transaction, and return its result.

        `function` must be idempotent: it is also retried if the commit succeeded but its response was lost.
        """

        def call_function(transaction: neo4j.ManagedTransaction) -> T:
            return function(lambda query, /, **parameters: list(transaction.run(query, parameters)))

        def execute_transaction() -> T:
            with self._open_session() as session:
                return session.execute_write(call_function)

        return self._run_with_retries(execute_transaction, lambda error: isinstance(error, exceptions.IncompleteCommit))

    def run_write_query(self, query: str, /, **parameters: Any) -> list[neo4j.Record]:
        """Run `query` with `parameters` in its own write transaction."""
        return self.run_transaction(lambda run_query: run_query(query, **parameters))

    @contextmanager
    def acquire_lock(self, node_pattern: str, timeout: float) -> Iterator[None]:
        """Hold the write lock of `node_pattern` in an idle transaction. The lock is released if this process exits.

        Raises `BusyError` if the lock is not acquired within `timeout` seconds.
        """
        lock_query = f"MERGE (n:{node_pattern}) SET n.held = true"
        session = self._open_session()

        def lock_node() -> None:
            try:
                session.run(neo4j.Query(lock_query, timeout=timeout)).consume()
            except exceptions.Neo4jError as error:
                if _get_error_name(error) not in _LOCK_TIMEOUT_CODES:
                    raise
                raise self._build_busy_error() from error
            session.begin_transaction(timeout=0).run(lock_query).consume()

        try:
            self._run_with_retries(lock_node, lambda error: isinstance(error, exceptions.ServiceUnavailable))
            yield
        finally:
            with suppress(exceptions.GqlError):  # If the transaction has already ended, the lock is released.
                session.close()

    @contextmanager
    def begin_transaction(self, first_query: str, timeout: float, /, **parameters: Any) -> Iterator[OpenTransaction]:
        """Begin a write transaction of at most `timeout` seconds. Only `first_query` is retried after a disconnect."""

        def run_first_query() -> OpenTransaction:
            transaction = session.begin_transaction(timeout=timeout)
            return OpenTransaction(transaction, list(transaction.run(first_query, parameters)))

        def is_disconnected(error: Exception) -> bool:
            return isinstance(error, exceptions.ServiceUnavailable | exceptions.SessionExpired)

        session = self._open_session()
        try:
            open_transaction = self._run_with_retries(run_first_query, is_disconnected)
            with self._translate_errors():
                yield open_transaction
        finally:
            with suppress(exceptions.GqlError):
                session.close()  # Rolls back an uncommitted transaction.

    @contextmanager
    def stream_query(self, query: str) -> Iterator[neo4j.Result]:
        """Yield the streamed result of the user-supplied `query`, in a read transaction."""
        with (
            self._translate_errors(),
            self._open_session(default_access_mode=neo4j.READ_ACCESS, fetch_size=10_000) as session,
            session.begin_transaction() as transaction,
        ):
            yield transaction.run(query)

    def close(self) -> None:
        self._driver.close()

    def _build_busy_error(self) -> BusyError:
        return BusyError(
            f"Another travelrec command is writing to {self.uri}. Try again when that command has finished."
        )

    def _open_session(self, **settings: Any) -> neo4j.Session:
        bookmarks = self._driver.execute_query_bookmark_manager
        return self._driver.session(database=self.database, bookmark_manager=bookmarks, **settings)

    def _run_with_retries[T](self, operation: Callable[[], T], is_retryable: Callable[[Exception], bool]) -> T:
        """Return the result of `operation`, with up to `MAX_RETRIES` retries if `is_retryable` accepts the error."""
        with self._translate_errors():
            for _ in range(MAX_RETRIES):
                try:
                    return operation()
                except exceptions.GqlError as error:
                    if not is_retryable(error):
                        raise
            return operation()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.AuthError as error:
            message = f"Neo4j at {self.uri} refused the user name or password. Set NEO4J_USERNAME and NEO4J_PASSWORD."
            raise UnavailableError(message) from error
        except exceptions.Neo4jError as error:
            if _get_error_name(error) in _BUSY_CODES:
                raise self._build_busy_error() from error
            is_statement_error = (error.code or "").startswith("Neo.ClientError.Statement.")
            error_type: type[TravelrecError] = BadInputError if is_statement_error else UnavailableError
            detail = _get_first_line(error.message or error.code)
            raise error_type(f"Neo4j at {self.uri} returned an error: {detail}") from error
        except exceptions.DriverError as error:
            raise UnavailableError(f"Neo4j at {self.uri} {_describe_connection_error(error)}") from error


def _get_error_name(error: exceptions.Neo4jError) -> str:
    """Return the last segment of the status code of `error`, such as Neo.ClientError.Statement.EntityNotFound."""
    return (error.code or "").rpartition(".")[2]


def _get_first_line(text: object) -> str:
    return str(text).partition("\n")[0]


def _describe_connection_error(error: BaseException) -> str:
    """Return the cause and remedy of the connection failure `error`, as the predicate of an error message."""
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"has an untrusted TLS certificate: {cause.verify_message}. The URI scheme +ssc accepts it."
        if isinstance(cause, ssl.SSLError):
            return f"failed to set up TLS: {cause.reason}. If the server has no TLS, remove +s from the URI."
        if isinstance(cause, ConnectionRefusedError):
            return "cannot be reached: the connection was refused. Start the server, or check the URI."
        if isinstance(cause, socket.gaierror):
            return "cannot be reached: its host name is unknown. Check the URI."
        if isinstance(cause, TimeoutError | exceptions.ConnectionAcquisitionTimeoutError):
            return "timed out. The server may be overloaded, or a firewall may block the connection."
    return f"closed the connection: {_get_first_line(error)}"
