"""Resolves spellings to the ids of users, destinations, accommodation and transport."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.gazetteer import areas, places, synonyms
from travelrec.ingest.parsing import statuses
from travelrec.ingest.reporting.report import MAX_REPORTED_ITEMS, Report
from travelrec.ingest.resolution.destination_resolution import (
    BOOKING_SPELLING_COLUMNS,
    Spelling,
    SpellingIndex,
    build_file_context,
    resolve_spellings,
)
from travelrec.stores.base import Store
from travelrec.stores.state import Aliases
from travelrec.text import format_place_label, map_unique, slugify

_SPELLING_COLUMNS = ("destination", "country", "destination_state", "destination_latitude", "destination_longitude")
_RESOLVED_COLUMNS = ("destination_id", "destination", "stated_country")


def _factorize_rows(table: pd.DataFrame) -> tuple[list[tuple], np.ndarray]:
    """Return the unique rows of `table` as tuples, with None for null, and each row's index among them."""
    codes = tables.assign_group_ids(table)
    unique_rows = table.iloc[np.unique(codes, return_index=True)[1]]
    return list(zip(*(tables.to_object_array(unique_rows[name]) for name in table.columns), strict=True)), codes


def _expand_results(
    results: Sequence[Sequence], columns: Sequence[str], codes: np.ndarray, index: pd.Index
) -> pd.DataFrame:
    """Return a frame with `columns` and `index` that has the row `results[code]` for each of `codes`."""
    arrays = {
        name: tables.build_typed_column(name, [row[column_index] for row in results], len(results))
        for column_index, name in enumerate(columns)
    }
    return pd.DataFrame(arrays).take(codes).set_axis(index)


def map_unique_rows(table: pd.DataFrame, function: Callable[..., Sequence], columns: Sequence[str]) -> pd.DataFrame:
    """Apply `function` to the cells of each row of `table`, and return the results as a frame with `columns`.

    `function` is called once for each unique row, with None for null.
    """
    unique_rows, codes = _factorize_rows(table)
    return _expand_results([function(*cells) for cells in unique_rows], columns, codes, table.index)


