"""Vectorized operations on dense and sparse arrays that NumPy and SciPy lack."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_THREADS = 8  # Bounds memory use: each thread allocates the arrays of one block.
# Below these input sizes, the setup cost of a sparse product or of column grouping exceeds the time saved.
_MAX_DENSE_BAGS, _MIN_GROUPED_CELLS = 12, 4096


def map_in_threads[T](function: Callable[..., T], blocks: Iterable[tuple]) -> list[T]:
    """Return `function(*block)` for each of `blocks`, computed in a thread pool.

    NumPy and SciPy release the GIL. BLAS is limited to one thread, because its own threads would only busy-wait.
    """
    blocks = list(blocks)
    if len(blocks) < 2:
        return [function(*block) for block in blocks]
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        return list(pool.map(lambda block: function(*block), blocks))


def concatenate_fields[T: DataclassInstance](chunks: Sequence[T]) -> T:
    """Concatenate `chunks`, one or more instances of a dataclass of arrays, field by field."""
    if len(chunks) == 1:
        return chunks[0]
    return type(chunks[0])(
        *(np.concatenate([getattr(chunk, field.name) for chunk in chunks]) for field in fields(chunks[0]))
    )


def build_incidence_matrix(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None
) -> sparse.csr_array:
    """Build a float32 matrix of `shape` with the maximum of `values` (default 1) at each (`rows`, `columns`) pair.

    A pair with an index of -1 or a value of 0 creates no entry.
    """
    is_valid = (rows >= 0) & (columns >= 0)
    if values is not None:
        is_valid &= values > 0
    flat_indices = rows[is_valid].astype(np.int64) * shape[1] + columns[is_valid]
    order = np.argsort(flat_indices, kind="stable")  # Fast if `rows` is already sorted.
    flat_indices = flat_indices[order]
    run_starts = np.flatnonzero(find_run_starts(flat_indices))
    if values is None or not len(run_starts):
        data = np.ones(len(run_starts))
    else:
        data = np.maximum.reduceat(values[is_valid][order], run_starts)
    entry_rows, entry_columns = np.divmod(flat_indices[run_starts], max(shape[1], 1))
    offsets = np.searchsorted(entry_rows, np.arange(shape[0] + 1))
    return sparse.csr_array(
        (data.astype(np.float32), entry_columns.astype(np.int32), offsets.astype(np.int32)), shape=shape
    )


def encode_one_hot(codes: np.ndarray, category_count: int) -> sparse.csr_array:
    """Return the one-hot matrix of `codes`, shape (len(codes), category_count). A code of -1 gives an empty row."""
    return build_incidence_matrix(np.arange(len(codes)), codes, (len(codes), category_count))


def get_row_indices(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row index of each stored entry of `matrix`, shape (nnz,)."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def normalize_row_sums(matrix: sparse.csr_array, prior: float = 0) -> sparse.csr_array:
    """Divide each row of `matrix` in place by its sum plus `prior`, and return `matrix`."""
    rows = get_row_indices(matrix)
    matrix.data /= (np.bincount(rows, matrix.data) + prior)[rows].astype(np.float32)
    return matrix


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the start offsets of consecutive segments of `lengths`, followed by the total length."""
    offsets = np.zeros(len(lengths) + 1, int)
    lengths.cumsum(out=offsets[1:])
    return offsets


def compute_time_decay(age: np.ndarray, half_life: float, floor: float = 0) -> np.ndarray:
    """Return `floor + (1 - floor) · 2^(-age / half_life)`, and 1 where `age` is NaN."""
    return floor + (1 - floor) * 0.5 ** np.nan_to_num(age / half_life)


def find_run_starts(sorted_values: np.ndarray) -> np.ndarray:
    """Return a mask of the elements of `sorted_values` that differ from their predecessor. Index 0 is True."""
    is_start = np.ones(len(sorted_values), bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_start[1:])
    return is_start


def find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each distinct value of `keys`."""
    order = keys.argsort(kind="stable")
    return order[find_run_starts(keys[order])]


def expand_segments(offsets: np.ndarray, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the ranges `offsets[s]:offsets[s + 1]` for each s in `segments`.

    Return two arrays with one entry per element: the index of its segment in `segments`, and the element index.
    """
    ends = offsets[1:][segments]
    lengths = ends - offsets[segments]
    segment_ids = np.arange(len(segments)).repeat(lengths)
    element_indices = (ends - lengths.cumsum()).take(segment_ids)
    element_indices += np.arange(len(segment_ids))
    return segment_ids, element_indices


