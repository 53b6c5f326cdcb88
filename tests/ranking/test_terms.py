"""Compares each term with its formula, for a user who visited destination a and then b."""

from math import log, log1p, sqrt

import numpy as np
import pytest

from tests.support import load_text
from travelrec import Settings, Workspace
from travelrec.data.dates import to_epoch_day
from travelrec.serving.target_date import truncate_histories

TODAY = "2024-06-20"
HISTORIES = {"me": "ab", "u1": "abc", "u2": "bc", "u3": "c", "u4": "d", "u5": "d"}
# All are on the equator. a, b and c are one degree apart.
DESTINATIONS_CSV = "id,lat,lon,kind,tags\na,0,0,x,sun\nb,0,1,y,sun;ski\nc,0,2,y,sun;art\nd,0,90,x,ski;art\n"
DEGREE_KM = 2 * 6371 * np.sin(np.radians(0.5))
HOME_KM = 664  # From Accra to c.
BASELINE = sqrt(4 / 14 / 4)  # √(c's share of all visits / the number of items)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("terms") / "home") as workspace:
        rows = [
            f"{user}{position},{user},{destination},{TODAY},{5 if destination == 'c' else 4},{'y' if user < 'u3' else 'x'},Accra"
            for user, destinations in HISTORIES.items()
            for position, destination in enumerate(destinations)
        ]
        load_text(workspace, "id,user_id,destination_id,date,rating,user_kind,user_city\n" + "\n".join(rows))
        load_text(workspace, DESTINATIONS_CSV, kind="destinations")
        workspace.train(Settings(epochs=5))
        yield workspace


def compute_terms(workspace, day_offset=None):
    """Return each term's values for a, b, c and d. The query is for `TODAY` + `day_offset`, or undated if None."""
    recommender, target_user = workspace.model_service.read_users("me")
    if day_offset is not None:
        target_user = truncate_histories(target_user, np.array([to_epoch_day(TODAY) + day_offset]))
    scorer = recommender.get_scorer("destination", is_dated=day_offset is not None)
    values = scorer.score_candidates(target_user).activations.terms[0]
    return {term.name: row for term, row in zip(scorer.ranker.terms, values, strict=True)}


def compute_kernel_term(kernel_a, kernel_b, position_decay, age_factor=1):
    """Return the expected term of a candidate whose kernels with the visits a and b are `kernel_a` and `kernel_b`."""
    weight_a, weight_b = age_factor * 2**-position_decay, age_factor
    return log1p((weight_a * kernel_a + weight_b * kernel_b) / (weight_a + weight_b + 0.5))


def compute_distance_kernels(scale_km):
    return 30 / (1 + (2 * DEGREE_KM / scale_km) ** 2), 30 / (1 + (DEGREE_KM / scale_km) ** 2)


# By term name: (kernel of a and c, kernel of b and c, position decay). u1 has three destinations, so weight 1 / √3.
KERNELS = {
    "same item/0": (0, 0, 0),
    "same/destination_kind": (0, 1 / (6.2 / 10.4 + 0.01), 0.5),
    "same/grid_cell": (1 / (8.3 / 10.4 + 0.01), 1 / (8.3 / 10.4 + 0.01), 0.5),
    "tags/destination_tags": (0, 0, 0.5),  # They share only "sun", which most visits have.
    "distance/0": (*compute_distance_kernels(100), 1),
    "distance/2": (*compute_distance_kernels(2000), 1),
    "co-visits": (
        (1 / sqrt(3)) / (sqrt(2) + sqrt(3) + 3) / BASELINE,
        (1 / sqrt(3) + 1 / sqrt(2)) / (2 * sqrt(2) + sqrt(3) + 3) / BASELINE,
        0.2,
    ),
    "ties": ((1 / 5) ** 2 / 0.003, (2 / 6) ** 2 / 0.003, 0.2),
    "transitions": (0, 2 / 5 / BASELINE, 2),
    "same journey": (0.5 / 5.5 / BASELINE, 2 / 7 / BASELINE, 1),
}
# Item features are centered, so each expected value is the feature of c minus the feature of d.
FEATURE_DIFFERENCES = {
    "visitors": log(3.3 / 2.3),
    "many visitors": log1p(3 / 8) - log1p(2 / 8),
    "ratings": (15 - 3 * 4.3) / 6 - (8 - 2 * 4.3) / 5,
    "trend/0": log(4 / 3),
    "season": log(20 / 23) - log(20 / 22),  # All bookings are for June, and the coming months are July to December.
    "group/user_kind": log((2 + 5) / (7 * 3 / 10 + 5)) - log(5 / (7 * 2 / 10 + 5)),
    "own/user_kind/destination_kind": 1,
}


