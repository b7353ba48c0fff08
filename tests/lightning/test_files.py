"""Several training files count as one table, and positions do not shift."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from torch_boost.lightning import TableData
from torch_boost.lightning.data_checks import check_new_run

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def loaded(train, **settings):
    data = TableData(train, target="y", **settings)
    data.setup()
    return data


@pytest.fixture
def table():
    rows = np.arange(200)
    days = pd.date_range("2023-01-01", periods=200).strftime("%d/%m/%Y")
    columns = {"id": rows, "shop_id": rows % 20, "day": days, "email": [f"u{row}@x.org" for row in rows]}
    frame = pd.DataFrame(columns | {"y": np.random.default_rng(0).normal(size=200).round(2)})
    return frame.assign(note=np.where(rows < 30, "a", None), paid=frame["day"].where(rows > 150), blank=None)


@pytest.mark.parametrize("cuts", [range(20, 200, 20), [10, 181, 191], [1]])
def test_files_give_what_one_file_does(table, tmp_path, cuts):
    table.to_csv(tmp_path / "all.csv", index=False)
    table.drop(columns="email").to_csv(tmp_path / "test.csv", index=False)
    paths = []
    for start, stop in zip([0, *cuts], [*cuts, 200], strict=True):
        paths.append(tmp_path / f"{start}.csv")
        table[start:stop].to_csv(paths[-1], index=False)

    whole = loaded(tmp_path / "all.csv").parts["train"].X.reset_index(drop=True)
    parts = loaded(paths, test=tmp_path / "test.csv").parts
    assert list(whole) == ["shop_id", "day", "email", "note", "paid"]
    joined = parts["train"].X.reset_index(drop=True)
    pd.testing.assert_frame_equal(joined.fillna({"note": ""}), whole.fillna({"note": ""}))
    assert parts["test"].n_rows == 200


def test_a_decimal_mark_passes_between_files(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1.234;1\n2.500;2\n")
    (tmp_path / "b.csv").write_text("x;y\n1,5;1\n2,25;2\n")
    assert loaded([tmp_path / "a.csv", tmp_path / "b.csv"]).parts["train"].X["x"].tolist() == [1234, 2500, 1.5, 2.25]


@pytest.mark.parametrize(
    ("name", "by_position", "by_name"),
    [
        ("offset_column", 1, "shop_id"),
        ("monotonic_cst", {1: 1}, {"shop_id": 1}),
        ("interaction_cst", [[1, 2]], [["shop_id", "day"]]),
        ("categorical_features", [1], ["shop_id"]),
    ],
)
def test_positions_are_refused_once_a_column_is_left_out(table, tmp_path, name, by_position, by_name):
    table.to_csv(tmp_path / "all.csv", index=False)
    data = loaded(tmp_path / "all.csv")
    check_new_run(data, tb.GradientBoostingRegressor(**{name: by_name}))
    with pytest.raises(ValueError, match=f"{name}=.*Give the column's name"):
        check_new_run(data, tb.GradientBoostingRegressor(**{name: by_position}))
