"""The records of the gazetteer's index, and the keys under which names are indexed."""

from dataclasses import dataclass
from typing import Any

from travelrec.gazetteer.geometry import Position
from travelrec.text import slugify

# The roles of a key for a place. A qualifier is a code or a nationality, such as TX in "Austin, TX".
PRIMARY_NAME, ALTERNATE_NAME, QUALIFIER = 0, 1, 2
# A town with this prominence is a large city. It takes precedence over a region of the same name, as New York does.
MIN_CITY_PROMINENCE = 25_000
_ABBREVIATIONS = {"st": "saint", "ste": "sainte", "ft": "fort", "mt": "mount"}
_STOP_WORDS = frozenset({"the", "of", "and", "&"})

IndexEntry = tuple[dict[str, Any], dict[str, int]]  # The fields of a `Place`, and the role of each of its keys.


@dataclass(frozen=True)
class Place:
    """An entry of the gazetteer."""

    id: str
    name: str
    kind: str  # "country", "region", "town" or "province". A province is used only to disambiguate towns.
    country_code: str  # ISO 3166-1 alpha-2.
    country_name: str
    admin_code: str  # The GeoNames code of the state or province.
    latitude: float | None
    longitude: float | None
    radius_km: float | None  # Only for a region that is not a state or a province.
    prominence: float  # Increases with the population and with the number of alternate names.

    @property
    def position(self) -> Position:
        """The coordinates, with 0 for a missing coordinate."""
        return self.latitude or 0, self.longitude or 0


def build_name_key(name: str) -> str:
    """Return the index key of the town or region `name`: its slug without separators, with abbreviations expanded."""
    return "".join(_ABBREVIATIONS.get(word, word) for word in slugify(name).split("-") if word != "the") or name


def build_country_key(name: str) -> str:
    """Return the index key of the country `name`. It ignores word order, to match names like "Korea, Republic of"."""
    words = (_ABBREVIATIONS.get(word, word) for word in slugify(name).split("-") if word not in _STOP_WORDS)
    return " ".join(sorted(words)) + " "
