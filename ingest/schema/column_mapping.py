"""Assignment of columns to fields: the user's explicit mapping first, then header matches that the values confirm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from travelrec import tables
from travelrec.errors import BadInputError, Question
from travelrec.ingest.parsing.numbers import find_header_currency
from travelrec.ingest.schema import headers
from travelrec.ingest.schema.column_profile import MAJORITY_FRACTION, MINORITY_FRACTION, ColumnProfile
from travelrec.ingest.schema.headers import (
    CONSTANT_COLUMN_PREFIX,
    HeaderPattern,
    canonicalize_header,
    normalize_header,
    tokenize_header,
)
from travelrec.tables import REJECTED_ROW_COLUMNS, Kind

SAMPLE_ROW_COUNT = 20_000  # The number of leading rows on which columns are profiled.
MIN_CONTRADICTING_CELLS = 3  # Fewer invalid cells are treated as typos, and do not invalidate a header match.
DATE_PARTS = ("day", "month", "year")
DATE_PART_FIELDS = {name: [f"{name.removesuffix('date')}{part}" for part in DATE_PARTS] for name in tables.DATE_COLUMNS}
_IDENTIFYING_FIELDS = {  # A table that refers to a node type must have at least one of its fields.
    "user": ("user_id", "user_name", "first_name", "last_name"),
    "destination": ("destination", "destination_id", "country"),
}
_MAX_LISTED_COLUMNS = 40  # In an error message.


@dataclass
class ColumnMapping:
    """The assignment of one table's columns to fields, with the notes and questions that inference produced."""

    table_name: str
    kind: Kind
    header: Sequence[str]
    profiles: list[ColumnProfile]  # One per column of `header`.
    fields: dict[str, int] = field(default_factory=dict)  # The column index of each field.
    explicit_fields: set[str] = field(default_factory=set)  # The fields that the user mapped or disabled.
    identity_columns: tuple[int, ...] = ()  # The indices of the --identify columns, which together identify a user.
    reassignments: dict[str, str] = field(
        default_factory=dict
    )  # By field: the header that validation assigned, or "" if it unmapped the field.
    notes: list[str] = field(default_factory=list)
    remedies: dict[str, str] = field(default_factory=dict)  # For a note, the option that overrides its decision.
    questions: list[Question] = field(default_factory=list)

    @property
    def unused_columns(self) -> list[int]:
        """The indices of the columns that are neither mapped nor reserved."""
        used_columns = {*self.fields.values(), *self.identity_columns}
        return [
            index
            for index, title in enumerate(self.header)
            if index not in used_columns and not headers.is_reserved(title)
        ]

    @property
    def header_currencies(self) -> dict[str, str]:
        """The currency code of each cost field whose column title specifies one."""
        codes = {name: find_header_currency(self.get_title(name)) for name in self.fields if name.endswith("cost")}
        return {name: code for name, code in codes.items() if code}

    @property
    def is_user_id_email(self) -> bool:
        return "email" in self.get_tokens("user_id")

    @property
    def error_column_index(self) -> int | None:
        """The index of the error message column if the table is a file of rejected rows, otherwise None."""
        return self.header.index(REJECTED_ROW_COLUMNS[1]) if REJECTED_ROW_COLUMNS[1] in self.header else None

    def get_title(self, field_name: str) -> str:
        return self.header[self.fields[field_name]]

    def get_tokens(self, field_name: str) -> tuple[str, ...]:
        """Return the canonical tokens of the column title of `field_name`, or () if the field is unmapped."""
        return canonicalize_header(self.get_title(field_name)) if field_name in self.fields else ()

    def get_profile(self, field_name: str) -> ColumnProfile:
        return self.profiles[self.fields[field_name]]

    def is_inferred(self, field_name: str) -> bool:
        """Return whether `field_name` was mapped by inference rather than by the user."""
        return field_name in self.fields and field_name not in self.explicit_fields

    def is_assignable(self, field_name: str) -> bool:
        """Return whether `field_name` is neither mapped nor disabled by the user."""
        return field_name not in self.fields and field_name not in self.explicit_fields

    def reassign_column(self, column_index: int, field_name: str | None, reason: str) -> None:
        """Map the column at `column_index` to `field_name`, or unmap it if that is None, and note the `reason`."""
        title = self.header[column_index]
        for previous_field in [name for name, index in self.fields.items() if index == column_index]:
            del self.fields[previous_field]
            self.reassignments[previous_field] = ""
        if field_name:
            self.fields[field_name], self.reassignments[field_name] = column_index, title
        self.notes.append(f"{title!r} is {f'read as {field_name}' if field_name else 'not used'}, since {reason}.")

    def add_question(self, cause_suffix: str, remedy: str) -> None:
        """Record a question about the columns, whose cause is `table_name` followed by `cause_suffix`."""
        self.questions.append(Question("column", f"{self.table_name}{cause_suffix}", remedy))


