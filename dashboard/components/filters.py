"""Widgets for the list options and filters, generated from `OPTION_SPECS` and bound to query parameters."""

import calendar
from collections.abc import Mapping
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from travelrec import FilterChoices, Options
from travelrec.dashboard.components import messages, query_widgets
from travelrec.dashboard.state import query_params, session
from travelrec.options import OPTION_SPECS, OptionSpec, build_options, split_assignment

_DASHBOARD_SPECS = [spec for spec in OPTION_SPECS.values() if spec.chip]
_FLOAT_INPUT_STEP = 10.0
_PICKER_PLACEHOLDER = "Choose or type"


def render_controls(choices: FilterChoices, label_visibility: Any = "collapsed") -> None:
    """Render the `when` selector, and a popover with the filters that `choices` supports."""
    if choices.months:
        query_widgets.render_selectbox(
            "When", "when", ["next", *choices.months], format_func=_format_when, placeholder="The coming months",
            icon=":material/calendar_month:", label_visibility=label_visibility, width=225,
        )  # fmt: skip
    active_count = sum(map(len, _get_active_values().values()))
    label = f"Filters ({active_count})" if active_count else "Filters"
    with st.popover(label, icon=":material/tune:", key="filters"):
        left_column, right_column = st.columns(2)
        for spec in (spec for spec in _DASHBOARD_SPECS if spec.label and choices.supports_option(spec.name)):
            with left_column if spec.is_repeatable else right_column:
                _render_control(spec, choices)


def read_options() -> Options:
    """Return the list options that the query parameters hold."""
    return build_options({spec.name: _read_value(spec) for spec in (*_DASHBOARD_SPECS, OPTION_SPECS["when"])})


def render_active_filters() -> None:
    """Render a chip for each active filter value, and a button that clears all of them."""
    if values_by_spec := _get_active_values():
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="active"):
            for spec, values in values_by_spec.items():
                labels = {value: (spec.chip or "").format(_format_value(spec, value)) for value in values}
                render_chips(spec.dashed_name, labels)
            cleared_params = dict.fromkeys(spec.dashed_name for spec in _DASHBOARD_SPECS)
            st.button("Clear all", type="tertiary", on_click=lambda: query_params.update_params(**cleared_params))


def render_chips(name: str, labels: Mapping[str, str]) -> None:
    """Render a removable chip for each value of the query parameter `name`. `labels` maps each value to its text."""
    for index, (value, label) in enumerate(labels.items()):
        with st.container(
            horizontal=True, vertical_alignment="center", gap=None, width="content", key=f"chip-{name}-{index}"
        ):
            st.html(f'<span class="chip">{escape(label)}</span>', width="content")
            changes = {name: [other_value for other_value in labels if other_value != value]}
            st.button(
                "✕", key=f"remove-{name}-{value}", type="tertiary", on_click=query_params.update_params, kwargs=changes
            )


def render_user_conditions() -> None:
    """Render a picker for `where` conditions on user metadata, if the data suggests any condition."""
    if conditions := _read_user_conditions(session.get_workspace().queries.get_data_version()):
        query_widgets.render_value_picker(
            "Only travellers with",
            "where",
            conditions,
            format_func=_format_condition,
            placeholder=_PICKER_PLACEHOLDER,
            width=240,
        )


def render_consent_toggle() -> bool:
    """Return the value for the option `ignore_consent`. The toggle appears only if the data has a consent column."""
    if not _read_consent_columns(session.get_workspace().queries.get_data_version()):
        messages.render_caption("The data has no consent column, so no traveller is left out for lack of consent.")
        return False
    if ignore_consent := query_widgets.render_toggle("Include travellers without consent", "ignore-consent"):
        messages.render_notice("This includes travellers who have not consented to be contacted.", "caution")
    return ignore_consent


@st.cache_data(max_entries=1, show_spinner=False)
def _read_user_conditions(data_version: str) -> list[str]:
    return session.get_workspace().queries.list_user_conditions()


@st.cache_data(max_entries=1, show_spinner=False)
def _read_consent_columns(data_version: str) -> tuple[str, ...]:
    return session.get_workspace().queries.read_consent_columns()


def _read_value(spec: OptionSpec) -> Any:
    if spec.is_repeatable:
        return query_params.get_values(spec.dashed_name)
    if spec.value_type is bool:
        return query_params.is_enabled(spec.dashed_name)
    if spec.bounds:
        return query_params.get_number(spec.dashed_name, *_get_bounds(spec))
    return query_params.get_value(spec.dashed_name)


def _get_bounds(spec: OptionSpec) -> tuple[float, float]:
    minimum, maximum = map(spec.value_type, spec.bounds or ())
    return minimum, maximum


def _get_active_values() -> dict[OptionSpec, list[str]]:
    """Return the query parameter values of each option that differs from its default."""
    values_by_spec = {
        spec: query_params.get_values(spec.dashed_name)
        for spec in _DASHBOARD_SPECS
        if spec.value_type is not bool or query_params.is_enabled(spec.dashed_name)
    }
    return {
        spec: values
        for spec, values in values_by_spec.items()
        if values and not (spec.default == 0 and values == ["0"])
    }


def _render_control(spec: OptionSpec, choices: FilterChoices) -> None:
    """Render the widget for the type of `spec`, with the option's suggestions from `choices`."""
    currency = session.get_workspace().model().currency_converter.currency or ""
    # Labels are rendered as Markdown, and `currency` is arbitrary text from the data.
    label = (spec.label or "").format(currency=f", in {currency}" if currency.isalpha() else "")
    name, suggestions = spec.dashed_name, choices.get_suggestions(spec.name)
    if spec.is_repeatable:
        query_widgets.render_value_picker(
            label, name, suggestions, format_func=partial(_format_value, spec), placeholder=_PICKER_PLACEHOLDER
        )
    elif spec.value_type is bool:
        query_widgets.render_toggle(label, name)
    elif not spec.bounds:
        query_widgets.render_selectbox(label, name, suggestions, placeholder=f"Any {name}")
    elif spec.default is None:
        widget_options: dict[str, Any] = {"step": _FLOAT_INPUT_STEP, "format": "%g"} if spec.value_type is float else {}
        query_widgets.render_number_input(label, name, *_get_bounds(spec), **widget_options)
    else:
        (minimum, maximum), value = _get_bounds(spec), _read_value(spec)
        value, step = spec.default if value is None else value, spec.value_type((maximum - minimum) / 10) or 1
        query_widgets.render_widget(st.slider, label, name, value, min_value=minimum, max_value=maximum, step=step)


def _format_value(spec: OptionSpec, value: str) -> str:
    return _format_condition(value) if spec.name == "where" and "=" in value else value


def _format_condition(condition: str) -> str:
    column, value = split_assignment(condition, "where")
    return f"{column.removeprefix('user_').replace('_', ' ').capitalize()} = {value}"


def _format_when(when: str) -> str:
    year, _, month = when.partition("-")
    if month.isdecimal() and 1 <= int(month) <= 12:
        return f"{calendar.month_name[int(month)]} {year}"
    return "Their next stop" if when == "next" else when
