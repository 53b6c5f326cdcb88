"""Formats bookings and recommendations as HTML rows.

Text from the data is escaped here. Parameters whose name ends in `_html` must already be escaped. A `record` is a
row from `DataFrame.itertuples`.
"""

from collections.abc import Iterable
from html import escape
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from travelrec.text import format_count, format_place_name


def escape_text(value: object) -> str:
    """Return `value` HTML-escaped, or "" if it is not a string, as for a missing value."""
    return escape(value) if isinstance(value, str) else ""


def get_destination_name(record: Any) -> str:
    """Return the unescaped destination name of `record`, falling back to its `destination_id`."""
    return format_place_name(record.destination if isinstance(record.destination, str) else record.destination_id)


def format_money(amount: float, currency: object) -> str:
    return "" if pd.isna(amount) else f"{amount:,.0f} {escape_text(currency)}".strip()


def format_date(timestamp: Any) -> str:
    return "" if pd.isna(timestamp) else f"{pd.Timestamp(timestamp).day} {pd.Timestamp(timestamp):%b %Y}"


def format_row(
    main_html: str, *cells_html: str, caption_html: str = "", rank: object = None, css_class: str = ""
) -> str:
    """Return a row with `rank`, then `main_html` above `caption_html`, then the `format_cell` results `cells_html`."""
    rank_div = "" if rank is None else f'<div class="rank">{rank}</div>'
    caption_div = f'<div class="soft">{caption_html}</div>' if caption_html else ""
    content_html = f'<div class="main">{main_html}{caption_div}</div>{"".join(cells_html)}'
    return f'<div class="row {css_class}">{rank_div}<div class="cells">{content_html}</div></div>'


def format_cell(content_html: str, caption_html: str = "", css_class: str = "") -> str:
    """Return a right-aligned cell with `content_html` above `caption_html`, or "" if both are empty."""
    if not (content_html or caption_html):
        return ""
    return f'<div class="side {css_class}">{content_html}<div class="soft">{caption_html}</div></div>'


def format_tag(label: str, is_positive: bool = False) -> str:
    return f'<span class="{"tag good" if is_positive else "tag"}">{escape(label)}</span>'


def format_bar(fraction: float) -> str:
    return f'<div class="bar"><i style="width:{fraction:.0%}"></i></div>'


def format_link(page: str, content_html: str, **params: str) -> str:
    """Return a link to the dashboard's `page` with the query parameters `params`."""
    return f'<a href="./{page}?{escape(urlencode(params))}" target="_self">{content_html}</a>'


def format_destination(record: Any, *details: object) -> str:
    """Return the destination name of `record`, followed by its country and by those `details` that are strings."""
    country = record.country if record.country != record.destination else None
    details_html = _join_details(*map(escape_text, (country, *details)))
    return f'<b>{escape(get_destination_name(record))}</b> <span class="soft">{details_html}</span>'


def format_booking(record: Any) -> str:
    date_range = " – ".join(filter(None, map(format_date, (record.start_date, record.end_date))))
    status = "cancelled" if record.cancelled else "interest" if record.interest else ""
    rating = "" if pd.isna(record.rating) else f"rated {record.rating:g}"
    caption_html = _join_details(
        date_range, escape_text(record.accommodation), escape_text(record.transport), status, rating
    )
    return format_row(
        format_destination(record), _format_booking_cost(record), caption_html=caption_html, css_class=status
    )


def format_departure(record: Any, nightly_cost_html: str = "") -> str:
    """Return a cell with the price and nights of `record` above its start date, product id and `nightly_cost_html`."""
    nights = "" if pd.isna(record.nights) else format_count(record.nights, "night")
    details_html = _join_details(format_date(record.start_date), escape_text(record.product_id))
    party_suffix = f" for {record.party_size:g}" if pd.notna(record.price) and record.party_size > 1 else ""
    return format_cell(
        _join_details(format_money(record.price, record.currency) + party_suffix, nights),
        "<br>".join(f"<span>{line}</span>" for line in (details_html, nightly_cost_html) if line),
        "price",
    )


def format_recommendation(
    record: Any, currency: str | None, has_catalog: bool, max_confidence: float | None = None
) -> str:
    """Return the row of one recommendation, with typical costs in `currency`.

    `max_confidence` is the highest confidence in the list, and scales the confidence bar. It is None for a repeat
    visit, whose row has no rank and no bar.
    """
    nightly_cost_html = (
        f"{format_money(record.nightly_cost, currency)} a night each" if pd.notna(record.nightly_cost) else ""
    )
    if pd.notna(record.price) or pd.notna(record.start_date):
        cost_cell = format_departure(record, nightly_cost_html)
    else:
        typical_cost_html = f"about {format_money(record.cost, currency)}" if pd.notna(record.cost) else ""
        cost_cell = format_cell(typical_cost_html, nightly_cost_html, "price")
    confidence_cell = ""
    if pd.notna(record.confidence):
        bar_html = format_bar(record.confidence / max_confidence) if max_confidence else ""
        confidence_cell = format_cell(f"{record.confidence:.1%}{bar_html}", css_class="chance")
    destination_html = format_destination(record, record.accommodation, record.transport)
    if has_catalog and pd.isna(record.party_size):  # Every catalog departure has a `party_size`.
        destination_html += " " + format_tag("not in your catalog")
    rank = None if max_confidence is None else record.rank
    return format_row(destination_html, cost_cell, confidence_cell, caption_html=escape_text(record.reason), rank=rank)


def render_rows(rows_html: Iterable[str], css_class: str = "") -> None:
    st.html(f'<div class="rows {css_class}">{"".join(rows_html)}</div>')


def _format_booking_cost(record: Any) -> str:
    """Return a cell with the total cost of `record`, or with both costs if transport has its own currency."""
    accommodation_cost, transport_cost = record.accommodation_cost, record.transport_cost
    if isinstance(record.transport_currency, str):
        transport_html = "+ " + format_money(transport_cost, record.transport_currency)
        return format_cell(format_money(accommodation_cost, record.currency), transport_html)
    costs = [cost for cost in (accommodation_cost, transport_cost) if pd.notna(cost)]
    party_caption = f"for {record.party_size:g}" if record.party_size > 1 else ""
    return format_cell(format_money(sum(costs), record.currency) if costs else "", party_caption)


def _join_details(*details: str) -> str:
    return " · ".join(filter(None, details))
