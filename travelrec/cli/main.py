"""The entry point. An error in `USER_FACING_ERRORS` is printed as one line, without a traceback.

Importing the command modules registers their commands on `app`.
"""

import gc
import io
import sys

from travelrec.cli.app import app
from travelrec.cli.commands import data, recommendations, recovery, servers, training  # noqa: F401
from travelrec.errors import USER_FACING_ERRORS, format_error

GC_THRESHOLD = 100_000  # With a threshold of 700, garbage collection takes 20% of the import time.


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="travelrec")
    except USER_FACING_ERRORS as error:
        from travelrec.cli.terminal import print_stderr

        print_stderr(f"Error: {format_error(error)}")
        sys.exit(1)
    finally:
        gc.freeze()  # Skips the garbage collection at interpreter exit, which would take about 20% of the import time.
