"""Applies the consent statements of a load to users.

The latest statement takes precedence, and an empty cell is read as "no".
"""

from datetime import date

import numpy as np
import pandas as pd

from travelrec import consent, tables
from travelrec.ingest.merge.histories import get_merge_columns

_DATE_LENGTH = len("2027-01-04")


def apply_table_consent(users: pd.DataFrame, table: pd.DataFrame, replace: bool) -> pd.DataFrame:
    """Return `users`, from `entities.reconcile_entities`, with the consent statements in the users `table`.

    With `replace`, consent that was granted in a column that `table` lacks is cleared.
    """
    table_columns = consent.find_consent_value_columns(table.columns)
    for column in consent.find_consent_value_columns([*table_columns, *(users.columns if replace else ())]):
        old_values, old_dates = _get_statements(users, column)
        is_permitted = consent.find_permitting_values(column, old_values)
        if column not in table_columns:
            users = _set_statements(users, column, old_values.mask(is_permitted), old_dates)
            continue
        rows = table.assign(
            is_refusal=~consent.find_permitting_values(column, table[column]), has_value=table[column].notna()
        )
        rows = rows.sort_values(["file", "is_refusal", "has_value"]).drop_duplicates("user_id", keep="last")
        rows = rows.take(tables.find_indices(users["user_id"], rows["user_id"])).set_axis(users.index)
        is_duplicate = np.where(
            rows["is_refusal"], ~is_permitted & (old_dates.str.len() > _DATE_LENGTH), is_permitted & old_dates.notna()
        ).astype(bool)
        new_dates = np.where(rows["is_refusal"], consent.create_timestamp(), consent.UNKNOWN_DATE)
        users = _set_statements(users, column, rows[column], old_dates.where(is_duplicate, new_dates))
    return users


def apply_booking_consent(
    users: pd.DataFrame, stored_bookings: pd.DataFrame, history: pd.DataFrame, file_columns: list[list[str]]
) -> pd.DataFrame:
    """Return `users`, from `entities.reconcile_entities`, with the consent in new or edited rows of `history`.

    `stored_bookings` predate the merge, and `file_columns` are the booking columns of each file.
    A statement is dated by its row's `booking_date`, or else its `start_date`. A cell that is edited to a refusal
    always applies and gets the current timestamp, so that an older version of the file cannot restore the consent.
    """
    for column in consent.find_consent_value_columns(name for columns in file_columns for name in columns):
        old_values, old_dates = _get_statements(users, column)
        rows = tables.reindex_columns(history, ["user_id", "booking_date", "start_date", column]).assign(
            **get_merge_columns(history)
        )
        user_indices = tables.find_indices(rows["user_id"], users["user_id"])
        is_new = rows["stored_row"].isna()
        stored_cells = tables.reindex_columns(stored_bookings, [column])[column].array
        stored_indices = rows["stored_row"].fillna(-1).to_numpy(int)
        previous_cells = pd.Series(stored_cells.take(stored_indices, allow_fill=True), rows.index)
        is_cell_edited = ~is_new & (rows[column].fillna("") != previous_cells.fillna(""))
        is_permitted = pd.Series(consent.find_permitting_values(column, old_values), users.index)
        has_undated_consent = (old_dates.isna() & is_permitted).to_numpy()
        is_statement = rows["is_in_file"].notna() & (is_new | is_cell_edited | has_undated_consent[user_indices])
        if not all(column in columns for columns in file_columns):  # A null may come from a file without the column.
            is_statement &= rows[column].notna() | is_cell_edited

        today = date.today().isoformat()
        row_dates = rows["booking_date"].fillna(rows["start_date"]).fillna(today)
        is_refusal = ~consent.find_permitting_values(column, rows[column])
        # The `start_date` of a stored booking does not prove that its consent is newer than a timestamped refusal.
        has_timestamp = (old_dates.str.len() > _DATE_LENGTH).to_numpy()
        is_statement &= is_refusal | is_new | rows["booking_date"].notna() | ~has_timestamp[user_indices]
        rows = rows.assign(
            user_index=user_indices,
            is_refusal=is_refusal,
            is_forced=is_cell_edited & is_refusal,
            statement_date=row_dates.mask(row_dates > today, today),
        )
        rows = rows[is_statement].sort_values(["is_forced", "statement_date", "is_refusal"])
        rows = rows.drop_duplicates("user_index", keep="last")
        rows = rows.set_axis(users.index[rows["user_index"]])

        row_dates, current_dates = rows["statement_date"].str.slice(0, _DATE_LENGTH), old_dates[rows.index].fillna("")
        is_newer = row_dates >= current_dates.where(~rows["is_refusal"], current_dates.str.slice(0, _DATE_LENGTH))
        updated_index = rows.index[is_newer | rows["is_forced"]]
        new_values, new_dates = old_values.copy(), old_dates.copy()
        new_values[updated_index] = rows[column][updated_index]
        new_dates[updated_index] = row_dates.where(row_dates > current_dates, current_dates)[updated_index]
        new_dates[rows.index[rows["is_forced"] & is_permitted[rows.index]]] = consent.create_timestamp()
        users = _set_statements(users, column, new_values, new_dates)
    return users


def _get_statements(users: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series]:
    """Return the values and the dates of the consent `column` of `users`."""
    date_column = consent.get_date_column(column)
    statements = tables.reindex_columns(users, [column, date_column])
    return statements[column], statements[date_column]


def _set_statements(users: pd.DataFrame, column: str, values: pd.Series, dates: pd.Series) -> pd.DataFrame:
    """Return `users` with `values` and `dates` for the consent `column`, and with `is_changed` updated."""
    old_values, old_dates = _get_statements(users, column)
    is_changed = (values.fillna("") != old_values.fillna("")) | (dates.fillna("") != old_dates.fillna(""))
    return users.assign(
        **{column: values, consent.get_date_column(column): dates}, is_changed=users["is_changed"] | is_changed
    )
