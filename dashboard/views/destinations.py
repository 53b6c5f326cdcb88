"""The Destinations page: one destination's visitor profile, similar destinations and audience."""

from functools import partial
from html import escape
from typing import Any

import pandas as pd
import streamlit as st

from travelrec import DestinationProfile, FilterChoices, ListResult, Options, Workspace
from travelrec.dashboard.components import filters, html_rows, messages, query_widgets, training_controls
from travelrec.dashboard.plots import charts
from travelrec.dashboard.state import query_params, session
from travelrec.text import format_count, to_csv

MAX_SIMILAR_DESTINATIONS = 10
DEFAULT_AUDIENCE_SIZE, MAX_AUDIENCE_SIZE = 100, 5000


def render_page() -> None:
    if not messages.check_data_loaded() or not training_controls.get_facts_or_prompt_training():
        return
    training_controls.render_stale_warning()
    queries = session.get_workspace().queries
    choices = queries.get_filter_choices()
    query_params.set_defaults(place=choices.destinations[:1], n=[str(DEFAULT_AUDIENCE_SIZE)])
    destination = query_widgets.render_selectbox(
        "Destination", "place", choices.destinations, placeholder="Choose or type any place", icon=":material/search:",
        label_visibility="collapsed", width=420,
    )  # fmt: skip
    if destination is None:
        return
    with messages.display_errors():
        record: Any
        (record,) = queries.find_destinations([destination]).itertuples()
        profile = _compute_profile(record.destination_id, session.read_current_version())
        details = [record.country] if isinstance(record.country, str) else []
        details.append(f"booked by {format_count(profile.visitor_count, 'traveller')}")
        messages.render_page_title(html_rows.get_destination_name(record), details)
        left_column, right_column = st.columns(2, gap="large")
        with left_column:
            _render_profile(profile)
        with right_column:
            _render_similar_destinations(destination)
        _render_audience(destination, choices)


@st.cache_data(max_entries=16, show_spinner="Counting its visitors")
def _compute_profile(destination_id: str, version: session.Version) -> DestinationProfile:
    return session.get_workspace().queries.compute_destination_profile(destination_id)


def _render_profile(profile: DestinationProfile) -> None:
    def format_group(group: Any) -> str:
        return html_rows.format_row(
            f"{escape(group.attribute.capitalize())}: <b>{escape(group.value)}</b>",
            html_rows.format_cell(f"{group.share:.0%}", f"{group.usual_share:.0%} of all travellers"),
            caption_html=format_count(group.visitors, "traveller"),
        )

    messages.render_heading("Who goes there, and when")
    if profile.by_month["bookings"].any():
        charts.render_bar_chart(profile.by_month, "month", "bookings", (None, "Bookings"), is_vertical=True, height=190)
    if len(profile.groups):
        html_rows.render_rows(map(format_group, profile.groups.itertuples()), "groups")
    else:
        messages.render_caption(
            "Nothing is known of its travellers but their trips." if profile.visitor_count else "No one has booked it."
        )


def _render_similar_destinations(destination: str) -> None:
    def format_similar_destination(record: Any) -> str:
        link_html = html_rows.format_link(
            "destinations", html_rows.format_destination(record), place=record.destination_id
        )
        return html_rows.format_row(link_html, caption_html=html_rows.escape_text(record.reason), rank=record.rank)

    messages.render_heading("Similar places")
    similar_destinations = session.get_workspace().similar(destination, MAX_SIMILAR_DESTINATIONS)
    if similar_destinations.empty:
        messages.render_caption("Nothing on offer is like it.")
    else:
        html_rows.render_rows(map(format_similar_destination, similar_destinations.itertuples()), "tall similar")


def _render_audience(destination: str, choices: FilterChoices) -> None:
    messages.render_heading("Whom to call")
    toolbar = st.container(horizontal=True, vertical_alignment="bottom")
    with toolbar:
        filters.render_user_conditions()
        audience_size = query_widgets.render_number_input("How many", "n", 1, MAX_AUDIENCE_SIZE, step=50, width=140)
        audience_size = audience_size or DEFAULT_AUDIENCE_SIZE
        filters.render_controls(choices, "visible")
    filters.render_active_filters()
    ignore_consent = filters.render_consent_toggle()
    options = filters.read_options() | Options(typical_cost=True, ignore_consent=ignore_consent)
    version = session.read_current_version()
    result = _rank_audience(destination, audience_size, repr(options), version, options)
    audience = result.table
    if warning := result.diagnostics.warning:
        messages.render_notice(warning, "caution")
    if short_list_reason := result.diagnostics.why_short:
        messages.render_caption(short_list_reason)
    if audience.empty:
        messages.render_notice("There is no one to call.")
        return
    toolbar.download_button(
        "Download CSV",
        partial(_build_audience_csv, session.get_workspace(), destination, audience_size, options, audience, version),
        "audience.csv",
        "text/csv",
        on_click="ignore",
        icon=":material/download:",
    )
    html_rows.render_rows(map(_format_audience_row, audience.itertuples()), "audience")


def _format_audience_row(record: Any) -> str:
    name_html = f"<b>{html_rows.escape_text(record.user_name) or escape(record.user_id)}</b>"
    return html_rows.format_row(
        html_rows.format_link("", name_html, user=record.user_id),
        html_rows.format_departure(record),
        caption_html=html_rows.escape_text(record.reason),
        rank=record.rank,
    )


@st.cache_data(max_entries=8, show_spinner="Ranking the travellers")
def _rank_audience(
    destination: str, audience_size: int, options_key: str, version: session.Version, _options: Options
) -> ListResult:
    """Return the cached audience. `options_key` replaces `_options`, which is not hashed, in the cache key."""
    return session.get_workspace().lists.rank_audience(destination, audience_size, **_options)


def _build_audience_csv(
    workspace: Workspace,
    destination: str,
    audience_size: int,
    options: Options,
    audience: pd.DataFrame,
    version: session.Version,
) -> str:
    """Return `audience` as CSV, recomputed if `version` is stale. Called on download, without a rerun."""
    if session.read_version(workspace) != version:
        audience = workspace.audience(destination, audience_size, **options)
    return to_csv(audience)
