"""The Travellers page, which is the default page: one user's history and recommendations."""

from datetime import date
from functools import partial
from html import escape
from typing import Any

import pandas as pd
import streamlit as st

from travelrec import Facts, Options, tables
from travelrec.dashboard.components import (
    filters,
    html_rows,
    messages,
    query_widgets,
    recommendation_list,
    training_controls,
    user_picker,
)
from travelrec.dashboard.plots import graphs, maps
from travelrec.dashboard.state import query_params, session
from travelrec.text import format_count

MAX_REPEAT_RECOMMENDATIONS = 3
MAX_TITLE_ATTRIBUTES = 6
MAX_HISTORY_ROWS = 100  # Does not apply if the query parameter `whole-history` is set.
MAX_HISTORY_ROWS_WITHOUT_SCROLLING = 6


def render_page() -> None:
    if not messages.check_data_loaded():
        return
    workspace, navigation_message = session.get_workspace(), user_picker.apply_pending_action()
    toolbar = st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="bar")
    with toolbar:
        user_picker.render_controls()
    if navigation_message:
        messages.render_notice(navigation_message, "caution")
    user_picker.render_status()
    user = workspace.users(user_picker.get_selected_user()).iloc[0]
    user_id = user["user_id"]
    display_name = user["user_name"] if isinstance(user["user_name"], str) else f"Traveller {user_id}"
    history = workspace.history(user_id)
    tag = "generated data" if workspace.queries.is_demo() else ""
    messages.render_page_title(display_name, _format_user_details(user, len(history)), tag)

    left_column, right_column = st.columns([2, 3], gap="large")
    with right_column:
        messages.render_heading("Recommended new places")
        facts = training_controls.get_facts_or_prompt_training()
    with left_column:
        _render_history(history, _get_reference_date(facts))
    if not facts:
        return
    with toolbar:
        filters.render_controls(workspace.queries.get_filter_choices())
    recommendations = None
    with right_column, messages.display_errors():
        training_controls.render_stale_warning()
        filters.render_active_filters()
        options = filters.read_options() | Options(typical_cost=True)
        result = workspace.lists.recommend(user_id, **options)
        recommendations = result.table
        judgements = workspace.queries.read_feedback(user_id, "judgements")
        explain_destination = partial(workspace.explain, user_id, **options)
        recommendation_list.render_recommendations(facts, result, options, explain_destination, judgements)
    if recommendations is None:
        return
    with left_column:
        _render_repeat_recommendations(user_id, facts, options)
        recommendation_list.render_feedback(user_id, workspace.queries.read_feedback(user_id))

    _render_map_and_subgraph(display_name, history[~history["cancelled"] & ~history["interest"]], recommendations)
    left_column, right_column = st.columns([3, 2], gap="large")
    with left_column:
        _render_baseline_comparison(user_id, options, recommendations)
    with right_column:
        _render_held_out_ranks(user_id)


def _format_user_details(user: pd.Series, booking_count: int) -> list[str]:
    details = [
        f"{column.removeprefix('user_').replace('_', ' ').capitalize()}: {user[column]}"
        for column in tables.get_metadata_columns(user.index)[:MAX_TITLE_ATTRIBUTES]
        if pd.notna(user[column])
    ]
    details.append(format_count(booking_count, "booking"))
    if isinstance(user["user_name"], str):
        details.append(f"id {user['user_id']}")
    return details


def _get_reference_date(facts: Facts | None) -> date:
    """Return the date after which a booking is upcoming: `as_of` or else the current date, as for `when="next"`."""
    return date.fromisoformat(facts.settings.as_of) if facts and facts.settings.as_of else date.today()


def _render_history(history: pd.DataFrame, reference_date: date) -> None:
    is_upcoming = (
        (history["start_date"].dt.normalize() > pd.Timestamp(reference_date))
        & ~history["cancelled"]
        & ~history["interest"]
    )
    if is_upcoming.any():
        messages.render_heading("Upcoming")
        html_rows.render_rows(map(html_rows.format_booking, history[is_upcoming].itertuples()), "upcoming")
    past_bookings = history[~is_upcoming].iloc[::-1]
    messages.render_heading("History")
    if history.empty:
        messages.render_notice(
            "No bookings yet. The list comes from what is known of this traveller, and from what is popular."
        )
    elif past_bookings.empty:
        messages.render_caption("No trip has begun yet.")
    else:
        visible_bookings = (
            past_bookings if query_params.is_enabled("whole-history") else past_bookings.head(MAX_HISTORY_ROWS)
        )
        html_rows.render_rows(map(html_rows.format_booking, visible_bookings.itertuples()), "history")
    if len(past_bookings) > MAX_HISTORY_ROWS:
        query_widgets.render_toggle(
            f"Show all {len(past_bookings):,}, not only the latest {MAX_HISTORY_ROWS}", "whole-history"
        )
    elif len(past_bookings) > MAX_HISTORY_ROWS_WITHOUT_SCROLLING:
        messages.render_caption("Scroll the list for earlier bookings.")


