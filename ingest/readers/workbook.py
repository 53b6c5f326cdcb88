"""The reader for Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook

from travelrec.errors import BadInputError
from travelrec.ingest.readers import limits
from travelrec.ingest.readers.chunking import batch_rows, format_cell, to_text_chunks
from travelrec.ingest.readers.header_detection import HEADER_SEARCH_ROWS, detect_header
from travelrec.ingest.readers.sources import Source


def open_workbook(path: Path, mapping: Mapping[str, str]) -> Source:
    """Open the sheet of `path` with the best header score. The column names in `mapping` count as known headers."""
    limits.check_workbook_size(path)
    workbook = CalamineWorkbook.from_path(path)
    candidates = []
    for sheet_name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        first_rows = [
            [format_cell(value) or "" for value in row]
            for row in sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS)
        ]
        if any(map(any, first_rows)):
            candidates.append((detect_header(path.name, first_rows, mapping), sheet))
    if not candidates:
        raise BadInputError(f"{path.name} is empty.")
    (_, header_index, header), sheet = max(candidates, key=lambda candidate: candidate[0].score)
    matching_sheets = [other_sheet.name for match, other_sheet in candidates if match.header == header]
    if len(matching_sheets) > 1:
        raise BadInputError(
            f"{path.name} has the same columns on the sheets {matching_sheets}. Save each sheet as a separate file."
        )

    def read_chunks() -> Iterator[pd.DataFrame]:
        rows = sheet.to_python(skip_empty_area=False)[header_index + 1 :]
        return to_text_chunks(batch_rows((row[: len(header)] for row in rows), len(header)), header_index + 2)

    return Source(path.name, header, read_chunks, has_escaped_formulas=True, format_note=f"sheet {sheet.name!r}")
