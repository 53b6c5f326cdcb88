"""A file's first rows and inferred column mapping, for a user interface that edits the mapping."""

import dataclasses
from dataclasses import dataclass

import pandas as pd

from travelrec import tables
from travelrec.ingest.schema import headers
from travelrec.ingest.schema.column_mapping import ColumnMapping, list_known_fields

PREVIEW_ROW_COUNT = 8


@dataclass(frozen=True)
class Column:
    """One column of a `Preview`."""

    title: str
    field: str | None  # The field that a load would map the column to.
    choices: list[str]  # All fields that the column can be mapped to.


@dataclass(frozen=True)
class Preview:
    """The first rows of a file, with the inferred field of each column."""

    rows: pd.DataFrame  # Text cells. The column labels are indices into `columns`.
    columns: list[Column]
    fields: list[str] = dataclasses.field(default_factory=list_known_fields)  # All fields except metadata.

    @classmethod
    def from_column_mapping(cls, column_mapping: ColumnMapping, rows: pd.DataFrame) -> Preview:
        """Build the preview of `rows` under `column_mapping`, omitting untitled and reserved columns."""
        header = column_mapping.header
        fields_by_index = {index: name for name, index in column_mapping.fields.items()}
        indices = [index for index, title in enumerate(header) if title and not headers.is_reserved(title)]
        columns = [_build_column(header[index], fields_by_index.get(index)) for index in indices]
        return cls(rows[indices].head(PREVIEW_ROW_COUNT).set_axis(range(len(indices)), axis=1), columns)


def _build_column(title: str, field: str | None) -> Column:
    tokens = headers.tokenize_header(title)
    snake_case_title = "_".join(tokens)
    metadata_fields = tables.get_metadata_columns(
        f"{node_type}_{snake_case_title.removeprefix(f'{node_type}_')}" for node_type in tables.NODE_TYPES if tokens
    )
    return Column(title, field, list(dict.fromkeys([*list_known_fields(), *metadata_fields, *filter(None, [field])])))
