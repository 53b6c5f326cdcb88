"""The reader for pandas DataFrames."""

from collections.abc import Iterator

import pandas as pd

from travelrec.ingest.readers.chunking import compute_chunk_size, to_text_chunks
from travelrec.ingest.readers.sources import Source


def open_dataframe(frame: pd.DataFrame) -> Source:
    """Wrap `frame` as a source. Rows are numbered from 1, unless it has a unique integer index named `row`."""

    def read_chunks() -> Iterator[pd.DataFrame]:
        chunk_size = compute_chunk_size(frame.shape[1])
        slices = (frame.iloc[start : start + chunk_size] for start in range(0, len(frame), chunk_size))
        has_row_numbers = frame.index.name == "row" and frame.index.dtype.kind == "i" and frame.index.is_unique
        for chunk in to_text_chunks(slices):
            yield chunk.set_axis(frame.index.to_numpy()[chunk.index - 1]) if has_row_numbers else chunk

    return Source("the DataFrame", [str(column).strip() for column in frame.columns], read_chunks)
