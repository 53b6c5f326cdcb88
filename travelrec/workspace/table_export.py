"""Export of a stored table, or of the aliases, from one snapshot of the store."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, Literal, get_args

import pandas as pd

from travelrec import tables
from travelrec.errors import require
from travelrec.progress import Progress, ignore_progress
from travelrec.stores import export
from travelrec.stores.base import Store
from travelrec.tables import Kind
from travelrec.text import to_csv

ExportKind = Kind | Literal["aliases"]


def read_table(store: Store, kind: ExportKind) -> pd.DataFrame:
    """Return the table `kind` as text."""

    def read_all_chunks() -> pd.DataFrame:
        header, chunks = _export_table_chunks(store, kind, ignore_progress)
        return tables.concat_frames([pd.DataFrame(columns=header, dtype="str"), *chunks])

    return store.read_snapshot(read_all_chunks)


def write_csv(store: Store, file: BinaryIO, kind: ExportKind, progress: Progress) -> None:
    """Write the table `kind` to `file` in bounded memory. A temporary file lets a snapshot read be retried."""
    with tempfile.TemporaryFile() as buffer:

        def write_all_chunks() -> None:
            buffer.seek(0)
            buffer.truncate()
            header, chunks = _export_table_chunks(store, kind, progress)
            buffer.write(to_csv(pd.DataFrame(columns=header)).encode())
            buffer.writelines(to_csv(chunk, header=False).encode() for chunk in chunks)

        store.read_snapshot(write_all_chunks)
        buffer.seek(0)
        shutil.copyfileobj(buffer, file)


def _export_table_chunks(
    store: Store, kind: ExportKind, progress: Progress
) -> tuple[list[str], Iterator[pd.DataFrame]]:
    kinds = (*get_args(Kind), "aliases")
    require(kind in kinds, f"kind must be one of {', '.join(kinds)}, got {kind!r}.")
    if kind != "aliases":
        return export.export_table(store, kind, progress)
    from travelrec.ingest import build_aliases_table

    table = build_aliases_table(store)
    return list(table.columns), iter([table])
