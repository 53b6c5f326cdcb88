"""The target date of a list: parsing of `when`, departure windows, and truncation of histories at that date."""

import re
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd

from travelrec.data import dates
from travelrec.errors import BadInputError, require
from travelrec.ranking.batch import UserBatch
from travelrec.serving.availability.schedule import DepartureWindows
from travelrec.serving.request import Request

NEXT = "next"
NEXT_SENTINEL = -np.inf  # Encodes `NEXT` in an array of epoch days.
MID_MONTH_OFFSET_DAYS = 14  # The offset of the middle of a month from its first day.
MAX_DEPARTURE_OFFSET_DAYS = 7  # A departure matches a target date within this many days on either side.
_MONTH_PATTERN = re.compile(r"\d{4}-\d\d")


def parse_target_day(when: str | date, today: float) -> float:
    """Convert `when` to an epoch day, or `NEXT` to `NEXT_SENTINEL`.

    A month has the form 2027-03 and converts to its middle day. For the month that contains `today`, the result is at
    least `today`.
    """
    text = when.isoformat() if isinstance(when, date) else str(when).strip()
    if text.lower() == NEXT:
        return NEXT_SENTINEL
    try:
        if _MONTH_PATTERN.fullmatch(text):
            mid_month_day = dates.to_epoch_day(f"{text}-01") + MID_MONTH_OFFSET_DAYS
            return max(mid_month_day, today) if str(dates.to_date(today)).startswith(text) else mid_month_day
        return dates.to_epoch_day(datetime.fromisoformat(text).replace(tzinfo=None))
    except ValueError:
        raise BadInputError(
            f"when must be a date such as 2027-03-20, a month such as 2027-03, or next, got {text!r}."
        ) from None


def require_dates(today: float) -> None:
    """Raise `BadInputError` if the reference day `today` is 0, which indicates undated bookings."""
    require(today, "The option when requires dated bookings, but no booking has a date.")


def apply_target_date(users: UserBatch, request: Request) -> UserBatch:
    """Return `users` with their histories truncated at `request.when`.

    Without `request.when`, the next occurrence of `request.filters.month` is the target date.
    """
    today = users.model.facts.today
    if request.when is not None:
        require_dates(today)
        return truncate_histories(users, np.full(len(users), parse_target_day(request.when, today)))
    if request.filters.month and users.when is None:
        current_month = int(dates.to_epoch_months(np.array(today)))
        month = current_month + (request.filters.month_number - 1 - current_month) % 12
        return truncate_histories(users, np.full(len(users), parse_target_day(str(np.datetime64(month, "M")), today)))
    return users


def build_departure_windows(users: UserBatch, request: Request) -> DepartureWindows:
    """Return the range of start days for each of `users`, from their column `when` or else `request.when`.

    The range is the target month, or `MAX_DEPARTURE_OFFSET_DAYS` around a target date, or else unbounded.
    """
    user_whens = users.table["when"].to_numpy()[users.table_rows] if "when" in users.table.column_names else None
    if users.when is None or (user_whens is None and request.when is None):
        return DepartureWindows(*np.full((3, len(users)), np.nan))
    codes, texts = pd.factorize(np.full(len(users), str(request.when), object) if user_whens is None else user_whens)
    days, months = np.floor(users.when), dates.to_epoch_months(users.when).astype("datetime64[M]")
    is_month = np.array([bool(_MONTH_PATTERN.fullmatch(text.strip())) for text in texts])[codes]
    is_next = np.array([text.strip().lower() == NEXT for text in texts])[codes]
    month_starts = months.astype("datetime64[D]").astype(float)
    month_ends = (months + dates.ONE_MONTH).astype("datetime64[D]").astype(float) - 1
    return DepartureWindows(
        first_days=np.where(is_month, month_starts, np.where(is_next, np.nan, days - MAX_DEPARTURE_OFFSET_DAYS)),
        last_days=np.where(is_month, month_ends, np.where(is_next, np.nan, days + MAX_DEPARTURE_OFFSET_DAYS)),
        preferred_days=np.where(is_month, np.nan, np.where(is_next, 0, days)),
    )


def truncate_histories(users: UserBatch, target_days: np.ndarray) -> UserBatch:
    """Return `users` with each history truncated at its entry in `target_days`, of shape (users,).

    `NEXT_SENTINEL` resolves to the end of the user's last visit that has started.
    """
    visits, today = users.visits, users.model.facts.today
    is_next = target_days == NEXT_SENTINEL
    has_started = np.isfinite(visits.day) & ~users.is_upcoming
    last_end_days = np.full(len(users), -np.inf)
    np.fmax.at(last_end_days, visits.user[has_started], (visits.day + np.nan_to_num(visits.nights))[has_started])
    when = np.where(is_next, np.where(np.isfinite(last_end_days), last_end_days, today), target_days)

    is_later = np.where(is_next[visits.user], users.is_upcoming, visits.day > when[visits.user])
    # For a past target day, a later visit counts as a future visit only if `booking_day` is at most `when`.
    is_past = (when < today) & ~is_next
    is_booked = ~is_past[visits.user] | (visits.booking_day <= when[visits.user])
    return replace(users, when=when, visits=visits.take(~is_later), future_visits=visits.take(is_later & is_booked))
