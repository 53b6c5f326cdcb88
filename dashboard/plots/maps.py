"""A map of visited and recommended destinations. Country outlines are bundled, so no map tile is requested."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from travelrec.dashboard.plots import charts
from travelrec.dashboard.plots.charts import HIGHLIGHT_COLOR, PRIMARY_COLOR

MIN_MARGIN_DEGREES, MARGIN_FRACTION = 3, 0.08
_LEGEND_HTML = (
    f'<b style="color:{HIGHLIGHT_COLOR}">◯</b> Visited &emsp; <b style="color:{PRIMARY_COLOR}">●</b> Recommended'
)
_COORDINATE_COLUMNS = ["longitude", "latitude"]


def has_coordinates(*tables: pd.DataFrame) -> bool:
    """Return whether any row of `tables` has both a longitude and a latitude."""
    return any(len(table.dropna(subset=_COORDINATE_COLUMNS)) for table in tables)


def render_map(visited_destinations: pd.DataFrame, recommended_destinations: pd.DataFrame) -> None:
    """Render `recommended_destinations` as dots and `visited_destinations` as larger rings, to avoid occlusion."""
    destinations = pd.concat(
        [recommended_destinations.assign(kind="Recommended"), visited_destinations.assign(kind="Visited")]
    )
    destinations = destinations.dropna(subset=_COORDINATE_COLUMNS)

    def encode_kind(visited_value: object, recommended_value: object) -> dict[str, Any]:
        scale = {"domain": ["Visited", "Recommended"], "range": [visited_value, recommended_value]}
        return {"field": "kind", "scale": scale, "legend": None}

    point_encoding = {
        **{column: {"field": column, "type": "quantitative"} for column in _COORDINATE_COLUMNS},
        "stroke": encode_kind(HIGHLIGHT_COLOR, PRIMARY_COLOR),
        "fill": encode_kind("transparent", PRIMARY_COLOR),
        "size": encode_kind(150, 40),
        "tooltip": [{"field": "destination", "title": "Place"}],
    }
    country_mark = {"type": "geoshape", "fill": "#8884", "stroke": "#8885", "strokeWidth": 0.4, "clip": True}
    layers = [
        {"data": _load_country_outlines(), "mark": country_mark},
        {"mark": {"type": "point", "opacity": 1}, "encoding": point_encoding},
    ]
    st.html(f'<span class="soft">{_LEGEND_HTML}</span>')
    table = destinations[["destination", "kind", *_COORDINATE_COLUMNS]]
    charts.render_chart(table, 360, layer=layers, projection=_fit_projection(destinations))


def _fit_projection(destinations: pd.DataFrame) -> dict[str, Any]:
    """Return a Vega-Lite projection that fits the bounding box of `destinations`, with a margin."""
    coordinates = destinations[_COORDINATE_COLUMNS]
    minimum, maximum = coordinates.min().to_numpy(), coordinates.max().to_numpy()
    margin = np.maximum(MIN_MARGIN_DEGREES, MARGIN_FRACTION * (maximum - minimum))
    (west, south), (east, north) = np.clip([minimum - margin, maximum + margin], [-179, -85], [179, 85]).tolist()
    latitudes = (south, float(np.clip(0, south, north)), north)
    boundary_points = [[longitude, latitude] for longitude in (west, east) for latitude in latitudes]
    center_longitude = 0 if east - west > 180 else (west + east) / 2
    extent = {"type": "Feature", "properties": {}, "geometry": {"type": "MultiPoint", "coordinates": boundary_points}}
    return {"type": "naturalEarth1", "rotate": [-center_longitude, 0, 0], "fit": extent}


@cache
def _load_country_outlines() -> dict[str, Any]:
    topology = json.loads(Path(__file__).with_name("world.json").read_bytes())
    return {"values": topology, "format": {"type": "topojson", "feature": "countries"}}
