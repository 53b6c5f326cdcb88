"""Cross-column validation of an inferred column mapping.

If the values determine a different field, a check reassigns the column and adds a note. If the values only
contradict the mapping, the check adds a question.
"""

from travelrec.ingest.schema import cost_checks, dependency_checks, location_checks, trip_checks, unused_column_checks
from travelrec.ingest.schema.column_mapping import ColumnMapping


def validate_column_mapping(column_mapping: ColumnMapping) -> None:
    """Run the checks for the table's kind on `column_mapping`, in place. Later checks depend on earlier checks."""
    if column_mapping.kind in ("bookings", "catalog"):
        cost_checks.reassign_amount_columns(column_mapping)
        cost_checks.unmap_redundant_stay_cost_columns(column_mapping)
        trip_checks.unmap_redundant_party_size_columns(column_mapping)
        trip_checks.correct_reversed_dates(column_mapping)
        location_checks.detect_country_column(column_mapping)
    if column_mapping.kind == "bookings":
        unused_column_checks.detect_status_column(column_mapping)
        dependency_checks.check_user_names(column_mapping)
        dependency_checks.check_node_metadata(column_mapping)
        location_checks.check_destination_countries(column_mapping)
        location_checks.check_for_home_column(column_mapping)
    unused_column_checks.report_unused_columns(column_mapping)
