"""The ranker's forward pass. One implementation runs on NumPy when serving and on torch when training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from travelrec.arrays import sum_bags
from travelrec.ranking.encoding import NetworkInputs
from travelrec.ranking.kernel_set import KernelValues

type Array = Any  # A NumPy array or a tensor.

MAX_LOG_ATTENTION = 8
EMBEDDING_GAIN = 4  # Multiplies the embeddings that enter the tower without normalization.


class NumpyBackend:
    """The NumPy implementation of the operations whose APIs differ between NumPy and torch."""

    def exp(self, values: Array) -> Array:
        return np.exp(values)

    def log1p(self, values: Array) -> Array:
        values += 1  # `np.log1p` is not vectorized on AVX2.
        return np.log(values, out=values)

    def silu(self, values: Array) -> Array:
        half = values / 2
        return half + half * np.tanh(half)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, axis=-1)

    def take_rows(self, table: Array, indices: Array) -> Array:
        return table.take(indices, axis=0)

    def sum_bags(self, table: Array, indices: Array, offsets: Array, weights: Array) -> Array:
        return sum_bags(table, indices, offsets, weights)

    def sum_by_index(self, indices: Array, values: Array, size: int) -> Array:
        return np.bincount(indices, values, size).astype(np.float32)

    def dropout(self, values: Array) -> Array:
        return values


class Network:
    """The gate, attention and tower layers, evaluated with named `parameters` on a `backend`."""

    def __init__(self, parameters: Mapping[str, Array], backend: NumpyBackend) -> None:
        self._parameters, self._backend = parameters, backend

    def compute_gates_and_attention(self, inputs: NetworkInputs) -> tuple[Array, Array]:
        """Return the gates for `inputs`, and visits × channels factors on the prior attention.

        The gates are queries × 2 × terms. Index 0 of axis 1 is for new candidates, and index 1 for returns.
        """
        backend = self._backend
        context = backend.silu(self._apply_layer("context", inputs.context))
        visit_context = backend.take_rows(self._apply_layer("attention/query", context), inputs.visit_queries)
        hidden = backend.silu(self._apply_layer("attention/visit", inputs.visits) + visit_context)
        log_attention = self._apply_layer("attention/output", hidden).clip(-MAX_LOG_ATTENTION, MAX_LOG_ATTENTION)
        gates = self._apply_layer("gates", context).clip(min=self._parameters["gates/minimum"])
        return gates.reshape(len(context), 2, -1), backend.exp(log_attention)

    def compute_tower_queries(self, inputs: NetworkInputs, item_vectors: Array) -> Array:
        """Return queries × dim query vectors. `inputs.visit_items` and `inputs.slot_items` index `item_vectors`."""
        backend = self._backend
        slots = backend.take_rows(item_vectors, inputs.slot_items)
        slots = slots * ((slots * slots).mean(axis=-1, keepdims=True) + 1e-5) ** -0.5
        slots = backend.dropout(slots + self._apply_layer("tower/visit", inputs.slot_features)) * inputs.slot_mask
        pooled = backend.sum_bags(item_vectors, inputs.visit_items, inputs.history_offsets, inputs.pooling_weights)
        user_vectors = backend.take_rows(self._parameters["tower/user values"], inputs.user_values).sum(axis=1)
        context = self._apply_layer("tower/context", inputs.context) + EMBEDDING_GAIN * backend.dropout(user_vectors)
        hidden_inputs = [slots.reshape(len(slots), -1), EMBEDDING_GAIN * backend.dropout(pooled), context]
        hidden = backend.dropout(backend.silu(self._apply_layer("tower/hidden", backend.concatenate(hidden_inputs))))
        return self._apply_layer("tower/output", hidden) + self._apply_layer("tower/skip", slots[:, 0])

    def _apply_layer(self, name: str, values: Array) -> Array:
        return values @ self._parameters[f"{name}/weight"] + self._parameters[f"{name}/bias"]


def compute_kernel_terms(backend: NumpyBackend, values: KernelValues, attention: Array) -> tuple[Array, Array]:
    """Return log(1 + Σ over the query's visits of `attention` × kernel), for the match and the non-match channels.

    `attention` is visits × channels. Both results are queries × channels × candidates.
    """
    query_count, match_count, candidate_count = values.candidate_slots.shape
    slot_sums = backend.sum_by_index(
        values.visit_slots.reshape(-1), attention[:, :match_count].reshape(-1), values.slot_count
    )
    weights = backend.take_rows(attention[:, match_count:].reshape(-1), values.bag_cells)
    bag_sums = backend.sum_bags(values.rows, values.bag_rows, values.bag_offsets, weights)
    return (
        backend.take_rows(backend.log1p(slot_sums), values.candidate_slots),
        backend.log1p(bag_sums).reshape(query_count, -1, candidate_count),
    )
