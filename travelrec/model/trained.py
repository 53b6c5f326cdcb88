"""The dataclasses of a trained model. They contain NumPy and Arrow arrays, and do not depend on PyTorch."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from travelrec import tables
from travelrec.arrays import encode_one_hot
from travelrec.data.catalog import BOOKING_STATISTIC_COLUMNS, Catalog, add_derived_columns
from travelrec.data.counts import Counts
from travelrec.data.prices import CurrencyConverter
from travelrec.data.training_fingerprints import TrainingFingerprints
from travelrec.options import Level
from travelrec.settings import Settings

# The default scales of the distance kernel, if they are not fitted to the distances between consecutive visits.
DISTANCE_SCALES_KM = [100.0, 400.0, 2000.0]


@dataclass(frozen=True)
class Embeddings:
    """The LightGCN arrays that give a user's final embedding for any history, even after training.

    E[u] = (E0[u] + Σ_t Â[u, t] · trip_messages[t]) / (layers + 1)

    E0[u] is the user's row of `user_id_vectors`, plus a row of `user_metadata` for each of their attribute values.
    """

    user_id_vectors: np.ndarray  # Shape (users, dim). Empty if the model has no per-user vectors.
    user_metadata: np.ndarray  # One row per user attribute value.
    trips: np.ndarray  # The final trip embeddings, shape (trips, dim).
    trip_messages: np.ndarray  # The sum of all trip layers except the last, shape (trips, dim).
    trip_layer_0: np.ndarray | None  # For resuming training, shape (trips, dim). None in a format-1 model.
    layers: int
    losses: list[float]


@dataclass(frozen=True)
class Calibration:
    """The validation-fitted parameters for one query type. A term's weight is its gate times `weights[term]`."""

    weights: dict[str, float] = field(default_factory=dict)  # By term name. A missing term has its default weight.
    return_weights: dict[str, float] | None = None  # None if there were too few repeat visits to fit them.
    return_offset: float = 0.0
    inverse_temperature: float | None = None  # None if confidence is not calibrated.
    candidate_recall: float = 1.0  # The fraction of first-visit targets that were among the candidates.
    validation_count: int = 0  # The number of first-visit targets.
    hit_rate: float | None = None  # The fraction of first-visit targets that were ranked in the top 10.


@dataclass(frozen=True)
class RankerState:
    """The trained state of one level's ranker. If `parameters` is empty, every gate is 1 and attention is its prior."""

    distance_scales_km: list[float]
    undated: Calibration = field(default_factory=Calibration)
    dated: Calibration = field(default_factory=Calibration)
    uses_fallback_weights: bool = False  # Whether each term uses its `fallback_weight`, for sparse data.
    gate_names: list[str] = field(default_factory=list)
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    trip_vectors: np.ndarray | None = None  # The item tower's output, one row per trip. None without an item tower.

    def get_calibration(self, is_dated: bool) -> Calibration:
        return self.dated if is_dated else self.undated


@dataclass(frozen=True)
class Facts:
    """The metadata of a model: its settings, its scalar parameters and statistics of its training run."""

    settings: Settings
    currency_converter: CurrencyConverter
    version: str  # The store's version when the training data was read.
    today: float  # The reference day of the training data, or 0 without dates. It is constant until the next training.
    rating_scale: float
    temperature: float  # The softmax temperature τ of LightGCN.
    name: str = ""
    notes: list[str] = field(default_factory=list)
    # The weight w in the LightGCN logit cosine / τ + w · log(1 + visitors). None for the paper's dot product.
    popularity_weight: float | None = None
    has_shared_bookings: bool = False  # Whether any booking was shared by several users, and was counted once.
    has_upcoming_visits: bool = False  # Whether any counted visit had not started at training time.
    # A format-1 model has the defaults for the remaining fields.
    trained_at: float = 0  # Unix time, in seconds.
    user_count: int | None = None
    booking_count: int | None = None
    validation_count: int = 0  # The number of validation targets, each a user's next new destination.
    hit_rate: float | None = None  # The fraction of validation targets in the ranker's top 10.


