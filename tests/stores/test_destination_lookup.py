"""Tests that all commands resolve a destination name identically."""

import shutil

import pytest

from tests.support import FAST_SETTINGS, load_text
from travelrec import BadInputError, Workspace

BOOKINGS_CSV = """\
user_id,destination,country
a,Sunny Cove,Spain
a,Oslo,Norway
b,Sunny Cove,Portugal
b,London,United Kingdom
c,Oslo,Norway
"""
EXPECTED_ID_BY_NAME = {
    "Sunny Cove, Spain": "sunny-cove-spain",
    "Big Smoke": "london-united-kingdom",
    "Londres": "london-united-kingdom",
}


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("lookup") / "home") as workspace:
        load_text(workspace, BOOKINGS_CSV, places={"Big Smoke": "London, United Kingdom"})
        workspace.train(FAST_SETTINGS)
    return workspace.home


@pytest.fixture
def trained_workspace(trained_directory, tmp_path):
    with Workspace(shutil.copytree(trained_directory, tmp_path / "home")) as workspace:
        yield workspace


@pytest.mark.parametrize(("name", "expected_id"), EXPECTED_ID_BY_NAME.items())
def test_explain_resolves_name(trained_workspace, name, expected_id):
    assert trained_workspace.explain("c", name).score == trained_workspace.explain("c", expected_id).score


@pytest.mark.parametrize(("name", "expected_id"), EXPECTED_ID_BY_NAME.items())
def test_feedback_resolves_name(trained_workspace, name, expected_id):
    trained_workspace.feedback("c", name, "no")
    assert trained_workspace.export("feedback")["destination_id"].tolist() == [expected_id]


def test_explain_rejects_ambiguous_name(trained_workspace):
    with pytest.raises(BadInputError, match="sunny-cove-portugal, sunny-cove-spain"):
        trained_workspace.explain("c", "Sunny Cove")


def test_feedback_rejects_ambiguous_name(trained_workspace):
    with pytest.raises(BadInputError, match="sunny-cove-portugal, sunny-cove-spain"):
        trained_workspace.feedback("c", "Sunny Cove", "no")
