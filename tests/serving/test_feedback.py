"""The effect of refusals and interest on lists, exports and confidence."""

import pytest

from tests.commands import get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, recommend_all_users

USER_ID = "john-smith.united-states.male"


def list_ranked_destinations(workspace, user_id=USER_ID, k=10):
    return workspace.recommend(user_id, k)["destination"].tolist()


def test_refusal_lifecycle(any_workspace):
    """One refusal goes through each store's create, export, undo, reload, replace and erase operations."""
    load_text(any_workspace, TRAVELLERS_CSV)
    any_workspace.train(FAST_SETTINGS)
    assert any_workspace.feedback(USER_ID, "paris", "no") == f"{USER_ID} will not be offered Paris, France."
    assert "Paris" not in list_ranked_destinations(any_workspace)
    assert not any_workspace.model_is_stale()
    assert "Paris" not in set(recommend_all_users(any_workspace).query("user_id == @USER_ID")["destination"])
    feedback = any_workspace.export("feedback")
    assert feedback[["user_id", "destination", "status"]].to_numpy().tolist() == [[USER_ID, "Paris", "Not interested"]]

    any_workspace.undo(int(any_workspace.changes()["id"].iloc[0]))
    assert "Paris" in list_ranked_destinations(any_workspace)
    assert not any_workspace.model_is_stale()

    assert [any_workspace.load(feedback, kind="feedback").new for _ in range(2)] == [1, 0]
    load_text(any_workspace, TRAVELLERS_CSV.replace("1100", "1101"), replace=True)
    assert "Paris" not in list_ranked_destinations(any_workspace)

    any_workspace.forget(USER_ID)
    assert any_workspace.load(feedback, kind="feedback").forgotten == 1
    assert any_workspace.export("feedback").empty


def test_country_refusal_excludes_towns_until_cleared(sample_workspace):
    sample_workspace.feedback(USER_ID, "Japan", "no")
    assert sorted(list_ranked_destinations(sample_workspace)) == ["Paris", "Vienna"]
    sample_workspace.feedback(USER_ID, "Japan", "clear")
    assert "Tokyo" in list_ranked_destinations(sample_workspace)


def test_interest_improves_rank_without_adding_visit(demo_copy):
    initial_destinations = list_ranked_destinations(demo_copy, "G00000", 70)
    nearest_neighbour = demo_copy.similar("Da Nang", 1)["destination"][0]
    load_text(
        demo_copy, "Customer no,Destination,Action\nG00000,Da Nang,Wish list\nNEW,Da Nang,Search\n", kind="feedback"
    )
    lists = demo_copy.recommend("G00000", 70).set_index("destination")
    for destination in ("Da Nang", nearest_neighbour):
        assert lists["rank"][destination] < initial_destinations.index(destination) + 1
    assert lists["reason"]["Da Nang"] == "You showed interest in Da Nang"
    assert not lists["reason"].str.contains("(?:went to|been to|booked) Da Nang").any()
    assert demo_copy.history("G00000")["destination"].tolist() == ["London"]
    assert demo_copy.history("NEW").empty
    assert not demo_copy.model_is_stale()
    assert demo_copy.explain("G00000", "Da Nang").score == pytest.approx(lists["score"]["Da Nang"], abs=1e-3)


def test_older_search_does_not_override_refusal(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    assert run_command(sqlite_workspace, "feedback", USER_ID, "Paris", "--no").returncode == 0
    load_text(sqlite_workspace, f"user,destination,date\n{USER_ID},Paris,2024-03-14\n", kind="feedback")
    assert sqlite_workspace.export("feedback")["status"].tolist() == ["Not interested"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"), [(["Paris"], "one of --yes"), (["Narnia", "--yes"], "no destination 'Narnia'")]
)
def test_feedback_command_rejects_invalid_arguments(sample_workspace, arguments, expected_message):
    assert expected_message in get_error_line(run_command(sample_workspace, "feedback", USER_ID, *arguments))


def test_confidence_is_null_where_interest_raises_score(demo_copy):
    initial_list = demo_copy.recommend("G00000", 70).set_index("destination")
    demo_copy.feedback("G00000", initial_list.index[30], "yes")
    updated_list = demo_copy.recommend("G00000", 70).set_index("destination").reindex(initial_list.index)
    is_raised = updated_list["score"] > initial_list["score"] + 1e-3
    assert is_raised.iloc[30]
    assert not is_raised.all()
    assert updated_list["confidence"].isna().equals(is_raised)
    expected_confidence = initial_list["confidence"][~is_raised].tolist()
    assert updated_list["confidence"][~is_raised].tolist() == pytest.approx(expected_confidence, abs=2e-5)


def test_past_target_date_ignores_later_interest(trained_workspace):
    expected = trained_workspace.recommend("ann", when="2024-07-01")
    load_text(trained_workspace, "user_id,destination,date\nann,Rome,2024-08-01\n", kind="feedback")
    assert trained_workspace.recommend("ann", when="2024-07-01").equals(expected)
    assert "You showed interest in Rome" in trained_workspace.recommend("ann", when="2024-08-02")["reason"].tolist()
