"""Array operations, compared with naive reference implementations."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from travelrec.arrays import (
    build_incidence_matrix,
    compute_offsets,
    find_first_occurrences,
    find_segment_argmax,
    lookup_sparse_values,
    select_top_k,
    sum_bags,
)


@given(st.integers(1, 3000), st.integers(1, 40), st.integers(0, 99))
def test_select_top_k_matches_full_sort(column_count, k, seed):
    rng = np.random.default_rng(seed)
    scores = np.where(rng.random((3, column_count)) < 0.3, -np.inf, rng.integers(500, size=(3, column_count)))
    top_columns = select_top_k(scores, k)
    np.testing.assert_array_equal(np.take_along_axis(scores, top_columns, 1), -np.sort(-scores)[:, :k])
    assert all(len(set(row)) == len(row) for row in top_columns.tolist())


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3), st.integers(0, 5))))
def test_build_incidence_matrix_keeps_maximum_per_cell(entries):
    expected = np.zeros((5, 5))
    for row, column, value in entries:
        expected[row, column] = max(expected[row, column], value)
    rows, columns, values = np.array(entries, int).reshape(-1, 3).T
    np.testing.assert_array_equal(build_incidence_matrix(rows, columns, (4, 4), values).toarray(), expected[:4, :4])


@given(st.integers(1, 70), st.floats(0, 1), st.integers(0, 99))
def test_lookup_sparse_values_matches_dense_indexing(column_count, density, seed):
    rng = np.random.default_rng(seed)
    dense_matrix = rng.integers(1, 9, (5, column_count)) * (
        rng.random((5, column_count)) < density * rng.integers(2, size=(5, 1))
    )
    rows, columns = np.indices((6, column_count + 1)).reshape(2, -1) - 1
    np.testing.assert_array_equal(
        lookup_sparse_values(sparse.csr_array(dense_matrix), rows, columns), np.pad(dense_matrix, (0, 1))[rows, columns]
    )


def test_find_segment_argmax_returns_minus_one_for_empty_segments():
    assert find_segment_argmax(np.array([0, 0, 2, 2]), np.array([1.0, 3, 5, 4]), 4).tolist() == [1, -1, 2, -1]


@given(st.lists(st.integers(0, 4), max_size=30), st.integers(0, 99))
def test_sum_bags_matches_loop(lengths, seed):
    rng, offsets = np.random.default_rng(seed), compute_offsets(np.array(lengths, int))
    table, indices, weights = rng.random((7, 3)), rng.integers(7, size=offsets[-1]), rng.random(offsets[-1])
    expected = [weights[start:end] @ table[indices[start:end]] for start, end in pairwise(offsets)]
    np.testing.assert_allclose(sum_bags(table, indices, offsets, weights), np.reshape(expected, (-1, 3)))


@given(st.lists(st.integers(0, 9)))
def test_find_first_occurrences_matches_list_index(keys):
    assert sorted(find_first_occurrences(np.array(keys, int))) == sorted(map(keys.index, set(keys)))
