"""Lists the metadata of a level's items from the training-time catalog, so that trips added later change no term."""

import numpy as np

from travelrec.data.attributes import Attribute
from travelrec.model.trained import Model
from travelrec.options import Level


def has_trip_level(model: Model, level: Level) -> bool:
    """Return whether the items at `level` are trips with their own counts and ranker."""
    return level == "trip" and model.counts.trip.co_visits is not None


def has_positions(model: Model) -> bool:
    """Return whether `model` uses metadata and was trained on at least one trip with coordinates."""
    return model.facts.settings.metadata and bool(np.isfinite(model.trained_catalog.unit_vectors).any())


def list_item_attributes(model: Model, level: Level) -> list[Attribute]:
    """Return the attributes of the items at `level`, except `season`, which is derived from the targets' dates."""
    nodes = ("destination", "accommodation", "transport", "trip") if has_trip_level(model, level) else ("destination",)
    attributes = (*model.catalog.attributes, *model.catalog.tags)
    return [attribute for attribute in attributes if attribute.node_type in nodes and attribute.column != "season"]


def list_item_facets(model: Model, level: Level) -> list[str]:
    """Return the names of the facets that group the items at `level`."""
    facet_names, catalog = [], model.trained_catalog
    if has_trip_level(model, level):
        components = ("accommodation", "transport") if model.facts.settings.metadata else ()
        facet_names = [
            "destination",
            *(component for component in components if 1 < catalog.facets[component].size < len(catalog.trips)),
        ]
    return facet_names + [
        attribute.column for attribute in list_item_attributes(model, level) if not attribute.separator
    ]
