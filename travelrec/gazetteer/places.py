"""Resolves a place name and its qualifiers to a gazetteer entry. An unknown or ambiguous name is kept unresolved."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, lru_cache

from travelrec.gazetteer import airports, areas, name_index
from travelrec.gazetteer.areas import find_areas, find_country, is_within, measure_distance_km, split_name
from travelrec.gazetteer.geometry import Position, is_whole_degree_position
from travelrec.gazetteer.place_records import (
    MIN_CITY_PROMINENCE,
    PRIMARY_NAME,
    QUALIFIER,
    Place,
    build_country_key,
    build_name_key,
)
from travelrec.text import slugify

MIN_SCORE_RATIO = 2.0  # The best town is unambiguous if its score is at least this multiple of the next homonym's.
ALTERNATE_NAME_WEIGHT = 0.08  # The score factor of a match by an alternate name, such as Venice for Dayton.
MIN_UNQUALIFIED_PROMINENCE = 1200  # The minimum for a town to match a name without a country.
MIN_INTERNATIONAL_PROMINENCE = 5000  # Replaces `MIN_UNQUALIFIED_PROMINENCE` for a town with a foreign homonym.
MIN_GLOBAL_CITY_PROMINENCE = 100_000  # The minimum for all alternate names to match, such as Bombay for Mumbai.
# By minimum prominence, the string similarity that an alternate name must have to the town's primary name.
MIN_SIMILARITY_BY_PROMINENCE = {MIN_CITY_PROMINENCE / 2: 0.5, MIN_UNQUALIFIED_PROMINENCE: 0.8}
MAX_SAME_TOWN_DISTANCE_KM = 25
# By kind of place, the maximum distance between the input coordinates and the gazetteer's.
TOLERANCE_KM = {"country": 4000, "region": 700, "town": 80}
COARSE_TOLERANCE_KM = 160  # The tolerance for a town if the coordinates are whole degrees or those of an airport.
COARSE_CITY_TOLERANCE_KM = 1000  # The fallback tolerance for a large city if the coordinates are whole degrees.
# The values of `Destination.unresolved_reason`, which the load report displays.
UNKNOWN, AMBIGUOUS, MULTIPLE_PLACES = "not in the gazetteer", "several places have this name", "lists several places"
_CONTINENTS = ("africa", "america", "asia", "europe", "europa", "oceania")  # Each is also the name of a small town.
_SUFFIX_PATTERN = re.compile(",| upon | am | de la ")  # As in Newcastle upon Tyne.

Qualifiers = list[list[Place]]  # A place matches if it is within at least one area of each inner list.


@dataclass(frozen=True)
class Destination:
    """The result of resolving a name. The field names are stored column names."""

    destination_id: str
    destination: str
    country: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    area: str | None = None  # The gazetteer id, if the destination is a country or a region.
    within: str | None = None  # The space-separated ids of the areas that contain the destination.
    unresolved_reason: str | None = None  # None if the name was resolved.
    fame: float | None = None  # `Place.prominence`, for a town.


@lru_cache(maxsize=100_000)
def resolve_place(
    name: str | None,
    country: str | None = None,
    state: str | None = None,
    position: Position | None = None,
    preferred_place_id: str | None = None,
) -> Destination:
    """Resolve `name`, qualified by `country`, `state` and `position`. Without a `name`, resolve `country`.

    `preferred_place_id` is a gazetteer id that takes precedence among homonyms.
    """
    if not name:
        country_place = find_country(country or "")
        return _to_destination(country_place) if country_place else resolve_place(country or "?")
    qualifiers = _build_qualifiers(country, state)
    base_name, candidates, is_qualified = _match_name(name, qualifiers)
    if position and not is_qualified:  # Coordinates also qualify a name, but only for towns within the tolerance.
        candidates += [
            town
            for town in find_homonyms(base_name)
            if town not in candidates and measure_distance_km(town, position) <= TOLERANCE_KM["town"]
        ]
    if not candidates and state and all(area.kind == "province" for area in find_areas(state)):
        # Province membership is only estimated, so retry without `state`.
        base_name, candidates, is_qualified = _match_name(name, _build_qualifiers(country, None))
    if airport_match := _match_airport_code(name, qualifiers, candidates):
        return airport_match
    preferred_places = [place for place in candidates if place.id == preferred_place_id]
    candidates = preferred_places or _filter_by_position(candidates, position, is_qualified)
    if candidates and (place := _select_unambiguous(candidates, base_name) or _select_nearest(candidates, position)):
        return _to_destination(place)
    return _build_unresolved_destination(name, country, state, position, is_ambiguous=bool(candidates))


def find_airport_town(code: str) -> Destination | None:
    """Return the town that the airport `code` serves. It is always in the airport's country."""
    airport = airports.find_airport(code)
    country = airport and areas.find_country_by_code(airport.country_code)
    if not airport or not country:
        return None
    for name in airport.town_names:
        candidates = [
            place
            for place in _find_candidates(name, [[country]])
            if place.country_code == country.country_code
            and _is_within_tolerance(place, airport.position, COARSE_TOLERANCE_KM)
        ]
        if candidates:
            return _to_destination(
                _select_unambiguous(candidates, name) or _select_nearest(candidates, airport.position) or candidates[0]
            )
    destination_id = slugify(f"{airport.town_names[0]} {country.name} {code}")
    return Destination(destination_id, airport.town_names[0], country.name, *airport.position, within=country.id)


