"""The column names of the tables that all packages share, and operations on those tables.

A table is a DataFrame of text and float columns. Dates are ISO strings. An all-null column may be omitted.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Kind = Literal["bookings", "users", "destinations", "catalog", "feedback"]
FeedbackVerdict = Literal["yes", "no", "clear"]  # A user's feedback on a destination.
Judgement = Literal["up", "down", "clear"]  # A reviewer's rating of a recommendation.
USER_TABLE_KINDS = ("bookings", "users", "feedback")  # The table kinds in which each row refers to a user.

FIELDS = (
    "booking_id", "user_id", "user_name", "destination_id", "destination", "country", "accommodation", "transport",
    "start_date", "end_date", "accommodation_cost", "transport_cost", "currency", "party_size", "rating", "status",
)  # fmt: skip
RECOMMENDATION_COLUMNS = (
    "user_id", "user_name", "rank", "destination_id", "destination", "country", "accommodation", "transport",
    "score", "confidence", "reason",
)  # fmt: skip
OFFER_COLUMNS = ("price", "currency", "nights", "start_date", "product_id")  # The departure fields of a recommendation.
TRIP_COMPONENTS = ("destination", "accommodation", "transport")
NODE_TYPES = ("user", *TRIP_COMPONENTS)  # The entity types that can have metadata.
PRICING_COLUMNS = ("accommodation_cost", "transport_cost", "currency", "transport_currency", "party_size", "duration")
DATE_COLUMNS = ("start_date", "end_date")
LISTED_BY_DEPARTURES, LISTED_WITHOUT_DEPARTURES = 1.0, 2.0  # The values of a trip's `listed` column.
CREATED_BY_POST = "created"  # A key in the `posted` column of a booking that was created by a post, not by a load.
MAX_DATE_SHIFT_DAYS = 180  # A file's booking id is treated as reused if its start date shifts by more days.
NON_VISIT_FLAGS = ("cancelled", "interest")  # A booking is a visit if both columns are null.
DEPARTURE_COLUMNS = (
    "trip_id",
    "product_id",
    *DATE_COLUMNS,
    *PRICING_COLUMNS,
    "places_left",
    "status",
    "closed",
    "link",
)
# The columns that a load appends to its rejected rows.
REJECTED_ROW_COLUMNS = ("travelrec_row", "travelrec_problem", "travelrec_booking", "travelrec_user")

# The key column of each stored table.
KEY_COLUMNS = {
    "users": "user_id",
    "destinations": "destination_id",
    "accommodations": "accommodation_id",
    "transports": "transport_id",
    "trips": "trip_id",
    "departures": "departure_id",
    "bookings": "user_id",
    "changes": "change_id",
}
MAX_INDEXED_LENGTH = 2000  # In characters, so that a key or a country in UTF-8 fits a Neo4j index entry.
NUMERIC_COLUMNS = frozenset({
    "accommodation_cost", "transport_cost", "party_size", "rating", "cancelled", "interest", "position", "bookings",
    "listed", "latitude", "longitude", "home_latitude", "home_longitude", "rank", "score", "confidence",
    "cost", "price_level", "local_price_level", "withdrawn", "fame", "booked_cost", "booked_nightly",
    "months", "booked_months", "duration", "places_left", "closed", "price", "nights", "unvisited",
})  # fmt: skip
_BUILT_IN_COLUMNS = frozenset({
    *FIELDS, *KEY_COLUMNS.values(), *NUMERIC_COLUMNS, *PRICING_COLUMNS, *DEPARTURE_COLUMNS,
    "booking_date", "first_name", "last_name", "name_key", "problem", "feedback", "judgements",
    "user_age", "user_gender", "user_nationality", "user_city", "user_state", "user_country",
    "destination_state", "destination_latitude", "destination_longitude", "stated_country", "area", "within", "place",
    *(f"typed_{name}" for name in (*TRIP_COMPONENTS, "country", "nationality", "user")),
})  # fmt: skip
# Equal to the dtype "str". Resolving that name takes longer than building a short column.
TEXT_DTYPE = pd.StringDtype("pyarrow", np.nan)
_EMPTY_TEXT, _NULL_TEXT = (pa.scalar(value, pa.large_string()) for value in ("", None))
_NON_METADATA_COLUMNS = frozenset({*FIELDS, *KEY_COLUMNS.values(), *PRICING_COLUMNS})


def get_metadata_columns(columns: Iterable[str], node_type: str | None = None) -> list[str]:
    """Return the sorted names in `columns` that are metadata of `node_type`, or of any node type if it is None."""
    prefixes = tuple(f"{name}_" for name in ([node_type] if node_type else NODE_TYPES))
    return sorted(name for name in columns if name.startswith(prefixes) and name not in _NON_METADATA_COLUMNS)


def to_string_array(text: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    """Wrap the Arrow array `text` as a pandas array of `TEXT_DTYPE`, without copying."""
    return pd.arrays.ArrowStringArray(text, dtype=TEXT_DTYPE)  # type: ignore[call-arg]  # The stubs omit `dtype`.


def build_typed_column(
    name: str, values: Sequence | np.ndarray | None, row_count: int
) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """Convert `values` to the dtype of column `name`, with null for "".

    If `values` is None, return `row_count` nulls.
    """
    if name in NUMERIC_COLUMNS:
        return np.full(row_count, np.nan) if values is None else np.array(values, dtype=float)
    if values is None:
        return to_string_array(pa.nulls(row_count, pa.large_string()))
    text = pa.array(values, pa.large_string())
    return to_string_array(pc.if_else(pc.equal(text, _EMPTY_TEXT), _NULL_TEXT, text))


def select_known_columns(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Return the `columns` of `table`. A missing column is all null if built-in, and else raises `KeyError`."""
    columns = list(columns)
    if unknown_names := [name for name in columns if name not in _BUILT_IN_COLUMNS and name not in table]:
        raise KeyError(unknown_names[0])
    return reindex_columns(table, columns)


