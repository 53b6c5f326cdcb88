"""Runs Streamlit's command line with its IP address lookups disabled.

Before Streamlit rejects a cross-origin WebSocket, it compares the origin with the host's public IP address, which it
requests from a web service. No configuration option disables that request.
"""

from streamlit import net_util
from streamlit.web import cli


def run_streamlit() -> None:
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    cli.main(prog_name="streamlit")


if __name__ == "__main__":
    run_streamlit()
