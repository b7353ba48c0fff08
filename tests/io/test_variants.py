"""Properties over generated files: however a table is saved it reads the same, and damage is never a crash."""

import csv
import io
import traceback
import warnings
from unittest import mock

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torch_boost.io import ReadOptions, delimited, read_training_table

NAMES = ["age", "net pay", "city", "label"]
ROWS = st.lists(
    st.tuples(
        st.none() | st.integers(-(10**6), 10**6),
        st.none() | st.floats(allow_nan=False, allow_infinity=False),
        st.sampled_from([None, "Oslo", "New York", "York, UK", "a;b", 'the "Rock"', "São Paulo", "two\nlines"]),
        st.sampled_from(["yes", "no"]),
    ),
    max_size=8,
).map(lambda rows: [(30, 0.25, "Oslo", "yes"), *rows])


@st.composite
def saved(draw):
    """Give rows, the place of the target, a file's text for them, and whether it has a header."""
    rows = draw(ROWS)
    order = draw(st.permutations(range(4)))
    separator = draw(st.sampled_from(",;\t| "))
    has_header = draw(st.booleans())
    missing = draw(st.sampled_from(["?", "NA", ""][: 2 + (separator != " ")]))
    decimal = draw(st.sampled_from(".,")) if separator in ";\t" else "."

    def cell(value):
        return missing if value is None else repr(value).replace(".", decimal) if isinstance(value, float) else value

    text = io.StringIO()
    text.write(draw(st.sampled_from(["", "\ufeff"])))
    if has_header:
        text.write(draw(st.sampled_from(["", "Survey\n", "Pay in 2024\n\n"])))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    gap = draw(st.sampled_from(["", "\n", " \n"]))
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    for row in [NAMES] * has_header + rows:
        writer.writerow([cell(row[place]) for place in order])
        text.write(gap)
    content = text.getvalue().replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    return [[row[place] for place in order] for row in rows], order.index(3), content, has_header


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("variants") / "table.csv"


@settings(max_examples=150)
@given(saved(), st.sampled_from([20, 10**6]))
def test_however_a_table_is_saved_it_reads_the_same(path, case, block_size):
    rows, target, content, has_header = case
    path.write_bytes(content.encode())
    with mock.patch.object(delimited, "BLOCK_CHARACTERS", block_size):
        table = read_training_table(path, "label" if has_header else target, ReadOptions(header=has_header))
    table.X.insert(target, "target", table.y)
    assert [[None if pd.isna(cell) else cell for cell in row] for row in table.X.astype(object).to_numpy()] == rows


SCRAPS = st.sampled_from(["", *'",;\t \n#:-.e\0', "\ufeff", "1:1", "NA", "inf", "2024-01-05", "9" * 30, "label"])


def assert_is_a_refusal(error, path):
    """The reader puts the file's name on every ValueError, a crash too. Only one that we raised is a refusal."""
    assert str(error).startswith(str(path))
    while str(error).startswith(str(path)) and error.__context__:
        error = error.__context__
    origin = traceback.extract_tb(error.__traceback__)[-1]
    assert (type(error), origin.line.split()[0]) == (ValueError, "raise")
    assert "/torch_boost/" in origin.filename


@settings(max_examples=150)
@given(saved(), st.lists(st.tuples(st.integers(0, 120), st.integers(0, 60), SCRAPS), min_size=1, max_size=3))
@example((None, 1, "age,label\n30,yes\n40,no\n", True), [(20, 2, "")])  # a label is lost
def test_a_damaged_file_is_read_or_refused_by_name(path, case, edits):
    _, target, content, has_header = case
    for start, length, scrap in edits:
        content = content[:start] + scrap + content[start + length :]
    path.write_bytes(content.encode())
    try:
        with warnings.catch_warnings(action="ignore"):
            table = read_training_table(path, "label" if has_header else target, ReadOptions(header=has_header))
    except ValueError as error:
        assert_is_a_refusal(error, path)
    else:
        assert 0 < len(table.X) == len(table.y) <= len(content.splitlines()) - has_header
        assert table.y.notna().all()
        assert table.y.name not in table.X
        assert "table.csv" in table.describe()
