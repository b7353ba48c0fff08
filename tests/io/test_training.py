"""Which column has which role, and which rows are not data."""

import numpy as np
import pandas as pd
import pytest

from torch_boost.data import limits
from torch_boost.io import Kind, ReadOptions, read_training_table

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
        ([*range(10)] * 9, False),
        ([100, 200, 404] * 2, False),
        ([*range(1, 12), *range(13, 27)] * 9, False),
        (np.repeat(range(26), np.random.default_rng(0).integers(2, 90, 26)), False),
        (np.random.default_rng(0).normal(30, 12, 1500).round().clip(0, 55).astype(int), True),
        (np.random.default_rng(0).poisson(5, 2000), True),
        ([*range(5, 110, 5)] * 2, True),
        ([*range(26)], False),
        ([*range(18, 80)] * 2, True),
        ([120, 95, 310, 77], True),
        ([0.5, 1] * 9, True),
    ],
)
def test_the_cells_say_whether_the_target_holds_classes(read, labels, regression):
    assert read(with_target(labels)).regression is regression


@pytest.mark.parametrize(
    "labels",
    [[*range(56)] * 9, [*range(5, 105, 5)] * 2, np.repeat(range(15), np.arange(15, 0, -1) ** 2)],
    ids=["many", "in steps", "falling"],
)
def test_whole_numbers_that_could_be_either_need_the_task(read, labels):
    with pytest.raises(ValueError, match="--task regression or --task classification"):
        read(with_target(labels)).describe()
    assert [read(with_target(labels), regression=task).regression for task in (False, True)] == [False, True]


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


def sales():
    rng = np.random.default_rng(0)
    numbers = {"units": rng.integers(1, 50, 40), "change": rng.normal(size=40), "y": rng.uniform(10, 99, 40)}
    return pd.DataFrame({"shop": rng.choice(["a", "b"], 40), **numbers})


def summary(statistic, label=None, columns=("units", "change", "y")):
    return pd.DataFrame([{"shop": label, **sales()[list(columns)].agg(statistic)}])


def as_csv(*frames):
    return pd.concat(frames).round(2).to_csv(index=False, float_format="%.10g")


@pytest.mark.parametrize(
    "frames",
    [
        [sales(), summary("sum")],
        [sales(), summary("sum", "All shops", ["y"])],
        [sales(), summary("mean")],
        [sales(), summary("sum", "Grand Total"), summary("mean", "Average")],
        [summary("sum", "TOTAL"), sales()],
    ],
    ids=["sums", "one sum", "means", "both", "on top"],
)
@pytest.mark.parametrize("ignore", [[], ["shop"]])
def test_totals_give_the_table_without_them(read, frames, ignore):
    clean = read(as_csv(sales()), ignore=ignore)
    with pytest.warns(UserWarning, match="Left out as totals"):
        table = read(as_csv(*frames), ignore=ignore)
    assert table.X.to_dict("list") == clean.X.to_dict("list")
    assert table.X.dtypes.equals(clean.X.dtypes)
    assert table.file.read({"shop": Kind.TEXT})["shop"].tolist() == sales()["shop"].tolist()
    with pytest.warns(UserWarning, match="Left out as totals"):
        assert clean.columns().read_labelled(table.file.path).y.tolist() == clean.y.tolist()


def test_a_label_that_does_not_add_up_is_refused_unless_it_is_a_category(read):
    text = as_csv(sales(), summary("max", "Total"))
    with pytest.raises(ValueError, match="--categorical shop"):
        read(text)
    with pytest.raises(ValueError, match="move it up"):
        read(text, ignore=["shop"])
    assert len(read(text, categorical=["shop"]).y) == 41
    assert len(read(as_csv(sales().assign(shop=["Good", "Average"] * 20))).y) == 40
    with pytest.raises(ValueError, match="line 42, and other rows below"):
        read(as_csv(sales(), summary("sum"), summary("max")))


@pytest.mark.filterwarnings("error")
def test_small_counts_and_signs_do_not_look_like_totals_by_chance(read):
    rng = np.random.default_rng(0)
    for n_rows in range(4, 44):
        frame = pd.DataFrame({"a": rng.poisson(0.4, n_rows), "b": rng.integers(1, 4, n_rows)})
        assert len(read(as_csv(frame.assign(y=rng.choice([-1, 1], n_rows)))).y) == n_rows


SHUFFLED = np.random.default_rng(0).permutation(80)[:40]


@pytest.mark.parametrize(
    ("name", "cells", "is_counter"),
    [
        ("id", range(1, 41), True),
        ("PassengerId", SHUFFLED, True),
        ("Row No.", range(40), True),
        ("index", SHUFFLED, True),
        ("#", range(40), True),
        ("Unnamed: 0", [*range(10)] * 4, True),
        ("id", [*range(20)] * 2, False),
        ("index", SHUFFLED * 100, False),
        ("index", SHUFFLED / 7, False),
        ("year", range(1980, 2020), False),
        ("time_id", range(40), False),
        ("paid", range(40), False),
    ],
)
def test_a_column_that_numbers_the_rows_is_left_out(read, recwarn, name, cells, is_counter):
    X = read(as_csv(sales().assign(**{name: cells}))).X
    assert (name not in X) == is_counter
    assert any(repr(name) in str(warning.message) for warning in recwarn) == is_counter


