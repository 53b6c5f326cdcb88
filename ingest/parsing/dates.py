"""Parsing of dates in numeric, textual, spreadsheet serial and Unix time formats."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from babel.dates import get_day_names, get_month_names
from dateutil import parser

from travelrec.ingest.parsing.numbers import extract_groups
from travelrec.text import map_unique, slugify

# A "swapped-" order describes a sheet in which Excel transposed day and month wherever the day was at most 12.
DateOrder = Literal["month-first", "day-first", "swapped-month-first", "swapped-day-first"]
MIN_YEAR, MAX_YEARS_AHEAD = 1800, 30  # A date outside this range is a typo or a null placeholder.
_NUMERIC_DATE_PATTERN = (
    r"(?i)^(?P<left>\d{1,4})[-/. ] ?(?P<middle>\d{1,2})[-/. ] ?(?P<right>\d{1,4})\.?"
    r"(?:[T, ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<meridiem>[ap]m)?"
    r" ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?(?:\[.*\])?)?$"
)
_TIME_PATTERN = re.compile(r"\d{1,2}[:h]\d\d(:\d\d([.,]\d+)?)?|\d{1,2} ?[ap]\.?m\b|(?<=\s)[+-]\d\d:?\d\d\b", re.I)
_LOCALES = ("en", "es", "pt", "fr", "de", "it", "nl")  # For the names of months and weekdays.
_SPREADSHEET_EPOCHS = np.array(["1899-12-30", "1899-12-31", "1900-01-01"], "datetime64[D]")
_NAT = np.datetime64("NaT", "s")


class DateColumn:
    """A column of date strings, tokenized once so that it can be parsed in any `DateOrder`.

    `is_year_first` and `has_day_above_12` are boolean arrays of shape (rows,).
    """

    def __init__(self, cells: pd.Series) -> None:
        self._codes, unique_values = pd.factorize(cells, use_na_sentinel=False)
        texts = pd.Series(unique_values, dtype="str")
        groups = extract_groups(texts, _NUMERIC_DATE_PATTERN)
        self._left, self._middle, self._right, hour, minute, second = (
            groups[name].replace("", None).astype(float).to_numpy() for name in groups.columns[:6]
        )
        self._is_year_first = (groups["left"].str.len() > 2).to_numpy()
        self._right = np.where(self._is_year_first | (groups["right"].str.len() > 1), self._right, np.nan)
        meridiem = groups["meridiem"].str.lower()
        hour = np.where(meridiem.isin(["am", "pm"]), hour % 12 + np.where(meridiem == "pm", 12, 0), hour)
        self._seconds = np.nan_to_num(hour * 3600 + minute * 60) + np.nan_to_num(second)
        self._seconds[(hour > 23) | (minute > 59) | (second > 59)] = np.nan
        self._free_form_dates = np.full(len(texts), _NAT)
        for index in np.flatnonzero(np.isnan(self._left) & texts.notna()):
            self._free_form_dates[index] = _parse_free_form_date(texts.iloc[index]) or _NAT
        self.is_year_first = self._is_year_first[self._codes]
        max_days = np.where(self._is_year_first, self._right, np.maximum(self._left, self._middle))
        self.has_day_above_12 = (max_days > 12)[self._codes]

    def parse_dates(self, order: DateOrder) -> np.ndarray:
        """Return datetime64[s] values of shape (rows,), with NaT where a cell is null or invalid in `order`."""
        left, middle, right, is_year_first = self._left, self._middle, self._right, self._is_year_first
        year = np.where(is_year_first, left, np.where(right < 100, right + np.where(right < 69, 2000, 1900), right))
        month, day = (middle, left) if order.endswith("day-first") else (left, middle)
        is_swapped = order.startswith("swapped") & (right <= 12)
        month = np.where(is_year_first, np.where(is_swapped, right, middle), month)
        day = np.where(is_year_first, np.where(is_swapped, middle, right), day)
        is_valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & ~np.isnan(self._seconds)
        months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(int).astype("datetime64[M]")
        offsets = np.where(is_valid, (day - 1) * 86400 + self._seconds, 0).astype(int).astype("timedelta64[s]")
        timestamps = months + offsets
        is_within_month = timestamps.astype("datetime64[M]") == months
        return np.where(is_valid & is_within_month, timestamps, self._free_form_dates)[self._codes]


def _parse_free_form_date(text: str) -> datetime | None:
    """Parse `text` such as `1 May 2023`, `20230501`, a spreadsheet serial number or Unix time.

    Returns None if the day, month or year is missing or ambiguous.
    """
    try:
        if text.replace(".", "", 1).isdecimal() and len(text) != 8:
            number = float(text)
            if 10_000 < number < 80_000:
                return datetime(1899, 12, 30) + timedelta(seconds=round(number * 86400))
            seconds = number / 1000 if number > 1e11 else number
            return datetime(1970, 1, 1) + timedelta(seconds=int(seconds)) if 1e8 < seconds < 1e10 else None
        if not any(map(str.isalpha, text)) and not (text.isdecimal() and text.startswith(("19", "20"))):
            return None
        number_count = len(re.findall(r"\d+", _TIME_PATTERN.sub("", text)))
        if not re.match(r"\d{8}T", text) and number_count > 3 - _has_month_name(text):
            return None  # dateutil would parse the extra number as the hour.
        # Two different defaults give the same result only if no component is missing.
        parsed_date, reparsed_date = (
            _parse_with_dateutil(text, default) for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except ValueError, OverflowError:
        return None
    # If a weekday accompanies a numeric day and month, dateutil guesses their order.
    is_unambiguous = text.isdecimal() or _parse_with_dateutil(text, parsed_date, is_day_first=True) == parsed_date
    return parsed_date if parsed_date == reparsed_date and is_unambiguous and parsed_date.year >= 1000 else None


def _parse_with_dateutil(text: str, default: datetime, is_day_first: bool = False) -> datetime:
    # Remove abbreviation dots and ordinal suffixes, as in "1er janv. 2023".
    normalized_text = re.sub(r"(?<=[^\W\d])\.|(?<=\d)(º|°|er\b)|-feira\b", " ", text)
    return _build_parser().parse(normalized_text, default=default, ignoretz=True, dayfirst=is_day_first)


@cache
def _build_parser() -> parser.parser:
    months, weekdays = _build_month_lookup(), _build_name_lookup(get_day_names)

    class MultilingualParserInfo(parser.parserinfo):  # type: ignore[misc]
        JUMP = [*parser.parserinfo.JUMP, "de", "del", "le", "il", "um", "uhr", "à", "às"]  # noqa: RUF012
        MONTHS = [tuple(name for name, month in months.items() if month == number) for number in range(1, 13)]  # noqa: RUF012
        WEEKDAYS = [  # noqa: RUF012
            tuple(name for name, weekday in weekdays.items() if weekday == number and name not in months)
            for number in range(7)
        ]

    return parser.parser(MultilingualParserInfo())


@cache
def _build_month_lookup() -> dict[str, int]:
    return _build_name_lookup(get_month_names) | {"sept": 9, "mrz": 3}


def _build_name_lookup(get_names: Callable[..., Mapping[int, str]]) -> dict[str, int]:
    """Map each lower-case month or weekday name from `get_names`, with and without accents, to its number."""
    lookup: dict[str, int] = {}
    for locale, width in product(reversed(_LOCALES), ("abbreviated", "wide")):
        for number, name in get_names(width, locale=locale).items():
            key = name.lower().rstrip(".").removesuffix("-feira")
            lookup |= dict.fromkeys([key, slugify(key)], number)
    return lookup


def _has_month_name(text: str) -> bool:
    return any(word in _build_month_lookup() for word in re.findall(r"[^\W\d]+", text.lower()))


def is_date(text: str) -> bool:
    """Return whether `text` has a date format, in either order of day and month."""
    return bool(re.match(_NUMERIC_DATE_PATTERN, text) or _parse_free_form_date(text))


def join_date_parts(day: pd.Series, month: pd.Series, year: pd.Series) -> pd.Series:
    """Join the `day`, `month` and `year` columns into year-first date strings.

    A row that lacks some parts gets an unparsable string, and a row that lacks all three gets null.
    """
    month = map_unique(month, lambda name: str(_build_month_lookup().get(name.lower().rstrip("."), name)))
    year = year.mask(year.str.len() == 2, "20" + year)
    year, month, day = (part.str.replace(r"\.0*$", "", regex=True).fillna("?") for part in (year, month, day))
    return (year + "-" + month + "-" + day).replace("?-?-?", None)


def is_out_of_range(timestamps: np.ndarray) -> np.ndarray:
    """Return a mask of the `timestamps` that are outside the supported years or equal a spreadsheet epoch."""
    days = timestamps.astype("datetime64[D]")
    min_day = np.datetime64(f"{MIN_YEAR}-01-01")
    max_day = np.datetime64(f"{datetime.now().year + MAX_YEARS_AHEAD}-12-31")
    return (days < min_day) | (days > max_day) | np.isin(days, _SPREADSHEET_EPOCHS)


def format_iso_dates(timestamps: np.ndarray, index: pd.Index) -> pd.Series:
    """Format `timestamps` as `2023-05-01` in a Series with `index`. A time other than midnight is appended."""
    codes, unique_values = pd.factorize(timestamps, use_na_sentinel=False)
    texts = pd.Series(pd.array(pa.array(unique_values, from_pandas=True).cast(pa.large_string()), dtype="str"))
    return pd.Series(texts.str.removesuffix(" 00:00:00").array.take(codes), index=index)
