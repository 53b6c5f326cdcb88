"""Graph diagrams, rendered by Streamlit's bundled Graphviz. Diagrams are never scaled down, so labels stay legible."""

import pandas as pd
import streamlit as st

from travelrec.dashboard.components.html_rows import get_destination_name
from travelrec.text import escape_control_characters

_NODE_COLORS = {
    "user": "#44546a",
    "trip": "#c9691f",
    "destination": "#3b74b8",
    "component": "#6f7b88",
    "recommendation": "#12808a",
}
_MAX_TRIPS_PER_TYPE = 4  # Applies to visits and to recommendations separately.


def render_user_subgraph(user_label: str, visits: pd.DataFrame, recommendations: pd.DataFrame) -> None:
    """Render a user with the latest distinct trips of `visits`, the top `recommendations`, and their components."""
    nodes, edges = {"user": (user_label, "user")}, []
    latest_trips = visits[::-1].drop_duplicates(["destination_id", "accommodation", "transport"])
    for node_type, trips in (("trip", latest_trips), ("recommendation", recommendations)):
        for index, trip in enumerate(trips.head(_MAX_TRIPS_PER_TYPE).itertuples()):
            trip_key, destination_key = f"{node_type} {index}", f"destination {trip.destination_id}"
            nodes[trip_key] = ("Trip taken" if node_type == "trip" else f"Recommendation {index + 1}", node_type)
            nodes[destination_key] = (get_destination_name(trip), "destination")
            edges.append(("user", trip_key, "style=dashed" if node_type == "recommendation" else ""))
            edges.append((trip_key, destination_key, "weight=5"))
            for component in (trip.accommodation, trip.transport):
                if isinstance(component, str):
                    nodes[f"component {component}"] = (component, "component")
                    edges.append((trip_key, f"component {component}", 'color="#8c96a066", minlen=2'))
    _render_graph(nodes, edges)


def render_schema() -> None:
    """Render the node labels and relationship types of the stored graph."""
    node_types = {
        "User": "user",
        "Trip": "trip",
        "Destination": "destination",
        "Country": "destination",
        "Recommendation": "recommendation",
        "Accommodation": "component",
        "Transport": "component",
    }
    relationships = """User TOOK Trip, Trip TO Destination, Destination IN Country, Trip STAYS_IN Accommodation,
        Trip TRAVELS_BY Transport, User IS_OFFERED Recommendation, Recommendation OF Trip"""
    edges = [
        (source, target, f'label=" {name}  "') for source, name, target in map(str.split, relationships.split(","))
    ]
    _render_graph({label: (label, node_type) for label, node_type in node_types.items()}, edges, "TB")


def _render_graph(nodes: dict[str, tuple[str, str]], edges: list[tuple[str, str, str]], direction: str = "LR") -> None:
    """Render `nodes`, from key to (label, node type), and `edges`, each (source key, target key, DOT attributes).

    Nodes are identified by index in the DOT source, so text from the data appears only in quoted labels.
    """
    node_indices = {key: index for index, key in enumerate(nodes)}
    lines = [
        f'rankdir={direction}; bgcolor="transparent"; nodesep=0.08; ranksep=0.25',
        'node [shape=box, style="rounded,filled", penwidth=0, height=0.26]',
        "node [fontcolor=white, fontname=Helvetica, fontsize=10]",
        'edge [color="#8c96a0", fontcolor="#8c96a0", fontname=Helvetica, fontsize=9, arrowsize=0.6]',
    ]
    for key, (label, node_type) in nodes.items():
        truncated_label = escape_control_characters(label if len(label) < 22 else label[:20] + "…")
        escaped_label = truncated_label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        lines.append(f'{node_indices[key]} [label="{escaped_label}", fillcolor="{_NODE_COLORS[node_type]}"]')
    lines += [
        f"{node_indices[source]} -> {node_indices[target]} [{attributes}]"
        for source, target, attributes in dict.fromkeys(edges)
    ]
    st.graphviz_chart("digraph {" + "\n".join(lines) + "}", width="content")
