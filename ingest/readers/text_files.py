"""Opening of text files, with gzip decompression and encoding detection."""

import gzip
import io
from itertools import chain
from pathlib import Path
from typing import IO

import chardet

from travelrec.ingest.readers import limits

_ENCODING_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO | chardet.EncodingEra.LEGACY_MAC


def open_text(path: Path, encoding: str) -> IO[str]:
    """Open `path` for reading without newline translation. A `.gz` file is decompressed."""
    return io.TextIOWrapper(_open_binary(path), encoding, newline="")


def detect_encoding(path: Path) -> str:
    """Detect the encoding of `path` from its first non-ASCII block, since ASCII blocks carry no evidence."""
    limits.check_size(path.name, 0, path.stat().st_size)
    with _open_binary(path) as file:
        blocks = limits.iterate_byte_blocks(path.name, file)
        first_block = next(blocks, b"")
        sample = next(
            (block for block in chain([first_block], blocks) if not block.isascii() or b"\0" in block), first_block
        )
    return chardet.detect(sample, encoding_era=_ENCODING_ERAS, max_bytes=len(sample) + 1)["encoding"] or "utf-8"


def _open_binary(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]
