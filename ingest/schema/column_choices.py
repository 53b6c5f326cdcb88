"""The user's column choices, which the workspace settings store by header signature."""

from collections.abc import Mapping, Sequence
from typing import Any

from travelrec.ingest.schema.headers import normalize_header

COLUMN_CHOICES_SETTING = "layouts"  # The key in workspace.json.

# A stored format: the keys "mapping" and "identify" hold those arguments of `load` for one header.
type ColumnChoices = dict[str, Any]


def merge_choices(saved_choices: ColumnChoices, mapping: Mapping[str, str], identify: Sequence[str]) -> ColumnChoices:
    """Return `saved_choices` overridden by `mapping` and `identify`.

    A column that `mapping` assigns is removed from the field that it was saved for.
    """
    mapped_titles = set(map(normalize_header, mapping.values())) - {""}
    saved_mapping = {
        field_name: title
        for field_name, title in saved_choices.get("mapping", {}).items()
        if normalize_header(title) not in mapped_titles
    }
    return {"mapping": saved_mapping | dict(mapping), "identify": [*identify] or saved_choices.get("identify", [])}
