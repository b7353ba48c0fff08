import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

from torch_boost.data.synthetic import make_table
from torch_boost.io import ReadOptions, read_training_table
from torch_boost.lightning import TableData
from torch_boost.lightning.parts import Rank
from torch_boost.lightning.split import HoldOut, Task
from torch_boost.lightning.tables import GENERATED, generated


def parts(train, **settings):
    data = TableData(train, **settings)
    data.setup()
    return data.parts


def test_the_seed_chooses_the_held_out_rows():
    def held_out(seed):
        return parts("iris", test=0.2, seed=seed)["test"].X.index.tolist()

    assert held_out(1) == held_out(1) != held_out(2)


@pytest.mark.parametrize("kind", [torch.tensor, sparse.coo_array, pd.DataFrame, np.ndarray.tolist, "dataset", "loader"])
def test_rows_in_memory_stay_beside_their_labels(kind):
    X = np.arange(40.0).reshape(20, 2)
    y = list(range(20))
    dataset = TensorDataset(torch.tensor(X), torch.tensor(y))
    given = {"dataset": dataset, "loader": DataLoader(dataset, 7)}.get(kind) or (kind(X), y)
    found = parts(given, validation=0.25)["validation"]
    values = found.X.toarray() if sparse.issparse(found.X) else np.asarray(found.X)
    assert (values[:, 0] / 2).tolist() == found.y.tolist()
    assert len(values) == 5


def test_a_table_on_one_rank_is_not_copied():
    X = torch.zeros(5, 2)
    assert parts((X, [0] * 5))["train"].X is X


def test_a_small_synthetic_table_is_the_benchmarks():
    np.testing.assert_array_equal(parts("synthetic", n_rows=90, seed=4)["train"].X, make_table(90, seed=4)[0])


@pytest.mark.parametrize("name", GENERATED)
def test_a_rank_generates_only_the_blocks_that_it_keeps(name, monkeypatch):
    made = []
    recipe = GENERATED[name]

    def make(n_rows, n_features, seed):
        made.append(seed)
        return recipe.make(n_rows, n_features, seed)

    monkeypatch.setattr("torch_boost.lightning.tables.BLOCK_ROWS", 16)
    monkeypatch.setitem(GENERATED, name, recipe._replace(make=make))
    draw = HoldOut({"validation": 0.2}, 0, shuffle=True, stratify=None, task=Task())
    ranks = [generated(name, 97, None, 0, draw, Rank(number, 3)) for number in range(3)]  # the last block is one row
    assert [seed >> 32 for seed in made] == [0, 1, 2, 3, 4, 5, 6]
    for part, whole in parts(name, n_rows=97, validation=0.2).items():
        np.testing.assert_array_equal(np.concatenate([shard[part].X for shard in ranks]), whole.X)
        np.testing.assert_array_equal(np.concatenate([shard[part].y for shard in ranks]), whole.y)
        assert len(np.unique(whole.X, axis=0)) == len(whole.X)


def test_a_files_columns_get_their_roles(tmp_path):
    lines = [f"{n};{n},5;0{n % 3};g{n // 4};{n + 1};{'ab'[n % 2]}" for n in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(["id;x;zip;site;w;label", *lines, "20;-;01;g5;21;a"]))
    (tmp_path / "b.csv").write_text("label;zip;x\nb;02;7,5\n")
    roles = {"target": "label", "weight": "w", "groups": "site", "ignore": "id", "categorical": ["zip"]}
    options = ReadOptions(missing=("-",))
    found = parts(tmp_path / "a.csv", validation=0.3, test=tmp_path / "b.csv", read_options=options, **roles)
    train = found["train"]
    assert [*train.X] == ["x", "zip"]
    assert (train.weights - train.X["x"]).dropna().eq(0.5).all()
    assert not set(train.groups) & set(found["validation"].groups)
    assert (found["test"].X.to_numpy().tolist(), found["test"].y.tolist()) == ([[7.5, "02"]], ["b"])