@dataclass(frozen=True)
class Model:
    """A trained model. It is immutable: each update method returns a new instance."""

    catalog: Catalog
    user_ids: pa.Array  # Sorted.
    embeddings: Embeddings
    counts: Counts
    facts: Facts
    rankers: dict[Level, RankerState] = field(default_factory=dict)  # Empty if LightGCN scores determine the ranking.
    training_fingerprints: TrainingFingerprints | None = None  # None in a format-1 model.
    original_catalog: Catalog | None = None  # The catalog at training time, if `catalog` was updated afterwards.

    @property
    def trained_catalog(self) -> Catalog:
        """The catalog at training time, which determines the ranker's terms regardless of later catalog updates."""
        return self.original_catalog or self.catalog

    @property
    def supports_dated_queries(self) -> bool:
        return self.counts.transitions is not None

    def get_ranker(self, level: Level) -> RankerState | None:
        """Return the ranker for `level`. If nearly every destination had one trip, both levels use the same ranker."""
        return self.rankers.get(level) or self.rankers.get("destination")

    def find_user_rows(self, user_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Return the row of each of `user_ids`, or -1 for an unknown user. Only the id range that they span is read."""
        if not len(user_ids):
            return np.empty(0, int)
        bounds = pc.min_max(user_ids).as_py()
        start = tables.bisect_column(self.user_ids, bounds["min"])
        end = tables.bisect_column(self.user_ids, bounds["max"], after=True)
        rows = tables.find_indices(user_ids, self.user_ids[start:end])
        return np.where(rows < 0, -1, rows + start)

    def remove_users(self, is_removed: np.ndarray) -> Model:
        """Return the model without the ids, vectors and fingerprints of the users in the mask `is_removed`."""
        vectors = self.embeddings.user_id_vectors
        return replace(
            self,
            user_ids=self.user_ids.filter(~is_removed),
            embeddings=replace(self.embeddings, user_id_vectors=vectors[~is_removed] if len(vectors) else vectors),
            training_fingerprints=self.training_fingerprints and self.training_fingerprints.remove_users(is_removed),
        )

    def update_trips(self, stored_trips: pd.DataFrame) -> Model:
        """Return the model updated to `stored_trips`. Existing trips keep their rows, and new trips are appended."""
        converter = self.facts.currency_converter
        if converter.currency is None and "currency" in stored_trips:
            converter = replace(converter, currency=next(iter(stored_trips["currency"].mode()), None))
        return self._extend_catalog(_merge_trips(self.catalog.trips, stored_trips, converter), converter)

    def add_destinations(self, destinations: pd.DataFrame, is_available: bool) -> Model:
        """Return the model with one trip appended for each of the new `destinations`.

        Unless `is_available` is set, these trips are marked `withdrawn`.
        """
        converter = self.facts.currency_converter
        rows = tables.reindex_columns(destinations, dict.fromkeys([*self.catalog.trips.columns, *destinations.columns]))
        new_trips = add_derived_columns(rows, converter).assign(withdrawn=np.nan if is_available else 1.0)
        return self._extend_catalog(tables.concat_frames([self.catalog.trips, new_trips]), converter)

    def _extend_catalog(self, trips: pd.DataFrame, currency_converter: CurrencyConverter) -> Model:
        """Return the model with the catalog `trips`, and with vectors and zero counts for the appended trips."""
        catalog = replace(self.catalog, trips=trips)
        embeddings, rankers = self.embeddings, self.rankers
        if len(catalog.trips) > len(self.catalog.trips):
            layer_0 = embeddings.trip_layer_0
            embeddings = replace(
                embeddings,
                trips=_impute_trip_vectors(embeddings.trips, catalog),
                trip_messages=_impute_trip_vectors(embeddings.trip_messages, catalog),
                trip_layer_0=None if layer_0 is None else _impute_trip_vectors(layer_0, catalog),
            )
            rankers = {
                level: replace(ranker, trip_vectors=_impute_trip_vectors(ranker.trip_vectors, catalog))
                if ranker.trip_vectors is not None
                else ranker
                for level, ranker in rankers.items()
            }
        return replace(
            self,
            rankers=rankers,
            catalog=catalog,
            embeddings=embeddings,
            counts=self.counts.pad_to_catalog(catalog),
            facts=replace(self.facts, currency_converter=currency_converter),
            original_catalog=self.trained_catalog,
        )


def _merge_trips(
    model_trips: pd.DataFrame, stored_trips: pd.DataFrame, currency_converter: CurrencyConverter
) -> pd.DataFrame:
    """Update `model_trips` from `stored_trips`. A trip that is no longer stored keeps its row, marked `withdrawn`."""
    stored_trips = stored_trips.reset_index(drop=True)
    model_rows = tables.find_indices(stored_trips["trip_id"], model_trips["trip_id"])
    statistics = model_trips[BOOKING_STATISTIC_COLUMNS].reindex(model_rows).reset_index(drop=True)
    current_trips = add_derived_columns(stored_trips.join(statistics), currency_converter)
    withdrawn_rows = np.flatnonzero(~tables.is_in(model_trips["trip_id"], stored_trips["trip_id"]))
    current_rows = np.where(model_rows < 0, len(model_trips) + np.arange(len(model_rows)), model_rows)
    trips = tables.concat_frames([current_trips, model_trips.take(withdrawn_rows).assign(withdrawn=1.0)])
    return trips.take(np.argsort(np.concatenate([current_rows, withdrawn_rows]))).reset_index(drop=True)


def _impute_trip_vectors(vectors: np.ndarray, catalog: Catalog) -> np.ndarray:
    """Return `vectors` with an imputed row appended for each new trip of `catalog`.

    The row is a weighted mean, over the trip's facet values and tags, of the mean vector of the existing trips with
    that value. A rare value is more informative, so its weight is 1 / √(the number of existing trips with the value).
    """
    existing_count = len(vectors)
    weighted_sums = np.zeros((len(catalog.trips) - existing_count, vectors.shape[1]), np.float32)
    weight_sums = np.full((len(weighted_sums), 1), 1e-9)
    memberships = [encode_one_hot(facet.codes, facet.size) for facet in catalog.facets.values()]
    memberships += [
        attribute.encode_multi_hot(catalog.trips) for attribute in catalog.tags if attribute.node_type != "user"
    ]
    for membership in memberships:
        existing_rows, new_rows = membership[:existing_count], membership[existing_count:]
        trip_counts = existing_rows.sum(axis=0)[:, None]
        weights = np.where(trip_counts > 0, np.maximum(trip_counts, 1) ** -0.5, 0)
        weighted_sums += new_rows @ (weights * (existing_rows.T @ vectors) / np.maximum(trip_counts, 1))
        weight_sums += new_rows @ weights
    return np.vstack([vectors, (weighted_sums / weight_sums).astype(np.float32)])
