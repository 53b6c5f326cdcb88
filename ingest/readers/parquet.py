"""The reader for Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from travelrec.ingest.readers import limits
from travelrec.ingest.readers.chunking import compute_chunk_size, to_text_chunks
from travelrec.ingest.readers.sources import Source


def open_parquet(path: Path) -> Source:
    """Open `path`, after checking the size limits against its metadata."""
    file = pq.ParquetFile(path)
    header = file.schema_arrow.names
    uncompressed_bytes = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
    limits.check_size(path.name, file.metadata.num_rows, uncompressed_bytes)

    def read_chunks() -> Iterator[pd.DataFrame]:
        batches = file.iter_batches(compute_chunk_size(len(header)))
        return to_text_chunks(batch.to_pandas(integer_object_nulls=True, ignore_metadata=True) for batch in batches)

    return Source(path.name, header, read_chunks)