def infer_column_mapping(
    table_name: str,
    header: Sequence[str],
    rows: pd.DataFrame,
    kind: Kind,
    mapping: Mapping[str, str],
    identify: Sequence[str],
) -> ColumnMapping:
    """Assign the columns in `header` to fields, validating header matches against the values in `rows`.

    `mapping` gives explicit column titles by field, where "" disables the field. `identify` lists the titles of the
    columns that together identify a user.
    """
    profiles = [ColumnProfile(rows[index].iloc[:SAMPLE_ROW_COUNT]) for index in range(len(header))]
    column_mapping = ColumnMapping(table_name, kind, header, profiles)
    column_mapping.identity_columns = tuple(_find_column_index(column_mapping, title) for title in identify)
    constant_columns = {
        title.removeprefix(CONSTANT_COLUMN_PREFIX): title
        for title in header
        if title.startswith(CONSTANT_COLUMN_PREFIX)
    }
    for field_name, title in {**mapping, **constant_columns}.items():
        _validate_field_name(field_name)
        column_mapping.explicit_fields.add(field_name)
        if title:
            column_mapping.fields[field_name] = _find_column_index(column_mapping, title)

    has_trips = kind in ("bookings", "catalog")
    if has_trips:
        _assign_date_parts(column_mapping)
    contradicted_matches = _assign_by_patterns(column_mapping, headers.get_patterns(kind))
    if has_trips:
        has_destination = bool(column_mapping.fields.keys() & {"destination", "destination_id"})
        _assign_by_patterns(column_mapping, headers.get_fallback_patterns(has_destination))
        _assign_state(column_mapping)
    for field_name, index in contradicted_matches.items():
        if not column_mapping.is_assignable(field_name) or index not in column_mapping.unused_columns:
            continue
        if sum(profiles[index].top_value_counts.values()) < MIN_CONTRADICTING_CELLS:
            column_mapping.fields[field_name] = index
        else:
            example = next(iter(profiles[index].top_value_counts))
            column_mapping.add_question(
                f": the column {header[index]!r} matches {field_name}, but has invalid values such as "
                f"{example[:40]!r}.",
                f'Ignore it with --map {field_name}=, or force the mapping with --map "{field_name}={header[index]}".',
            )
    if kind != "feedback":
        _assign_metadata(column_mapping)
    return column_mapping


def check_required_fields(column_mapping: ColumnMapping) -> None:
    """Add a question to `column_mapping` if the table lacks a required user column or destination column."""
    kind = column_mapping.kind
    for node_type, field_names in _IDENTIFYING_FIELDS.items():
        is_user = node_type == "user"
        is_required = kind in tables.USER_TABLE_KINDS if is_user else kind != "users"
        is_mapped = bool(column_mapping.fields.keys() & field_names or (is_user and column_mapping.identity_columns))
        if is_required and not is_mapped:
            constant_field = "user_name" if is_user else "destination"
            column_mapping.add_question(
                f" has no column for the {node_type} ({field_names[0]} or {field_names[1]}). "
                f"Available columns: {_format_titles(column_mapping)}.",
                f"Map a column with --map {field_names[0]}=COLUMN, or set a constant with --set {constant_field}=NAME.",
            )


def list_known_fields() -> list[str]:
    """Return the names of all fields except metadata."""
    return [*headers.list_fields(), *(name for part_fields in DATE_PART_FIELDS.values() for name in part_fields)]


def _validate_field_name(field_name: str) -> None:
    if field_name not in list_known_fields() and not (
        tables.get_metadata_columns([field_name]) and field_name == "_".join(tokenize_header(field_name))
    ):
        raise BadInputError(
            f"Unknown field {field_name!r}. Use one of {', '.join(tables.FIELDS)}, duration, booking_date, total_cost, "
            "nightly_cost, or a name such as user_segment for metadata."
        )


def _assign_by_patterns(column_mapping: ColumnMapping, patterns: Mapping[str, list[HeaderPattern]]) -> dict[str, int]:
    """Assign each field in `patterns` the column of its first matching pattern whose values are valid.

    Returns a column index for each field with a non-tentative match that the values contradict.
    """
    header, profiles = column_mapping.header, column_mapping.profiles
    contradicted_matches: dict[str, int] = {}
    unassigned_columns = [
        index
        for index, title in enumerate(header)
        if index not in column_mapping.fields.values() and not headers.is_reserved(title)
    ]
    match_keys = {index: headers.build_match_keys(canonicalize_header(header[index])) for index in unassigned_columns}
    for field_name in filter(column_mapping.is_assignable, patterns):
        if all(name in column_mapping.fields for name in DATE_PART_FIELDS.get(field_name, [field_name])):
            continue
        for pattern in patterns[field_name]:
            matching_columns = [index for index in unassigned_columns if pattern.match_keys & match_keys[index]]
            # The tentative title "Note" usually labels free text, so a rating requires a higher fraction.
            min_fraction = MAJORITY_FRACTION if pattern.is_tentative and field_name == "rating" else MINORITY_FRACTION
            valid_columns = [
                index
                for index in matching_columns
                if profiles[index].compute_valid_fraction(field_name, pattern.is_tentative) >= min_fraction
            ]
            if valid_columns:
                index = _select_column(column_mapping, field_name, valid_columns)
                # A column titled "user" holds ids as often as names, and an id must be preserved verbatim.
                is_id = normalize_header(header[index]) == "user" and column_mapping.is_assignable("user_id")
                column_mapping.fields["user_id" if is_id else field_name] = index
                unassigned_columns.remove(index)
                break
            if matching_columns and not pattern.is_tentative:
                contradicted_matches.setdefault(field_name, matching_columns[0])
    return contradicted_matches


