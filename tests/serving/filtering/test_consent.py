"""Consent: the latest value takes precedence, an empty cell is an opt-out, and audiences exclude opted-out users."""

import pytest

from tests.commands import run_command
from tests.serving.support import format_date, load_csv
from tests.support import parse_csv, recommend_all_users

BOOKINGS_HEADER = "booking_id,user_id,destination,booking_date,start_date,user_marketing_consent\n"
USERS_HEADER = "user_id,marketing_consent\n"
OPT_IN_ROW = "B1,ann,Rome,2024-01-20,2024-09-20,yes\n"


@pytest.fixture
def mixed_consent_workspace(trained_workspace):
    """A workspace in which only ann consents. The cell of cy is empty, and the users table has no row for di."""
    load_csv(trained_workspace, USERS_HEADER + "ann,yes\nbo,no\ncy,\n", "users")
    return trained_workspace


def get_consent(workspace, user_id="ann") -> str:
    """Return the stored consent value of `user_id`, or "" if it is null."""
    return workspace.users(user_id).reindex(columns=["user_marketing_consent"]).fillna("").iloc[0, 0]


def load_bookings(workspace, rows, **options):
    load_csv(workspace, BOOKINGS_HEADER + rows, **options)


def post_consent(workspace, value, booking_id="P1", user_id="ann"):
    booking = {"user_id": user_id, "booking_id": booking_id, "destination": "Faro", "start_date": "2023-05-20"}
    workspace.post([booking | {"metadata": {"user_marketing_consent": value}}])


def test_posted_opt_out_overrides_users_table(any_workspace):
    load_csv(any_workspace, USERS_HEADER + "ann,yes\n", "users")
    post_consent(any_workspace, "no")
    assert get_consent(any_workspace) == "no"


def test_posted_opt_out_overrides_booking_with_later_start_date(sqlite_workspace):
    load_bookings(sqlite_workspace, f"B1,ann,Rome,,{format_date(200)},yes\n")
    post_consent(sqlite_workspace, "no")
    assert get_consent(sqlite_workspace) == "no"


def test_posted_opt_in_overrides_opt_out(sqlite_workspace):
    load_csv(sqlite_workspace, USERS_HEADER + "ann,no\n", "users")
    post_consent(sqlite_workspace, "yes")
    assert get_consent(sqlite_workspace) == "yes"


def test_users_table_overrides_posted_opt_out(sqlite_workspace):
    post_consent(sqlite_workspace, "no")
    load_csv(sqlite_workspace, USERS_HEADER + "ann,yes\n", "users")
    assert get_consent(sqlite_workspace) == "yes"


def test_cleared_cell_in_users_table_withdraws_consent(sqlite_workspace):
    load_csv(sqlite_workspace, USERS_HEADER + "ann,yes\nbo,yes\n", "users")
    load_csv(sqlite_workspace, USERS_HEADER + "ann,\nbo,yes\n", "users")
    assert (get_consent(sqlite_workspace), get_consent(sqlite_workspace, "bo")) == ("", "yes")


def test_all_empty_column_withdraws_consent(mixed_consent_workspace):
    load_csv(mixed_consent_workspace, USERS_HEADER + "ann,\nbo,\n", "users")
    assert mixed_consent_workspace.audience("Crete").empty


def test_users_table_without_consent_column_preserves_consent(sqlite_workspace):
    load_csv(sqlite_workspace, USERS_HEADER + "ann,yes\n", "users")
    load_csv(sqlite_workspace, "user_id,age\nann,30\n", "users")
    assert get_consent(sqlite_workspace) == "yes"


def test_cleared_cell_in_booking_withdraws_consent(sqlite_workspace):
    load_bookings(sqlite_workspace, OPT_IN_ROW)
    load_bookings(sqlite_workspace, OPT_IN_ROW.replace("yes", ""))
    assert get_consent(sqlite_workspace) == ""


