"""The Data page: row counts, model status, file upload, undo and export."""

import io
from functools import partial
from pathlib import Path

import pandas as pd
import streamlit as st

from travelrec import Workspace
from travelrec.dashboard.components import change_log, messages, training_controls, upload
from travelrec.dashboard.plots import charts, graphs
from travelrec.dashboard.state import session
from travelrec.tables import Kind

TOP_DESTINATION_COUNT = 10
_ROW_COUNT_KEYS = ("users", "bookings", "trips", "destinations", "accommodations", "transports", "departures")


def render_page() -> None:
    workspace = session.get_workspace()
    row_counts = workspace.queries.get_row_counts()
    if metrics := {name.title(): f"{row_counts[name]:,}" for name in _ROW_COUNT_KEYS if row_counts[name]}:
        charts.render_metrics(metrics)
    if row_counts["bookings"]:
        _render_model_status()
    else:
        messages.render_notice(
            "Upload a table with a row for each booking. A traveller and a destination are all that it needs.",
            title="There are no bookings yet",
        )
    messages.render_heading("Load a file")
    upload.render_form()
    changes = workspace.changes()
    if len(changes) or metrics:
        left_column, right_column = st.columns(2, gap="large")
        with left_column:
            _render_last_report()
            _render_export()
        if len(changes):
            with right_column:
                change_log.render_changes(changes)
    if row_counts["bookings"]:
        _render_charts()


def _render_model_status() -> None:
    if (facts := training_controls.get_facts_or_prompt_training()) and not training_controls.render_stale_warning():
        with st.container(horizontal=True, vertical_alignment="center"):
            messages.render_caption(f"The model in use, {facts.name}, was trained on all these bookings.")
            st.page_link(
                st.session_state["pages"]["travellers"],
                label="See the recommendations",
                icon=":material/arrow_forward:",
            )
            training_controls.render_train_button("Train again", is_primary=False)


def _render_last_report() -> None:
    messages.render_heading("The last load")
    if not (report := session.get_workspace().queries.load_last_report()):
        messages.render_caption(
            "There is no report. An undo deletes it, and a load from another workspace leaves none here."
        )
        return
    upload.render_report(report)
    for path in (Path(file.rejected_rows_path) for file in report.files if file.rejected_rows_path):
        if path.exists():
            st.download_button(
                "Download the rows set aside", path.read_bytes, path.name, "text/csv", key=str(path), on_click="ignore",
                icon=":material/download:",
            )  # fmt: skip
            messages.render_caption("Mend them, and load that file.")


def _render_export() -> None:
    messages.render_heading("Export")
    with st.container(horizontal=True):
        kind = st.selectbox(
            "What to export",
            upload.KIND_LABELS,
            format_func=upload.KIND_LABELS.__getitem__,
            label_visibility="collapsed",
            filter_mode=None,
        )
        build_csv = partial(_export_csv, session.get_workspace(), kind)
        st.download_button(
            "Download CSV", build_csv, f"{kind}.csv", "text/csv", on_click="ignore", icon=":material/download:"
        )


def _export_csv(workspace: Workspace, kind: Kind) -> io.BytesIO:
    buffer = io.BytesIO()
    workspace.export_csv(buffer, kind)
    return buffer


def _render_charts() -> None:
    workspace = session.get_workspace()
    left_column, middle_column, right_column = st.container(key="charts").columns(3, gap="large")
    with middle_column:
        messages.render_heading("Bookings per user")
        histogram = workspace.queries.compute_history_length_histogram()
        charts.render_bar_chart(histogram, "bookings", "users", ("Bookings", "Users"), is_vertical=True)
    with right_column:
        messages.render_heading("The graph")
        messages.render_caption(
            "A trip is a destination, an accommodation and a transport, shared by all who book it. "
            f"The store is {workspace.get_store_name().split()[0]}."
        )
        graphs.render_schema()
    with left_column:
        messages.render_heading("Top destinations")
        top_destinations = _find_top_destinations(workspace.queries.get_data_version())
        charts.render_bar_chart(top_destinations, "destination", "bookings", (None, "Bookings"))


@st.cache_data(max_entries=1, show_spinner="Counting bookings")
def _find_top_destinations(data_version: str) -> pd.DataFrame:
    return session.get_workspace().queries.find_top_destinations(TOP_DESTINATION_COUNT)
