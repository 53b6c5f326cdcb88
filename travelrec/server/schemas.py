"""The pydantic models of requests and responses, from which the OpenAPI document is generated.

The names and docstrings of the body models appear in that document.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from travelrec.errors import require
from travelrec.options import OPTION_SPECS, Options, OptionSpec, build_options, parse_assignments

MAX_LIST_LENGTH = 200
MAX_TEXT_LENGTH = 500
MAX_REPEATED_VALUES = 100  # Per repeatable query parameter.

Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
Texts = Annotated[Sequence[Text], Field(max_length=MAX_REPEATED_VALUES)]
ListLength = Annotated[int, Field(ge=1, le=MAX_LIST_LENGTH)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _UserQuery(_StrictModel):
    """Selects a stored user by `user`, an ad hoc user by `been_to` and `attribute`, or else an anonymous user."""

    user: Text | None = Field(None, description="A user id. Names are not resolved.")
    been_to: Texts = Field((), description="The visited destinations of an ad hoc user, oldest first.")
    attribute: Texts = Field((), description="The attributes of an ad hoc user, such as age=35.")
    when: Text | None = Field(None, description="A date, a month such as 2027-03, or next.")

    def parse_attributes(self) -> dict[str, str]:
        return parse_assignments(self.attribute, "attribute")

    def is_stored_user(self) -> bool:
        """Return whether `user` is set. Raise `BadInputError` if `been_to` or `attribute` is also set."""
        require(
            not (self.user and (self.been_to or self.attribute)),
            f"user={self.user!r} cannot be combined with been_to or attribute. Pass one or the other, not both.",
        )
        return self.user is not None


class _ListQueryBase(_UserQuery):
    k: ListLength = 10

    def get_options(self) -> Options:
        return build_options(vars(self))


def _build_field(spec: OptionSpec) -> Any:
    """Return the pydantic annotation and default of the query parameter for `spec`."""
    minimum, maximum = spec.bounds or (None, None)
    annotation: Any = Texts if spec.is_repeatable else Text if spec.value_type is str else spec.value_type
    annotation = Annotated[annotation, Field(ge=minimum, le=maximum)] if spec.bounds else annotation
    return annotation | None if spec.default is None else annotation, Field(spec.default, description=spec.help)


if TYPE_CHECKING:
    ListQuery = _ListQueryBase
else:
    ListQuery = create_model(
        "ListQuery",
        __base__=_ListQueryBase,
        __doc__="The options of `travelrec recommend`.",
        **{name: _build_field(spec) for name, spec in OPTION_SPECS.items()},
    )


class ExplanationQuery(_UserQuery):
    """The query parameters of GET /explanation."""

    destination: Text


class SimilarQuery(_StrictModel):
    """The query parameters of GET /similar."""

    destination: Text
    k: ListLength = 10


class Feedback(_StrictModel):
    user: Text = Field(description="A user id.")
    destination: Text
    verdict: Literal["yes", "no", "clear"]


class _RankedDestination(BaseModel):
    rank: int
    destination_id: str
    destination: str | None
    country: str | None
    reason: str


class Recommendation(_RankedDestination):
    user_id: str
    user_name: str | None
    accommodation: str | None
    transport: str | None
    score: float
    confidence: float | None
    price: float | None
    currency: str | None
    nights: float | None
    start_date: str | None
    product_id: str | None


class Recommendations(BaseModel):
    model: str
    recommendations: list[Recommendation]
    why_short: str | None = None


class SimilarDestination(_RankedDestination):
    likeness: float


class SimilarDestinations(BaseModel):
    similar: list[SimilarDestination]


class Explanation(BaseModel):
    destination: str
    score: float | None
    reason: str
    visited: bool
    signals: list[dict[str, str | float | None]]
    paths: list[dict[str, str | float | None]]


class Acknowledgement(BaseModel):
    message: str


class Health(BaseModel):
    model: str
    model_is_stale: bool


class Error(BaseModel):
    error: str
