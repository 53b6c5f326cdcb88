"""Timing of write operations on generated bookings: HTTP posts, feedback, undo, backup and restore."""

import asyncio
import itertools
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.browser import run_server
from benchmarks.generate import generate_bookings
from benchmarks.http import LoadClient, generate_booking_requests, generate_feedback_requests
from benchmarks.measure import find_free_port, print_header, print_row, run_cli, run_temporary_neo4j
from benchmarks.parameters import BookingCountOption, Neo4jOption
from travelrec import Workspace

REQUEST_COUNT = 101
BATCH_SIZE = 1000


def benchmark_writes(booking_count: BookingCountOption = 100_000, use_neo4j: Neo4jOption = False) -> None:
    """Time each write on a store with --bookings bookings. The undo reverts the initial load, after the posts."""
    with ExitStack() as stack:
        uri = stack.enter_context(run_temporary_neo4j()) if use_neo4j else "sqlite"
        directory = Path(stack.enter_context(TemporaryDirectory()))
        workspace = stack.enter_context(Workspace(directory / "home", uri))
        generate_bookings(booking_count).to_csv(directory / "bookings.csv", index=False)
        print_header("", f"{'Neo4j' if use_neo4j else 'SQLite'}, {booking_count:,}")
        print_row("`load`", run_cli(workspace, "load", directory / "bookings.csv"))
        time_requests(workspace)
        print_row("`export --user`", run_cli(workspace, "export", "--user", "u7"))
        print_row("`backup`", run_cli(workspace, "backup", directory / "backup.zip"))
        print_row("`undo`", run_cli(workspace, "undo"))
        print_row("`restore`", run_cli(workspace, "restore", directory / "backup.zip", "--yes"))
        print_row("`changes`", run_cli(workspace, "changes"))
        print_row("`forget`", run_cli(workspace, "forget", "u7"))


def time_requests(workspace: Workspace) -> None:
    user_count, port = workspace.status()["users"], find_free_port()
    booking_requests = generate_booking_requests(user_count)
    batch_requests = (
        ("/bookings", [body[0] for _, body in batch])
        for batch in itertools.batched(booking_requests, BATCH_SIZE, strict=True)
    )
    requests_by_name = {
        "`POST /bookings`": itertools.islice(booking_requests, REQUEST_COUNT),
        f"The same, with {BATCH_SIZE:,} bookings": itertools.islice(batch_requests, 3),
        "`POST /feedback`": itertools.islice(generate_feedback_requests(user_count), REQUEST_COUNT),
    }
    with run_server(workspace, port, "serve"):
        for name, requests in requests_by_name.items():
            client = asyncio.run(LoadClient(port).send_requests(requests))
            assert client.status_counts.keys() == {200}, (name, client.status_counts)
            print_row(name, f"{1000 * np.median(client.latencies):.0f} ms")
