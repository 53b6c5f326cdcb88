"""Parsing of amounts, dates and numeric metadata."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import load_text
from travelrec import TravelrecError
from travelrec.ingest.parsing.date_order import DateOrderDetector
from travelrec.ingest.parsing.dates import DateColumn
from travelrec.ingest.parsing.numbers import DecimalMarkDetector, parse_amounts
from travelrec.tables import parse_numbers

AMBIGUOUS_DATE_CSV = "user_id,destination,date\na,Rome,1/2/2024\n"


def build_column(*cells):
    return pd.Series(cells, dtype="str")


def parse_costs(*cells, default_currency=None):
    """Return an (amount, currency) pair for each of `cells`, with -1 for an invalid amount and "" for no currency."""
    detector = DecimalMarkDetector()
    detector.add_cells(build_column(*cells))
    decimal_mark = detector.infer_mark("costs.csv", has_typed_cells=False)
    default_currencies = build_column(*[default_currency] * len(cells))
    amounts, currencies = parse_amounts(build_column(*cells), decimal_mark, default_currencies)
    return list(zip(amounts.fillna(-1), currencies.fillna(""), strict=True))


@pytest.mark.parametrize(
    ("cell", "amount", "currency"),
    [("$1,200", 1200, "USD"), ("800 USD", 800, "USD"), ("1.200,50 €", 1200.5, "EUR"), ("1.200 €", 1200, "EUR"),
     ("CHF 1'200.-", 1200, "CHF"), ("₹1,20,000", 120000, "INR"), ("0.125", 0.125, ""), ("12,5", 12.5, ""),
     ("-40", -1, ""), ("1.2k", -1, ""), ("100-200", -1, ""), ("1,2,3", -1, ""), ("1.2E+03", 1200, ""), ("100 pax", -1, ""),
     ("１０００．５０", 1000.5, ""), ("￥１２，０００", 12000, "JPY"), ("1\u202f200,50 €", 1200.5, "EUR")],
)  # fmt: skip
def test_parse_amounts_handles_locale_formats(cell, amount, currency):
    assert parse_costs(cell) == [(amount, currency)]


def test_currency_implies_thousands_separator():
    assert parse_costs("$1,200", "1.200,50 €") == [(1200, "USD"), (1200.5, "EUR")]
    assert [amount for amount, _ in parse_costs("1.200 €", "99.50", "12.500 KWD")] == [1200, 99.5, 12.5]


def test_currency_column_overrides_ambiguous_symbol():
    assert parse_costs("$5", "5", "5 EUR", default_currency="CAD") == [(5, "CAD"), (5, "CAD"), (5, "EUR")]


def test_decimal_mark_is_inferred_from_other_cells():
    assert parse_costs("1.200", "3,50")[0][0] == 1200
    assert parse_costs("1.200", "3.50")[0][0] == 1.2


def test_ambiguous_decimal_mark_raises_error():
    with pytest.raises(TravelrecError, match="--decimal"):
        parse_costs("1.200", "300")


@given(
    st.lists(st.integers(0, 10**10), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (".", ","), ("\u202f", ","), ("'", "."), ("", ","), ("", ".")]),
    st.sampled_from([("{}", ""), ("${}", "USD"), ("{} €", "EUR"), ("gbp {}", "GBP")]),
)
def test_formatted_amounts_round_trip(amounts_in_cents, separators, currency_format):
    (thousands_separator, decimal_mark), (template, currency) = separators, currency_format
    cells = [
        template.format(f"{cents // 100:,}".replace(",", thousands_separator) + f"{decimal_mark}{cents % 100:02}")
        for cents in amounts_in_cents
    ]
    assert parse_costs(*cells) == [(cents / 100, currency) for cents in amounts_in_cents]


@given(
    st.lists(st.dates(date(1970, 1, 1), date(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(
        ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%m-%d-%y", "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y"]
    ),
)
def test_formatted_dates_round_trip_unless_ambiguous(expected_dates, date_format):
    cells, detector = build_column(*(value.strftime(date_format) for value in expected_dates)), DateOrderDetector()
    detector.add_columns([cells], pd.Series([np.nan] * len(expected_dates)))
    is_ambiguous = (
        date_format.startswith(("%m", "%d/", "%d."))
        and all(value.day <= 12 for value in expected_dates)
        and any(value.day != value.month for value in expected_dates)
    )
    if is_ambiguous:
        with pytest.raises(TravelrecError, match="--dates"):
            detector.infer_order("dates.csv")
    else:
        timestamps = DateColumn(cells).parse_dates(detector.infer_order("dates.csv"))
        assert timestamps.astype("datetime64[D]").tolist() == expected_dates


def test_parse_dates_preserves_time_of_day():
    column = DateColumn(build_column("5/13/2023 2:05 PM", "2023-05-13T14:05:00+02:00"))
    assert column.parse_dates("month-first").tolist() == [datetime(2023, 5, 13, 14, 5)] * 2


def test_parse_dates_returns_nat_for_invalid_cells():
    column = DateColumn(build_column("May 2023", "2023-02-30", "soon", "7"))
    assert column.parse_dates("month-first").tolist() == [None] * 4


@pytest.mark.parametrize(
    ("rows", "expected_start"),
    [
        pytest.param("a,Rome,1/2/2024,,\nb,Rome,13/2/2024,,", "2024-02-01", id="day above 12"),
        pytest.param("a,Rome,9/2/2024,3/4/2024,", "2024-02-09", id="end after start"),
        pytest.param("a,Rome,1/2/2024,1/9/2024,7", "2024-01-02", id="duration"),
    ],
)
def test_date_order_is_inferred_from_evidence(sqlite_workspace, rows, expected_start):
    load_text(sqlite_workspace, f"user_id,destination,start,end,duration\n{rows}\n")
    assert sqlite_workspace.export()["start_date"][0] == expected_start


def test_ambiguous_date_order_error_names_cell(sqlite_workspace):
    with pytest.raises(TravelrecError, match=r"'1/2/2024' in row 2.*--dates day-first"):
        load_text(sqlite_workspace, AMBIGUOUS_DATE_CSV)


def test_mixed_date_orders_raise_error(sqlite_workspace):
    with pytest.raises(TravelrecError, match="mixes two orders"):
        load_text(sqlite_workspace, AMBIGUOUS_DATE_CSV + "a,Rome,13/2/2024\na,Rome,2/13/2024\n")


def test_dates_option_resolves_ambiguous_order(sqlite_workspace):
    load_text(sqlite_workspace, AMBIGUOUS_DATE_CSV, dates="day-first")
    assert sqlite_workspace.export()["start_date"][0] == "2024-02-01"


def test_metadata_numbers_accept_thousands_separators():
    cells = build_column("52,000", "1,250.75", "1.250,75", "3,5", "0,857", "1.234", "tall")
    actual = pd.Series(parse_numbers(pa.array(cells))).fillna(-1).tolist()
    assert actual == [52000, 1250.75, 1250.75, 3.5, 0.857, 1.234, -1]
