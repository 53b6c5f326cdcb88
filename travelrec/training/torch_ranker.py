"""The ranker's parameters as tensors, and the loss of a batch."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from travelrec.arrays import encode_one_hot
from travelrec.gazetteer.geometry import EARTH_RADIUS_KM
from travelrec.model.trained import Model, RankerState
from travelrec.options import Level
from travelrec.ranking.encoding import CONTEXT_FEATURE_COUNT, RECENT_SLOT_COUNT, VISIT_FEATURE_COUNT
from travelrec.ranking.features import FeatureSet
from travelrec.ranking.item_metadata import has_positions, list_item_attributes, list_item_facets
from travelrec.ranking.network import Network, NumpyBackend, compute_kernel_terms
from travelrec.training.batches import Batch

CONTEXT_UNITS, ATTENTION_UNITS, TOWER_UNITS, TOWER_DIM = 32, 16, 128, 64
DROPOUT_RATE = 0.3
EMBEDDING_STD = 0.05
ID_PRIOR = 50  # An item's id embedding is scaled by visit count / (visit count + ID_PRIOR).
TOWER_GAIN = 0.5
POSITION_FREQUENCY_COUNT = 32

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta state")


class TorchBackend(NumpyBackend):
    """The array operations of `Network` on tensors, with dropout."""

    def __init__(self, dropout_rate: float, generator: torch.Generator) -> None:
        self._dropout_rate, self._generator = dropout_rate, generator

    def exp(self, values: Tensor) -> Tensor:
        return values.exp()

    def log1p(self, values: Tensor) -> Tensor:
        return values.add_(1).log()

    def silu(self, values: Tensor) -> Tensor:
        return functional.silu(values)

    def concatenate(self, arrays: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(arrays), dim=-1)

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        if table.ndim == 1:  # `gather` has the faster backward pass.
            return table.gather(0, indices.flatten()).view(indices.shape)
        return table.index_select(0, indices.flatten()).view(*indices.shape, *table.shape[1:])

    def sum_bags(self, table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        return functional.embedding_bag(
            indices, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def sum_by_index(self, indices: Tensor, values: Tensor, size: int) -> Tensor:
        return values.new_zeros(size).scatter_add(0, indices, values)

    def dropout(self, values: Tensor) -> Tensor:
        samples = torch.rand(values.shape, generator=self._generator, device=values.device)
        return values * ((samples >= self._dropout_rate) / (1 - self._dropout_rate))


class _SampledProducts(torch.autograd.Function):
    """`(queries @ vectors.T).gather(1, columns)`, without the dense product. No row of `columns` has duplicates."""

    @staticmethod
    def forward(context: Any, queries: Tensor, vectors: Tensor, columns: Tensor) -> Tensor:
        context.save_for_backward(queries, vectors, columns)
        pattern = _create_csr(columns, queries.new_zeros(columns.shape), len(vectors))
        return torch.sparse.sampled_addmm(pattern, queries, vectors.T, beta=0).values().view(columns.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, vectors, columns = context.saved_tensors
        matrix = _create_csr(columns, gradient, len(vectors))
        return matrix @ vectors, matrix.t() @ queries, None


def _create_csr(columns: Tensor, values: Tensor, column_count: int) -> Tensor:
    offsets = torch.arange(len(columns) + 1, device=columns.device) * columns.shape[1]
    shape = len(columns), column_count
    return torch.sparse_csr_tensor(offsets, columns.flatten(), values.flatten(), shape, check_invariants=False)


class TorchRanker:
    """The trainable form of the ranker. `export_state` returns the `RankerState` that serving uses."""

    def __init__(
        self, model: Model, level: Level, features: FeatureSet, initial_gates: list[float], device: torch.device
    ) -> None:
        self._item_codes, self._device = model.catalog.facets[level].codes, device
        self._rng = np.random.default_rng(model.facts.settings.seed)
        self._gate_names = [term.name for term in features.terms]
        self._generator = torch.Generator(device).manual_seed(model.facts.settings.seed)
        self._initial_gates = self._to_tensor(np.tile(initial_gates, 2))
        self._min_gates = self._to_tensor(np.array([[term.min_gate, -np.inf] for term in features.terms]).T.ravel())
        self.parameters: dict[str, Tensor] = {}
        self._add_layer("context", CONTEXT_FEATURE_COUNT, CONTEXT_UNITS)
        self._add_layer("gates", CONTEXT_UNITS, 2 * len(features.terms), gain=0)
        self._add_layer("attention/visit", VISIT_FEATURE_COUNT, ATTENTION_UNITS)
        self._add_layer("attention/query", CONTEXT_UNITS, ATTENTION_UNITS)
        self._add_layer("attention/output", ATTENTION_UNITS, len(features.kernels.terms), gain=0)
        self.has_tower = False

    def add_tower(self, model: Model, level: Level, features: FeatureSet, distance_scales_km: list[float]) -> None:
        """Add the parameters of the query tower, and the embeddings of the items at `level`."""
        self.has_tower, counts = True, model.counts.get_item_counts(level)
        self._add_layer("tower/visit", VISIT_FEATURE_COUNT, TOWER_DIM)
        self._add_layer("tower/context", CONTEXT_FEATURE_COUNT, TOWER_DIM)
        self._add_layer("tower/hidden", (RECENT_SLOT_COUNT + 3) * TOWER_DIM, TOWER_UNITS)
        self._add_layer("tower/output", TOWER_UNITS, TOWER_DIM)
        self._add_layer("tower/skip", TOWER_DIM, TOWER_DIM)
        self._add_parameter("tower/user values", features.encoder.first_value_rows[-1], TOWER_DIM, std=EMBEDDING_STD)
        visit_counts = counts.visitors + (0 if counts.returns is None else counts.returns)
        self._item_features = sparse.hstack(
            [sparse.diags_array(visit_counts / (visit_counts + ID_PRIOR)), _build_attribute_matrix(model, level)],
            format="csr",
            dtype=np.float32,
        )
        self._add_parameter("items/values", self._item_features.shape[1], TOWER_DIM, std=EMBEDDING_STD)
        self._position_features = self._to_tensor(_encode_positions(model, level, distance_scales_km, self._rng))
        self._add_parameter("items/positions", self._position_features.shape[1], TOWER_DIM, std=EMBEDDING_STD)

    def compute_logits(self, batch: Batch, dropout_rate: float = DROPOUT_RATE) -> Tensor:
        """Return the (queries, candidates) logits of `batch`, without its `logit_offsets`."""
        backend = TorchBackend(dropout_rate, self._generator)
        network, inputs = Network(self._collect_tensors(), backend), self._to_tensor(batch.inputs)
        gates, factors = network.compute_gates_and_attention(inputs)
        attention = factors * self._to_tensor(batch.prior_attention)
        kernel_terms = compute_kernel_terms(backend, self._to_tensor(batch.kernel_values), attention)
        blocks = [*kernel_terms, self._to_tensor(batch.item_terms)]
        block_gates = gates.split([block.shape[1] for block in blocks], dim=2)
        gated_sums = torch.stack(list(map(torch.bmm, block_gates, blocks, strict=True))).sum(dim=0)
        logits = torch.where(blocks[-1][:, -1] > 0, gated_sums[:, 1], gated_sums[:, 0])
        if not self.has_tower:
            return logits
        vectors = self._embed_items(batch.items, backend)
        queries = TOWER_GAIN * network.compute_tower_queries(inputs, vectors)
        if batch.candidates is None:
            return logits + queries @ vectors.T
        columns = self._to_tensor(batch.candidates)
        if queries.is_cuda:  # On a GPU the dense product is cheap, and does not require sorted column indices.
            return logits + (queries @ vectors.T).gather(1, columns)
        return logits + _SampledProducts.apply(queries, vectors, columns)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the mean weighted cross-entropy of `batch`."""
        logits = self.compute_logits(batch) + self._to_tensor(batch.logit_offsets)
        losses = functional.cross_entropy(logits, self._to_tensor(batch.target_columns), reduction="none")
        return (losses * self._to_tensor(batch.weights)).mean()

    @torch.no_grad()
    def export_state(self, distance_scales_km: list[float]) -> RankerState:
        """Return an uncalibrated copy of the parameters as arrays, with `TOWER_GAIN` applied to the output layers."""
        tensors = {name: tensor for name, tensor in self._collect_tensors().items() if not name.startswith("items/")}
        trip_vectors = None
        if self.has_tower:
            tensors |= {
                name: TOWER_GAIN * tensors[name] for name in tensors if name.startswith(("tower/output", "tower/skip"))
            }
            vectors = self._embed_items(np.arange(self._item_features.shape[0]), TorchBackend(0, self._generator))
            trip_vectors = vectors.cpu().numpy()[self._item_codes]
        parameters = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        return RankerState(
            distance_scales_km, gate_names=self._gate_names, parameters=parameters, trip_vectors=trip_vectors
        )

    def _collect_tensors(self) -> dict[str, Tensor]:
        """Return the network's tensors. The bias includes `_initial_gates`, the fixed point of weight decay."""
        bias = self.parameters["gates/bias"] + self._initial_gates
        return self.parameters | {"gates/bias": bias, "gates/minimum": self._min_gates}

    def _embed_items(self, items: np.ndarray, backend: TorchBackend) -> Tensor:
        rows = self._item_features[items]
        vectors = backend.sum_bags(
            self.parameters["items/values"], *map(self._to_tensor, (rows.indices, rows.indptr, rows.data))
        )
        return vectors + self._position_features[self._to_tensor(items)] @ self.parameters["items/positions"]

    def _add_layer(self, name: str, input_count: int, output_count: int, gain: float = 0.6) -> None:
        self._add_parameter(f"{name}/weight", input_count, output_count, std=gain / input_count**0.5)
        self._add_parameter(f"{name}/bias", output_count, std=0)

    def _add_parameter(self, name: str, *shape: int, std: float) -> None:
        self.parameters[name] = self._to_tensor(std * self._rng.standard_normal(shape, np.float32)).requires_grad_()

    def _to_tensor(self, value: Any) -> Any:
        """Convert `value`, an array or a dataclass of arrays, to float32 or int64 tensors."""
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{field.name: self._to_tensor(getattr(value, field.name)) for field in fields(value)}
            )
        if isinstance(value, int):
            return value
        return torch.as_tensor(
            value, dtype=torch.float32 if value.dtype.kind == "f" else torch.int64, device=self._device
        )


