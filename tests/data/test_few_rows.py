"""A short frame is read cell by cell, with the results, warnings and errors of the general path."""

import gc
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_boost as tb
from tests import zoo
from torch_boost.data import few_rows
from torch_boost.data.few_rows import encode_few_rows
from torch_boost.data.schema import Schema
from torch_boost.data.table import encode_table

N_ROWS = 60
TIMES = pd.date_range("2020-01-01", periods=N_ROWS, freq="1234567891ns")
TRAINING = pd.DataFrame(
    {
        "float": np.linspace(0, 1, N_ROWS),
        "integer": np.arange(N_ROWS),
        "flag": [True, False] * 30,
        "text": ["a", "1", "True", None] * 15,
        "code": pd.Categorical([0.1, 1, 2] * 20),
        "level": pd.Categorical(["b", "a"] * 30, ["b", "a"], ordered=True),
        "time": TIMES,
        "zoned": TIMES.tz_localize("Europe/Paris"),
        "duration": TIMES - TIMES[0],
        "empty": [None] * N_ROWS,
        "identifier": [f"user {number}" for number in range(N_ROWS)],
    }
)
CELLS = [
    [0.1, 1.0, -0.0, np.inf, np.nan, None],
    [1, 2, 2**24 + 1, 2**53, 2**53 + 1, -(2**63), None],
    [True, False, None],
    ["a", "b", "1", "new", "", None, np.nan, pd.NA],
    [TIMES[1], pd.Timestamp("1600-01-01"), pd.NaT],
    [TIMES[7].tz_localize("Asia/Tokyo"), pd.NaT],
    [b"a", "2020-01-01", 1, 1.0, True, pd.Timedelta(1, "s"), 1j, None],
    [None],
]
DTYPES = [None, None, object, "category", "float32", "float16", "uint8", "Int64", "Float32", "boolean", "string"]


@cache
def schema_of(*names):
    with warnings.catch_warnings(action="ignore"):
        return encode_table(TRAINING[list(names)]).schema


@st.composite
def columns(draw, name, n_rows):
    """Draw a column that is either as in training, or of any cells and type."""
    if draw(st.integers(0, 2)) == 0:
        return TRAINING[name].iloc[draw(st.integers(0, 9)) :].head(n_rows).reset_index(drop=True)
    cells = draw(st.lists(st.sampled_from(draw(st.sampled_from(CELLS))), min_size=n_rows, max_size=n_rows))
    dtype = draw(st.sampled_from(DTYPES))
    try:
        with warnings.catch_warnings(action="ignore"):
            return pd.Series(cells, dtype=dtype)
    except (ValueError, TypeError, OverflowError):
        return pd.Series(cells, dtype=object)


def outcome(encode, *arguments):
    """Return the numbers, and the texts of the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        values = encode(*arguments)
    return values, [str(warning.message) for warning in caught]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(list(TRAINING)), min_size=1, max_size=2, unique=True), st.integers(1, 3), st.data())
def test_a_frame_is_declined_or_read_exactly_as_by_the_general_path(names, n_rows, data):
    schema = schema_of(*names)
    X = pd.DataFrame({name: data.draw(columns(name, n_rows)) for name in names})
    values, messages = outcome(encode_few_rows, X, schema)
    if values is None:
        assert messages == []
        return
    expected, expected_messages = outcome(schema.encode, X)
    np.testing.assert_array_equal(values.numpy(), expected.numpy(), strict=True)
    assert messages == expected_messages


def test_rows_like_those_of_training_or_of_json_are_not_declined():
    X = TRAINING.drop(columns="duration")
    schema = schema_of(*X)
    record = X.iloc[0].to_dict() | {"float": None, "text": None}
    for rows in (X[:1], X[3:4], X[:20], pd.DataFrame([record])):
        np.testing.assert_array_equal(encode_few_rows(rows, schema).numpy(), schema.encode(rows).numpy(), strict=True)


def test_texts_that_a_file_left_out_count_as_missing():
    schema = Schema([np.empty(0, object)], ["text"])
    assert encode_few_rows(TRAINING[["text"]][:2], schema).isnan().all()
    assert schema.encode(TRAINING[["text"]][:2]).isnan().all()


@pytest.mark.parametrize("names", [[1, 0], [0.0, 1.0], ["0", "1"], [0, 0]], ids=str)
def test_other_names_get_the_general_error(names):
    model = tb.DecisionTreeRegressor().fit(pd.DataFrame([[0.0, 1.0], [1.0, 0.0]]), [0, 1])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(pd.DataFrame([[0.0, 1.0]], columns=names))


@pytest.mark.parametrize("name", ["gradient boosting", "forest", "boosted stumps"])
def test_a_row_alone_is_predicted_as_in_its_table(name, monkeypatch):
    model = zoo.fitted(name)
    X = zoo.table()[0]
    expected = model.predict_proba(X)[:10]
    monkeypatch.delattr(Schema, "_encode_column")  # the general path
    np.testing.assert_array_equal([model.predict_proba(X[row : row + 1])[0] for row in range(10)], expected)


def test_the_look_ups_go_with_their_schema():
    schema = replace(schema_of("text"))
    encode_few_rows(TRAINING[["text"]][:1], schema)
    key = id(schema)
    assert key in few_rows._READERS
    del schema
    gc.collect(0)
    assert key not in few_rows._READERS
