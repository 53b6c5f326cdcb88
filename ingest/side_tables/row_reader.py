"""Row-by-row reading of a side table, whose column names are fixed."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from travelrec.errors import BadInputError
from travelrec.ingest.readers import limits
from travelrec.ingest.readers.dataframe import open_dataframe
from travelrec.ingest.readers.dispatch import open_file
from travelrec.ingest.schema.headers import tokenize_header


def iterate_rows(table: Path | pd.DataFrame, columns: list[str]) -> Iterator[tuple]:
    """Yield a tuple per row of `table`: its row number, then its cells in `columns`, with "" for an empty cell."""
    source = open_file(table, {name: name for name in columns}) if isinstance(table, Path) else open_dataframe(table)
    header = ["_".join(tokenize_header(title)) for title in source.header]
    if not set(columns) <= set(header):
        raise BadInputError(
            f"{source.name} must have the columns {', '.join(columns)}, got {', '.join(source.header)}."
        )
    column_indices = [header.index(name) for name in columns]
    for chunk in source.iterate_chunks():
        limits.check_cell_lengths(source.name, source.header, chunk, column_indices)
        if len(header) in chunk and (has_extra_cells := chunk[len(header)].notna()).any():
            raise BadInputError(
                f"{source.name}, row {has_extra_cells.idxmax()} has more cells than the header. "
                "Quote any cell that contains a comma."
            )
        yield from chunk[column_indices].fillna("").itertuples()
