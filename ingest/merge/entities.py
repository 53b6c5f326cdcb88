"""Aggregates input rows into one row for each user, destination, accommodation, transport and trip."""

import numpy as np
import pandas as pd

from travelrec import consent, tables
from travelrec.gazetteer import places
from travelrec.gazetteer.geometry import is_whole_degree_position
from travelrec.ingest.resolution.destination_resolution import parse_position
from travelrec.ingest.resolution.resolver import map_unique_rows
from travelrec.stores import feedback
from travelrec.stores.user_search import HOME_COLUMNS, HOME_INPUTS, locate_home
from travelrec.tables import KEY_COLUMNS
from travelrec.text import map_unique, slugify

CHANGE_FLAG_COLUMNS = ["is_changed", "is_stored"]  # Added by `reconcile_entities`, and never stored.
LOCATION_INPUT_COLUMNS = [
    "destination_id",
    "destination",
    "stated_country",
    "destination_state",
    "destination_latitude",
    "destination_longitude",
]
# `place` is the destination's id in the gazetteer.
LOCATION_COLUMNS = ["country", "latitude", "longitude", "area", "within", "fame", "place"]
_TRIP_COLUMNS = ["trip_id", *(f"{component}_id" for component in tables.TRIP_COMPONENTS)]
_NAME_COLUMNS = {
    "users": "user_name",
    "destinations": "destination",
    "accommodations": "accommodation",
    "transports": "transport",
}


def get_entity_columns(table: str, rows: pd.DataFrame) -> list[str]:
    """Return the columns of the parsed `rows` that describe an entity of `table`."""
    columns = (
        _TRIP_COLUMNS
        if table == "trips"
        else [KEY_COLUMNS[table], _NAME_COLUMNS[table], *tables.get_metadata_columns(rows.columns, table[:-1])]
    )
    if table == "destinations":
        columns.append("stated_country")
    return [name for name in columns if name in rows]


