"""Vega-Lite charts and metric tiles. Streamlit bundles Vega-Lite, so rendering makes no network request."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

PRIMARY_COLOR, NEUTRAL_COLOR, HIGHLIGHT_COLOR = "#1a98a3", "#9aa3ad", "#e8833a"
MIN_USERS_PER_GROUP = 10  # A smaller group's wide interval would dominate the y axis.


def render_chart(table: pd.DataFrame, height: int, **spec: Any) -> None:
    st.vega_lite_chart(table, spec | {"height": height}, width="stretch")


def render_bar_chart(
    table: pd.DataFrame,
    label_column: str,
    value_column: str,
    axis_titles: tuple[str | None, str],
    is_vertical: bool = False,
    height: int = 320,
) -> None:
    """Render a bar for each row of `table`. `axis_titles` is (label axis title, value axis title)."""
    label_axis, value_axis = "xy" if is_vertical else "yx"
    encoding = {
        label_axis: _encode_nominal(label_column, axis_titles[0]),
        value_axis: _encode_quantitative(value_column, axis_titles[1], axis={"tickMinStep": 1}),
    }
    render_chart(table, height, mark={"type": "bar", "color": PRIMARY_COLOR, "tooltip": True}, encoding=encoding)


def render_model_comparison(
    table: pd.DataFrame, highlighted_model: str, title: str, number_format: str = ".2~f"
) -> None:
    """Render a bar for the `value` of each `model` in `table`, with an error bar from `low` to `high`."""
    color = {
        "condition": {"test": {"field": "model", "equal": highlighted_model}, "value": PRIMARY_COLOR},
        "value": NEUTRAL_COLOR,
    }
    interval = {"x": _encode_quantitative("low", title), "x2": {"field": "high"}}
    value = _encode_quantitative("value", title, axis={"format": number_format, "tickCount": 5})
    layers = [
        {"mark": {"type": "bar", "opacity": 0.85}, "encoding": {"x": value, "color": color}},
        {"mark": {"type": "rule", "color": HIGHLIGHT_COLOR, "strokeWidth": 2}, "encoding": interval},
    ]
    encoding = {"y": _encode_nominal("model"), "tooltip": _build_interval_tooltip("model", title, number_format)}
    render_chart(table, 300, encoding=encoding, layer=layers)


def render_metric_by_history_length(table: pd.DataFrame, models: list[str], title: str) -> None:
    """Render the `value` of each of `models` in `table`, with its interval, grouped by `bookings`."""
    colors = [PRIMARY_COLOR, HIGHLIGHT_COLOR, NEUTRAL_COLOR] if len(models) == 3 else [PRIMARY_COLOR, NEUTRAL_COLOR]
    color = {
        "field": "model",
        "title": None,
        "scale": {"domain": models, "range": colors},
        "legend": {"orient": "top"},
    }
    encoding = {
        "x": _encode_nominal("bookings", "Bookings that the model had seen"),
        "xOffset": {"field": "model", "sort": models},
        "color": color,
        "tooltip": _build_interval_tooltip("model", title, ".3f", _encode_quantitative("users", "Travellers")),
    }
    layers = [
        {
            "mark": {"type": "point", "filled": True, "size": 70, "opacity": 1},
            "encoding": {"y": _encode_quantitative("value", title)},
        },
        {"mark": "rule", "encoding": {"y": _encode_quantitative("low", title), "y2": {"field": "high"}}},
    ]
    has_enough_users = table["users"] >= min(MIN_USERS_PER_GROUP, table["users"].max())
    render_chart(table[table["model"].isin(models) & has_enough_users], 300, encoding=encoding, layer=layers)


def render_calibration(table: pd.DataFrame) -> None:
    """Render a reliability diagram: the observed `value` and its interval against the `predicted` probability."""
    percent_axis = {"format": ".1~%", "tickCount": 5}
    layers = [
        {
            "mark": {"type": "line", "color": NEUTRAL_COLOR, "strokeDash": [4, 4]},
            "encoding": {"y": _encode_quantitative("predicted", "Observed", axis=percent_axis)},
        },
        {
            "mark": {"type": "rule", "color": PRIMARY_COLOR},
            "encoding": {"y": _encode_quantitative("low", "Observed"), "y2": {"field": "high"}},
        },
        {
            "mark": {"type": "point", "filled": True, "size": 80, "color": PRIMARY_COLOR},
            "encoding": {"y": _encode_quantitative("value", "Observed")},
        },
    ]
    tooltip = [
        _encode_quantitative("predicted", "Predicted", format=".1%"),
        *_build_interval_tooltip("predicted", "Observed", ".1%")[1:],
    ]
    encoding = {"x": _encode_quantitative("predicted", "Predicted", axis=percent_axis), "tooltip": tooltip}
    render_chart(table, 260, encoding=encoding, layer=layers)


def render_loss_curve(losses: list[float]) -> None:
    table = pd.DataFrame({"progress": np.linspace(0, 1, len(losses)), "loss": losses})
    encoding = {
        "x": _encode_quantitative("progress", "Training done", axis={"format": "%", "tickCount": 5}),
        "y": _encode_quantitative("loss", "Loss", scale={"zero": False}),
    }
    render_chart(table, 260, mark={"type": "line", "color": PRIMARY_COLOR}, encoding=encoding)


def render_exposure(table: pd.DataFrame, max_share: float | None) -> None:
    """Render each `destination`'s `share` of the lists, with a reference line at `max_share`."""
    share = _encode_quantitative("share", "Share of the lists", axis={"format": "%", "tickCount": 5})
    tooltip = [
        {"field": "destination", "title": "Place"},
        _encode_quantitative("share", "Share of the lists", format=".1%"),
    ]
    layers = [
        {
            "mark": {"type": "bar", "color": PRIMARY_COLOR},
            "encoding": {"y": _encode_nominal("destination"), "x": share, "tooltip": tooltip},
        }
    ]
    if max_share:
        layers.append(
            {
                "mark": {"type": "rule", "color": HIGHLIGHT_COLOR, "strokeWidth": 2},
                "encoding": {"x": {"datum": max_share}},
            }
        )
    render_chart(table, 60 + 20 * len(table), layer=layers)


def render_metrics(values_by_title: dict[str, str]) -> None:
    with st.container(horizontal=True, key="figures"):
        for title, value in values_by_title.items():
            st.metric(title, value, border=True)


def _encode_quantitative(column: str, title: str | None = None, **properties: Any) -> dict[str, Any]:
    return {"field": column, "type": "quantitative", "title": title, **properties}


def _encode_nominal(column: str, title: str | None = None) -> dict[str, Any]:
    return {
        "field": column,
        "type": "nominal",
        "title": title,
        "sort": None,
        "axis": {"labelLimit": 220, "labelAngle": 0, "labelOverlap": False},
    }


def _build_interval_tooltip(
    label_column: str, title: str, number_format: str, *extra_fields: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return one tooltip for a value and its error bar. The default tooltip would show a bound as the value."""
    titles = {"value": title, "low": "95% interval, from", "high": "to"}
    return [
        {"field": label_column, "title": label_column.capitalize()},
        *(_encode_quantitative(column, titles[column], format=number_format) for column in titles),
        *extra_fields,
    ]
