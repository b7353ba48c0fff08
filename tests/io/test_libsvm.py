"""LIBSVM files, which stay sparse."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import torch_boost as tb
from torch_boost.data import limits
from torch_boost.io import ModelColumns, ReadOptions, libsvm, read_training_table


@pytest.fixture(autouse=True)
def small_blocks_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 3000)


def read_features(columns, path, options=None):
    return sparse.vstack([block.X for block in columns.feature_blocks(path, options)]).toarray().tolist()


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("extras", [{}, {"comment": "made: today", "query_id": [1] * 40}])
def test_scikit_learns_files_give_their_rows(rows, zero_based, extras):
    with gzip.open("rows.gz", "wb") as file:
        dump_svmlight_file(rows[:, :3], rows[:, 3], file, zero_based=zero_based, **extras)
    table = read_training_table("rows.gz")
    assert table.X.format == "csr"
    assert table.y.tolist() == rows[:, 3].tolist()
    assert table.X.toarray().tolist() == read_features(table.columns(), "rows.gz") == rows[:, :3].tolist()


@settings(max_examples=40)
@given(
    cells=st.lists(st.dictionaries(st.integers(0, 30), st.floats(), max_size=6), max_size=12),
    gap=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", "\r\n", " \r", " # a note: 99:1\n", "\n\n# 1 1:1\n"]),
    start=st.sampled_from(["", "\ufeff", " "]),
    spelling=st.sampled_from(["{!r}", "{:+.17e}", "{:.17G}"]),
)
def test_cells_in_any_order_and_spelling_are_read_exactly(cells, gap, end, start, spelling):
    cells = [{2: 1.0, 1: -0.5}, *cells]
    lines = []
    for row in cells:
        pairs = [f"{index}:{spelling.format(value)}" for index, value in row.items()]
        lines.append(gap.join(["+1", *pairs]))
    Path("rows").write_bytes((start + end.join(lines)).encode())

    used = [index for row in cells for index in row]
    indices = range(min(used), max(used) + 1)
    table = read_training_table("rows")
    assert [*table.kinds] == list(map(str, indices))
    assert table.X.has_canonical_format
    np.testing.assert_array_equal(table.X.toarray(), [[row.get(index, 0) for index in indices] for row in cells])


def test_indices_take_the_roles_that_flags_give_them():
    Path("rows").write_text("1 1:5 2:3 3:-9 4:7\n0 2:1 3:2\n")
    table = read_training_table("rows", options=ReadOptions(missing=("-9",)), ignore=["1"], weight="2")
    np.testing.assert_array_equal(table.X.toarray(), [[np.nan, 7], [2, 0]])
    assert [*table.kinds] == ["3", "4"]
    assert table.weights.tolist() == [3, 1]
    assert read_features(table.columns(), "rows") == [[-9, 7], [2, 0]]


def test_a_table_is_dense_where_an_absent_cell_is_not_the_number_zero():
    Path("rows").write_text("1 1:5 2:3\n2 2:1\n")
    assert read_training_table("rows", categorical=["1"]).X.to_dict("list") == {"1": ["5", "0"], "2": [3, 1]}
    assert read_training_table("rows", options=ReadOptions(missing=("0",))).X["1"].isna().tolist() == [False, True]


@pytest.mark.parametrize("names", [None, ["1", "2", "3"], ["a", "b", "c"]])
def test_a_later_file_may_have_fewer_or_more_indices(rows, names):
    model = tb.DecisionStumpClassifier().fit(pd.DataFrame(rows[:, :3], columns=names), rows[:, 3])
    columns = ModelColumns.of_model(model)
    Path("fewer").write_text("1 2:5 3:0 # a note: 9:1\r\n\r\n0\r\n")
    Path("more").write_text("+1 1:4 7:1\n")
    assert read_features(columns, "fewer") == [[0, 5, 0], [0, 0, 0]]
    assert read_features(columns, "more") == [[4, 0, 0]]
    assert columns.read_labelled("fewer").y.tolist() == [1, 0]


def test_a_model_without_indices_refuses_a_file_that_could_start_at_either(rows):
    columns = ModelColumns.of_model(tb.DecisionStumpClassifier().fit(rows[:, :3], rows[:, 3]))
    Path("rows").write_text("1 2:5\n")
    with pytest.raises(ValueError, match=r"--first-index 0.* or --first-index 1"):
        read_features(columns, "rows")
    assert read_features(columns, "rows", ReadOptions(first_index=0)) == [[0, 0, 5]]
    assert read_features(columns, "rows", ReadOptions(first_index=1)) == [[0, 5, 0]]
    Path("rows").write_text("1 0:0 2:5\n")
    assert read_features(columns, "rows") == [[0, 0, 5]]


def test_a_later_file_may_use_an_index_0_that_training_lacked():
    Path("train").write_text("1 1:1 2:1\n")
    Path("test").write_text("1 0:9 2:5\n")
    assert read_features(read_training_table("train").columns(), "test", ReadOptions(first_index=0)) == [[0, 5]]


@pytest.mark.parametrize(("trained", "later"), [("0:1 1:1", "1:1 2:1"), ("1:1 2:1", "0:1 1:1")])
def test_indices_that_start_elsewhere_than_in_training_are_refused(trained, later):
    Path("train").write_text(f"1 {trained}\n")
    Path("test").write_text(f"1 {later}\n")
    with pytest.raises(ValueError, match="Number them as in training"):
        read_training_table("train").columns().read_labelled("test")


@pytest.mark.parametrize(
    "bad", ["1 2:1 1:1 2:1", "1 1:x", "1,2 1:1", "1 1:1 2", "1 1:", "1 1:2:3", "1 -1:1", "yes 1:1", f"1 {2**63}:1"]
)
def test_a_bad_line_is_named(bad):
    Path("rows").write_text("1 1:1 2:1\n" * 14 + f"{bad}\n0 1:2\n")
    with pytest.raises(ValueError, match="Line 15 is not a LIBSVM row"):
        read_training_table("rows")


@pytest.mark.parametrize("index", [limits.MAX_FEATURES + 1, 99_999_999_999, 2**63 - 1])
def test_too_many_columns_are_refused(index):
    Path("rows").write_text(f"1 {index}:1\n")
    with pytest.raises(ValueError, match=f"the limit is {limits.MAX_FEATURES:,}"):
        read_training_table("rows")


def test_only_a_dense_table_needs_memory_for_its_zeros(monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 1e7)
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 10**6)
    Path("rows").write_text("1 9000:1\n" * 1000)
    assert read_training_table("rows").X.shape == (1000, 9000)
    with pytest.raises(MemoryError, match=r"Reading rows needs about 0\.14 GB"):
        read_training_table("rows", categorical=["1"])
