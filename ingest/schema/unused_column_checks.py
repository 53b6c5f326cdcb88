"""Checks on the columns that no header pattern mapped."""

from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.column_profile import MAJORITY_FRACTION
from travelrec.ingest.schema.headers import canonicalize_header, format_map_option

_POLICY_TOKENS = {"policy", "type", "deposit", "terms"}
_COST_TOKENS = {"cost", "total", "earnings", "paid", "revenue", "fee", "spend", "value", "payment"}


def detect_status_column(column_mapping: ColumnMapping) -> None:
    """Map the first unused column that contains cancellations to `status`, unless its title denotes a policy."""
    if column_mapping.is_assignable("status") and "cancelled" not in column_mapping.fields:
        for index in column_mapping.unused_columns:
            is_policy = not _POLICY_TOKENS.isdisjoint(canonicalize_header(column_mapping.header[index]))
            if not is_policy and column_mapping.profiles[index].has_cancellations():
                column_mapping.reassign_column(index, "status", "it contains cancellations")
                return


def report_unused_columns(column_mapping: ColumnMapping) -> None:
    """Add a note to `column_mapping` for each unused column of dates, cancellations, costs or countries."""
    fields = column_mapping.fields
    for index in column_mapping.unused_columns:
        title, profile = column_mapping.header[index], column_mapping.profiles[index]
        tokens = set(canonicalize_header(title))
        if title in column_mapping.reassignments.values() or any(repr(title) in note for note in column_mapping.notes):
            continue
        if profile.has_dates():
            content_type, suggested_field = "dates", "end_date" if "start_date" in fields else "start_date"
        elif profile.has_cancellations() or ("cancelled" in tokens and profile.top_value_counts):
            content_type, suggested_field = "cancellations", "status" if profile.has_statuses() else "cancelled"
        elif profile.has_amounts() or (
            tokens & _COST_TOKENS and profile.compute_valid_fraction("cost", is_tentative=True) >= MAJORITY_FRACTION
        ):
            content_type, suggested_field = "costs", "accommodation_cost"
        elif profile.has_countries():
            content_type, suggested_field = "countries", "user_country" if "country" in fields else "country"
        else:
            continue
        note = f"{title!r} contains {content_type}, and is not used."
        column_mapping.notes.append(note)
        column_mapping.remedies[note] = f"To use it: {format_map_option(suggested_field, title)}"
