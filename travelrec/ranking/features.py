"""Groups the feature extractors that supply the network's inputs from a model's catalog and counts."""

from collections.abc import Collection

from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.encoding import Encoder
from travelrec.ranking.item_features import ItemFeatures
from travelrec.ranking.kernel_set import KernelSet


class FeatureSet:
    """The kernels, item features and encoder of one model and level."""

    def __init__(
        self, model: Model, level: Level, distance_scales_km: list[float], gate_names: Collection[str] = ()
    ) -> None:
        self.kernels = KernelSet(model, level, distance_scales_km, gate_names)
        self.item_features = ItemFeatures(model, level)
        self.encoder = Encoder(model, level)
        self.terms = [*self.kernels.terms, *self.item_features.terms]  # In the order of the network's gates.
