"""The servers make no request to an external host."""

import subprocess
import sys

from playwright.sync_api import expect

from benchmarks.browser import run_server
from benchmarks.measure import find_free_port

# Replaces Streamlit's server with its WebSocket origin check, and its IP address lookups with stubs that print.
ORIGIN_CHECK_SCRIPT = """
from streamlit import net_util
from streamlit.web import cli
from streamlit.web.server.server_util import is_url_from_allowed_origins
from travelrec.dashboard import server

net_util.get_internal_ip = net_util.get_external_ip = lambda: print("looked up")
cli.main = lambda **_: print(is_url_from_allowed_origins("http://elsewhere.example"))
cli.main()
server.run_streamlit()
"""


def test_foreign_origin_is_rejected_without_ip_lookup():
    output = subprocess.check_output([sys.executable, "-c", ORIGIN_CHECK_SCRIPT], text=True)
    assert output.splitlines() == ["looked up", "looked up", "False", "False"]


def test_openapi_page_works_offline(page, demo):
    with run_server(demo, find_free_port(), "serve") as (url, _):
        page.goto(f"{url}/docs")
        page.get_by_text("/health").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(demo.model().name)
