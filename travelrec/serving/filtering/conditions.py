"""Matching of `--where` conditions and `--tag` values against the metadata columns of users and trips."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.errors import BadInputError, NotFoundError
from travelrec.text import map_unique, slugify

_BOOLEAN_SYNONYMS = ("yes true y 1 ja oui si sim", "no false n 0 nein non nao")
_CANONICAL_BOOLEANS = {word: synonyms for synonyms in _BOOLEAN_SYNONYMS for word in synonyms.split()}
_PREFIX_ALIASES = {"customer": "user", "client": "user", "guest": "user", "traveller": "user", "traveler": "user"}
_PREFIX_ALIASES |= {"hotel": "accommodation", "property": "accommodation", "place": "destination"}


def resolve_column(name: str, columns: Collection[str]) -> str:
    """Return the entry of `columns` that `name` refers to. An ambiguous or unknown `name` raises an error.

    `Hotel Adults Only`, `adults_only` and `accommodation_adults_only` all resolve to the same column.
    """
    normalized_name = slugify(name).replace("-", "_")
    prefix, _, suffix = normalized_name.partition("_")
    for candidate in (normalized_name, f"{_PREFIX_ALIASES.get(prefix, prefix)}_{suffix}"):
        exact_matches = [column for column in columns if column == candidate]
        matches = exact_matches or [column for column in columns if column.partition("_")[2] == candidate]
        if len(matches) > 1:
            raise BadInputError(f"The where column {name!r} is ambiguous. Specify {' or '.join(matches)}.")
        if matches:
            return matches[0]
    raise NotFoundError(f"No user or trip has a column {name!r}. Valid columns: {', '.join(columns) or 'none'}.")


def match_values(table: pd.DataFrame, column: str, values: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows of `table` whose `column` equals or lists one of `values`.

    The comparison is case-insensitive. An empty cell matches no value.
    """
    accepted_values = set(map(_normalize_value, values))
    cells = tables.reindex_columns(table, [column])[column]
    return map_unique(cells, lambda cell: bool(accepted_values & _parse_cell(cell)), "float").to_numpy() > 0


def match_tag(trips: pd.DataFrame, tag: str) -> np.ndarray:
    """Return a mask of the `trips` that have `tag` in any metadata column. Raise `NotFoundError` on no match."""
    columns = tables.get_metadata_columns(trips.columns)
    is_match = np.any([np.zeros(len(trips), bool), *(match_values(trips, column, [tag]) for column in columns)], axis=0)
    if not is_match.any():
        known_tags = {
            value for column in columns for cell in trips[column].dropna().unique() for value in _parse_cell(cell)
        }
        suggestions = get_close_matches(slugify(tag), known_tags, 5)
        hint = f" Closest matches: {', '.join(suggestions)}." if suggestions else ""
        raise NotFoundError(f"No trip has the tag {tag!r}.{hint}")
    return is_match


def _parse_cell(cell: str) -> set[str]:
    """Return the normalized values of the unsplit `cell` and of each of its delimited entries."""
    return {_normalize_value(value) for value in [cell, *re.split("[;|,]", cell)] if value.strip()}


def _normalize_value(value: str) -> str:
    return _CANONICAL_BOOLEANS.get(slugify(value), slugify(value))