def _build_attribute_matrix(model: Model, level: Level) -> sparse.csr_array:
    """Return (items, attribute values) at `level`, scaled by 1 / √(attribute count) to preserve the sum's norm."""
    catalog, item_trips = model.catalog, model.catalog.get_item_trips(level)
    facets = [catalog.facets[name] for name in list_item_facets(model, level)]
    blocks = [encode_one_hot(facet.codes, facet.size) for facet in facets]
    blocks += [tags.encode_multi_hot(catalog.trips) for tags in list_item_attributes(model, level) if tags.separator]
    matrix = sparse.hstack([sparse.csr_array((len(catalog.trips), 0)), *blocks], format="csr")
    return matrix[item_trips] / max(len(blocks), 1) ** 0.5


def _encode_positions(model: Model, level: Level, scales_km: list[float], rng: np.random.Generator) -> np.ndarray:
    """Return random Fourier features of the items' positions, with zeros where a position is unknown."""
    points = model.catalog.unit_vectors[model.catalog.get_item_trips(level)]
    if not has_positions(model):
        return np.zeros((len(points), 0), np.float32)
    wavelengths_km = np.geomspace(scales_km[0], scales_km[-1], POSITION_FREQUENCY_COUNT)
    angles = EARTH_RADIUS_KM * points @ (rng.standard_normal((3, POSITION_FREQUENCY_COUNT)) / wavelengths_km)
    return 0.1 * np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])).astype(np.float32)
