"""The ranking stage: scores each candidate as a weighted sum of terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from travelrec.arrays import sum_bags
from travelrec.errors import UnavailableError
from travelrec.model.trained import Model, RankerState
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.embeddings import RESIDUAL_COUNT, LightGCNSpace
from travelrec.ranking.features import FeatureSet
from travelrec.ranking.kernel_set import KernelValues
from travelrec.ranking.network import Network, NumpyBackend, compute_kernel_terms
from travelrec.ranking.queries import Queries
from travelrec.ranking.terms import Cause, Term

HISTORY_HALF_SATURATION = 10  # The visit count at which the gate of "lightgcn, long history" is 0.5.
# The network has no gate for these terms. LightGCN is trained on every link, so only validation can fit their weights.
EMBEDDING_TERMS = (
    Term("lightgcn", Cause.LIGHTGCN, 0.15, 0.01),
    Term("lightgcn, long history", Cause.LIGHTGCN, 0.15, 0.01),
    Term("lightgcn, mean of history", Cause.LIGHTGCN, 0.0),
    Term("lightgcn, latest stop", Cause.LIGHTGCN, 0.0),
    Term("tower", Cause.COLLABORATIVE, 1.0),
    Term("lightgcn, length", Cause.LIGHTGCN, 0.0),
    Term("lightgcn, length of last layer", Cause.LIGHTGCN, 0.0),
    Term("lightgcn, cosine with last layer", Cause.LIGHTGCN, 0.0),
)
_BACKEND = NumpyBackend()


@dataclass(frozen=True)
class QueryState:
    """The network outputs that depend only on the queries, and not on the candidates."""

    queries: Queries
    gates: np.ndarray  # (queries, 2, terms): for new candidates, and for returns.
    attention: np.ndarray  # (visits, channels)
    # (queries, 3, dim): the user, the history mean and the latest visit, divided by τ.
    lightgcn_queries: np.ndarray
    tower_queries: np.ndarray | None


@dataclass(frozen=True)
class Activations:
    """The intermediate values of the candidates' scores, from which explanations are computed."""

    state: QueryState
    kernel_values: KernelValues
    terms: np.ndarray  # (queries, terms, candidates)
    weights: np.ndarray  # (queries, 2, terms), like `QueryState.gates`.
    is_return: np.ndarray  # (queries, candidates)
    scores: np.ndarray

    def get_weights(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the pairs × terms weights of the candidates at (`rows`, `columns`)."""
        return self.weights[rows, self.is_return[rows, columns].astype(int)]


class Ranker:
    """The trained ranker of one model and level."""

    def __init__(self, model: Model, level: Level, saved_state: RankerState, lightgcn: LightGCNSpace) -> None:
        self.saved_state, self._lightgcn, self._item_codes = saved_state, lightgcn, model.catalog.facets[level].codes
        self.features = FeatureSet(model, level, saved_state.distance_scales_km, saved_state.gate_names)
        self.terms = [*self.features.terms, *EMBEDDING_TERMS]
        self.term_indices = {term.name: index for index, term in enumerate(self.terms)}
        self.cause_matrix = np.array([[term.cause is cause for cause in Cause] for term in self.terms], np.float32)
        self._network = Network(saved_state.parameters, _BACKEND) if saved_state.parameters else None
        if self._network and saved_state.gate_names != [term.name for term in self.features.terms]:
            raise UnavailableError(
                f"The model's gate_names do not match the terms of its data at level {level!r}. "
                "Train a new model with: travelrec train"
            )
        self.item_vectors = (
            None if saved_state.trip_vectors is None else saved_state.trip_vectors[model.catalog.get_item_trips(level)]
        )

    def encode_users(self, users: UserBatch, is_dated: bool) -> QueryState:
        queries = users.create_queries(is_dated)
        history, attention = queries.history, self.features.kernels.compute_prior_attention(queries)
        gates, tower_queries = np.ones((len(queries), 2, len(self.terms)), np.float32), None
        if self._network:
            inputs = self.features.encoder.encode(queries)
            gates[:, :, : -len(EMBEDDING_TERMS)], attention_factors = self._network.compute_gates_and_attention(inputs)
            attention *= attention_factors
            if self.item_vectors is not None:
                tower_queries = self._network.compute_tower_queries(inputs, self.item_vectors)
        gates[:, :, self.term_indices["lightgcn, long history"]] = (
            history.lengths / (history.lengths + HISTORY_HALF_SATURATION)
        )[:, None]
        visit_weights = (1 / self._lightgcn.temperature / history.lengths[history.query]).astype(np.float32)
        directions, visited_items = self._lightgcn.item_directions, self._item_codes[history.trip]
        mean_directions = sum_bags(directions, visited_items, history.offsets, visit_weights)
        lightgcn_queries = np.stack(
            [self._lightgcn.compute_queries(users), mean_directions, 0 * mean_directions], axis=1
        )
        latest_indices = ((history.position == 0) & np.isfinite(history.age)).nonzero()[0]
        lightgcn_queries[history.query[latest_indices], 2] = (
            directions[visited_items[latest_indices]] / self._lightgcn.temperature
        )
        gates[:, :, -RESIDUAL_COUNT:] = users.embeddings.any(axis=1)[:, None, None]
        return QueryState(queries, gates, attention, lightgcn_queries, tower_queries)

    def score_candidates(
        self, state: QueryState, candidates: np.ndarray | None, is_dated: bool, is_visited: np.ndarray | bool = False
    ) -> Activations:
        """Score `candidates` for the queries of `state`.

        `candidates` is queries × candidates item indices, or None for all items if there are at most
        `MAX_DENSE_ITEMS`. `is_visited` marks visited candidates, including any whose last visit precedes the truncated
        history.
        """
        queries, features, lightgcn = state.queries, self.features, self._lightgcn
        kernel_values, positions = features.kernels.compute_values(queries.history, candidates)
        kernel_terms = compute_kernel_terms(_BACKEND, kernel_values, state.attention)
        item_terms = features.item_features.compute_values(queries, candidates, positions)
        embedding_terms = np.zeros((len(queries), len(EMBEDDING_TERMS), item_terms.shape[2]), np.float32)
        cosines = _compute_dot_products(state.lightgcn_queries, lightgcn.item_directions, candidates)
        embedding_terms[:, :2], embedding_terms[:, 2] = cosines[:, :1], cosines[:, 0] - cosines[:, 1]
        embedding_terms[:, 3] = cosines[:, 2]
        if state.tower_queries is not None and self.item_vectors is not None:
            embedding_terms[:, 4:5] = _compute_dot_products(state.tower_queries[:, None], self.item_vectors, candidates)
        residuals = lightgcn.residuals if candidates is None else lightgcn.residuals.take(candidates, axis=0)
        embedding_terms[:, -RESIDUAL_COUNT:] = residuals.mT

        terms = np.concatenate([*kernel_terms, item_terms, embedding_terms], axis=1)
        weights, is_return = state.gates * self._weight_vectors[is_dated], (positions > 0) | is_visited
        weighted_sums = weights @ terms
        scores = np.where(
            is_return,
            weighted_sums[:, 1] + self.saved_state.get_calibration(is_dated).return_offset,
            weighted_sums[:, 0],
        )
        return Activations(state, kernel_values, terms, weights, is_return, scores)

    def sum_lightgcn_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return for each row of `weights` the total weight of cosine / τ."""
        first_index = len(self.features.terms)
        return weights[:, first_index : first_index + 3].sum(axis=1)

    def get_tower_weight(self, is_dated: bool) -> float:
        return self._weight_vectors[is_dated][0][self.term_indices["tower"]]

    @cached_property
    def _weight_vectors(self) -> dict[bool, np.ndarray]:
        """Keyed by `is_dated`, the 2 × terms factors on the gates: for new candidates, and for returns."""

        def get_default_weight(term: Term) -> float:
            if self._network:
                return term.default_weight if term in EMBEDDING_TERMS else 1.0
            return term.fallback_weight if self.saved_state.uses_fallback_weights else term.default_weight

        def create_weight_vector(weights: dict[str, float]) -> np.ndarray:
            return np.array([weights.get(term.name, get_default_weight(term)) for term in self.terms], np.float32)

        calibrations = {is_dated: self.saved_state.get_calibration(is_dated) for is_dated in (False, True)}
        return {
            is_dated: np.stack(
                [
                    create_weight_vector(calibration.weights),
                    create_weight_vector(calibration.return_weights or calibration.weights),
                ]
            )
            for is_dated, calibration in calibrations.items()
        }


def _compute_dot_products(queries: np.ndarray, vectors: np.ndarray, candidates: np.ndarray | None) -> np.ndarray:
    """Return users × heads × candidates products of users × heads × dim `queries` and items × dim `vectors`."""
    if candidates is None:
        return (queries.reshape(-1, queries.shape[2]) @ vectors.T).reshape(*queries.shape[:2], -1)
    return queries @ vectors.take(candidates, axis=0).transpose(0, 2, 1)
