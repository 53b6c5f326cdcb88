"""Compares merged rows with the stored rows, and records the differences in the load report."""

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrow_tables import get_column
from travelrec.ingest.merge.booking_matching import get_value_columns
from travelrec.ingest.merge.histories import add_component_ids, get_merge_columns
from travelrec.ingest.reporting.report import (
    MAX_EXAMPLES,
    MAX_REPORTED_ITEMS,
    REMOVED_LABEL,
    REUSED_ID_LABEL,
    Example,
    Report,
)
from travelrec.stores.base import Store
from travelrec.tables import KEY_COLUMNS, TRIP_COMPONENTS
from travelrec.text import map_unique, slugify


def report_history_changes(stored_bookings: pd.DataFrame, history: pd.DataFrame, report: Report) -> pd.Series:
    """Record in `report` how `history` differs from `stored_bookings`, and return the affected user ids."""
    merge_columns = get_merge_columns(history)
    stored_indices, is_in_file = merge_columns["stored_row"], merge_columns["is_in_file"].notna()
    is_new = stored_indices.isna()
    edited_bookings = history[merge_columns["is_edited"].notna() & ~is_new]
    updated_bookings = edited_bookings[
        report_booking_changes(
            stored_bookings.take(stored_indices[edited_bookings.index].to_numpy(int)), edited_bookings, report
        )
    ]
    is_retained = np.zeros(len(stored_bookings), bool)
    is_retained[stored_indices.dropna().astype(int)] = True
    removed_bookings = stored_bookings[~is_retained]

    report.new += int(is_new.sum())
    report.updated += len(updated_bookings)
    report.unchanged += int((is_in_file & ~is_new).sum()) - len(updated_bookings)
    report.removed += len(removed_bookings)
    _record_bookings(REMOVED_LABEL, removed_bookings, report)
    _record_bookings(REUSED_ID_LABEL, _select_bookings_with_reused_id(history[is_new], history[~is_in_file]), report)
    return pd.concat(
        [history["user_id"][is_new], updated_bookings["user_id"], removed_bookings["user_id"]]
    ).drop_duplicates()


def report_booking_changes(old_bookings: pd.DataFrame, new_bookings: pd.DataFrame, report: Report) -> np.ndarray:
    """Record in `report` each value of `old_bookings` that `new_bookings` change or drop. Return a changed-row mask."""
    if old_bookings.empty:
        return np.zeros(0, bool)
    columns = dict.fromkeys([*old_bookings.columns, *new_bookings.columns])
    old_rows, new_rows = (
        add_component_ids(tables.reindex_columns(rows, columns)).reset_index(drop=True)
        for rows in (old_bookings, new_bookings)
    )
    for rows in (
        old_rows,
        new_rows,
    ):  # Compare the effective currency of the transport cost, whichever column holds it.
        rows["transport_currency"] = _get_transport_currency(rows)
    is_row_changed = np.zeros(len(old_rows), bool)
    for column in get_value_columns(old_rows):
        if column != "trip_id":
            is_changed = _is_different(old_rows[column], new_rows[column])
            is_row_changed |= is_changed
            if column not in ("cancelled", "interest"):  # The report shows `status` instead of these flags.
                _record_value_changes(column, old_rows[is_changed], new_rows[is_changed], "bookings", report)
    return is_row_changed


def report_entity_changes(table: str, old_rows: pd.DataFrame, new_rows: pd.DataFrame, report: Report) -> None:
    """Record in `report` each value of the `old_rows` of `table` that `new_rows` change or drop."""
    for column in get_value_columns(old_rows):
        is_changed = _is_different(old_rows[column], new_rows[column])
        _record_value_changes(column, old_rows[is_changed], new_rows[is_changed], table, report)


def flag_inconsistent_ages(history: pd.DataFrame, report: Report) -> None:
    """Record in `report` each user with a derived id whose `user_age` values in `history` are inconsistent.

    Ages are consistent if either the ages or the birth years implied by `start_date` differ by at most 1.
    """
    if not {"user_age", "typed_user"} <= set(history.columns):
        return
    rows = tables.select_known_columns(history[history["typed_user"].notna()], ["user_id", "user_age", "start_date"])
    ages = pd.Series(tables.parse_numbers(get_column(rows, "user_age")), rows.index)
    birth_years = rows["start_date"].str.slice(0, 4).astype(float) - ages
    user_groups = pd.DataFrame({"age": ages, "birth_year": birth_years}).groupby(rows["user_id"])
    ranges = user_groups.max() - user_groups.min()
    inconsistent_ids = ranges.index[(ranges["age"] > 1) & ~(ranges["birth_year"] <= 1)]
    is_flagged = (
        rows["user_id"].isin(inconsistent_ids[: MAX_REPORTED_ITEMS - len(report.inconsistent_ages)]) & ages.notna()
    )
    for user_id, user_ages in ages[is_flagged].groupby(rows["user_id"][is_flagged]):
        report.inconsistent_ages[user_id] = ", ".join(f"{age:g}" for age in sorted(set(user_ages)))