def test_several_files_make_one_table(tmp_path):
    paths = [tmp_path / f"{n}.csv" for n in range(3)]
    for n, path in enumerate(paths):
        pd.DataFrame({"x": range(8 * n, 8 * n + 8), "zone": f"z{n}", "label": f"c{n}"}).to_csv(path, index=False)
    data = TableData(paths, target="label", test=paths[2])
    data.setup()
    assert data.parts["train"].X["x"].tolist() == list(range(24))
    assert data.parts["test"].X["zone"].eq("z2").all()  # a category that only a later file has is known
    with pytest.raises(ValueError, match="3 files cannot be dealt to 4 ranks"):
        data._load_files(Rank(0, 4), Task(), None)
    paths[1].write_text("x,label\n1,a\n2,b\n")
    with pytest.raises(ValueError, match="only one has 'zone'"):
        parts(paths, target="label")


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        ("whine", {}, "no file 'whine'.*'wine'"),
        (np.zeros((3, 2)), {}, r"train must be .*\(X, y\)"),
        (([[0], [1]], [0]), {}, r"2 rows, but its labels have the shape \(1,\)"),
        ("wine", {"validation": 20}, "validation must be a fraction between 0 and 1"),
        ("wine", {"validation": 0.6, "test": 0.4}, "leaves no rows to train on"),
        (([[0], [1]], ["a", "b"]), {"validation": 0.5}, "cannot hold out any of the 2 rows"),
        ("wine", {"validation_shuffle": False}, "validation or test must be a fraction"),
        ("wine", {"validation": 0.2, "validation_shuffle": "no"}, "must be True or False"),
        ("wine", {"validation": 0.2, "validation_shuffle": False, "stratify": True}, "Leave out stratify"),
        ("a.csv", {"groups": ["site", "ward"]}, "must name one of the file's columns"),
        ("wine", {"test": "a.csv"}, "needs train to be a file"),
        ("wine", {"n_rows": 5}, "n_rows applies only when train is a generated table"),
        ("wine", {"target": 0}, "target applies only when train is a file"),
        ("wine", {"seed": -1}, "seed must be"),
        ("friedman", {"n_features": 4}, "at least 5"),
        ("spheres", {"n_rows": 2**31}, "the limit is"),
        ("spheres", {"n_rows": 2**30, "n_features": 10**5}, "GB of memory"),
    ],
)
def test_mistakes_are_named(train, settings, message):
    with pytest.raises((ValueError, TypeError, OSError, MemoryError), match=message):
        parts(train, **settings)


@pytest.mark.parametrize(("odd", "name"), [("x,label\nu,1\nv,2\n", "x"), ("x,label\n1,a\n2,b\n", "label")])
def test_files_must_agree_on_each_columns_kind(odd, name, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, text in zip(paths, ("x,label\n1,1\n2,2\n", odd), strict=True):
        path.write_text(text)
    with pytest.raises(ValueError, match=rf"'{name}' holds numbers in .*a\.csv', but text in .*b\.csv"):
        parts(paths, target="label")
    train = parts(paths, target="label", categorical=name)["train"]
    assert {type(cell) for cell in train.X.assign(label=train.y)[name]} == {str}


def test_advice_on_a_file_names_the_callers_own_arguments(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x,label\n1,a\n2,b\nunknwn,a\n")
    with pytest.raises(ValueError, match=r"pass read_options.missing=\['unknwn'\]\..* pass categorical=\['x'\]\.$"):
        parts(path, target="label")
    with pytest.raises(ValueError, match=r"pass missing=\['unknwn'\]\."):
        read_training_table(path, "label")
    assert parts(path, target="label", read_options=ReadOptions(missing=["unknwn"]))["train"].X["x"].count() == 2
    path.write_text("x,label\n" + "".join(f"{n}k,{n % 2}\n" for n in range(20)))
    with pytest.warns(UserWarning, match=r"pass categorical=\['x'\]\.$"):
        parts(path, target="label")


def test_a_validation_file_brings_its_weights_or_says_that_it_has_none(tmp_path):
    table = pd.DataFrame({"x": [0.5, 1.5, 4.5, 2.5], "w": [1.0, 0.0, 2.5, 7.0], "label": list("abab")})
    table.to_csv(tmp_path / "a.csv", index=False)
    table[::-1].to_csv(tmp_path / "b.csv", index=False)
    arguments = {"target": "label", "weight": "w", "validation": tmp_path / "b.csv"}
    assert parts(tmp_path / "a.csv", **arguments)["validation"].weights.tolist() == [7.0, 2.5, 0.0, 1.0]

    table.assign(w=[1, -1, 1, 1]).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(ValueError, match=r"b\.csv: The weight 'w' is missing, negative or infinite on line 3"):
        parts(tmp_path / "a.csv", **arguments)
    table.drop(columns="w").to_csv(tmp_path / "b.csv", index=False)
    with pytest.warns(UserWarning, match="lacks the weight 'w'"):
        assert parts(tmp_path / "a.csv", **arguments)["validation"].weights is None