def add_missing_columns(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Return a shallow copy of `table`, with each of the built-in `columns` that it lacks appended as all null."""
    missing_names = [name for name in columns if name not in table]
    return (
        select_known_columns(table, [*table.columns, *dict.fromkeys(missing_names)])
        if missing_names
        else table.copy(deep=False)
    )


def reindex_columns(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Return the `columns` of `table`, all null where missing. Unlike `select_known_columns`, accept custom names."""
    data = {name: table[name] if name in table else build_typed_column(name, None, len(table)) for name in columns}
    return pd.DataFrame(data, index=table.index, copy=False)


def align_tables(tables: Sequence[pd.DataFrame], extra_columns: Iterable[str] = ()) -> list[pd.DataFrame]:
    """Reindex each of `tables` to the union of their columns and `extra_columns`.

    A missing custom column is numeric if it is numeric in another table.
    """
    dtypes = [(name, dtype) for table in tables for name, dtype in table.dtypes.items()]
    columns = dict.fromkeys([*(str(name) for name, _ in dtypes), *extra_columns])
    numeric_names = {str(name) for name, dtype in dtypes if dtype.kind in "fiub"} - _BUILT_IN_COLUMNS
    return [
        reindex_columns(table.assign(**dict.fromkeys(numeric_names.difference(table.columns), np.nan)), columns)
        for table in tables
    ]


def concat_frames(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of `tables`, with the union of their columns."""
    return pd.concat(align_tables(tables), ignore_index=True)


def get_non_null_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of the columns of `table` that have at least one non-null value."""
    return [name for name in table.columns if table[name].notna().any()]


def assign_group_ids(table: pd.DataFrame) -> np.ndarray:
    """Return a zero-based group id for each row of `table`. Equal rows have the same id."""
    keys = get_non_null_columns(table)
    return table.groupby(keys, dropna=False, sort=False).ngroup().to_numpy() if keys else np.zeros(len(table), int)


def find_indices(values: pd.Series | pa.Array, keys: pd.Series | pa.Array) -> np.ndarray:
    """Return the first index in `keys` of each of `values`, or -1. Unlike pandas, this creates no Python strings."""
    values, keys = (
        pa.array(column.array, pa.large_string()) if isinstance(column, pd.Series) else column
        for column in (values, keys)
    )
    if 0 < 100 * len(values) < len(keys):  # A hash table lookup costs a tenth of an insertion.
        matched_indices = np.flatnonzero(pc.is_in(keys, values).to_numpy(zero_copy_only=False))
        return np.append(matched_indices, -1)[_lookup_indices(values, keys.take(matched_indices))]
    return _lookup_indices(values, keys)


def _lookup_indices(values: pa.Array, keys: pa.Array) -> np.ndarray:
    indices = pc.index_in(values, keys, skip_nulls=True)
    return (indices.fill_null(-1) if indices.null_count else indices).to_numpy()


def is_in(values: pd.Series, keys: pd.Series) -> np.ndarray:
    """Return a mask of the `values` that occur in `keys`."""
    return find_indices(values, keys) >= 0


def is_visit(bookings: pd.DataFrame | pa.Table) -> np.ndarray:
    """Return a mask of the `bookings` that are past or future visits: all `NON_VISIT_FLAGS` are null."""
    return np.isnan(bookings["cancelled"].to_numpy()) & np.isnan(bookings["interest"].to_numpy())


def argsort_bookings(bookings: pa.Table) -> np.ndarray:
    """Return the indices that sort `bookings` by user, date and all other columns, independent of input order."""
    leading_keys = [
        name for name in ("user_id", *DATE_COLUMNS, "booking_id", "trip_id") if name in bookings.column_names
    ]
    keys = leading_keys + sorted(set(bookings.column_names) - {*leading_keys, "position", "posted"})
    return pc.sort_indices(bookings, [(name, "ascending") for name in keys]).to_numpy()


def bisect_column(sorted_column: pd.Series | pa.Array, key: str, after: bool = False) -> int:
    """Return the insertion index of `key` in `sorted_column`: before equal values, or after them if `after` is set.

    On a memory-mapped file, this reads only O(log n) pages.
    """
    values = pa.array(sorted_column) if isinstance(sorted_column, pd.Series) else sorted_column
    bisect = bisect_right if after else bisect_left
    return bisect(range(len(values)), key, key=lambda row: values[row].as_py())


def parse_numbers(text: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Parse each value of `text` as a float, with NaN if it is not numeric. Metadata is stored as text."""
    if pc.all(pc.ascii_is_decimal(text), min_count=0).as_py():  # Fast path: only digits.
        return np.asarray(text.cast(pa.float64()))
    column = pd.Series(distinct_values := text.unique(), dtype=TEXT_DTYPE)
    # Remove thousands separators.
    for pattern, separator in ((r"(,\d{3})+(\.\d+)?", ","), (r"(\.\d{3})+,\d+|(\.\d{3}){2,}", ".")):
        column = column.mask(column.str.fullmatch(rf"-?[1-9]\d{{0,2}}({pattern})"), column.str.replace(separator, ""))
    is_number = column.str.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d{1,2})?")
    return column.where(is_number).str.replace(",", ".").to_numpy(float)[pc.index_in(text, distinct_values).to_numpy()]


def to_object_array(column: pd.Series) -> np.ndarray:
    """Convert `column` to Python values for a database driver, with None for null. Equal values share one object."""
    codes, distinct_values = column.array.factorize()
    return np.array([*distinct_values.to_numpy(object), None], object)[codes]


def build_trip_ids(destination: pd.Series, accommodation: pd.Series, transport: pd.Series) -> pd.Series:
    """Return the trip id for each row of the component id columns, computed once per distinct combination."""
    components = pd.DataFrame(dict(enumerate([destination, accommodation, transport]))).fillna("")
    codes = assign_group_ids(components)
    distinct_rows = components.iloc[np.unique(codes, return_index=True)[1]]
    ids = list(map(join_trip_id, *(column.tolist() for _, column in distinct_rows.items()), strict=True))
    return pd.Series(pd.array(ids, dtype="str").take(codes), components.index)


def join_trip_id(*component_ids: str | None) -> str:
    """Join `component_ids` into a trip id such as `london-united-kingdom|hotel|flight`. The mapping is injective."""
    return "|".join(
        (component_id or "").replace("%", "%25").replace("|", "%7C") for component_id in component_ids
    ).rstrip("|")


def split_trip_id(trip_id: str) -> list[str]:
    """Return the three component ids of `trip_id`, with "" for a missing component."""
    return [
        escaped_id.replace("%7C", "|").replace("%25", "%")
        for escaped_id in [*trip_id.split("|"), "", ""][: len(TRIP_COMPONENTS)]
    ]


def get_component_ids(trip_id: str) -> dict[str, str]:
    """Return the non-empty component ids of `trip_id`, by column name."""
    return {
        f"{component}_id": key for component, key in zip(TRIP_COMPONENTS, split_trip_id(trip_id), strict=True) if key
    }


def expand_booking(booking: dict[str, Any]) -> dict[str, Any]:
    """Return the stored `booking` with `trip_id` replaced by its component ids, and without `position`."""
    record = {name: value for name, value in booking.items() if name not in ("trip_id", "position")}
    return record | get_component_ids(booking["trip_id"])


def collapse_booking(booking: dict[str, Any]) -> dict[str, Any]:
    """Return `booking` with its component ids replaced by `trip_id`. This is the inverse of `expand_booking`."""
    record = dict(booking)
    trip_id = join_trip_id(*(record.pop(f"{component}_id", None) for component in TRIP_COMPONENTS))
    return record | {"trip_id": trip_id}


def split_trip_ids(trip_ids: pd.Series) -> dict[str, pd.Series]:
    """Return the component id columns of `trip_ids`, by column name."""
    codes, distinct_ids = pd.factorize(trip_ids)
    component_ids = list(map(split_trip_id, distinct_ids.tolist()))
    return {
        f"{component}_id": pd.Series(
            build_typed_column(f"{component}_id", [*(ids[index] for ids in component_ids), None], 0).take(codes),
            trip_ids.index,
        )
        for index, component in enumerate(TRIP_COMPONENTS)
    }
