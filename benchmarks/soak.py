"""A Neo4j soak test: many small loads with concurrent readers, in which some writer processes are killed."""

import multiprocessing
import random
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Option

from benchmarks.measure import print_header, print_row, run_temporary_neo4j
from travelrec import TravelrecError, Workspace
from travelrec.ingest import load
from travelrec.stores.neo4j import transaction

USER_COUNT = 5
SPAWN_CONTEXT = multiprocessing.get_context("spawn")


def benchmark_soak(
    load_count: Annotated[int, Option("--loads")] = 500, kill_count: Annotated[int, Option("--kills")] = 30
) -> None:
    """Run loads that each update one booking and insert another, while two processes read continuously."""
    with run_temporary_neo4j() as uri, tempfile.TemporaryDirectory() as home, Workspace(home, uri) as workspace:
        counts = run_soak_test(workspace, load_count, kill_count)
    print_header(*counts)
    print_row(*counts.values())


def run_soak_test(workspace: Workspace, load_count: int, kill_count: int) -> dict[str, int]:
    """Run `load_count` loads into `workspace`, kill the writer in `kill_count` loads, and count each outcome."""
    rng = random.Random(0)
    load(workspace, pd.DataFrame([_build_booking(f"first-{user}", user, "Hotel 0") for user in range(USER_COUNT)]))
    stop_event = SPAWN_CONTEXT.Event()
    read_count, failed_read_count = SPAWN_CONTEXT.Value("i"), SPAWN_CONTEXT.Value("i")
    reader_arguments = workspace.home, workspace.uri, stop_event, read_count, failed_read_count
    readers = [SPAWN_CONTEXT.Process(target=_run_reader, args=reader_arguments) for _ in range(2)]
    for reader in readers:
        reader.start()

    killed_load_ids = set(rng.sample(range(5, load_count + 1), kill_count))
    outcomes, last_load_seconds, writer = {}, 0.0, None
    for load_id in range(1, load_count + 1):
        if writer is None:
            connection, child_connection = SPAWN_CONTEXT.Pipe()
            writer_arguments = workspace.home, workspace.uri, child_connection
            writer = SPAWN_CONTEXT.Process(target=_run_writer, args=writer_arguments, daemon=True)
            writer.start()
            connection.recv()
        start_time = time.perf_counter()
        connection.send(load_id)
        if load_id in killed_load_ids:
            time.sleep(rng.uniform(0, last_load_seconds))
            writer.kill()
            outcomes[load_id], writer = "killed", None
        else:
            outcomes[load_id], last_load_seconds = connection.recv(), time.perf_counter() - start_time
    stop_event.set()
    for reader in readers:
        reader.join()
    if writer:
        writer.kill()

    stored_ids, outcome_counts = set(workspace.export()["booking_id"]), Counter(outcomes.values())
    persistence_counts = Counter((outcome, str(load_id) in stored_ids) for load_id, outcome in outcomes.items())
    lost_initial_count = sum(f"first-{user}" not in stored_ids for user in range(USER_COUNT))
    return {
        **{outcome: outcome_counts[outcome] for outcome in ("acknowledged", "killed", "failed")},
        "killed, yet stored": persistence_counts["killed", True],
        "lost": persistence_counts["acknowledged", False] + lost_initial_count,
        "reads": read_count.value,
        "torn or failed reads": failed_read_count.value + sum(reader.exitcode != 0 for reader in readers),
    }


def _build_booking(booking_id: str, user: int, accommodation: str) -> dict[str, str]:
    return {"booking_id": booking_id, "user_id": f"u{user}", "destination_id": "d", "accommodation": accommodation}


def _run_writer(home: Path, uri: str, connection: Connection) -> None:
    """Run one load for each id that `connection` receives, and send back its outcome."""
    workspace, default_max_rows = Workspace(home, uri), transaction.MAX_TRANSACTION_ROWS
    connection.send(workspace.status())
    while load_id := connection.recv():
        # With a limit of 0, every second load uses the staged transaction of a large load.
        transaction.MAX_TRANSACTION_ROWS = default_max_rows if load_id % 2 else 0
        user = load_id % USER_COUNT
        bookings = [_build_booking(key, user, f"Hotel {load_id}") for key in (f"first-{user}", str(load_id))]
        try:
            load(workspace, pd.DataFrame(bookings))
            connection.send("acknowledged")
        except TravelrecError:
            connection.send("failed")


def _run_reader(
    home: Path, uri: str, stop_event: Event, read_count: Synchronized, failed_read_count: Synchronized
) -> None:
    """Check the invariant until `stop_event` is set: a user's first and latest bookings have the same accommodation."""
    workspace = Workspace(home, uri)
    while not stop_event.is_set():
        try:
            workspace.status()
            history = workspace.history(f"u{read_count.value % USER_COUNT}").set_index("booking_id")["accommodation"]
            is_initial_booking = history.index.str.startswith("first")
            latest_load_id = max(map(int, history.index[~is_initial_booking]), default=0)
            is_consistent = history[is_initial_booking].tolist() == [f"Hotel {latest_load_id}"]
        except TravelrecError:
            is_consistent = False
        with read_count.get_lock():
            read_count.value += 1
            failed_read_count.value += not is_consistent
