"""Disambiguates a place name without a country, state or coordinates by the other places in the same file."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from travelrec.gazetteer import airports, places
from travelrec.gazetteer.areas import find_country, split_name
from travelrec.gazetteer.place_records import MIN_CITY_PROMINENCE
from travelrec.gazetteer.places import AMBIGUOUS, MIN_GLOBAL_CITY_PROMINENCE, Destination

MIN_CONFIDENT_MATCHES = 2  # The number of confident matches that a file's dominant country requires.
MIN_DOMINANT_FRACTION = 2 / 3  # The fraction of all confident matches that the dominant country requires.
_MIN_TOWN_PROMINENCE = 1000  # Corresponds to a population of about 5,000.

NameFormat = Literal["airport_codes", "country_codes", "uppercase", "mixed_case"]


@dataclass(frozen=True)
class Match:
    """The destination that a name resolves to."""

    destination: Destination
    warning: str | None = None  # The reason why the user should verify the match.


@dataclass(frozen=True)
class FileContext:
    """The properties of a file's places that determine how its unqualified names resolve."""

    dominant_country: str | None = None  # The country of most of the file's confident matches.
    is_domestic: bool = False  # Whether every confident match can be a place in `dominant_country`.
    name_format: NameFormat | None = None  # The format of most of the file's names. None for too few names.

    @classmethod
    def from_names(
        cls,
        names: Collection[str],
        qualified_destinations: Iterable[Destination],
        stored_destinations: Iterable[Destination],
    ) -> FileContext:
        """Infer the context from a file's unqualified `names` and its `qualified_destinations`.

        `stored_destinations` are included if the file has fewer than `MIN_CONFIDENT_MATCHES` confident matches.
        """
        context = cls(name_format=_detect_name_format(names))
        matches = [(name, context._resolve_name(name)) for name in names]
        # The unqualified name of each confident match, or "" for a qualified or stored destination.
        confident_names = {
            destination: name for name, destination in matches if context._is_confident(name, destination)
        }
        confident_names |= {
            destination: "" for destination in qualified_destinations if not destination.unresolved_reason
        }
        if len(confident_names) < MIN_CONFIDENT_MATCHES:
            confident_names |= dict.fromkeys(stored_destinations, "")
        country = _find_dominant_country(confident_names)
        foreign_names = [name for destination, name in confident_names.items() if destination.country != country]
        # A name such as Paris is not evidence of a foreign place if the dominant country also has a Paris.
        is_domestic = country is not None and all(name and _resolve_in_country(name, country) for name in foreign_names)
        return cls(country, is_domestic, context.name_format)

    def match_name(self, name: str) -> Match:
        """Resolve the unqualified `name`. In a domestic file, a domestic place replaces a low-confidence match."""
        destination, country = self._resolve_name(name), self.dominant_country
        is_resolved = not destination.unresolved_reason
        if country is None or destination.country == country or (self._has_codes and is_resolved):
            return Match(destination, self._get_warning(name, destination))
        domestic_match = _resolve_in_country(name, country) if _is_unqualified(name, destination) else None
        is_confident = self._is_confident(name, destination)
        if (
            domestic_match
            and self.is_domestic
            and not is_confident
            and not _is_foreign_match_preferred(destination, domestic_match)
        ):
            return Match(domestic_match, f"by the other places, which are in {country}")
        if domestic_match and is_resolved and (self.is_domestic or not is_confident):
            return Match(destination, f"{country}, where the other places are, also has one")
        if self.is_domestic and is_resolved and not is_confident:
            return Match(destination, f"the other places are in {country}")
        return Match(destination, self._get_warning(name, destination))

    @property
    def _has_codes(self) -> bool:
        return self.name_format in ("airport_codes", "country_codes")

    def _resolve_name(self, name: str) -> Destination:
        """Resolve `name` according to `name_format`, regardless of `dominant_country`."""
        if self.name_format == "airport_codes" and (town := places.find_airport_town(name.upper())):
            return town
        if self.name_format == "country_codes" and find_country(name):
            return places.resolve_place(None, name)
        destination = places.resolve_place(name)
        if destination.unresolved_reason == AMBIGUOUS and self.name_format and (town := places.find_airport_town(name)):
            return places.resolve_place(name.title()) if self.name_format == "uppercase" else town
        return destination

    def _is_confident(self, name: str, destination: Destination) -> bool:
        """Return whether `name` matches `destination` as an area, a code, a qualified name or a large city's name."""
        if destination.unresolved_reason:
            return False
        if destination.area or self._has_codes or not _is_unqualified(name, destination):
            return True
        return (destination.fame or 0) >= MIN_CITY_PROMINENCE and places.is_primary_name(name, destination.destination)

    def _get_warning(self, name: str, destination: Destination) -> str | None:
        """Return a warning if `name` matched `destination` only as an airport code or an alternate name."""
        if (
            destination.unresolved_reason
            or self._is_confident(name, destination)
            or destination.country == self.dominant_country
        ):
            return None
        is_primary_name = places.is_primary_name(name, destination.destination)
        if airports.find_airport(name.upper()) and not is_primary_name and not name.istitle():
            return "an airport's code"
        return None if is_primary_name or (destination.fame or 0) >= MIN_CITY_PROMINENCE else "another name for it"


def _is_unqualified(name: str, destination: Destination) -> bool:
    """Return whether the `name` of `destination` has no qualifier. "Paris, Texas" and "Paris Texas" are qualified."""
    if len(split_name(name)) > 1:
        return False
    words = name.split()
    prefixes = (" ".join(words[:word_count]) for word_count in range(1, len(words)))
    return bool(destination.unresolved_reason) or not any(
        places.is_primary_name(prefix, destination.destination) for prefix in prefixes
    )


def _is_foreign_match_preferred(foreign_match: Destination, domestic_match: Destination) -> bool:
    """Return whether `foreign_match` is a global city and `domestic_match` only a village.

    In a file of German cities, "Rom" resolves to Rome, not to the village in Mecklenburg.
    """
    return (
        (foreign_match.fame or 0) >= MIN_GLOBAL_CITY_PROMINENCE
        and not domestic_match.unresolved_reason
        and (domestic_match.fame or 0) < _MIN_TOWN_PROMINENCE
    )


def _detect_name_format(names: Collection[str]) -> NameFormat | None:
    airport_codes = [name for name in names if not name.istitle() and airports.find_airport(name.upper())]
    country_codes = [name for name in names if len(name) <= 3 and name.isupper() and find_country(name)]
    if len(names) < MIN_CONFIDENT_MATCHES:
        return None
    if len(country_codes) > max(len(airport_codes), len(names) / 2):
        return "country_codes"
    if len(airport_codes) > len(names) / 2:
        return "airport_codes"
    return "uppercase" if all(name.isupper() for name in names) else "mixed_case"


def _resolve_in_country(name: str, country: str) -> Destination | None:
    """Return the place `name` in `country`, or None. If several places match, the result is `AMBIGUOUS`."""
    destination = places.resolve_place(name, country)
    return destination if destination.unresolved_reason in (None, AMBIGUOUS) else None


def _find_dominant_country(destinations: Collection[Destination]) -> str | None:
    top_counts = Counter(destination.country for destination in destinations).most_common(1)
    country, match_count = top_counts[0] if top_counts else (None, 0)
    return country if match_count >= max(MIN_CONFIDENT_MATCHES, MIN_DOMINANT_FRACTION * len(destinations)) else None
