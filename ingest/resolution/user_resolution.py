"""Matches rows to stored users, even if the file has more or fewer user attributes, and drops erased users' rows."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pandas as pd

from travelrec import tables
from travelrec.errors import BadInputError
from travelrec.ingest.merge.histories import add_component_ids
from travelrec.stores.base import Store
from travelrec.stores.tombstones import Tombstones, split_derived_id
from travelrec.text import map_unique, slugify


class UserResolver:
    """Matches the rows of one load to known users, which are the users in `store` or in another file of the load.

    `store` is None if the load replaces the stored users. `list_nationality_aliases` returns the alias slugs of a
    nationality.
    """

    def __init__(
        self, store: Store | None, tombstones: Tombstones, list_nationality_aliases: Callable[[str], list[str]]
    ) -> None:
        self._store, self._tombstones = store, tombstones
        self._list_nationality_aliases = list_nationality_aliases
        self._derived_ids_by_file: dict[int, set[str]] = defaultdict(set)
        self.matched_by_name_count = 0  # Users who retain their derived id although a file has an explicit id for them.

    def match_known_users(self, rows: pd.DataFrame, file_index: int, has_custom_ids: bool) -> pd.DataFrame:
        """Return `rows` with the ids of the known users that they match, and without the rows of erased users.

        `has_custom_ids` is true if the ids in the file at `file_index` are built from `--identify` columns.
        """
        rows = rows.reset_index(drop=True)
        derived_ids = rows["user_id"].where(tables.select_known_columns(rows, ["typed_user"])["typed_user"].notna())
        exact_match_ids = fallback_match_ids = derived_ids.mask(derived_ids.notna())
        if derived_ids.notna().any():
            exact_match_ids, fallback_match_ids = self._match_derived_ids(rows, derived_ids, file_index)
        exact_match_ids = exact_match_ids.fillna(self._match_explicit_ids(rows[derived_ids.isna()]))
        user_ids = exact_match_ids.fillna(fallback_match_ids).fillna(rows["user_id"])
        self._derived_ids_by_file[file_index] |= set(user_ids[derived_ids.notna()].unique().tolist())
        if not self._tombstones:
            return rows.assign(user_id=user_ids)
        is_possibly_erased = map_unique(
            rows["user_id"] if has_custom_ids else derived_ids, self._is_possibly_erased, "boolean"
        )
        has_tombstone = map_unique(exact_match_ids.fillna(rows["user_id"]), self._tombstones.has_id, "boolean")
        is_erased = has_tombstone | (is_possibly_erased.fillna(False) & exact_match_ids.isna())
        return rows.assign(user_id=user_ids)[~is_erased.to_numpy(bool)]

    def _match_explicit_ids(self, rows: pd.DataFrame) -> pd.Series:
        """Return the matching stored user id for `rows` whose explicit id is new, or null for no match.

        A match has a derived id with the same name, and a stored booking that matches a row of the explicit id.
        """
        store, no_matches = self._store, rows["user_id"][:0]
        if not store or "typed_user" not in store.get_state().columns.get("bookings", ()) or "trip_id" not in rows:
            return no_matches
        users = tables.select_known_columns(rows, ["user_id", "user_name"]).dropna().drop_duplicates()
        stored_ids = store.read_frame("users", users["user_id"].tolist(), [])["user_id"]
        users = users[~tables.is_in(users["user_id"], stored_ids)]
        new_users = pd.DataFrame({"input_id": users["user_id"], "name_key": map_unique(users["user_name"], slugify)})
        stored_users = store.read_users_by_name(new_users["name_key"].tolist(), ["name_key"])
        stored_users = (
            stored_users[stored_users["user_id"].str.partition(".")[0] == stored_users["name_key"]]
            if len(stored_users)
            else stored_users
        )
        if stored_users.empty:
            return no_matches
        pairs = new_users.merge(stored_users)[["input_id", "user_id"]].drop_duplicates()
        owners = _find_booking_owners(rows.assign(input_id=rows["user_id"]), pairs, store)
        owners = owners[["input_id", "user_id"]].drop_duplicates()
        owners = owners[~owners["input_id"].duplicated(keep=False)]
        self.matched_by_name_count += len(owners)
        return rows["user_id"].map(owners.set_index("input_id")["user_id"]).astype("str")

    def _is_possibly_erased(self, derived_id: str) -> bool:
        nationality = split_derived_id(derived_id)[1]
        return self._tombstones.may_match_id(derived_id, self._list_nationality_aliases(nationality))

    def _match_derived_ids(
        self, rows: pd.DataFrame, derived_ids: pd.Series, file_index: int
    ) -> tuple[pd.Series, pd.Series]:
        """Return the user ids of the exact match and the fallback match of each of `rows`, or null for no match.

        The exact match is the owner of the row's stored booking, or else the known user whose id equals the row's value
        in `derived_ids`. The fallback match is the only known user with a compatible name, nationality and gender.
        """
        unique_ids = derived_ids.dropna().unique().tolist()
        pairs = _find_compatible_users(unique_ids, self._read_known_users(unique_ids, file_index))
        is_exact = pairs["input_id"] == pairs["user_id"]
        identical_ids = derived_ids.where(tables.is_in(derived_ids, pairs["input_id"][is_exact]))
        compatible_pairs = pairs[pairs.pop("has_compatible_metadata")]
        is_unique = ~compatible_pairs["input_id"].duplicated(keep=False) & ~compatible_pairs["user_id"].duplicated(
            keep=False
        )
        fallback_match_ids = derived_ids.map(compatible_pairs[is_unique].set_index("input_id")["user_id"]).astype("str")
        ambiguous_pairs = pairs[tables.is_in(pairs["input_id"], pairs["input_id"][~is_exact])]
        if ambiguous_pairs.empty or "trip_id" not in rows or not self._store:
            return identical_ids, fallback_match_ids

        owners = _find_booking_owners(rows.assign(input_id=derived_ids), ambiguous_pairs, self._store)
        owners = owners[~owners["row_index"].isin(owners["row_index"][owners["input_id"] == owners["user_id"]])]
        has_multiple_owners = owners["row_index"].duplicated(keep=False)
        if "cancelled" in rows:
            _reject_ambiguous_cancellations(rows, owners[has_multiple_owners])
        owner_ids = owners[~has_multiple_owners].set_index("row_index")["user_id"].reindex(rows.index)
        return owner_ids.fillna(identical_ids), fallback_match_ids

    def _read_known_users(self, derived_ids: list[str], file_index: int) -> dict[str, list[str]]:
        """Return the slugs of the stored nationality and gender, keyed by user id.

        The result has the stored users with a name in `derived_ids`, and the users of files other than `file_index`.
        """
        known_users = {
            user_id: ["", ""]
            for other_index, user_ids in self._derived_ids_by_file.items()
            if other_index != file_index
            for user_id in user_ids
        }
        if self._store:
            columns = ["name_key", "user_nationality", "user_gender"]
            name_keys = {split_derived_id(derived_id)[0] for derived_id in derived_ids}
            stored_users = self._store.read_users_by_name(name_keys, columns).fillna("")
            for user_id, name_key, *metadata in zip(
                *(stored_users[name].tolist() for name in stored_users.columns), strict=True
            ):
                if split_derived_id(user_id)[0] == name_key:  # Otherwise the user has an explicit id.
                    known_users[user_id] = list(map(slugify, metadata))
        return known_users


def _find_compatible_users(derived_ids: list[str], known_users: dict[str, list[str]]) -> pd.DataFrame:
    """Pair each of `derived_ids`, as `input_id`, with each compatible `user_id` in `known_users`.

    `has_compatible_metadata` is true if the user's stored nationality and gender are also compatible with `input_id`.
    """
    users_by_name = defaultdict(list)
    for user_id, metadata in known_users.items():
        name, *id_attributes = split_derived_id(user_id)
        all_attributes = [value or fallback for value, fallback in zip(id_attributes, metadata, strict=True)]
        users_by_name[name].append((user_id, id_attributes, all_attributes))
    pairs = []
    for derived_id in derived_ids:
        name, *attributes = split_derived_id(derived_id)
        pairs += [
            (derived_id, user_id, _are_compatible(attributes, all_attributes))
            for user_id, id_attributes, all_attributes in users_by_name[name]
            if _are_compatible(attributes, id_attributes)
        ]
    dtypes: dict[str, Any] = {"input_id": "str", "user_id": "str", "has_compatible_metadata": bool}
    return pd.DataFrame(pairs, columns=list(dtypes)).astype(dtypes)


def _are_compatible(values: list[str], other_values: list[str]) -> bool:
    """Return whether `values` and `other_values` are equal wherever both are non-empty."""
    return all(
        value == other_value or not (value and other_value)
        for value, other_value in zip(values, other_values, strict=True)
    )


def _find_booking_owners(rows: pd.DataFrame, pairs: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Return `row_index`, `input_id` and `user_id` for each of `rows` and each user in `pairs` with a match.

    A match is a booking in `store` with the row's destination, and with the row's booking id or start date.
    """
    key_columns = ["booking_id", "start_date"]
    stored_bookings = add_component_ids(
        store.read_frame("bookings", pairs["user_id"].tolist(), ["trip_id", *key_columns])
    )
    keys = tables.select_known_columns(rows, ["input_id", "destination_id", *key_columns]).assign(row_index=rows.index)
    joined_rows = keys.merge(pairs).merge(stored_bookings, on=["user_id", "destination_id"], suffixes=("", "_stored"))
    is_compatible = pd.Series(True, joined_rows.index)
    for name in key_columns:
        values, stored_values = joined_rows[name], joined_rows[f"{name}_stored"]
        is_compatible &= (values == stored_values) | values.isna() | stored_values.isna()
    has_same_id = joined_rows["booking_id"] == joined_rows["booking_id_stored"]
    return joined_rows.loc[is_compatible | has_same_id, ["row_index", "input_id", "user_id"]].drop_duplicates()


def _reject_ambiguous_cancellations(rows: pd.DataFrame, owners: pd.DataFrame) -> None:
    """Raise `BadInputError` if a cancellation in `rows` is in `owners`, which has the rows with several owners."""
    owners = owners[rows["cancelled"].notna().to_numpy()[owners["row_index"]]]
    if len(owners):
        row_index = owners["row_index"].iloc[0]
        raise BadInputError(
            f"The cancellation in row {rows['row'][row_index]} matches bookings of several users: "
            f"{', '.join(owners['user_id'][owners['row_index'] == row_index][:5])}. "
            "Add its user_nationality and user_gender, or its user_id; specify the column with --map."
        )
