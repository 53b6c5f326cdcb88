"""Parsing of cost columns into the accommodation cost and transport cost for the whole party and stay."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.data.dates import count_nights
from travelrec.ingest.parsing import numbers
from travelrec.text import map_unique

# Alternative sources of the accommodation cost. A table uses at most one.
STAY_COST_FIELDS = ("accommodation_cost", "total_cost", "cost", "nightly_cost", "personal_cost")
COST_FIELDS = (*STAY_COST_FIELDS, "transport_cost")
NEGATIVE_AMOUNT_ERROR = "a negative amount, as of a fee or a refund"  # Such a row is not a leg of its booking.


def parse_costs(
    rows: pd.DataFrame, header_currencies: Mapping[str, str], decimal_mark: str | None
) -> dict[str, pd.Series]:
    """Convert the cost columns of `rows` to numbers in place, and return a row mask for each error message.

    Dates, party size and status must be parsed first. `header_currencies` maps a cost field to the currency in its
    header, which is the default for rows without a currency.
    """
    row_currencies = map_unique(
        tables.select_known_columns(rows, ["currency"])["currency"],
        lambda text: numbers.find_currency_code(text) or text,
    )
    is_cancelled = tables.select_known_columns(rows, ["cancelled"])["cancelled"].notna()
    stay_field = next((name for name in STAY_COST_FIELDS if name in rows), None)
    errors, cost_currencies = {NEGATIVE_AMOUNT_ERROR: pd.Series(False, rows.index)}, []
    for name in (name for name in (stay_field, "transport_cost") if name and name in rows):
        cells = rows.pop(name)
        defaults = row_currencies.fillna(header_currencies[name]) if name in header_currencies else row_currencies
        amounts, currencies = numbers.parse_amounts(cells, decimal_mark, defaults)
        is_invalid = cells.notna() & amounts.isna()
        is_negative = numbers.is_negative(cells[is_invalid]).reindex(rows.index, fill_value=False)
        output_field = name if name == "transport_cost" else "accommodation_cost"
        errors[NEGATIVE_AMOUNT_ERROR] |= is_negative & ~is_cancelled
        errors[f"{output_field} is not a number of 0 or more"] = is_invalid & ~is_negative
        rows[output_field] = amounts
        cost_currencies.append(currencies)
    if cost_currencies:
        rows["currency"] = cost_currencies[0].fillna(cost_currencies[-1]).fillna(row_currencies)
        rows["transport_currency"] = cost_currencies[-1].mask(cost_currencies[-1] == rows["currency"])
    elif "currency" in rows:
        rows["currency"] = row_currencies
    return errors | _normalize_stay_cost(rows, stay_field)


def _normalize_stay_cost(rows: pd.DataFrame, stay_field: str | None) -> dict[str, pd.Series]:
    """Convert `accommodation_cost` in `rows` from the basis of `stay_field` to the whole party and stay.

    Returns a row mask for each error message.
    """
    if stay_field == "nightly_cost":
        night_counts = np.fmax(count_nights(rows), 1).astype(float)
        rows["accommodation_cost"] = (rows["accommodation_cost"] * night_counts).round(3)
    elif stay_field == "personal_cost" and "party_size" in rows:
        rows["accommodation_cost"] = (rows["accommodation_cost"] * np.fmax(rows["party_size"], 1)).round(3)
    elif stay_field in ("total_cost", "cost") and "transport_cost" in rows:
        has_two_currencies = rows["transport_currency"].notna()
        rows["accommodation_cost"] = (rows["accommodation_cost"] - rows["transport_cost"].fillna(0)).round(3)
        return {
            "the total and the transport's cost are in different currencies": has_two_currencies,
            "the total is less than the transport's cost": rows["accommodation_cost"] < 0,
        }
    return {}
