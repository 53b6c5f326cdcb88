"""Page state, stored in the URL's query parameters so that a reload, a link and the Back button all restore it."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from travelrec.errors import BadInputError, require


def enter_page(page: str) -> None:
    """Make `page` current and restore its last query parameters, which Streamlit clears on navigation."""
    state = st.session_state
    params_by_page = state.setdefault("params_by_page", {})
    if state.get("page") != page:
        state["page"], state["defaults"] = page, {}
        if not st.query_params and params_by_page.get(page):
            st.query_params.from_dict(params_by_page[page])
    params_by_page[page] = _get_all_params()


def set_defaults(**defaults: Sequence[str]) -> None:
    """Set the current page's values for parameters that are absent from the URL."""
    st.session_state["defaults"] = defaults


def get_values(name: str) -> list[str]:
    """Return the distinct non-empty values of the parameter `name`, or its defaults if it is absent."""
    values = st.query_params.get_all(name) or st.session_state["defaults"].get(name, [])
    return list(dict.fromkeys(filter(None, values)))


def get_value(name: str) -> str | None:
    """Return the last of `get_values(name)`, or None."""
    return next(reversed(get_values(name)), None)


def is_enabled(name: str) -> bool:
    """Return whether the boolean query parameter `name` is 1, true, yes or on, ignoring case."""
    return (get_value(name) or "").lower() in ("1", "true", "yes", "on")


def get_number(name: str, minimum: float, maximum: float) -> Any:
    """Return the parameter `name` as the type of `minimum`, or None if it is absent. The bounds are inclusive."""
    if (text := get_value(name)) is None:
        return None
    try:
        number = type(minimum)(text)
    except ValueError:
        type_name = "an integer" if isinstance(minimum, int) else "a number"
        raise BadInputError(f"Query parameter {name} must be {type_name}, got {text!r}.") from None
    require(
        minimum <= number <= maximum, f"Query parameter {name} must be from {minimum:g} to {maximum:g}, got {text}."
    )
    return number


def update_params(**changes: object) -> None:
    """Apply `changes` as one browser history entry. None, False or an empty list removes a parameter."""
    state, params = st.session_state, _get_all_params()
    for name, new_value in changes.items():
        values = new_value if isinstance(new_value, list) else [new_value]
        texts = [_format_value(value) for value in values if _is_value_set(value)]
        params[name] = texts or ([""] if state["defaults"].get(name) else [])  # "" overrides a default.
    state["params_by_page"][state["page"]] = params = {name: texts for name, texts in params.items() if texts}
    st.query_params.from_dict(params)


def _get_all_params() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _is_value_set(value: object) -> bool:
    return value is not None and value is not False and value != ""  # 0 is a value, although it equals False.


def _format_value(value: object) -> str:
    return "1" if value is True else f"{value:.12g}" if isinstance(value, float) else str(value).strip()
