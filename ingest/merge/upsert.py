"""Merges parsed rows with the stored rows, and writes only the rows that changed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.errors import Question, UnsettledError
from travelrec.ingest.merge import conflicts, consent_updates, departures, entities, histories
from travelrec.ingest.merge.entities import CHANGE_FLAG_COLUMNS, aggregate_entities, get_entity_columns
from travelrec.ingest.reporting import diff, rejections
from travelrec.ingest.reporting.report import Report
from travelrec.stores.base import PAGE_SIZE, Store
from travelrec.stores.user_search import find_retained_users
from travelrec.stores.writer import Writer
from travelrec.tables import KEY_COLUMNS, Kind

COMPONENT_TABLES = [f"{component}s" for component in tables.TRIP_COMPONENTS]
MIN_REMAINING_FRACTION = 0.5  # `--replace` requires confirmation if a smaller fraction of the rows would remain.

UserUpdate = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass
class Upserter:
    """Upserts the rows of one load into `store` through `writer`, and records the changes in `report`."""

    store: Store
    writer: Writer | None  # None in a dry run.
    report: Report
    replace: bool = False
    is_confirmed: bool = False
    _entity_rows: dict[str, pd.DataFrame] = field(default_factory=dict)  # From `collect_entity_rows`, keyed by table.

    def upsert_bookings(
        self,
        blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]],
        file_columns: list[list[str]],
        rows_without_user: pd.DataFrame,
    ) -> None:
        """Store the bookings in `blocks`, each of which has the valid rows and the rejected rows of a set of users.

        `file_columns` are the booking columns of each file. `rows_without_user` were rejected for having no user.
        """
        old_count = self.store.get_row_counts()["bookings"]
        booked_users = (
            self.store.read_frame("users", columns=["bookings"]).query("bookings > 0") if self.replace else None
        )
        loaded_ids = []
        for valid_rows, rejected_rows in blocks:
            loaded_ids.append(pd.concat([valid_rows["user_id"], rejected_rows["user_id"]]).drop_duplicates())
            self._upsert_histories(
                loaded_ids[-1], valid_rows, tables.concat_frames([rejected_rows, rows_without_user]), file_columns
            )
        if booked_users is not None and loaded_ids:
            absent_ids = booked_users["user_id"][~tables.is_in(booked_users["user_id"], pd.concat(loaded_ids))]
            empty_rows = tables.select_known_columns(rows_without_user[:0], ["user_id", "trip_id", "file"])
            for start in range(0, len(absent_ids), PAGE_SIZE):
                page = absent_ids.iloc[start : start + PAGE_SIZE]
                self._upsert_histories(page, empty_rows, rows_without_user, file_columns)
            self.check_replace_threshold("bookings", old_count, old_count + self.report.new - self.report.removed)
        self.put_collected_entities()

    def upsert_users(self, blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> None:
        """Store the users table in `blocks`, each of which has valid rows and rejected rows."""
        listed_rows, loaded_ids = self._read_listed_rows("users"), []
        for valid_rows, rejected_rows in blocks:
            valid_ids = self._upsert_listed_rows("users", valid_rows, get_entity_columns("users", valid_rows))
            loaded_ids += [valid_ids, rejected_rows["user_id"]]
        if loaded_ids:
            self._unlist_absent_rows("users", listed_rows, pd.concat(loaded_ids))

    def upsert_destinations_or_catalog(
        self, kind: Kind, valid_rows: pd.DataFrame, rejected_rows: pd.DataFrame, file_fields: list[set[str]]
    ) -> None:
        """Store the `valid_rows` of a destinations table or a catalog. `file_fields` are the fields of each file."""
        table = "destinations" if kind == "destinations" else "trips"
        listed_rows, columns = self._read_listed_rows(table), get_entity_columns(table, valid_rows)
        if kind == "destinations":
            self._check_destination_conflicts(valid_rows)
        else:
            departure_rows = departures.extract_departures(valid_rows)
            self.collect_entity_rows(valid_rows)
            self.put_collected_entities()
            # A trip stores one complete offer, because the cost of one offer is not valid for the dates of another.
            columns += list(valid_rows.columns.intersection([*tables.PRICING_COLUMNS, *tables.DATE_COLUMNS]))
            valid_rows = (
                _sort_rows_by_recency(valid_rows, columns).drop_duplicates("trip_id", keep="last").assign(file=0)
            )
        valid_ids = self._upsert_listed_rows(table, valid_rows, columns)
        self._unlist_absent_rows(table, listed_rows, pd.concat([valid_ids, rejected_rows[KEY_COLUMNS[table]]]))
        if kind == "catalog":
            self._upsert_departures(departure_rows, rejected_rows["trip_id"], file_fields)

    def _upsert_departures(
        self, incoming_departures: pd.DataFrame, protected_trip_ids: pd.Series, file_fields: list[set[str]]
    ) -> None:
        """Store `incoming_departures`, and replace the report's trip counts with departure counts.

        `--replace` removes no departure of the `protected_trip_ids`.
        """
        stored_departures = tables.add_missing_columns(self.store.read_frame("departures"), ["trip_id"])
        merged_departures = departures.merge_departures(
            stored_departures, incoming_departures, file_fields, self.replace
        )
        is_removed = ~tables.is_in(stored_departures["departure_id"], merged_departures["departure_id"]) & self.replace
        is_removed &= ~tables.is_in(stored_departures["trip_id"], protected_trip_ids)
        removed_count, added_count = int(is_removed.sum()), int((~merged_departures["is_stored"]).sum())
        self.check_replace_threshold(
            "departures", len(stored_departures), len(stored_departures) - removed_count + added_count
        )
        self.report.new = self.report.updated = self.report.unchanged = 0
        self._count_changes(merged_departures)
        self.report.removed = removed_count
        if self.writer:
            self.writer.put_rows(
                "departures", merged_departures[merged_departures["is_changed"]].drop(columns=CHANGE_FLAG_COLUMNS)
            )
            self.writer.remove_rows("departures", stored_departures["departure_id"][is_removed].tolist())

    def collect_entity_rows(self, rows: pd.DataFrame, entity_tables: Iterable[str] = COMPONENT_TABLES) -> None:
        """Buffer the distinct values that `rows` have for `entity_tables`, each with its latest `start_date`."""
        for table in (table for table in entity_tables if KEY_COLUMNS[table] in rows):
            columns = [*get_entity_columns(table, rows), "file"]
            date_columns = ["start_date"] if "start_date" in rows and tables.get_metadata_columns(columns) else []
            collected_rows = rows[columns + date_columns]
            if table in self._entity_rows:
                collected_rows = tables.concat_frames([self._entity_rows[table], collected_rows])
            if date_columns:
                collected_rows = collected_rows.sort_values(date_columns, na_position="first")
            value_columns = collected_rows.columns.difference(["start_date"])
            self._entity_rows[table] = collected_rows.drop_duplicates(value_columns, keep="last")

    def put_collected_entities(self) -> None:
        """Store the entities that `collect_entity_rows` has buffered, and clear the buffer."""
        if "destinations" in self._entity_rows:
            self._check_destination_conflicts(self._entity_rows["destinations"])
        for table, rows in self._entity_rows.items():
            aggregated_rows = aggregate_entities(table, _sort_rows_by_recency(rows, get_entity_columns(table, rows)))
            self._put_entities(table, aggregated_rows, is_entity_table=False)
        self._entity_rows.clear()

    def put_spellings(self, spellings: dict[str, str]) -> None:
        """Store `spellings`, keyed by destination id.

        `spellings` are not written if the load has no other change, so that the load does not make the model stale.
        """
        if self.writer and self.writer.has_changes and len(spellings):
            stored_destinations = self.store.read_records("destinations", spellings)
            self.writer.put_rows(
                "destinations", [row | {"spellings": spellings[row["destination_id"]]} for row in stored_destinations]
            )

    def put_histories(
        self,
        stored_users: pd.DataFrame,
        history: pd.DataFrame,
        input_rows: pd.DataFrame,
        changed_user_ids: pd.Series,
        apply_consent: UserUpdate | None = None,
    ) -> None:
        """Store each user in `history` who differs from `stored_users` or is in `changed_user_ids`.

        Each user is stored with their bookings. User names are taken from `input_rows`.
        """
        users = aggregate_entities("users", history[get_entity_columns("users", history)])
        if "user_name" in input_rows:
            names = aggregate_entities("users", input_rows[["user_id", "user_name"]]).set_index("user_id")["user_name"]
            users["user_name"] = names.reindex(users["user_id"]).array
        if self.replace:  # A user whose rows were all rejected retains the stored values.
            is_protected = ~tables.is_in(users["user_id"], input_rows["user_id"])
            protected_users = stored_users[tables.is_in(stored_users["user_id"], users["user_id"][is_protected])]
            users = tables.concat_frames(
                [users[~is_protected], protected_users[get_entity_columns("users", protected_users)]]
            )
        users = self._merge_entities("users", stored_users, users, is_entity_table=False, apply_consent=apply_consent)
        users = users[users["is_changed"] | tables.is_in(users["user_id"], changed_user_ids)]
        bookings = history[tables.is_in(history["user_id"], users["user_id"])]

        trip_ids = bookings["trip_id"].drop_duplicates()
        trips = pd.DataFrame({"trip_id": trip_ids, **tables.split_trip_ids(trip_ids), "file": 0})
        self.collect_entity_rows(trips, ["trips"])
        if self.writer:
            self.writer.put_users(
                users.drop(columns=CHANGE_FLAG_COLUMNS), bookings.drop(columns=histories.MERGE_COLUMNS, errors="ignore")
            )

    def drop_histories(self, users: pd.DataFrame) -> None:
        """Remove all bookings of `users`, and each user who is not listed and has no feedback or withdrawn consent."""
        if self.writer and len(users):
            is_retained = find_retained_users(users)
            self.writer.put_users(users[is_retained], self.store.read_frame("bookings", []))
            self.writer.remove_users(users["user_id"][~is_retained].tolist())

    def _upsert_histories(
        self, user_ids: pd.Series, valid_rows: pd.DataFrame, rejected_rows: pd.DataFrame, file_columns: list[list[str]]
    ) -> None:
        """Merge `valid_rows`, one file at a time, into the stored histories of `user_ids`, and store the result."""
        stored_users = self.store.read_frame("users", user_ids.tolist())
        stored_bookings = self.store.read_frame("bookings", stored_users["user_id"].tolist())
        stored_bookings = tables.select_known_columns(
            stored_bookings, dict.fromkeys([*stored_bookings.columns.drop("position", errors="ignore"), "trip_id"])
        )
        stored_bookings["stored_row"] = np.arange(len(stored_bookings), dtype=float)

        history = stored_bookings[:0] if self.replace else stored_bookings
        for file_index, file_rows in valid_rows.groupby("file"):
            incoming_bookings, merged_count = histories.merge_cancellations(
                file_rows[file_columns[cast(int, file_index)]]
            )
            self.report.merged_cancellation_count += merged_count
            history = histories.merge_bookings(history, incoming_bookings)
        if self.replace:
            history = _build_replacement_history(stored_bookings, history, rejected_rows)
        elif not self.is_confirmed:
            conflicts.check_user_id_conflicts(_select_unmatched_users(stored_users, history), valid_rows)
        history = histories.sort_bookings(history)

        changed_user_ids = diff.report_history_changes(stored_bookings, history, self.report)
        diff.flag_inconsistent_ages(history, self.report)
        diff.flag_reversed_names(valid_rows, self.store, self.report)
        self.report.cancelled += int(valid_rows["cancelled"].count()) if "cancelled" in valid_rows else 0
        self.collect_entity_rows(valid_rows)
        apply_consent = partial(
            consent_updates.apply_booking_consent,
            stored_bookings=stored_bookings,
            history=history,
            file_columns=file_columns,
        )
        self.put_histories(stored_users, history, valid_rows, changed_user_ids, apply_consent)
        booked_users = stored_users[tables.is_in(stored_users["user_id"], stored_bookings["user_id"])]
        self.drop_histories(booked_users[~tables.is_in(booked_users["user_id"], history["user_id"])])

    def _check_destination_conflicts(self, rows: pd.DataFrame) -> None:
        """Raise `UnsettledError` if a destination id in `rows` has a conflict, unless the load is confirmed."""
        if self.is_confirmed:
            return
        stored_destinations = self.store.read_frame("destinations", rows["destination_id"].dropna().unique().tolist())
        is_bookings_load = self.report.kind == "bookings"
        if self.replace and is_bookings_load:  # All bookings are replaced, so only listed destinations can conflict.
            stored_destinations = stored_destinations[
                tables.select_known_columns(stored_destinations, ["listed"])["listed"].notna()
            ]
        conflicts.check_destination_id_conflicts(stored_destinations, rows, compare_names=is_bookings_load)

    def _upsert_listed_rows(self, table: str, rows: pd.DataFrame, columns: list[str]) -> pd.Series:
        """Store the `columns` of `rows` as listed entities of `table`, and return their ids."""
        apply_consent = (
            partial(consent_updates.apply_table_consent, table=rows, replace=self.replace) if table == "users" else None
        )
        aggregated_rows = aggregate_entities(table, _sort_rows_by_recency(rows, columns))
        merged_rows = self._put_entities(table, aggregated_rows, is_entity_table=True, apply_consent=apply_consent)
        self._count_changes(merged_rows)
        return merged_rows[KEY_COLUMNS[table]]

    def _count_changes(self, merged_rows: pd.DataFrame) -> None:
        self.report.new += int((~merged_rows["is_stored"]).sum())
        self.report.updated += int((merged_rows["is_stored"] & merged_rows["is_changed"]).sum())
        self.report.unchanged += int((~merged_rows["is_changed"]).sum())

    def _put_entities(
        self, table: str, new_rows: pd.DataFrame, is_entity_table: bool, apply_consent: UserUpdate | None = None
    ) -> pd.DataFrame:
        """Merge `new_rows` into `table`, write the changed rows, and return all merged rows."""
        stored_rows = self.store.read_frame(table, new_rows[KEY_COLUMNS[table]].tolist())
        merged_rows = self._merge_entities(table, stored_rows, new_rows, is_entity_table, apply_consent)
        if self.writer:
            self.writer.put_rows(table, merged_rows[merged_rows["is_changed"]].drop(columns=CHANGE_FLAG_COLUMNS))
        return merged_rows

    def _merge_entities(
        self,
        table: str,
        stored_rows: pd.DataFrame,
        new_rows: pd.DataFrame,
        is_entity_table: bool,
        apply_consent: UserUpdate | None = None,
    ) -> pd.DataFrame:
        """Reconcile `new_rows` with `stored_rows`, call `apply_consent`, report the changes, and return the result."""
        replace = self.replace and (is_entity_table or self.report.kind == "bookings")
        merged_rows = entities.reconcile_entities(table, stored_rows, new_rows, is_entity_table, replace)
        merged_rows = apply_consent(merged_rows) if apply_consent else merged_rows
        updated_rows = merged_rows[merged_rows["is_changed"] & merged_rows["is_stored"]].reset_index(drop=True)
        if len(updated_rows):
            stored_indices = tables.find_indices(updated_rows[KEY_COLUMNS[table]], stored_rows[KEY_COLUMNS[table]])
            diff.report_entity_changes(
                table, stored_rows.take(stored_indices).reset_index(drop=True), updated_rows, self.report
            )
        return merged_rows

    def _read_listed_rows(self, table: str) -> pd.DataFrame | None:
        """Return the rows of `table` that a previous load listed, or None without `--replace`."""
        return self.store.read_frame(table, columns=["listed"]).dropna(subset="listed") if self.replace else None

    def _unlist_absent_rows(self, table: str, listed_rows: pd.DataFrame | None, loaded_ids: pd.Series) -> None:
        """Unlist the `listed_rows` that are not in `loaded_ids`. Rows that no booking refers to are removed."""
        if listed_rows is None:
            return
        key_column = KEY_COLUMNS[table]
        absent_rows = listed_rows[~tables.is_in(listed_rows[key_column], loaded_ids)]
        self.check_replace_threshold(table, len(listed_rows), loaded_ids.nunique())
        self.report.removed += len(absent_rows)
        if self.writer and len(absent_rows):
            stored_rows = self.store.read_frame(table, absent_rows[key_column].tolist())
            columns = [
                name for name in get_entity_columns(table, stored_rows) if not tables.get_metadata_columns([name])
            ]
            rows_without_metadata = stored_rows[columns]
            apply_consent = partial(consent_updates.apply_table_consent, table=rows_without_metadata, replace=True)
            merged_rows = self._merge_entities(
                table, stored_rows, rows_without_metadata, is_entity_table=True, apply_consent=apply_consent
            ).drop(columns=[*CHANGE_FLAG_COLUMNS, "listed"])
            if table == "users":
                self.drop_histories(merged_rows[merged_rows["bookings"] == 0])
                merged_rows = merged_rows[merged_rows["bookings"] > 0]
            self.writer.put_rows(table, merged_rows)

    def check_replace_threshold(self, plural_noun: str, old_count: int, new_count: int) -> None:
        """Raise `UnsettledError` if `new_count` is under `MIN_REMAINING_FRACTION` of `old_count`, unless confirmed.

        A dry run adds a note to the report instead. `plural_noun` names the counted rows in the message.
        """
        if new_count >= MIN_REMAINING_FRACTION * old_count or self.is_confirmed:
            return
        warning = f"Replacing would leave {new_count:,} of {old_count:,} stored {plural_noun}"
        if not self.report.dry_run:
            cause = f"{warning}, so nothing was changed."
            raise UnsettledError(Question("confirm", cause, "If the file is complete, load it with --yes."))
        self.report.add_note(f"{warning}.", "This replacement needs --yes.")


def _build_replacement_history(
    stored_bookings: pd.DataFrame, history: pd.DataFrame, rejected_rows: pd.DataFrame
) -> pd.DataFrame:
    """Return `history` with each row's `stored_row`, plus the `stored_bookings` that `rejected_rows` may match."""
    matches, _ = histories.match_bookings(stored_bookings, history)
    history = history.assign(stored_row=np.where(matches < 0, np.nan, matches), is_edited=1.0)
    if "posted" in stored_bookings:
        history["posted"] = stored_bookings["posted"].array.take(matches, allow_fill=True)
    unmatched_bookings = stored_bookings[~stored_bookings["stored_row"].isin(matches)]
    return tables.concat_frames(
        [history, unmatched_bookings[rejections.find_protected_bookings(unmatched_bookings, rejected_rows)]]
    )


def _select_unmatched_users(stored_users: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Return the unlisted `stored_users` without a stored booking in `history` that matches a row of the load."""
    merge_columns = histories.get_merge_columns(history)
    matched_ids = history["user_id"][merge_columns["stored_row"].notna() & merge_columns["is_in_file"].notna()]
    is_unlisted = tables.select_known_columns(stored_users, ["listed"])["listed"].isna()
    return stored_users[is_unlisted & ~tables.is_in(stored_users["user_id"], matched_ids)]


def _sort_rows_by_recency(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the `columns` of `rows`, sorted by `file` and `start_date`. Ties are broken by value, not input order."""
    leading_columns = [name for name in ("file", "start_date") if name in rows]
    return rows.sort_values(list(dict.fromkeys([*leading_columns, *columns])), na_position="first")[columns]
