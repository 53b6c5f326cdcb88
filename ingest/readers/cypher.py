"""The reader for the result of a Cypher query."""

from typing import TYPE_CHECKING

from travelrec.ingest.readers.chunking import batch_rows, to_text_chunks
from travelrec.ingest.readers.sources import Source

if TYPE_CHECKING:
    from travelrec.stores.neo4j.bolt import BoltClient


def open_query(client: BoltClient, query: str) -> Source:
    """Run `query` once and buffer its result, since a second run might return different rows."""
    with client.stream_query(query) as result:
        header = list(result.keys())
        rows = ([value.to_native() if hasattr(value, "to_native") else value for value in record] for record in result)
        chunks = list(to_text_chunks(batch_rows(rows, len(header))))
    return Source("the query", header, lambda: iter(chunks))
