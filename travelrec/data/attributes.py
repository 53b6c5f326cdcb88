"""Encoding of metadata columns as categorical attributes. Numeric columns are discretized into quantile bins."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from travelrec import tables
from travelrec.arrays import build_incidence_matrix, encode_one_hot
from travelrec.arrow_tables import encode_values, get_column
from travelrec.consent import is_consent_column
from travelrec.text import slugify

BIN_COUNT = 5
# By node type, the minimum number of nodes that must have a value for it to become a category.
MIN_NODES_PER_VALUE = {"user": 3, "destination": 2, "accommodation": 2, "transport": 2, "trip": 2}
MIN_COVERED_FRACTION = 0.3  # The fraction of a column's cells that its categories must cover.
MIN_NUMERIC_FRACTION = 0.9  # A column is binned if more than this fraction of its cells is numeric.
SEPARATORS = ";|,"
MIN_SEPARATOR_FRACTION = 0.1  # The fraction of a multi-valued column's distinct cells that must contain its separator.
MIN_REPEATED_FRACTION = 0.7  # A comma is a separator only if more than this fraction of the split values repeats.
MAX_CATEGORIES = 1000
MAX_COLUMNS_PER_NODE_TYPE = 20  # The columns with the most non-null values are kept.
COORDINATE_COLUMNS = ("destination_latitude", "destination_longitude")
_DERIVED_COLUMNS = {"destination": ["country", "grid_cell", "local_price_level"], "trip": ["price_level", "season"]}
_IDENTIFIER_SUFFIXES = ("_id", "_code", "_number", "_no", "_phone")


@dataclass(frozen=True)
class Attribute:
    """The categorical encoding of the metadata `column` of `node_type`. A code is an index into `labels`."""

    node_type: str
    column: str
    labels: list[str]
    edges: list[float] | None = None  # For a numeric column, the lower bound of each bin after bin 0.
    separator: str | None = None  # For a multi-valued column, with cells such as `beach;sun;family`.

    @property
    def title(self) -> str:
        return self.column.removeprefix(f"{self.node_type}_").replace("_", " ")

    @cached_property
    def code_by_slug(self) -> dict[str, int]:
        return {slugify(label): code for code, label in enumerate(self.labels)}

    def encode_multi_hot(self, table: pd.DataFrame | pa.Table) -> sparse.csr_array:
        """Return the multi-hot encoding of this column of `table`, shape (rows, labels)."""
        if not self.separator:
            return encode_one_hot(self.encode_values(table), len(self.labels))
        value_lists = pc.split_pattern(get_column(table, self.column), self.separator)
        codes = self._encode_labels(pc.utf8_trim_whitespace(pc.list_flatten(value_lists)))
        rows = pc.list_parent_indices(value_lists).to_numpy()
        return build_incidence_matrix(rows, codes, (len(table), len(self.labels)))

    def encode_values(self, table: pd.DataFrame | pa.Table) -> np.ndarray:
        """Return the code for each row of `table`, or -1 if the value is missing or was too rare to be a category."""
        column = get_column(table, self.column)
        if self.edges is None:
            return self._encode_labels(column)
        numbers = _to_numbers(column)
        return np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers, "right")).astype(np.int32)

    def _encode_labels(self, labels: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return encode_values(labels, lambda label: self.code_by_slug.get(slugify(label), -1))


def find_attributes(users: pd.DataFrame, trips: pd.DataFrame) -> list[Attribute]:
    """Fit an `Attribute` to each usable metadata column of `users` and `trips`.

    Free text and unique identifiers have no repeated values, so they produce no attribute.
    """
    attributes = []
    for node_type in MIN_NODES_PER_VALUE:
        id_column = f"{node_type}_id"
        table = users if node_type == "user" else trips.dropna(subset=id_column).drop_duplicates(id_column)
        names = dict.fromkeys(
            [*_DERIVED_COLUMNS.get(node_type, []), *tables.get_metadata_columns(table.columns, node_type)]
        )
        # Consent determines which users may be contacted, and must not influence their recommendations.
        usable_names = [
            name
            for name in tables.get_non_null_columns(table[list(names)])
            if name not in COORDINATE_COLUMNS and not is_consent_column(name)
        ]
        usable_names.sort(key=lambda name: -table[name].count())
        candidates = (_fit_attribute(node_type, table[name].dropna()) for name in usable_names)
        attributes += list(filter(None, candidates))[:MAX_COLUMNS_PER_NODE_TYPE]
    return attributes


def _to_numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return tables.parse_numbers(column) if pa.types.is_large_string(column.type) else np.asarray(column, float)


def _fit_attribute(node_type: str, column: pd.Series) -> Attribute | None:
    """Fit a numeric, multi-valued or categorical attribute to `column`, or return None if it is uninformative."""
    numbers = _to_numbers(pa.array(column))
    numbers = numbers[~np.isnan(numbers)]
    is_numeric = len(numbers) > MIN_NUMERIC_FRACTION * len(column)
    if is_numeric and (column.dtype != "str" or len(np.unique(numbers)) > BIN_COUNT):
        return _fit_bins(node_type, str(column.name), numbers)
    if separator := _detect_separator(column):
        attribute = _fit_categories(node_type, _split_values(column, separator))
        return attribute and replace(attribute, separator=separator)
    return _fit_categories(node_type, column)


def _split_values(column: pd.Series, separator: str) -> pd.Series:
    """Split each cell of `column` at `separator`. Return one row per non-empty value, with its cell's index label."""
    values = column.str.split(separator, regex=False).explode().astype("str").str.strip()
    return values[values != ""]