def _render_repeat_recommendations(user_id: str, facts: Facts, options: Options) -> None:
    workspace = session.get_workspace()
    recommendations = workspace.recommend(user_id, MAX_REPEAT_RECOMMENDATIONS, **options | Options(only_visited=True))
    if len(recommendations):
        messages.render_heading("To book again")
        currency, has_catalog = facts.currency_converter.currency, workspace.queries.get_filter_choices().has_catalog
        html_rows.render_rows(
            (html_rows.format_recommendation(record, currency, has_catalog) for record in recommendations.itertuples()),
            "tall returns",
        )
        if recommendations["confidence"].notna().any():
            messages.render_caption("The percentage is the chance that this is their next destination, new or not.")


def _render_map_and_subgraph(display_name: str, visits: pd.DataFrame, recommendations: pd.DataFrame) -> None:
    visited_destinations, recommended_destinations = (
        session.get_workspace().queries.find_destinations(table["destination_id"].drop_duplicates().tolist())
        for table in (visits, recommendations)
    )
    has_map = maps.has_coordinates(visited_destinations, recommended_destinations)
    with st.container(key="pictures"):
        columns = st.columns(2 if has_map else 1, gap="large")
    if has_map:
        with columns[0]:
            messages.render_heading("On the map")
            maps.render_map(visited_destinations, recommended_destinations)
    with columns[-1]:
        messages.render_heading("Their corner of the graph")
        graphs.render_user_subgraph(display_name, visits, recommendations)


def _render_baseline_comparison(user_id: str, options: Options, recommendations: pd.DataFrame) -> None:
    """Render `recommendations` next to the baselines' lists, and tag the destinations that no baseline has."""
    messages.render_heading("Beside simpler models")
    messages.render_caption(
        "All three follow the same filters and travel rules. A mark shows a place that only this model offers."
    )
    queries = session.get_workspace().queries
    baselines = {
        "Plain LightGCN": queries.recommend_with_baseline(user_id, **options),
        "Popularity": queries.find_most_popular_destinations(user_id, **options),
    }
    baseline_ids = {
        destination_id
        for table in baselines.values()
        if table is not None
        for destination_id in table["destination_id"]
    }
    unique_tag_cell = html_rows.format_cell(html_rows.format_tag("only here", is_positive=True))

    def format_list(title: str, table: pd.DataFrame | None) -> str:
        if table is None:
            rows_html = [html_rows.format_row("", caption_html="Run an evaluation to compare with it.")]
        else:
            rows_html = [
                html_rows.format_row(
                    escape(html_rows.get_destination_name(record)),
                    "" if record.destination_id in baseline_ids else unique_tag_cell,
                    rank=rank,
                )
                for rank, record in enumerate(table.itertuples(), 1)
            ]
        return f'<div class="rows tall"><b>{title}</b>{"".join(rows_html)}</div>'

    lists_html = [format_list(title, table) for title, table in ({"This model": recommendations} | baselines).items()]
    st.html(f'<div class="comparison">{"".join(lists_html)}</div>')


def _render_held_out_ranks(user_id: str) -> None:
    messages.render_heading("The honest check")
    queries = session.get_workspace().queries
    evaluation, held_out_ranks = queries.load_last_evaluation(), queries.load_held_out_ranks(user_id)
    if held_out_ranks is None or evaluation is None:
        messages.render_notice("Not evaluated yet. An evaluation shows where a model ranks bookings that it never saw.")
        training_controls.render_evaluate_button()
        return
    messages.render_caption(
        f"Held out: {evaluation.split}. This is where the last evaluation's model, which never saw them, ranked this "
        "traveller's."
    )
    if held_out_ranks.empty:
        messages.render_notice(
            "None of this traveller's bookings was judged. Jump to a hit or a miss to see someone's that were."
        )
        return

    def format_target(target: Any) -> str:
        has_rank = pd.notna(target.rank)
        rank_label = f"ranked {target.rank:,.0f}" if has_rank else "unknown to the model"
        rank_cell = html_rows.format_cell(
            html_rows.format_tag(rank_label, is_positive=target.rank <= evaluation.k),
            f"by popularity {target.popularity_rank:,.0f}" if has_rank else "",
        )
        components = [target.accommodation, target.transport] if evaluation.level == "trip" else []
        return html_rows.format_row(
            html_rows.format_destination(target, *components),
            rank_cell,
            caption_html=html_rows.format_date(target.start_date),
        )

    html_rows.render_rows(map(format_target, held_out_ranks.itertuples()))
