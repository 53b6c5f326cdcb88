"""Normalization, escaping and formatting of user-supplied text, including CSV output."""

import csv
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MAX_LINE_LENGTH = 1_000_000  # In characters, for a line of an input file.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))  # The default limit rejects a long text field.

_COMBINING_MARK_PATTERN = re.compile("[\u0300-\u036f]")
_ASCII_TRANSLITERATIONS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
_IGNORED_CHARACTER_PATTERN = re.compile(r"['’ʻ‘`´.]")
_WORD_SEPARATOR_PATTERN = re.compile(r"[\s,;:/\\|()\[\]\"“”_–—-]+")
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA_PATTERN = r"'*[=+\-@\t\r]"
_NUMBER_PATTERN = r"[+-]?\d+(\.\d+)?"


def slugify(text: str) -> str:
    """Return the slug of `text`: `sao-paulo` for `São  Paulo` and `sao paulo`. Other scripts and symbols are kept."""
    normalized_text = text.casefold()
    if not normalized_text.isascii():
        normalized_text = unicodedata.normalize("NFKD", normalized_text).casefold()
        normalized_text = unicodedata.normalize("NFC", _COMBINING_MARK_PATTERN.sub("", normalized_text)).translate(
            _ASCII_TRANSLITERATIONS
        )
    return _WORD_SEPARATOR_PATTERN.sub("-", _IGNORED_CHARACTER_PATTERN.sub("", normalized_text)).strip("-") or text


def map_unique(column: pd.Series, function: Callable[[str], Any], dtype: str = "str") -> pd.Series:
    """Map `column` through `function`, which is called once per distinct value. Missing values stay missing."""
    codes, values = pd.factorize(column)
    results = pd.Series([*map(function, values.tolist()), None], dtype=dtype)
    return pd.Series(results.array.take(codes), index=column.index)


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its escape sequence, so that a terminal does not interpret it."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Serialize `table` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    lines = [",".join(_format_csv_cells(pd.Series(table.columns, dtype="str")).to_pylist())] if header else []
    if len(table):  # Arrow kernels are six times faster than pandas. Arrow's CSV writer would quote every string.
        cells = [_format_csv_cells(column) for _, column in table.items()]
        lines += pc.binary_join_element_wise(*cells, ",").to_pylist()
    return "\r\n".join([*lines, ""])


def _format_csv_cells(column: pd.Series) -> pa.Array:
    """Return each value of `column` as a CSV field, with formulas escaped and quotes where required."""
    is_number = column.dtype.kind in "if"
    (cells,) = pa.table({"cells": column if is_number else column.astype("str")}).columns
    cells = cells.combine_chunks().cast(pa.string()).fill_null("")
    if is_number:
        return cells
    dictionary_array = cells.dictionary_encode()
    text = dictionary_array.dictionary
    is_formula = pc.and_not(
        pc.match_substring_regex(text, f"^{_FORMULA_PATTERN}"), pc.match_substring_regex(text, f"^{_NUMBER_PATTERN}$")
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted_text = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), quoted_text, text).take(dictionary_array.indices)


def unescape_formulas(column: pd.Series) -> pd.Series:
    """Remove from the values of `column` the leading apostrophe that `to_csv` adds to formulas."""
    if not column.str.startswith("'").any():
        return column
    return column.mask(column.str.match("'" + _FORMULA_PATTERN), column.str.slice(1))


def format_place_name(name: str) -> str:
    """Return the display name of a destination: `name`, or `Place 17` if `name` is the number 17."""
    return f"Place {name}" if name.isdecimal() else name


def format_place_label(name: str | None, country: str | None) -> str:
    """Join `name` and `country`, as in `Paris, France`. Equal values appear once: `France`."""
    return ", ".join(dict.fromkeys(filter(None, [name, country])))


def format_count(number: int | float, noun: str) -> str:
    """Format `number` with the singular or plural of `noun`: `1 booking`, `2,000 bookings`."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
