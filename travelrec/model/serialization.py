"""Saves and loads a model as one memory-mapped Arrow file, without pickle.

The file has one row, with a list column for each array. The schema metadata has the format number, a checksum, and all
other fields as JSON. The string keys here are part of the file format, and must not change when code is renamed.
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from travelrec.data.catalog import Catalog
from travelrec.data.cooccurrence import CooccurrenceMatrix, build_canonical_csr
from travelrec.data.counts import Counts, ItemCounts, Timeline
from travelrec.data.training_fingerprints import TrainingFingerprints
from travelrec.errors import CorruptModelError
from travelrec.files import check_format, replace_atomically
from travelrec.model import migrations
from travelrec.model.formats import (
    ATTRIBUTE_FORMAT,
    EMBEDDING_ARRAYS,
    FACTS_FORMAT,
    FINGERPRINT_ARRAYS,
    ITEM_COUNT_ARRAYS,
    RANKER_FORMAT,
)
from travelrec.model.trained import Embeddings, Facts, Model, RankerState
from travelrec.options import Level

FORMAT = 3
_MAX_CHECKSUM_BYTES = 2**28  # Per array. Bounds the time to open a large model.
_MAX_FULLY_VALIDATED_STRINGS = 1_000_000  # Per column.

Arrays = dict[str, np.ndarray]


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically, in the current `FORMAT`."""
    optional_arrays = {name: getattr(model.embeddings, field) for name, field in EMBEDDING_ARRAYS.items()}
    optional_arrays |= {f"counts/{name}": array for name, array in _collect_count_arrays(model.counts).items()}
    for level, ranker in model.rankers.items():
        optional_arrays |= {f"rankers/{level}/parameters/{name}": array for name, array in ranker.parameters.items()}
        optional_arrays[f"rankers/{level}/trip_vectors"] = ranker.trip_vectors
    if fingerprints := model.training_fingerprints:
        optional_arrays |= {name: getattr(fingerprints, field) for name, field in FINGERPRINT_ARRAYS.items()}
    arrays = {name: array for name, array in optional_arrays.items() if array is not None}
    trips = pa.Table.from_pandas(model.catalog.trips, preserve_index=False)
    columns = {name: pa.array(array.ravel()) for name, array in arrays.items()}
    columns |= {f"trips/{name}": trips[name].combine_chunks() for name in trips.column_names}
    columns["user_ids"] = model.user_ids
    timeline = model.counts.timeline
    metadata = {
        "shapes": {name: array.shape for name, array in arrays.items()},
        "embeddings": {"layers": model.embeddings.layers, "losses": model.embeddings.losses},
        "attributes": [ATTRIBUTE_FORMAT.encode(attribute) for attribute in model.catalog.attributes],
        "tags": [ATTRIBUTE_FORMAT.encode(attribute) for attribute in model.catalog.tags],
        "facts": FACTS_FORMAT.encode(model.facts),
        "rankers": {
            level: RANKER_FORMAT.encode(replace(ranker, parameters={}, trip_vectors=None))
            for level, ranker in model.rankers.items()
        },
        "timeline": timeline and {"end_day": timeline.end_day, "period_days": timeline.period_days},
    }
    metadata_json = json.dumps(metadata)
    table = pa.table(
        {name: pa.LargeListArray.from_arrays([0, len(column)], column) for name, column in columns.items()},
        metadata={"format": str(FORMAT), "about": metadata_json, "checksum": _compute_checksum(columns, metadata_json)},
    )
    with replace_atomically(path) as temporary_path, pa.ipc.new_file(str(temporary_path), table.schema) as writer:
        writer.write_table(table)


def load_model(path: Path) -> Model:
    """Memory-map the model in `path`, which may have an earlier format. Raise `CorruptModelError` if it is corrupt."""
    columns, metadata = _read_model_file(path)
    arrays = {name: columns[name].to_numpy().reshape(shape) for name, shape in metadata["shapes"].items()}
    attributes, tags = ([ATTRIBUTE_FORMAT.decode(record) for record in metadata[key]] for key in ("attributes", "tags"))
    catalog = Catalog(pa.table(_select_by_prefix("trips/", columns)).to_pandas(), attributes, tags)
    embedding_arrays: dict[str, Any] = {field: arrays.get(name) for name, field in EMBEDDING_ARRAYS.items()}
    return Model(
        catalog,
        columns["user_ids"],
        Embeddings(
            **embedding_arrays, layers=metadata["embeddings"]["layers"], losses=metadata["embeddings"]["losses"]
        ),
        _decode_counts(_select_by_prefix("counts/", arrays), catalog, metadata["timeline"]),
        FACTS_FORMAT.decode(metadata["facts"]),
        {
            level: _decode_ranker(record, _select_by_prefix(f"rankers/{level}/", arrays))
            for level, record in metadata["rankers"].items()
        },
        TrainingFingerprints(**{field: arrays[name] for name, field in FINGERPRINT_ARRAYS.items()})
        if "ledger/hashes" in arrays
        else None,
    )


def load_facts(path: Path) -> Facts:
    """Return the `Facts` of the model in `path`, without building its catalog and arrays."""
    return FACTS_FORMAT.decode(_read_model_file(path)[1]["facts"])