def find_segment_argmax(segment_ids: np.ndarray, values: np.ndarray, segment_count: int) -> np.ndarray:
    """Return the index of the maximum of `values` per segment, shape (segment_count,), or -1 for an empty segment.

    `segment_ids` must be sorted. Ties resolve to the last index.
    """
    argmax = np.full(segment_count, -1)
    if len(segment_ids):
        is_start = find_run_starts(segment_ids)
        maxima = np.maximum.reduceat(values, is_start.nonzero()[0])[is_start.cumsum() - 1]
        maximum_indices = (values == maxima).nonzero()[0]
        argmax[segment_ids[maximum_indices]] = maximum_indices
    return argmax


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of the `k` largest `scores` of each row, in descending order at float32 precision.

    The result has shape (rows, min(k, columns)). The columns of a wide matrix are split into strided groups: the top k
    are in the k groups with the largest maxima, and a maximum costs a tenth of a partition.
    """
    row_count, column_count = scores.shape
    k = min(k, column_count)
    group_size = int(np.sqrt(column_count / max(k, 1)))
    if group_size < 4 or not k or scores.size < _MIN_GROUPED_CELLS:
        return _sort_top_columns(scores, np.arange(column_count), k)
    group_count = column_count // group_size
    grouped_count = group_count * group_size
    maxima = scores[:, :grouped_count].reshape(row_count, group_size, group_count).max(axis=1)
    top_groups = np.argpartition(maxima, group_count - k, axis=1)[:, group_count - k :]
    candidates = (top_groups[:, None, :] + group_count * np.arange(group_size)[:, None]).reshape(row_count, -1)
    ungrouped_columns = np.arange(grouped_count, column_count)[None].repeat(row_count, axis=0)
    candidates = np.concatenate([candidates, ungrouped_columns], axis=1)
    return _sort_top_columns(gather_columns(scores, candidates), candidates, k)


def _sort_top_columns(scores: np.ndarray, columns: np.ndarray, k: int) -> np.ndarray:
    """Return the `columns` of the `k` largest `scores` of each row, in descending order.

    `sort` is several times faster than `argsort`, so each score is packed into one int64 with its column.
    """
    bits = np.negative(scores, dtype=np.float32).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # Integers that sort in the same order as the floats.
    keys <<= 32
    keys |= columns
    if 0 < k < keys.shape[1]:
        keys.partition(k - 1, axis=1)
    return np.sort(keys[:, :k], axis=1) & 0xFFFFFFFF


def gather_columns(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[i, columns[i, j]]` for all i and j. This is faster than `np.take_along_axis`."""
    return matrix.ravel().take(columns + np.arange(len(matrix))[:, None] * matrix.shape[1])


def sum_bags(table: np.ndarray, indices: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each bag b the sum of `weights[i] * table[indices[i]]` over `offsets[b] <= i < offsets[b + 1]`."""
    bag_count = len(offsets) - 1
    if bag_count > _MAX_DENSE_BAGS:
        return sparse.csr_array((weights, indices, offsets), (bag_count, len(table))) @ table
    positions = np.arange(len(indices))
    is_in_bag = (offsets[:-1, None] <= positions) & (positions < offsets[1:, None])
    return (weights * is_in_bag) @ table.take(indices, axis=0)


def lookup_sparse_values(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[rows, columns]`, with 0 where either index is -1.

    `matrix` must have sorted indices. This uses a binary search in each row, where SciPy uses a linear scan.
    """
    if not matrix.nnz:
        return np.zeros(len(rows), matrix.dtype)
    starts, columns = matrix.indptr[rows].astype(np.int64), columns.astype(matrix.indices.dtype)
    lengths = np.where(rows >= 0, matrix.indptr[rows + 1] - starts, 0)
    has_entries = lengths > 0
    for _ in range(int(lengths.max(initial=0)).bit_length()):
        half_lengths = lengths >> 1
        # Branchless: a conditional update would take twice the time.
        starts += half_lengths * (matrix.indices.take(starts + half_lengths, mode="clip") <= columns)
        lengths -= half_lengths
    is_stored = has_entries & (matrix.indices.take(starts, mode="clip") == columns)
    return np.where(is_stored, matrix.data.take(starts, mode="clip"), 0)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit L2 norm along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)[..., None]


def log_sum_exp(scores: np.ndarray) -> np.ndarray:
    """Return the log-sum-exp of each row of `scores`.

    `scipy.special.logsumexp` is avoided, because importing it takes longer than ranking for one user.
    """
    maxima = scores.max(axis=1)
    return maxima + np.log(np.exp(scores - maxima[:, None]).sum(axis=1))


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Zero-pad `array` along axis 0 to `row_count` rows."""
    if len(array) == row_count:
        return array
    return np.concatenate([array, np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)])
