"""Grouping of a table's sample rows by mapped fields, for the cross-column checks."""

import pandas as pd

from travelrec import tables
from travelrec.ingest.schema.column_mapping import ColumnMapping

MAX_CHECKED_GROUPS = 200  # The destinations or users that one check examines.


def get_sample(column_mapping: ColumnMapping, *field_names: str) -> pd.DataFrame:
    """Return the sample cells of the `field_names` that are mapped in `column_mapping`."""
    return pd.DataFrame(
        {name: column_mapping.get_profile(name).cells for name in field_names if name in column_mapping.fields}
    )


def compute_group_ids(column_mapping: ColumnMapping, *field_names: str) -> pd.Series | None:
    """Return an id per sample row, equal for rows with equal values of `field_names`.

    Rows in which all these fields are null are omitted. Returns None if no row remains.
    """
    rows = get_sample(column_mapping, *field_names).dropna(how="all")
    return pd.Series(tables.assign_group_ids(rows), rows.index) if len(rows) else None


def compute_user_groups(column_mapping: ColumnMapping) -> pd.Series | None:
    """Return group ids by user id, or by name if `column_mapping` has no `user_id`."""
    field_names = ["user_id"] if "user_id" in column_mapping.fields else ["user_name", "first_name", "last_name"]
    return compute_group_ids(column_mapping, *field_names)


def compute_destination_groups(column_mapping: ColumnMapping, *extra_fields: str) -> pd.Series | None:
    """Return group ids by destination and `extra_fields`."""
    return compute_group_ids(
        column_mapping, "destination_id", "destination", "country", "destination_state", *extra_fields
    )


def has_variation_within_groups(group_ids: pd.Series | None, values: pd.Series) -> bool:
    """Return whether `values` vary within more than half of the multi-row groups in `group_ids`."""
    if group_ids is None:
        return False
    group_stats = values.dropna().groupby(group_ids).agg(["size", "nunique"]).query("size > 1")
    return bool((group_stats["nunique"] > 1).mean() > 0.5)
