"""The "Try a traveller" page: recommendations for an ad hoc user, defined by visited destinations and attributes."""

from functools import partial

import streamlit as st

from travelrec import BadInputError, FilterChoices, NotFoundError, Options
from travelrec.dashboard.components import filters, messages, query_widgets, recommendation_list, training_controls
from travelrec.dashboard.plots import maps
from travelrec.dashboard.state import session
from travelrec.text import format_place_label

MAX_ATTRIBUTE_VALUE = 1e15


def render_page() -> None:
    if not messages.check_data_loaded() or not (facts := training_controls.get_facts_or_prompt_training()):
        return
    training_controls.render_stale_warning()
    workspace = session.get_workspace()
    choices = workspace.queries.get_filter_choices()
    left_column, right_column = st.columns([2, 3], gap="large")
    with left_column:
        messages.render_heading("Describe a traveller")
        visited_names, attributes = _render_visit_picker(choices), _render_attribute_inputs(choices)
    with right_column, messages.display_errors():
        with st.container(horizontal=True):
            filters.render_controls(choices)
        messages.render_heading(
            "Recommended new places" if visited_names or attributes else "For a traveller of whom nothing is known"
        )
        filters.render_active_filters()
        options = filters.read_options() | Options(typical_cost=True)
        result = workspace.lists.recommend_for(visited_names, attributes, **options)
        explain_destination = partial(workspace.explain_for, visited_names, attributes, **options)
        recommendation_list.render_recommendations(facts, result, options, explain_destination)
        visited_destinations = workspace.queries.find_destinations(visited_names)
        recommended_destinations = workspace.queries.find_destinations(result.table["destination_id"].tolist())
        if maps.has_coordinates(visited_destinations, recommended_destinations):
            with left_column:
                maps.render_map(visited_destinations, recommended_destinations)


def _render_visit_picker(choices: FilterChoices) -> list[str]:
    """Return the names of the visited destinations, oldest first."""
    names = query_widgets.render_value_picker(
        "Has been to, the latest last", "been-to", choices.destinations, placeholder="Choose or type any place"
    )
    if names:
        with st.container(horizontal=True, gap="xsmall", key="been-to"):
            filters.render_chips("been-to", {name: _resolve_destination_label(name) for name in names})
    return names


def _resolve_destination_label(name: str) -> str:
    try:
        (destination,) = session.get_workspace().queries.find_destinations([name]).fillna("").to_dict("records")
    except BadInputError, NotFoundError:
        return f"{name} (not known)"
    return format_place_label(destination["destination"] or destination["destination_id"], destination["country"])


def _render_attribute_inputs(choices: FilterChoices) -> dict[str, object]:
    """Return the entered value of each user attribute, by column. A value that the model ignores gets a warning."""
    values, titles = {}, {}
    with st.container(horizontal=True, key="attributes"):
        for attribute in choices.user_attributes:
            title = titles[attribute.column] = attribute.title.capitalize()  # Alphanumeric, so safe as Markdown.
            if attribute.edges:
                value = query_widgets.render_number_input(
                    title, attribute.column, -MAX_ATTRIBUTE_VALUE, MAX_ATTRIBUTE_VALUE, step=1.0, format="%g"
                )
            else:
                value = query_widgets.render_selectbox(
                    title, attribute.column, attribute.labels, placeholder="Choose or type"
                )
            if value is not None:
                values[attribute.column] = value
    for column in session.get_workspace().queries.find_unknown_attributes(values):
        messages.render_notice(
            f"{titles[column]}: the model knows nothing of “{values[column]}”, so it changes nothing.", "caution"
        )
    return values
