"""Checks on the cost columns of a column mapping."""

import numpy as np

from travelrec.ingest.parsing.costs import STAY_COST_FIELDS
from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.column_profile import MAJORITY_FRACTION, MINORITY_FRACTION

MIN_ROUND_AMOUNT = 20  # A smaller multiple of 5 is not evidence of a cost.


def reassign_amount_columns(column_mapping: ColumnMapping) -> None:
    """Map a column titled as a trip component, such as Hotel, to the component's cost if it contains amounts.

    Integers may be ids. They count as amounts if they are multiples of 5 from `MIN_ROUND_AMOUNT` up, or if the other
    component has a cost column.
    """
    fields = column_mapping.fields
    for component, other_component in (("accommodation", "transport"), ("transport", "accommodation")):
        cost_field = f"{component}_cost"
        if column_mapping.is_inferred(cost_field) and column_mapping.get_tokens(cost_field) == (component,):
            column_mapping.reassign_column(fields[cost_field], cost_field, "it contains amounts")
        elif (
            column_mapping.is_inferred(component)
            and column_mapping.get_tokens(component) == (component,)
            and column_mapping.is_assignable(cost_field)
        ):
            profile = column_mapping.get_profile(component)
            is_round = profile.compute_fraction(_is_round_amount) >= MAJORITY_FRACTION
            is_integer = profile.compute_fraction(str.isdecimal) >= MAJORITY_FRACTION
            if is_round or (is_integer and f"{other_component}_cost" in fields and "cost" not in fields):
                column_mapping.reassign_column(fields[component], cost_field, "it contains amounts")


def unmap_redundant_stay_cost_columns(column_mapping: ColumnMapping) -> None:
    """Unmap all inferred `STAY_COST_FIELDS` except the field most likely to cover the whole party and stay."""
    fields = column_mapping.fields
    for name in ("accommodation_cost", "cost"):
        if _is_nightly_cost(column_mapping, name):
            total_title = column_mapping.get_title("total_cost")
            column_mapping.reassign_column(fields[name], None, f"its product with the duration equals {total_title!r}")
            column_mapping.reassignments["total_cost"] = total_title
    for name in filter(column_mapping.is_inferred, ["total_cost", "cost"]):
        if "transport_cost" in fields and _is_below_transport_cost(column_mapping, name):  # `name` is not a total.
            del fields[name]
    mapped_fields = sorted((name for name in STAY_COST_FIELDS if name in fields), key=column_mapping.is_inferred)
    is_disabled = "accommodation_cost" in column_mapping.explicit_fields - fields.keys()
    for name in filter(column_mapping.is_inferred, mapped_fields if is_disabled else mapped_fields[1:]):
        del fields[name]


def _is_round_amount(text: str) -> bool:
    return text.isdecimal() and int(text) >= MIN_ROUND_AMOUNT and int(text) % 5 == 0


def _is_below_transport_cost(column_mapping: ColumnMapping, field_name: str) -> bool:
    is_below = column_mapping.get_profile(field_name).amounts < column_mapping.get_profile("transport_cost").amounts
    return bool(is_below.mean() > MINORITY_FRACTION)


def _is_nightly_cost(column_mapping: ColumnMapping, field_name: str) -> bool:
    """Return whether `field_name` is inferred and, multiplied by the duration, equals the total cost."""
    if not (column_mapping.is_inferred(field_name) and {"total_cost", "duration"} <= column_mapping.fields.keys()):
        return False
    prices, night_counts, totals = (
        column_mapping.get_profile(name).amounts for name in (field_name, "duration", "total_cost")
    )
    is_informative = (night_counts > 1) & prices.notna() & totals.notna()
    return bool(
        is_informative.any()
        and np.isclose(prices * night_counts, totals, rtol=0.01)[is_informative].mean() >= MAJORITY_FRACTION
    )
