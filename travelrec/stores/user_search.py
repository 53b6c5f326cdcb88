"""Lookup of users by id or name, and helpers for the derived, feedback and consent columns of a user row."""

from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import consent, tables
from travelrec.arrow_tables import Record, from_frame, to_frame
from travelrec.errors import BadInputError, NotFoundError
from travelrec.gazetteer import places
from travelrec.options import UserId
from travelrec.stores import feedback
from travelrec.stores.base import Store
from travelrec.text import slugify

COLUMNS = ["user_id", "user_name", "bookings"]
HOME_INPUTS = ["user_city", "user_state", "user_country", "user_nationality"]
HOME_COLUMNS = ["home_country", "home_latitude", "home_longitude"]
MAX_NAME_MATCHES = 1000
_MAX_SEARCH_WORDS = 8
_MAX_SUGGESTION_CANDIDATES = 2000  # Users read per substring of a misspelled name.


def locate_home(*home_inputs: str | None) -> tuple:
    """Return the values of the `HOME_COLUMNS` for `home_inputs`, which are the values of the `HOME_INPUTS`."""
    home = places.find_home(*home_inputs)
    return (home.country, home.latitude, home.longitude) if home else (None, None, None)


def derive_user_columns(user: Record) -> Record:
    """Return `user` with `name_key` and the `HOME_COLUMNS` computed from its other columns."""
    home = dict(zip(HOME_COLUMNS, locate_home(*map(user.get, HOME_INPUTS)), strict=True))
    return user | home | {"name_key": slugify(user["user_name"]) if user.get("user_name") else None}


def merge_feedback_and_consent(user: Record, other_user: Record) -> None:
    """Merge the feedback and consent of `other_user` into `user`, in place. The latest consent statement applies."""
    for column in filter(other_user.get, feedback.COLUMNS):
        entries = [entry for row in (user, other_user) for entry in feedback.parse_entries(row.get(column))]
        user[column] = feedback.serialize_entries(feedback.merge_entries(entries))
    for column in consent.find_consent_value_columns(other_user):
        date_column = consent.get_date_column(column)
        statements = [row for row in (user, other_user) if row.get(column) or row.get(date_column)]
        latest_statement = max(
            statements,
            key=lambda row: (row.get(date_column) or "", not consent.is_contact_permitted(column, row.get(column))),
        )
        user |= {column: latest_statement.get(column), date_column: latest_statement.get(date_column)}


def find_retained_users(users: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `users` that are retained without bookings. Shape: (len(users),).

    A user is retained if they are listed, have feedback or judgements, or withdrew consent.
    """
    is_listed_or_has_feedback = tables.reindex_columns(users, ["listed", *feedback.COLUMNS]).notna().any(axis=1)
    return is_listed_or_has_feedback.to_numpy() | consent.find_withdrawn_users(users)


def read_consent_columns(store: Store) -> tuple[str, ...]:
    """Return the columns of the table `users` in `store` that record consent."""
    columns = consent.find_consent_value_columns(store.get_state().columns.get("users", ()))
    users = store.read_frame("users", None if columns else [], columns)
    return tuple(column for column in columns if consent.has_consent_values(column, users[column]))


def find_users(store: Store, id_or_name: str) -> pd.DataFrame:
    """Return the result of `find_users_table` as a DataFrame."""
    return to_frame(find_users_table(store, id_or_name))


def find_users_table(store: Store, id_or_name: str) -> pa.Table:
    """Return the user whose id is `id_or_name`, or else all users with that name, ignoring case and accents.

    A `UserId` is matched only against ids. Raises `NotFoundError` if no user matches.
    """
    is_id = isinstance(id_or_name, UserId)
    id_or_name = str(id_or_name)  # Ids are strings, but a caller may pass a numeric id.
    if len(users := store.read_table("users", [id_or_name])):
        return users
    if is_id:
        raise NotFoundError(f"No user has the id {id_or_name!r}.")
    if len(name_matches := store.read_users_by_name([slugify(id_or_name)]).head(MAX_NAME_MATCHES)):
        return from_frame(name_matches)
    suggestions = _suggest_names(store, id_or_name)
    raise NotFoundError(
        f"No user has the id or name {id_or_name!r}."
        + (f" Closest matches: {', '.join(suggestions)}." if suggestions else "")
    )


def find_single_user(store: Store, id_or_name: str) -> pd.DataFrame:
    """Return the single user that matches `id_or_name`. Raises `BadInputError` if several users match."""
    users = find_users(store, id_or_name)
    if len(users) > 1:
        ids_text = ", ".join(users["user_id"][:20])
        raise BadInputError(f"{len(users)} users have the name {id_or_name!r}. Use one of these ids: {ids_text}.")
    return users


def find_user_id(store: Store, id_or_name: str) -> UserId:
    return UserId(find_single_user(store, id_or_name)["user_id"].iloc[0])


def search_users(store: Store, text: str, limit: int) -> pd.DataFrame:
    """Return up to `limit` users whose id starts with `text` or whose name contains every word of `text`.

    The words may be in any order. Exact matches are sorted first.
    """
    id_variants = list(dict.fromkeys([text, text.upper(), text.lower(), text.capitalize()]))
    words = slugify(text).replace("-", " ").split()[:_MAX_SEARCH_WORDS]
    if words:
        name_matches = store.read_users_by_name_substrings(words, limit, COLUMNS)
    else:
        name_matches = store.read_users_by_name([], COLUMNS)
    matches = [store.read_frame("users", [user_id], COLUMNS) for user_id in id_variants]
    if len(name_matches) > 1:
        matches.append(store.read_users_by_name([slugify(text)], COLUMNS))
    matches.append(name_matches)
    for prefix in id_variants:
        page = store.read_page("users", prefix, limit, COLUMNS)
        matches.append(page[page["user_id"].str.startswith(prefix)])
    return tables.concat_frames(matches)[COLUMNS].drop_duplicates("user_id").head(limit).reset_index(drop=True)


def _suggest_names(store: Store, id_or_name: str) -> list[str]:
    """Return up to 5 user names that are most similar to `id_or_name`. The id replaces a missing name."""
    substrings = {"", *(substring for word in slugify(id_or_name).split("-")[:3] for substring in (word, word[:3]))}
    id_candidates = store.read_page("users", id_or_name[: len(id_or_name) // 2], _MAX_SUGGESTION_CANDIDATES, COLUMNS)
    name_candidates = [
        store.read_users_by_name_substrings([substring], _MAX_SUGGESTION_CANDIDATES, COLUMNS)
        for substring in substrings
    ]
    matches = tables.concat_frames([id_candidates, *name_candidates])
    name_by_slug = {
        slugify(name): name
        for name in [*matches["user_id"][matches["user_name"].isna()], *matches["user_name"].dropna()]
    }
    return [name_by_slug[slug] for slug in get_close_matches(slugify(id_or_name), name_by_slug, n=5, cutoff=0.5)]