@pytest.mark.parametrize("is_single_file", [True, False])
def test_booking_date_takes_precedence_over_start_date(sqlite_workspace, is_single_file):
    later_opt_out_row = "B2,ann,Oslo,2024-02-20,2024-03-20,no\n"
    for rows in [later_opt_out_row + OPT_IN_ROW] if is_single_file else [later_opt_out_row, OPT_IN_ROW]:
        load_bookings(sqlite_workspace, rows)
    assert get_consent(sqlite_workspace) == "no"


def test_opt_in_of_later_booking_overrides_opt_out(sqlite_workspace):
    load_bookings(sqlite_workspace, "B0,ann,Oslo,2023-02-20,2024-12-20,no\n")
    load_bookings(sqlite_workspace, OPT_IN_ROW)
    assert get_consent(sqlite_workspace) == "yes"


def test_start_date_orders_consent_values_without_booking_date(sqlite_workspace):
    load_bookings(
        sqlite_workspace, "B1,ann,Rome,,2024-09-20,no\nB2,ann,Oslo,,2024-03-20,yes\nB3,bo,Rome,,2024-09-20,yes\n"
    )
    load_bookings(sqlite_workspace, "B4,bo,Oslo,,2024-03-20,no\n")
    assert (get_consent(sqlite_workspace), get_consent(sqlite_workspace, "bo")) == ("no", "yes")


def test_edit_to_opt_out_in_earlier_booking_applies(sqlite_workspace):
    load_bookings(sqlite_workspace, "B0,ann,Oslo,2023-02-20,2023-03-20,yes\n" + OPT_IN_ROW)
    load_bookings(sqlite_workspace, "B0,ann,Oslo,2023-02-20,2023-03-20,no\n" + OPT_IN_ROW)
    assert get_consent(sqlite_workspace) == "no"


def test_unchanged_booking_does_not_reapply_opt_out(sqlite_workspace):
    load_bookings(sqlite_workspace, OPT_IN_ROW.replace("yes", "no"))
    load_csv(sqlite_workspace, USERS_HEADER + "ann,yes\n", "users")
    load_bookings(sqlite_workspace, OPT_IN_ROW.replace("yes", "no"))
    assert get_consent(sqlite_workspace) == "yes"


def test_edit_to_opt_in_corrects_booking(sqlite_workspace):
    load_bookings(sqlite_workspace, OPT_IN_ROW.replace("yes", "no"))
    load_bookings(sqlite_workspace, OPT_IN_ROW)
    assert get_consent(sqlite_workspace) == "yes"


@pytest.mark.parametrize("replace", [False, True])
def test_old_bookings_file_does_not_override_posted_opt_out(sqlite_workspace, replace):
    load_bookings(sqlite_workspace, OPT_IN_ROW)
    post_consent(sqlite_workspace, "no")
    load_bookings(sqlite_workspace, OPT_IN_ROW, replace=replace, yes=True)
    assert get_consent(sqlite_workspace) == "no"


@pytest.mark.parametrize("replace", [False, True])
def test_old_bookings_file_does_not_override_edited_opt_out(sqlite_workspace, replace):
    for value in ("yes", "no", "yes"):
        load_bookings(sqlite_workspace, OPT_IN_ROW.replace("yes", value), replace=replace)
    assert get_consent(sqlite_workspace) == "no"


@pytest.mark.parametrize("replace", [False, True])
def test_old_export_with_upcoming_booking_does_not_override_opt_out(sqlite_workspace, monkeypatch, replace):
    load_csv(sqlite_workspace, f"booking_id,user_id,destination,start_date\nB1,ann,Rome,{format_date(200)}\n")
    load_csv(sqlite_workspace, USERS_HEADER + "ann,yes\n", "users")
    exported_bookings = sqlite_workspace.export()
    with monkeypatch.context() as clock_patch:
        clock_patch.setattr("travelrec.consent.create_timestamp", lambda: f"{format_date(-1)}T12:00:00.000000")
        load_csv(sqlite_workspace, USERS_HEADER + "ann,no\n", "users")
    sqlite_workspace.load(exported_bookings, replace=replace)
    assert get_consent(sqlite_workspace) == "no"


def test_retried_post_does_not_override_later_opt_out(sqlite_workspace):
    post_consent(sqlite_workspace, "yes", "P1")
    post_consent(sqlite_workspace, "no", "P2")
    post_consent(sqlite_workspace, "yes", "P1")
    assert get_consent(sqlite_workspace) == "no"


