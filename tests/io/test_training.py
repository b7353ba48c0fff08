"""Which column has which role, and which rows are not data."""

import pytest

from torch_boost.data import limits
from torch_boost.io import ReadOptions, read_training_table

WORDS = "city,y\n" + "Oslo,yes\nRome,no\n" * 10


@pytest.fixture
def read(tmp_path):
    def read_text(text, target="y", options=None, **arguments):
        (tmp_path / "table.csv").write_text(text)
        return read_training_table(tmp_path / "table.csv", target, options, **arguments)

    return read_text


def with_target(labels):
    return "x,y\n" + "".join(f"0,{label}\n" for label in labels)


@pytest.mark.parametrize(
    ("labels", "regression"),
    [
        (["a", "b", "c"], False),
        (["true", "false"], False),
        (["-1", "+1"], False),
        (["0.0", "1.0"], False),
        ([*range(5, 105, 5)] * 2, False),
        ([*range(5, 110, 5)] * 2, True),
        ([*range(26)], False),
        ([*range(18, 80)] * 2, True),
        ([120, 95, 310, 77], True),
        ([0.5, 1] * 9, True),
    ],
)
def test_the_cells_say_whether_the_target_holds_classes(read, labels, regression):
    assert read(with_target(labels)).regression is regression


def test_the_task_can_be_named_and_the_summary_says_so(read):
    grades = with_target([3, 4, 5] * 4)
    assert "--task regression" in read(grades).describe()
    assert read(grades, regression=True).regression
    table = read(with_target(["0.50", "1"] * 2), regression=False)
    read_again = table.columns().read_labelled(table.file.path)
    assert table.y.tolist() == read_again.y.tolist() == ["0.50", "1"] * 2


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (with_target(range(600)), {}, "looks like an ID.*--task regression"),
        ("id,y\n" + "".join(f"row{n},a\n" for n in range(600)), {}, "looks like an ID.*--ignore id"),
        (with_target([1.5, "inf"]), {}, "infinite on line 3"),
        (with_target(["2024-01-05"]), {"regression": True}, "Regression needs numbers"),
        (WORDS + WORDS, {}, "Line 22 repeats the header"),
        (WORDS.replace("\n", "\nname,flag\n", 1), {}, "Line 2 .*--units-row"),
        ("x,y\n,flag\n" + "1,yes\n2,no\n" * 10, {}, "Line 2 .*--units-row"),
        (WORDS, {"target": 1, "options": ReadOptions(header=False)}, "leave out --no-header"),
        ("My title\n1,2,a\n3,4,b\n", {"target": 2, "options": ReadOptions(header=False)}, "Line 1 .*--skip-rows"),
        ("1 1:1 2:1\n", {"target": 2}, "Leave out --target"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_table_that_would_mislead_is_refused(read, text, arguments, message):
    with pytest.raises(ValueError, match=message):
        read(text, **arguments)


def test_a_rare_first_row_is_kept_if_the_target_is_declared_categorical(read):
    assert len(read(WORDS.replace("\n", "\nBonn,maybe\n", 1), categorical=["y"]).X) == 21


def test_unlabelled_totals_are_pointed_out(read):
    with pytest.warns(UserWarning, match="Line 12 holds the sums"):
        read("x,y\n" + "1,2.5\n" * 10 + "10,25\n")


def test_a_file_too_large_for_memory_is_refused_before_its_rows_are_read(read, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 1e7)
    with pytest.raises(MemoryError, match="needs about"):
        read("x,y\n" + "1,a\n" * 300 + "a bad row\n" + "1,a\n" * 1_000_000)
