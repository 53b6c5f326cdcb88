"""Utilities that the benchmarks share: timing, temporary workspaces, metrics and Markdown output."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from travelrec import Workspace
from travelrec.ingest import load
from travelrec.stores.neo4j import local_server

# A child process inherits its parent's peak RSS, so the measured command is started by this small wrapper process.
_WRAPPER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_code = subprocess.call(sys.argv[2:])
peak_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start_time, peak_rss, file=open(sys.argv[1], "w"))
sys.exit(exit_code)
"""


@dataclass(frozen=True)
class ProcessResult:
    """The wall time, peak memory and standard output of a process."""

    seconds: float
    peak_gigabytes: float
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gigabytes:.1f} GB"


def run_python(*arguments: object, capture_stdout: bool = True) -> ProcessResult:
    """Run Python with `arguments` and measure the whole process. If it fails, exit with the tail of its stderr."""
    with tempfile.NamedTemporaryFile("r") as metrics_file:
        command = [sys.executable, "-c", _WRAPPER_SCRIPT, metrics_file.name, sys.executable, *map(str, arguments)]
        process = subprocess.run(
            command,
            stdout=subprocess.PIPE if capture_stdout else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if process.returncode:
            sys.exit(process.stderr[-2000:])
        seconds, peak_rss = map(float, metrics_file.read().split())
    return ProcessResult(seconds, peak_rss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), process.stdout)


def run_cli(workspace: Workspace, *arguments: object, capture_stdout: bool = False) -> ProcessResult:
    """Run and measure the travelrec command `arguments` on `workspace`."""
    workspace_options = "--home", workspace.home, "--neo4j", workspace.uri
    return run_python("-m", "travelrec", *arguments, *workspace_options, capture_stdout=capture_stdout)


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median duration of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def find_file(directory: Path, stem: str) -> Path | None:
    """Return the first file in `directory` whose name is `stem` with any extension, or None."""
    return next(iter(sorted(directory.glob(f"{stem}.*"))), None)


@contextmanager
def open_temporary_workspace(data_directory: Path) -> Iterator[Workspace]:
    """Yield a workspace loaded with the bookings.*, users.*, destinations.* and catalog.* files in `data_directory`."""
    with tempfile.TemporaryDirectory() as home, Workspace(home, "sqlite") as workspace:
        for kind in ("bookings", "users", "destinations", "catalog"):
            if path := find_file(data_directory, kind):
                load(workspace, path, kind=kind)
        yield workspace


def compute_recall_and_ndcg(recommendations: pd.DataFrame, ground_truth: pd.DataFrame, k: int) -> tuple[float, float]:
    """Return the mean recall and NDCG of `recommendations` at `k`.

    `ground_truth` has `user_id` and the column to join on. A user without recommendations scores 0.
    """
    from travelrec.evaluation.metrics import compute_user_metrics

    targets = ground_truth.drop_duplicates().merge(
        recommendations.drop_duplicates(list(ground_truth.columns)), how="left"
    )
    metrics = compute_user_metrics(pd.factorize(targets["user_id"])[0], targets["rank"].fillna(np.inf).to_numpy(), k)
    return metrics["recall"].mean(), metrics["ndcg"].mean()


def find_free_port() -> int:
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        return server_socket.getsockname()[1]


@contextmanager
def run_temporary_neo4j() -> Iterator[str]:
    """Start an empty local Neo4j server, and yield its URI. Benchmarks connect to no other Neo4j server."""
    password, port = "only-for-benchmarks", find_free_port()
    os.environ.update(NEO4J_USERNAME="neo4j", NEO4J_PASSWORD=password, NEO4J_DATABASE="neo4j")
    with tempfile.TemporaryDirectory() as home, local_server.run_server(Path(home), port, password):
        yield f"bolt://127.0.0.1:{port}"


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table, with floats to 4 decimal places."""
    formatted_cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(formatted_cells)} |", flush=True)


def print_header(*cells: object) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