def find_home(town: str | None, state: str | None, country: str | None, nationality: str | None) -> Destination | None:
    """Return a user's home location: the first of `town`, `state`, `country` and `nationality` that resolves."""
    if town and not (destination := resolve_place(town, country, state)).unresolved_reason:
        return destination
    country_place = find_country(country) if country else None
    regions = [
        area
        for area in find_areas(state or "")
        if area.kind == "region" and (not country_place or is_within(area, country_place))
    ]
    place = regions[0] if regions else country_place or (find_country(nationality) if nationality else None)
    return _to_destination(place) if place else None


def find_homonyms(name: str) -> list[Place]:
    """Return the towns and villages whose primary name is `name`."""
    key = build_name_key(name)
    towns = [place for place, role in name_index.find_places(key) if role == PRIMARY_NAME and place.kind == "town"]
    return towns + name_index.find_villages(key)


def is_primary_name(name: str, place_name: str) -> bool:
    """Return whether `name` is `place_name`, with or without a suffix such as "upon Tyne" or "City"."""
    variants = (place_name, _SUFFIX_PATTERN.split(place_name)[0], place_name.removesuffix(" City"))
    return build_name_key(name) in map(build_name_key, variants)


def _build_qualifiers(country: str | None, state: str | None) -> Qualifiers:
    """Return the qualifiers for `country` and `state`.

    An unknown `state` is ignored, whereas an unknown `country` matches no place.
    """
    state_areas = find_areas(state or "")
    qualifiers = [state_areas] if state_areas else []
    if country:
        qualifiers.append([*filter(None, [find_country(country)]), *find_areas(country)])
    return qualifiers


def _match_name(name: str, column_qualifiers: Qualifiers) -> tuple[str, list[Place], bool]:
    """Match the first split of `name` that has candidates within `column_qualifiers` and its own qualifiers.

    Return the base name, the candidates, and whether any qualifier applies.
    """
    for base_name, qualifier_names in _iterate_name_splits(name):
        qualifiers = column_qualifiers + [find_areas(qualifier_name) for qualifier_name in qualifier_names]
        if candidates := _find_candidates(base_name, qualifiers):
            return base_name, candidates, bool(qualifiers)
    return name, [], bool(column_qualifiers)


