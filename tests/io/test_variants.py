"""Properties over generated files: however a table is saved it reads the same, and damage is never a crash."""

import csv
import io
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.io.frames import values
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


class SavedTable(NamedTuple):
    rows: list
    target: int  # the position of the labels
    content: str  # of the file
    has_header: bool

    def read(self, path):
        path.write_bytes(self.content.encode())
        target = "label" if self.has_header else self.target
        return read_training_table(path, target, ReadOptions(header=self.has_header))


@st.composite
def saved_tables(draw):
    order = draw(st.permutations(range(4)))
    rows = [[row[position] for position in order] for row in draw(ROWS)]
    separator = draw(st.sampled_from(",;\t| "))
    has_header = draw(st.booleans())
    missing = draw(st.sampled_from(["?", "NA"] if separator == " " else ["?", "NA", ""]))
    decimal = draw(st.sampled_from(".,")) if separator in ";\t" else "."

    def spell(value):
        if value is None:
            return missing
        if isinstance(value, float):
            return repr(value).replace(".", decimal)
        return value

    text = io.StringIO()
    text.write(draw(st.sampled_from(["", "\ufeff"])))
    lines = [[spell(value) for value in row] for row in rows]
    if has_header:
        text.write(draw(st.sampled_from(["", "Survey\n", "Pay in 2024\n\n"])))
        lines.insert(0, [NAMES[position] for position in order])

    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    gap = draw(st.sampled_from(["", "\n", " \n"]))
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    for cells in lines:
        writer.writerow(cells)
        text.write(gap)

    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return SavedTable(rows, order.index(NAMES.index("label")), text.getvalue().replace("\n", line_end), has_header)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("variants") / "table.csv"


@settings(max_examples=150)
@given(saved_tables(), st.sampled_from([20, 10**6]))
def test_however_a_table_is_saved_it_reads_the_same(path, saved, block_size):
    with mock.patch.object(delimited, "BLOCK_CHARACTERS", block_size):
        table = saved.read(path)

    table.X.insert(saved.target, "target", table.y)
    columns = values(table.X).values()
    assert [list(row) for row in zip(*columns, strict=True)] == saved.rows


SCRAPS = st.sampled_from(["", *'",;\t \n#:-.e\0', "\ufeff", "1:1", "NA", "inf", "2024-01-05", "9" * 30, "label"])


def assert_is_a_refusal(error, path):
    """The reader puts the file's name on every ValueError, a crash too. Only one that we raised is a refusal."""
    assert str(error).startswith(str(path))
    while str(error).startswith(str(path)) and error.__context__:
        error = error.__context__
    origin = traceback.extract_tb(error.__traceback__)[-1]
    assert type(error) is ValueError
    assert origin.line.split()[0] == "raise"
    assert "/torch_boost/" in origin.filename


@settings(max_examples=150)
@given(saved_tables(), st.lists(st.tuples(st.integers(0, 120), st.integers(0, 60), SCRAPS), min_size=1, max_size=3))
@example(SavedTable([], 1, "age,label\n30,yes\n40,no\n", has_header=True), [(20, 2, "")])  # a label is lost
def test_a_damaged_file_is_read_or_refused_by_name(path, saved, edits):
    content = saved.content
    for start, length, scrap in edits:
        content = content[:start] + scrap + content[start + length :]

    try:
        with warnings.catch_warnings(action="ignore"):
            table = saved._replace(content=content).read(path)
    except ValueError as error:
        assert_is_a_refusal(error, path)
    else:
        n_header_lines = 1 if saved.has_header else 0
        assert 0 < len(table.X) == len(table.y) <= len(content.splitlines()) - n_header_lines
        assert table.y.notna().all()
        assert table.y.name not in table.X
        assert "table.csv" in table.describe()
