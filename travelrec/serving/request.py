"""A validated request for recommendation lists."""

from dataclasses import dataclass
from typing import Literal

from travelrec.errors import require, require_known_options
from travelrec.options import OPTION_NAMES, ListOptions, Options, require_in_range
from travelrec.tables import OFFER_COLUMNS, RECOMMENDATION_COLUMNS

MAX_LIST_LENGTH = 10_000


@dataclass(frozen=True)
class Request(ListOptions):
    """The caller's `ListOptions`, plus the internal parameters of a list."""

    k: int = 10
    # Columns to append to the documented columns, such as `trip_id` or `choice_probability`.
    extra_columns: tuple[str, ...] = ()
    destination: int | None = None  # The index of the only destination to offer, for an audience.
    consent_columns: tuple[str, ...] = ()  # The store's consent columns, if the request checks consent.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_in_range("k", self.k, 1, MAX_LIST_LENGTH)

    @classmethod
    def from_options(cls, k: int, options: Options, is_bulk: bool = False) -> Request:
        """Build a request for `k` items from the keyword arguments `options`. `max_share` requires `is_bulk`."""
        require_known_options(options, OPTION_NAMES)
        require(is_bulk or options.get("max_share") is None, "--max-share requires --all or --requests.")
        return cls(k, **options)

    @property
    def visit_policy(self) -> Literal["exclude", "include", "only"]:
        """The policy for items that the user has visited."""
        return "only" if self.only_visited else "include" if self.include_visited else "exclude"

    def list_columns(self, has_when: bool) -> list[str]:
        """Return the column names of the result. `has_when` adds the column `when`."""
        cost_columns = ("cost", "nightly_cost", "party_size") if self.typical_cost else ()
        when_columns = ("when",) if has_when else ()
        return [*RECOMMENDATION_COLUMNS, *cost_columns, *when_columns, *OFFER_COLUMNS, *self.extra_columns]
