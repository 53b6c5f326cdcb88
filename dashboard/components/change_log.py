"""The store's change log, with undo buttons."""

from collections.abc import Iterator
from functools import partial
from html import escape
from typing import Any

import pandas as pd
import streamlit as st

from travelrec import Workspace
from travelrec.dashboard.components import html_rows, job_controls, messages
from travelrec.dashboard.state import session
from travelrec.progress import Progress
from travelrec.text import escape_control_characters

LOAD_KINDS = ("load", "restore")
MAX_INCREMENTAL_CHANGES = 30  # Limits posts, feedback and judgements. Loads, restores and undos are always listed.
MAX_ROWS_WITHOUT_SCROLLING = 6
LIST_HEIGHT = 320


def render_changes(changes: pd.DataFrame) -> None:
    """Render `changes`, the result of `Workspace.changes`, newest first."""
    messages.render_heading("Changes")
    _render_last_load_button(changes)
    is_incremental = ~changes["kind"].isin([*LOAD_KINDS, "undo"])
    visible_changes = changes[~is_incremental | (is_incremental.cumsum() <= MAX_INCREMENTAL_CHANGES)]
    is_scrollable = len(visible_changes) > MAX_ROWS_WITHOUT_SCROLLING
    with st.container(gap=None, key="changes", height=LIST_HEIGHT if is_scrollable else "content"):
        change: Any
        for change in visible_changes.itertuples():
            with st.container(horizontal=True, vertical_alignment="center", key=f"change-{change.id}"):
                st.html(_format_change(change))
                if not change.is_undone:
                    _render_undo_button("Undo", change.id, key=f"undo-{change.id}", type="tertiary")
    if len(visible_changes) < len(changes):
        messages.render_caption(
            f"Of {is_incremental.sum():,} posts, feedback entries and thumbs, "
            f"the latest {MAX_INCREMENTAL_CHANGES} are listed. "
            "The command “travelrec changes” lists all."
        )


def _render_last_load_button(changes: pd.DataFrame) -> None:
    loads = changes[changes["kind"].isin(LOAD_KINDS) & ~changes["is_undone"]]
    load: Any = next(loads.itertuples(), None)
    if load is None:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        _render_undo_button(
            f"Undo the last {load.kind}", load.id, key=f"undo-last-{load.id}", type="primary", icon=":material/undo:"
        )
        messages.render_caption(f"That is change {load.id}. Later posts and feedback stay, and an undo can be undone.")


def _format_change(change: Any) -> str:
    details = []
    if pd.notna(change.time):
        details.append(f"{html_rows.format_date(change.time)}, {pd.Timestamp(change.time):%H:%M} UTC")
    if pd.notna(change.user_id):
        details.append(f"traveller {change.user_id}")
    kind_label = "Thumb" if change.kind == "judgement" else change.kind.capitalize()
    return html_rows.format_row(
        f"<b>{escape(kind_label)}</b> {escape(escape_control_characters(change.description))}",
        html_rows.format_cell(html_rows.format_tag("undone")) if change.is_undone else "",
        caption_html=escape(" · ".join(details)),
        rank=change.id,
    )


def _render_undo_button(label: str, change_id: int, **widget_options: Any) -> None:
    """Render a button bound to `change_id`, so that it never undoes a change made after the page was rendered."""
    undo_job = partial(_undo_change, session.get_workspace(), change_id)
    job_controls.render_button(label, "Undoing", undo_job, **widget_options)


def _undo_change(workspace: Workspace, change_id: int, progress: Progress) -> Iterator[str]:
    yield workspace.undo(change_id, progress=progress)
