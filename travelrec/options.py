"""The options of a recommendation list, each declared once with its default, bounds and help text.

The command line, the HTTP API and the dashboard derive their parameters from `OPTION_SPECS`. To add an option, add a
field to `Filters` or `ListOptions`, and read it where it takes effect. This module imports no array library.
"""

import calendar
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date
from typing import Any, Literal, get_args, get_origin

from travelrec.errors import reject_unknown_keywords, require

MAX_AMOUNT = 1e12
MAX_PARTY_SIZE = 10_000
MIN_SHARE = 0.001

Level = Literal["destination", "trip"]
Options = dict[str, Any]  # Keyword arguments for `ListOptions`.


class UserId(str):
    """A user's id that is never taken for a name. An error about it names no other user."""


@dataclass(frozen=True)
class OptionSpec:
    """How the command line, HTTP and the dashboard expose one field of `Filters` or `ListOptions`."""

    value_type: Any  # The type of one value: bool, int, float, str or a `Literal`.
    help: str
    name: str = ""  # The HTTP parameter. Defaults to `field_name`.
    is_repeatable: bool = False
    bounds: tuple[float, float] | None = None  # Inclusive.
    metavar: str | None = None
    label: str | None = None  # Of the dashboard's control. None for no control in the filter menu.
    chip: str | None = None  # Formats an active value in the dashboard. None if the dashboard does not read the option.
    field_name: str = ""
    default: Any = None

    @property
    def dashed_name(self) -> str:
        """The name on the command line and in the dashboard's URL."""
        return self.name.replace("_", "-")


def _declare_option(default: Any, value_type: Any, help: str, **settings: Any) -> Any:
    """Return a dataclass field that carries an `OptionSpec`. `settings` are the spec's other fields."""
    spec = OptionSpec(value_type, help, is_repeatable=default == (), default=default, **settings)
    return field(default=default, metadata={"spec": spec})


def _collect_specs(options_type: Any) -> dict[str, OptionSpec]:
    """Return the specs that the dataclass `options_type` declares, by field name."""
    specs = {member.name: member.metadata["spec"] for member in fields(options_type) if member.metadata}
    return {name: replace(spec, name=spec.name or name, field_name=name) for name, spec in specs.items()}


def _validate_values(options: object, specs: Mapping[str, OptionSpec]) -> None:
    for name, spec in specs.items():
        value = getattr(options, name)
        if spec.bounds and value is not None:
            require_in_range(name, value, *spec.bounds)
            require(spec.value_type is not int or value == int(value), f"{name} must be an integer, got {value!r}.")
        if get_origin(spec.value_type) is Literal:
            choices = get_args(spec.value_type)
            require(value in choices, f"{name} must be {' or '.join(choices)}, got {value!r}.")


def require_in_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `BadInputError` unless `minimum` <= `value` <= `maximum`. The message names the parameter `name`."""
    require(minimum <= value <= maximum, f"{name} must be from {minimum:,.15g} to {maximum:,.15g}, got {value!r}.")


def split_assignment(text: str, option_name: str) -> tuple[str, str]:
    """Split `text` of the form NAME=VALUE at its first equals sign. An error message names `option_name`."""
    name, separator, value = text.partition("=")
    require(separator, f"{option_name} must have the form NAME=VALUE, got {text!r}.")
    return name.strip(), value.strip()


def parse_assignments(texts: Iterable[str] | None, option_name: str) -> dict[str, str]:
    """Return the NAME=VALUE `texts` as a dict. The last value of a name wins."""
    return dict(split_assignment(text, option_name) for text in texts or ())


@reject_unknown_keywords
@dataclass(frozen=True)
class Filters:
    """Conditions on trips. A trip must pass each filter that is set, and match any one of a filter's values."""

    budget: float | None = _declare_option(
        None, float, "At most this much per person and night.",
        bounds=(0, MAX_AMOUNT), label="Budget a person and night{currency}", chip="At most {} a night",
    )  # fmt: skip
    countries: Sequence[str] = _declare_option(
        (), str, "Only this country.", name="country", label="Country", chip="Country: {}"
    )
    accommodations: Sequence[str] = _declare_option(
        (), str, "Only this accommodation.", name="accommodation", label="Accommodation", chip="Accommodation: {}"
    )
    transports: Sequence[str] = _declare_option(
        (), str, "Only this transport.", name="transport", label="Transport", chip="Transport: {}"
    )
    month: int | str | None = _declare_option(
        None, str, "Only trips taken or offered in this month, by name or number.", label="Runs in", chip="Runs in {}"
    )
    exclude: Sequence[str] = _declare_option(
        (), str, "Not this destination or country.", metavar="PLACE", label="Leave out", chip="Not {}"
    )
    catalog_only: bool = _declare_option(False, bool, "Only trips in your catalog.", chip="In my catalog")
    tags: Sequence[str] = _declare_option(
        (), str, "Only trips with this tag.", name="tag", metavar="WORD", label="Tag", chip="Tag: {}"
    )
    party: int | None = _declare_option(
        None, int, "How many travel. Prices and places are for them.",
        bounds=(1, MAX_PARTY_SIZE), label="Party of", chip="Party of {}",
    )  # fmt: skip
    total: float | None = _declare_option(
        None, float, "At most this much for the whole trip.",
        bounds=(0, MAX_AMOUNT), label="Whole trip at most{currency}", chip="At most {} in all",
    )  # fmt: skip
    where: Mapping[str, str | Sequence[str]] | Sequence[str] = _declare_option(
        (), str, "Only users, or trips, with this value.", metavar="COLUMN=VALUE", label="Only trips with", chip="{}"
    )
    include_unlisted: bool = _declare_option(
        False, bool, "Also trips that your catalog does not list.",
        label="Include trips outside my catalog", chip="Also trips outside my catalog",
    )  # fmt: skip

    def __post_init__(self) -> None:
        normalized: dict[str, object] = {"where": _group_conditions(self.where)}
        if self.month is not None:
            normalized["month"] = _parse_month(str(self.month))
        for name, spec in _FILTER_SPECS.items():
            if spec.is_repeatable and name not in normalized:
                values = getattr(self, name)
                normalized[name] = (values,) if isinstance(values, str) else tuple(values)
        vars(self).update(normalized)
        _validate_values(self, _FILTER_SPECS)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def month_number(self) -> int:
        """The month from 1 to 12, or 0 for any month."""
        return int(self.month or 0)

    @property
    def conditions(self) -> dict[str, tuple[str, ...]]:
        """The accepted values of `where`, by column."""
        return _group_conditions(self.where)


