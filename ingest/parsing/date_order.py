"""Inference of the order of day and month, once per file and from all its rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import pandas as pd

from travelrec.data.dates import ONE_DAY
from travelrec.errors import Question, UnsettledError
from travelrec.ingest.parsing.dates import DateColumn, DateOrder

_UNSWAPPED_ORDERS: tuple[DateOrder, DateOrder] = ("month-first", "day-first")
_YEAR_LAST_PATTERN = r"\d\d?\D"
_ISO_DAY_ABOVE_12_PATTERN = r"\d{4}-\d\d-(1[3-9]|[23])"


@dataclass
class DateOrderDetector:
    """Accumulates the evidence for each `DateOrder`.

    A row violates an order if, in that order, it has an invalid date, ends before it starts, or contradicts its
    duration. The cases of a cell are "month-first" and "day-first" (valid only in that order), "ambiguous" (valid in
    both, with different results), "year-first" and "year-first, day above 12".
    """

    violation_counts: Counter[DateOrder] = field(default_factory=Counter)
    case_counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # The first cell of each case, with its row number.

    @property
    def is_order_dependent(self) -> bool:
        """Whether any cell parses differently in the month-first and day-first orders."""
        return any(self.case_counts[case] for case in ("ambiguous", *_UNSWAPPED_ORDERS))

    def add_columns(self, columns: list[pd.Series], durations: pd.Series) -> None:
        """Count the evidence in `columns`: one date column, or start and end dates with their `durations` in days."""
        if all(
            cells.str.match(_ISO_DAY_ABOVE_12_PATTERN).any() and not cells.str.match(_YEAR_LAST_PATTERN).any()
            for cells in columns
        ):
            self.case_counts["year-first, day above 12"] += 1  # These columns parse identically in every order.
            return
        date_columns = [DateColumn(cells) for cells in columns]
        parsed_by_order = {
            order: [date_column.parse_dates(order) for date_column in date_columns] for order in get_args(DateOrder)
        }
        for order, parsed_columns in parsed_by_order.items():
            is_violation = np.any(
                [
                    np.isnat(timestamps) & cells.notna()
                    for timestamps, cells in zip(parsed_columns, columns, strict=True)
                ],
                axis=0,
            )
            if len(parsed_columns) == 2:
                days = (parsed_columns[1].astype("datetime64[D]") - parsed_columns[0].astype("datetime64[D]")) / ONE_DAY
                is_violation |= (days < 0) | (np.abs(days - durations.to_numpy()) > 1)
            self.violation_counts[order] += int(is_violation.sum())
        for cells, date_column, month_first_dates, day_first_dates in zip(
            columns, date_columns, parsed_by_order["month-first"], parsed_by_order["day-first"], strict=True
        ):
            case_masks = {
                "ambiguous": (month_first_dates != day_first_dates)
                & ~np.isnat(month_first_dates)
                & ~np.isnat(day_first_dates),
                "month-first": ~np.isnat(month_first_dates) & np.isnat(day_first_dates),
                "day-first": np.isnat(month_first_dates) & ~np.isnat(day_first_dates),
                "year-first": date_column.is_year_first,
                "year-first, day above 12": date_column.is_year_first & date_column.has_day_above_12,
            }
            for case, mask in case_masks.items():
                self.case_counts[case] += int(mask.sum())
                if mask.any():
                    self.examples.setdefault(case, f"{cells.iloc[mask.argmax()]!r} in row {cells.index[mask.argmax()]}")

    def infer_order(
        self, table_name: str, remedy: str = "Choose with --dates month-first or --dates day-first"
    ) -> DateOrder:
        """Return the order with the fewest violations.

        Raises `UnsettledError`, naming `table_name` and `remedy`, if the evidence is mixed or inconclusive.
        """
        violations, counts, examples = self.violation_counts, self.case_counts, self.examples
        best_order, other_order = sorted(_UNSWAPPED_ORDERS, key=violations.__getitem__)
        if counts[other_order] > 0.05 * counts[best_order] > 0:
            raise _build_order_error(
                f"{table_name} mixes two orders of day and month: {examples[best_order]} and {examples[other_order]}.",
                f"{remedy}; rows that are invalid in that order are then rejected.",
            )
        if counts["ambiguous"] and violations[best_order] == violations[other_order]:
            raise _build_order_error(
                f"{table_name}: {examples['ambiguous']} may have the day or the month first, and no other row "
                "determines the order.",
                f"{remedy}.",
            )
        swapped_order: DateOrder = "swapped-day-first" if best_order == "day-first" else "swapped-month-first"
        # Excel converts exactly the cells whose day is a valid month to date values, which are read as year-first
        # strings, and leaves the other cells as text.
        if counts["year-first"] and not counts["year-first, day above 12"]:
            has_excel_pattern = counts[best_order] and not counts["ambiguous"]
            if has_excel_pattern and violations[swapped_order] * 4 < violations[best_order]:
                return swapped_order
            is_contradicted = violations[swapped_order] * 4 < violations[best_order] - 2
            is_tied = violations[swapped_order] == violations[best_order]
            if is_contradicted or (has_excel_pattern and counts["year-first"] >= 5 and is_tied):
                raise _build_order_error(
                    f"{table_name}: a spreadsheet appears to have swapped day and month in cells such as "
                    f"{examples['year-first']}.",
                    f"Swap them back with --dates {swapped_order}, or keep them with --dates {best_order}.",
                )
        return best_order


def _build_order_error(cause: str, remedy: str) -> UnsettledError:
    return UnsettledError(Question("dates", cause, remedy))
