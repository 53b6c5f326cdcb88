"""Binds the listening socket and runs the HTTP server."""

import os
import socket
import sys
from contextlib import suppress

import uvicorn

from travelrec.errors import BadInputError, TravelrecError, require
from travelrec.server.app import create_app
from travelrec.server.middleware import LOCAL_HOSTS
from travelrec.workspace.base import BaseWorkspace

MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT_SECONDS = 5  # For pending requests. A write that has started always completes.


def run_server(workspace: BaseWorkspace, port: int, host: str) -> None:
    """Serve `workspace` on `host`:`port` until interrupted. A `host` outside `LOCAL_HOSTS` requires TRAVELREC_TOKEN."""
    token = os.environ.get("TRAVELREC_TOKEN") or None
    require(
        len(token) >= MIN_TOKEN_LENGTH and token.isascii() if token else host in LOCAL_HOSTS,
        f"TRAVELREC_TOKEN is missing or invalid for --host {host}. Set it to a secret of at least {MIN_TOKEN_LENGTH} "
        "ASCII characters, or unset it and use --host 127.0.0.1.",
    )
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BadInputError(
            f"Cannot listen on port {port} of {host}: {error}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Load the model before the first request. If loading fails, each request reports the error.
    with suppress(TravelrecError):
        workspace.recommend_for()
    base_url = f"http://{f'[{host}]' if is_ipv6 else host}:{port}"
    print(f"Serving at {base_url}, and the OpenAPI page at {base_url}/docs. Ctrl-C stops it.", file=sys.stderr)
    # The access log is disabled because it would contain user ids that `forget` cannot erase.
    config = uvicorn.Config(
        create_app(workspace, token),
        http="h11",
        ws="none",
        access_log=False,
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
