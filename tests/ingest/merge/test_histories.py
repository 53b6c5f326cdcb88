"""Tests of how a load matches its rows to stored bookings and merges them."""

from pathlib import Path

import pytest

from tests.support import load_text, write_file
from travelrec.errors import BadInputError
from travelrec.ingest import load
from travelrec.ingest.reporting.report import REMOVED_LABEL, REUSED_ID_LABEL

DATED_HEADER = "booking_id,user_id,destination,start_date\n"


def export_cells(workspace, *columns):
    return workspace.export()[list(columns)].fillna("").to_numpy().tolist()


def get_changes(report):
    """Return the (before, after) examples of `report`, keyed by change label."""
    return {
        label: [(example.before, example.after) for example in changes.examples]
        for label, changes in report.changes.items()
    }


def correct_rejected_rows(report, invalid_bytes, valid_bytes):
    """Replace `invalid_bytes` with `valid_bytes` in the rejected rows file of `report`, and return its path."""
    path = Path(report.files[0].rejected_rows_path)
    path.write_bytes(path.read_bytes().replace(invalid_bytes, valid_bytes))
    return path


@pytest.mark.parametrize("second_destination", ["Tokyo", "Paris"])
@pytest.mark.parametrize("is_single_load", [False, True])
def test_booking_id_reused_after_one_year_adds_booking(sqlite_workspace, tmp_path, second_destination, is_single_load):
    files = [
        write_file(tmp_path, DATED_HEADER + "1,ann,Paris,2023-05-01\n", "2023.csv"),
        write_file(tmp_path, DATED_HEADER + f"1,ann,{second_destination},2024-05-01\n", "2024.csv"),
    ]
    for batch in [files] if is_single_load else [files[:1], files[1:]]:
        report = load(sqlite_workspace, *batch)
    assert is_single_load or report.changes[REUSED_ID_LABEL].count == 1
    assert [load(sqlite_workspace, file).unchanged for file in files] == [1, 1]
    assert export_cells(sqlite_workspace, "destination", "start_date") == [
        ["Paris", "2023-05-01"],
        [second_destination, "2024-05-01"],
    ]


def test_rescheduled_or_rebooked_booking_is_updated(sqlite_workspace):
    load_text(sqlite_workspace, DATED_HEADER + "1,ann,Paris,2023-05-01\n2,ann,Oslo,2023-08-01\n")
    report = load_text(sqlite_workspace, DATED_HEADER + "1,ann,Paris,2023-06-01\n2,ann,Rome,2023-08-01\n")
    assert export_cells(sqlite_workspace, "destination", "start_date") == [
        ["Paris", "2023-06-01"],
        ["Rome", "2023-08-01"],
    ]
    assert get_changes(report) == {
        "start_date changed": [("2023-05-01", "2023-06-01")],
        "destination changed": [("oslo-norway", "rome-italy")],
    }
    assert "1 × start_date changed, such as ann 1 paris-france 2023-05-01: 2023-05-01 → 2023-06-01" in str(report)


def test_legs_from_separate_files_are_retained(sqlite_workspace):
    texts = [DATED_HEADER + "1,ann,Paris,2023-05-30\n", DATED_HEADER + "1,ann,Rome,2023-06-02\n"]
    for text in texts * 2:
        load_text(sqlite_workspace, text)
    assert export_cells(sqlite_workspace, "destination") == [["Paris"], ["Rome"]]


def test_undated_bookings_without_ids_match_by_value(sqlite_workspace):
    three_bookings = "user_id,destination,price\nann,Paris,100\nann,Paris,100\nann,Paris,300\n"
    load_text(sqlite_workspace, three_bookings)
    assert load_text(sqlite_workspace, "user_id,destination,price\nann,Paris,400\n").new == 1
    assert load_text(sqlite_workspace, three_bookings).unchanged == 3
    assert export_cells(sqlite_workspace, "accommodation_cost") == [["100"], ["100"], ["300"], ["400"]]


@pytest.mark.parametrize("price", ["100", "120"])
def test_corrected_row_adds_second_room(sqlite_workspace, price):
    report = load_text(
        sqlite_workspace, "user_id,destination,date,price\nann,Paris,2023-05-01,100\nann,Paris,2023-05-01,lots\n"
    )
    assert (report.new, report.files[0].rejected_count) == (1, 1)
    corrected_path = correct_rejected_rows(report, b"lots", price.encode())
    assert [load(sqlite_workspace, corrected_path).new for _ in range(2)] == [1, 0]
    assert export_cells(sqlite_workspace, "accommodation_cost") == [["100"], [price]]


