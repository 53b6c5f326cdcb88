"""The request and result schemas of a post."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from travelrec import consent

MAX_POSTED_BOOKINGS = 1000
MAX_TEXT_LENGTH = 500
MAX_METADATA_COUNT = 100  # Limits the metadata names of one booking, and those of the store after a post.

Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH, pattern=r"^[^\x00]*$")]
# A string, because pydantic would parse the number 20270320 as a Unix timestamp.
IsoDate = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d", max_length=MAX_TEXT_LENGTH, examples=["2027-03-20"])]
MetadataName = Annotated[str, Field(pattern=r"^(user|destination|accommodation|transport)_", max_length=100)]
MetadataValue = Annotated[Text, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]
Amount = Annotated[float, Field(ge=0, le=1e12)]


class PostedBooking(BaseModel):
    """One booking to upsert. An omitted field retains its stored value, and posting is idempotent."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    user_id: Text
    booking_id: Text | None = None
    """A later post with the same `booking_id` updates or cancels this booking, even if other fields differ."""
    user_name: Text | None = None
    destination: Text | None = None
    """`destination` or `destination_id` is required, unless `booking_id` is stored."""
    destination_id: Text | None = None
    country: Text | None = None
    accommodation: Text | None = None
    transport: Text | None = None
    start_date: IsoDate | None = None
    end_date: IsoDate | None = None
    booking_date: IsoDate | None = None
    accommodation_cost: Amount | None = None
    transport_cost: Amount | None = None
    currency: Text | None = None
    party_size: Annotated[int, Field(ge=1, le=10_000)] | None = None
    rating: Amount | None = None
    status: Text | None = None
    metadata: Annotated[dict[MetadataName, MetadataValue], Field(max_length=MAX_METADATA_COUNT)] = {}
    """Attributes of the user or a trip component, such as `user_age` or `accommodation_stars`."""

    @field_validator("metadata", mode="before")
    @classmethod
    def _fill_empty_consent(cls, metadata: object) -> object:
        """Replace each empty consent value in `metadata` with "no", as the file loader does."""
        if not isinstance(metadata, dict):
            return metadata
        columns = consent.find_consent_value_columns(map(str, metadata))
        return metadata | {name: "no" for name in columns if metadata.get(name, "no") in ("", None)}

    @model_validator(mode="after")
    def require_destination(self) -> Self:
        if not (self.destination or self.destination_id or self.booking_id):
            raise ValueError("a booking needs destination, destination_id or a stored booking_id")
        return self


PostedBookings = Annotated[list[PostedBooking], Field(min_length=1, max_length=MAX_POSTED_BOOKINGS)]


@dataclass
class PostResult:
    """Counts of the posted bookings. `forgotten` counts those skipped because their user has been erased."""

    new: int = 0
    updated: int = 0
    unchanged: int = 0
    forgotten: int = 0
