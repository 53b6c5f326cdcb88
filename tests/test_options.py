"""List options are declared once, and every interface derives them."""

import pytest
import typer

from travelrec import BadInputError, Filters, Settings
from travelrec.cli.main import app
from travelrec.options import OPTION_SPECS, build_options, parse_assignments
from travelrec.server.schemas import ListQuery


@pytest.mark.parametrize(
    "call",
    [
        lambda sqlite_workspace: sqlite_workspace.recommend("a", levle="trip"),
        lambda sqlite_workspace: sqlite_workspace.recommend_all(levle="trip"),
        lambda sqlite_workspace: sqlite_workspace.publish(levle="trip"),
        lambda sqlite_workspace: sqlite_workspace.evaluate(levle="trip"),
        lambda sqlite_workspace: sqlite_workspace.load("a.csv", levle="trip"),
        lambda sqlite_workspace: Filters(levle="trip"),
        lambda sqlite_workspace: Settings(levle="trip"),
    ],
)
def test_unknown_option_is_named(sqlite_workspace, call):
    with pytest.raises(BadInputError, match="Unknown option 'levle'"):
        call(sqlite_workspace)


@pytest.mark.parametrize("command", ["recommend", "audience", "publish"])
def test_command_has_every_option(command):
    flags = {flag for parameter in typer.main.get_command(app).commands[command].params for flag in parameter.opts}
    assert {f"--{spec.dashed_name}" for spec in OPTION_SPECS.values()} <= flags


def test_http_query_builds_the_same_options():
    values = {"country": ["Italy"], "party": 3, "where": ["stars=4"], "variety": 0.5, "only_visited": True}
    options = ListQuery.model_validate(values).get_options()
    assert options == build_options(values)
    assert options["filters"] == Filters(countries="Italy", party=3, where={"stars": "4"})
    assert (options["variety"], options["only_visited"], options["level"]) == (0.5, True, "destination")


@pytest.mark.parametrize("party", [0, 10_001])
def test_party_has_the_same_bounds_in_python_and_over_http(party):
    with pytest.raises(BadInputError, match=f"party must be from 1 to 10,000, got {party}"):
        Filters(party=party)
    with pytest.raises(ValueError, match="party"):
        ListQuery.model_validate({"party": party})


def test_assignment_splits_at_the_first_equals_sign():
    assert parse_assignments(["a = b=c", "d="], "--set") == {"a": "b=c", "d": ""}


def test_assignment_without_equals_sign_names_the_option():
    with pytest.raises(BadInputError, match="--set must have the form NAME=VALUE, got 'a'"):
        parse_assignments(["a"], "--set")


def test_fractional_party_is_rejected():
    with pytest.raises(BadInputError, match=r"party must be an integer, got 2\.5"):
        Filters(party=2.5)
