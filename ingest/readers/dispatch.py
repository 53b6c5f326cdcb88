"""Selection of a reader by file type."""

from collections.abc import Mapping
from pathlib import Path

from travelrec.errors import BadInputError
from travelrec.ingest.readers.delimited import open_delimited
from travelrec.ingest.readers.json_lines import open_json_lines
from travelrec.ingest.readers.parquet import open_parquet
from travelrec.ingest.readers.sources import Source, translate_read_errors
from travelrec.ingest.readers.text_files import detect_encoding
from travelrec.ingest.readers.workbook import open_workbook

_WORKBOOK_MAGIC_BYTES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # A zip archive, and the legacy Excel format.


def open_file(path: Path, mapping: Mapping[str, str], encoding: str | None = None) -> Source:
    """Open `path` with the reader for its extension or magic bytes. The default is delimited text.

    The column names in `mapping` help to detect the header row. If `encoding` is None, it is detected.
    """
    if not path.is_file():
        raise BadInputError(f"File not found: {path}.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with translate_read_errors(path.name):
        # The extension .xls is not listed, because such a file may be delimited text.
        if suffix in (".xlsx", ".xlsm", ".ods") or _read_magic_bytes(path).startswith(_WORKBOOK_MAGIC_BYTES):
            return open_workbook(path, mapping)
        if suffix in (".parquet", ".pq"):
            return open_parquet(path)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return open_json_lines(path, encoding or detect_encoding(path))
        return open_delimited(path, mapping, encoding or detect_encoding(path))


def _read_magic_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)
