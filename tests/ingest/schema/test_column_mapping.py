"""Inference of the column mapping from headers, and its validation against the values."""

import pytest

from tests.commands import run_command
from tests.support import load_text, write_file
from travelrec import BadInputError, UnsettledError
from travelrec.ingest import load
from travelrec.ingest.parsing.statuses import classify_status

IMPOSSIBLE_YEARS_CSV = "user_id,destination,start_date,end_date\na,Oslo,2024-03-03,2204-03-08\nb,Rome,2024-04-01,9999-12-31\nc,Rome,2204-04-01,2204-04-05\n"
CUSTOM_STATUSES_CSV = "user,city,status\na,Oslo,HK\na,Rome,Quote\nb,Rome,UC\nb,Lima,\n"
CUSTOM_STATUSES = {"HK": "taken", "uc": "cancelled"}


def export_column(workspace, column_name):
    return workspace.export()[column_name].fillna("").tolist()


@pytest.mark.parametrize(
    "header",
    [
        "Book number,Guest name(s),City,Check-in,Check-out,Price,People,Status",
        "id_booking,name_of_guest,city_destination,date_start,date_end,total,pax,reservation state",
        "Número de reserva,Nombre del huésped,Ciudad,Fecha de entrada,Fecha de salida,Precio,N.º de personas,Estado",
        "Código de confirmação,Nome(s) do(s) hóspede(s),Cidade,Data de início,Data de término,Valor,Pessoas,Situação",
        "N° de réservation,Nom du client,Ville,Date d'arrivée,Départ,Tarif,Nombre de personnes,Statut",
        "Buchungsnummer,Gästename(n),Stadt,Anreise,Abreise,Gesamtpreis,Anzahl Personen,Status",
        "Codice di conferma,Nome dell'ospite,Città,Arrivo,Partenza,Prezzo,Persone,Stato",
    ],
)
def test_header_synonyms_map_to_fields(sqlite_workspace, header):
    load_text(sqlite_workspace, f"{header}\n7,Ida Holm,Oslo,14 de marzo de 2024,1er avril 2024,450,2,Confirmada\n")
    expected = {
        "booking_id": "7",
        "user_name": "Ida Holm",
        "destination": "Oslo",
        "start_date": "2024-03-14",
        "end_date": "2024-04-01",
        "accommodation_cost": "450",
        "party_size": "2",
        "status": "Confirmada",
    }
    assert sqlite_workspace.export()[list(expected)].iloc[0].to_dict() == expected


