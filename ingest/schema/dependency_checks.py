"""Checks of functional dependencies: a user's name and a node's metadata must be constant for each entity."""

from travelrec import tables
from travelrec.ingest.merge.conflicts import are_names_similar
from travelrec.ingest.schema import sample_groups
from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.column_profile import MAJORITY_FRACTION
from travelrec.ingest.schema.headers import format_map_option
from travelrec.text import slugify

_ACCOMMODATION_TOKENS = {
    "hotel", "hostel", "inn", "resort", "lodge", "motel", "suites", "apartments", "pousada", "villa", "hostal",
}  # fmt: skip
_RATING_TOKENS = {"rating", "score", "review"}
_POSITION_FIELDS = ("destination_latitude", "destination_longitude", "destination_state")


def check_user_names(column_mapping: ColumnMapping) -> None:
    """Check that an inferred `user_name` is constant for each `user_id`.

    If `user_name` varies, a column of hotel names is reassigned to `accommodation`. Any other column adds a question.
    """
    if not (column_mapping.is_inferred("user_name") and "user_id" in column_mapping.fields):
        return
    rows = sample_groups.get_sample(column_mapping, "user_id", "user_name").dropna()
    rows = rows[rows["user_id"].duplicated(keep=False)]
    rows = rows[rows["user_id"].isin(rows["user_id"].drop_duplicates().head(sample_groups.MAX_CHECKED_GROUPS))]
    names_by_user: dict[str, list[str]] = {}
    for user_id, name in rows.drop_duplicates().itertuples(index=False):
        names_by_user.setdefault(user_id, []).append(name)
    profile = column_mapping.get_profile("user_name")
    is_accommodation = profile.compute_fraction(_is_accommodation_name) >= MAJORITY_FRACTION
    conflicts = [
        names
        for names in names_by_user.values()
        if (is_accommodation and len(names) > 1) or _has_dissimilar_names(names)
    ]
    if len(conflicts) < max(2, len(names_by_user) / 2):
        return
    if is_accommodation and column_mapping.is_assignable("accommodation"):
        column_mapping.reassign_column(
            column_mapping.fields["user_name"], "accommodation", "it contains hotel names and varies within one user id"
        )
        return
    title = column_mapping.get_title("user_name")
    column_mapping.add_question(
        f": {title!r} varies within one user id, such as from {conflicts[0][0]!r} to {conflicts[0][1]!r}.",
        f"If it is not the user's name, load with --map user_name= or {format_map_option('accommodation', title)}. "
        "If the id is not the user's, load with --map user_id=. "
        f"If both are correct, load with {format_map_option('user_name', title)}.",
    )


def check_node_metadata(column_mapping: ColumnMapping) -> None:
    """Unmap inferred destination metadata, and accommodation ratings, that vary within one node.

    A rating column is reassigned to `rating` if that field is assignable. A title that equals its field name, as in
    travelrec's exports, is exempt.
    """
    for node_type, extra_fields in (("destination", ()), ("accommodation", ("accommodation",))):
        for name in filter(column_mapping.is_inferred, tables.get_metadata_columns(column_mapping.fields, node_type)):
            profile = column_mapping.get_profile(name)
            is_rating = (
                not _RATING_TOKENS.isdisjoint(column_mapping.get_tokens(name))
                and profile.compute_valid_fraction("rating", is_tentative=True) >= MAJORITY_FRACTION
            )
            is_exempt = name in _POSITION_FIELDS or column_mapping.get_title(name) == name
            if is_exempt or not (is_rating or node_type == "destination"):
                continue
            node_groups = sample_groups.compute_destination_groups(column_mapping, *extra_fields)
            if sample_groups.has_variation_within_groups(node_groups, profile.cells):
                new_field = "rating" if is_rating and column_mapping.is_assignable("rating") else None
                reason = f"it varies within one {node_type}"
                column_mapping.reassign_column(column_mapping.fields[name], new_field, reason)


def _is_accommodation_name(name: str) -> bool:
    return not _ACCOMMODATION_TOKENS.isdisjoint(slugify(name).split("-"))


def _has_dissimilar_names(names: list[str]) -> bool:
    return not all(are_names_similar(names[0], other_name) for other_name in names[1:])