def test_export_without_ids_updates_price(sqlite_workspace):
    text = "user_id,destination,date,price\nann,Paris,2023-05-01,100\nann,Rome,2023-06-01,200\nbo,Oslo,2023-07-01,300\n"
    load_text(sqlite_workspace, text)
    assert get_changes(load_text(sqlite_workspace, text.replace("100", "110"))) == {
        "accommodation_cost changed": [("100", "110")]
    }
    assert sqlite_workspace.status()["bookings"] == 3


def test_hotel_change_retains_omitted_columns(any_workspace):
    load_text(
        any_workspace,
        "id,user_id,destination,hotel,transport,price,rating,status\n1,ann,Paris,Ritz,Train,900,5,Cancelled\n",
    )
    report = load_text(any_workspace, "id,user_id,destination,hotel\n1,ann,Paris,Ritz Paris\n")
    columns = ("accommodation", "transport", "accommodation_cost", "rating", "status")
    assert export_cells(any_workspace, *columns) == [["Ritz Paris", "Train", "900", "5", "Cancelled"]]
    assert any_workspace.history("ann")["cancelled"].tolist() == [True]
    assert get_changes(report) == {"accommodation changed": [("ritz", "ritz-paris")]}
    assert [any_workspace.status()[name] for name in ("trips", "accommodations")] == [1, 1]


def test_empty_cell_reports_dropped_value(sqlite_workspace):
    load_text(sqlite_workspace, "id,user_id,destination,rating\n1,ann,Paris,5\n")
    assert get_changes(load_text(sqlite_workspace, "id,user_id,destination,rating\n1,ann,Paris,\n")) == {
        "rating dropped": [("5", "")]
    }


@pytest.mark.parametrize("step", [1, -1])
def test_each_cost_retains_its_currency(sqlite_workspace, step):
    texts = [
        "id,user_id,destination,hotel price\n1,ann,Tokyo,90000 JPY\n",
        "id,user_id,destination,flight cost\n1,ann,Tokyo,800 EUR\n",
    ]
    for text in texts[::step] * 2:
        load_text(sqlite_workspace, text)
        assert load_text(sqlite_workspace, text).unchanged == 1
    assert export_cells(sqlite_workspace, "accommodation_cost", "currency", "transport_cost") == [
        ["90000", "JPY", "800 EUR"]
    ]


def test_currency_only_file_updates_currency(sqlite_workspace):
    load_text(sqlite_workspace, "id,user_id,destination,hotel price,flight cost\n1,ann,Tokyo,$900,800 EUR\n")
    text = "id,user_id,destination,currency\n1,ann,Tokyo,cad\n"
    assert (load_text(sqlite_workspace, text).updated, load_text(sqlite_workspace, text).unchanged) == (1, 1)
    assert export_cells(sqlite_workspace, "accommodation_cost", "currency", "transport_cost") == [
        ["900", "CAD", "800 EUR"]
    ]


def test_new_start_date_clears_earlier_end_date(sqlite_workspace, tmp_path):
    load_text(sqlite_workspace, "id,user_id,destination,start,end\n1,ann,Narnia,2023-05-01,2023-05-08\n")
    report = load_text(sqlite_workspace, "id,user_id,destination,start\n1,ann,Narnia,2023-06-01\n")
    assert get_changes(report)["end_date dropped"] == [("2023-05-08", "")]
    load(
        sqlite_workspace, aliases=write_file(tmp_path, "field,alias,meaning\ndestination,Narnia,Rome\n", "aliases.csv")
    )
    assert export_cells(sqlite_workspace, "destination", "start_date", "end_date") == [["Rome", "2023-06-01", ""]]


@pytest.mark.parametrize(
    ("conflicting_csv", "kind"),
    [
        ("user_id,destination_id,destination\nbo,17,Tokyo\n", "bookings"),
        ("user_id,destination_id,destination\nbo,17,Ski Lodge\n", "bookings"),
        ("user_id,destination_id,destination\nbo,18,Oslo\ncy,18,Lima\n", "bookings"),
        ("destination_id,destination\n17,Tokyo\n", "destinations"),
        ("destination_id,destination\n17,Tokyo\n", "catalog"),
        ("user_id,user_name,destination\nann,Bob Stone,Oslo\n", "bookings"),
    ],
)
def test_conflicting_id_requires_confirmation(sqlite_workspace, conflicting_csv, kind):
    load_text(sqlite_workspace, "user_id,user_name,destination_id,destination\nann,Ann Lee,17,Paris\n")
    with pytest.raises(BadInputError, match=r"id '(17|18|ann)' is .*--map \w+_id= .*--yes"):
        load_text(sqlite_workspace, conflicting_csv, kind=kind)
    assert export_cells(sqlite_workspace, "user_name", "destination") == [["Ann Lee", "Paris"]]
    load_text(sqlite_workspace, conflicting_csv, kind=kind, yes=True)
    assert sqlite_workspace.store.get_state().revision == 2


