"""Model retention and rollback, and training concurrently with other commands."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from tests.commands import run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text
from travelrec import BadInputError, NotFoundError, Settings, Workspace
from travelrec.model import serialization

KEN_ID = "ken-mori.japan.male"


class TrainingHistory(NamedTuple):
    """A workspace directory, with the name and the list for `KEN_ID` of each model trained in it, oldest first."""

    home: Path
    model_names: list[str]
    recommendations: list[pd.DataFrame]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Four trainings, with `dim` from 4 to 7."""
    model_names, recommendations = [], []
    with Workspace(tmp_path_factory.mktemp("registry") / "home") as workspace:
        load_text(workspace, TRAVELLERS_CSV)
        for dim in (4, 5, 6, 7):
            model_names.append(workspace.train(Settings(epochs=3, dim=dim, ranker=False)).name)
            recommendations.append(workspace.recommend(KEN_ID))
    return TrainingHistory(workspace.home, model_names, recommendations)


@pytest.fixture
def workspace(history, tmp_path):
    """A writable copy of `history.home`."""
    with Workspace(shutil.copytree(history.home, tmp_path / "home")) as workspace:
        yield workspace


def list_user_presence(workspace, user_id):
    """Return, for each model file of `workspace`, whether it contains `user_id`."""
    paths = sorted(workspace.home.rglob("*.arrow"))
    return [user_id in serialization.load_model(path).user_ids.to_pylist() for path in paths]


def test_registry_retains_three_newest_models(workspace, history):
    expected = [[history.model_names[index], index == 3, 9] for index in (3, 2, 1)]
    assert workspace.models()[["name", "in_use", "bookings"]].to_numpy().tolist() == expected


def test_rollback_activates_archived_model(workspace, history):
    workspace.recommend(KEN_ID)  # Populates the model cache, which the rollback must invalidate.
    assert workspace.models(use=history.model_names[1])["in_use"].tolist() == [False, False, True]
    assert workspace.recommend(KEN_ID).equals(history.recommendations[1])
    assert workspace.read_last_settings().dim == 5


def test_training_retains_previously_active_model(workspace, history):
    workspace.models(use=history.model_names[1])
    newest_name = workspace.train(FAST_SETTINGS).name
    assert workspace.models()["name"].tolist() == [newest_name, history.model_names[3], history.model_names[1]]
    assert list_user_presence(workspace, KEN_ID) == [True] * 3


def test_rollback_rejects_unknown_name(workspace):
    with pytest.raises(NotFoundError, match="Available models: 'lightgcn"):
        workspace.models(use="other")


def test_rollback_rejects_ambiguous_name(workspace):
    with pytest.raises(BadInputError, match="'lightgcn' is ambiguous"):
        workspace.models(use="lightgcn")


def test_erasure_covers_archived_models(workspace):
    assert list_user_presence(workspace, KEN_ID) == [True] * 3
    workspace.forget(KEN_ID)
    assert list_user_presence(workspace, KEN_ID) == [False] * 3


def test_models_command_prints_model_facts(demo):
    facts = demo.model()
    assert 0.5 < facts.hit_rate < 0.9  # A random list of 10 from 60 destinations has a hit rate of 0.17.
    assert facts.validation_count > 400
    output = " ".join(run_command(demo, "models").stdout.split())
    expected = (
        f"{facts.name} in use {facts.booking_count:,} bookings of 1,211 users, current epochs=30 {facts.hit_rate:.1%}"
    )
    assert expected in output


def test_user_erased_during_training_is_absent_from_model(sqlite_workspace):
    def erase_during_training(task, completed_count, total_count):
        if (task, completed_count) == ("Training", 1):
            sqlite_workspace.forget(KEN_ID)

    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(FAST_SETTINGS, erase_during_training)
    assert list_user_presence(sqlite_workspace, KEN_ID) == [False]
    assert sqlite_workspace.model_is_stale()


def test_evaluation_reuses_training_device(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(Settings(epochs=3, device="cpu"))
    assert sqlite_workspace.evaluate().settings["device"] == "cpu"
