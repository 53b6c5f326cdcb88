"""Parsing of locale-formatted amounts and other numbers, such as `$1,200`, `800 USD` and `1.200,50 €`."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel.numbers import get_currency_precision, get_currency_symbol, list_currencies

from travelrec.errors import Question, UnsettledError
from travelrec.text import map_unique

# Common symbols and names that Babel's English locale lacks.
_LOCAL_SYMBOLS = {
    "US$": "USD", "AU$": "AUD", "C$": "CAD", "S$": "SGD", "円": "JPY", "฿": "THB", "₺": "TRY", "₽": "RUB",
    "ZŁ": "PLN", "KČ": "CZK", "EURO": "EUR", "EUROS": "EUR", "DOLLAR": "USD", "DOLLARS": "USD", "POUNDS": "GBP",
}  # fmt: skip
_AMBIGUOUS_SYMBOLS = ("$", "¥", "£")  # Each denotes several currencies, so a currency column takes precedence.
_HEADER_CURRENCY_PATTERN = re.compile(
    r"[$€£¥]|(?<![a-z])(usd|eur|gbp|jpy|chf|cad|aud|inr|cny|sek|nok|dkk|pln|brl|mxn)\b", re.I
)
_AMOUNT_PATTERN = r"^(?P<prefix>[^\d.,()+-]*?)\s*(?P<digits>[.,]?\d[\d.,' ]*?)(?:[.,]-)?\s*(?P<suffix>[^\d.,()+-]*)$"
_EXPONENT_PATTERN = r"\d+([.,]\d+)?[eE][+-]?\d{1,2}"
_NEGATIVE_PATTERN = r"[^\d(]*[-−]\D*\d[\d.,' ]*\D*|\(\D*\d[\d.,' ]*\D*\)|\d[\d.,' ]*\d-"
_AMBIGUOUS_DIGITS_PATTERN = r"[1-9]\d{0,2}[.,]\d{3}"  # "1.200" is either 1200 or 1.2.
_NUMBER_PATTERN = re.compile(
    r"(?P<number>\d{1,9}(?:[.,]\d+)?(?:e[+-]?\d{1,2})?)\s*"
    r"(?P<unit>(?:/|out of|of|de|sur|von|su)\s*(?P<scale>[1-9]\d*)|stars?|[*★%]|days?|nights?|people|persons?|pax"
    r"|guests?|adults?|noches?|noites?|nuits?|nacht|nächte|nott[ei]|d[ií]as?|jours?|tage?|giorn[oi])?",
    re.I,
)
_PATTERNS_BY_DECIMAL_MARK = {
    ".": r"(\d*|\d{1,3}((,\d{2})*,\d{3}|([,' ]\d{3})+))(\.\d+)?",
    ",": r"(\d*|\d{1,3}([.' ]\d{3})+)(,\d+)?",
}


@cache
def _build_currency_lookup() -> dict[str, str]:
    """Map each upper-case currency code and symbol to its ISO code."""
    symbols = {get_currency_symbol(code, "en").upper(): code for code in list_currencies()}
    return symbols | _LOCAL_SYMBOLS | {code: code for code in list_currencies()}


@cache
def _list_three_decimal_currencies() -> list[str]:
    return [code for code in list_currencies() if get_currency_precision(code) == 3]


def find_currency_code(text: str) -> str | None:
    """Return the ISO code for `text`, a currency code or symbol, or None if it is unknown."""
    return _build_currency_lookup().get(text.strip().upper()) if text.strip() else None


def find_header_currency(title: str) -> str | None:
    """Return the ISO code of the currency in a column `title` such as `Price (EUR)`, or None."""
    match = _HEADER_CURRENCY_PATTERN.search(title)
    return find_currency_code(match[0]) if match else None


def extract_groups(texts: pd.Series, pattern: str) -> pd.DataFrame:
    """Return the named groups of `pattern` in `texts`, using Arrow, which is much faster than `Series.str.extract`."""
    groups = pc.extract_regex(pa.chunked_array(pa.array(texts)), pattern)
    names = [group.name for group in groups.type]
    return pd.DataFrame(
        {name: pd.array(pc.struct_field(groups, name), dtype="str") for name in names}, index=texts.index
    )


def _tokenize_amounts(cells: pd.Series) -> pd.DataFrame:
    """Split `cells` into `digits` and `unit`. The columns "." and "," flag the digits valid with that decimal mark."""
    if (has_exponent := cells.str.fullmatch(_EXPONENT_PATTERN)).any():
        cells = cells.mask(has_exponent, map_unique(cells[has_exponent], _expand_exponent))
    tokens = extract_groups(cells.str.normalize("NFKC").str.replace("’", "'"), _AMOUNT_PATTERN)
    tokens["unit"] = (tokens["prefix"] + tokens["suffix"]).str.strip().str.replace(r"^\$\s*(\w{3})$", r"\1", regex=True)
    for decimal_mark, pattern in _PATTERNS_BY_DECIMAL_MARK.items():
        tokens[decimal_mark] = tokens["digits"].str.fullmatch(pattern)
    return tokens


def _expand_exponent(text: str) -> str:
    """Rewrite `text` in fixed-point notation with the same decimal mark.

    The result has two decimals, so its mark cannot be parsed as a thousands separator.
    """
    return f"{float(text.replace(',', '.')):.2f}".replace(".", "," if "," in text else ".")


@dataclass
class DecimalMarkDetector:
    """Accumulates the evidence on the decimal mark from the cost columns of one file."""

    marks: set[str] = field(default_factory=set)  # The marks that are the only valid decimal mark of some cell.
    ambiguous_cell: tuple[int, str] | None = None  # The row number and text of the first ambiguous cell.

    def add_cells(self, cells: pd.Series) -> None:
        unique_cells = cells.dropna().drop_duplicates()
        tokens = _tokenize_amounts(unique_cells)
        self.marks |= {mark for mark, other_mark in (".,", ",.") if (tokens[mark] & ~tokens[other_mark]).any()}
        # Prices do not have three decimals, so a comma or a currency implies a thousands separator. "1.200" stays
        # ambiguous if it has no currency, or a currency with three decimals.
        digits = tokens["digits"]
        candidates = unique_cells[
            digits.str.fullmatch(_AMBIGUOUS_DIGITS_PATTERN) & digits.str.contains(".", regex=False)
        ]
        units = tokens["unit"][candidates.index].str.upper()
        ambiguous_cells = candidates[units.isin(["", *_list_three_decimal_currencies()])]
        if len(ambiguous_cells) and not self.ambiguous_cell:
            self.ambiguous_cell = (ambiguous_cells.index[0], ambiguous_cells.iloc[0])

    def infer_mark(self, table_name: str, has_typed_cells: bool) -> str | None:
        """Return the decimal mark, or None if every single separator before three digits is a thousands separator.

        An ambiguous cell implies a point if the source `has_typed_cells`. Otherwise, unless the other cells determine
        the mark, this method raises an `UnsettledError` that names `table_name`.
        """
        if self.ambiguous_cell and has_typed_cells:
            return "."
        if len(self.marks) == 1:
            return next(iter(self.marks))
        if self.ambiguous_cell:
            row_number, text = self.ambiguous_cell
            cause = (
                f"{table_name}, row {row_number}: {text!r} may have a decimal point or a thousands separator, and the "
                "other costs do not determine the decimal mark."
            )
            remedy = "Specify the decimal mark with --decimal point or --decimal comma."
            raise UnsettledError(Question("decimal", cause, remedy))
        return None


def parse_amounts(
    cells: pd.Series, decimal_mark: str | None, default_currencies: pd.Series
) -> tuple[pd.Series, pd.Series]:
    """Parse `cells` with `decimal_mark` into amounts, NaN where invalid, and currencies.

    A cell without a currency, or with an ambiguous symbol, takes its row's value in `default_currencies`.
    """
    codes, unique_values = pd.factorize(cells, use_na_sentinel=False)
    tokens = _tokenize_amounts(pd.Series(unique_values, dtype="str"))
    digits, units = tokens["digits"], tokens["unit"]
    unit_currencies = units.map({unit: find_currency_code(unit) for unit in units.dropna().unique()}).astype("str")
    is_thousands = digits.str.fullmatch(_AMBIGUOUS_DIGITS_PATTERN) & (
        (unit_currencies.notna() & ~unit_currencies.isin(_list_three_decimal_currencies())) | (decimal_mark is None)
    )
    has_decimal_comma = tokens[","] & (~tokens["."] | (decimal_mark == ","))
    normalized_digits = digits.mask(has_decimal_comma, digits.str.replace(".", "").str.replace(",", "."))
    normalized_digits = normalized_digits.mask(is_thousands, digits.str.replace(".", "")).str.replace(
        "[,' ]", "", regex=True
    )
    is_valid = (tokens["."] | tokens[","]) & (unit_currencies.notna() | (units == "")) & (digits.str.len() < 20)
    amounts = normalized_digits.where(is_valid).astype(float).to_numpy()[codes]
    cell_currencies = pd.Series(unit_currencies.array.take(codes), index=cells.index)
    is_overridden = units.isin(_AMBIGUOUS_SYMBOLS).to_numpy()[codes] & default_currencies.notna()
    currencies = cell_currencies.mask(is_overridden).fillna(default_currencies).where(~np.isnan(amounts))
    return pd.Series(amounts, index=cells.index), currencies


def is_negative(cells: pd.Series) -> pd.Series:
    """Return a mask of the `cells` that hold a negative amount: `-40`, `-€40`, `(40.00)` or `40.00-`."""
    return cells.str.fullmatch(_NEGATIVE_PATTERN)


def estimate_amount(text: str) -> float | None:
    """Parse `text` as an amount heuristically, for column profiling. Stored values come from `parse_amounts`."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(_EXPONENT_PATTERN, text):
        return float(text.replace(",", "."))
    match = re.fullmatch(_AMOUNT_PATTERN, re.sub(r"[-−()\s’]", "", text.removesuffix(".-").removesuffix(",-")))
    if not match or ((unit := match["prefix"] + match["suffix"]) and not find_currency_code(unit.strip("$") or "$")):
        return None
    digits_match = re.fullmatch(r"(.*?)(?:[.,](\d{1,2}|\d{4,}))?", match["digits"])
    assert digits_match
    integer_part, fractional_part = digits_match.groups()
    return float(f"{re.sub(r'[^0-9]', '', integer_part) or 0}.{fractional_part or 0}")


def parse_number(text: str) -> float | None:
    """Parse `text` as a rating, party size or duration, such as `4`, `4,5`, `4/5`, `7 nights` or `2 pax`."""
    match = _NUMBER_PATTERN.fullmatch(text)
    return float(match["number"].replace(",", ".")) if match else None


def parse_rating_scale(text: str) -> float | None:
    """Return the scale that `text` specifies, such as 5 for `4/5` or `4 stars`, or None if it has no unit."""
    match = _NUMBER_PATTERN.fullmatch(text)
    if not match or not match["unit"]:
        return None
    return float(match["scale"]) if match["scale"] else 100.0 if match["unit"] == "%" else 5.0


def parse_degrees(text: str) -> float | None:
    """Parse `text` as a latitude or longitude in decimal degrees. A suffix S or W negates the value."""
    match = re.fullmatch(r"([+-]?\d{1,3}(?:[.,]\d+)?)\s*°?\s*([NSEW]?)", text.replace("−", "-"))
    return float(match[1].replace(",", ".")) * (-1 if match[2] in ("S", "W") else 1) if match else None