def _read_model_file(path: Path) -> tuple[dict[str, pa.Array], dict]:
    """Validate the file `path`, and return its columns and JSON metadata in the current format."""
    try:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        header = table.schema.metadata
        check_format(int(header[b"format"]), FORMAT, f"The model {path}")
        table.validate()
        columns = {name: table[name].chunk(0).values for name in table.column_names}
        checksum = _compute_checksum(columns, header[b"about"].decode())
        if checksum != (expected_checksum := header[b"checksum"].decode()):
            raise ValueError(f"checksum must be {expected_checksum}, got {checksum}.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CorruptModelError(f"The model {path} is corrupt. Retrain it with: travelrec train") from error
    return migrations.upgrade_model(columns, json.loads(header[b"about"]), int(header[b"format"]))


def _collect_count_arrays(counts: Counts) -> dict[str, np.ndarray | None]:
    """Return the arrays of `counts` by stored name, with None for an absent array."""
    arrays = {
        "trip/degree": counts.degree,
        "destination/by_month": counts.by_month,
        "timeline": counts.timeline.visits if counts.timeline else None,
        "by_time_of_day": counts.by_time_of_day,
        "homes": np.ones(1) if counts.has_home_locations else None,
    }
    matrices = {"next": counts.transitions, "same_journey": counts.same_journey}
    for level in get_args(Level):
        item_counts = counts.get_item_counts(level)
        arrays |= {f"{level}/{name}": getattr(item_counts, field) for name, field in ITEM_COUNT_ARRAYS.items()}
        matrices[f"fellows/{level}"] = item_counts.co_visits
    for column, matrix_by_facet in counts.by_attribute.items():
        matrices |= {f"peers/{column}/{facet_name}": matrix for facet_name, matrix in matrix_by_facet.items()}
    for name, matrix in matrices.items():
        if matrix:
            arrays |= {
                f"{name}/indptr": matrix.count.indptr.astype(np.int32, copy=False),
                f"{name}/indices": matrix.count.indices.astype(np.int32, copy=False),
                f"{name}/count": matrix.count.data,
                f"{name}/weight": matrix.weight.data,
                f"{name}/total": matrix.total,
                f"{name}/total_weight": matrix.total_weight,
            }
    return arrays


def _decode_ranker(record: dict, arrays: Arrays) -> RankerState:
    ranker = RANKER_FORMAT.decode(record)
    return replace(ranker, parameters=_select_by_prefix("parameters/", arrays), trip_vectors=arrays.get("trip_vectors"))


def _decode_counts(arrays: Arrays, catalog: Catalog, timeline: dict[str, float] | None) -> Counts:
    def decode_matrix(name: str, facet_name: str) -> CooccurrenceMatrix | None:
        matrix_arrays = _select_by_prefix(f"{name}/", arrays)
        if not matrix_arrays:
            return None
        sparsity_pattern = matrix_arrays["indices"], matrix_arrays["indptr"], catalog.facets[facet_name].size
        count, weight = (build_canonical_csr(matrix_arrays[key], *sparsity_pattern) for key in ("count", "weight"))
        return CooccurrenceMatrix(count, weight, matrix_arrays["total"], matrix_arrays["total_weight"])

    def decode_item_counts(level: Level) -> ItemCounts:
        vectors = {
            field: arrays[key] for name, field in ITEM_COUNT_ARRAYS.items() if (key := f"{level}/{name}") in arrays
        }
        return ItemCounts(**vectors, co_visits=decode_matrix(f"fellows/{level}", level))

    by_attribute: dict[str, dict[str, CooccurrenceMatrix]] = {}
    for name in _select_by_prefix("peers/", arrays):
        column, facet_name, array_name = name.rsplit("/", 2)
        if array_name == "indptr" and (matrix := decode_matrix(f"peers/{column}/{facet_name}", facet_name)):
            by_attribute.setdefault(column, {})[facet_name] = matrix
    by_month = arrays.get("destination/by_month")
    return Counts(
        arrays["trip/degree"],
        decode_item_counts("destination"),
        decode_item_counts("trip"),
        decode_matrix("next", "destination"),
        None if by_month is None else by_month.reshape(-1, 12),
        by_attribute,
        has_home_locations="homes" in arrays,
        same_journey=decode_matrix("same_journey", "destination"),
        timeline=Timeline(arrays["timeline"], timeline["end_day"], timeline["period_days"]) if timeline else None,
        by_time_of_day=arrays.get("by_time_of_day"),
    )


def _select_by_prefix(prefix: str, values_by_name: dict) -> dict:
    """Return the items of `values_by_name` whose name starts with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in values_by_name.items() if name.startswith(prefix)}


def _compute_checksum(columns: dict[str, pa.Array], metadata_json: str) -> str:
    """Return the CRC-32 of `metadata_json` and the start of each of `columns`. String columns are also validated."""
    checksum = zlib.crc32(metadata_json.encode())
    for column in columns.values():
        if pa.types.is_large_string(column.type):
            column.validate(full=len(column) < _MAX_FULLY_VALIDATED_STRINGS)
            _, offset_buffer, text_buffer = column.buffers()
            offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, 8 * column.offset)
            data = memoryview(text_buffer or b"")[offsets[0] : offsets[-1]]
        else:
            data = memoryview(column.to_numpy(zero_copy_only=False)).cast("B")
        checksum = zlib.crc32(data[:_MAX_CHECKSUM_BYTES], checksum)
    return str(checksum)
