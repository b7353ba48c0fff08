"""`predict --keep` copies columns as the file has them."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from torch_boost.io import delimited

CELLS = ["007", "1.50", "1e3", "NA", "", "05/01/2024", 'a, "b"', "two\nlines", "-1,5", "+44 (20) 79", "é", "9" * 30]


@pytest.fixture(autouse=True)
def model(cli):
    tb.DecisionStumpClassifier().fit(pd.DataFrame({"x": [0, 1]}), ["a", "b"]).save("model")


def rows_of(result):
    assert result.status == 0, result.err
    return list(csv.reader(io.StringIO(result.out, newline="")))


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("block", [1, 1000])
def test_cells_keep_their_spelling_even_in_a_feature(cli, monkeypatch, separator, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    rows = [[cell, f"0{index % 2}.10"] for index, cell in enumerate(CELLS)]
    pd.DataFrame(rows, columns=["Id", "x"]).iloc[:, ::-1].to_csv("new.csv", sep=separator, index=False)
    result = cli("predict model new.csv --keep id,x --keep id --decimal .")
    assert rows_of(result) == [["Id", "x", "prediction"], *([*row, "ab"[index % 2]] for index, row in enumerate(rows))]
    assert result.err == ""


def test_formulas_stay_text_unless_an_exact_copy_is_asked_for(cli):
    Path("new.csv").write_text("=id,x\n=1+1,0\n-A1,0\n-3,1\n")
    escaped = cli("predict model new.csv --keep =id")
    exact = cli("predict model new.csv --keep =id --no-escape")
    assert [row[0] for row in rows_of(escaped)] == ["'=id", "'=1+1", "'-A1", "-3"]
    assert "first on line 2" in escaped.err
    assert ([row[0] for row in rows_of(exact)], exact.err) == (["=id", "=1+1", "-A1", "-3"], "")


def test_typed_cells_lose_nothing(cli):
    times = pd.to_datetime(["2024-01-05 10:00:00.000", "2024-01-05 10:00:00.250"]).as_unit("ms")
    pd.DataFrame({"n": pd.array([2**60 + 1, None]), "at": times, "s": [" a\rb", None], "x": [0, 1]}).to_parquet("new")
    assert rows_of(cli("predict model new --keep n,at,s,x"))[1:] == [
        [str(2**60 + 1), "2024-01-05 10:00:00", " a\rb", "0", "a"],
        ["", "2024-01-05 10:00:00.250", "", "1", "b"],
    ]


def test_columns_that_are_taken_in_order_pass_over_the_kept(cli):
    np.save("new.npy", np.array([[70, 1], [71, 0]]))
    assert rows_of(cli("predict model new.npy --keep 0")) == [["0", "prediction"], ["70", "b"], ["71", "a"]]
    Path("new.svm").write_text("3 1:1\n4 1:0\n")
    assert rows_of(cli("predict model new.svm --keep label,1"))[1:] == [["3", "1", "b"], ["4", "0", "a"]]


@pytest.mark.parametrize(("name", "message"), [("predicton", "Did you mean"), ("prediction", "a column of that name")])
def test_a_column_that_cannot_be_kept_is_named(cli, name, message):
    Path("new.csv").write_text("prediction,x\n1,0\n")
    result = cli(f"predict model new.csv --keep {name}")
    assert (result.status, result.out) == (1, "")
    assert message in result.err
