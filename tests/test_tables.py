"""Column selection and concatenation of tables."""

import pandas as pd
import pytest

from travelrec import tables


def test_select_known_columns_fills_missing_column_with_nulls():
    assert tables.select_known_columns(pd.DataFrame({"user_id": ["a"]}), ["user_name"])["user_name"].isna().all()


def test_select_known_columns_rejects_unknown_column():
    with pytest.raises(KeyError, match="user_nam"):
        tables.select_known_columns(pd.DataFrame({"user_id": ["a"]}), ["user_nam"])


def test_concat_frames_preserves_dtypes_of_missing_columns():
    actual = tables.concat_frames([pd.DataFrame({"flag": [1.0], "note": ["a"]}), pd.DataFrame({"user_id": ["b"]})])
    assert actual.dtypes.astype(str).to_dict() == {"flag": "float64", "note": "str", "user_id": "str"}
