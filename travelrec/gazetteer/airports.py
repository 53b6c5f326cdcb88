"""Lookup of airports by code, with the names of the towns that they serve."""

import re
from dataclasses import dataclass
from functools import cache

import airportsdata

from travelrec.gazetteer.geometry import Position

_CODE_PATTERN = re.compile(r"[A-Z]{3}|[A-Z][A-Z0-9]{3}")
_PLACEHOLDER_CODES = ("TBA", "TBC", "TBD")  # Excluded, although each is also the code of an airstrip.
_EMBEDDED_CODE_PATTERN = re.compile(r"[(\[]([A-Z]{3})(?: ?/ ?\w{4})?[)\]]$|^([A-Z]{3}) [-–(]| [-–] ([A-Z]{3})$")


@dataclass(frozen=True)
class Airport:
    """An airport's location, and the candidate names of the town that it serves."""

    town_names: tuple[str, ...]  # In descending order of likelihood.
    country_code: str  # ISO 3166-1 alpha-2.
    position: Position


def find_airport(code: str) -> Airport | None:
    """Return the airport for `code`: an IATA airport code, an IATA city code or an ICAO code."""
    if not _CODE_PATTERN.fullmatch(code) or code in _PLACEHOLDER_CODES:
        return None
    cities, airports = _load_city_codes(), _load_airports()
    city_name, airport_code = cities.get(code, (None, code))
    row = airports.get(code) or airports.get(airport_code)
    if row is None:
        return None
    city_name = city_name or cities.get(row["iata"], (None,))[0]
    name_parts = [part.strip().removesuffix(" Island") for part in re.split(r"[,/(-]", row["city"])]
    airport_name = re.sub(r" (International |Regional |Municipal )?(Airport|Airstrip|Airfield)$", "", row["name"])
    town_names = filter(None, [city_name, row["city"], *reversed(name_parts), airport_name])
    return Airport(tuple(dict.fromkeys(town_names)), row["country"], (row["lat"], row["lon"]))


def extract_code(name: str) -> str | None:
    """Return the IATA code in a `name` like `Lisbon / Portela (LIS/LPPT)`, `London (LHR)` or `LHR - Heathrow`."""
    match = _EMBEDDED_CODE_PATTERN.search(name)
    return match[match.lastindex or 0] if match else None


@cache
def _load_airports() -> dict[str, airportsdata.Airport]:
    """Return the airports that have an IATA code, keyed by both their IATA and ICAO codes."""
    airport_by_iata_code = airportsdata.load("IATA")
    return {row["icao"]: row for row in airport_by_iata_code.values()} | airport_by_iata_code


@cache
def _load_city_codes() -> dict[str, tuple[str, str]]:
    """Return (city name, airport code) by the code of each multi-airport city, and by the codes of its airports."""
    cities = {}
    for city_code, city in airportsdata.load_iata_macs().items():
        cities[city_code] = city["name"], next(iter(city["airports"]))
        cities |= {airport_code: (city["name"], airport_code) for airport_code in city["airports"]}
    return cities
