"""Fault tests on a real Neo4j server: concurrent readers, lost locks, killed writers and connection failures."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from benchmarks import soak
from tests.commands import minimize_write_batches, run_until_killed
from tests.support import load_text, write_file
from travelrec import Workspace
from travelrec.errors import BadInputError, BusyError, UnavailableError
from travelrec.stores import journal
from travelrec.stores.neo4j import transaction
from travelrec.stores.neo4j.bolt import BoltClient
from travelrec.stores.neo4j.fence import Fence
from travelrec.stores.writer import Writer, open_writer

HEADER = "id,user_id,user_name,destination,hotel\n"
BEFORE_CSV = HEADER + "".join(f"{leg},{user},Al {user},Rome,Old\n" for user in "abc" for leg in "12")
AFTER_CSV = HEADER + "".join(f"{leg},{user},Al {user},Rome,New\n" for user in "abd" for leg in "12")
HISTORIES_QUERY = """MATCH (u:TravelrecUser) RETURN u.user_id AS user,
    COLLECT { MATCH (u)-[:TOOK]->(t)-[:STAYS_IN]->(a), (t)-[:TO]->() RETURN a.accommodation } AS hotels ORDER BY user"""
# The same query with a `_load` condition, which is optional and must not change the result.
REVISION_FILTERED_QUERY = (
    HISTORIES_QUERY.replace("MATCH (u:T", "MATCH (s:TravelrecStore {name: 'travelrec'}), (u:T")
    .replace("[:TOOK]", "[b:TOOK]")
    .replace(" RETURN a.", " WHERE b._load <= s.revision RETURN a.")
)
ALL_NODES_QUERY = (
    "MATCH (n) RETURN elementId(n) AS id, properties(n) AS values, COUNT { (n)--() } AS relationship_count ORDER BY id"
)
IDLE_TRANSACTIONS_QUERY = """SHOW TRANSACTIONS YIELD transactionId AS id, currentQuery AS query
    WHERE coalesce(query, '') = '' RETURN id"""
BATCHED_WRITE_HOOKS = [minimize_write_batches]


def parse_accommodations(text):
    """Return the [user_id, accommodation] pair of each row in the CSV `text`."""
    return [[row.split(",")[1], row.split(",")[4]] for row in text.splitlines()[1:]]


def test_concurrent_reads_do_not_affect_loads(neo4j_workspace):
    counts = soak.run_soak_test(neo4j_workspace, load_count=12, kill_count=0)
    assert (counts["acknowledged"], counts["failed"], counts["lost"], counts["torn or failed reads"]) == (12, 0, 0, 0)
    assert counts["reads"] > 0


@pytest.mark.parametrize(
    ("setup_hooks", "fault_point", "is_committed"),
    [
        ([], "transaction:StagedTransaction.apply_patch:2", False),
        ([], "graph:replace_users:1", False),  # Within the commit transaction.
        ([], "transaction:_write_staged_changes:2", True),
        (BATCHED_WRITE_HOOKS, "graph:put_nodes:1", True),  # Just after the commit.
        (BATCHED_WRITE_HOOKS, "graph:replace_users:2", True),
        (BATCHED_WRITE_HOOKS, "graph:soft_delete_nodes:1", True),
    ],
    ids=["staging", "committing", "cleanup", "committed", "applying", "deleting"],
)
def test_killed_load_is_atomic(neo4j_workspace, run_cypher, tmp_path, setup_hooks, fault_point, is_committed):
    load_text(neo4j_workspace, BEFORE_CSV)
    run_until_killed(
        neo4j_workspace,
        f"travelrec.stores.neo4j.{fault_point}",
        "load",
        write_file(tmp_path, AFTER_CSV, "after.csv"),
        "--replace",
        setup_hooks=setup_hooks,
    )
    expected, graph_after_kill = (
        parse_accommodations(AFTER_CSV if is_committed else BEFORE_CSV),
        run_cypher(ALL_NODES_QUERY),
    )
    with Workspace(neo4j_workspace.home) as reader:
        assert reader.export()[["user_id", "accommodation"]].to_numpy().tolist() == expected
        assert reader.search("Al")["user_id"].tolist() == sorted({user for user, _ in expected})
        assert (reader.status()["bookings"], reader.status()["trips"]) == (6, 1)
    assert run_cypher(ALL_NODES_QUERY) == graph_after_kill  # The reads did not modify the graph.
    assert all(row["hotels"] in (["Old"] * 2, ["New"] * 2) for row in run_cypher(HISTORIES_QUERY))
    assert run_cypher(REVISION_FILTERED_QUERY) == run_cypher(HISTORIES_QUERY)

    load_text(neo4j_workspace, HEADER + "1,z,Zed,Oslo,Inn\n")
    assert [[row["user"], hotel] for row in run_cypher(HISTORIES_QUERY) for hotel in row["hotels"]] == [
        *expected,
        ["z", "Inn"],
    ]
    assert len(run_cypher("MATCH (t:TravelrecTrip) RETURN t")) == 2
    assert len(run_cypher("MATCH (j:TravelrecJournal) RETURN j.name")) == sum(
        len(change.entries) for change in journal.read_changes(neo4j_workspace.store)
    )


def test_lost_lock_raises_busy_error(neo4j_workspace, run_cypher, tmp_path, monkeypatch):
    load_text(neo4j_workspace, BEFORE_CSV)
    original_commit = Writer.commit

    def commit_after_lock_loss(writer):
        monkeypatch.setattr(Writer, "commit", original_commit)
        idle_transactions = run_cypher(IDLE_TRANSACTIONS_QUERY)
        run_cypher("TERMINATE TRANSACTIONS $ids", ids=[row["id"] for row in idle_transactions])
        with Workspace(tmp_path / "other", neo4j_workspace.uri) as other_workspace:
            assert load_text(other_workspace, HEADER + "1,z,Zed,Oslo,Inn\n", yes=True).new == 1
        original_commit(writer)

    monkeypatch.setattr(Writer, "commit", commit_after_lock_loss)
    with pytest.raises(BusyError, match="lost its lock"):
        load_text(neo4j_workspace, AFTER_CSV)
    assert neo4j_workspace.export()[["user_id", "accommodation"]].to_numpy().tolist() == [
        *parse_accommodations(BEFORE_CSV),
        ["z", "Inn"],
    ]
    assert load_text(neo4j_workspace, AFTER_CSV).new == 2


def test_retried_transaction_is_applied_once(neo4j_workspace, run_cypher, monkeypatch):
    load_text(neo4j_workspace, BEFORE_CSV)
    fence, original_run_transaction = Fence(neo4j_workspace.store.client), BoltClient.run_transaction
    monkeypatch.setattr(
        BoltClient,
        "run_transaction",
        lambda client, function: [original_run_transaction(client, function) for _ in range(2)],
    )
    assert fence.run_query("CREATE (:Counted) RETURN 7")[0][0] == 7
    assert len(run_cypher("MATCH (n:Counted) RETURN n")) == 1


@contextmanager
def run_proxy(uri, inject_fault):
    """Run a loopback TCP proxy to the test server at `uri`, and yield the proxy's URI.

    `inject_fault` is called before each chunk is forwarded. If it returns true, the proxy closes the connection.
    """

    def forward_bytes(source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and not inject_fault():
                target.sendall(data)
        for endpoint in (source, target):
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)

    def accept_connections():
        with suppress(OSError):
            while True:
                endpoints = listener.accept()[0], socket.create_connection(("127.0.0.1", int(uri.rpartition(":")[2])))
                for direction in (endpoints, endpoints[::-1]):
                    threading.Thread(target=forward_bytes, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(accept_connections)
        try:
            yield f"bolt://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def test_load_tolerates_transient_network_faults(neo4j_workspace, tmp_path):
    load_text(neo4j_workspace, BEFORE_CSV)
    faults = iter([lambda: time.sleep(3), *[lambda: False] * 60, lambda: True])
    with (
        run_proxy(neo4j_workspace.uri, lambda: next(faults, lambda: False)()) as uri,
        Workspace(tmp_path / "proxied", uri) as proxied_workspace,
    ):
        assert load_text(proxied_workspace, AFTER_CSV, yes=True).new == 2
    assert next(faults, None) is None
    assert neo4j_workspace.status()["bookings"] == 8


def test_tls_failure_is_reported_as_tls_error(neo4j_workspace, tmp_path):
    with pytest.raises(UnavailableError, match="TLS") as error:
        Workspace(tmp_path / "tls", neo4j_workspace.uri.replace("bolt", "bolt+s")).status()
    assert "Start the server" not in str(error.value)


def test_overlong_indexed_value_is_rejected_before_commit(neo4j_workspace, monkeypatch):
    monkeypatch.setattr(transaction, "MAX_TRANSACTION_ROWS", 0)
    report = load_text(neo4j_workspace, f"user_id,destination_id,country\na,d1,Peru\nb,d2,{'x' * 9000}\n")
    assert (report.new, report.files[0].rejected_row_numbers, report.notes) == (1, {"country is too long": [3]}, [])
    with (
        pytest.raises(BadInputError, match="country must have at most 2,000 characters"),
        open_writer(neo4j_workspace.store) as writer,
    ):
        writer.put_rows("destinations", [{"destination_id": "d3", "country": "x" * 9000}])
    assert load_text(neo4j_workspace, "user_id,destination\nc,Rome\n").new == 1


@pytest.mark.parametrize(("label", "column"), [("TravelrecUser", "user_name"), ("TravelrecDestination", "country")])
def test_undo_reverts_committed_unapplied_load(neo4j_workspace, run_cypher, monkeypatch, label, column):
    load_text(neo4j_workspace, BEFORE_CSV)
    before = neo4j_workspace.export()
    monkeypatch.setattr(transaction, "MAX_TRANSACTION_ROWS", 0)
    run_cypher(f"CREATE CONSTRAINT foreign_constraint FOR (n:{label}) REQUIRE n.{column} IS UNIQUE")
    try:
        report = load_text(neo4j_workspace, HEADER + "1,z,Al a,Milan,Inn\n3,b,Al b,Rome,Old\n")
        assert "updating the graph failed" in report.notes[0]
        with pytest.raises(UnavailableError, match="travelrec undo"):
            neo4j_workspace.post([{"user_id": "y", "destination": "Oslo"}])
        neo4j_workspace.undo()
        assert neo4j_workspace.export().equals(before)
        assert neo4j_workspace.post([{"user_id": "y", "destination": "Oslo"}]).new == 1
        assert [len(row["hotels"]) for row in run_cypher(HISTORIES_QUERY)] == [2, 2, 2, 0]
    finally:
        run_cypher("DROP CONSTRAINT foreign_constraint")


def test_post_invalidates_previous_fence(neo4j_workspace):
    load_text(neo4j_workspace, BEFORE_CSV)
    fence = Fence(neo4j_workspace.store.client)
    neo4j_workspace.post([{"user_id": "y", "destination": "Oslo"}])
    with pytest.raises(BusyError, match="lost its lock"):
        fence.check_token()