class Resolver:
    """Adds ids to rows, copies their source spellings to `typed_` columns, and reports the merged spellings."""

    def __init__(
        self, store: Store, aliases: Aliases, report: Report, spelling_index: SpellingIndex | None = None
    ) -> None:
        self.loaded_spelling_index = spelling_index
        self._store = store
        self._aliases = aliases
        self._report = report
        # The input spellings, keyed by field and then by canonical name.
        self._spellings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    @property
    def spelling_index(self) -> SpellingIndex:
        """The index of destination spellings, loaded on first access."""
        self.loaded_spelling_index = self.loaded_spelling_index or self._load_spelling_index()
        return self.loaded_spelling_index

    def _load_spelling_index(self) -> SpellingIndex:
        """Read the stored spellings. If none are stored, as in format 1, derive them from the bookings.

        The load then stores the derived spellings, so this migration runs once.
        """
        spelling_index, state = SpellingIndex(self._store), self._store.get_state()
        if (
            "typed_destination" in state.columns.get("bookings", ())
            and "spellings" not in state.columns["destinations"]
        ):
            for page in self._store.iterate_pages("bookings", ["trip_id", *BOOKING_SPELLING_COLUMNS]):
                rows = page.dropna(subset=["typed_destination", "typed_country"], how="all")
                destination_ids = tables.split_trip_ids(rows["trip_id"])["destination_id"]
                unique_rows, _ = _factorize_rows(rows[BOOKING_SPELLING_COLUMNS].assign(destination_id=destination_ids))
                spellings = [_apply_aliases(Spelling.from_cells(*cells), state.aliases) for *cells, _ in unique_rows]
                spelling_index.backfill_spellings(spellings, pd.Series([row[-1] for row in unique_rows], dtype="str"))
        return spelling_index

    def resolve_users(self, rows: pd.DataFrame) -> None:
        """Normalize the user metadata of `rows` in place, and derive a missing `user_id` from the name and metadata."""
        if "user_nationality" in rows:
            rows["typed_nationality"] = rows["user_nationality"]
        for name in rows.columns.intersection(["user_nationality", "user_country", "user_gender"]):
            rows[name] = map_unique(rows[name], partial(self.resolve_user_value, name))
        users = tables.select_known_columns(rows, ["user_id", "user_name", "user_nationality", "user_gender"])
        if users["user_id"].isna().any():
            rows["typed_user"] = users["user_name"].where(users["user_id"].isna())
            derived_ids = join_slugs(users.assign(user_name=rows["typed_user"]).iloc[:, 1:])
            rows["user_id"] = users["user_id"].fillna(derived_ids.where(rows["typed_user"].notna()))

    def resolve_destinations(self, rows: pd.DataFrame, by_position: bool) -> None:
        """Set `destination_id`, `destination` and `stated_country` of `rows` in place, and remove `country`.

        With `by_position`, coordinates distinguish places with the same name. Otherwise they are only metadata.
        """
        explicit_ids = tables.select_known_columns(rows, ["destination_id"])["destination_id"]
        inputs = tables.select_known_columns(rows, _SPELLING_COLUMNS if by_position else _SPELLING_COLUMNS[:3])
        is_derived = explicit_ids.isna() & inputs[["destination", "country"]].notna().any(axis=1)
        rows["destination_id"], rows["destination"] = explicit_ids, inputs["destination"]
        rows["stated_country"] = map_unique(inputs["country"], self.resolve_country)
        if is_derived.any():
            resolved_rows = self._resolve_places(inputs[is_derived])
            for name in resolved_rows.columns:
                rows[name] = (
                    rows[name].mask(is_derived, resolved_rows[name]) if not is_derived.all() else resolved_rows[name]
                )
            rows["typed_destination"] = inputs["destination"].where(is_derived)
            rows["typed_country"] = inputs["country"].where(is_derived)
        is_unqualified = tables.select_known_columns(rows, _SPELLING_COLUMNS[1:]).isna().all(axis=1)
        self._infer_countries(rows, explicit_ids.notna() & is_unqualified)
        if "country" in rows:
            del rows["country"]

    def resolve_trips(self, rows: pd.DataFrame) -> None:
        """Normalize the accommodation and transport of `rows` in place, and add their ids and `trip_id`."""
        for component in rows.columns.intersection(["accommodation", "transport"]):
            rows[f"typed_{component}"] = rows[component]
            rows[component] = map_unique(rows[component], partial(self.resolve_term, component))
            rows[f"{component}_id"] = map_unique(rows[component], slugify)
        ids = tables.select_known_columns(rows, [f"{component}_id" for component in tables.TRIP_COMPONENTS])
        rows["trip_id"] = tables.build_trip_ids(*(ids[name] for name in ids.columns))

    def resolve_statuses(self, rows: pd.DataFrame) -> None:
        """Set the `cancelled` and `interest` flags of `rows` in place, if they have a `status` column."""
        if "status" in rows:
            for name, flag in statuses.build_status_flags(rows["status"], self.get_status_mapping()).items():
                rows[name] = flag
            for status in rows["status"][rows["interest"].notna() & (self._report.kind == "bookings")].unique():
                self._spellings["status"]["interest, and no visit"].add(status)

    def get_status_mapping(self) -> dict[str, str]:
        return statuses.build_status_mapping(self._report.kind, self._aliases.get("status", {}))

    def resolve_user_value(self, column: str, text: str) -> str:
        """Return the canonical spelling of `text` in the user metadata `column`."""
        if column in ("user_nationality", "user_country"):
            return self._resolve_country_field(column.removeprefix("user_"), text)
        return synonyms.get_canonical_term("gender", text) if column == "user_gender" else text

    def resolve_country(self, text: str) -> str:
        return self._resolve_country_field("country", text)

    def resolve_nationality(self, text: str) -> str:
        return self._resolve_country_field("nationality", text)

    def has_alias(self, name: str, country: str | None) -> bool:
        """Return whether an alias changes the destination `name` or its `country`."""
        spelling = Spelling(name, country)
        return _apply_aliases(spelling, self._aliases) != spelling

    def resolve_place(self, *cells: str | None) -> places.Destination:
        """Resolve one destination without file context. `cells` are the arguments of `Spelling.from_cells`."""
        spelling = _apply_aliases(Spelling.from_cells(*cells), self._aliases)
        return (
            self.spelling_index.find_destination(spelling)
            or resolve_spellings([spelling], self.spelling_index, self._report)[0]
        )

    def list_nationality_aliases(self, nationality_slug: str) -> list[str]:
        """Return the slugs that the nationality aliases map to `nationality_slug`."""
        return self._alias_slugs_by_nationality.get(nationality_slug, [])

    @cached_property
    def _alias_slugs_by_nationality(self) -> dict[str, list[str]]:
        def to_canonical_slug(text: str) -> str:
            country = areas.find_country(text)
            return slugify(country.name if country else text)

        alias_slugs = defaultdict(list)
        for alias, canonical_value in self._aliases.get("nationality", {}).items():
            alias_slugs[to_canonical_slug(canonical_value)].append(to_canonical_slug(alias))
        return alias_slugs

    def get_new_spellings(self) -> dict[str, str]:
        """Return the JSON for the `spellings` column of each destination with a new spelling, keyed by its id."""
        return self.loaded_spelling_index.serialize_changes() if self.loaded_spelling_index else {}

    def report_spellings(self) -> None:
        """Record the merged or renamed spellings of each field in the report, largest group first."""
        for field, groups in sorted(self._spellings.items()):
            renamed_groups = sorted((name, sorted(variants)) for name, variants in groups.items() if variants != {name})
            self._report.spellings[field] = dict(
                sorted(renamed_groups, key=lambda pair: -len(pair[1]))[:MAX_REPORTED_ITEMS]
            )

    def _apply_field_alias(self, field: str, text: str) -> str:
        return self._aliases[field].get(slugify(text), text) if field in self._aliases else text

    def resolve_term(self, field: str, text: str) -> str:
        """Return the canonical term for `text` in `field`, after applying the aliases and then the synonyms."""
        term = synonyms.get_canonical_term(field, self._apply_field_alias(field, text))
        self._spellings[field][term].add(text)
        return term

    def _resolve_country_field(self, field: str, text: str) -> str:
        """Return the canonical country name for `text` in `field`, or the aliased `text` if it is not a country."""
        aliased_text = self._apply_field_alias(field, text)
        country = areas.find_country(aliased_text)
        name = country.name if country else aliased_text
        self._spellings[field][name].add(text)
        return name

    def _resolve_places(self, inputs: pd.DataFrame) -> pd.DataFrame:
        """Return the `_RESOLVED_COLUMNS` for the `_SPELLING_COLUMNS` of each row of `inputs`."""
        unique_rows, codes = _factorize_rows(tables.select_known_columns(inputs, _SPELLING_COLUMNS))
        spellings = [Spelling.from_cells(*cells) for cells in unique_rows]
        resolved_places = resolve_spellings(
            [_apply_aliases(spelling, self._aliases) for spelling in spellings], self.spelling_index, self._report
        )
        for spelling, place in zip(spellings, resolved_places, strict=True):
            if not place.unresolved_reason:
                label = format_place_label(place.destination, place.country)
                self._spellings["destination"][label].add(format_place_label(spelling.name, spelling.country))
        results = [(place.destination_id, place.destination, place.country) for place in resolved_places]
        return _expand_results(results, _RESOLVED_COLUMNS, codes, inputs.index)

    def _infer_countries(self, rows: pd.DataFrame, is_unqualified: pd.Series) -> None:
        """Fill `stated_country` of `rows` in place from the file context, for the new ids where `is_unqualified`."""
        destinations = rows.loc[is_unqualified, ["destination_id", "destination"]].dropna().drop_duplicates()
        if destinations.empty:
            return
        context = build_file_context(list(map(Spelling, destinations["destination"].unique())), self.spelling_index)
        new_destinations = destinations[~self.spelling_index.is_stored(destinations["destination_id"])]
        countries = {}
        for destination_id, name in new_destinations.itertuples(index=False):
            match = context.match_name(name)
            place = match.destination
            if place.country != places.resolve_place(name).country:
                countries[destination_id] = place.country
            self._report.record_place_warning(name, place.destination, place.country, match.warning)
        if countries:
            rows["stated_country"] = rows["stated_country"].fillna(rows["destination_id"].map(countries).astype("str"))


