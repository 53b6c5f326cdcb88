"""Timing of every command, API call, HTTP endpoint and dashboard page."""

import itertools
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import pandas as pd
from typer import Option

from benchmarks import http
from benchmarks.generate import generate_bookings
from benchmarks.measure import (
    find_free_port,
    measure_seconds,
    open_temporary_workspace,
    print_header,
    print_row,
    run_cli,
    run_temporary_neo4j,
)
from benchmarks.parameters import DataDirectoryArgument
from travelrec import Filters, Workspace

Timings = Iterator[tuple[str, str]]  # Pairs of a row label and a formatted measurement.


def benchmark_interfaces(
    cases: Annotated[
        list[str] | None, Option("--case", help="STORE:BOOKINGS:DISTRIBUTION, such as neo4j:100000:skewed.")
    ] = None,
    skipped_commands: Annotated[
        list[str] | None, Option("--leave-out", help="A command to skip, such as evaluate.")
    ] = None,
) -> None:
    """Time every interface. By default, on both stores with 10,000, 100,000 and 1,000,000 bookings."""
    default_datasets = ["10000:few", "100000:skewed", "1000000:many"]
    columns = {}
    for case in cases or [f"{store}:{dataset}" for store in ("sqlite", "neo4j") for dataset in default_datasets]:
        store, booking_count, distribution = case.split(":")
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            generate_bookings(int(booking_count), distribution, seed=11).to_csv(directory / "bookings.csv", index=False)
            uri = stack.enter_context(run_temporary_neo4j()) if store == "neo4j" else "sqlite"
            workspace = stack.enter_context(Workspace(directory / "home", uri))
            timings = itertools.chain(
                _time_commands(workspace, directory / "bookings.csv", skipped_commands or []),
                _time_api_calls(workspace),
                http.time_endpoints(workspace),
                time_pages(workspace),
            )
            columns[case] = {}
            for name, measurement in timings:
                columns[case][name] = measurement
                print(case, name, measurement, flush=True)
    print_header("", *columns)
    for name, measurements in pd.DataFrame(columns).fillna("").iterrows():
        print_row(name, *measurements)


def benchmark_dashboard(data_directory: DataDirectoryArgument) -> None:
    """Time the dashboard pages on the bookings in DATA_DIR, and measure the server's memory with 1 and 20 tabs."""
    with open_temporary_workspace(data_directory) as workspace:
        run_cli(workspace, "train")
        print_header("", data_directory.name)
        for timing in time_pages(workspace, tab_count=20):
            print_row(*timing)


def _time_commands(workspace: Workspace, path: Path, skipped_commands: list[str]) -> Timings:
    commands = {
        "load": ["load", path],
        "load, the same again": ["load", path],
        "status": ["status"],
        "train": ["train"],
        "recommend ID": ["recommend", "u7"],
        "recommend NAME": ["recommend", "Traveller 7"],
        "explain": ["explain", "u7", "d3"],
        "recommend --all": ["recommend", "--all", "--format", "csv"],
        "publish": ["publish"],
        "feedback": ["feedback", "u7", "d3", "--no"],
        "publish, with one list changed": ["publish"],
        "audience": ["audience", "d3", "-n", "200"],
        "similar": ["similar", "d3"],
        "models": ["models"],
        "export": ["export"],
        "evaluate": ["evaluate"],
    }
    for name, arguments in commands.items():
        if name not in skipped_commands:
            yield f"`{name}`", f"{run_cli(workspace, *arguments).seconds:.1f} s"


def _time_api_calls(workspace: Workspace) -> Timings:
    user_ids = (f"u{index}" for index in itertools.count(1))
    calls = {
        "recommend": lambda: workspace.recommend(next(user_ids)),
        "recommend, filtered": lambda: workspace.recommend(next(user_ids), filters=Filters(countries="Peru")),
        "recommend, longest history": lambda: workspace.recommend("u0"),
        "recommend_for": lambda: workspace.recommend_for(["d1", "d2"], {"age": 30}),
        "explain": lambda: workspace.explain(next(user_ids), "d3"),
        "recommend_many, 32 users": lambda: workspace.recommend_many(list(itertools.islice(user_ids, 32))),
        "similar": lambda: workspace.similar("d3"),
        "history": lambda: workspace.history(next(user_ids)),
        "search": lambda: workspace.search("ller 1999"),
    }
    for name, call in calls.items():
        yield f"API `{name}`", f"{1000 * measure_seconds(call, 21):.0f} ms"


def time_pages(workspace: Workspace, tab_count: int = 0) -> Timings:
    """Time each page of `workspace` in Chromium until its main content renders, then open `tab_count` tabs.

    The first page is timed from when the server starts to listen.
    """
    from playwright.sync_api import sync_playwright

    from benchmarks.browser import launch_browser, run_server

    with sync_playwright() as playwright, launch_browser(playwright) as browser:
        context = browser.new_context(viewport={"width": 1440, "height": 900})
        page = context.new_page()
        # Index 1, because in skewed data user 0 may have visited every destination, and every user has visited
        # destination 0.
        user_id = workspace.store.read_page("users", "", 2)["user_id"].iloc[1]
        destination = workspace.queries.get_filter_choices().destinations[1]
        with run_server(workspace, find_free_port()) as (base_url, server_pid):

            def time_page_load(path: str, selector: str) -> str:
                seconds = measure_seconds(lambda: (page.goto(f"{base_url}/{path}"), page.wait_for_selector(selector)))
                return f"{seconds:.1f} s"

            yield "Page: the first", time_page_load(f"?user={user_id}", ".st-key-offer-10")
            latencies_ms = []
            for _ in range(9):
                time.sleep(1.2)
                latencies_ms.append(page.evaluate(_NEXT_USER_SCRIPT))
            yield "Page: another user", f"{statistics.median(latencies_ms):.0f} ms"
            for path, selector in (
                ("try", ".st-key-offer-10"),
                (f"destinations?place={quote(destination)}", ".audience"),
                ("campaign", "text=Make the campaign"),
                ("quality", "svg.marks"),
                ("data", "[data-testid=stGraphVizChart]"),
            ):
                yield f"Page: {path.partition('?')[0]}", time_page_load(path, selector)
            for tab_index in range(tab_count):
                tab = context.new_page()
                tab.goto(base_url)
                tab.wait_for_selector(".st-key-offer-10")
                if tab_index in (0, tab_count - 1):
                    kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(server_pid)])
                    yield f"Server's memory with {tab_index + 1} tabs", f"{int(kilobytes) // 1000} MB"


# Returns the milliseconds from a click on Next until both the user name and the recommendations have changed.
_NEXT_USER_SCRIPT = """async () => {
    const readTexts = () => [".who", ".st-key-offers"].map(selector => document.querySelector(selector)?.textContent);
    const initialTexts = readTexts(), startTime = performance.now();
    [...document.querySelectorAll("button")].find(button => button.textContent.endsWith("Next")).click();
    while (readTexts().some((text, index) => text === initialTexts[index]) && performance.now() - startTime < 20000)
        await new Promise(requestAnimationFrame);
    return performance.now() - startTime;
}"""
