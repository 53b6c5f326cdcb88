"""The first pass of a load: opening the sources, and inferring each table's column mapping and value formats."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from travelrec.ingest.readers.dataframe import open_dataframe
from travelrec.ingest.readers.dispatch import open_file
from travelrec.ingest.readers.sources import Source
from travelrec.ingest.reporting.report import FileReport
from travelrec.ingest.schema import headers
from travelrec.ingest.schema.column_choices import ColumnChoices
from travelrec.ingest.schema.column_mapping import ColumnMapping, check_required_fields, infer_column_mapping
from travelrec.ingest.schema.format_inference import FormatOverrides, ValueFormats, infer_formats
from travelrec.ingest.schema.validation import validate_column_mapping
from travelrec.tables import Kind


@dataclass
class PreparedTable:
    """A source with its inferred schema, and the state that the load job accumulates for it."""

    source: Source
    column_mapping: ColumnMapping
    formats: ValueFormats
    iterate_chunks: Callable[[], Iterator[pd.DataFrame]]
    report: FileReport
    booking_columns: list[str] = field(default_factory=list)  # The columns of the table's parsed bookings.
    row_errors: list[pd.DataFrame] = field(default_factory=list)  # For the file of rejected rows, by row number.


def open_sources(
    inputs: Sequence[str | os.PathLike | pd.DataFrame],
    saved_choices: Mapping[str, ColumnChoices],
    mapping: Mapping[str, str],
    encoding: str | None,
) -> list[Source]:
    """Open each path or DataFrame in `inputs`, with the titles in `saved_choices` and `mapping` as header hints."""
    # The header selects the applicable saved mapping, so header detection uses the titles of all saved mappings.
    hints = {title: title for choices in saved_choices.values() for title in choices["mapping"].values()}
    return [
        open_dataframe(table)
        if isinstance(table, pd.DataFrame)
        else open_file(Path(table), hints | dict(mapping), encoding)
        for table in inputs
    ]


def get_first_chunk(source: Source, chunks: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the first of `chunks`, or an empty chunk with the columns of `source` if `chunks` is empty."""
    return chunks[0] if chunks else pd.DataFrame(columns=range(len(source.header)), dtype="str")


def build_column_mapping(
    source: Source, first_chunk: pd.DataFrame, kind: Kind, choices: ColumnChoices
) -> ColumnMapping:
    """Infer and validate the column mapping of `source` from `first_chunk` and the user's `choices`."""
    column_mapping = infer_column_mapping(
        source.name, source.header, first_chunk, kind, choices["mapping"], choices["identify"]
    )
    validate_column_mapping(column_mapping)
    check_required_fields(column_mapping)
    return column_mapping


def prepare_table(source: Source, kind: Kind, choices: ColumnChoices, overrides: FormatOverrides) -> PreparedTable:
    """Read `source` once to infer the column mapping and formats that `choices` and `overrides` do not specify."""
    chunks = source.iterate_chunks()
    leading_chunks = list(islice(chunks, 2))
    cached_chunks = leading_chunks if len(leading_chunks) < 2 else None  # A single-chunk table is read only once.

    def iterate_chunks() -> Iterator[pd.DataFrame]:
        return source.iterate_chunks() if cached_chunks is None else iter(cached_chunks)

    column_mapping = build_column_mapping(source, get_first_chunk(source, leading_chunks), kind, choices)
    formats = infer_formats(source, chain(leading_chunks, chunks), column_mapping, overrides)
    report = _build_file_report(source, column_mapping, formats)
    return PreparedTable(source, column_mapping, formats, iterate_chunks, report)


def _build_file_report(source: Source, column_mapping: ColumnMapping, formats: ValueFormats) -> FileReport:
    header = source.header
    mapped_columns = sorted((index, field_name) for field_name, index in column_mapping.fields.items())
    report = FileReport(
        source.name,
        columns=[(headers.format_title(header[index]), field_name) for index, field_name in mapped_columns],
        ignored=[header[index] for index in column_mapping.unused_columns if header[index]],
        notes=[note for note in (source.format_note, *formats.notes) if note],
        findings=column_mapping.notes,
    )
    if column_mapping.identity_columns:
        report.notes.append(
            "users identified by " + " + ".join(header[index] for index in column_mapping.identity_columns)
        )
    return report
