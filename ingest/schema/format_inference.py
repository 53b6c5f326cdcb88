"""Inference of a table's date order, decimal mark and rating scale from all its rows, before any row is stored."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from travelrec.data.dataset import infer_rating_scale
from travelrec.errors import Question, UnsettledError
from travelrec.ingest.parsing import numbers, statuses
from travelrec.ingest.parsing.costs import COST_FIELDS
from travelrec.ingest.parsing.date_order import DateOrderDetector
from travelrec.ingest.parsing.dates import DateOrder, join_date_parts
from travelrec.ingest.readers import limits
from travelrec.ingest.readers.sources import Source
from travelrec.ingest.schema.column_mapping import DATE_PART_FIELDS, ColumnMapping
from travelrec.ingest.schema.column_profile import NULL_MARKERS, NUMERIC_NULL_MARKERS
from travelrec.tables import DATE_COLUMNS
from travelrec.text import map_unique

DecimalOption = Literal["point", "comma"]
ALL_DATE_COLUMNS = (*DATE_COLUMNS, "booking_date")
COUNT_FIELDS = ("party_size", "adults", "children", "places_left")
PLACEHOLDER_DESTINATIONS = ("tbd", "tbc", "tba", "unknown")  # Treated as null in a destination column.
_NUMERIC_FIELDS = (*ALL_DATE_COLUMNS, *COST_FIELDS, *COUNT_FIELDS, "duration", "rating")
_DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class FormatOverrides:
    """Formats from the load's options or the store's state, which take precedence over inference."""

    dates: DateOrder | None
    decimal: DecimalOption | None
    statuses: Mapping[str, str]
    rating_scale: float | None


@dataclass
class ValueFormats:
    """The value formats of one table, with the notes and questions that inference produced."""

    dates: DateOrder = "month-first"
    decimal_mark: str | None = None
    rating_scale: float | None = None  # Ratings that specify their own scale are rescaled to `rating_scale`.
    notes: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)


def select_fields(
    chunk: pd.DataFrame, column_mapping: ColumnMapping, field_names: Iterable[str] | None = None
) -> pd.DataFrame:
    """Return the mapped columns of `chunk`, labelled by field, with null markers masked and date parts joined.

    `field_names` restricts the result. By default all mapped fields are selected.
    """
    column_indices = column_mapping.fields
    selected_fields = column_indices.keys() & (column_indices if field_names is None else field_names)
    columns = {}
    for name in sorted(selected_fields, key=column_indices.__getitem__):
        column = chunk[column_indices[name]]
        if name != "user_id" or column_mapping.is_user_id_email:
            column = _mask_values(column, NULL_MARKERS)
        if name in _NUMERIC_FIELDS or name == "destination":
            markers = NUMERIC_NULL_MARKERS if name in _NUMERIC_FIELDS else PLACEHOLDER_DESTINATIONS
            column = _mask_values(
                column, [variant for marker in markers for variant in (marker, marker.upper(), marker.title())]
            )
        columns[name] = column
    for name, part_fields in DATE_PART_FIELDS.items():
        if all(part_field in columns for part_field in part_fields):
            columns[name] = join_date_parts(*map(columns.pop, part_fields))
    return pd.DataFrame(columns, index=chunk.index)


def _mask_values(column: pd.Series, values: Iterable[str]) -> pd.Series:
    is_masked = column.isin(values)
    return column.mask(is_masked) if is_masked.any() else column  # `mask` copies the strings.


def parse_number_column(rows: pd.DataFrame, name: str) -> pd.Series:
    """Parse the column `name` of `rows` as floats. The result is all NaN if the column is absent."""
    return map_unique(rows[name], numbers.parse_number, "float") if name in rows else pd.Series(np.nan, rows.index)


def infer_formats(
    source: Source, chunks: Iterable[pd.DataFrame], column_mapping: ColumnMapping, overrides: FormatOverrides
) -> ValueFormats:
    """Infer the formats that `overrides` does not specify from `chunks`, which are all the rows of `source`.

    Ambiguous formats and unknown statuses are returned as questions. An oversized cell raises `BadInputError`.
    """
    date_detector, decimal_detector = DateOrderDetector(), numbers.DecimalMarkDetector()
    value_counts: dict[str, Counter[str]] = {"status": Counter(), "rating": Counter()}
    used_columns = [*column_mapping.fields.values(), *column_mapping.identity_columns]
    for chunk in chunks:
        limits.check_cell_lengths(source.name, source.header, chunk, used_columns)
        cells = select_fields(chunk, column_mapping, [*ALL_DATE_COLUMNS, *COST_FIELDS, "duration", *value_counts])
        if not overrides.dates and (date_columns := [cells[name] for name in DATE_COLUMNS if name in cells]):
            date_detector.add_columns(date_columns, parse_number_column(cells, "duration"))
        if not overrides.dates and "booking_date" in cells:
            date_detector.add_columns([cells["booking_date"]], pd.Series(np.nan, cells.index))
        if not overrides.decimal:
            for name in cells.columns.intersection(list(COST_FIELDS)):
                decimal_detector.add_cells(cells[name])
        for name in cells.columns.intersection(list(value_counts)):
            counts = cells[name].value_counts()
            value_counts[name].update(dict(zip(counts.index.tolist(), counts.tolist(), strict=True)))

    formats = ValueFormats()
    try:
        _set_date_order(formats, source.name, date_detector, overrides.dates)
    except UnsettledError as error:
        formats.questions += error.questions
    try:
        if overrides.decimal:
            formats.decimal_mark = _DECIMAL_MARKS[overrides.decimal]
        else:
            formats.decimal_mark = decimal_detector.infer_mark(source.name, source.has_typed_cells)
    except UnsettledError as error:
        formats.questions += error.questions
    status_mapping = statuses.build_status_mapping(column_mapping.kind, overrides.statuses)
    unknown_statuses = [
        status
        for status, _ in value_counts["status"].most_common()
        if not statuses.classify_status(status, status_mapping)
    ]
    if unknown_statuses:
        question = statuses.build_status_question(source.name, column_mapping.get_title("status"), unknown_statuses)
        formats.questions.append(question)
    _set_rating_scale(formats, value_counts["rating"], overrides.rating_scale)
    return formats


def _set_date_order(
    formats: ValueFormats, table_name: str, detector: DateOrderDetector, explicit_order: DateOrder | None
) -> None:
    formats.dates = explicit_order or detector.infer_order(table_name)
    if explicit_order or detector.is_order_dependent:
        note = f"dates are {formats.dates.removeprefix('swapped-')}"
        if formats.dates.startswith("swapped"):
            note += " (a spreadsheet had swapped day and month in some cells; they are swapped back)"
        formats.notes.append(note)


def _set_rating_scale(formats: ValueFormats, rating_counts: Counter[str], stored_scale: float | None) -> None:
    """Set `formats.rating_scale` to `stored_scale`, or infer it from `rating_counts` if that is None.

    The inferred scale is the larger of the most frequent explicit scale and the scale of the unitless ratings.
    """
    scale_counts: Counter[float] = Counter()
    unitless_ratings = []
    for text, count in rating_counts.items():
        if scale := numbers.parse_rating_scale(text):
            scale_counts[scale] += count
        elif (rating := numbers.parse_number(text)) is not None:
            unitless_ratings.append(np.full(count, rating))
    modal_scale = max(sorted(scale_counts), key=scale_counts.__getitem__, default=None)
    unitless_scale = infer_rating_scale(np.concatenate(unitless_ratings)) if unitless_ratings else None
    formats.rating_scale = stored_scale or max(filter(None, [modal_scale, unitless_scale]), default=None)
    if scale_counts.keys() - {formats.rating_scale}:
        formats.notes.append(f"ratings are rescaled to a maximum of {formats.rating_scale:g}")