def test_posted_opt_out_survives_replace_without_user(sqlite_workspace):
    post_consent(sqlite_workspace, "no")
    load_bookings(sqlite_workspace, "B9,bo,Oslo,2024-02-20,2024-03-20,yes\n", replace=True, yes=True)
    load_bookings(sqlite_workspace, OPT_IN_ROW)
    assert get_consent(sqlite_workspace) == "no"


def test_opt_out_survives_user_id_change_by_nationality_alias(sqlite_workspace):
    load_csv(sqlite_workspace, "name,nationality,destination,user_marketing_consent\nIda Holm,Viking,Oslo,yes\n")
    post_consent(sqlite_workspace, "no", user_id="ida-holm.viking")
    sqlite_workspace.load(aliases=parse_csv("field,alias,meaning\nnationality,Viking,Norway\n"))
    assert get_consent(sqlite_workspace, "ida-holm.norway") == "no"


def test_audience_omits_users_without_consent(mixed_consent_workspace):
    assert mixed_consent_workspace.audience("Crete")["user_id"].tolist() == ["ann"]
    assert mixed_consent_workspace.audience("Tenerife")["user_id"].tolist() == ["ann"]


def test_audience_includes_all_users_without_consent_column(trained_workspace):
    assert set(trained_workspace.audience("Crete")["user_id"]) == {"ann", "bo", "di"}


def test_audience_inverts_opt_out_column(trained_workspace):
    load_csv(trained_workspace, "user_id,unsubscribed\nann,yes\nbo,no\ndi,\n", "users")
    assert set(trained_workspace.audience("Crete")["user_id"]) == {"bo", "di"}


def test_audience_requires_all_consent_columns(trained_workspace):
    load_csv(trained_workspace, "user_id,marketing_consent,unsubscribed\nann,yes,yes\nbo,yes,no\ndi,no,no\n", "users")
    assert trained_workspace.audience("Crete")["user_id"].tolist() == ["bo"]


def test_empty_audience_reports_consent_requirement(mixed_consent_workspace):
    assert "consented" in mixed_consent_workspace.audience("Oslo").attrs["why_short"]


def test_ignore_consent_includes_all_users_in_audience(mixed_consent_workspace):
    assert set(mixed_consent_workspace.audience("Crete", ignore_consent=True)["user_id"]) == {"ann", "bo", "di"}


@pytest.mark.parametrize(("flags", "expected_ids"), [([], {"ann"}), (["--ignore-consent"], {"ann", "bo", "di"})])
def test_audience_command_applies_consent(mixed_consent_workspace, flags, expected_ids):
    output = run_command(mixed_consent_workspace, "audience", "Crete", "--format", "csv", *flags).stdout
    assert set(parse_csv(output)["user_id"]) == expected_ids


def test_recommend_all_omits_users_without_consent_on_request(mixed_consent_workspace):
    assert set(recommend_all_users(mixed_consent_workspace, ignore_consent=False)["user_id"]) == {"ann"}


def test_recommend_all_command_counts_users_without_consent(mixed_consent_workspace):
    result = run_command(mixed_consent_workspace, "recommend", "--all", "--format", "csv")
    assert parse_csv(result.stdout)["user_id"].nunique() == 4
    assert "includes 3 users without consent" in result.stderr


def test_retried_post_does_not_override_opt_out_after_bookings_replace(sqlite_workspace):
    post_consent(sqlite_workspace, "yes", "P1")
    post_consent(sqlite_workspace, "no", "P2")
    sqlite_workspace.load(sqlite_workspace.export(), replace=True)
    post_consent(sqlite_workspace, "yes", "P1")
    assert get_consent(sqlite_workspace) == "no"


@pytest.mark.parametrize("value", ["", None])
def test_posted_empty_value_is_opt_out(sqlite_workspace, value):
    post_consent(sqlite_workspace, "yes")
    post_consent(sqlite_workspace, value)
    assert get_consent(sqlite_workspace) == "no"
