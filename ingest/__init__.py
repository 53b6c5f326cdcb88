"""Loading of files, DataFrames and Cypher query results into the store, with a report of each transformation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from travelrec.ingest.loader import load, preview
from travelrec.ingest.reporting.report import Report
from travelrec.ingest.schema.preview import Preview
from travelrec.ingest.side_tables.aliases import build_aliases_table
from travelrec.ingest.side_tables.exchange_rates import read_rates
from travelrec.ingest.side_tables.request_table import read_requests

if TYPE_CHECKING:
    from travelrec.ingest.posting.schema import PostedBooking, PostedBookings, PostResult

__all__ = [
    "PostResult",
    "PostedBooking",
    "PostedBookings",
    "Preview",
    "Report",
    "build_aliases_table",
    "load",
    "preview",
    "read_rates",
    "read_requests",
]


def __getattr__(name: str) -> Any:
    """Import the posting type `name` lazily, so that a file load does not import pydantic."""
    if name not in __all__:
        raise AttributeError(f"module 'travelrec.ingest' has no attribute {name!r}")
    return getattr(import_module("travelrec.ingest.posting.schema"), name)
