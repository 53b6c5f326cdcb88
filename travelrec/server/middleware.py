"""ASGI middleware that enforces authentication, body limits and concurrency limits."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
MAX_BODY_BYTES = 2**20
BODY_TIMEOUT_SECONDS = 10
# The maximum number of pending requests by type. A POST counts as an upload until its body is complete, so that a
# stalled upload does not count against the limit on writes.
MAX_PENDING_REQUESTS = {"reads": 512, "uploads": 1024, "writes": 256}
_PUBLIC_PATHS = ("/docs", "/openapi.json", "/static-offline-docs/")  # These paths expose no stored data.
_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip")


class _RequestRejectedError(Exception):
    """Ends a request with `status_code` before it reaches the application."""

    def __init__(self, status_code: int, message: str) -> None:
        self.status_code, self.message = status_code, message


def build_error_response(status_code: int, message: str) -> JSONResponse:
    """Return the JSON response {"error": `message`}, with `status_code` and the headers that this status requires."""
    retry_header, close_header = {"Retry-After": "1"}, {"Connection": "close"}
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: close_header, 429: retry_header, 503: retry_header}
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status_code, headers.get(status_code))


class RequestValidationMiddleware:
    """Rejects unauthorized, oversized and excess requests.

    Without a `token`, only direct local requests are accepted: none from a proxy, or from another origin's web page.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._pending_counts: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        try:
            self._check_request(scope, Headers(scope=scope))
            if scope["method"] == "POST":
                with self._count_pending_request("uploads"):
                    receive = await _buffer_body(receive)
            with self._count_pending_request("writes" if scope["method"] == "POST" else "reads"):
                await self._app(scope, receive, send)
        except _RequestRejectedError as error:
            await build_error_response(error.status_code, error.message)(scope, receive, send)

    @contextmanager
    def _count_pending_request(self, request_type: str) -> Iterator[None]:
        """Count a request of `request_type` as pending within the context. Reject it above `MAX_PENDING_REQUESTS`."""
        if self._pending_counts[request_type] >= (limit := MAX_PENDING_REQUESTS[request_type]):
            raise _RequestRejectedError(
                429,
                f"The limit of {limit} pending {request_type} is reached. Retry later.",
            )
        self._pending_counts[request_type] += 1
        try:
            yield
        finally:
            self._pending_counts[request_type] -= 1

    def _check_request(self, scope: Scope, headers: Headers) -> None:
        """Raise `_RequestRejectedError` if `scope` and `headers` fail the proxy, host, token or content type check."""
        if not self._token:
            if _is_proxied(scope, headers):
                raise _RequestRejectedError(
                    401, "A proxied request requires a token. Start the server with TRAVELREC_TOKEN set."
                )
            if (host := _parse_host_name(headers.get("host", ""))) not in LOCAL_HOSTS:
                raise _RequestRejectedError(
                    400, f"The Host header must be 127.0.0.1 or localhost unless TRAVELREC_TOKEN is set, got {host!r}."
                )
        elif not scope["path"].startswith(_PUBLIC_PATHS):
            scheme, _, received_token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(received_token.encode(), self._token.encode()):
                raise _RequestRejectedError(
                    401, "The token is missing or invalid. Send the header Authorization: Bearer TOKEN."
                )
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        # This check prevents CSRF: a cross-origin page cannot send application/json without a CORS preflight.
        if scope["method"] == "POST" and media_type != "application/json":
            raise _RequestRejectedError(415, f"The Content-Type header must be application/json, got {media_type!r}.")


async def _buffer_body(receive: Receive) -> Receive:
    """Read the whole body from `receive` within `BODY_TIMEOUT_SECONDS`, and return a callable that replays it."""
    body, has_more_body = bytearray(), True
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            while has_more_body:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise _RequestRejectedError(400, "The client disconnected before the body had arrived.")
                body += message.get("body", b"")
                has_more_body = message.get("more_body", False)
                if len(body) > MAX_BODY_BYTES:
                    raise _RequestRejectedError(413, f"The body must be at most {MAX_BODY_BYTES:,} bytes.")
    except TimeoutError:
        raise _RequestRejectedError(408, f"The body did not arrive within {BODY_TIMEOUT_SECONDS} s.") from None
    buffered_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay_body() -> Message:
        return buffered_messages.pop() if buffered_messages else await receive()

    return replay_body


def _is_proxied(scope: Scope, headers: Headers) -> bool:
    """Return whether `headers` has a proxy header or `scope` uses HTTP/1.0.

    nginx adds no header by default, but many nginx versions proxy with HTTP/1.0, which no current client uses.
    """
    has_proxy_header = any(name in _PROXY_HEADERS or name.startswith("x-forwarded-") for name in headers)
    return has_proxy_header or scope["http_version"] == "1.0"


def _parse_host_name(header: str) -> str:
    """Return the Host `header` without its port and brackets, such as `::1` for `[::1]:8000`."""
    name, _, port = header.lower().rpartition(":")
    return (name if port.isdecimal() else header.lower()).strip("[]")
