"""Negative sampling: uniform negatives for BPR, and the sums over shared negatives for the sampled softmax."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_LOG2_E = float(np.log2(np.e))  # exp2 is twice as fast as exp.


def sample_unlinked_trips(links: sparse.csr_array, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample uniformly, for each of `users`, one trip that is not in the user's row of `links`, without rejection."""
    trip_count, degree = links.shape[1], np.diff(links.indptr)
    link_users = np.repeat(np.arange(len(degree)), degree)
    # For each link, the number of its user's unlinked trips that have a lower index.
    unlinked_counts = links.indices - (np.arange(links.nnz) - links.indptr[link_users])
    ranks = rng.integers(trip_count - degree[users])
    link_offsets = np.searchsorted(link_users * trip_count + unlinked_counts, users * trip_count + ranks, "right")
    return ranks + link_offsets - links.indptr[users]


def select_negative_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype of the products with negatives on `device`.

    The sampling noise of the products exceeds the rounding error of bfloat16, but emulated bfloat16 is slower than
    float32.
    """
    has_native_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def compute_negative_sums(
    queries: Tensor, weights: Tensor, negatives: Tensor, group_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return Σ_n e, Σ_n e n and Σ_q (e q `weights` / Σ_n e), where e = exp(q · n).

    `queries` is (users, dim), `weights` is (users, 1) and `negatives` is (groups, negatives, dim). Each group of
    `group_size` consecutive queries shares one row of `negatives`. The results have the shapes of `weights`, `queries`
    and `negatives`.
    """
    normalizers, negative_sums = torch.empty_like(weights), torch.empty_like(queries)
    query_sums, dtype = queries.new_empty(negatives.shape), negatives.dtype
    for group, group_negatives in enumerate(negatives):
        rows = slice(group * group_size, (group + 1) * group_size)
        # The logits are bounded, so exp2 cannot overflow.
        exponentials = ((queries[rows] * _LOG2_E).to(dtype) @ group_negatives.T).exp2_()
        normalizers[rows] = exponentials.sum(dim=1, keepdim=True)
        negative_sums[rows] = exponentials @ group_negatives
        query_sums[group] = exponentials.T @ (queries[rows] * (weights[rows] / normalizers[rows])).to(dtype)
    return normalizers, negative_sums, query_sums
