"""Migration of data stored by earlier releases. `model/migrations.py` migrates models.

tests/formats has the data that each release stored, and checks that this data loads without loss.

| Format | Description                                                                                   |
|--------|-----------------------------------------------------------------------------------------------|
| 1      | In Neo4j, a load wrote directly to the graph, and staged changes in `TravelrecStaged` nodes   |
| 2      | Adds the journal, departures, feedback, spellings, and counts in the state                    |
| 3      | Adds the change log, the flag `unvisited`, judgements and consent dates                       |

A store is migrated by its first write, so reads never modify it. This module converts the stored
state, `sqlite/migrations.py` and `neo4j/migrations.py` the schemas, and `Writer` the rows.
"""

from typing import Any


def upgrade_state(stored_state: dict[str, Any]) -> dict[str, Any]:
    """Convert `stored_state`, of any format, to the current JSON keys. `stored_state` may be modified in place."""
    if "format" in stored_state:
        return stored_state
    if "counts" not in stored_state:  # Format 1.
        stored_state["has_format_1_rows"] = bool(stored_state.get("revision"))
    stored_state.pop("catalog_revision", None)  # Used only as the key of in-memory caches.
    if fingerprints := stored_state.pop("forgotten", None):
        stored_state["tombstones"] = {stored_state["identity"]: fingerprints}
    if last_load := stored_state.pop("last_load", None):
        stored_state["unmigrated_change"] = _convert_last_load(last_load, stored_state)
    return stored_state | {"format": 2}


def _convert_last_load(last_load: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """Convert the format-2 `last_load` to a stored `journal.Change`. The `table` of each step is a placeholder."""
    previous_columns = last_load["columns"]
    return {
        "id": state["revision"],
        "kind": "feedback" if last_load["description"] == "one user's feedback" else "load",
        "description": last_load["description"],
        "is_quiet": last_load["is_quiet"],
        "steps": [{"table": "users", "before": name} for name in last_load["entries"]],
        "new_columns": {
            table: sorted(set(names).difference(previous_columns.get(table, ())))
            for table, names in state["columns"].items()
        },
        "settings": {name: [last_load[name], state[name]] for name in ("aliases", "rating_scale")},
    }


def upgrade_report(stored_report: dict[str, Any]) -> dict[str, Any]:
    """Return `stored_report` without the format-1 count `replaced_legs`. Later formats list each change."""
    return {name: value for name, value in stored_report.items() if name != "replaced_legs"}
