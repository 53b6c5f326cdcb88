"""Lookup of areas (countries, regions and provinces) by name, and containment tests for them."""

import re
from functools import cache, lru_cache

from travelrec.gazetteer import name_index
from travelrec.gazetteer.geometry import Position, compute_distance_km
from travelrec.gazetteer.place_records import PRIMARY_NAME, QUALIFIER, Place, build_country_key, build_name_key

MAX_ISLAND_DISTANCE_KM = 250  # An island, such as Maui, is in a state if it is within this distance of its centroid.
_SOVEREIGN_BY_TERRITORY = {"HK": "CN", "MO": "CN", "PR": "US", "GU": "US", "VI": "US"}
_PART_SEPARATOR_PATTERN = re.compile(r"\s*(?:[,()]|\s[-–/]\s)\s*")


def split_name(name: str) -> list[str]:
    """Split `name` at commas, parentheses and spaced dashes or slashes. `Recife (PE), Brazil` has three parts."""
    return [part for part in _PART_SEPARATOR_PATTERN.split(name) if part] or [name]


@lru_cache(maxsize=10_000)
def find_country(text: str, with_codes: bool = True) -> Place | None:
    """Return the country for `text`: its name, or the name of one of its regions, such as Scotland.

    If `with_codes` is set, `text` may also be a country code or a nationality.
    """
    matches = [
        (role, place)
        for place, role in name_index.find_places(build_country_key(text))
        if with_codes or role != QUALIFIER
    ]
    if matches:
        return min(matches, key=lambda match: match[0])[1]
    regions = [
        place
        for place, role in name_index.find_places(build_name_key(text))
        if place.kind == "region" and role == PRIMARY_NAME
    ]
    if regions:
        return find_country_by_code(regions[0].country_code)
    # "Burma (Myanmar)" has two names of one country.
    parts = split_name(text) if "(" in text else []
    countries = {find_country(part, with_codes) for part in parts if part != text} - {None}
    return countries.pop() if len(countries) == 1 else None


@cache
def find_country_by_code(code: str) -> Place | None:
    """Return the country with the ISO 3166-1 alpha-2 `code`."""
    matches = name_index.find_places(build_country_key(code))
    return next((place for place, _ in matches if place.country_code == code), None)


@lru_cache(maxsize=10_000)
def find_areas(qualifier: str) -> list[Place]:
    """Return all areas that `qualifier` matches. `MA` matches Morocco, Massachusetts and Maranhão."""
    matches = name_index.find_places_by_name(qualifier) if qualifier else []
    return [place for place, _ in matches if place.kind != "town"]


def find_containing_areas(place: Place) -> list[Place]:
    """Return the country and the regions that contain `place`."""
    candidates = [
        find_country_by_code(place.country_code),
        *(region for region in name_index.list_regions() if region.country_code == place.country_code),
    ]
    return [area for area in candidates if area and area != place and is_within(place, area)]


def is_within(place: Place, area: Place) -> bool:
    """Return whether `area` contains `place`, by country code, administrative code or distance."""
    if area.kind == "country":
        return area.country_code in (place.country_code, _SOVEREIGN_BY_TERRITORY.get(place.country_code))
    if area.country_code != place.country_code or place.kind == "country":
        return False
    if area.radius_km is not None:
        return (place.kind == "town" or area == place) and measure_distance_km(area, place.position) <= area.radius_km
    if place.radius_km is None:
        return area.admin_code == place.admin_code
    return area.kind == "province" or measure_distance_km(area, place.position) <= MAX_ISLAND_DISTANCE_KM


def measure_distance_km(place: Place, position: Position) -> float:
    """Return the great-circle distance from `place` to `position`."""
    return compute_distance_km(place.position, position)
