"""Chromium and server fixtures. `page` also asserts that all requests go to 127.0.0.1 and no traceback is shown."""

import re
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.browser import find_chromium, launch_browser, run_server
from benchmarks.measure import find_free_port
from tests.commands import run_forked_dashboard

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        pytest.skip("Chromium is not on the PATH, and CHROMIUM is not set to its path.")
    with sync_playwright() as playwright, launch_browser(playwright) as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    external_urls = []
    with browser.new_context(viewport={"width": 1440, "height": 900}, reduced_motion="reduce") as context:
        context.route(
            re.compile(r"^(?!http://127\.0\.0\.1:)"),
            lambda route: (external_urls.append(route.request.url), route.abort()),
        )
        context.set_default_timeout(60_000)
        new_page = context.new_page()
        new_page.on(
            "websocket",
            lambda websocket: websocket.url.startswith("ws://127.0.0.1:") or external_urls.append(websocket.url),
        )
        yield new_page
        assert new_page.get_by_test_id("stException").count() == 0
    assert external_urls == []


@pytest.fixture(scope="session")
def demo_url(demo):
    """The URL of a dashboard for the read-only `demo` workspace."""
    with run_server(demo, find_free_port()) as (url, _):
        yield url


@pytest.fixture
def start_dashboard():
    """A function that starts a dashboard for a workspace and returns its URL. The server stops after the test."""
    with ExitStack() as stack:
        yield lambda workspace: stack.enter_context(run_forked_dashboard(workspace))


class TcpProxy:
    """A TCP proxy for the test server at `server_port`. `close_sockets` simulates a server outage."""

    def __init__(self, server_port):
        self._server_port, self._port, self._sockets = server_port, find_free_port(), []
        self.uri = f"bolt://127.0.0.1:{self._port}"
        self.start_listening()

    def start_listening(self):
        self._sockets = [socket.create_server(("127.0.0.1", self._port))]
        threading.Thread(target=self._accept_connections, args=[self._sockets[0]], daemon=True).start()

    def close_sockets(self):
        for open_socket in self._sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
            open_socket.close()

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                socket_pair = [listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))]
                self._sockets += socket_pair
                for direction in (socket_pair, socket_pair[::-1]):
                    threading.Thread(target=self._forward_data, args=direction, daemon=True).start()

    def _forward_data(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)


@pytest.fixture
def neo4j_proxy(neo4j_server):
    proxy = TcpProxy(int(neo4j_server.rpartition(":")[2]))
    yield proxy
    proxy.close_sockets()
