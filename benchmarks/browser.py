"""Launchers of a travelrec server process and of Chromium, for benchmarks and tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Playwright

from travelrec import Workspace

# The headless shell is Chromium without a GUI, and uses a third less CPU time.
_EXECUTABLES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def find_chromium() -> str | None:
    """Return the path of the executable in $CHROMIUM, or else of the first of `_EXECUTABLES` on the PATH, or None."""
    return next(filter(None, map(shutil.which, [os.environ.get("CHROMIUM", ""), *_EXECUTABLES])), None)


def launch_browser(playwright: Playwright) -> Browser:
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--disable-sync",
        "--disable-gpu",
    ]
    return playwright.chromium.launch(executable_path=find_chromium(), args=flags)


def wait_for_port(port: int, is_server_alive: Callable[[], bool]) -> None:
    """Wait up to a minute for `port` to accept connections, or until the server has exited."""
    for _ in range(1200):
        with socket.socket() as client_socket:
            if not is_server_alive() or not client_socket.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)


@contextmanager
def run_server(workspace: Workspace, port: int, subcommand: str = "dashboard") -> Iterator[tuple[str, int]]:
    """Start `subcommand`, dashboard or serve, for `workspace`. Yield the server's URL and PID once `port` is open."""
    command = [
        sys.executable,
        "-m",
        "travelrec",
        subcommand,
        f"--port={port}",
        f"--home={workspace.home}",
        f"--neo4j={workspace.uri}",
    ]
    with subprocess.Popen(command, env=os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}) as server:
        try:
            wait_for_port(port, lambda: server.poll() is None)
            yield f"http://127.0.0.1:{port}", server.pid
        finally:
            server.kill()
