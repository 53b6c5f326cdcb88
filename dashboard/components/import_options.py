"""Widgets for the column mapping and the value formats of an uploaded file. They return options for `load`.

`key_suffix` is appended to every widget key, so that each file and table kind has its own widget state.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import streamlit as st

from travelrec import Question
from travelrec.dashboard.components import html_rows
from travelrec.errors import require

if TYPE_CHECKING:
    from travelrec.ingest import Preview, Report

MAX_DESTINATION_OVERRIDES = 30
MAX_COLUMNS_WITHOUT_SCROLLING, MAX_DESTINATIONS_WITHOUT_SCROLLING = 8, 4
MAX_SAMPLE_CELLS, MAX_SAMPLE_LENGTH = 3, 30
_DATE_ORDER_LABELS = {
    "day-first": "Day first, as 31/12/2027",
    "month-first": "Month first, as 12/31/2027",
    "swapped-day-first": "Day first, and a spreadsheet has swapped some",
    "swapped-month-first": "Month first, and a spreadsheet has swapped some",
}
_DECIMAL_MARK_LABELS = {"point": "A point, as 1,234.50", "comma": "A comma, as 1.234,50"}
_STATUS_LABELS = {"taken": "A trip taken, or booked", "cancelled": "Cancelled", "interest": "Only interest"}
_ENCODINGS = ["utf-8", "utf-16", "windows-1252", "windows-1250", "windows-1251", "mac-roman", "shift_jis", "gb18030"]
# The fields that can be set to one constant value for all rows.
_CONSTANT_FIELD_LABELS = {
    "user_name": "Traveller",
    "destination": "Destination",
    "country": "Country",
    "currency": "Currency",
}
_INLINE_WIDGET_OPTIONS: dict[str, Any] = {"label_visibility": "collapsed", "width": 250}


@dataclass
class LoaderQuestions:
    """The loader's questions about one file, accumulated over dry runs so that each answer stays editable."""

    topics: set[str] = field(default_factory=set)
    unknown_statuses: dict[str, None] = field(default_factory=dict)  # An ordered set.
    destination_notes: dict[str, str] = field(default_factory=dict)  # Maps a spelling to how it was resolved.

    def add_questions(self, questions: Iterable[Question]) -> bool:
        """Record the topics and statuses of `questions`, and return whether any is new."""
        previous_count = len(self.topics) + len(self.unknown_statuses)
        for question in questions:
            self.topics.add(question.topic)
            self.unknown_statuses |= dict.fromkeys(question.subjects)
        return len(self.topics) + len(self.unknown_statuses) > previous_count

    def add_destinations(self, report: Report) -> bool:
        """Record the ambiguous and unresolved destination spellings of `report`, and return whether any is new."""
        notes = {spelling: f"Taken for {destination}" for spelling, destination in report.place_warnings.items()}
        notes |= {spelling: f"Kept as typed: {reason}" for spelling, reason in report.unresolved_destinations.items()}
        remaining_capacity = MAX_DESTINATION_OVERRIDES - len(self.destination_notes)
        new_spellings = [spelling for spelling in notes if spelling not in self.destination_notes][:remaining_capacity]
        self.destination_notes |= {spelling: notes[spelling] for spelling in new_spellings}
        return bool(new_spellings)


def render_format_options(questions: LoaderQuestions, key_suffix: str) -> dict[str, Any]:
    """Render the widgets that answer `questions`, and return their values as options for `load`.

    The result also has the key `are_columns_confirmed`, which is for `render_column_mapping`, not for `load`.
    """
    expander = st.expander("More ways to read it")

    def render_format_selectbox(topic: str, label: str, labels: dict[str, str], **widget_options: Any) -> str | None:
        is_required = topic in questions.topics
        container, placeholder = (st.container(), "Choose") if is_required else (expander, "As the file shows")
        with container:
            return _render_selectbox(label, labels, f"{topic}-{key_suffix}", placeholder=placeholder, **widget_options)

    def render_confirmation(topics: set[str], label: str) -> bool:
        return bool(topics & questions.topics) and st.checkbox(label, key=f"{label}-{key_suffix}")

    encoding_labels = {encoding: encoding for encoding in _ENCODINGS}
    options = {
        "dates": render_format_selectbox("dates", "Dates are written", _DATE_ORDER_LABELS),
        "decimal": render_format_selectbox("decimal", "The decimal mark is", _DECIMAL_MARK_LABELS),
        "encoding": render_format_selectbox("encoding", "The encoding is", encoding_labels, accept_new_options=True),
        "statuses": _render_status_mapping(questions, key_suffix),
        "places": _render_destination_overrides(questions, key_suffix),
        "are_columns_confirmed": render_confirmation(
            {"column", "kind"}, "The kind of table and the columns are right as they are chosen"
        ),
        "yes": render_confirmation({"confirm"}, "This is intended, so load the file anyway"),
    }
    with expander:
        constant_values = {
            name: st.text_input(f"{label} of every row", key=f"{name}-{key_suffix}")
            for name, label in _CONSTANT_FIELD_LABELS.items()
        }
    return options | {"values": _drop_blank_values(constant_values)}