def _select_column(column_mapping: ColumnMapping, field_name: str, candidates: list[int]) -> int:
    """Return the first of `candidates`, preferring a title equal to `field_name`.

    Adds a question to `column_mapping` if equally preferred candidates have different values.
    """
    header, profiles = column_mapping.header, column_mapping.profiles
    exact_matches = [index for index in candidates if normalize_header(header[index]) == normalize_header(field_name)]
    first_index, *other_indices = exact_matches or candidates
    if field_name != "cost" and any(
        not profiles[index].cells.equals(profiles[first_index].cells) for index in other_indices
    ):
        titles = " and ".join(repr(header[index]) for index in (first_index, *other_indices))
        column_mapping.add_question(
            f": the columns {titles} each match the field {field_name}.", f"Choose with --map {field_name}=COLUMN."
        )
    return first_index


def _assign_date_parts(column_mapping: ColumnMapping) -> None:
    """Assign day, month and year columns whose titles share a qualifier that is empty or names a date field."""
    groups: dict[frozenset[str], dict[str, int]] = {}  # By qualifier tokens: the column index of each date part.
    for index in column_mapping.unused_columns:
        tokens = canonicalize_header(column_mapping.header[index])
        if part := next((part for part in DATE_PARTS if part in tokens), None):
            groups.setdefault(frozenset(tokens) - {*DATE_PARTS, "date"}, {}).setdefault(part, index)
    complete_groups = {qualifier: group for qualifier, group in groups.items() if len(group) == len(DATE_PARTS)}
    for date_field, part_fields in DATE_PART_FIELDS.items():
        qualifiers = [frozenset(pattern.tokens) - {"date"} for pattern in headers.get_patterns("bookings")[date_field]]
        qualifier = next((qualifier for qualifier in qualifiers if qualifier in complete_groups), None)
        if qualifier is not None and all(map(column_mapping.is_assignable, [date_field, *part_fields])):
            group = complete_groups.pop(qualifier)
            column_mapping.fields |= {name: group[part] for name, part in zip(part_fields, DATE_PARTS, strict=True)}


def _assign_state(column_mapping: ColumnMapping) -> None:
    """Assign a State or Province column to `destination_state` if the destination column is titled City or Town."""
    is_city = column_mapping.get_tokens("destination") in (("city",), ("town",))
    if is_city and column_mapping.is_assignable("destination_state"):
        state_columns = [
            index
            for index in column_mapping.unused_columns
            if canonicalize_header(column_mapping.header[index]) in (("state",), ("province",))
        ]
        if state_columns:
            column_mapping.fields["destination_state"] = state_columns[0]


def _assign_metadata(column_mapping: ColumnMapping) -> None:
    candidates = {*column_mapping.unused_columns, *column_mapping.identity_columns}
    for index in sorted(candidates - set(column_mapping.fields.values())):
        field_name = _derive_metadata_field(column_mapping.header[index], column_mapping.kind)
        if field_name and field_name not in column_mapping.explicit_fields:
            while field_name in column_mapping.fields or not tables.get_metadata_columns([field_name]):
                field_name += "_2"
            column_mapping.fields[field_name] = index


def _derive_metadata_field(title: str, kind: Kind) -> str | None:
    """Return the metadata field name for the column `title` in a table of `kind`, or None if it is not metadata."""
    first_token, *other_tokens = tokenize_header(title) or [""]
    table_node_type = {"users": "user", "destinations": "destination"}.get(kind)
    allowed_prefixes = [table_node_type] if table_node_type else tables.NODE_TYPES
    prefix = headers.get_canonical_token(first_token)
    if other_tokens and prefix in allowed_prefixes and (kind, prefix) != ("catalog", "user"):
        return "_".join([prefix, *other_tokens])
    return "_".join([table_node_type, first_token, *other_tokens]) if table_node_type and first_token else None


def _find_column_index(column_mapping: ColumnMapping, title: str) -> int:
    """Return the index of the column `title`, by exact match or else by normalized match."""
    for to_key in (str, normalize_header):
        if to_key(title) in (keys := [to_key(candidate) for candidate in column_mapping.header]):
            return keys.index(to_key(title))
    raise BadInputError(
        f"{column_mapping.table_name} has no column {title!r}. Available columns: {_format_titles(column_mapping)}."
    )


def _format_titles(column_mapping: ColumnMapping) -> str:
    titles = column_mapping.header[:_MAX_LISTED_COLUMNS]
    return ", ".join(title for title in titles if title and not headers.is_reserved(title))
