"""Upserts the rows of a feedback table (searches, quotes, wish lists and refusals) into their users."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from travelrec import tables
from travelrec.ingest.merge import entities
from travelrec.ingest.merge.upsert import Upserter
from travelrec.stores import feedback
from travelrec.stores.feedback import Entry

_ENTRY_COLUMNS = ["destination_id", "destination", "stated_country", "start_date", "status"]


def upsert_feedback(upserter: Upserter, blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> None:
    """Store the feedback in `blocks`, each of which has the valid rows and the rejected rows of a set of users."""
    loaded_user_ids = []
    for valid_rows, rejected_rows in blocks:
        _upsert_block(upserter, valid_rows)
        loaded_user_ids += [valid_rows["user_id"], rejected_rows["user_id"]]
    if upserter.replace and loaded_user_ids:
        _clear_absent_user_interest(upserter, pd.concat(loaded_user_ids))


def _upsert_block(upserter: Upserter, rows: pd.DataFrame) -> None:
    """Store `rows`, which are all of the load's rows for their users. An unknown user is created without bookings."""
    entries_by_user: dict[str, list[Entry]] = defaultdict(list)
    cells = tables.select_known_columns(rows, ["user_id", *_ENTRY_COLUMNS, "cancelled"])
    for user_id, destination_id, name, country, date, status, is_refusal in zip(
        *(tables.to_object_array(cells[column]) for column in cells.columns), strict=True
    ):
        entries_by_user[user_id].append(
            Entry(destination_id, name, country, date, status or feedback.IMPLICIT_INTEREST, bool(is_refusal))
        )

    stored_users = upserter.store.read_frame("users", entries_by_user)
    new_user_rows = rows[~tables.is_in(rows["user_id"], stored_users["user_id"])]
    new_users = entities.aggregate_entities("users", new_user_rows[entities.get_entity_columns("users", new_user_rows)])
    new_users = entities.reconcile_entities("users", stored_users[:0], new_users, is_entity_table=False, replace=False)
    users = tables.add_missing_columns(
        tables.concat_frames([stored_users, new_users.drop(columns=entities.CHANGE_FLAG_COLUMNS)]), ["feedback"]
    )

    report, new_cells = upserter.report, []
    for user_id, cell in zip(users["user_id"].tolist(), users["feedback"].tolist(), strict=True):
        old_entries = {entry.destination_id: entry for entry in feedback.parse_entries(cell)}
        retained_entries = [entry for entry in old_entries.values() if entry.is_refusal or not upserter.replace]
        merged_entries = feedback.merge_entries([*retained_entries, *entries_by_user[user_id]])
        loaded_ids = {entry.destination_id for entry in entries_by_user[user_id]}
        report.new += len(loaded_ids - old_entries.keys())
        report.updated += sum(old_entries.get(entry.destination_id, entry) != entry for entry in merged_entries)
        report.unchanged += sum(
            entry.destination_id in loaded_ids and old_entries.get(entry.destination_id) == entry
            for entry in merged_entries
        )
        report.removed += len(old_entries.keys() - {entry.destination_id for entry in merged_entries})
        new_cells.append(feedback.serialize_entries(merged_entries))
    updated_users = users.assign(feedback=tables.build_typed_column("feedback", new_cells, len(users)))
    if upserter.writer:
        upserter.writer.put_rows("users", updated_users[updated_users["feedback"] != users["feedback"]])


def _clear_absent_user_interest(upserter: Upserter, loaded_user_ids: pd.Series) -> None:
    """For `--replace`, remove the interest entries of users not in `loaded_user_ids`. Their refusals are retained."""
    absent_users = upserter.store.read_frame("users", columns=["feedback"]).dropna()
    absent_users = absent_users[~tables.is_in(absent_users["user_id"], loaded_user_ids)]
    entries = feedback.build_entry_table(absent_users)
    interest_entries, report = entries[~entries["is_refusal"]], upserter.report
    report.removed += len(interest_entries)
    retained_count = report.updated + report.unchanged
    upserter.check_replace_threshold("feedback entries", retained_count + report.removed, retained_count + report.new)
    if upserter.writer:
        users = upserter.store.read_records("users", absent_users["user_id"].take(interest_entries["user"].to_numpy()))
        for user in users:
            user["feedback"] = feedback.serialize_entries(
                entry for entry in feedback.parse_entries(user["feedback"]) if entry.is_refusal
            )
        upserter.writer.put_rows("users", users)