def test_a_first_column_that_counts_is_left_out_without_a_header(read):
    with pytest.warns(UserWarning, match="numbers the rows: '0'"):
        table = read(sales().to_csv(header=False), target=-1, options=ReadOptions(header=False))
    assert list(table.X) == ["1", "2", "3"]


@pytest.mark.filterwarnings("error")
def test_an_identifier_is_passed_on_as_text_whatever_it_later_holds(read, tmp_path):
    table = read("mail,x,y\n" + "".join(f"user{n},{n % 7},{n % 2}\n" for n in range(600)))
    assert table.X["mail"].nunique() == 600
    for text in ("mail,x,y\n1.5,3,0\nnew,4,1\n", "x,y\n3,0\n4,1\n"):
        (tmp_path / "later.csv").write_text(text)
        X = table.columns().read_labelled(tmp_path / "later.csv").X
        assert list(X) == ["mail", "x"]
        assert X["x"].tolist() == [3, 4]


def test_labels_that_are_amounts_are_found_again(read):
    table = read(with_target(['"$1,000"', "$5"] * 2))
    assert table.y.tolist() == table.columns().read_labelled(table.file.path).y.tolist() == [1000, 5] * 2


def test_the_training_file_settles_the_decimal_mark_of_a_later_file_with_its_separator(read, tmp_path):
    columns = read("x;y\n1.234,5;a\n7;b\n").columns()
    for text, expected in (("x;y\n1.234;a\n", 1234), ("x;y\n1.25;a\n", 1.25), ("x,y\n1.234,a\n", 1.234)):
        (tmp_path / "later.csv").write_text(text)
        assert columns.read_labelled(tmp_path / "later.csv").X["x"].tolist() == [expected]


def test_a_file_too_large_for_memory_is_refused_before_its_rows_are_read(read, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 1e7)
    with pytest.raises(MemoryError, match="needs about"):
        read("x,y\n" + "1,a\n" * 300 + "a bad row\n" + "1,a\n" * 1_000_000)


@pytest.mark.parametrize("label", ["Total 2023", "Total sales", "All", "Gesamtergebnis", "Everything"])
def test_one_sum_among_ratios_is_a_row_of_totals(read, label):
    last = summary("sum", label, ["y"]).assign(units=7, change=0.77)
    with pytest.warns(UserWarning, match="Left out as totals"):
        assert read(as_csv(sales(), last)).y.tolist() == sales()["y"].round(2).tolist()


@pytest.mark.parametrize("names", ["min max mean", "sum count", "median", "max"])
def test_named_statistics_are_left_out(read, names):
    with pytest.warns(UserWarning, match="Left out as totals"):
        assert len(read(as_csv(sales(), *(summary(name, name.title()) for name in names.split()))).y) == 40


@pytest.mark.parametrize("name", ["Max", "Count", "Total Recall", "All"])
def test_data_that_is_named_like_a_summary_stays(read, name):
    assert len(read(as_csv(sales(), sales()[:1].assign(shop=name))).y) == 41
    assert len(read("who,a,y\n" + "Al,0,1\nBo,1,0\n" * 10 + f"{name},1,1\n").y) == 21


def test_a_doubling_column_is_no_sum(read):
    assert len(read(as_csv(sales()[:14].assign(units=2 ** np.arange(14)))).y) == 14


def test_a_total_among_dates_can_be_predicted(read):
    days = pd.date_range("2023-01-01", periods=40).astype(str)
    with pytest.warns(UserWarning, match="Left out as totals"):
        table = read(as_csv(sales().assign(shop=days), summary("sum", "Total")))
    with pytest.warns(UserWarning, match="'Total' on line 42"):
        (block,) = table.columns().feature_blocks(table.file.path, keep=["shop"])
    assert block.X["shop"].isna().tolist() == [False] * 40 + [True]
    assert block.kept[0].iloc[-1] == "Total"


@pytest.mark.parametrize("levels", [["<1", "1", "2", "10", "20", ">20"], ["below21", "21", "26", "50", "50plus"]])
def test_recurring_bounds_keep_their_order_but_a_typo_is_refused(read, levels):
    text = "x,y\n" + "".join(f"{level},a\n{level},b\n" for level in reversed(levels))
    assert read(text).X["x"].cat.categories.tolist() == levels
    assert read(text + "never,a\nnever,b\n").X["x"].nunique() == len(levels) + 1
    with pytest.raises(ValueError, match="holds numbers, but"):
        read(text + "2o,a\n")


def test_true_and_false_match_in_any_case(read, tmp_path):
    columns = read("x,y\nTRUE,TRUE\nFALSE,FALSE\nmaybe,TRUE\n").columns()
    pd.DataFrame({"x": [False, True], "y": [True, False]}).to_parquet(tmp_path / "typed.parquet")
    rows = columns.read_labelled(tmp_path / "typed.parquet")
    assert (rows.X["x"].tolist(), rows.y.tolist()) == (["FALSE", "TRUE"], ["TRUE", "FALSE"])
