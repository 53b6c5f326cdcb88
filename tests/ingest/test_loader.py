"""End-to-end behaviour of `load`."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, parse_csv, write_file
from travelrec import Filters, TravelrecError, Workspace
from travelrec.ingest import load
from travelrec.text import to_csv


def export_rows(workspace, *columns):
    return workspace.export()[list(columns)].fillna("").to_numpy().tolist()


def test_ids_are_preserved_verbatim(any_workspace):
    load_text(any_workspace, "user_id,destination_id\n007,NA\n7,na\nNA,1.0\n")
    assert export_rows(any_workspace, "user_id", "destination_id") == [["007", "NA"], ["7", "na"], ["NA", "1.0"]]


def test_report_describes_load(sqlite_workspace):
    report = load_text(sqlite_workspace, TRAVELLERS_CSV + "11,Narnia,2/14/2024,,,Ken Mori,71,Male,Japan,,,,\n")
    assert ("Traveler name", "user_name") in report.files[0].columns
    assert report.spellings["destination"]["Vienna, Austria"] == ["Vienna, Austria", "Wien"]
    assert report.spellings["transport"] == {"Flight": ["Airplane", "Flight", "Plane"]}
    assert report.unresolved_destinations == {"Narnia": "not in the gazetteer"}
    assert report.inconsistent_ages == {"ken-mori.japan.male": "33, 71"}
    assert "Set aside, no user: row 8" in str(report)


def test_dry_run_stores_nothing(any_workspace):
    assert load_text(any_workspace, TRAVELLERS_CSV, dry_run=True).new == 9
    assert not any_workspace.home.exists()
    assert any_workspace.store.get_row_counts()["bookings"] == 0


def test_corrected_rejected_rows_load_whole_itinerary(sqlite_workspace):
    text = "Ref,Who,destination,date\n1,a,Rome,2024-01-20\n1,a,Oslo,soon\n2,b,Rome,2024-02-20\n3,c,Paris,France,2024-03-20\n"
    (file_report,) = load_text(sqlite_workspace, text, mapping={"user_id": "who"}).files
    assert sorted(file_report.rejected_row_numbers.values()) == [[2], [3], [5]]
    assert export_rows(sqlite_workspace, "user_id") == [["b"]]
    rejected_path = Path(file_report.rejected_rows_path)
    rejected_path.write_bytes(
        rejected_path.read_bytes().replace(b"soon", b"2024-01-25").replace(b"Paris,France", b"Paris,2024-03-20")
    )
    load(sqlite_workspace, rejected_path)  # Uses the mapping saved by the first load.
    assert export_rows(sqlite_workspace, "user_id", "destination") == [
        ["a", "Rome"],
        ["a", "Oslo"],
        ["b", "Rome"],
        ["c", "Paris"],
    ]


def test_later_export_is_merged_into_stored_bookings(any_workspace):
    header = "booking_id,user_id,destination,status,rating\n"
    load_text(any_workspace, header + "1,a,Rome,,5\n1,a,Milan,,4\n2,a,Oslo,,\n3,b,Oslo,,\n3,b,Bergen,,\n")
    report = load_text(
        any_workspace, "booking_id,user_id,destination,status\n1,a,Rome,\n1,a,Turin,\n2,a,Oslo,Cancelled\n1,b,Rome,\n"
    )
    assert (report.new, report.updated, report.cancelled) == (1, 2, 1)
    assert export_rows(any_workspace, "user_id", "destination", "status", "rating") == [
        ["a", "Rome", "", "5"], ["a", "Turin", "", "4"], ["a", "Oslo", "Cancelled", ""],
        ["b", "Rome", "", ""], ["b", "Bergen", "", ""], ["b", "Oslo", "", ""],
    ]  # fmt: skip
    any_workspace.train(FAST_SETTINGS)
    assert set(any_workspace.recommend("a")["destination"]) == {"Oslo", "Bergen"}
    visitor_counts = any_workspace.model_service.get_recommender().model.counts.trip.visitors
    assert visitor_counts.sum() == 4  # Users a and b count as one party for Rome.


def test_corrected_unattributed_leg_joins_booking(sqlite_workspace):
    (file_report,) = load_text(
        sqlite_workspace, "booking_id,user_id,destination,date\n1,a,Rome,2025-01-20\n,,Florence,2025-01-23\n"
    ).files
    rejected_path = Path(file_report.rejected_rows_path)
    rejected_path.write_bytes(rejected_path.read_bytes().replace(b",,Florence", b"1,a,Florence"))
    for _ in range(2):
        load(sqlite_workspace, rejected_path)
        assert export_rows(sqlite_workspace, "destination") == [["Rome"], ["Florence"]]


def test_cancelled_column_is_parsed_as_boolean(sqlite_workspace):
    flags = ["1.0", "Ja", "2025-01-02", "Refunded", "0", "", "Nein", "perhaps"]
    report = load_text(
        sqlite_workspace,
        "user_id,destination,Cancelled\n" + "".join(f"{user_id},Rome,{flag}\n" for user_id, flag in enumerate(flags)),
    )
    assert export_rows(sqlite_workspace, "status") == [["Cancelled"]] * 4 + [[""]] * 3
    assert report.files[0].rejected_row_numbers == {"cancelled is neither yes nor no": [9]}


def test_user_country_is_not_mapped_to_destination_country(sqlite_workspace):
    text = "user_id,Country,Destination\na,UK,Paris\nb,UK,Rome\nc,USA,Athens\n"
    with pytest.raises(TravelrecError, match=r"Paris is not in United Kingdom.*--map user_country=Country"):
        load_text(sqlite_workspace, text)
    load_text(sqlite_workspace, text, mapping={"user_country": "Country"})
    assert export_rows(sqlite_workspace, "country") == [["France"], ["Italy"], ["Greece"]]


def test_model_merges_named_destination_with_catalog_id(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination\na,Paris\nb,Rome\n")
    load_text(
        sqlite_workspace,
        "City ID,Destination,Price,Nights\nPAR,Paris,100,1\nROM,Roma,700,7\nTotal,,800,8\n",
        kind="catalog",
    )
    sqlite_workspace.train(FAST_SETTINGS)
    assert sqlite_workspace.recommend("a")["destination_id"].tolist() == ["ROM"]
    assert [len(sqlite_workspace.recommend("a", filters=Filters(budget))) for budget in (99, 100)] == [0, 1]


def test_duration_without_dates_is_stored(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination,date,nights\na,Rome,,3\nb,Rome,2024-01-20,2\n")
    assert export_rows(sqlite_workspace, "end_date", "duration") == [["", "3"], ["2024-01-22", ""]]
    assert load(sqlite_workspace, sqlite_workspace.export()).unchanged == 2


def test_replace_removes_bookings_but_keeps_listed_users(any_workspace):
    load_text(any_workspace, "user_id,age\nb,40\n", kind="users")
    load_text(any_workspace, "user_id,destination,destination_kind\na,Rome,wrong\nb,Oslo,\nc,Oslo,\n")
    assert load_text(any_workspace, "user_id,destination\na,Rome\n", replace=True, yes=True).removed == 2
    assert export_rows(any_workspace, "user_id", "destination_kind") == [["a", ""]]
    assert any_workspace.export("users")["user_id"].tolist() == ["a", "b"]


def test_failed_replace_keeps_stored_bookings(any_workspace):
    load_text(any_workspace, "user_id,destination\na,Rome\n")
    with pytest.raises(TravelrecError):
        load_text(any_workspace, "user_id,destination\n,Rome\n", replace=True)
    assert any_workspace.status()["bookings"] == 1


def test_catalog_replace_keeps_booked_trips(any_workspace):
    load_text(any_workspace, "user_id,destination\na,Rome\n")
    load_text(any_workspace, "destination,price\nRome,80\nOslo,120\n", kind="catalog")
    load_text(any_workspace, "destination,price\nLima,50\n", kind="catalog", replace=True)
    assert any_workspace.store.read_frame("trips")["trip_id"].tolist() == ["lima-peru", "rome-italy"]
    assert any_workspace.export("catalog")[["destination", "accommodation_cost"]].to_numpy().tolist() == [
        ["Lima", "50"]
    ]


def test_explicit_id_with_coordinates_overrides_name_lookup(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination_id,destination\na,p1,Paris\nb,p2,Paris\n")
    load_text(sqlite_workspace, "id,name,lat,lon\np2,Paris,33.66,-95.55\n", kind="destinations")
    destinations = sqlite_workspace.store.read_frame("destinations", columns=["country", "latitude"])
    assert destinations["country"].tolist() == ["France", "United States"]
    assert destinations["latitude"][1] == 33.66


def test_country_is_destination_when_city_is_missing(sqlite_workspace):
    load_text(sqlite_workspace, 'user_id,city,country\na,,Holy See\na,Bonn,"Germany, Federal Republic of"\n')
    assert export_rows(sqlite_workspace, "destination_id") == [["bonn-germany"], ["vatican"]]


def test_identify_columns_define_user_id(sqlite_workspace):
    load_text(
        sqlite_workspace,
        "name,born,destination\nAl Ng,1970,Rome\nAl Ng,1999,Rome\nAL NG,1999,Oslo\n",
        identify=["name", "born"],
    )
    assert export_rows(sqlite_workspace, "user_id", "user_name") == [
        ["al-ng.1970", "Al Ng"],
        ["al-ng.1999", "Al Ng"],
        ["al-ng.1999", "Al Ng"],
    ]


def test_new_aliases_apply_to_stored_bookings(any_workspace, tmp_path):
    text = "name,nationality,destination,transport,price\nAl,Yank,Big Smoke,Jet,1.5\nAl,USA,London,Plane,7 EUR\n"
    load_text(any_workspace, text)
    aliases = 'field,alias,meaning\ndestination,big smoke,"London, UK"\ntransport,Jet,Flight\nnationality,Yank,USA\n'
    load(any_workspace, aliases=write_file(tmp_path, aliases, "aliases.csv"))
    assert [any_workspace.status()[name] for name in ("users", "bookings", "trips")] == [1, 2, 1]
    assert load_text(any_workspace, text).unchanged == 2


def test_booking_stores_currency_per_cost(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination,Hotel cost (EUR),transport_cost\na,Rome,100,$30\n")
    assert export_rows(sqlite_workspace, "accommodation_cost", "currency", "transport_cost") == [
        ["100", "EUR", "30 USD"]
    ]


SPECIAL_FRAGMENTS = [
    '"', "'", "`", "=", "+", "-1", "@", ",", ";", "|", "\\", "\n", "![a](//b)", "\x1b[2J",
    "東京", "Иван", "ก็", "é", "A", "a", "7", "%", "🙂",
]  # fmt: skip
SPECIAL_TEXT = (
    st.lists(st.sampled_from(SPECIAL_FRAGMENTS), min_size=1, max_size=4)
    .map("".join)
    .filter(lambda text: text.strip() == text)
)
BOOKINGS = st.lists(
    st.fixed_dictionaries({
        "user_name": st.sampled_from(["Ann Lee", "ANN LEE", "Ánn Lee"]) | SPECIAL_TEXT,
        "destination": st.sampled_from(["Wien", "Vienna, AT", "Cambridge", "Paris, TX", "narnia", "Narnia"]) | SPECIAL_TEXT,
        "accommodation": st.none() | SPECIAL_TEXT,
        "user_note": st.none() | SPECIAL_TEXT,
        "start_date": st.none() | st.datetimes(pd.Timestamp("1990"), pd.Timestamp("2040")).map(lambda timestamp: timestamp.isoformat()),
        "accommodation_cost": st.none() | st.integers(0, 10**7).map(lambda thousandths: f"{thousandths / 1000:.4f} EUR"),
    }),
    min_size=2,
    max_size=6,
).map(lambda rows: pd.DataFrame(rows, dtype="str").assign(booking_id=[*map(str, range(len(rows)))]))  # fmt: skip


def export_after_loads(directory, *inputs):
    """Load each of `inputs` separately into a new workspace in `directory`, and return the exported bookings."""
    with Workspace(directory) as workspace:
        for table in inputs:
            load(workspace, table)
        return workspace.export()


@settings(max_examples=12)
@given(BOOKINGS)
def test_formula_free_csv_export_round_trips(tmp_path_factory, rows):
    directory = tmp_path_factory.mktemp("round_trip")
    expected = export_after_loads(directory / "original", rows)
    assert len(expected) == len(rows)
    text = to_csv(expected)
    assert not parse_csv(text).stack().str.match(r"[=+@]|-(?!\d+$)").any()
    pd.testing.assert_frame_equal(export_after_loads(directory / "reloaded", write_file(directory, text)), expected)


@settings(max_examples=12)
@given(BOOKINGS, st.randoms(), st.integers(1, 5))
def test_load_is_invariant_to_shuffled_partitioning(tmp_path_factory, rows, rng, split_index):
    directory, shuffled_rows = tmp_path_factory.mktemp("order"), rows.sample(frac=1, random_state=rng.randrange(99))
    partitions = filter(len, [shuffled_rows[:split_index], shuffled_rows[split_index:]])
    actual = export_after_loads(directory / "partitioned", *partitions)
    pd.testing.assert_frame_equal(actual, export_after_loads(directory / "original", rows))


@pytest.mark.parametrize("names", [["narnia", "Narnia"], ["Narnia", "narnia"]])
def test_unresolved_destination_uses_capitalized_spelling(tmp_path, names):
    rows = pd.DataFrame({"user_id": ["a", "b"], "destination": names})
    for directory_name, inputs in (("single_load", [rows]), ("separate_loads", [rows[:1], rows[1:]])):
        assert export_after_loads(tmp_path / directory_name, *inputs)["destination"].tolist() == ["Narnia"] * 2


def test_query_syntax_in_values_is_stored_verbatim(any_workspace):
    texts = ["a`}) DETACH DELETE n //", "'); DROP TABLE users; --", '"$x"\\u0060', "東京🙂"]
    load(any_workspace, pd.DataFrame({"user_id": texts, "destination_id": texts, 'user `a"b': texts, "user 年齢": "9"}))
    assert sorted(export_rows(any_workspace, "user_id", "destination_id", "user_a_b", "user_年齢")) == [
        [text] * 3 + ["9"] for text in sorted(texts)
    ]


def test_users_table_adds_attributes_to_existing_bookings(any_workspace):
    load_text(any_workspace, "user_id,destination,price\n7,Rome,\n")
    load_text(any_workspace, "email,name,id,age\na@example.org,Ann,7,40\n", kind="users")
    assert export_rows(any_workspace, "user_id", "user_name", "user_age", "destination") == [["7", "Ann", "40", "Rome"]]


def test_update_without_component_columns_keeps_components(any_workspace):
    load_text(any_workspace, "booking_id,user_id,destination,hotel,transport,rating\n1,a,Rome,Hostel,Bus,5\n")
    update_csv = "booking_id,user_id,destination,status\n1,a,Rome,Confirmed\n"
    load_text(any_workspace, update_csv)
    assert export_rows(any_workspace, "accommodation", "transport", "rating", "status") == [
        ["Hostel", "Bus", "5", "Confirmed"]
    ]
    state = any_workspace.store.get_state()
    load_text(any_workspace, update_csv)
    assert (any_workspace.store.get_state(), any_workspace.status()["trips"]) == (state, 1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Name,Surname,City\nJohn,Smith,Rome\nJohn,Doe,Oslo\n", {}),
        ("Name,Email,City\nAnn,n/a,Rome\nBob,n/a,Oslo\n", {}),
        ("user,destination_id,City\na,NULL,Rome\nb,NULL,Oslo\n", {}),
        ("user,City,State,Country\na,Portland,ME,USA\nb,Portland,OR,USA\n", {}),
        ("Name,Born,City\nAl,1.11.1990,Rome\nAl,11.1.1990,Oslo\n", {"identify": ["Name", "Born"]}),
    ],
)
def test_distinct_entities_are_not_merged(sqlite_workspace, text, options):
    load_text(sqlite_workspace, text, **options)
    assert [sqlite_workspace.status()[name] for name in ("users", "destinations")] == [2, 2]


@pytest.fixture
def rejected_rows_path(sqlite_workspace):
    """The rejected rows of a day-first file in which the second leg of Al Ng's booking has no user."""
    text = "id,name,city,date\n1,Al Ng,Rome,1/2/2024\n1,,Oslo,3/2/2024\n2,Bo,Rome,13/2/2024\n"
    (file_report,) = load_text(sqlite_workspace, text).files
    return Path(file_report.rejected_rows_path)


def test_rejected_booking_is_saved_with_iso_dates(rejected_rows_path):
    assert parse_csv(rejected_rows_path.read_text("utf-8-sig"))["date"].tolist() == ["2024-02-01", "2024-02-03"]


def test_forget_erases_user_from_rejected_rows(sqlite_workspace, rejected_rows_path):
    assert sqlite_workspace.forget("Al Ng") == "al-ng"
    assert "Al Ng" not in rejected_rows_path.read_text()


def test_failed_load_rolls_back_aliases(sqlite_workspace, tmp_path):
    load_text(sqlite_workspace, "user_id,destination\na,Narnia\n")
    aliases = write_file(tmp_path, "field,alias,meaning\ndestination,Narnia,Rome\n", "aliases.csv")
    with pytest.raises(TravelrecError):
        load_text(sqlite_workspace, "user_id,destination\n,Rome\n", aliases=aliases)
    assert export_rows(sqlite_workspace, "destination") == [["Narnia"]]
