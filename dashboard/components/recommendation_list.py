"""A recommendation list with judgement buttons and an explanation dialog, and a user's feedback entries."""

from collections.abc import Callable
from html import escape
from typing import Any

import pandas as pd
import streamlit as st

from travelrec import Explanation, Facts, ListResult, Options
from travelrec.dashboard.components import html_rows, messages
from travelrec.dashboard.state import session
from travelrec.tables import Judgement

MAX_FEEDBACK_ROWS = 50
MAX_FEEDBACK_ROWS_WITHOUT_SCROLLING = 6
FEEDBACK_LIST_HEIGHT = 260
MIN_SIGNAL_SHARE = 0.005  # A signal with a smaller share of the score is not listed.
NEGATIVE_CONTRIBUTION_THRESHOLD = -0.05  # A signal with a lower contribution is listed as lowering the score.


def render_recommendations(
    facts: Facts,
    result: ListResult,
    options: Options,
    explain_destination: Callable[[str], Explanation],
    judgements: pd.DataFrame | None = None,
) -> None:
    """Render the rows of `result`. If the user's stored `judgements` are given, each row has judgement buttons."""
    recommendations = result.table
    if warning := result.diagnostics.warning:
        messages.render_notice(warning, "caution")
    short_list_reason = result.diagnostics.why_short or ""
    if recommendations.empty:
        messages.render_notice(short_list_reason, "caution")
        return
    has_catalog = session.get_workspace().queries.get_filter_choices().has_catalog
    currency, max_confidence = facts.currency_converter.currency, recommendations["confidence"].max()
    with st.container(gap=None, key="offers"):
        record: Any
        for record in recommendations.itertuples():
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key=f"offer-{record.rank}"):
                st.html(html_rows.format_recommendation(record, currency, has_catalog, max_confidence))
                if judgements is not None:
                    _render_judgement_buttons(record.user_id, record.destination_id, judgements)
                if st.button("Why?", key=f"why-{record.rank}", type="tertiary"):
                    _render_explanation_dialog(explain_destination(record.destination_id))
    notes = [short_list_reason, *facts.notes]
    if recommendations["confidence"].notna().any():
        is_dated = options["when"] or options["filters"].month
        target_text = "the new destination that they go to at that time" if is_dated else "their next new destination"
        notes.append(f"The percentage is the chance that this is {target_text}.")
    elif not facts.settings.uses_ranker:
        notes.append("Confidence is left empty: this model was trained without the ranker.")
    if (recommendations["price"].isna() & recommendations["cost"].notna()).any():
        notes.append("“About” marks what one person has typically paid for the whole trip.")
    messages.render_caption(" ".join(notes))


def render_feedback(user_id: str, feedback: pd.DataFrame) -> None:
    """Render the latest `feedback` entries of `user_id`, each with a button that clears it."""
    if feedback.empty:
        return
    messages.render_heading("Their feedback")
    is_scrollable = len(feedback) > MAX_FEEDBACK_ROWS_WITHOUT_SCROLLING
    latest_entries = feedback.sort_values("date", ascending=False).head(MAX_FEEDBACK_ROWS)
    with st.container(gap=None, key="feedback", height=FEEDBACK_LIST_HEIGHT if is_scrollable else "content"):
        entry: Any
        for index, entry in enumerate(latest_entries.itertuples()):
            with st.container(horizontal=True, vertical_alignment="center", key=f"offer-said-{index}"):
                status_cell = html_rows.format_cell(
                    html_rows.format_tag(entry.status, is_positive=not entry.is_refusal)
                )
                st.html(html_rows.format_row(html_rows.format_destination(entry), status_cell))
                # The key identifies the entry, not its index, so that a double click cannot clear the next entry.
                if st.button("Clear", key=f"clear-{(user_id, entry.destination_id)!r}", type="tertiary"):
                    session.get_workspace().feedback(user_id, entry.destination_id, "clear")
                    st.rerun()
    if len(feedback) > MAX_FEEDBACK_ROWS:
        messages.render_caption(
            f"These are the latest {MAX_FEEDBACK_ROWS} of {len(feedback):,}. The Data page exports them all."
        )


def _render_judgement_buttons(user_id: str, destination_id: str, judgements: pd.DataFrame) -> None:
    """Render the "up" and "down" buttons. A click on the selected button clears the judgement.

    The widget key includes the selection state, so a repeated click event is idempotent.
    """
    is_down = judgements["is_refusal"][judgements["destination_id"] == destination_id]
    selections: dict[Judgement, bool] = {"up": bool((~is_down).any()), "down": bool(is_down.any())}
    for judgement, is_selected in selections.items():
        key = f"{'selected' if is_selected else 'thumb'}-{judgement}-{(user_id, destination_id)!r}"
        if st.button(f":material/thumb_{judgement}:", key=key, type="tertiary"):
            session.get_workspace().judge(user_id, destination_id, "clear" if is_selected else judgement)
            st.rerun()


@st.dialog("Why this recommendation?", width="medium")
def _render_explanation_dialog(explanation: Explanation) -> None:
    messages.render_notice(explanation.reason, title=explanation.destination)
    with st.container():
        _render_signals(explanation.signals)
    with st.container():
        _render_paths(explanation)


def _render_signals(signals: pd.DataFrame) -> None:
    def format_signal(record: Any) -> str:
        share_cell = html_rows.format_cell(f"{record.share:.0%}", css_class="chance")
        return html_rows.format_row(escape(record.signal) + html_rows.format_bar(record.share), share_cell)

    messages.render_heading("What raises its score")
    html_rows.render_rows(map(format_signal, signals[signals["share"] >= MIN_SIGNAL_SHARE].itertuples()), "tall")
    if negative_signals := signals["signal"][signals["contribution"] < NEGATIVE_CONTRIBUTION_THRESHOLD].tolist():
        messages.render_caption(f"Against it: {', '.join(negative_signals)}.")


def _render_paths(explanation: Explanation) -> None:
    def format_path(path: Any) -> str:
        path_html = f"<b>{escape(path.via)}</b>→ {path.through} → <b>{escape(explanation.destination)}</b>"
        caption = f"Without it the score of {explanation.score:.2f} would be {explanation.score - path.effect:.2f}"
        return html_rows.format_row(path_html, caption_html=caption)

    messages.render_heading("Paths through the graph")
    if explanation.paths.empty:
        messages.render_caption("No booking of this traveller's leads here.")
    else:
        html_rows.render_rows(map(format_path, explanation.paths.itertuples()), "tall")
