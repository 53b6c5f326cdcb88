"""Load tests of `travelrec serve` over loopback. The client and the server share the machine's cores."""

import asyncio
import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
from typer import Option

from benchmarks.browser import run_server
from benchmarks.generate import generate_bookings
from benchmarks.measure import find_free_port, print_header, print_row, run_temporary_neo4j
from benchmarks.parameters import BookingCountOption, Neo4jOption
from travelrec import Workspace

CONNECTION_COUNT = 32
LOAD_SECONDS = 6
Request = tuple[str, Any]  # The path, and the JSON body of a POST or None for a GET.
OTHER_READ_REQUESTS: dict[str, Request] = {
    "`/recommendations`, described": ("/recommendations?been_to=d1&attribute=age%3D30", None),
    "`/explanation`": ("/explanation?user=u7&destination=d3", None),
    "`/similar`": ("/similar?destination=d3", None),
    "`/health`": ("/health", None),
}


class LoadClient:
    """A minimal HTTP/1.1 client, which uses as little CPU as possible so as not to slow the server."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.latencies: list[float] = []  # In seconds.
        self.status_counts: Counter[int] = Counter()
        self.acknowledged_bodies: list = []

    async def send_requests(
        self, requests: Iterator[Request], connection_count: int = 1, duration_seconds: float = np.inf
    ) -> LoadClient:
        """Send `requests` on `connection_count` connections, for at most `duration_seconds`. Return this client."""
        deadline = time.monotonic() + duration_seconds
        await asyncio.gather(*(self._run_connection(requests, deadline) for _ in range(connection_count)))
        return self

    async def _run_connection(self, requests: Iterator[Request], deadline: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        for path, body in itertools.takewhile(lambda _: time.monotonic() < deadline, requests):
            start_time, payload = time.perf_counter(), json.dumps(body) if body else ""
            headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}"
            writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\n{headers}\r\n\r\n{payload}".encode())
            response_head = (await reader.readuntil(b"\r\n\r\n")).decode()
            await reader.readexactly(int(response_head.partition("content-length:")[2].split()[0]))
            self.latencies.append(time.perf_counter() - start_time)
            self.status_counts[status := int(response_head.split()[1])] += 1
            if body and status == 200:
                self.acknowledged_bodies.append(body)
        writer.close()


def generate_recommendation_requests(user_count: int) -> Iterator[Request]:
    return ((f"/recommendations?user=u{user}", None) for user in itertools.cycle(range(1, user_count)))


def generate_booking_requests(user_count: int) -> Iterator[Request]:
    for index in itertools.count(1):
        trip = {"destination_id": f"d{index % 40}", "accommodation": "Hotel", "transport": "Flight"}
        booking = {"booking_id": f"posted{index}", "user_id": f"u{index % user_count}", "start_date": "2025-03-01"}
        yield "/bookings", [booking | trip]


def generate_feedback_requests(user_count: int) -> Iterator[Request]:
    for index in itertools.count(1):
        yield "/feedback", {"user": f"u{index % user_count}", "destination": "d5", "verdict": "yes"}


def time_endpoints(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield each read endpoint's latency, then the throughput under load. `workspace` must have generated bookings."""
    user_count, port = min(workspace.status()["users"], 10**6), find_free_port()
    requests_by_name = {
        "`/recommendations`": generate_recommendation_requests(user_count),
        **{name: itertools.repeat(request) for name, request in OTHER_READ_REQUESTS.items()},
    }

    def apply_load(duration_seconds: float) -> LoadClient:
        requests = generate_recommendation_requests(user_count)
        return asyncio.run(LoadClient(port).send_requests(requests, CONNECTION_COUNT, duration_seconds))

    with run_server(workspace, port, "serve"):
        for name, requests in requests_by_name.items():
            client = asyncio.run(LoadClient(port).send_requests(itertools.islice(requests, 11)))
            assert client.status_counts.keys() == {200}, (name, client.status_counts)
            yield f"HTTP {name}", f"{1000 * np.median(client.latencies):.0f} ms"
        apply_load(1)  # Warm-up.
        client = apply_load(LOAD_SECONDS)
    yield f"HTTP, {CONNECTION_COUNT} connections: lists a second", f"{client.status_counts[200] / LOAD_SECONDS:.0f}"
    yield "And 99% within", f"{1000 * np.quantile(client.latencies, 0.99):.0f} ms"


def benchmark_mixed_load(
    booking_count: BookingCountOption = 100_000,
    duration_seconds: Annotated[int, Option("--seconds")] = 300,
    use_neo4j: Neo4jOption = False,
) -> None:
    """Send requests to all endpoints concurrently, while another process trains a model and then rolls it back."""
    with ExitStack() as stack:
        uri = stack.enter_context(run_temporary_neo4j()) if use_neo4j else "sqlite"
        workspace = stack.enter_context(Workspace(stack.enter_context(TemporaryDirectory()), uri))
        workspace.load(generate_bookings(booking_count))
        workspace.train()
        port = find_free_port()
        _, server_pid = stack.enter_context(run_server(workspace, port, "serve"))
        asyncio.run(_run_mixed_load(workspace, port, server_pid, duration_seconds))


async def _run_mixed_load(workspace: Workspace, port: int, server_pid: int, duration_seconds: int) -> None:
    user_count, initial_model_name = workspace.status()["users"], workspace.model().name
    workloads = {
        "Lists": (generate_recommendation_requests(user_count), CONNECTION_COUNT // 2),
        "Other reads": (itertools.cycle(OTHER_READ_REQUESTS.values()), 1),
        "Bookings": (generate_booking_requests(user_count), 2),
        "Feedback": (generate_feedback_requests(user_count), 1),
    }

    async def switch_models() -> float:
        start_time = time.monotonic()
        for arguments in (["train"], ["models", "--use", initial_model_name]):
            await asyncio.sleep(duration_seconds / 30)
            command = ["-m", "travelrec", *arguments, "--home", str(workspace.home)]
            process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=subprocess.DEVNULL)
            assert await process.wait() == 0
        return time.monotonic() - start_time

    async def sample_rss_megabytes() -> list[int]:
        samples = []
        for _ in range(10):
            await asyncio.sleep(duration_seconds / 10)
            samples.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server_pid)])) // 1000)
        return samples

    client_runs = [
        LoadClient(port).send_requests(requests, connection_count, duration_seconds)
        for requests, connection_count in workloads.values()
    ]
    clients, rollback_seconds, rss_megabytes = await asyncio.gather(
        asyncio.gather(*client_runs), switch_models(), sample_rss_megabytes()
    )
    print_header("", "Answered", "Failed", "Median", "99% within")
    for name, client in zip(workloads, clients, strict=True):
        latencies = (f"{1000 * latency:.0f} ms" for latency in np.quantile(client.latencies, [0.5, 0.99]))
        print_row(name, client.status_counts[200], client.status_counts.total() - client.status_counts[200], *latencies)
    posted_ids = {booking["booking_id"] for (booking,) in clients[2].acknowledged_bodies}
    print(f"\nLost bookings: {len(posted_ids - set(workspace.export()['booking_id']))}.")
    print(f"Rolled back to the initial model after {rollback_seconds:.0f} s. Server RSS in MB: {rss_megabytes}")