def _apply_aliases(spelling: Spelling, aliases: Aliases) -> Spelling:
    """Return `spelling` with the destination and country `aliases` applied.

    An alias for the full label takes precedence over an alias for the name. An alias for the name is ignored if it
    would make a resolvable, qualified `spelling` unresolvable.
    """
    destination_aliases, country_aliases = aliases.get("destination", {}), aliases.get("country", {})
    has_qualified_label = spelling.name and spelling.label != spelling.name
    if has_qualified_label and (aliased_label := destination_aliases.get(slugify(spelling.label))):
        return Spelling(aliased_label)
    name, country = spelling.name, spelling.country
    country_aliased_spelling = replace(spelling, country=country and country_aliases.get(slugify(country), country))
    fully_aliased_spelling = replace(
        country_aliased_spelling, name=name and destination_aliases.get(slugify(name), name)
    )
    is_name_alias_ignored = (
        fully_aliased_spelling != country_aliased_spelling
        and not fully_aliased_spelling.is_unqualified
        and fully_aliased_spelling.resolve_destination().unresolved_reason
        and not country_aliased_spelling.resolve_destination().unresolved_reason
    )
    return country_aliased_spelling if is_name_alias_ignored else fully_aliased_spelling


def join_slugs(cells: pd.DataFrame) -> pd.Series:
    """Join the slugs of each row of `cells` with dots, as in `john-smith.united-states.male`.

    A null becomes an empty segment, so that different rows give different strings.
    """
    joined_slugs, *segments = (map_unique(cells[name], slugify).fillna("") for name in cells.columns)
    for segment in segments:
        joined_slugs = joined_slugs + "." + segment
    return joined_slugs.str.rstrip(".").replace("", None)