def flag_reversed_names(rows: pd.DataFrame, store: Store, report: Report) -> None:
    """Record in `report` each name such as `Varga, Tilda` in `rows`, if `rows` or `store` also has `Tilda Varga`."""
    if "typed_user" not in rows or not rows["typed_user"].str.contains(",", regex=False).any():
        return
    users = rows[["user_id", "typed_user"]].dropna().drop_duplicates("user_id")
    surname_first_users = users[users["typed_user"].str.count(",") == 1]
    reversed_slugs = map_unique(
        surname_first_users["typed_user"], lambda name: slugify(" ".join(reversed(name.split(","))))
    )
    stored_users = store.read_users_by_name(reversed_slugs, ["user_name"]).set_axis(users.columns, axis=1)
    users_by_slug = {
        slugify(name): (user_id, name)
        for user_id, name in tables.concat_frames([stored_users, users]).itertuples(index=False)
    }
    for (user_id, name), slug in zip(surname_first_users.itertuples(index=False), reversed_slugs, strict=True):
        if slug in users_by_slug and len(report.name_pairs) < MAX_REPORTED_ITEMS:
            other_id, other_name = users_by_slug[slug]
            if other_id != user_id:
                report.name_pairs[f"{user_id} {other_id}"] = [name, other_name]


def _is_different(old_values: pd.Series, new_values: pd.Series) -> np.ndarray:
    """Return whether each value of `old_values` differs from that of `new_values`. Null equals null."""
    return ((old_values != new_values) & (old_values.notna() | new_values.notna())).to_numpy()


def _get_transport_currency(rows: pd.DataFrame) -> pd.Series:
    pricing = tables.select_known_columns(rows, tables.PRICING_COLUMNS)
    return pricing["transport_currency"].fillna(pricing["currency"]).where(pricing["transport_cost"].notna())


def _select_bookings_with_reused_id(new_rows: pd.DataFrame, unmatched_bookings: pd.DataFrame) -> pd.DataFrame:
    """Return the stored `unmatched_bookings` whose user id and booking id also occur in `new_rows`."""
    if "booking_id" not in new_rows or unmatched_bookings.empty:
        return unmatched_bookings[:0]
    key_columns = ["user_id", "booking_id"]
    return unmatched_bookings.merge(new_rows[key_columns].dropna().drop_duplicates(), on=key_columns)


def _record_bookings(label: str, rows: pd.DataFrame, report: Report) -> None:
    if len(rows):
        examples = [_build_example(row, "bookings") for _, row in add_component_ids(rows.head(MAX_EXAMPLES)).iterrows()]
        report.record_changes(label, len(rows), examples)


def _record_value_changes(
    column: str, old_rows: pd.DataFrame, new_rows: pd.DataFrame, table: str, report: Report
) -> None:
    is_component_id = table == "bookings" and column.removesuffix("_id") in TRIP_COMPONENTS
    field = column.removesuffix("_id") if is_component_id else column
    subject = field if table == "bookings" else f"{table}' {field}"
    has_old, has_new = old_rows[column].notna(), new_rows[column].notna()
    for change_type, mask in (("changed", has_old & has_new), ("dropped", has_old & ~has_new)):
        if mask.any():
            pairs = zip(old_rows[mask].head(MAX_EXAMPLES).iterrows(), new_rows[column][mask], strict=False)
            examples = [
                _build_example(row, table, _format_value(row[column]), _format_value(new_value))
                for (_, row), new_value in pairs
            ]
            report.record_changes(f"{subject} {change_type}", int(mask.sum()), examples)


def _build_example(row: pd.Series, table: str, old_value: str = "", new_value: str = "") -> Example:
    key_columns = ["booking_id", "destination_id", "start_date"] if table == "bookings" else [KEY_COLUMNS[table]]
    keys = [_format_value(row.get(column)) for column in key_columns if column != "user_id"]
    return Example(_format_value(row.get("user_id")), " ".join(filter(None, keys)), old_value, new_value)


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value)
