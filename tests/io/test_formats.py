""".npy and Parquet files."""

import mmap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.io.frames import values
from torch_boost.io import ReadOptions, TableFile, formats, read_training_table


@pytest.fixture(autouse=True)
def small_blocks_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "BLOCK_CELLS", 30)


def read_features(columns, path):
    return pd.concat(block.X for block in columns.feature_blocks(path)).to_numpy().tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "f2", "u1", "i8", "U3"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("target", [0, 2, -1])
def test_an_array_gives_its_columns(rows, dtype, order, target):
    np.save("rows.npy", rows.astype(dtype, order))
    table = read_training_table("rows.npy", target)
    assert table.y.tolist() == rows[:, target].tolist()

    features = np.delete(rows, target, 1).tolist()
    assert table.X.to_numpy().tolist() == features
    assert read_features(table.columns(), "rows.npy") == features


@pytest.mark.skipif(pd.__version__ < "3", reason="earlier versions copy a frame when columns are chosen")
@pytest.mark.parametrize("target", [0, -1])
def test_the_features_of_an_array_are_never_copied(rows, target):
    np.save("rows.npy", rows.astype("f4"))
    memory = read_training_table("rows.npy", target).X.to_numpy()
    while isinstance(memory, np.ndarray):
        memory = memory.base
    assert isinstance(memory, mmap.mmap)


def test_flags_apply_to_an_array():
    np.save("rows.npy", np.array([[1, -9, 7, 0], [2, 5, 8, 1.0]]))
    X = read_training_table("rows.npy", 3, ReadOptions(missing=("-9",)), categorical=["0"], ignore=["2"]).X
    assert X.fillna(0).to_dict("list") == {"0": ["1", "2"], "1": [0, 5]}


def test_records_name_their_columns():
    np.save("rows.npy", np.array([(1.5, "a", 0), (2.5, "b", 1)], [("x", "f4"), ("city", "U1"), ("y", "i2")]))
    assert read_training_table("rows.npy", "y").X.to_dict("list") == {"x": [1.5, 2.5], "city": ["a", "b"]}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3), "rows and columns"),
        (np.zeros((2, 2, 2)), "rows and columns"),
        (np.zeros((2, 2), complex), "real numbers"),
        (np.zeros((2, 2), object), "Python objects"),
        (np.zeros((0, 2)), "no rows"),
        (np.zeros((2, 0)), "rows and columns"),
        (np.array([[1, 0], [2, np.nan]]), "missing in 1 row.*row 2"),
    ],
)
def test_an_array_that_is_no_table_is_refused(array, message):
    np.save("rows.npy", array)
    with pytest.raises(ValueError, match=message):
        read_training_table("rows.npy", -1)


def test_an_array_cut_anywhere_is_refused(rows):
    np.save("rows.npy", rows)
    whole = Path("rows.npy").read_bytes()
    for length in (4, 7, 9, 60, 128, len(whole) - 1):
        Path("rows.npy").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            read_training_table("rows.npy", -1)


def test_parquet_keeps_its_types():
    stored = {
        "id": [2**60 + 1, 5],
        "size": [0.1, None],
        "code": pd.Categorical(["01", "2"]),
        "city": ["Paris", None],
        "day": pd.to_datetime(["2024-01-05", "2024-02-01"]),
    }
    pd.DataFrame(stored, index=["a", "b"]).to_parquet("table.parquet")
    assert values(TableFile("table.parquet").read()) == {name: list(cells) for name, cells in stored.items()}


@pytest.mark.parametrize("index", [["ticket"], ["ticket", "day"]])
def test_a_pandas_index_is_no_feature_but_can_be_kept(index):
    frame = pd.DataFrame({"ticket": [7, 3, 5], "day": list("abc"), "x": [0.5, 1, 2], "y": [0, 1, 0]})
    frame[[*index, "x", "y"]].set_index(index).to_parquet("table.parquet")
    with pytest.warns(UserWarning, match="the index: 'ticket'"):
        table = read_training_table("table.parquet", "y")
    assert list(table.X) == ["x"]
    block = next(table.columns().feature_blocks("table.parquet", keep=["ticket"]))
    assert block.kept[0].tolist() == ["7", "3", "5"]


def test_an_ordered_category_keeps_its_order_and_its_unused_levels():
    grades = pd.CategoricalDtype(["tiny", "small", "large", "huge"], ordered=True)
    frame = pd.DataFrame({"size": pd.Series(["large", "tiny", None, "small"] * 10, dtype=grades), "y": 0})
    frame.to_parquet("table.parquet", row_group_size=7)
    table = read_training_table("table.parquet", "y")
    assert table.X["size"].dtype.ordered
    assert table.X["size"].cat.codes.tolist() == frame["size"].cat.codes.tolist()
    assert table.columns().features["size"].tolist() == grades.categories.tolist()


def test_unusable_parquet_is_refused_with_the_cause():
    path = Path("table.parquet")
    pd.DataFrame({"tags": [[1], [2, 3]]}).to_parquet(path)
    with pytest.raises(ValueError, match="--ignore tags"):
        TableFile(path).read()

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cut short"):
        TableFile(path)
