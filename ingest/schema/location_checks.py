"""Checks that the location columns of a column mapping describe destinations rather than the users' homes."""

import pandas as pd

from travelrec.errors import Question
from travelrec.gazetteer import places
from travelrec.gazetteer.areas import find_country
from travelrec.gazetteer.synonyms import CANONICAL_TERMS
from travelrec.ingest.schema import sample_groups
from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.column_profile import MAJORITY_FRACTION
from travelrec.ingest.schema.headers import canonicalize_header, format_map_option

# A location that is constant per user contradicts its title if the p-value of that outcome is below these levels.
GENERIC_TITLE_SIGNIFICANCE, DESTINATION_TITLE_SIGNIFICANCE = 0.05, 1e-4
MIN_CONSTANT_USER_FRACTION = 0.97  # The minimum fraction of users with several bookings who have one location.
_GENERIC_TITLES = (("city",), ("town",), ("country",), ("city", "name"), ("country", "name"), ("country", "id"))
_ORIGIN_TOKENS = {"from", "origin", "home", "departure", "billing"}
_TRIP_FIELD_PREFIXES = (
    "start_", "end_", "duration", "accommodation", "transport", "total", "nightly", "cost", "rating",
)  # fmt: skip
_USER_ATTRIBUTE_TOKENS = {
    "age", "gender", "sex", "nationality", "email", "phone", "address", "birth", "birthday", "zip", "postcode",
}  # fmt: skip


def detect_country_column(column_mapping: ColumnMapping) -> None:
    """Map the first unused column that contains the destinations' countries to `country`."""
    if not (column_mapping.is_assignable("country") and "destination" in column_mapping.fields):
        return
    for index in column_mapping.unused_columns:
        profile = column_mapping.profiles[index]
        is_origin = not _ORIGIN_TOKENS.isdisjoint(canonicalize_header(column_mapping.header[index]))
        if not is_origin and profile.compute_fraction(lambda text: len(text) > 2) and profile.has_countries():
            mismatches, match_count = _compare_countries(column_mapping, profile.cells)
            if match_count >= 2 and match_count >= MAJORITY_FRACTION * (match_count + len(mismatches)):
                column_mapping.reassign_column(index, "country", "it contains the countries of the destinations")
                return


def check_destination_countries(column_mapping: ColumnMapping) -> None:
    """Add a question if a generically titled `country` column contradicts at least half of the destinations."""
    is_generic_title = column_mapping.get_tokens("country") in _GENERIC_TITLES
    if column_mapping.is_inferred("country") and is_generic_title and "destination" in column_mapping.fields:
        mismatches, match_count = _compare_countries(column_mapping, column_mapping.get_profile("country").cells)
        if len(mismatches) >= max(2, match_count):
            title = column_mapping.get_title("country")
            column_mapping.add_question(
                f": the column {title!r} does not match the destinations: {mismatches[0]}, and {mismatches[1]}.",
                f"If it is the user's home country, load with {format_map_option('user_country', title)}; "
                f"otherwise with {format_map_option('country', title)}.",
            )


def check_for_home_column(column_mapping: ColumnMapping) -> None:
    """Add a question if the inferred destination column appears to contain the users' home locations.

    This occurs in a users table, and in a hotel's export that lists its guests' countries.
    """
    field_name = "destination" if "destination" in column_mapping.fields else "country"
    user_groups = sample_groups.compute_user_groups(column_mapping)
    location_groups = sample_groups.compute_destination_groups(column_mapping)
    if (
        not column_mapping.is_inferred(field_name)
        or "destination_id" in column_mapping.fields
        or user_groups is None
        or location_groups is None
    ):
        return
    title = column_mapping.get_title(field_name)
    is_generic_title = column_mapping.get_tokens(field_name) in _GENERIC_TITLES
    if is_generic_title and _is_users_table(column_mapping, user_groups):
        cause = (
            f"{column_mapping.table_name} has one row per user and no trip columns, so {title!r} appears to be the "
            "user's home."
        )
        remedy = f"Load it with --as users. If these are bookings, load with {format_map_option(field_name, title)}."
        column_mapping.questions.append(Question("kind", cause, remedy))
    elif evidence := _find_home_evidence(column_mapping, field_name, user_groups, location_groups, is_generic_title):
        home_field = "user_city" if field_name == "destination" else "user_country"
        column_mapping.add_question(
            f": {title!r} appears to be the users' home location, since {evidence}.",
            f"If so, load with {format_map_option(home_field, title)}, and specify the destination with "
            "--map destination=COLUMN or --set destination=NAME. "
            f"If it is the destination, load with {format_map_option(field_name, title)}.",
        )


