"""Detects an id that a load assigns to a different user or destination.

Storing that id would change the meaning of stored bookings, so the load is aborted.
"""

from collections.abc import Hashable, Mapping
from difflib import SequenceMatcher
from typing import Any

import pandas as pd

from travelrec import tables
from travelrec.errors import Question, UnsettledError
from travelrec.gazetteer import places
from travelrec.gazetteer.geometry import compute_distances_km, to_unit_vectors
from travelrec.text import format_place_label, slugify

MIN_NAME_SIMILARITY = 0.6  # Two names with at least this `SequenceMatcher` ratio are spellings of one name.
MAX_SAME_DESTINATION_KM = 100


def check_user_id_conflicts(stored_users: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Raise `UnsettledError` if an id in `stored_users` has no name in `rows` similar to its stored name.

    `stored_users` must exclude every user with a stored booking that matches one of `rows`.
    """
    if "user_name" not in stored_users or "user_name" not in rows:
        return
    names = rows[["user_id", "user_name"]].dropna().drop_duplicates()
    pairs = stored_users[["user_id", "user_name"]].dropna().merge(names, on="user_id", suffixes=("", "_new"))
    pairs = pairs[~tables.is_in(pairs["user_id"], pairs["user_id"][pairs["user_name"] == pairs["user_name_new"]])]
    for user_id, user_pairs in pairs.groupby("user_id"):
        old_name, new_names = user_pairs["user_name"].iloc[0], user_pairs["user_name_new"]
        if not any(are_names_similar(old_name, name) for name in new_names):
            raise _build_conflict_error(
                "user", user_id, f"{old_name!r} in the store", f"{new_names.iloc[0]!r} in this load"
            )


def check_destination_id_conflicts(stored_destinations: pd.DataFrame, rows: pd.DataFrame, compare_names: bool) -> None:
    """Raise `UnsettledError` if one id in `stored_destinations` and `rows` refers to two distant gazetteer places.

    With `compare_names`, dissimilar names are a conflict too, unless a destinations table has listed the id.
    """
    columns = ["destination_id", "destination", "stated_country"]
    stored_destinations = tables.select_known_columns(stored_destinations, [*columns, "listed"]).assign(is_stored=True)
    names = tables.concat_frames(
        [stored_destinations, tables.select_known_columns(rows, columns).assign(is_stored=False)]
    )
    names = names.dropna(subset="destination").assign(is_in_load=lambda frame: ~frame["is_stored"])
    names["is_in_load"] = names.groupby(columns, dropna=False)["is_in_load"].transform("any")
    names = names.drop_duplicates(columns)
    names = names[names["destination_id"].duplicated(keep=False)]
    for destination_id, group in names.astype(object).where(names.notna(), None).groupby("destination_id"):
        reference_row, *other_rows = group.to_dict("records")
        is_distant = [_are_distant(reference_row, other_row) for other_row in other_rows]
        is_renamed = (
            compare_names and not (reference_row["is_in_load"] or reference_row["listed"]) and False not in is_distant
        )
        if any(is_distant) or is_renamed:
            conflicting_row = other_rows[is_distant.index(True) if any(is_distant) else 0]
            old_label, new_label = (
                format_place_label(row["destination"], row["stated_country"])
                for row in (reference_row, conflicting_row)
            )
            source = "the store" if reference_row["is_stored"] else "one row"
            raise _build_conflict_error(
                "destination", destination_id, f"{old_label!r} in {source}", f"{new_label!r} in this load"
            )


def _are_distant(row: Mapping[Hashable, Any], other_row: Mapping[Hashable, Any]) -> bool | None:
    """Return True if `row` and `other_row` name distant gazetteer places, False if the same place, None if unknown."""
    name, country = row["destination"], row["stated_country"]
    other_name, other_country = other_row["destination"], other_row["stated_country"]
    if slugify(name) == slugify(other_name) and not (country and other_country):
        return False
    place, other_place = places.resolve_place(name, country), places.resolve_place(other_name, other_country)
    if place.unresolved_reason or other_place.unresolved_reason:
        return False if are_names_similar(name, other_name) else None
    is_nested = place.area in (other_place.within or "").split() or other_place.area in (place.within or "").split()
    distance_km = compute_distances_km(
        *(to_unit_vectors(endpoint.latitude or 0, endpoint.longitude or 0) for endpoint in (place, other_place))
    )
    return bool(distance_km > MAX_SAME_DESTINATION_KM) and not is_nested


def are_names_similar(name: str, other_name: str) -> bool:
    """Return whether `name` and `other_name` share a word or reach `MIN_NAME_SIMILARITY`."""
    slug, other_slug = slugify(name), slugify(other_name)
    has_shared_word = bool(set(slug.split("-")) & set(other_slug.split("-")))
    return has_shared_word or SequenceMatcher(None, slug, other_slug).ratio() >= MIN_NAME_SIMILARITY


def _build_conflict_error(node_type: str, node_id: object, old_value: str, new_value: str) -> UnsettledError:
    cause = f"The {node_type} id {node_id!r} is {old_value} but {new_value}, so nothing was stored."
    remedy = (
        f"If the file uses its own {node_type} ids, load it with --map {node_type}_id= to match by name. "
        f"If both names refer to the same {node_type}, load it with --yes."
    )
    return UnsettledError(Question("confirm", cause, remedy))