@pytest.mark.parametrize("name", KERNELS)
def test_undated_kernel_term_matches_formula(workspace, name):
    kernel_a, kernel_b, position_decay = KERNELS[name]
    expected = compute_kernel_term(kernel_a, kernel_b, 0.4 * position_decay)
    assert compute_terms(workspace)[name][2] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("name", KERNELS)
def test_dated_kernel_term_matches_formula(workspace, name):
    kernel_a, kernel_b, position_decay = KERNELS[name]
    expected = compute_kernel_term(kernel_a, kernel_b, (0.4 + 6 / (1 + 200 / 10)) * position_decay, age_factor=0.5)
    assert compute_terms(workspace, day_offset=200)[name][2] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("name", FEATURE_DIFFERENCES)
def test_item_feature_matches_formula(workspace, name):
    values = compute_terms(workspace)[name]
    assert values[2] - values[3] == pytest.approx(FEATURE_DIFFERENCES[name], rel=2e-3)


def test_home_term_matches_formula(workspace):
    terms = compute_terms(workspace, day_offset=0)
    assert terms["home"][2] == pytest.approx(log((2 * 6371 + 100) / (HOME_KM + 100)), rel=2e-3)


def test_return_terms_match_formula(workspace):
    terms = compute_terms(workspace, day_offset=0)
    assert (terms["visited"].tolist(), terms["latest stop"].tolist()) == ([1, 1, 0, 0], [0, 1, 0, 0])
    assert terms["same item/0"][0] == pytest.approx(compute_kernel_term(1 / (2.1 / 10.4 + 0.01), 0, 0), rel=2e-3)


def test_lightgcn_terms_match_served_embeddings(workspace):
    trips, temperature = workspace.embeddings("trip"), workspace.model().temperature
    user_vector = workspace.embeddings("user").loc["me"]
    a, b, c, _ = trips.to_numpy() / np.linalg.norm(trips, axis=1, keepdims=True)
    cosine = user_vector @ c / np.linalg.norm(user_vector)
    model_embeddings, log_degree = workspace.model_service.get_recommender().model.embeddings, np.log1p([2, 3, 3, 2])
    last_layer = (model_embeddings.layers + 1) * model_embeddings.trips - model_embeddings.trip_messages
    norm, last_norm = (np.linalg.norm(vectors, axis=1) + 1e-3 for vectors in (trips, last_layer))
    features = np.log(norm), np.log(last_norm), (model_embeddings.trips * last_layer).sum(axis=1) / (norm * last_norm)
    residuals = [values[2] - np.polyval(np.polyfit(log_degree, values, 1), log_degree[2]) for values in features]
    expected = np.array([cosine, cosine, cosine - (a + b) / 2 @ c, b @ c, *residuals]) / temperature
    values = [row[2] for name, row in compute_terms(workspace).items() if name.startswith("lightgcn")]
    assert values == pytest.approx(expected, abs=1e-3)


def test_fallback_score_equals_weighted_term_sum(workspace):
    terms = workspace.model_service.get_recommender().get_scorer("destination").ranker.terms
    values = compute_terms(workspace)
    gates = {"lightgcn, long history": 2 / 12}
    expected = sum(gates.get(term.name, 1) * term.fallback_weight * values[term.name][2] for term in terms)
    assert workspace.explain("me", "c").score == pytest.approx(expected, abs=1e-3)
