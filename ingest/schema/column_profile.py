"""Inference of a column's data type from a sample of its cells."""

import re
from collections.abc import Callable
from functools import cached_property

import pandas as pd

from travelrec.gazetteer.areas import find_country
from travelrec.ingest.parsing import dates, numbers, statuses
from travelrec.text import map_unique

MAJORITY_FRACTION, MINORITY_FRACTION = 0.8, 0.2  # Thresholds on the fraction of cells that pass a test.
_TOP_VALUE_COUNT = 40  # The number of most frequent values that are tested.
_MAX_VALUE_LENGTH = 80  # A longer cell is not a date, a number or a country.
# Conventional text for a null cell. The markers are not applied to user ids, and "NA" is deliberately absent.
NULL_MARKERS = (
    "n/a",
    "N/A",
    "#N/A",
    "n.a.",
    "-",
    "--",
    "–",
    "—",
    "?",
    "NULL",
    "null",
    "\\N",
    "NaN",
    "nan",
    "NaT",
    "None",
)
NUMERIC_NULL_MARKERS = ("na", "none", "unknown", "tbd", "tbc", "0000-00-00")  # Also null in date and number columns.


class ColumnProfile:
    """Lazily computed statistics and type tests for a sample of one text column."""

    def __init__(self, column: pd.Series) -> None:
        self._column = column

    @cached_property
    def cells(self) -> pd.Series:
        """The sample, with `NULL_MARKERS` replaced by null."""
        return self._column.mask(self._column.isin(NULL_MARKERS))

    @cached_property
    def top_value_counts(self) -> dict[str, int]:
        """The counts of the most frequent values, in descending order and without null markers."""
        counts = self._column.value_counts().head(_TOP_VALUE_COUNT)
        return {
            text: count
            for text, count in zip(counts.index.tolist(), counts.tolist(), strict=True)
            if text not in NULL_MARKERS and text.lower() not in NUMERIC_NULL_MARKERS
        }

    @cached_property
    def amounts(self) -> pd.Series:
        """The sample parsed as amounts, with NaN for other cells."""
        return map_unique(self.cells, numbers.estimate_amount, "float")

    def compute_fraction(self, predicate: Callable[[str], object]) -> float:
        """Return the fraction of the cells in `top_value_counts` that satisfy `predicate`, or 0 if there are none."""
        match_count = sum(
            count for text, count in self.top_value_counts.items() if len(text) <= _MAX_VALUE_LENGTH and predicate(text)
        )
        return match_count / max(1, sum(self.top_value_counts.values()))

    def has_dates(self) -> bool:
        """Return whether the majority of cells are dates. A numeric cell is a date only under a date header."""
        return self.compute_fraction(lambda text: not _is_number(text) and dates.is_date(text)) >= MAJORITY_FRACTION

    def has_amounts(self) -> bool:
        """Return whether the cells are amounts. A currency or decimals must distinguish some of them from ids."""
        non_id_fraction = self.compute_fraction(
            lambda text: not text.isdecimal() and not re.fullmatch(r"\d+\.0|\d*(-\d+)+", text)
        )
        return (
            self.compute_fraction(_is_amount) >= MAJORITY_FRACTION
            and non_id_fraction >= MINORITY_FRACTION
            and not self.has_dates()
        )

    def has_countries(self) -> bool:
        return self.compute_fraction(lambda text: not text.islower() and find_country(text)) >= MAJORITY_FRACTION

    def has_statuses(self) -> bool:
        return self.compute_fraction(lambda text: statuses.classify_status(text, {})) >= MAJORITY_FRACTION

    def has_cancellations(self) -> bool:
        return (
            self.has_statuses()
            and self.compute_fraction(lambda text: statuses.classify_status(text, {}) == "cancelled") > 0
        )

    def compute_valid_fraction(self, field: str, is_tentative: bool) -> float:
        """Return the fraction of cells that are valid for `field`. The tests are stricter if `is_tentative`."""
        if not self.top_value_counts:
            return float(not is_tentative)
        if field.endswith("_date"):
            return float(self.has_dates()) if is_tentative else self.compute_fraction(dates.is_date)
        if field in ("accommodation_cost", "transport_cost") and is_tentative:
            return float(self.has_amounts())
        if field.endswith("cost"):
            return 0 if self.has_dates() else self.compute_fraction(_is_amount)
        if field in ("party_size", "adults", "children", "rating", "places_left"):
            return self.compute_fraction(lambda text: numbers.parse_number(text) is not None)
        if field == "status" and is_tentative:
            status_fraction = self.compute_fraction(lambda text: len(text) > 2 and statuses.classify_status(text, {}))
            return float(status_fraction > MINORITY_FRACTION)
        if field in ("destination", "accommodation", "transport", "user_name"):
            is_other_type = (
                self.has_dates() or self.has_amounts() or (is_tentative and self.compute_fraction(_starts_with_digit))
            )
            return float(not is_other_type)
        return 1


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+", text)) and text.count(".") < 2


def _is_amount(text: str) -> bool:
    return numbers.estimate_amount(text) is not None


def _starts_with_digit(text: str) -> bool:
    return text[0].isdecimal()
