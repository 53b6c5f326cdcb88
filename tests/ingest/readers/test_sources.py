"""The readers: every supported serialization of one table loads the same bookings, and invalid files are rejected."""

import csv
import gzip
import io
from datetime import datetime

import pandas as pd
import pytest

from tests.support import TRAVELLERS_CSV, load_text, parse_csv, write_file
from travelrec import TravelrecError, Workspace
from travelrec.ingest import load
from travelrec.ingest.merge import external_sort
from travelrec.ingest.readers import chunking, delimited, limits

ROWS = list(csv.reader(io.StringIO(TRAVELLERS_CSV)))


def to_csv_bytes(rows=ROWS, encoding="utf-8", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue().encode(encoding)


def serialize_with_pandas(method_name, **options):
    buffer = io.BytesIO()
    getattr(parse_csv(TRAVELLERS_CSV), method_name)(buffer, index=False, **options)
    return buffer.getvalue()


def reformat_dates(format_date):
    """Return `ROWS` with `format_date` applied to each start date and end date."""
    return [
        ROWS[0],
        *(
            [*row[:2], *(cell and format_date(datetime.strptime(cell, "%m/%d/%Y")) for cell in row[2:4]), *row[4:]]
            for row in ROWS[1:]
        ),
    ]


def to_workbook_bytes(rows):
    buffer = io.BytesIO()
    pd.DataFrame(rows).to_excel(buffer, index=False, header=False)
    return buffer.getvalue()


SYNONYM_HEADER = "bookingRef,CITY,Check-in,Check-out,Nights,Guest Name,Age,Sex,Citizenship,Lodging,Hotel price,Mode of transport,Ticket price"
FILE_VARIANTS = {
    "semicolons.csv": lambda: to_csv_bytes(delimiter=";"),
    "tabs.tsv": lambda: to_csv_bytes(delimiter="\t"),
    "pipes.txt": lambda: to_csv_bytes(delimiter="|", quoting=csv.QUOTE_ALL),
    "cr newlines.csv": lambda: to_csv_bytes(lineterminator="\r"),
    "bom.csv": lambda: to_csv_bytes(encoding="utf-8-sig"),
    "windows.csv": lambda: to_csv_bytes(encoding="cp1252"),
    "unicode text.txt": lambda: to_csv_bytes(encoding="utf-16", delimiter="\t"),
    "compressed.CSV.GZ": lambda: gzip.compress(to_csv_bytes()),
    "fenced.csv": lambda: b"```csv\n" + to_csv_bytes() + b"```\n",
    "title.csv": lambda: to_csv_bytes([["Bookings, by date"], [], *ROWS]),
    "empty rows.csv": lambda: to_csv_bytes([[], ROWS[0], [], *ROWS[1:4], [""] * 13, *ROWS[4:], []]),
    "concatenated.csv": lambda: to_csv_bytes([*ROWS[:5], ROWS[0], *ROWS[5:]]),
    "padded.csv": lambda: to_csv_bytes([[f" {cell} " for cell in row] + [""] for row in ROWS]),
    "upper case.csv": lambda: to_csv_bytes([[cell.upper() for cell in ROWS[0]], *ROWS[1:]]),
    "header synonyms.csv": lambda: to_csv_bytes([SYNONYM_HEADER.split(","), *ROWS[1:]]),
    "day first.csv": lambda: to_csv_bytes(reformat_dates(lambda value: f"{value:%d.%m.%y}")),
    "month names.csv": lambda: to_csv_bytes(reformat_dates(lambda value: f"{value:%a, %d %b %Y}")),
    "serial dates.csv": lambda: to_csv_bytes(reformat_dates(lambda value: str((value - datetime(1899, 12, 30)).days))),
    "typed dates.xlsx": lambda: to_workbook_bytes(
        [["Report"] + [None] * 12, [None] * 13, *reformat_dates(lambda value: value)]
    ),
    "swapped.xlsx": lambda: to_workbook_bytes(
        reformat_dates(
            lambda value: value.replace(month=value.day, day=value.month) if value.day <= 12 else f"{value:%m/%d/%Y}"
        )
    ),
    "columns.parquet": lambda: serialize_with_pandas("to_parquet"),
    "lines.jsonl": lambda: serialize_with_pandas("to_json", orient="records", lines=True),
}


@pytest.fixture(scope="module")
def expected_export(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("reference") / "home") as workspace:
        load_text(workspace, TRAVELLERS_CSV)
        return workspace.export()


def test_reference_file_exports_expected_booking(expected_export):
    booking = expected_export[expected_export["booking_id"] == "1"].iloc[0].dropna().to_dict()
    assert booking == {
        "booking_id": "1", "user_id": "john-smith.united-states.male", "user_name": "John Smith",
        "destination_id": "london-united-kingdom", "destination": "London", "country": "United Kingdom",
        "accommodation": "Hotel", "transport": "Flight", "start_date": "2023-04-02", "end_date": "2023-04-09",
        "accommodation_cost": "1100", "transport_cost": "650", "user_age": "35", "user_gender": "Male",
        "user_nationality": "United States",
    }  # fmt: skip


def test_reference_file_exports_expected_totals(expected_export):
    assert len(expected_export) == 9
    assert expected_export["user_id"].nunique() == 5
    assert expected_export["destination_id"].nunique() == 5
    assert expected_export["accommodation_cost"].astype(float).sum() == 7000.5


@pytest.mark.parametrize("file_name", FILE_VARIANTS)
def test_file_variant_loads_same_bookings(file_name, sqlite_workspace, tmp_path, expected_export):
    (tmp_path / file_name).write_bytes(FILE_VARIANTS[file_name]())
    load(sqlite_workspace, tmp_path / file_name)
    pd.testing.assert_frame_equal(sqlite_workspace.export(), expected_export)


def test_chunked_load_matches_in_memory_load(sqlite_workspace, expected_export, monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNK_ROWS", 2)
    monkeypatch.setattr(delimited, "ROWS_PER_BATCH", 2)
    monkeypatch.setattr(external_sort, "BLOCK_ROWS", 2)
    monkeypatch.setattr(external_sort, "_SAMPLE_INTERVAL", 2)
    assert load_text(sqlite_workspace, TRAVELLERS_CSV).files[0].rejected_row_numbers == {"no user": [8]}
    pd.testing.assert_frame_equal(sqlite_workspace.export(), expected_export)


def test_encoding_is_detected_beyond_first_block(sqlite_workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_LENGTH", 100)
    load(sqlite_workspace, write_file(tmp_path, "name,destination\n" + "Ann,Rome\n" * 200 + "José,Rome\n"))
    assert sqlite_workspace.export()["user_name"].iloc[-1] == "José"


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"user_id,destination\n", "no rows"),
        ("a.csv", b"Destination,Cost\nParis,1\n", "no column for the user.*Destination, Cost"),
        ("a.csv", b"user_id,destination\na,\n", "No row.*Row 2: no destination"),
        ("a.csv", b'user_id,destination\na,"Paris\nb,Rome\n', "quotation mark"),
        ("a.csv", b"user_id,City,city\na,Paris,Rome\n", "each match the field destination"),
        ("a.csv", bytes(range(256)) * 9, "not text|decoded"),
        ("a.csv.gz", gzip.compress(to_csv_bytes())[:90], "corrupt"),
        ("a.xlsx", b"not a workbook", "corrupt"),
        ("a.parquet", b"PAR1", "corrupt"),
        ("a.jsonl", b'{"user_id": 1}\n[', "line 2"),
        ("a.jsonl", b'{"user_id": ' + b"[" * 100_000, "nested too deeply"),
        ("a.csv", b"user_id,destination" + b",x" * 600 + b"\n", "500 columns"),
        ("a.csv", b"user_id,destination\na," + b"x" * 10_001, "row 2, column 'destination'.*10,000 characters"),
        ("a.csv.gz", gzip.compress(b"x" * 10**7), "characters per line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause(file_name, content, message, sqlite_workspace, tmp_path):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(TravelrecError, match=message):
        load(sqlite_workspace, tmp_path / file_name)
    assert sqlite_workspace.store.get_state().revision == 0


@pytest.mark.parametrize(
    ("limit_name", "file_name"),
    [
        ("MAX_ROWS", "tabs.tsv"),
        ("MAX_ROWS", "columns.parquet"),
        ("MAX_UNCOMPRESSED_BYTES", "compressed.CSV.GZ"),
        ("MAX_WORKBOOK_BYTES", "swapped.xlsx"),
    ],
)
def test_size_limit_is_enforced(limit_name, file_name, sqlite_workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit_name, 5 if limit_name == "MAX_ROWS" else 700)
    (tmp_path / file_name).write_bytes(FILE_VARIANTS[file_name]())
    with pytest.raises(TravelrecError, match="exceeds travelrec's limit"):
        load(sqlite_workspace, tmp_path / file_name)
