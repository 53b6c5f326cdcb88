"""Starts the Streamlit server, configured for local access with no outbound requests."""

import os
import socket
import sys
from pathlib import Path

from travelrec import Workspace
from travelrec.errors import require

ACCENT_COLOR = "#12808a"
_STREAMLIT_OPTIONS = [
    ("server.allowedHosts", "127.0.0.1"),
    ("server.allowedHosts", "localhost"),
    ("server.showEmailPrompt", "false"),
    ("server.fileWatcherType", "none"),
    ("server.maxUploadSize", "1024"),
    ("browser.gatherUsageStats", "false"),
    ("browser.serverAddress", "127.0.0.1"),  # Otherwise Streamlit queries a web service for the public IP.
    ("client.toolbarMode", "viewer"),
    ("client.showErrorDetails", "none"),
    ("client.showErrorLinks", "false"),
    ("runner.magicEnabled", "false"),
    ("runner.postScriptGC", "false"),
    ("logger.hideWelcomeMessage", "true"),
    ("theme.light.primaryColor", ACCENT_COLOR),
    ("theme.dark.primaryColor", "#2aa5b0"),
]


def launch_dashboard(workspace: Workspace, port: int, address: str = "127.0.0.1") -> None:
    """Replace this process with a dashboard server for `workspace` on `address`:`port`. Does not return."""
    with socket.socket() as client_socket:
        require(client_socket.connect_ex(("127.0.0.1", port)), f"Port {port} is in use. Choose another with --port.")
    options = [
        f"--{name}={value}" for name, value in [*_STREAMLIT_OPTIONS, ("server.address", address), ("server.port", port)]
    ]
    print(f"The dashboard is at http://127.0.0.1:{port}. Ctrl-C stops it.", file=sys.stderr)
    sys.stdout.flush()
    command = [
        sys.executable,
        "-P",
        "-m",
        "travelrec.dashboard.server",
        "run",
        str(Path(__file__).with_name("app.py")),
        *options,
    ]
    os.execve(
        sys.executable,
        command,
        os.environ | {"TRAVELREC_HOME": str(workspace.home), "TRAVELREC_NEO4J_URI": workspace.uri},
    )