def render_column_mapping(preview: Preview, key_suffix: str, is_confirmed: bool) -> dict[str, Any]:
    """Render sample cells and a field selector for each column of `preview`. Return `mapping` and `identify`."""
    selected_fields = []
    is_scrollable = len(preview.columns) > MAX_COLUMNS_WITHOUT_SCROLLING
    with st.container(height=470 if is_scrollable else "content", gap="xsmall", border=True):
        for index, column in enumerate(preview.columns):
            cells = [cell[:MAX_SAMPLE_LENGTH] for cell in preview.rows[index].dropna().unique()[:MAX_SAMPLE_CELLS]]
            with _create_widget_row(column.title, " · ".join(cells), f"column-{index}"):
                labels = {name: _format_field_label(name) for name in column.choices}
                key = f"column-{index}-{key_suffix}"
                st.session_state.setdefault(key, column.field)
                selected_fields.append(
                    _render_selectbox(
                        f"Meaning of column {index + 1}", labels, key, placeholder="Not used", **_INLINE_WIDGET_OPTIONS
                    )
                )
    identifying_columns = st.multiselect(
        "Columns that tell two people of one name apart",
        [column.title for column in preview.columns],
        key=f"identify-{key_suffix}",
        filter_mode=None,
        select_all=False,
        placeholder="As the file shows",
    )
    return {"mapping": _build_mapping(preview, selected_fields, is_confirmed), "identify": identifying_columns}


def _build_mapping(preview: Preview, selected_fields: list[str | None], is_confirmed: bool) -> dict[str, str]:
    """Return the `mapping` option, from field to column header, in which "" unmaps a field.

    The mapping has every field if `is_confirmed`. Otherwise it has only the changed fields, so that the loader
    validates the other fields.
    """
    for name, column_count in Counter(filter(None, selected_fields)).items():
        require(
            column_count == 1, f"{column_count} columns are chosen as “{_format_field_label(name)}”. Choose it for one."
        )
    overrides = [
        (column, name)
        for column, name in zip(preview.columns, selected_fields, strict=True)
        if is_confirmed or name != column.field
    ]
    unmapped_fields = [
        *(preview.fields if is_confirmed else ()),
        *(column.field for column, _ in overrides if column.field),
    ]
    return dict.fromkeys(unmapped_fields, "") | {name: column.title for column, name in overrides if name}


def _render_status_mapping(questions: LoaderQuestions, key_suffix: str) -> dict[str, str]:
    status_mapping = {}
    for index, status in enumerate(questions.unknown_statuses):
        with _create_widget_row(status, "This status means", f"status-{index}"):
            label, key = f"Meaning of status {index + 1}", f"status-{index}-{key_suffix}"
            status_mapping[status] = _render_selectbox(
                label, _STATUS_LABELS, key, placeholder="Choose", **_INLINE_WIDGET_OPTIONS
            )
    return _drop_blank_values(status_mapping)


def _render_destination_overrides(questions: LoaderQuestions, key_suffix: str) -> dict[str, str]:
    if not questions.destination_notes:
        return {}
    overrides = {}
    is_scrollable = len(questions.destination_notes) > MAX_DESTINATIONS_WITHOUT_SCROLLING
    container = st.container(height=260 if is_scrollable else "content", gap="xsmall", border=True)
    for index, (spelling, note) in enumerate(questions.destination_notes.items()):
        with container, _create_widget_row(spelling, note, f"place-{index}"):
            label, key = f"Meaning of place {index + 1}", f"place-{index}-{key_suffix}"
            overrides[spelling] = st.text_input(
                label, key=key, placeholder="Or type: town, country", **_INLINE_WIDGET_OPTIONS
            )
    return _drop_blank_values(overrides)


def _create_widget_row(title: str, caption: str, key: str) -> Any:
    """Return a container that shows `title` and `caption` as escaped HTML, since a widget label is Markdown."""
    container = st.container(horizontal=True, vertical_alignment="center", key=f"beside-{key}")
    container.html(html_rows.format_row(f"<b>{escape(title)}</b>", caption_html=escape(caption)))
    return container


def _render_selectbox(label: str, labels: dict[str, str], key: str, **widget_options: Any) -> str | None:
    return st.selectbox(
        label, labels, None, lambda value: labels.get(value, value), key=key, filter_mode="contains", **widget_options
    )


def _format_field_label(name: str) -> str:
    return name.replace("user_", "traveller_", 1).replace("_", " ").capitalize()


def _drop_blank_values(mapping: dict[str, Any]) -> dict[str, str]:
    return {name: value.strip() for name, value in mapping.items() if value and value.strip()}
