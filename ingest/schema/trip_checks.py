"""Checks on the party size and date columns of a column mapping."""

from travelrec import tables
from travelrec.ingest.parsing.dates import DateColumn
from travelrec.ingest.schema.column_mapping import ColumnMapping


def unmap_redundant_party_size_columns(column_mapping: ColumnMapping) -> None:
    """Unmap inferred `adults` and `children` columns, unless the party size must be computed from them."""
    if not column_mapping.is_assignable("party_size") or "adults" not in column_mapping.fields:
        for name in filter(column_mapping.is_inferred, ["adults", "children"]):
            del column_mapping.fields[name]


def correct_reversed_dates(column_mapping: ColumnMapping) -> None:
    """Remap an end date titled Departure whose values precede the start dates.

    Departure is the end of a hotel stay but the start of a journey. If the start date is titled Arrival, the two
    columns are swapped. Otherwise the Departure column is unmapped.
    """
    if not (column_mapping.is_inferred("end_date") and "departure" in column_mapping.get_tokens("end_date")):
        return
    if not column_mapping.is_inferred("start_date"):
        return
    start_column, end_column = (DateColumn(column_mapping.get_profile(name).cells) for name in tables.DATE_COLUMNS)
    date_pairs = [
        (start_column.parse_dates(order), end_column.parse_dates(order)) for order in ("day-first", "month-first")
    ]
    reversed_counts = [(start_dates > end_dates).sum() for start_dates, end_dates in date_pairs]
    ordered_counts = [(start_dates < end_dates).sum() for start_dates, end_dates in date_pairs]
    if max(reversed_counts) > max(ordered_counts) and min(reversed_counts) > 0:
        start_index, end_index = column_mapping.fields["start_date"], column_mapping.fields["end_date"]
        start_title = column_mapping.get_title("start_date")
        is_arrival = "arrival" in column_mapping.get_tokens("start_date")
        column_mapping.reassign_column(
            end_index, "start_date" if is_arrival else None, f"its dates precede {start_title!r}"
        )
        if is_arrival:
            column_mapping.fields["end_date"], column_mapping.reassignments["end_date"] = start_index, start_title
