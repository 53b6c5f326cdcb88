"""Identifies one user across the stores, the journal and the saved files, for erasure and personal data export."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from travelrec import tables
from travelrec.arrow_tables import build_keys, filter_keys, get_distinct_values, select_columns, to_frame
from travelrec.errors import CorruptJournalError, CorruptModelError, NotFoundError
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.stores import journal, user_search
from travelrec.stores.base import Store
from travelrec.stores.journal import Change
from travelrec.stores.patch import Patch
from travelrec.stores.tombstones import split_derived_id
from travelrec.text import slugify
from travelrec.workspace import rejected_rows
from travelrec.workspace.rejected_rows import RejectedRow


@dataclass
class UserIdentity:
    """The values by which a user id or a rejected row is attributed to one user."""

    user_id: str
    name_key: str = ""
    nationalities: set[str] = field(default_factory=set)
    genders: set[str] = field(default_factory=set)
    booking_ids: set[str] = field(default_factory=set)
    visit_keys: set[tuple] = field(default_factory=set)  # (destination_id, start_date) of each booking.
    same_name_ids: set[str] = field(default_factory=set)  # Stored users with the same `name_key`.
    previous_ids: set[str] = field(default_factory=set)  # This user's ids before a load changed them.

    def matches_id(self, user_id: str) -> bool:
        """Return whether `user_id` is a current or previous id of this user, or a compatible derived id.

        A derived id is compatible if it has this user's name, belongs to no stored user, and has no conflicting
        nationality or gender.
        """
        if user_id == self.user_id or user_id in self.previous_ids:
            return True
        name, *id_attributes = split_derived_id(user_id)
        if name != self.name_key or user_id in self.same_name_ids:
            return False
        attribute_slugs = [set(map(slugify, values)) for values in (self.nationalities, self.genders)]
        return all(
            not value or not slugs or value in slugs
            for value, slugs in zip(id_attributes, attribute_slugs, strict=True)
        )

    def matches_row(self, row: RejectedRow) -> bool:
        """Return whether `row` matches by user id or, without one, by booking id or by the name in any cell."""
        if row.user_id:
            return self.matches_id(row.user_id)
        return row.booking_id in self.booking_ids or self.name_key in map(slugify, filter(None, row.cells))


def find_identity(directory: WorkspaceDirectory, id_or_name: str) -> UserIdentity:
    """Find `id_or_name` in the stores, the journal or the saved files. Raises `NotFoundError` if none has a match."""
    identity, is_stored = _resolve_identity(directory, id_or_name)
    identity.previous_ids = _find_previous_ids(directory.store, identity)
    if not (
        is_stored or rejected_rows.find_rows(directory, identity.matches_row) or _is_in_models(directory, identity)
    ):
        user_search.find_single_user(directory.store, id_or_name)  # Raises, and suggests the closest names.
    return identity


def _resolve_identity(directory: WorkspaceDirectory, id_or_name: str) -> tuple[UserIdentity, bool]:
    """Return the identity, and whether a store or the journal has the user. Saved files are not counted."""
    for store in directory.list_stores():
        try:
            return _read_identity(store, user_search.find_single_user(store, id_or_name)), True
        except NotFoundError:
            continue
    name_key, rejected_ids = slugify(id_or_name), rejected_rows.read_user_ids(directory)
    for change in reversed(journal.read_changes(directory.store)):  # An undo can restore removed users.
        for patch in _read_user_patches(directory.store, change, include_after=True):
            users = to_frame(select_columns(patch.rows, ["user_id", "name_key"]))
            for is_match in (users["user_id"] == id_or_name, users["name_key"] == name_key):
                if is_match.sum() == 1:
                    return _read_identity(directory.store, to_frame(patch.rows.filter(is_match.to_numpy()))), True
    derived_ids = [user_id for user_id in rejected_ids if split_derived_id(user_id)[0] == name_key]
    if len(derived_ids) == 1 and id_or_name not in rejected_ids:
        _, nationality, gender = split_derived_id(derived_ids[0])
        return UserIdentity(derived_ids[0], name_key, {nationality} - {""}, {gender} - {""}), False
    return UserIdentity(id_or_name), False


def _read_identity(store: Store, user_row: pd.DataFrame) -> UserIdentity:
    """Return the identity of the single user in `user_row`, completed from their bookings in `store`."""
    user_id = user_row["user_id"].iloc[0]
    bookings = store.read_frame("bookings", [user_id])
    rows = tables.concat_frames([user_row, bookings])

    def collect_values(*columns: str) -> set[str]:
        return {value for _, column in tables.select_known_columns(rows, columns).items() for value in column.dropna()}

    name_key = next(iter(collect_values("name_key")), "")
    return UserIdentity(
        user_id,
        name_key,
        nationalities=collect_values("user_nationality", "typed_nationality"),
        genders=collect_values("user_gender"),
        booking_ids=collect_values("booking_id"),
        visit_keys=_build_visit_keys(bookings),
        same_name_ids=set(store.read_users_by_name([name_key], [])["user_id"]),
    )


def _find_previous_ids(store: Store, identity: UserIdentity) -> set[str]:
    """Return the ids that `identity` had before loads changed them.

    If a load created one of the user's ids, then a same-name user that the load removed is the same user, provided
    that the removed id matches `identity` or that both users have a visit in common.
    """
    user_ids = {identity.user_id}
    for change in reversed(journal.read_changes(store)):
        has_created_id, removed_ids = False, set()
        for patch in _read_user_patches(store, change) if change.kind not in journal.SMALL_KINDS else ():
            has_created_id |= not user_ids.isdisjoint(patch.deleted_keys)
            users = select_columns(patch.rows, ["user_id", "name_key"])
            same_name_users = filter_keys(users, "name_key", build_keys([identity.name_key]))
            for user_id in get_distinct_values(same_name_users, "user_id"):
                bookings = patch.slice_keys(user_id, user_id).bookings
                if identity.matches_id(user_id) or (
                    bookings and identity.visit_keys & _build_visit_keys(to_frame(bookings))
                ):
                    removed_ids.add(user_id)
        if has_created_id:
            user_ids |= removed_ids - identity.same_name_ids
    return user_ids - {identity.user_id}


def _build_visit_keys(bookings: pd.DataFrame) -> set[tuple]:
    rows = tables.select_known_columns(bookings, ["trip_id", "start_date"]).fillna("")
    return {(tables.split_trip_id(trip_id)[0], start_date) for trip_id, start_date in rows.itertuples(index=False)}


def _read_user_patches(store: Store, change: Change, include_after: bool = False) -> Iterator[Patch]:
    """Yield the user rows before `change`, and with `include_after` also after it.

    A corrupt journal entry is skipped; `erase_user` deletes it.
    """
    for step in (step for step in change.steps if step.table == "users"):
        for entry_name in (step.before, step.after) if include_after and step.after else (step.before,):
            with suppress(CorruptJournalError):
                if (patch := store.read_journal_entry(entry_name or "")).table == "users":
                    yield patch


def _is_in_models(directory: WorkspaceDirectory, identity: UserIdentity) -> bool:
    for path in directory.list_model_paths():
        with suppress(CorruptModelError):
            if any(map(identity.matches_id, serialization.load_model(path).user_ids.to_pylist())):
                return True
    return False