def aggregate_entities(table: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Reduce `rows` to one row per key of `table`: the preferred spelling of its name, and its last non-null values."""
    key_column = KEY_COLUMNS[table]
    rows = rows[rows[key_column].notna()]
    codes, keys = pd.factorize(rows[key_column], sort=True)
    aggregated_columns = {key_column: keys.array}
    for name in rows.columns.drop(key_column):
        order = _argsort_spellings(rows[name]) if name == _NAME_COLUMNS.get(table) else np.arange(len(rows))
        order = order[rows[name].notna().to_numpy()[order]]
        last_indices = np.full(len(keys), -1)
        last_indices[codes[order]] = order
        aggregated_columns[name] = rows[name].array.take(last_indices, allow_fill=True)
    return pd.DataFrame(aggregated_columns)


def reconcile_entities(
    table: str, stored_rows: pd.DataFrame, new_rows: pd.DataFrame, is_entity_table: bool, replace: bool
) -> pd.DataFrame:
    """Merge the `new_rows` of `table` with `stored_rows`, and return the result with the `CHANGE_FLAG_COLUMNS`.

    `is_entity_table` is true if `new_rows` are from a users, destinations or catalog table, which marks its rows as
    `listed`. Other input does not override the values of a listed row. With `replace`, stored values that may be
    overridden are discarded.
    """
    key_column = KEY_COLUMNS[table]
    columns = list(dict.fromkeys([*new_rows.columns, *stored_rows.columns, "listed"]))
    old_rows = (
        tables.reindex_columns(stored_rows, columns).set_index(key_column).reindex(new_rows[key_column]).reset_index()
    )
    new_rows = tables.reindex_columns(new_rows, columns)
    is_stored = tables.is_in(new_rows[key_column], stored_rows[key_column])
    is_listed = old_rows["listed"].notna()
    is_protected = is_listed & (not is_entity_table)
    is_discarded = pd.Series(replace, new_rows.index) & ~is_protected
    retained_rows = old_rows.mask(is_discarded, axis=0)
    if table == "trips" and is_entity_table:  # Offers are atomic: a new price never gets the old dates or currency.
        has_price = tables.select_known_columns(new_rows, ["accommodation_cost", "transport_cost"]).notna().any(axis=1)
        offer_columns = retained_rows.columns.intersection([*tables.PRICING_COLUMNS, *tables.DATE_COLUMNS])
        retained_rows[offer_columns] = retained_rows[offer_columns].mask(has_price, axis=0)
    merged_rows = pd.DataFrame({name: new_rows[name].fillna(retained_rows[name]) for name in columns})
    for name in columns:
        merged_rows[name] = merged_rows[name].mask(is_protected & old_rows[name].notna(), old_rows[name])
    if (name_column := _NAME_COLUMNS.get(table, "")) in merged_rows:
        old_names = old_rows[name_column].mask(is_discarded | (is_entity_table & ~is_listed))
        merged_rows[name_column] = _select_preferred_spellings(old_names, merged_rows[name_column])
    external_columns = ["spellings", "unvisited", *feedback.COLUMNS, *consent.list_columns(columns)]
    for name in old_rows.columns.intersection(external_columns):
        merged_rows[name] = old_rows[name]  # Other modules maintain these columns.
    merged_rows["listed"] = tables.LISTED_BY_DEPARTURES if is_entity_table else old_rows["listed"]
    if table == "users":
        merged_rows = _add_derived_user_columns(merged_rows).assign(
            bookings=tables.select_known_columns(old_rows, ["bookings"])["bookings"].fillna(0)
        )
    elif table == "destinations":
        merged_rows = _add_location_columns(merged_rows)
    old_rows = tables.reindex_columns(old_rows, merged_rows.columns)
    is_equal = ((merged_rows == old_rows) | (merged_rows.isna() & old_rows.isna())).all(axis=1)
    return merged_rows.assign(is_changed=~is_equal | ~is_stored, is_stored=is_stored)


def _argsort_spellings(names: pd.Series) -> np.ndarray:
    """Return the indices that sort `names` by ascending preference. Mixed case is preferred, and then accents."""
    codes, unique_names = pd.factorize(names, sort=True, use_na_sentinel=False)
    spellings = pd.Series(unique_names, dtype="str")
    has_mixed_case = ((spellings != spellings.str.lower()) & (spellings != spellings.str.upper())).to_numpy()
    has_accents = ~spellings.str.isascii().to_numpy(bool)
    ranks = np.argsort(np.lexsort((-np.arange(len(spellings)), has_accents, has_mixed_case)))
    return np.argsort(ranks[codes], kind="stable")


def _select_preferred_spellings(old_names: pd.Series, new_names: pd.Series) -> pd.Series:
    """Return `new_names`, except where the value in `old_names` has the same slug and the preferred spelling.

    The spelling that is stored therefore does not depend on the order of loads.
    """
    is_different = old_names.notna() & new_names.notna() & (old_names != new_names)
    old_slugs, new_slugs = (map_unique(names.where(is_different), slugify) for names in (old_names, new_names))
    is_spelling_variant = is_different & (old_slugs == new_slugs)
    if not is_spelling_variant.any():
        return new_names
    old_ranks, new_ranks = np.argsort(_argsort_spellings(pd.concat([old_names, new_names]))).reshape(2, -1)
    return new_names.mask(is_spelling_variant & (old_ranks > new_ranks), old_names)


def _add_derived_user_columns(users: pd.DataFrame) -> pd.DataFrame:
    """Return `users` with `name_key` and the `HOME_COLUMNS`."""
    homes = map_unique_rows(tables.select_known_columns(users, HOME_INPUTS), locate_home, HOME_COLUMNS)
    return users.assign(
        name_key=map_unique(tables.select_known_columns(users, ["user_name"])["user_name"], slugify), **homes
    )


def _find_airport_town(destination_id: str) -> places.Destination | None:
    """Return the town for the airport code suffix of `destination_id`, as in the id of an airport-only place."""
    prefix, _, code = destination_id.rpartition("-")
    return places.find_airport_town(code.upper()) if "-" in prefix else None


def locate_destination(
    destination_id: str,
    name: str | None,
    country: str | None,
    state: str | None,
    latitude: str | None,
    longitude: str | None,
) -> tuple:
    """Return the values of the `LOCATION_COLUMNS`. The arguments are the values of the `LOCATION_INPUT_COLUMNS`."""
    position = parse_position(latitude, longitude, name)
    place = (
        places.resolve_place(name, country, state, position, destination_id)
        if name
        else places.Destination(destination_id, destination_id, country)
    )
    if (airport_town := _find_airport_town(destination_id)) and airport_town.destination_id == destination_id:
        place = airport_town
    place_id = place.destination_id if name and not place.unresolved_reason else None
    is_gazetteer_more_precise = position and place_id and not place.area and is_whole_degree_position(position)
    coordinates = position if position and not is_gazetteer_more_precise else (place.latitude, place.longitude)
    return place.country, *coordinates, place.area, place.within, place.fame, place_id


def _add_location_columns(destinations: pd.DataFrame) -> pd.DataFrame:
    inputs = tables.select_known_columns(destinations, LOCATION_INPUT_COLUMNS)
    return destinations.assign(**map_unique_rows(inputs, locate_destination, LOCATION_COLUMNS))
