"""Tokenization of column titles, and the patterns that match them to fields. The vocabulary is in headers.toml."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from travelrec.ingest.parsing.numbers import find_header_currency
from travelrec.tables import REJECTED_ROW_COLUMNS, Kind
from travelrec.text import slugify

CONSTANT_COLUMN_PREFIX = "travelrec_set_"  # With a field name appended, the title of a column created by --set.
MAX_TITLE_LENGTH = 80
_USER_PREFIXES = ("user_", "first_name", "last_name")
_DESTINATION_PREFIXES = ("destination", "country")
_COST_PREFIXES = ("total", "nightly", "personal", "cost", "currency")
_OFFER_PREFIXES = ("accommodation", "transport", *_COST_PREFIXES, "party", "duration")
_FIELD_PREFIXES: dict[Kind, tuple[str, ...]] = {
    "bookings": ("",),
    "users": _USER_PREFIXES,
    "destinations": _DESTINATION_PREFIXES,
    "catalog": (*_DESTINATION_PREFIXES, *_OFFER_PREFIXES, "start", "end", "product", "places", "link", "status"),
    "feedback": (
        "user_id",
        "user_name",
        "first_name",
        "last_name",
        "user_nationality",
        "user_gender",
        *_DESTINATION_PREFIXES,
        "start",
        "status",
    ),
}
_SPLIT_WORD_PATTERN = re.compile(r"(?<![a-z])(check|e)_(in|out|mail)(?![a-z])")
_CONCATENATED_WORDS_PATTERN = re.compile(r"^(user|customer|guest|booking|trip|destination|travell?er|hotel)(id|name)$")


@dataclass(frozen=True)
class HeaderPattern:
    """A sequence of canonical tokens that suggests a field."""

    tokens: tuple[str, ...]
    is_tentative: bool  # If True, the pattern applies only when the column's values confirm it.
    match_keys: frozenset[str]


def build_match_keys(tokens: Sequence[str]) -> frozenset[str]:
    """Return the lookup keys of `tokens`. Two sequences share a key if they are permutations or concatenate equally."""
    return frozenset({"".join(tokens), " ".join(sorted(tokens))})


def tokenize_header(title: str) -> list[str]:
    """Split `title` into lower-case tokens. `travelerName`, `Traveler name` and `TRAVELER_NAME` give the same list."""
    spaced_title = re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", title).replace("#", " no ")
    tokens = (re.sub(r"[\x00-\x2f:-@\[-`{-\x9f]", "", part) for part in slugify(spaced_title).split("-"))
    return [token for token in tokens if token]


def normalize_header(title: str) -> str:
    """Return the tokens of `title` concatenated, for comparisons that ignore case, accents and separators."""
    return "".join(tokenize_header(title))


def get_canonical_token(token: str) -> str:
    return _build_synonym_lookup().get(token, token)


@lru_cache(maxsize=10_000)
def canonicalize_header(title: str) -> tuple[str, ...]:
    """Return the canonical tokens of `title`, without stop words or a currency.

    For example, `Date d'arrivée` gives `("date", "arrival")`.
    """
    currency_code = (find_header_currency(title) or "").lower()
    title = re.sub(r"(?i)^n\.? ?[º°]|^n\.? (?=d[eio])", "no ", title)
    title = re.sub(r"(?i)\b(d|l|dell)['’]", " ", title)
    snake_case = "_".join(token for token in tokenize_header(title) if token != currency_code and token not in "€£¥")
    snake_case = _CONCATENATED_WORDS_PATTERN.sub(r"\1_\2", _SPLIT_WORD_PATTERN.sub(r"\1\2", snake_case))
    canonical_tokens = [
        part
        for token in snake_case.split("_")
        if token not in _load_stop_words()
        for part in get_canonical_token(token).split("_")
    ]
    return tuple(dict.fromkeys(filter(None, canonical_tokens)))


def is_reserved(title: str) -> bool:
    """Return whether `title` belongs to a column that travelrec adds, for rejected rows or for --set."""
    return title in REJECTED_ROW_COLUMNS or title.startswith(CONSTANT_COLUMN_PREFIX)


def format_title(title: str) -> str:
    """Return `title` as the load report displays it."""
    return "--set" if title.startswith(CONSTANT_COLUMN_PREFIX) else title


def format_map_option(field: str, title: str) -> str:
    """Return the --map option that maps the column `title` to `field`, quoted for a shell if necessary."""
    return f"--map {field}={title}" if normalize_header(title) == title.lower() else f'--map "{field}={title}"'


def compute_signature(header: Sequence[str], kind: Kind) -> str:
    """Return the stored key of the column choices for `header` and `kind`. It ignores the order of columns."""
    titles = sorted(normalize_header(title) for title in header if title and not is_reserved(title))
    return f"{kind}: " + ",".join(titles)


def count_known_headers(cells: Sequence[str], mapping: Mapping[str, str]) -> int:
    """Count the distinct `cells` that match a header pattern or a column name in `mapping`."""
    mapped_titles = set(map(normalize_header, mapping.values()))

    def is_known(cell: str) -> bool:
        has_pattern = bool(build_match_keys(canonicalize_header(cell)) & _collect_known_keys())
        return has_pattern or normalize_header(cell) in mapped_titles

    return len({cell for cell in cells if 0 < len(cell) < MAX_TITLE_LENGTH and is_known(cell)})


def list_fields() -> list[str]:
    """Return the names of all fields that have header patterns."""
    vocabulary = _load_vocabulary()
    return list(vocabulary["fields"] | vocabulary["overrides"]["catalog"])


@cache
def get_patterns(kind: Kind) -> dict[str, list[HeaderPattern]]:
    """Return the header patterns by field for tables of `kind`, in the order in which fields are assigned."""
    defaults, overrides = _load_vocabulary()["fields"], _load_vocabulary()["overrides"].get(kind, {})
    return {
        field: _parse_patterns(f"{overrides.get(field, '')} {defaults.get(field, '')}")
        for field in dict.fromkeys([*(overrides if kind == "catalog" else ()), *defaults])
        if field.startswith(_FIELD_PREFIXES[kind])
    }


@cache
def get_fallback_patterns(has_destination: bool) -> dict[str, list[HeaderPattern]]:
    """Return the patterns by field that are applied last, which depend on whether the table `has_destination`."""
    section = _load_vocabulary()["fallback_with_destination" if has_destination else "fallback_without_destination"]
    return {field: _parse_patterns(patterns) for field, patterns in section.items()}


def _parse_patterns(text: str) -> list[HeaderPattern]:
    patterns = []
    for entry in text.split():
        tokens = tuple(entry.rstrip("?").split("_"))
        patterns.append(HeaderPattern(tokens, entry.endswith("?"), build_match_keys(tokens)))
    return patterns


@cache
def _collect_known_keys() -> set[str]:
    pattern_lists = [*get_patterns("bookings").values(), *get_fallback_patterns(has_destination=False).values()]
    return {key for patterns in pattern_lists for pattern in patterns for key in pattern.match_keys}


@cache
def _load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def _build_synonym_lookup() -> dict[str, str]:
    return {
        synonym: canonical_token
        for language_section in _load_vocabulary()["synonyms"].values()
        for canonical_token, synonyms in language_section.items()
        for synonym in synonyms.split()
    }


@cache
def _load_stop_words() -> frozenset[str]:
    return frozenset(_load_vocabulary()["stop_words"].split())