@pytest.mark.parametrize(
    ("text", "column_name", "expected"),
    [
        ("user,city,lodging,airfare\na,Oslo,212.50,90.00\nb,Rome,80.10,70.00", "accommodation_cost", ["212.5", "80.1"]),
        ("user,city,hotel,airfare\na,Oslo,212,93\nb,Rome,81,77", "accommodation", ["", ""]),
        ("user,city,hotel,price\na,Oslo,212,93\nb,Rome,81,77", "accommodation", ["212", "81"]),
        ("user,city,Flight cost,Total price\na,Oslo,100,350", "accommodation_cost", ["250"]),
        ("user,city,Hotel price,nights,total\na,Oslo,50,3,150", "accommodation_cost", ["150"]),
        ("user,city,Price per night,nights\na,Oslo,50,3", "accommodation_cost", ["150"]),
        ("user,city,adults,children\na,Oslo,2,1", "party_size", ["3"]),
        ("user,city,rating\na,Oslo,4/5\nb,Oslo,4/10\nc,Oslo,5/5", "rating", ["4", "2", "5"]),
        ("user,Place,Place score\na,Oslo,5\nb,Oslo,2", "rating", ["5", "2"]),
        ("user,Place,Place score\na,Oslo,5\nb,Oslo,5", "destination_score", ["5", "5"]),
        ("user,city,Nation\na,Perth,United Kingdom\na,Paris,France", "country", ["France", "United Kingdom"]),
        ("user,city,Outcome\na,Oslo,completed\nb,Oslo,cancelled", "status", ["completed", "cancelled"]),
        ("user,city,From,To\na,Oslo,2024-03-14,2024-03-16", "end_date", ["2024-03-16"]),
        ("user,Departure,Arrival,Date\na,DUB,ORY,2024-03-14", "destination", ["Paris"]),
        ("user,city,Departure date,Arrival date\na,Lima,2024-03-14,2024-03-15", "start_date", ["2024-03-14"]),
        ("user,city,arrival_year,arrival_month,arrival_day_of_month\na,Oslo,2024,März,5", "start_date", ["2024-03-05"]),
        ("Prénom,Nom,Ville\nLéa,Roy,Oslo", "user_name", ["Léa Roy"]),
        ("Employee,Listing\nIda,Sea view loft", "destination", ["Sea view loft"]),
        ("Employee,Listing,City\nIda,Sea view loft,Oslo", "accommodation", ["Sea view loft"]),
        ("id,user,city,amount\n1,a,Oslo,90\n1,a,Oslo,(12.00)", "accommodation_cost", ["90"]),
        ("id,user,city,amount,status\n1,a,Oslo,90,paid\n1,a,Oslo,-90,refunded", "status", ["refunded"]),
        ("user,city,date\na,Oslo,2204-03-14\nb,Oslo,1 4 May 24\nc,Oslo,1900-01-01\nd,Oslo,4 May 24", "user_id", ["d"]),
        ('"user,city"\n"a,""Perth, UK"""', "country", ["United Kingdom"]),
        ("user,city,remarks\na,Oslo," + "x" * 200_000, "destination", ["Oslo"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_values_determine_column_mapping(sqlite_workspace, text, column_name, expected):
    load_text(sqlite_workspace, text + "\n")
    assert export_column(sqlite_workspace, column_name) == expected


def test_strict_load_rejects_impossible_end_date(sqlite_workspace, tmp_path):
    with pytest.raises(BadInputError, match="end_date has an impossible year"):
        load(sqlite_workspace, write_file(tmp_path, IMPOSSIBLE_YEARS_CSV), strict=True)
    assert sqlite_workspace.store.get_state().revision == 0


def test_booking_is_loaded_without_impossible_end_date(sqlite_workspace):
    (file_report,) = load_text(sqlite_workspace, IMPOSSIBLE_YEARS_CSV).files
    assert file_report.findings == ["An end date with an impossible year is left out of 2 rows: 2, 3."]
    assert file_report.rejected_row_numbers == {"start_date has an impossible year": [4]}
    assert export_column(sqlite_workspace, "user_id") == ["a", "b"]


def test_corrected_end_date_persists_after_reload(sqlite_workspace):
    load_text(sqlite_workspace, IMPOSSIBLE_YEARS_CSV)
    assert load_text(sqlite_workspace, IMPOSSIBLE_YEARS_CSV.replace("2204-03", "2024-03")).new == 0
    assert load_text(sqlite_workspace, IMPOSSIBLE_YEARS_CSV).new == 0
    assert export_column(sqlite_workspace, "end_date") == ["2024-03-08", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,email,city\nAl,a@x.org,Oslo\nBo,b@x.org,Rome\nCy,c@x.org,Lima", "--as users"),
        ("user,country,date\na,NOR,2024-01-15\na,NOR,2024-03-15\nb,ITA,2024-01-15\nb,ITA,2024-05-15", "user_country"),
        ("user_id,name,city\n1,Ann Roy,Oslo\n1,Kim Wu,Rome\n2,Jo Best,Oslo\n2,Ulf Haag,Lima", "varies within one"),
        ("user,city,start date\na,Oslo,May\nb,Oslo,June\nc,Oslo,July", "matches start_date"),
        ("date,price,status\n1/2/2024,1.200,Gold", "--set user_name.*--set destination.*--dates.*--decimal.*--status"),
    ],
)
def test_contradictions_raise_all_questions_in_one_error(sqlite_workspace, text, message):
    with pytest.raises(UnsettledError, match=message):
        load_text(sqlite_workspace, text + "\n")
    assert sqlite_workspace.store.get_state().revision == 0


def test_reassigned_column_is_reused_for_later_file(sqlite_workspace):
    header = "user_id,name,city\n"
    load_text(sqlite_workspace, header + "1,Hotel Sol,Faro\n1,Hotel Mar,Porto\n2,Hotel Sol,Faro\n2,Rio Inn,Braga\n")
    load_text(sqlite_workspace, header + "3,Casa Azul,Faro\n")
    assert export_column(sqlite_workspace, "accommodation")[-1] == "Casa Azul"
    assert set(export_column(sqlite_workspace, "user_name")) == {""}


def test_report_lists_unused_typed_columns(sqlite_workspace):
    report = load_text(sqlite_workspace, "user,city,Seen,Tip,Origin,Colour\na,Oslo,2024-03-14,$4,Peru,red\n")
    assert [finding.split(",")[0] for finding in report.files[0].findings] == [
        "'Seen' contains dates", "'Tip' contains costs", "'Origin' contains countries",
    ]  # fmt: skip


def test_set_option_applies_constants_to_one_load(sqlite_workspace, tmp_path):
    path = write_file(tmp_path, "Place,Date\nPerth,2024-03-14\n\nBath,2024-03-20\n")
    assert run_command(sqlite_workspace, "load", path, "--set", "user_name=Me", "--set", "country=UK").returncode == 0
    assert export_column(sqlite_workspace, "user_name") == ["Me"] * 2
    assert export_column(sqlite_workspace, "country") == ["United Kingdom"] * 2
    with pytest.raises(UnsettledError, match="--set user_name"):
        load(sqlite_workspace, path)


def test_cp1252_text_with_xls_extension_is_loaded(sqlite_workspace, tmp_path):
    load(sqlite_workspace, write_file(tmp_path, "user;city;price\na;Oslo;120 €\n", "a.xls", "cp1252"))
    assert export_column(sqlite_workspace, "currency") == ["EUR"]


def test_later_ratings_are_rescaled_to_stored_scale(sqlite_workspace):
    load_text(sqlite_workspace, "user,city,rating\na,Oslo,8/10\n")
    load_text(sqlite_workspace, "user,city,rating\nb,Oslo,4/5\n")
    assert export_column(sqlite_workspace, "rating") == ["8", "8"]


@pytest.mark.parametrize(
    ("expected_category", "statuses"),
    [
        ("cancelled", ["CANCELLED by guest", "no_show", "Quote expired", "Storniert", "Not interested"]),
        ("interest", ["Wish list", "Enquiry", "Devis"]),
        ("taken", ["Not cancelled", "non-refundable", "Past guest", "ok"]),
        (None, ["Gold", "Partially refunded", "Quote accepted", "3"]),
    ],
)
def test_classify_status_uses_builtin_vocabulary(expected_category, statuses):
    assert {status: classify_status(status, {}) for status in statuses} == dict.fromkeys(statuses, expected_category)


def test_status_overrides_persist_until_redefined(any_workspace):
    load_text(any_workspace, CUSTOM_STATUSES_CSV, statuses=CUSTOM_STATUSES)
    assert load_text(any_workspace, CUSTOM_STATUSES_CSV).unchanged == 4
    load(any_workspace, statuses={"UC": "taken"})
    assert not any_workspace.history("b")["cancelled"].any()


def test_interest_status_is_not_counted_as_visit(any_workspace):
    load_text(any_workspace, CUSTOM_STATUSES_CSV, statuses=CUSTOM_STATUSES)
    assert any_workspace.history("a")["interest"].tolist() == [False, True]
    assert set(any_workspace.queries.find_top_destinations(9).query("bookings > 0")["destination"]) == {"Oslo", "Lima"}


def test_quote_does_not_replace_taken_booking(sqlite_workspace):
    for status in ("Travelled", "Quote"):
        load_text(sqlite_workspace, f"user,city,date,status\na,Oslo,2024-03-14,{status}\n")
    assert sorted(export_column(sqlite_workspace, "status")) == ["Quote", "Travelled"]


def test_reversed_name_order_is_reported(sqlite_workspace):
    load_text(sqlite_workspace, "name,city\nIda Holm,Oslo\n")
    assert "'HOLM, Ida' and 'Ida Holm'" in str(load_text(sqlite_workspace, 'name,city\n"HOLM, Ida",Rome\n'))


def test_new_id_column_does_not_duplicate_users(sqlite_workspace):
    load_text(sqlite_workspace, "name,city,date\nIda Holm,Oslo,2024-03-14\n")
    load_text(
        sqlite_workspace,
        "Customer no,name,city,date\n7,Ida Holm,Oslo,2024-03-14\n7,Ida Holm,Rome,2024-05-14\n8,Ida Holm,Lima,2024-03-14\n",
    )
    assert export_column(sqlite_workspace, "user_id") == ["8", "ida-holm", "ida-holm"]
