"""The first sheet of a workbook gives the table that its CSV would."""

from datetime import datetime, timedelta

import openpyxl
import pandas as pd
import pytest

from tests.io.frames import values
from torch_boost.io import Kind, ReadOptions, TableFile, read_training_table

HEADER = ["count", "pay", "code", "day", "member", 2024, "label"]
ROWS = [
    [3, 1.234, "a1", datetime(2024, 2, 1), True, 5, "yes"],
    [4, 1 / 4, "007", datetime(2024, 1, 2, 12, 30), False, 6, "no"],
    [5, None, "b\nc", None, None, 7, "yes"],
    [6, 2, "d", datetime(2024, 3, 4), True, 8, "no"],
]
EXPECTED = {str(name): list(cells) for name, *cells in zip(HEADER, *ROWS, strict=True)}


@pytest.fixture
def saved(tmp_path):
    def save(rows):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.create_sheet().append(["other", "sheet"])
        workbook.save(tmp_path / "table")
        return tmp_path / "table"

    return save


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [["Pay in 2024"], [], HEADER, *ROWS[:2], [], *ROWS[2:]],
        [[], *([None, *row] for row in [HEADER, *ROWS])],
        [HEADER, *ROWS, [], [18, 3.484, None, "Total", None, 26]],
    ],
    ids=["plain", "title and gaps", "from B2", "totals"],
)
@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(thousands=".")], ids=["", "flags for a CSV"])
def test_cells_keep_their_types(saved, rows, options):
    frame = TableFile(saved(rows), options, ["label"]).read()
    assert values(frame) == EXPECTED
    assert "".join(dtype.kind for dtype in frame.dtypes) == "ifOMfiO"


def test_text_among_numbers_is_read_as_in_a_csv(saved):
    path = saved([["x", "y"], [1.234, 0], ["NA", 1], ["$1,200.50", 0], ["#DIV/0!", 1]])
    assert values(read_training_table(path, "y").X) == {"x": [1.234, None, 1200.5, None]}
    with pytest.raises(ValueError, match="sheet row 5 has 'unknwn'"):
        read_training_table(saved([[], ["x", "y"], [1, 0], [2, 1], ["unknwn", 0]]), "y")


def test_options_apply_to_a_sheet(saved):
    path = saved([["title"], [timedelta(hours=36), -9], [timedelta(hours=6), 2]])
    options = ReadOptions(header=False, skip_rows=1, missing=("-9",))
    assert values(TableFile(path, options).read()) == {"0": [1.5, 0.25], "1": [None, 2]}


def test_a_kept_day_has_no_time(saved):
    file = TableFile(saved([["day", "x"], [datetime(2024, 2, 1), 1]]))
    block = next(file.read_blocks({"day": Kind.DATE}, written=["day"]))
    assert block.frame["day"].tolist() == [pd.Timestamp(2024, 2, 1)]
    assert block.written[0].tolist() == ["2024-02-01"]


@pytest.mark.parametrize("rows", [[], [["notes"], ["see the next sheet"]]])
def test_a_table_on_a_later_sheet_is_explained(saved, rows):
    with pytest.raises(ValueError, match="first sheet"):
        read_training_table(saved(rows), "other")