def _detect_separator(column: pd.Series) -> str | None:
    """Return the separator of a multi-valued `column`, or None.

    A comma requires that most of the split values repeat in other cells, so a column of values like `Austin, TX` has
    no separator.
    """
    cells = column.drop_duplicates().head(MAX_CATEGORIES)
    for separator in SEPARATORS:
        if cells.str.contains(separator, regex=False).mean() >= MIN_SEPARATOR_FRACTION:
            is_repeated = _split_values(cells, separator).map(slugify).duplicated(keep=False)
            if separator != "," or is_repeated.mean() > MIN_REPEATED_FRACTION:
                return separator
    return None


def _fit_bins(node_type: str, column_name: str, numbers: np.ndarray) -> Attribute | None:
    """Fit quantile bins to `numbers`. Return None for an identifier column, too few values or a single bin."""
    if column_name.endswith(_IDENTIFIER_SUFFIXES) or len(numbers) < BIN_COUNT * MIN_NODES_PER_VALUE[node_type]:
        return None
    quantiles = np.quantile(numbers, np.arange(1, BIN_COUNT) / BIN_COUNT, method="lower")
    if column_name.endswith("price_level"):  # Rounded, so that the amounts in a reason equal the bin's bounds.
        quantiles = quantiles.round()
    edges = sorted({float(quantile) for quantile in quantiles if quantile > numbers.min()})
    if not edges:
        return None
    edge_labels = [f"{edge:,.10g}" for edge in edges]
    inner_labels = [f"{lower} to under {upper}" for lower, upper in pairwise(edge_labels)]
    labels = [f"under {edge_labels[0]}", *inner_labels, f"{edge_labels[-1]} or more"]
    return Attribute(node_type, column_name, labels, edges)


def _fit_categories(node_type: str, column: pd.Series) -> Attribute | None:
    """Fit categories to `column`. Spellings with one slug form a category, labelled with the most frequent spelling."""
    spelling_counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelling_counts = spelling_counts.head(10 * MAX_CATEGORIES)
    slugs = [*map(slugify, spelling_counts.index)]
    groups = spelling_counts.rename_axis("label").reset_index(name="node_count").groupby(slugs)
    categories = groups.agg(label=("label", "first"), node_count=("node_count", "sum"))
    categories = categories.nlargest(MAX_CATEGORIES, "node_count")
    categories = categories[categories["node_count"] >= MIN_NODES_PER_VALUE[node_type]]
    is_constant = categories["node_count"].max() == len(column)
    if is_constant or categories["node_count"].sum() < MIN_COVERED_FRACTION * len(column):
        return None
    return Attribute(node_type, str(column.name), sorted(categories["label"]))
