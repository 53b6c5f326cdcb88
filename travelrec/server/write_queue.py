"""Serializes the server's writes, and limits the time that each write may wait for the workspace lock."""

import asyncio
import time
from collections.abc import Callable

from anyio import to_thread
from starlette.requests import Request

from travelrec.errors import BusyError

WRITE_TIMEOUT_SECONDS = 30  # The maximum time from a request's arrival to the start of its write.
LOCK_ATTEMPT_SECONDS = 0.5  # The timeout of each attempt to acquire the lock, because a thread cannot be cancelled.


class WriteQueue:
    """Runs one write at a time, so that queued writes occupy no thread that a read needs."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def submit[T](self, request: Request, write: Callable[[float], T]) -> T:
        """Call `write` with a lock timeout in seconds, retry it on `BusyError`, and return its result.

        Raise `BusyError` after `WRITE_TIMEOUT_SECONDS`, or once the client of `request` has disconnected.
        """
        deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
        async with self._lock:
            while time.monotonic() < deadline and not await request.is_disconnected():
                try:
                    return await to_thread.run_sync(write, LOCK_ATTEMPT_SECONDS)
                except BusyError:
                    await asyncio.sleep(LOCK_ATTEMPT_SECONDS / 10)
        raise BusyError(f"Timed out after {WRITE_TIMEOUT_SECONDS} s waiting for another command's write. Retry later.")
