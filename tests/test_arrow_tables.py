"""Conversion between DataFrames and Arrow tables, and lookups in Arrow columns."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from travelrec.arrow_tables import build_column, encode_values, from_frame, to_frame
from travelrec.tables import find_indices

NULLABLE_STRINGS = st.none() | st.sampled_from(["a", "bb", "ccc"])


@given(st.lists(st.tuples(NULLABLE_STRINGS, st.floats(allow_infinity=False))))
def test_arrow_round_trip_preserves_frame(rows):
    frame = pd.DataFrame(rows, columns=["country", "rating"]).astype({"country": "str", "rating": float})
    pd.testing.assert_frame_equal(to_frame(from_frame(frame)), frame)


def test_to_frame_results_share_no_mutable_state():
    expected = pd.DataFrame({"country": ["Peru"], "rating": [4.0]})
    table = from_frame(expected)
    frame = to_frame(table)
    frame.loc[0] = ["Chile", 1.0]
    frame.columns.name = "renamed"
    pd.testing.assert_frame_equal(to_frame(table), expected)


@given(st.lists(NULLABLE_STRINGS), st.sampled_from([1, 100]))
def test_encode_values_maps_each_value(values, repeat_count):
    expected = [len(value) if value else -1 for value in values] * repeat_count
    np.testing.assert_array_equal(encode_values(build_column("country", values * repeat_count), len), expected)


@given(st.lists(NULLABLE_STRINGS, max_size=4), st.lists(NULLABLE_STRINGS), st.sampled_from([1, 500]))
def test_find_indices_returns_first_duplicate_key(values, keys, repeat_count):
    expected = [keys.index(value) if value and value in keys else -1 for value in values]
    actual = find_indices(build_column("country", values), build_column("country", keys * repeat_count))
    assert actual.tolist() == expected
