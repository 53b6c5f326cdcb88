"""Construction of an ad hoc user, who is not in the store, from visited destinations and attribute values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrow_tables import from_frame
from travelrec.data.dataset import Visits
from travelrec.errors import NotFoundError, require
from travelrec.gazetteer import areas, places, synonyms
from travelrec.ranking.batch import UserBatch
from travelrec.serving import target_date
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request
from travelrec.stores.base import Store
from travelrec.stores.destination_lookup import find_destination
from travelrec.text import slugify

ADHOC_USER_ID = "(ad hoc)"
_COUNTRY_COLUMNS = ("user_country", "user_nationality")
_HOME_COLUMNS = ("user_city", "user_state", *_COUNTRY_COLUMNS)


def build_adhoc_user(
    recommender: Recommender, been_to: Sequence[str], attributes: Mapping[str, object], request: Request
) -> UserBatch:
    """Return a batch of one user who has `attributes` and has visited `been_to`, in that order.

    Each entry of `been_to` is a destination name or a trip id. The visits are dated on the model's reference day, or
    on the target day of `request` if that is earlier.
    """
    names = [been_to] if isinstance(been_to, str) else been_to
    trips = np.array([_find_trip_index(recommender, name) for name in names], int)
    today = recommender.model.facts.today
    visit_day = today or np.nan
    if request.when is not None:
        target_day = target_date.parse_target_day(request.when, today)
        if target_date.NEXT_SENTINEL < target_day < visit_day:
            visit_day = target_day
    visits = Visits.from_trips(np.zeros(len(trips), int), trips, visit_day)
    return UserBatch.from_visits(recommender.model, from_frame(_build_user_row(recommender, attributes)), visits)


def extend_catalog(
    recommender: Recommender, store: Store, names: Sequence[str], is_available: bool = False
) -> Recommender:
    """Return `recommender` extended with the `names` that only the destinations table or the gazetteer contains.

    The added destinations can be recommended only if `is_available`.
    """
    trip_ids = recommender.catalog.trips["trip_id"]
    names = [names] if isinstance(names, str) else names
    missing_names = [
        name
        for name in names
        if not recommender.filter.destination_lookup.find_rows(name) and not (trip_ids == name).any()
    ]
    rows = [row for name in missing_names if (row := _find_destination_row(recommender, store, name)) is not None]
    if not rows:
        return recommender
    destinations = (
        tables.concat_frames(rows)
        .drop_duplicates("destination_id")
        .drop(columns=["listed", "spellings"], errors="ignore")
    )
    model = recommender.model.add_destinations(
        destinations.assign(trip_id=destinations["destination_id"]), is_available
    )
    return Recommender(
        model, recommender.departures, recommender.user_columns, recommender.unvisited_trip_ids, recommender.aliases
    )


def find_unknown_attributes(recommender: Recommender, attributes: Mapping[str, object]) -> list[str]:
    """Return the columns of the `attributes` whose value is not in the model's vocabulary.

    The home columns are omitted if they resolve to a home location.
    """
    user = _build_user_row(recommender, attributes)
    has_home = "home_country" in user
    return [
        attribute.column
        for attribute in recommender.catalog.user_attributes
        if attribute.column in user
        and not (has_home and attribute.column in _HOME_COLUMNS)
        and attribute.encode_values(user)[0] < 0
    ]


def _find_destination_row(recommender: Recommender, store: Store, name: str) -> pd.DataFrame | None:
    """Return the one-row table of the destination `name`, from `store` or else the gazetteer, or None."""
    try:
        destination_id = find_destination(store, name)["destination_id"]
    except NotFoundError:
        return None  # `CandidateFilter` raises the error later, with the closest matches.
    if len(stored_row := store.read_frame("destinations", [destination_id])):
        return stored_row
    place_fields = asdict(recommender.filter.destination_lookup.resolve_place(name))
    return pd.DataFrame(
        {
            column: tables.build_typed_column(column, [value], 1)
            for column, value in place_fields.items()
            if column != "unresolved_reason"
        }
    )


def _find_trip_index(recommender: Recommender, name: str) -> int:
    """Return the index of the trip with the id `name`, or else of the most booked trip to the destination `name`."""
    catalog = recommender.catalog
    if (trip := tables.find_indices(pd.Series([name], dtype="str"), catalog.trips["trip_id"])[0]) >= 0:
        return trip
    trips = np.flatnonzero(catalog.destination_indices == recommender.filter.find_destination_index(name))
    return trips[recommender.model.counts.trip.visitors[trips].argmax()]


def _build_user_row(recommender: Recommender, attributes: Mapping[str, object]) -> pd.DataFrame:
    """Validate `attributes` and return a one-row users table, with the home location if one resolves."""
    valid_columns = {*(attribute.column for attribute in recommender.catalog.user_attributes), *_HOME_COLUMNS}
    valid_names = ", ".join(sorted(column.removeprefix("user_") for column in valid_columns))
    values = {}
    for name, value in attributes.items():
        column = "user_" + slugify(name).replace("-", "_").removeprefix("user_")
        require(column in valid_columns, f"The model has no attribute {name!r}. Its attributes are: {valid_names}.")
        values[column] = _normalize_value(column, str(value))
    user = pd.DataFrame({"user_id": [ADHOC_USER_ID], **values}, dtype="str")
    for attribute in recommender.catalog.user_attributes:
        if attribute.edges and (value := values.get(attribute.column)):
            require(
                attribute.encode_values(user)[0] >= 0,
                f"The attribute {attribute.title} must be a number, got {value!r}.",
            )
    if values.keys() & _HOME_COLUMNS and (home := places.find_home(*map(values.get, _HOME_COLUMNS))):
        user = user.assign(home_country=home.country, home_latitude=home.latitude, home_longitude=home.longitude)
    return user


def _normalize_value(column: str, value: str) -> str:
    """Return the canonical spelling that the loader would store for `value` in `column`."""
    if column in _COUNTRY_COLUMNS and (country := areas.find_country(value)):
        return country.name
    return synonyms.get_canonical_term("gender", value) if column == "user_gender" else value