def _compare_countries(column_mapping: ColumnMapping, countries: pd.Series) -> tuple[list[str], int]:
    """Test whether each prominent destination is located in its row's value of `countries`.

    Returns a description of each mismatch, and the number of matches.
    """
    pairs = pd.DataFrame({"name": column_mapping.get_profile("destination").cells, "country": countries})
    pairs = pairs.dropna().drop_duplicates().head(sample_groups.MAX_CHECKED_GROUPS)
    mismatches, match_count = [], 0
    for name, country_name in pairs.itertuples(index=False):
        if (country := find_country(country_name)) and not places.resolve_place(name).unresolved_reason:
            place = places.resolve_place(name, country_name)
            if place.unresolved_reason == places.UNKNOWN:
                mismatches.append(f"{name} is not in {country.name}")
            elif not place.fame or place.fame >= places.MIN_UNQUALIFIED_PROMINENCE:
                match_count += 1  # A minor homonym, such as a village named Paris, is not counted.
    return mismatches, match_count


def _is_users_table(column_mapping: ColumnMapping, user_groups: pd.Series) -> bool:
    """Return whether the table has user attributes, no trip fields, and about one row per id in `user_groups`."""
    has_user_attributes = any(
        _USER_ATTRIBUTE_TOKENS & set(canonicalize_header(title)) for title in column_mapping.header
    )
    has_trip_fields = any(name.startswith(_TRIP_FIELD_PREFIXES) for name in column_mapping.fields)
    has_unique_users = user_groups.nunique() >= max(3, MAJORITY_FRACTION * len(user_groups))
    return has_user_attributes and not has_trip_fields and has_unique_users


def _find_home_evidence(
    column_mapping: ColumnMapping,
    field_name: str,
    user_groups: pd.Series,
    location_groups: pd.Series,
    is_generic_title: bool,
) -> str | None:
    """Return a clause that explains why the column of `field_name` appears to be the users' home, or None."""
    if location_groups.nunique() < 2:
        return None
    is_generic_country = field_name == "country" and is_generic_title
    if is_generic_country and "accommodation" in column_mapping.fields:
        accommodations = column_mapping.get_profile("accommodation").cells
        is_proper_name = ~accommodations.str.lower().isin(list(CANONICAL_TERMS["accommodation"]))
        if accommodations[is_proper_name].count() >= 4 and is_proper_name.mean() > MAJORITY_FRACTION:
            accommodation_groups = sample_groups.compute_group_ids(column_mapping, "accommodation")
            if sample_groups.has_variation_within_groups(accommodation_groups, location_groups):
                return f"it varies within one {column_mapping.get_title('accommodation')!r}"
    booking_groups = sample_groups.compute_group_ids(
        column_mapping, "start_date", "start_day", "start_month", "start_year", "booking_id"
    )
    rows = pd.DataFrame(
        {
            "user": user_groups,
            "location": location_groups,
            "booking": user_groups.index if booking_groups is None else booking_groups,
        }
    )
    user_stats = rows.dropna().drop_duplicates().groupby("user")["location"].agg(["size", "nunique"]).query("size > 1")
    repeat_count = int((user_stats["size"] - 1).sum())
    p_value = float((location_groups.value_counts(normalize=True) ** 2).sum()) ** repeat_count
    is_significant = p_value < (GENERIC_TITLE_SIGNIFICANCE if is_generic_title else DESTINATION_TITLE_SIGNIFICANCE)
    if (
        len(user_stats) >= 2
        and (user_stats["nunique"] == 1).mean() >= MIN_CONSTANT_USER_FRACTION
        and (is_significant or is_generic_country)
    ):
        return "it is constant for each user"
    return None
