"""The file upload form: import options, a dry-run report, and the button that starts the load."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import streamlit as st

from travelrec import BadInputError, UnsettledError, Workspace
from travelrec.dashboard.components import import_options, job_controls, messages, training_controls
from travelrec.dashboard.state import session
from travelrec.progress import Progress
from travelrec.tables import Kind
from travelrec.text import escape_control_characters

if TYPE_CHECKING:
    from streamlit.runtime.uploaded_file_manager import UploadedFile

    from travelrec.ingest import Report

KIND_LABELS: dict[Kind, str] = {
    "bookings": "Bookings",
    "users": "Travellers",
    "destinations": "Destinations",
    "catalog": "A catalog of departures",
    "feedback": "Feedback",
}
_FILE_EXTENSIONS = ["csv", "tsv", "txt", "gz", "xlsx", "xlsm", "xls", "ods", "parquet", "json", "jsonl", "ndjson"]


@dataclass
class _Upload:
    file: UploadedFile
    questions: import_options.LoaderQuestions = field(default_factory=import_options.LoaderQuestions)
    _cache: dict[str, tuple[str, Any]] = field(default_factory=dict)  # Maps a reader's name to (cache key, result).

    def read_file[T](self, reader: Callable[..., T], **options: Any) -> T:
        """Return `reader(path, **options)`, where `path` is a temporary copy of the uploaded file."""
        with TemporaryDirectory() as directory:
            path = Path(directory) / Path(self.file.name).name
            path.write_bytes(self.file.getbuffer())
            return reader(path, **options)

    def read_file_cached[T](self, reader: Callable[..., T], **options: Any) -> T:
        """Return the result of `read_file`, cached until `options` or the data version changes."""
        cache_key = repr((options, session.get_workspace().queries.get_data_version()))
        if self._cache.get(reader.__name__, ("", None))[0] != cache_key:
            with st.spinner("Reading the file"):
                self._cache[reader.__name__] = cache_key, self.read_file(reader, **options)
        return self._cache[reader.__name__][1]


def render_form() -> None:
    """Render the file uploader and, once a file is uploaded, the import options and the dry-run report."""
    state = st.session_state
    uploader_key = f"file-{state.get('upload_count', 0)}"
    file = st.file_uploader("A file", _FILE_EXTENSIONS, key=uploader_key, label_visibility="collapsed")
    if not file:
        state.pop("upload", None)
        return
    if "upload" not in state or state["upload"].file.file_id != file.file_id:
        state["upload"] = _Upload(file)
    upload: _Upload = state["upload"]
    workspace = session.get_workspace()
    left_column, right_column = st.columns(2, gap="large")
    try:
        with left_column:
            kind = st.selectbox(
                "The rows are",
                KIND_LABELS,
                format_func=KIND_LABELS.__getitem__,
                key=f"kind-{file.file_id}",
                filter_mode=None,
            )
            key_suffix = f"{file.file_id}-{kind}"
        with right_column:
            options = {"kind": kind, **import_options.render_format_options(upload.questions, key_suffix)}
        with left_column:
            preview = upload.read_file_cached(workspace.preview, kind=kind, encoding=options["encoding"])
            options |= import_options.render_column_mapping(preview, key_suffix, options.pop("are_columns_confirmed"))
        with right_column:
            options["replace"] = st.checkbox("Replace what is stored of this kind", key=f"replace-{key_suffix}")
            report = upload.read_file_cached(workspace.load, dry_run=True, **options)
            if upload.questions.add_destinations(report):
                st.rerun()
            render_report(report)
            _render_load_button(upload, report, options)
    except UnsettledError as error:
        if upload.questions.add_questions(error.questions):
            st.rerun()
        with right_column:
            for question in error.questions:
                messages.render_notice(question.cause, "caution")
    except BadInputError as error:
        with right_column:
            messages.render_notice(str(error), "problem")


def render_report(report: Report) -> None:
    *details, summary = (escape(escape_control_characters(line)) for line in report.format_lines(with_remedies=False))
    body = "\n".join(details)
    st.html(f'<div class="report"><b>{summary}</b>\n{body}</div>')


def _render_load_button(upload: _Upload, report: Report, options: dict[str, Any]) -> None:
    """Render the load button, which with the option `replace` is disabled until `report`'s counts are confirmed."""
    is_enabled = True
    if options["replace"]:
        counts_text = (
            f"remove {report.removed:,}, change {report.updated:,}, add {report.new:,} and keep {report.unchanged:,}"
        )
        is_enabled = st.checkbox(f"Yes, replace: {counts_text}", key=f"confirm-{upload.file.file_id}-{counts_text}")
        options = options | {"yes": True}
    label = "Load and train" if options["kind"] == "bookings" else "Load"
    load_job = partial(_run_load, session.get_workspace(), upload, options)
    job_controls.render_button(label, "Loading", load_job, _reset_uploader, type="primary", disabled=not is_enabled)


def _reset_uploader() -> None:
    """Clear the file uploader by changing its widget key."""
    st.session_state["upload_count"] = st.session_state.get("upload_count", 0) + 1


def _run_load(workspace: Workspace, upload: _Upload, options: dict[str, Any], progress: Progress) -> Iterator[str]:
    yield upload.read_file(workspace.load, progress=progress, **options).format_summary()
    if not workspace.queries.get_row_counts()["bookings"]:
        yield "Add bookings to train."
    elif options["kind"] == "bookings":
        # The `replace` checkbox shows the row counts, so it also confirms training on fewer bookings.
        yield from training_controls.run_training(workspace, progress, is_confirmed=options["replace"])
