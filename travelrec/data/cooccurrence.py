"""Sparse co-occurrence counts of key-value pairs, such as two destinations in one user's history."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from travelrec.arrays import get_row_indices, lookup_sparse_values, pad_rows

MAX_ROW_ENTRIES = 400  # A longer row is pruned to its highest-scoring entries.
_MAX_BLOCK_CELLS = 50_000_000


@dataclass(frozen=True)
class CooccurrenceMatrix:
    """The number of users with both a key and a value, shape (keys, values). A key is, for example, a destination."""

    count: sparse.csr_array  # The unweighted counts, which reasons cite.
    weight: sparse.csr_array  # The same sparsity pattern, with bookings weighted by recency and rating.
    total: np.ndarray  # The user count of each key, shape (keys,).
    total_weight: np.ndarray  # The row sums of `weight` before pruning, shape (keys,).

    def pad_to_shape(self, key_count: int, value_count: int) -> CooccurrenceMatrix:
        """Return this matrix zero-padded to shape (`key_count`, `value_count`)."""
        indptr = np.pad(self.count.indptr, (0, key_count - len(self.total)), mode="edge")
        count, weight = (
            build_canonical_csr(matrix.data, matrix.indices, indptr, value_count)
            for matrix in (self.count, self.weight)
        )
        return CooccurrenceMatrix(
            count, weight, pad_rows(self.total, key_count), pad_rows(self.total_weight, key_count)
        )

    def get_counts(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the count of each (`keys`, `values`) pair, with 0 where either index is -1."""
        return lookup_sparse_values(self.count, keys, values)


def compute_cooccurrence(
    keys: sparse.csr_array,
    weights: sparse.csr_array,
    without_diagonal: bool = False,
    max_row_entries: int = MAX_ROW_ENTRIES,
) -> CooccurrenceMatrix:
    """Compute `keys`ᵀ · `weights`, and the same product with binarized `weights`, pruned to `max_row_entries`.

    `keys` has shape (observations, keys) and `weights` (observations, values). An observation is a user or a
    transition.
    """
    transposed_keys, binary_weights = keys.T.tocsr(), binarize_matrix(weights)
    inverse_frequency = (binary_weights.sum(axis=0) + 1) ** -0.5
    block_size = max(1, _MAX_BLOCK_CELLS // weights.shape[1])
    count_blocks: list[sparse.csr_array] = []
    weight_blocks: list[sparse.csr_array] = []
    for start in range(0, transposed_keys.shape[0], block_size):
        key_block = transposed_keys[start : start + block_size]
        count, weight = key_block @ binary_weights, key_block @ weights  # The sparsity patterns are identical.
        is_pruned = np.zeros(weight.nnz, bool)
        if without_diagonal:
            is_pruned = weight.indices == start + get_row_indices(weight)
        scores = np.where(is_pruned, 0, weight.data * inverse_frequency[weight.indices])
        for row in np.flatnonzero(np.diff(weight.indptr) > max_row_entries):
            entries = slice(weight.indptr[row], weight.indptr[row + 1])
            is_pruned[entries][np.argpartition(scores[entries], -max_row_entries)[:-max_row_entries]] = True
        for block, blocks in ((count, count_blocks), (weight, weight_blocks)):
            block.data[is_pruned] = 0
            block.eliminate_zeros()
            blocks.append(block.sorted_indices())
    count, weight = (sparse.vstack(blocks, format="csr") for blocks in (count_blocks, weight_blocks))
    total_weight = (transposed_keys @ weights.sum(axis=1)).astype(np.float32)
    return CooccurrenceMatrix(count, weight, transposed_keys.sum(axis=1), total_weight)


def build_canonical_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, column_count: int
) -> sparse.csr_array:
    """Build a CSR matrix marked as canonical, so that SciPy does not sort `indices`, which may be mapped read-only."""
    matrix = sparse.csr_array((data, indices, indptr), (len(indptr) - 1, column_count))
    matrix.has_canonical_format = True
    return matrix


def binarize_matrix(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return a matrix with 1 at each stored entry of `matrix`."""
    return sparse.csr_array((np.ones_like(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
