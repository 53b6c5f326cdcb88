"""Reading of a table of user-defined exchange rates."""

import os
from pathlib import Path

from travelrec.errors import BadInputError
from travelrec.ingest.parsing.numbers import find_currency_code, parse_number
from travelrec.ingest.side_tables.row_reader import iterate_rows


def read_rates(path: str | os.PathLike) -> dict[str, float]:
    """Read the columns `currency` and `rate` of `path`, and return the rates by ISO code.

    A rate is the value of one unit of that currency in the currency of prices.
    """
    rates: dict[str, float] = {}
    for row_number, currency, rate_text in iterate_rows(Path(path), ["currency", "rate"]):
        code, rate = find_currency_code(currency), parse_number(rate_text)
        if not code or not rate or rates.setdefault(code, rate) != rate:
            raise BadInputError(
                f"{Path(path).name}, row {row_number}: expected a known currency, listed once, and a rate above 0, "
                f"as in EUR,1.08, got {currency!r} and {rate_text!r}."
            )
    return rates
