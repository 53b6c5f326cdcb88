"""Numerical tests of propagation. They detect each bug that was observed in published LightGCN implementations."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.nn import LGConv

from travelrec.lightgcn.propagation import Propagation, normalize_adjacency

CPU = torch.device("cpu")
# User 0 is linked to trips 0 and 1, and user 1 to trip 1. Â is 1/√2 at (u0, t0) and (u1, t1), and 1/2 at (u0, t1).
SMALL_LINKS = sparse.csr_array(np.array([[1, 1], [0, 1]], np.float32))
RSQRT2 = 2**-0.5
EXPECTED_LAYERS = [  # One row per layer, with columns (u0, u1, t0, t1).
    [1, 2, 3, 4],
    [3 * RSQRT2 + 2, 4 * RSQRT2, RSQRT2, 0.5 + 2 * RSQRT2],
    [0.75 + RSQRT2, 1 + RSQRT2 / 2, 1.5 + 2 * RSQRT2, 3 + 1.5 * RSQRT2],
    [2.5 + 2.25 * RSQRT2, 0.75 + 3 * RSQRT2, 0.5 + 0.75 * RSQRT2, 0.625 + 1.5 * RSQRT2],
]


def propagate_in_blocks(links, layer_0, layer_count, block_count=1):
    boundaries = np.linspace(0, links.shape[0], block_count + 1).astype(int).tolist()
    blocks = [slice(start, stop) for start, stop in pairwise(boundaries)]
    propagation = Propagation(normalize_adjacency(links), blocks, layer_count, CPU)
    users, trips = layer_0.clone().split(list(links.shape))
    return torch.cat([users, propagation.propagate_embeddings(users, trips)[0]])


def propagate_with_pyg(links, layer_0, layer_count):
    users, trips = (torch.as_tensor(indices, dtype=torch.int64) for indices in links.nonzero())
    directed_edges = torch.stack([users, trips + links.shape[0]])
    layers = [layer_0]
    for _ in range(layer_count):
        layers.append(LGConv()(layers[-1], torch.cat([directed_edges, directed_edges.flip(0)], dim=1)))
    return torch.stack(layers).mean(dim=0)


@pytest.mark.parametrize("layer_count", range(4))
def test_output_matches_closed_form(layer_count):
    """Detect self-loops, a sum of layers instead of a mean, directed edges and repeated normalization."""
    layer_0 = torch.tensor(EXPECTED_LAYERS[0], dtype=torch.float32)[:, None]
    actual = propagate_in_blocks(SMALL_LINKS, layer_0, layer_count)
    np.testing.assert_allclose(actual[:, 0], np.mean(EXPECTED_LAYERS[: layer_count + 1], axis=0), rtol=1e-6)


@pytest.mark.parametrize("block_count", [1, 4])
@pytest.mark.parametrize("layer_count", range(6))
def test_forward_backward_match_pyg(layer_count, block_count):
    links = sparse.random_array((30, 20), density=0.1, rng=0, format="csr")  # Includes nodes of degree 0.
    layer_0, output_gradient = torch.randn(2, 50, 8, generator=torch.Generator().manual_seed(0))
    expected = propagate_with_pyg(links, layer_0.requires_grad_(), layer_count)
    expected.backward(output_gradient)
    torch.testing.assert_close(propagate_in_blocks(links, layer_0.detach(), layer_count, block_count), expected)
    torch.testing.assert_close(propagate_in_blocks(links, output_gradient, layer_count, block_count), layer_0.grad)


def test_adjacency_ignores_link_weights():
    np.testing.assert_allclose(normalize_adjacency(SMALL_LINKS * 7).toarray(), [[RSQRT2, 0.5], [0, RSQRT2]], rtol=1e-6)


def test_adjacency_stays_sparse():
    links = sparse.eye_array(400_000, format="csr")  # A dense copy would take 640 GB.
    assert propagate_in_blocks(links, torch.ones(800_000, 1), 2).eq(1).all()
