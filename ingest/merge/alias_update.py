"""Applies new aliases to the stored bookings. Only names and ids change, so no booking can be lost."""

from pathlib import Path

import pandas as pd

from travelrec import tables
from travelrec.ingest.merge import histories
from travelrec.ingest.merge.external_sort import ExternalSorter
from travelrec.ingest.merge.feedback_remapping import FeedbackMigration
from travelrec.ingest.merge.upsert import Upserter
from travelrec.ingest.reporting import diff
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.stores.tombstones import split_derived_id
from travelrec.text import map_unique, slugify


def apply_aliases(upserter: Upserter, resolver: Resolver, scratch_directory: Path) -> None:
    """Resolve every stored booking again with `resolver`, and write the changed histories through `upserter`."""
    store, report = upserter.store, upserter.report
    sorter = ExternalSorter(scratch_directory)  # An alias may merge two users, so rows are regrouped by user id.
    migration = FeedbackMigration(store, resolver)
    for users, stored_bookings in store.iterate_user_blocks(["user_name", "listed"]):
        if stored_bookings.empty:
            continue
        stored_bookings = stored_bookings.drop(columns="position")
        if "status" in stored_bookings:
            stored_bookings = tables.add_missing_columns(stored_bookings, ["cancelled", "interest"])
        rows = _resolve_stored_bookings(stored_bookings, resolver).assign(file=0)
        is_edited = diff.report_booking_changes(stored_bookings, rows[stored_bookings.columns], report)
        report.updated += int(is_edited.sum())
        upserter.collect_entity_rows(rows[is_edited])
        migration.record_id_changes(stored_bookings, rows)
        user_names = users["user_name"].array.take(tables.find_indices(stored_bookings["user_id"], users["user_id"]))
        sorter.add_rows(rows[stored_bookings.columns].assign(user_name=user_names, is_edited=is_edited))

    unused_user_ids = set(migration.new_user_ids)
    for rows in sorter.iterate_blocks():
        unused_user_ids -= set(rows["user_id"].unique().tolist())
        changed_user_ids = rows["user_id"][rows["is_edited"]].drop_duplicates()
        rows = rows[tables.is_in(rows["user_id"], changed_user_ids)]
        if len(rows):
            history = histories.sort_bookings(rows.drop(columns="user_name"))
            stored_users = store.read_frame("users", changed_user_ids.tolist())
            upserter.put_histories(stored_users, history, rows, changed_user_ids)
    assert upserter.writer
    migration.migrate_users(upserter.writer, unused_user_ids)
    upserter.drop_histories(store.read_frame("users", unused_user_ids))
    upserter.put_collected_entities()


def _resolve_stored_bookings(stored_bookings: pd.DataFrame, resolver: Resolver) -> pd.DataFrame:
    """Return `stored_bookings`, with every value that was derived from a `typed_` column recomputed."""
    rows = histories.add_component_ids(stored_bookings)
    spellings = tables.select_known_columns(
        stored_bookings, [f"typed_{name}" for name in (*tables.TRIP_COMPONENTS, "country", "nationality", "user")]
    )
    has_derived_destination = spellings["typed_destination"].notna() | spellings["typed_country"].notna()
    rows["destination_id"] = rows["destination_id"].mask(has_derived_destination)
    rows["destination"], rows["country"] = spellings["typed_destination"], spellings["typed_country"]
    resolver.resolve_destinations(rows, by_position=True)
    for component in ("accommodation", "transport"):
        if f"typed_{component}" in stored_bookings:
            rows[component] = spellings[f"typed_{component}"].fillna(rows[f"{component}_id"])
    resolver.resolve_trips(rows)
    resolver.resolve_statuses(rows)
    if "typed_nationality" in stored_bookings:
        nationalities = map_unique(spellings["typed_nationality"], resolver.resolve_nationality)
        rows["user_nationality"] = nationalities.fillna(rows["user_nationality"])
        rows["user_id"] = _update_derived_ids(rows["user_id"], nationalities.where(spellings["typed_user"].notna()))
    return rows.assign(**{name: stored_bookings[name] for name in stored_bookings.columns if name.startswith("typed_")})


def _update_derived_ids(user_ids: pd.Series, nationalities: pd.Series) -> pd.Series:
    """Return `user_ids`, with each nationality segment replaced by the user's first value in `nationalities`."""
    new_ids = {}
    for user_id, nationality in nationalities.groupby(user_ids).first().dropna().items():
        name, old_nationality, gender = split_derived_id(str(user_id))
        if old_nationality:
            new_ids[user_id] = ".".join([name, slugify(nationality), gender]).rstrip(".")
    return map_unique(user_ids, lambda user_id: new_ids.get(user_id, user_id))
