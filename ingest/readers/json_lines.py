"""The reader for JSON Lines files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from travelrec.errors import BadInputError
from travelrec.ingest.readers import limits
from travelrec.ingest.readers.chunking import batch_rows, to_text_chunks
from travelrec.ingest.readers.sources import Source
from travelrec.ingest.readers.text_files import open_text


def open_json_lines(path: Path, encoding: str) -> Source:
    """Open `path`. The header is the union of the keys of all records, in order of first occurrence."""
    merged_record: dict[str, Any] = {}
    for record in _iterate_records(path, encoding):
        merged_record.update(record)
        limits.check_column_count(path.name, len(merged_record))
    header = list(merged_record)

    def read_chunks() -> Iterator[pd.DataFrame]:
        rows = ([*map(record.get, header)] for record in _iterate_records(path, encoding))
        return to_text_chunks(batch_rows(rows, len(header)))

    return Source(path.name, header, read_chunks, format_note=encoding)


def _iterate_records(path: Path, encoding: str) -> Iterator[dict[str, Any]]:
    """Yield one record per line of `path`. A blank line yields an empty record."""
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(limits.iterate_lines(path.name, file), 1):
            try:
                record = json.loads(line) if line.strip() else {}
            except ValueError:
                record = None
            except RecursionError:
                raise BadInputError(f"{path.name}, line {line_number}: the JSON is nested too deeply.") from None
            if not isinstance(record, dict):
                raise BadInputError(f"{path.name}, line {line_number}: expected one complete JSON object per line.")
            yield record
