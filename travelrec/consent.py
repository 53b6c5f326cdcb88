"""Detection and interpretation of the user columns that record consent to be contacted.

Each consent column has a date column, which stores when the user stated the current value.
"""

import re
from collections.abc import Iterable
from datetime import datetime

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.text import map_unique, slugify

UNKNOWN_DATE = "0001-01-01"  # The date of a consent granted in a users table. It sorts before all booking dates.
DATE_PREFIX = "consent_date_"

_CONSENT_PATTERN = re.compile(
    r"^user_.*(consent|opt(ed)?_?(in|out)|subscri|newsletter|mailing|marketing(_?(ok|allowed|emails?))?$|permission|gdpr|do_not_"
    r"|contactable|(may|can|ok_to)_(contact|email|call)|einwilligung|consenso|consentim)"
)
_OPT_OUT_PATTERN = re.compile(r"opt(ed)?_?out|unsubscri|do_not_")
_DETAIL_PATTERN = re.compile(
    r"_(date|at|on|time|source|reason|address|street|city|state|country|code|zip|name|id)(_|$)"
)
_TRUE_VALUES = frozenset(["yes", "true", "y", "t", "x", "1", "ja", "oui", "si", "sim", "wahr", "vrai"])
_FALSE_VALUES = frozenset(["no", "false", "n", "f", "0", "nein", "non", "nao", "falsch", "faux"])
_GRANTED_VALUES = frozenset(["subscribed", "opt-in", "opted-in", "granted", "given", "agreed", "accepted", "consented"])
_WITHDRAWN_VALUES = frozenset(
    ["unsubscribed", "opt-out", "opted-out", "withdrawn", "revoked", "denied", "declined", "refused"]
)
_RECOGNIZED_VALUES = _TRUE_VALUES | _FALSE_VALUES | _GRANTED_VALUES | _WITHDRAWN_VALUES


def is_consent_column(column: str) -> bool:
    """Return whether the name `column` refers to consent or to a detail of it, such as its source."""
    return bool(_CONSENT_PATTERN.search(column))


def get_date_column(column: str) -> str:
    """Return the name of the date column of the consent column `column`."""
    return DATE_PREFIX + column.removeprefix("user_")


def find_consent_value_columns(columns: Iterable[str]) -> list[str]:
    """Return the consent columns in `columns`, including each column for which only the date column is present."""
    names = {f"user_{name.removeprefix(DATE_PREFIX)}" if name.startswith(DATE_PREFIX) else name for name in columns}
    return sorted(name for name in names if is_consent_column(name) and not _DETAIL_PATTERN.search(name))


def list_columns(columns: Iterable[str]) -> list[str]:
    """Return the consent columns in `columns`, each followed by its date column."""
    return [name for column in find_consent_value_columns(columns) for name in (column, get_date_column(column))]


def create_timestamp() -> str:
    """Return the current time as an ISO timestamp. It sorts after a booking's date-only value for the same day."""
    return datetime.now().isoformat(timespec="microseconds")


def is_contact_permitted(column: str, value: str | None) -> bool:
    """Return whether `value` in the consent column `column` permits contact.

    A missing value is false, which denies contact in an opt-in column and permits it in an opt-out column.
    """
    slug = slugify(value or "no")
    return slug in _GRANTED_VALUES or slug in (_FALSE_VALUES if _OPT_OUT_PATTERN.search(column) else _TRUE_VALUES)


def find_permitting_values(column: str, values: pd.Series) -> np.ndarray:
    """Return a mask of the `values` of the consent column `column` that permit contact."""
    return map_unique(values.fillna("no"), lambda value: is_contact_permitted(column, value), "boolean").to_numpy(bool)


def find_consenting_users(users: pd.DataFrame, columns: Iterable[str]) -> np.ndarray:
    """Return a mask of the `users` for whom all consent `columns` permit contact."""
    is_consenting = np.ones(len(users), bool)
    for column in columns:
        is_consenting &= find_permitting_values(column, tables.reindex_columns(users, [column])[column])
    return is_consenting


def find_withdrawn_users(users: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `users` who denied consent through a post, a users table or an edit.

    Such a denial has a full timestamp, and cannot be derived again from the bookings.
    """
    is_withdrawn = np.zeros(len(users), bool)
    for column in find_consent_value_columns(users.columns):
        values, dates = (
            series for _, series in tables.reindex_columns(users, [column, get_date_column(column)]).items()
        )
        is_withdrawn |= values.notna() & ~find_permitting_values(column, values) & (dates.str.len() > len(UNKNOWN_DATE))
    return is_withdrawn


def has_consent_values(column: str, values: pd.Series) -> bool:
    """Return False for an opt-in `column`, such as `subscription`, whose non-null `values` are all unrecognized."""
    distinct_slugs = set(map(slugify, values.dropna().unique()))
    return bool(not distinct_slugs or distinct_slugs & _RECOGNIZED_VALUES or _OPT_OUT_PATTERN.search(column))
