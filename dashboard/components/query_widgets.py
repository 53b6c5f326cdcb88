"""Widgets bound to a query parameter: each widget reads its parameter on every run, and writes it on change."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from travelrec.dashboard.state import query_params

MAX_SELECT_OPTIONS = 2000  # Further values can still be typed.
_FREE_TEXT_OPTIONS: dict[str, Any] = {"index": None, "accept_new_options": True, "filter_mode": "contains"}


def render_widget(
    widget: Callable[..., Any], label: str, name: str, current_value: object, **widget_options: Any
) -> Any:
    """Render `widget` bound to the parameter `name`, and return `current_value`, the parsed parameter value."""
    key = f"{st.session_state['page']}-{name}"
    st.session_state[key] = current_value
    widget(
        label, key=key, on_change=lambda: query_params.update_params(**{name: st.session_state[key]}), **widget_options
    )
    return current_value


def render_number_input(label: str, name: str, minimum: float, maximum: float, **widget_options: Any) -> Any:
    """Return the parameter `name` as the type of `minimum`, or None if the input is empty."""
    number = query_params.get_number(name, minimum, maximum)
    return render_widget(
        st.number_input, label, name, number, min_value=minimum, max_value=maximum, value=None, **widget_options
    )


def render_toggle(label: str, name: str) -> bool:
    return render_widget(st.toggle, label, name, query_params.is_enabled(name))


def render_selectbox(label: str, name: str, options: Sequence[str], **widget_options: Any) -> str | None:
    """Return the parameter `name`, which is one of `options` or free text."""
    value, options = query_params.get_value(name), list(options[:MAX_SELECT_OPTIONS])
    options = options if value is None or value in options else [value, *options]
    return render_widget(st.selectbox, label, name, value, options=options, **_FREE_TEXT_OPTIONS, **widget_options)


def render_value_picker(label: str, name: str, options: Sequence[str], **widget_options: Any) -> list[str]:
    """Render a select box that appends to the parameter `name`, and return all of its values.

    `st.multiselect` is not used, because its Enter key selects the first matching option instead of the typed text.
    """
    key = f"{st.session_state['page']}-add-{name}-{label}"

    def append_value() -> None:
        query_params.update_params(**{name: [*query_params.get_values(name), st.session_state[key]]})
        st.session_state[key] = None

    st.selectbox(
        label, options[:MAX_SELECT_OPTIONS], key=key, on_change=append_value, **_FREE_TEXT_OPTIONS, **widget_options
    )
    return query_params.get_values(name)
