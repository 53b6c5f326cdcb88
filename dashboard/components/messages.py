"""Headings, notices, captions and error display.

Notices, captions and titles are escaped HTML. Streamlit's own messages render Markdown, and would fetch an image
that the data refers to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Literal

import streamlit as st

from travelrec import BadInputError, NotFoundError
from travelrec.dashboard.components import html_rows
from travelrec.dashboard.state import session

Severity = Literal["", "problem", "caution", "good"]  # CSS classes of `.notice` in style.css.


def render_notice(text: str, severity: Severity = "", title: str = "", progress_fraction: float | None = None) -> None:
    """Render `text` in a box coloured by `severity`, with a progress bar if `progress_fraction` is given."""
    title_html = f"<b>{escape(title)}</b>" if title else ""
    bar_html = "" if progress_fraction is None else html_rows.format_bar(progress_fraction)
    st.html(f'<div class="notice {severity}">{title_html}{escape(text)}{bar_html}</div>')


def render_caption(text: str) -> None:
    st.html(f'<div class="soft">{escape(text)}</div>')


def render_heading(title: str) -> None:
    st.subheader(title, anchor=False)


def render_page_title(name: str, details: list[str], tag: str = "") -> None:
    """Render the `name` of a user or a destination, followed by `details` and an optional `tag`."""
    details_html = f'<span class="soft">{escape(" · ".join(details))}</span>{html_rows.format_tag(tag) if tag else ""}'
    st.html(f'<div class="who"><b>{escape(name)}</b>{details_html}</div>')


@contextmanager
def display_errors() -> Iterator[None]:
    """Catch `BadInputError` and `NotFoundError` and render them inline, so that the page's controls stay usable."""
    try:
        yield
    except (BadInputError, NotFoundError) as error:
        render_notice(str(error), "caution")


def check_data_loaded() -> bool:
    """Return whether the store has users. If it has no users, render a link to the Data page."""
    if not session.get_workspace().queries.get_row_counts()["users"]:
        render_notice("Upload a file of bookings on the Data page.", title="There are no bookings yet")
        st.page_link(st.session_state["pages"]["data"], label="Go to the Data page", icon=":material/upload:")
        return False
    return True
