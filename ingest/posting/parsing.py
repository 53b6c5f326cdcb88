"""Parses a posted booking into the values of stored columns."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

import numpy as np

from travelrec import tables
from travelrec.arrow_tables import Record
from travelrec.errors import BadInputError
from travelrec.ingest.parsing import dates, numbers, statuses
from travelrec.ingest.posting.schema import PostedBooking
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.ingest.schema import headers
from travelrec.ingest.schema.column_profile import NULL_MARKERS
from travelrec.ingest.schema.format_inference import ALL_DATE_COLUMNS, PLACEHOLDER_DESTINATIONS
from travelrec.tables import NON_VISIT_FLAGS
from travelrec.text import slugify

_COPIED_FIELDS = ("user_id", "booking_id", "accommodation_cost", "transport_cost", "party_size", "rating")


@dataclass(frozen=True)
class PostedRow:
    """A parsed and resolved `PostedBooking`."""

    row_number: int  # The 1-based position in the post.
    digest: str  # A hash of the posted fields, so that a retry is detected even if the aliases have changed.
    values: Record  # The booking columns, with the ids of the trip components. None clears a flag.
    spellings: Record  # The `typed_` columns.
    names: Record  # The names of the user and the trip components, and the destination's `stated_country`.

    def merge_version(self, newer_row: PostedRow) -> PostedRow:
        """Return this row with the values of `newer_row` applied."""
        return PostedRow(
            self.row_number,
            _compute_digest([self.digest, newer_row.digest]),
            self.values | newer_row.values,
            self.spellings | newer_row.spellings,
            self.names | newer_row.names,
        )

    def raise_error(self, cause: str) -> NoReturn:
        """Raise `BadInputError` with the row number and `cause`."""
        raise BadInputError(f"Row {self.row_number}: {cause}. Nothing was stored.")


def parse_booking(row_number: int, booking: PostedBooking, resolver: Resolver) -> PostedRow:
    """Parse `booking` and resolve its names with `resolver`. An invalid value raises `BadInputError`."""
    fields = booking.model_dump(exclude_defaults=True)
    values = {name: fields[name] for name in _COPIED_FIELDS if name in fields}
    row = PostedRow(row_number, _compute_digest(fields), values, {}, {})
    if booking.user_name:
        row.names["user_name"] = booking.user_name
    if booking.currency:
        row.values["currency"] = numbers.find_currency_code(booking.currency) or booking.currency
    _parse_metadata(booking, row, resolver)
    _parse_trip(booking, row, resolver)
    _parse_dates(booking, row)
    if booking.status:
        category = statuses.classify_status(booking.status, resolver.get_status_mapping())
        if not category:
            row.raise_error(f"unknown status {booking.status!r}; use confirmed, cancelled or quote")
        row.values.update({flag: 1.0 if flag == category else None for flag in NON_VISIT_FLAGS}, status=booking.status)
    return row


def _compute_digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()


def _parse_metadata(booking: PostedBooking, row: PostedRow, resolver: Resolver) -> None:
    for name, value in booking.metadata.items():
        if not tables.get_metadata_columns([name]) or name != "_".join(headers.tokenize_header(name)):
            row.raise_error(f"metadata name {name!r} must be in snake_case, such as user_age, and not a booking field")
        row.values[name] = resolver.resolve_user_value(name, value)
        if name == "user_nationality":
            row.spellings["typed_nationality"] = value


def _parse_trip(booking: PostedBooking, row: PostedRow, resolver: Resolver) -> None:
    name = booking.destination
    if name and (name in NULL_MARKERS or name.lower() in PLACEHOLDER_DESTINATIONS):
        if not booking.destination_id:
            row.raise_error("no destination")
        name = None
    if booking.destination_id:
        row.values["destination_id"] = booking.destination_id
        row.names.update(destination=name, stated_country=booking.country and resolver.resolve_country(booking.country))
    elif name:
        location = [row.values.get(f"destination_{key}") for key in ("state", "latitude", "longitude")]
        place = resolver.resolve_place(name, booking.country, *location)
        row.values["destination_id"] = place.destination_id
        row.names.update(destination=place.destination, stated_country=place.country)
        row.spellings.update(typed_destination=name, typed_country=booking.country)
    for component in ("accommodation", "transport"):
        if (spelling := getattr(booking, component)) and spelling not in NULL_MARKERS:
            row.names[component] = resolver.resolve_term(component, spelling)
            row.spellings[f"typed_{component}"] = spelling
            row.values[f"{component}_id"] = slugify(row.names[component])


def _parse_dates(booking: PostedBooking, row: PostedRow) -> None:
    for name in ALL_DATE_COLUMNS:
        if text := getattr(booking, name):
            try:
                timestamp = datetime.fromisoformat(text).replace(tzinfo=None, microsecond=0)
            except ValueError:
                row.raise_error(f"{name} must be a date such as 2027-03-20, got {text!r}")
            if dates.is_out_of_range(np.array([timestamp], "datetime64[s]"))[0]:
                row.raise_error(f"{name} is outside the supported date range, got {text!r}")
            row.values[name] = timestamp.isoformat(" ").removesuffix(" 00:00:00")
