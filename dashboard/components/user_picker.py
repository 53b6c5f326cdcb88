"""Search and navigation controls that select the user to display."""

import random
from typing import Any, get_args

import streamlit as st

from travelrec import UserCategory
from travelrec.dashboard.components import messages, query_widgets
from travelrec.dashboard.state import query_params, session
from travelrec.text import format_count

MAX_SEARCH_RESULTS = 50
REVIEW_SAMPLE_SIZE = 20
MAX_REVIEW_SEED = 10**6


def get_selected_user() -> str:
    """Return the query parameter `user`, an id or a name, defaulting to the workspace's first user."""
    return query_params.get_value("user") or session.get_workspace().queries.find_first_user() or ""


def render_controls() -> None:
    _render_search()
    st.button("Next", icon=":material/arrow_forward:", on_click=_queue_action, args=["next"])
    st.button("Random", icon=":material/shuffle:", on_click=_queue_action, args=["Anyone"])
    categories = get_args(UserCategory)[1:]
    st.menu_button("Jump to", categories, key="case", on_click=lambda: _queue_action(st.session_state["case"]))
    st.button("Review", icon=":material/thumbs_up_down:", on_click=_queue_action, args=["review"])


def apply_pending_action() -> str | None:
    """Apply the queued navigation action to the query parameters. Return a message if no user is selected.

    This function runs in the page script, because a widget callback cannot display a store error.
    """
    queries, action = session.get_workspace().queries, st.session_state.pop("pending_action", None)
    if action == "search":
        text = st.session_state["search"].strip()
        user = next(iter(_find_matches(text)), query_params.get_value("user"))
        query_params.update_params(search=text, review=None, user=user)
    elif action == "review":
        seed = random.randrange(1, MAX_REVIEW_SEED)
        sample = queries.sample_users(REVIEW_SAMPLE_SIZE, seed)
        query_params.update_params(search=None, review=seed, user=next(iter(sample), None))
    elif action == "next" and (sample := _get_review_sample()):
        if get_selected_user() == sample[-1]:
            query_params.update_params(review=None)
            return "That was the last of the sample. The tally is on the Quality page."
        query_params.update_params(user=sample[sample.index(get_selected_user()) + 1])
    elif action == "next":
        query_params.update_params(search=None, review=None, user=queries.find_next_user(get_selected_user()))
    elif action and (user_id := queries.pick_random_user(action)):
        query_params.update_params(search=None, review=None, user=user_id)
    elif action:
        hint = " Hits and misses come from an evaluation; see Quality." if action in ("A hit", "A miss") else ""
        return f"There is no such case here: {action.lower()}.{hint}"
    return None


def render_status() -> None:
    """Render the progress through the review sample, and a notice if the search has no results."""
    if sample := _get_review_sample():
        position = sample.index(get_selected_user()) + 1
        instructions = "Give each recommendation a thumb up or down, then press Next."
        messages.render_notice(
            f"Traveller {position} of {len(sample)} in a random sample. {instructions}",
            progress_fraction=position / len(sample),
        )
    if (text := query_params.get_value("search")) and not _find_matches(text):
        messages.render_notice(f"No traveller's name or id matches “{text}”.", "caution")


def _queue_action(action: str) -> None:
    """Store `action` for `apply_pending_action`: "search", "review", "next" or a `UserCategory`."""
    st.session_state["pending_action"] = action


def _get_review_sample() -> list[str]:
    """Return the user ids of the review sample, or [] if the selected user is not in it."""
    seed = query_params.get_number("review", 1, MAX_REVIEW_SEED)
    sample = session.get_workspace().queries.sample_users(REVIEW_SAMPLE_SIZE, seed) if seed else []
    return sample if get_selected_user() in sample else []


def _render_search() -> None:
    st.session_state["search"] = text = query_params.get_value("search") or ""
    st.text_input(
        "Search", key="search", placeholder="Search by name or id", label_visibility="collapsed",
        icon=":material/search:", on_change=_queue_action, args=["search"],
    )  # fmt: skip
    if len(matches := _find_matches(text)) > 1:
        selected_match = get_selected_user() if get_selected_user() in matches else None
        query_widgets.render_widget(
            st.selectbox, "Matches", "user", selected_match, options=matches, format_func=matches.__getitem__,
            label_visibility="collapsed", filter_mode="contains",
        )  # fmt: skip


def _find_matches(text: str) -> dict[str, str]:
    """Return a label for each user id that matches the search `text`."""
    return _search_users(text, session.get_workspace().queries.get_data_version()) if text else {}


@st.cache_data(max_entries=8, show_spinner=False)
def _search_users(text: str, data_version: str) -> dict[str, str]:
    users: list[Any] = list(session.get_workspace().search(text, MAX_SEARCH_RESULTS).itertuples())
    return {user.user_id: _format_user_label(user) for user in users}


def _format_user_label(user: Any) -> str:
    names = [user.user_name] if isinstance(user.user_name, str) else []
    return " · ".join([*names, user.user_id, format_count(user.bookings, "booking")])
