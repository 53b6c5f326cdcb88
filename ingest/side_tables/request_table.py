"""Reading of a table of recommendation requests, each a user id and a target date."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from travelrec.data.dates import to_epoch_days
from travelrec.errors import BadInputError, require
from travelrec.ingest.parsing.date_order import DateOrderDetector
from travelrec.ingest.parsing.dates import DateColumn, format_iso_dates
from travelrec.ingest.side_tables.row_reader import iterate_rows
from travelrec.serving import target_date

_REQUEST_COLUMNS = ["user_id", "when"]
_MONTH_OR_NEXT_PATTERN = re.compile(rf"\d{{4}}-\d\d|{target_date.NEXT}", re.I)


def read_requests(table: str | os.PathLike | pd.DataFrame, today: float) -> pd.DataFrame:
    """Return the `user_id`, `when` and epoch `day` of each row of `table`, indexed by row number.

    `when` accepts a month, `next`, and every date format of a bookings file. `today` is the reference epoch day.
    """
    rows = iterate_rows(table if isinstance(table, pd.DataFrame) else Path(table), _REQUEST_COLUMNS)
    requests = pd.DataFrame(rows, columns=["row", *_REQUEST_COLUMNS]).set_index("row")
    require(len(requests), "The requests table has a header but no rows.")
    is_date = ~requests["when"].str.fullmatch(_MONTH_OR_NEXT_PATTERN)
    days = (
        requests["when"][~is_date]
        .map(lambda text: target_date.parse_target_day(text, today))
        .reindex(requests.index)
        .astype(float)
    )
    if is_date.any():
        date_cells, detector = requests["when"][is_date], DateOrderDetector()
        detector.add_columns([date_cells], pd.Series(np.nan, date_cells.index))
        order = detector.infer_order("The requests", remedy="Use the ISO format, as in 2027-03-20")
        days[is_date] = to_epoch_days(format_iso_dates(DateColumn(date_cells).parse_dates(order), date_cells.index))
    if days.isna().any():
        invalid_cells = requests["when"][days.isna()]
        raise BadInputError(
            f"Row {invalid_cells.index[0]} of the requests: {invalid_cells.iloc[0]!r} is not a valid value of when. "
            "Use a date, a month such as 2027-03, or next."
        )
    return requests.assign(day=days)
