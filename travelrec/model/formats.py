"""The keys and array names of a model file, each mapped to its dataclass field."""

from travelrec.data.attributes import Attribute
from travelrec.data.prices import CurrencyConverter
from travelrec.model.trained import Calibration, Facts, RankerState
from travelrec.records import RecordFormat
from travelrec.settings import SETTINGS_FORMAT

EMBEDDING_ARRAYS = {
    "embeddings/users": "user_id_vectors",
    "embeddings/user_metadata": "user_metadata",
    "embeddings/trips": "trips",
    "embeddings/sent": "trip_messages",
    "embeddings/trip_layer_0": "trip_layer_0",
}
FINGERPRINT_ARRAYS = {"ledger/offsets": "offsets", "ledger/hashes": "hashes"}
ITEM_COUNT_ARRAYS = {
    "visitors": "visitors",
    "liked": "weighted_visitors",
    "last_year": "last_year_visitors",
    "ratings": "ratings",
    "rating_sum": "rating_sum",
    "returns": "returns",
}
ATTRIBUTE_FORMAT = RecordFormat(
    Attribute, {"node": "node_type", "column": "column", "labels": "labels", "edges": "edges", "separator": "separator"}
)
FACTS_FORMAT = RecordFormat(
    Facts,
    {
        "settings": "settings",
        "money": "currency_converter",
        "version": "version",
        "today": "today",
        "rating_scale": "rating_scale",
        "temperature": "temperature",
        "name": "name",
        "notes": "notes",
        "popularity_weight": "popularity_weight",
        "counts_parties": "has_shared_bookings",
        "has_upcoming": "has_upcoming_visits",
        "trained_at": "trained_at",
        "users": "user_count",
        "bookings": "booking_count",
        "validated_on": "validation_count",
        "hit_rate": "hit_rate",
    },
    settings=SETTINGS_FORMAT,
    currency_converter=RecordFormat(CurrencyConverter, {"currency": "currency", "rates": "rates"}),
)
_CALIBRATION_FORMAT = RecordFormat(
    Calibration,
    {
        "weights": "weights",
        "return_weights": "return_weights",
        "return_offset": "return_offset",
        "sharpness": "inverse_temperature",
        "reach": "candidate_recall",
        "validated_on": "validation_count",
        "hit_rate": "hit_rate",
    },
)
# `parameters` and `trip_vectors` are empty in the JSON record. Their arrays are stored as columns of the file.
RANKER_FORMAT = RecordFormat(
    RankerState,
    {
        "distance_scales_km": "distance_scales_km",
        "undated": "undated",
        "dated": "dated",
        "is_thin": "uses_fallback_weights",
        "gate_names": "gate_names",
        "parameters": "parameters",
        "trip_vectors": "trip_vectors",
    },
    undated=_CALIBRATION_FORMAT,
    dated=_CALIBRATION_FORMAT,
)