def _iterate_name_splits(name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each split of `name` into a base name and qualifier names, starting with the unsplit name."""
    yield name, []
    parts, words = split_name(name), name.split()
    if len(parts) > 1:
        yield parts[0], parts[1:]
    else:
        yield from (
            (" ".join(words[:-word_count]), [" ".join(words[-word_count:])])
            for word_count in (1, 2, 3)
            if len(words) > word_count
        )


def _find_candidates(name: str, qualifiers: Qualifiers) -> list[Place]:
    """Return the places that match `name` and all `qualifiers`."""
    if not all(qualifiers):
        return []

    def is_within_qualifiers(place: Place) -> bool:
        return all(any(is_within(place, area) for area in qualifier) for qualifier in qualifiers)

    matches = name_index.find_places_by_name(name)
    role_by_place = {place: role for place, role in matches if role != QUALIFIER and is_within_qualifiers(place)}
    if not qualifiers:
        return [
            place
            for place, role in role_by_place.items()
            if place.kind != "town" or _is_unqualified_match(place, name, role)
        ]
    if any(
        role == PRIMARY_NAME or place.kind != "town" or place.prominence >= MIN_INTERNATIONAL_PROMINENCE
        for place, role in role_by_place.items()
    ):
        return list(role_by_place)
    return list(filter(is_within_qualifiers, name_index.find_villages(build_name_key(name)))) or list(role_by_place)


def _is_unqualified_match(town: Place, name: str, role: int) -> bool:
    """Return whether `town` is prominent enough to match the unqualified `name`. `role` is the role of its key."""
    if town.prominence < MIN_UNQUALIFIED_PROMINENCE or slugify(name) in _CONTINENTS:
        return False
    is_international = town.prominence >= MIN_INTERNATIONAL_PROMINENCE
    if town.prominence >= MIN_GLOBAL_CITY_PROMINENCE or (role == PRIMARY_NAME and is_international):
        return True
    if role != PRIMARY_NAME and not _is_spelling_variant(name, town):
        return False
    return is_international or all(homonym.country_code == town.country_code for homonym in find_homonyms(name))


def _is_spelling_variant(name: str, town: Place) -> bool:
    """Return whether the alternate `name` is a variant of the primary name of `town`.

    Venedig is a variant of Venice, and Chamonix of Chamonix-Mont-Blanc. Long Reach, a former name of Bath, is not.
    """
    input_slug, town_slug = slugify(name), slugify(town.name)
    if f"-{input_slug}-" in f"-{town_slug}-" or not input_slug.isascii():
        return True
    min_similarity = next(
        similarity for prominence, similarity in MIN_SIMILARITY_BY_PROMINENCE.items() if town.prominence >= prominence
    )
    return SequenceMatcher(None, input_slug, town_slug).ratio() >= min_similarity or (
        town.prominence >= MIN_CITY_PROMINENCE and not find_homonyms(name)
    )


def _match_airport_code(name: str, qualifiers: Qualifiers, name_matches: list[Place]) -> Destination | None:
    """Resolve `name` as an airport code, or by a code embedded in it, within `qualifiers`.

    `name_matches` are the places that `name` matches as a place name. They take precedence over a code.
    """
    if len(name) == 3 and (name.isupper() or not name_matches) and (town := find_airport_town(name.upper())):
        # GOA is the name of Goa and the code of Genoa's airport.
        is_ambiguous = any(place.country_name != town.country for place in name_matches)
        if is_ambiguous and not qualifiers:
            return Destination(slugify(name), name, unresolved_reason=AMBIGUOUS)
        is_code = not name_matches and (name.isupper() or name.islower())
        return town if is_code and _is_in_qualifier_countries(town, qualifiers) else None
    code = None if name_matches else airports.extract_code(name)
    if code and (town := find_airport_town(code)) and _is_in_qualifier_countries(town, qualifiers):
        # In "Annot (FRA)", FRA is a country code.
        is_airport_code = not find_areas(code) or "/" in name or slugify(town.destination)[:4] in slugify(name)
        return town if is_airport_code else None
    return None


def _is_in_qualifier_countries(town: Destination, qualifiers: Qualifiers) -> bool:
    """Return whether each of `qualifiers` has an area in the country of `town`."""
    country = find_country(town.country or "")
    return all(
        any(country and area.country_code == country.country_code for area in qualifier) for qualifier in qualifiers
    )


def _filter_by_position(candidates: list[Place], position: Position | None, is_qualified: bool) -> list[Place]:
    """Return the `candidates` that are within the tolerance of `position`.

    If no candidate is within the tolerance and `is_qualified` is set, return all `candidates` for a whole-degree
    `position`, and otherwise the large cities. If `is_qualified` is not set, return only the large cities within
    `COARSE_CITY_TOLERANCE_KM` of a whole-degree `position`.
    """
    if position is None:
        return candidates
    is_coarse = is_whole_degree_position(position)
    town_tolerance_km = COARSE_TOLERANCE_KM if is_coarse else TOLERANCE_KM["town"]
    if nearby_places := [place for place in candidates if _is_within_tolerance(place, position, town_tolerance_km)]:
        return nearby_places
    if is_qualified:
        return [place for place in candidates if is_coarse or place.prominence >= MIN_CITY_PROMINENCE]
    return [
        place
        for place in candidates
        if place.prominence >= MIN_CITY_PROMINENCE
        and is_coarse
        and measure_distance_km(place, position) <= COARSE_CITY_TOLERANCE_KM
    ]


def _is_within_tolerance(place: Place, position: Position, town_tolerance_km: float) -> bool:
    tolerance_km = town_tolerance_km if place.kind == "town" else TOLERANCE_KM[place.kind]
    return measure_distance_km(place, position) <= tolerance_km


def _select_nearest(candidates: list[Place], position: Position | None) -> Place | None:
    """Return the place in `candidates` that is nearest to `position`, if it is within `COARSE_TOLERANCE_KM`."""
    if position is None:
        return None
    nearby_places = [place for place in candidates if measure_distance_km(place, position) <= COARSE_TOLERANCE_KM]
    return min(nearby_places, key=lambda place: measure_distance_km(place, position), default=None)


def _select_unambiguous(candidates: list[Place], name: str) -> Place | None:
    """Return the place in `candidates` that `name` identifies, or None if the best towns have similar scores.

    An area takes precedence over towns. Of the areas, only a country takes precedence over a large city.
    """
    key = build_name_key(name)

    def score_town(town: Place) -> float:
        has_primary_name = build_name_key(_SUFFIX_PATTERN.split(town.name)[0]) == key
        return town.prominence * (1 if has_primary_name else ALTERNATE_NAME_WEIGHT)

    towns = sorted((place for place in candidates if place.kind == "town"), key=score_town, reverse=True)
    cities = [
        town for town in towns if town.prominence >= MIN_CITY_PROMINENCE and build_name_key(town.name).startswith(key)
    ]
    for area in (place for place in candidates if place.kind != "town"):  # Countries precede regions.
        # Granada resolves to the city, although it is also the Spanish name of Grenada.
        is_translation = build_country_key(area.name) != build_country_key(name) and all(
            city.country_code != area.country_code for city in cities
        )
        if not cities or (area.kind == "country" and not is_translation):
            return area
    best_town, *other_towns = towns
    homonyms = [
        town for town in other_towns if measure_distance_km(town, best_town.position) > MAX_SAME_TOWN_DISTANCE_KM
    ]
    return best_town if not homonyms or score_town(best_town) >= MIN_SCORE_RATIO * score_town(homonyms[0]) else None


def _build_unresolved_destination(
    name: str, country: str | None, state: str | None, position: Position | None, is_ambiguous: bool
) -> Destination:
    """Return an unresolved destination for `name`, with the country from `country` or the last part of `name`."""
    parts = split_name(name)
    if country:
        country_place = find_country(country)
    else:
        country_place = find_country(parts[-1], with_codes=False) if len(parts) > 1 else None
    if country_place and len(parts) > 1 and country_place in find_areas(parts[-1]):
        name = ", ".join(parts[:-1])
    list_items = [item for item in re.split(r"\s*(?:[,;/&+]| and )\s*", name) if item]
    qualifiers = _build_qualifiers(country, state)
    is_list = len(list_items) > 1 and sum(bool(_find_candidates(item, qualifiers)) for item in list_items) > 1
    country = country_place.name if country_place else country
    position_suffix = f"{position[0]:.0f}n {position[1]:.0f}e".replace("-", "m") if position else ""
    destination_id = slugify(" ".join(filter(None, [name, state, country, position_suffix])))
    if is_ambiguous and (country or state):  # The id without a suffix belongs to the most prominent homonym.
        destination_id += "-unspecified"
    reason = AMBIGUOUS if is_ambiguous else MULTIPLE_PLACES if is_list else UNKNOWN
    country_id = country_place.id if country_place else None
    return Destination(destination_id, name, country, within=country_id, unresolved_reason=reason)


@cache
def _to_destination(place: Place) -> Destination:
    return Destination(
        place.id,
        place.name,
        place.country_name,
        place.latitude,
        place.longitude,
        area=None if place.kind == "town" else place.id,
        within=" ".join(area.id for area in areas.find_containing_areas(place)) or None,
        fame=place.prominence or None,
    )
