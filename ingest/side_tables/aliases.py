"""Import and export of the aliases table, which maps user-defined spellings to canonical values."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from travelrec.errors import BadInputError
from travelrec.gazetteer.places import Destination, resolve_place
from travelrec.ingest.parsing.statuses import parse_status_category
from travelrec.ingest.reporting.report import Report
from travelrec.ingest.resolution.destination_resolution import Spelling
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.ingest.side_tables.row_reader import iterate_rows
from travelrec.stores.base import Store
from travelrec.stores.state import Aliases
from travelrec.text import format_place_label, slugify

ALIAS_FIELDS = ("destination", "country", "accommodation", "transport", "nationality", "status")
ALIAS_COLUMNS = ["field", "alias", "meaning"]


@dataclass(frozen=True)
class AliasOverrides:
    """The aliases passed to one load, in its `aliases`, `statuses` and `places` arguments."""

    table: Aliases | None
    statuses: dict[str, str]
    destinations: dict[str, str]

    def merge_with(self, stored_aliases: Aliases) -> Aliases:
        """Return `stored_aliases` with these overrides applied.

        `table` replaces all stored aliases except the status aliases, each of which persists until it is redefined.
        """
        aliases = dict(stored_aliases if self.table is None else self.table)
        if statuses := stored_aliases.get("status", {}) | aliases.get("status", {}) | self.statuses:
            aliases["status"] = statuses
        if self.destinations:
            aliases["destination"] = aliases.get("destination", {}) | self.destinations
        return aliases


def read_aliases(table: Path | pd.DataFrame) -> Aliases:
    """Read `table`, which has the `ALIAS_COLUMNS`, into a mapping from field to alias slug to canonical value."""
    table_name = table.name if isinstance(table, Path) else "The aliases"
    aliases: Aliases = {}
    for row_number, field, alias, value in iterate_rows(table, ALIAS_COLUMNS):
        if slugify(field) not in ALIAS_FIELDS or not alias or not value:
            raise BadInputError(
                f"{table_name}, row {row_number}: field must be one of {', '.join(ALIAS_FIELDS)}, and alias and "
                f"meaning must not be empty, got {field!r}, {alias!r} and {value!r}."
            )
        if slugify(field) == "status":
            value = parse_status_category(alias, value)
        existing_value = aliases.setdefault(slugify(field), {}).setdefault(slugify(alias), value)
        if existing_value != value:
            raise BadInputError(
                f"{table_name}, row {row_number}: alias {alias!r} already maps to {existing_value!r}, got {value!r}."
            )
    return aliases


def build_aliases_table(store: Store) -> pd.DataFrame:
    """Return the aliases in `store`, followed by the place that each stored destination spelling resolved to."""
    aliases = store.get_state().aliases
    rows = [(field, alias, value) for field, values in aliases.items() for alias, value in values.items()]
    destination_aliases = aliases.get("destination", {})
    aliased_slugs = {*destination_aliases, *map(slugify, destination_aliases.values())}
    matches_by_slug: dict[str, dict[str, str]] = defaultdict(dict)  # Each value maps a place label to a spelling.
    for spelling, destination in Resolver(store, aliases, Report("bookings")).spelling_index.iterate_matches():
        slug = slugify(spelling.label)
        if spelling.name and slug not in aliased_slugs and _is_exportable(spelling, destination):
            matches_by_slug[slug][format_place_label(destination.destination, destination.country)] = spelling.label
    # A spelling that coordinates resolved to several places cannot be expressed as one alias.
    unique_matches = [next(iter(matches.items())) for matches in matches_by_slug.values() if len(matches) == 1]
    rows += sorted(("destination", alias, place_label) for place_label, alias in unique_matches)
    return pd.DataFrame(rows, columns=ALIAS_COLUMNS, dtype="str")


def _is_exportable(spelling: Spelling, destination: Destination) -> bool:
    """Return False if only coordinates or a state in `spelling` select `destination` over a prominent homonym."""
    label = format_place_label(destination.destination, destination.country)
    return (
        resolve_place(label).destination_id == destination.destination_id
        or spelling.resolve_destination().destination_id != destination.destination_id
    )