def test_compatible_rename_is_reported(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,user_name,destination_id,destination\nann,Ann Lee,17,Wien\n")
    report = load_text(
        sqlite_workspace, "user_id,user_name,destination_id,destination,date\nann,Ann Stone,17,Vienna,2024-01-20\n"
    )
    assert get_changes(report) == {
        "users' user_name changed": [("Ann Lee", "Ann Stone")],
        "destinations' destination changed": [("Wien", "Vienna")],
    }


BOOKINGS_CSV = "id,name,nationality,destination,date,price\n1,Al Ng,German,Paris,2023-05-01,90\n2,Al Ng,French,Rome,2023-06-01,80\n"


@pytest.mark.parametrize(
    "cancellation",
    [
        "name,nationality,destination,date,status\nAl Ng,German,Paris,2023-05-01,Cancelled\n",
        "name,nationality,destination,price,status\nAl Ng,German,Paris,0,Refunded\n",
        "id,name,destination,status\n1,Al Ng,Paris,Cancelled\n",
        "name,gender,destination,date,status\nAl Ng,M,Paris,2023-05-01,Cancelled\n",
    ],
)
def test_cancellation_matches_by_partial_key(sqlite_workspace, cancellation):
    load_text(sqlite_workspace, BOOKINGS_CSV)
    assert [load_text(sqlite_workspace, cancellation).updated for _ in range(2)] == [1, 0]
    history = sqlite_workspace.history("Al Ng")[["user_id", "booking_id", "cancelled"]]
    assert history.to_numpy().tolist() == [["al-ng.france", "2", False], ["al-ng.germany", "1", True]]


@pytest.mark.parametrize("extra_row", ["3,Al Ng,German,Paris,2023-09-01,70\n", "3,Al Ng,French,Paris,2023-09-01,70\n"])
def test_ambiguous_cancellation_aborts_load(sqlite_workspace, extra_row):
    load_text(sqlite_workspace, BOOKINGS_CSV + extra_row)
    with pytest.raises(BadInputError, match=r"cancellation.*Add its"):
        load_text(sqlite_workspace, "name,destination,status\nAl Ng,Paris,Cancelled\n")
    assert not sqlite_workspace.history("Al Ng")["cancelled"].any()


def test_compatible_user_attributes_match_stored_user(sqlite_workspace):
    load_text(sqlite_workspace, "name,nationality,destination\nAl Ng,German,Paris\n")
    load_text(sqlite_workspace, "name,destination\nAl Ng,Rome\n")
    load_text(sqlite_workspace, "name,nationality,gender,destination\nAl Ng,German,M,Oslo\nAl Ng,French,M,Lima\n")
    assert sqlite_workspace.export().groupby("user_id").size().to_dict() == {"al-ng.france.male": 1, "al-ng.germany": 3}


@pytest.mark.parametrize("step", [1, -1])
def test_cancellation_overrides_confirmed_row_in_same_file(sqlite_workspace, step):
    rows = [
        "1,ann,Paris,2023-05-01,900,Confirmed\n",
        "1,ann,Paris,2023-05-01,,Cancelled\n",
        "1,ann,Rome,2023-05-01,50,Confirmed\n",
    ]
    text = "id,user_id,destination,date,price,status\n" + "".join(rows[::step])
    assert load_text(sqlite_workspace, text).merged_cancellation_count == 1
    assert load_text(sqlite_workspace, text).unchanged == 2
    assert export_cells(sqlite_workspace, "destination", "accommodation_cost", "status") == [
        ["Paris", "900", "Cancelled"],
        ["Rome", "50", "Confirmed"],
    ]


@pytest.mark.parametrize("invalid_row", ["2,bo,Rome,lots", "2,,Rome,200", ",bo,Rome,lots", "2,bo,,200"])
def test_replace_retains_booking_of_rejected_row(any_workspace, invalid_row):
    header = "id,user_id,destination,price\n"
    load_text(any_workspace, header + "1,ann,Paris,100\n2,bo,Rome,200\n3,cy,Oslo,300\n")
    report = load_text(any_workspace, f"{header}1,ann,Paris,100\n{invalid_row}\n", replace=True)
    assert export_cells(any_workspace, "user_id", "accommodation_cost") == [["ann", "100"], ["bo", "200"]]
    assert [str(example) for example in report.changes[REMOVED_LABEL].examples] == ["cy 3 oslo-norway"]


def test_catalog_replace_retains_trip_of_rejected_row(sqlite_workspace):
    load_text(sqlite_workspace, "destination,price\nRome,80\nOslo,120\n", kind="catalog")
    load_text(sqlite_workspace, "destination,price\nRome,80\nOslo,lots\n", kind="catalog", replace=True)
    assert sqlite_workspace.export("catalog")["accommodation_cost"].tolist() == ["120", "80"]


@pytest.mark.parametrize("kind", ["bookings", "users", "destinations", "catalog"])
def test_replace_below_threshold_requires_confirmation(sqlite_workspace, kind):
    rows = ["user_id,destination\n", "a,Rome\n", "b,Oslo\n", "c,Lima\n"]
    load_text(sqlite_workspace, "".join(rows), kind=kind)
    with pytest.raises(BadInputError, match=r"leave 1 of 3 .*--yes"):
        load_text(sqlite_workspace, "".join(rows[:2]), kind=kind, replace=True)
    assert len(sqlite_workspace.export(kind)) == 3
    assert "needs --yes" in str(load_text(sqlite_workspace, "".join(rows[:2]), kind=kind, replace=True, dry_run=True))
    load_text(sqlite_workspace, "".join(rows[:2]), kind=kind, replace=True, yes=True)
    assert len(sqlite_workspace.export(kind)) == 1


def test_cancelled_leg_does_not_match_other_leg_with_same_destination(sqlite_workspace):
    rows = "1,u,Paris,2023-05-01,Ritz,Confirmed\n1,u,Paris,2023-05-09,Ritz,Cancelled\n1,u,Paris,2023-05-01,Ibis,Cancelled\n"
    assert load_text(sqlite_workspace, "id,user_id,destination,date,hotel,status\n" + rows).new == 3


def test_new_catalog_price_replaces_entire_offer(sqlite_workspace):
    load_text(
        sqlite_workspace,
        "city,hotel price,flight cost,check-in,check-out\nParis,$400,$200,2023-05-01,2023-05-05\n",
        kind="catalog",
    )
    report = load_text(
        sqlite_workspace, "city,hotel price,check-in,check-out\nParis,€90,2023-05-01,2023-05-05\n", kind="catalog"
    )
    offer = sqlite_workspace.export("catalog")[["accommodation_cost", "currency", "transport_cost", "start_date"]]
    assert offer.fillna("").to_numpy().tolist() == [["90", "EUR", "", "2023-05-01"]]
    assert get_changes(report)["trips' transport_cost dropped"] == [("200", "")]


@pytest.mark.parametrize("is_single_load", [False, True])
def test_additional_user_attributes_do_not_duplicate_booking(sqlite_workspace, tmp_path, is_single_load):
    first_path = write_file(tmp_path, "name,city,date\nAnn Lee,Paris,2023-05-01\n", "first.csv")
    second_path = write_file(tmp_path, "name,nationality,city,date\nAnn Lee,US,Paris,2023-05-01\n", "second.csv")
    for files in [[first_path, second_path]] * 2 if is_single_load else [[first_path], [second_path], [second_path]]:
        load(sqlite_workspace, *files)
    assert [sqlite_workspace.status()[name] for name in ("users", "bookings")] == [1, 1]


def test_disambiguated_user_names_do_not_duplicate_bookings(sqlite_workspace):
    load_text(sqlite_workspace, "name,city,date\nAnn Lee,Paris,2023-05-01\nAnn Lee,Rome,2023-06-01\n")
    text = "name,nationality,city,date\nAnn Lee,US,Paris,2023-05-01\nAnn Lee,UK,Rome,2023-06-01\n"
    assert [load_text(sqlite_workspace, text).new for _ in range(2)] == [0, 0]


def test_corrected_userless_row_adds_second_room(sqlite_workspace):
    report = load_text(
        sqlite_workspace, "user_id,destination,date,price\nann,Paris,2023-05-01,100\n,Paris,2023-05-01,100\n"
    )
    assert load(sqlite_workspace, correct_rejected_rows(report, b"\n,Paris", b"\nann,Paris")).new == 1


CANCELLED_CSV = "id,user_id,destination,start,end,cancelled\n1,ann,Paris,2023-05-01,2023-05-05,yes\n"
REINSTATED_CSV = "user_id,destination,start,cancelled\nann,Paris,2023-05-01,no\n"


def test_update_reverts_cancellation(sqlite_workspace):
    load_text(sqlite_workspace, CANCELLED_CSV)
    load_text(sqlite_workspace, REINSTATED_CSV)
    assert export_cells(sqlite_workspace, "status", "end_date") == [["", "2023-05-05"]]


def test_new_duration_updates_end_date(sqlite_workspace):
    load_text(sqlite_workspace, CANCELLED_CSV)
    load_text(sqlite_workspace, REINSTATED_CSV)
    load_text(sqlite_workspace, "id,user_id,destination,nights\n1,ann,Paris,9\n")
    assert export_cells(sqlite_workspace, "status", "end_date") == [["", "2023-05-10"]]