def _parse_month(text: str) -> int:
    names = {number: calendar.month_name[number].lower() for number in range(1, 13)}
    matches = [
        number for number, name in names.items() if text.lstrip("0") == str(number) or name.startswith(text.lower())
    ]
    require(len(matches) == 1, f"month must be a month's name or a number from 1 to 12, got {text!r}.")
    return matches[0]


def _group_conditions(where: Mapping[str, str | Sequence[str]] | Sequence[str]) -> dict[str, tuple[str, ...]]:
    if isinstance(where, Mapping):
        return {
            column: tuple(map(str, values if isinstance(values, list | tuple) else [values]))
            for column, values in where.items()
        }
    values_by_column: dict[str, tuple[str, ...]] = {}
    for condition in [where] if isinstance(where, str) else where:
        column, value = split_assignment(condition, "where")
        values_by_column[column] = (*values_by_column.get(column, ()), value)
    return values_by_column


_FILTER_SPECS = _collect_specs(Filters)


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """The keyword arguments of every call that makes lists. A field without a spec is not exposed on every command."""

    level: Level = _declare_option("destination", Level, "What is ranked.")
    include_visited: bool = _declare_option(False, bool, "Offer visited places too.")
    only_visited: bool = _declare_option(False, bool, "Offer only places to return to.")
    when: str | date | None = _declare_option(
        None, str, "When the trip is for. By default the coming months.", metavar="DATE|YYYY-MM|next"
    )
    filters: Filters = field(default_factory=Filters)
    variety: float = _declare_option(
        0.0, float, "From 0 to 1: trade a little accuracy for more varied lists.",
        bounds=(0, 1), label="Variety", chip="Variety {}",
    )  # fmt: skip
    max_share: float | None = None  # The maximum fraction of all users' lists that may contain one destination.
    reasons: bool = True
    typical_cost: bool = False  # Whether to add the columns `cost`, `nightly_cost` and `party_size`.
    ignore_consent: bool = True  # Whether users without consent get a list. An audience defaults to False.

    def __post_init__(self) -> None:
        _validate_values(self, _LIST_SPECS)
        if self.max_share is not None:
            require_in_range("max_share", self.max_share, MIN_SHARE, 1)
        require(isinstance(self.filters, Filters), f"filters must be a travelrec.Filters, got {self.filters!r}.")


_LIST_SPECS = _collect_specs(ListOptions)
OPTION_NAMES = tuple(member.name for member in fields(ListOptions))
OPTION_SPECS = {spec.name: spec for spec in (*_LIST_SPECS.values(), *_FILTER_SPECS.values())}


def build_options(values: Mapping[str, Any]) -> Options:
    """Convert `values`, keyed as `OPTION_SPECS` is, to keyword arguments. A missing or None value takes its default."""

    def select_values(specs: Mapping[str, OptionSpec]) -> Options:
        return {
            name: spec.default if values.get(spec.name) is None else values[spec.name] for name, spec in specs.items()
        }

    return select_values(_LIST_SPECS) | {"filters": Filters(**select_values(_FILTER_SPECS))}
