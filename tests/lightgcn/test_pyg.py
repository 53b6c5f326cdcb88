"""The graph and the model as PyG objects."""

import numpy as np
import pytest
import torch

from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text
from travelrec import BadInputError


def get_edge_ids(graph, edge_type):
    source_type, _, target_type = edge_type
    source_ids, target_ids = graph[source_type].ids, graph[target_type].ids
    return {(source_ids[source], target_ids[target]) for source, target in graph[edge_type].edge_index.T.tolist()}


@pytest.mark.parametrize("is_trained", [False, True])
def test_graph_has_one_edge_per_positive_pair(sqlite_workspace, is_trained):
    """A repeated booking adds no second edge, and a cancelled or low-rated booking adds none."""
    rows = ["a,x,Inn,Bus,,", "a,x,Inn,Bus,,", "a,y,,,2,", "b,x,Tent,,5,", "b,y,,,,Cancelled"]
    load_text(sqlite_workspace, "user_id,destination_id,hotel,transport,rating,status\n" + "\n".join(rows))
    if is_trained:
        sqlite_workspace.train(FAST_SETTINGS)
    load_text(sqlite_workspace, "user_id,destination_id\nc,w\n")
    graph = sqlite_workspace.graph()
    assert {edge_type[1]: get_edge_ids(graph, edge_type) for edge_type in graph.edge_types} == {
        "took": {("a", "x|inn|bus"), ("b", "x|tent"), ("c", "w")},
        "to": {("x|inn|bus", "x"), ("x|tent", "x"), ("y", "y"), ("w", "w")},
        "stays_in": {("x|inn|bus", "inn"), ("x|tent", "tent")},
        "travels_by": {("x|inn|bus", "bus")},
    }
    assert graph["user", "took", "trip"].num_edges == 3


def test_module_output_matches_served_embeddings(demo):
    graph = demo.graph()
    embeddings = demo.lightgcn()(graph)
    assert set(embeddings) == set(graph.node_types)
    for node_type, actual in embeddings.items():
        expected = demo.embeddings(node_type)
        assert expected.index.tolist() == graph[node_type].ids
        np.testing.assert_allclose(actual.detach(), expected, atol=1e-5)


def test_embeddings_rejects_unknown_node_type(demo):
    with pytest.raises(BadInputError, match="node_type"):
        demo.embeddings("country")


def test_module_is_trainable_after_store_update(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(FAST_SETTINGS)
    load_text(sqlite_workspace, "user_id,destination\nnew,Lima\nnew,Paris\n")
    graph, module = sqlite_workspace.graph(), sqlite_workspace.lightgcn()
    users, trips = graph["user", "took", "trip"].edge_index
    optimizer, losses = torch.optim.Adam(module.parameters(), lr=0.05), []
    for _ in range(20):
        embeddings = module(graph)
        loss = torch.nn.functional.cross_entropy(embeddings["user"][users] @ embeddings["trip"].T, trips)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]
