"""Classification of booking statuses as taken, cancelled or interest. The vocabulary is in statuses.toml."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

import pandas as pd

from travelrec.errors import Question, require
from travelrec.tables import Kind
from travelrec.text import map_unique, slugify

StatusCategory = Literal["taken", "cancelled", "interest"]
MAX_LISTED_STATUSES = 20  # The maximum number of unknown statuses in one question.
_TRUE_PATTERN = re.compile(
    r"-?1(\.0+)?|true|yes|[ytxj✓✔]|ja|oui|s[iíì]m?|wahr|vrai|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?!\d).*", re.I
)
_FALSE_PATTERN = re.compile(r"0(\.0+)?|false|no|[nf]|nein|non|nee|não|falsch|faux", re.I)


class _StatusRules(NamedTuple):
    categories_by_phrase: dict[str, str]
    keyword_patterns: dict[str, re.Pattern]  # By category.
    ambiguity_pattern: re.Pattern


def classify_status(status: str, overrides: Mapping[str, str]) -> str | None:
    """Return the category of `status`, or None if it is unknown. `overrides` maps status slugs to categories."""
    return overrides.get(slugify(status)) or _classify_slug(slugify(status))


def build_status_mapping(kind: Kind, overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the built-in status overrides for tables of `kind`, updated with the user's `overrides`."""
    phrases_by_category = _load_vocabulary()["overrides"].get(kind, {})
    return _map_phrases_to_categories(phrases_by_category) | dict(overrides)


def parse_status_category(status: str, category: str) -> StatusCategory:
    """Return `category` in lower case. Raises a `BadInputError` that names `status` if it is not a valid category."""
    require(
        category.lower() in get_args(StatusCategory),
        f"Status {status!r} must map to taken, cancelled or interest, got {category!r}.",
    )
    return cast(StatusCategory, category.lower())


def build_status_flags(statuses: pd.Series, overrides: Mapping[str, str]) -> dict[str, pd.Series]:
    """Return the stored columns `cancelled` and `interest` for `statuses`. Each value is 1 or null."""
    categories = map_unique(statuses, lambda status: classify_status(status, overrides))
    return {name: (categories == name).astype(float).where(categories == name) for name in ("cancelled", "interest")}


def build_status_question(table_name: str, column_title: str, unknown_statuses: list[str]) -> Question:
    """Return the question that asks the user to classify `unknown_statuses`."""
    listed_statuses = unknown_statuses[:MAX_LISTED_STATUSES]
    listing = ", ".join(map(repr, listed_statuses))
    if len(unknown_statuses) > MAX_LISTED_STATUSES:
        listing += " and more"
    cause = f"{table_name}: the column {column_title!r} has unknown statuses: {listing}."
    remedy = (
        f'Classify each with --status "{unknown_statuses[0]}=taken", =cancelled or =interest; the mapping is saved. '
        "If the column is not the booking's status, load with --map status=."
    )
    return Question("status", cause, remedy, tuple(listed_statuses))


def parse_cancelled_flag(text: str) -> bool | None:
    """Parse `text` from a `cancelled` column. A cancellation date is True, and unrecognised text is None."""
    if _TRUE_PATTERN.fullmatch(text):
        return True
    if _FALSE_PATTERN.fullmatch(text):
        return False
    return {"cancelled": True, "taken": False}.get(classify_status(text, {}) or "")


@lru_cache(maxsize=10_000)
def _classify_slug(slug: str) -> str | None:
    rules = _compile_rules()
    for phrase, category in rules.categories_by_phrase.items():
        if slug == phrase or (category == "cancelled" and slug.startswith(f"{phrase}-")):
            return category
    categories = {category for category, pattern in rules.keyword_patterns.items() if pattern.search(slug)}
    if re.match(r"cancel+ed-", slug):  # The suffix is the cancellation reason.
        return "cancelled"
    if rules.ambiguity_pattern.search(slug):
        return None
    if "cancelled" in categories:  # Takes precedence, as in "quote expired" or "paid and refunded".
        return "cancelled"
    return categories.pop() if len(categories) == 1 else None


@cache
def _load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def _compile_rules() -> _StatusRules:
    def compile_keywords(keywords: str) -> re.Pattern:
        return re.compile(rf"(^|-)({'|'.join(keywords.replace('*', '[a-z]*').split())})($|-)")

    vocabulary = _load_vocabulary()
    return _StatusRules(
        _map_phrases_to_categories(vocabulary["phrases"]),
        {category: compile_keywords(keywords) for category, keywords in vocabulary["keywords"].items()},
        compile_keywords(vocabulary["ambiguous_words"]),
    )


def _map_phrases_to_categories(phrases_by_category: Mapping[str, str]) -> dict[str, str]:
    return {phrase: category for category, phrases in phrases_by_category.items() for phrase in phrases.split()}
