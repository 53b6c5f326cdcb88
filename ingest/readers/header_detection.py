"""Detection of the header row among the first rows of a delimited file or a worksheet."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from travelrec.errors import BadInputError
from travelrec.ingest.readers import limits
from travelrec.ingest.schema.headers import count_known_headers
from travelrec.text import unescape_formulas

HEADER_SEARCH_ROWS = 50
_HEADER_MATCH_THRESHOLD = 2  # The first row that reaches this count of known headers is the header row.


class HeaderMatch(NamedTuple):
    """A candidate header row."""

    score: tuple[int, int]  # The capped count of known headers, then the count of non-empty cells.
    row_index: int  # Zero-based.
    header: list[str]


def detect_header(file_name: str, rows: Sequence[Sequence[str]], mapping: Mapping[str, str]) -> HeaderMatch:
    """Return the most probable header row in `rows`. The column names in `mapping` count as known headers."""
    if not any(cell.strip() for row in rows for cell in row):
        raise BadInputError(f"{file_name} is empty.")
    limits.check_column_count(file_name, max(map(len, rows)))
    scores = [
        (min(_HEADER_MATCH_THRESHOLD, count_known_headers(row, mapping)), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ]
    max_score = max(scores)
    row_index = next(
        index for index, score in enumerate(scores) if score == max_score or score[0] == _HEADER_MATCH_THRESHOLD
    )
    header = unescape_formulas(pd.Series(rows[row_index], dtype="str").str.strip()).tolist()
    return HeaderMatch(scores[row_index], row_index, header)
