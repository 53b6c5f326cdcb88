import pytest

from tests.serving.support import BOOKINGS, copy_workspace
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, parse_csv
from travelrec import Settings, Workspace


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory):
    """The directory of a workspace that is trained on `BOOKINGS`, with an `as_of` in the past."""
    with Workspace(tmp_path_factory.mktemp("trained")) as workspace:
        workspace.load(parse_csv(BOOKINGS))
        workspace.train(Settings(epochs=2, as_of="2025-01-04"))
    return workspace.home


@pytest.fixture
def trained_workspace(trained_directory, tmp_path):
    with copy_workspace(trained_directory, tmp_path) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """The directory of a workspace that is trained on `TRAVELLERS_CSV`."""
    with Workspace(tmp_path_factory.mktemp("sample") / "home") as workspace:
        load_text(workspace, TRAVELLERS_CSV)
        workspace.train(FAST_SETTINGS)
    return workspace.home


@pytest.fixture
def sample_workspace(sample_directory, tmp_path):
    with copy_workspace(sample_directory, tmp_path) as workspace:
        yield workspace
