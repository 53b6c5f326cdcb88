"""Holdout and live evaluation: the split, the absence of leakage, the metrics and the verdict."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.generate import generate_latent_links
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, generate_random_bookings, load_text
from travelrec import Workspace, training
from travelrec.data import dataset, dates, splits
from travelrec.evaluation import evaluator, result
from travelrec.evaluation.held_out_metadata import remove_held_out_metadata
from travelrec.evaluation.scoring import METADATA_LIGHTGCN, PLAIN_LIGHTGCN
from travelrec.ingest import load
from travelrec.model.serialization import _collect_count_arrays


@pytest.fixture(scope="module")
def demo_data(demo):
    return dataset.read_dataset(demo.store, FAST_SETTINGS)


@pytest.fixture(scope="module")
def demo_evaluation(demo):
    return result.load_evaluation(demo.directory.evaluation_directory)


def test_split_uses_global_cutoff(demo_data):
    split, days = evaluator.split_holdout(demo_data, 0), demo_data.visits.day
    assert days[split.is_train].max() < split.cutoff <= days[split.is_held_out].min()
    assert split.is_held_out.mean() == pytest.approx(0.2, abs=0.01)


def test_split_prefers_booking_date(sqlite_workspace):
    booking_dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200), unit="D")
    bookings = generate_random_bookings(50, 200, 200).assign(
        booking_date=booking_dates, start_date=booking_dates[::-1] + pd.Timedelta(days=200)
    )
    load(sqlite_workspace, bookings)
    data = dataset.read_dataset(sqlite_workspace.store, FAST_SETTINGS)
    split = evaluator.split_holdout(data, 0)
    assert data.visits.booking_day[split.is_train].max() < data.visits.booking_day[split.is_held_out].min()


def test_random_split_keeps_repeat_bookings_together(sqlite_workspace):
    load(sqlite_workspace, generate_random_bookings(20, 5, 500))
    data = dataset.read_dataset(sqlite_workspace.store, FAST_SETTINGS)
    split = splits.split_randomly(data, splits.RandomHoldout(0.3), np.random.default_rng(0))
    assert pd.Series(split.is_held_out).groupby([data.visits.user, data.visits.trip]).nunique().eq(1).all()


def test_weights_are_independent_of_held_out_bookings(tmp_path, demo_bookings):
    def train_on_split(workspace_name, rows):
        with Workspace(tmp_path / workspace_name) as workspace:
            load(workspace, rows)
            data = dataset.read_dataset(workspace.store, FAST_SETTINGS)
        split = evaluator.split_holdout(data, 0)
        return training.train_model(split.select_training_data(data), FAST_SETTINGS), split.cutoff

    def get_ranker_fields(model):
        return {level: vars(ranker) for level, ranker in model.rankers.items()}

    bookings = demo_bookings[demo_bookings["user_id"] < "G00500"]
    expected, cutoff = train_on_split("original", bookings)
    modified_bookings, is_held_out = bookings.copy(), bookings["start_date"] >= pd.Timestamp(cutoff, unit="D")
    modified_columns = ["destination", "accommodation", "accommodation_cost", "rating"]
    modified_bookings.loc[is_held_out, modified_columns] = ["Lima", "Tent", 9, 3]
    modified_bookings.loc[is_held_out & (bookings["party_size"] == 1), "user_id"] = "A new user"
    actual, _ = train_on_split("modified", modified_bookings)
    assert expected.rankers["destination"].dated.inverse_temperature
    np.testing.assert_equal(get_ranker_fields(actual), get_ranker_fields(expected))
    np.testing.assert_equal(vars(actual.embeddings), vars(expected.embeddings))
    np.testing.assert_equal(_collect_count_arrays(actual.counts), _collect_count_arrays(expected.counts))


def test_demo_verdict_is_better(demo_evaluation):
    assert (demo_evaluation.verdict, demo_evaluation.model, demo_evaluation.causes) == ("better", "full model", [])


def test_full_model_has_highest_ndcg(demo_evaluation):
    ndcg = {name: estimates["ndcg"]["value"] for name, estimates in demo_evaluation.models.items()}
    assert list(ndcg) == [
        "random",
        "popularity",
        "item kNN",
        "truncated SVD",
        "two-tower",
        "local rule",
        "LightGCN",
        "LightGCN + metadata",
        "full model",
    ]
    assert (min(ndcg, key=ndcg.get), max(ndcg, key=ndcg.get)) == ("random", "full model")


def test_confidence_is_calibrated(demo_evaluation):
    quintiles = demo_evaluation.calibration
    predicted, observed = np.array([(quintile["predicted"], quintile["value"]) for quintile in quintiles]).T
    assert observed.mean() == pytest.approx(predicted.mean(), rel=0.1)
    assert sum(quintile["low"] <= quintile["predicted"] <= quintile["high"] for quintile in quintiles) >= 4


def test_saved_ranks_reproduce_recall(demo, demo_evaluation):
    ranks = result.load_ranks(demo.directory.evaluation_directory)
    recall = (ranks["rank"] <= 10).groupby(ranks["user_id"]).mean().mean()
    assert recall == pytest.approx(demo_evaluation.models["full model"]["recall"]["value"], abs=1e-4)
    assert len(demo.queries.load_held_out_ranks(ranks["user_id"][0])) > 0


@pytest.mark.parametrize("task_name", ["next new stop", "next stop, new or not"])
class TestDatedTasks:
    @pytest.fixture
    def task(self, demo_evaluation, task_name):
        return next(task for task in demo_evaluation.dated if task["task"] == task_name)

    def test_full_model_outperforms_local_rule(self, task):
        ndcg = {model: estimate["value"] for model, estimate in task["ndcg"].items()}
        assert max(ndcg, key=ndcg.get) == "full model" and "local rule" in ndcg

    def test_confidence_is_calibrated(self, task):
        points = [(quintile["predicted"], quintile["value"]) for quintile in task["calibration"]]
        predicted, observed = np.mean(points, axis=0)
        assert predicted == pytest.approx(observed, rel=0.2)


def test_live_evaluation_uses_only_bookings_loaded_after_training(sqlite_workspace, demo_bookings):
    is_held_out = demo_bookings["start_date"] > demo_bookings["start_date"].quantile(0.8)
    load(sqlite_workspace, demo_bookings[~is_held_out])
    sqlite_workspace.train(FAST_SETTINGS)
    evaluation = sqlite_workspace.evaluate(live=True)
    assert (evaluation.verdict, evaluation.user_count) == ("too little data", 0)
    report = load(sqlite_workspace, demo_bookings[is_held_out])
    evaluation = sqlite_workspace.evaluate(live=True)
    assert (evaluation.verdict, list(evaluation.models)) == ("better", ["popularity", "model in use"])
    assert evaluation.split == f"{report.new:,} bookings that arrived after training"


@pytest.mark.parametrize(
    ("generate_bookings", "booking_count", "expected_verdict"),
    [(generate_random_bookings, 5000, "no better"), (generate_latent_links, 9000, "better")],
)
def test_verdict_distinguishes_signal_from_noise(sqlite_workspace, generate_bookings, booking_count, expected_verdict):
    load(sqlite_workspace, generate_bookings(600, 150, booking_count))
    sqlite_workspace.train(FAST_SETTINGS)
    evaluation = sqlite_workspace.evaluate()
    assert (evaluation.verdict, bool(evaluation.causes)) == (expected_verdict, expected_verdict != "better")


def test_insufficient_data_verdict_lists_causes(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV + "11,Lima,3/15/2024,,,Solo Traveller,,,,,,,\n")
    evaluation = sqlite_workspace.evaluate()
    assert evaluation.verdict == "too little data"
    assert evaluation.causes[0] == "3 of 6 users have only one booking."
    assert evaluation.causes[1].startswith("1 has no path")


def test_lightgcn_variants_match_train_model(demo_data):
    models = evaluator._train_model_variants(demo_data, FAST_SETTINGS, lambda *_: None)
    for name, has_metadata in ((PLAIN_LIGHTGCN, False), (METADATA_LIGHTGCN, True)):
        expected = training.train_model(demo_data, replace(FAST_SETTINGS, ranker=False, metadata=has_metadata))
        np.testing.assert_array_equal(models[name].embeddings.trips, expected.embeddings.trips)


def test_held_out_metadata_is_removed(sqlite_workspace):
    load_text(
        sqlite_workspace,
        "user_id,destination,start_date,nationality,user_tier,destination_kind\n"
        "a,Rome,2020-05-01,French,silver,city\na,Rome,2024-05-01,German,gold,ruins\n"
        "b,Oslo,2024-06-01,Italian,gold,fjord\nc,Oslo,2024-07-01,Spanish,gold,fjord\n",
        yes=True,
    )
    load_text(sqlite_workspace, "user_id,user_tier\nc,gold\n", kind="users")
    data = dataset.read_dataset(sqlite_workspace.store, FAST_SETTINGS, with_visit_metadata=True)
    data = remove_held_out_metadata(data, data.visits.day > dates.to_epoch_day("2024-01-01"))
    assert data.users[["user_tier", "home_country"]].fillna("").to_numpy().tolist() == [
        ["silver", "France"],
        ["", ""],
        ["gold", "Spain"],
    ]
    assert data.trips["destination_kind"].fillna("").tolist() == ["", "city"]


def test_held_out_metadata_does_not_leak_targets(tmp_path):
    """Each user has one booking, whose `user_wish` column encodes its destination."""
    rows = pd.DataFrame({"user_id": range(1000), "destination_id": np.random.default_rng(0).integers(20, size=1000)})
    rows = rows.assign(user_wish=rows["destination_id"].map("w{}".format), date=pd.date_range("2020", periods=1000))
    with Workspace(tmp_path) as workspace:
        load(workspace, rows.astype(str))
        workspace.evaluate(k=1)
        assert (result.load_ranks(workspace.directory.evaluation_directory)["rank"] == 1).mean() < 0.15
