"""A table that comes in batches gives the model, and the predictions, of the same table in memory."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import torch_boost as tb
from torch_boost.data import loaders, streams, summaries
from torch_boost.data.rows import StreamRows
from torch_boost.data.streams import TableStream
from torch_boost.kernels import binning

pytestmark = pytest.mark.filterwarnings("ignore:Column 'email' is left out", "ignore:Column .* training did not see")
N_ROWS = 400


def mixed_table(seed=0):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, N_ROWS), "D")
    X = pd.DataFrame({
        "x": np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.normal(size=N_ROWS)).astype(np.float32),
        "rare": np.where(rng.random(N_ROWS) < 0.08, rng.integers(1, 30, N_ROWS), 0),
        "town": pd.Series(rng.choice([f"town {seed}", "a", "b", "c"], N_ROWS)).where(np.arange(N_ROWS) > 60),
        "size": pd.Categorical.from_codes(rng.integers(0, 3, N_ROWS), ["S", "M", "L", "XL"], ordered=True),
        "zip": rng.integers(0, 5, N_ROWS) * 11,
        "day": days,
        "written": days.strftime("%d/%m/%Y"),
        "email": [f"user{row}@example.org" for row in range(N_ROWS)],
        "exposure": rng.normal(size=N_ROWS) / 10,
    })  # fmt: skip
    signal = X["x"].fillna(1) + (X["town"] == "a") + (X["rare"] > 9) + (X["zip"] == 22) + days.year % 2
    y = signal.to_numpy(float) + rng.normal(size=N_ROWS) / 3
    return X, y, rng.choice([0, 0.5, 1, 3], N_ROWS)


def write_folder(folder, frame, cuts):
    folder.mkdir(exist_ok=True)
    for number, (first, last) in enumerate(pairwise([0, *cuts, len(frame)])):
        frame.iloc[first:last].to_parquet(folder / f"part-{number}.parquet", row_group_size=150)
    return folder


def dataset(frame, cuts):
    table = pa.Table.from_pandas(frame)
    return ds.dataset([table.slice(first, last - first) for first, last in pairwise([0, *sorted(cuts), len(frame)])])


def assert_same_model(actual, expected, X):
    np.testing.assert_array_equal(actual.loss_curve_, expected.loss_curve_)
    np.testing.assert_array_equal(actual.raw_predict(X), expected.raw_predict(X))
    assert actual.evals_result_ == expected.evals_result_
    for name, tensor in expected.module_.state_dict().items():
        if isinstance(tensor, torch.Tensor):
            torch.testing.assert_close(actual.module_.state_dict()[name], tensor, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def never_whole(monkeypatch):
    """Fail a test that reads a stream into memory, but for the rows that are held out."""
    host_values = StreamRows.host_values.func

    def only_chosen_rows(rows):
        assert len(rows) < N_ROWS / 2
        return host_values(rows)

    monkeypatch.setattr(StreamRows, "host_values", property(only_chosen_rows))
    monkeypatch.delattr(StreamRows, "given")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    cuts=st.lists(st.integers(0, N_ROWS), min_size=1, max_size=3),
    n_classes=st.sampled_from([0, 2, 3]),
    sample_rows=st.sampled_from([60, 2**18]),
    subsample=st.sampled_from([0.7, 1.0]),
    validation=st.sampled_from([None, "fraction", "eval_set"]),
    has_offset=st.booleans(),
)
def test_any_batches_give_the_model_of_the_table(cuts, n_classes, sample_rows, subsample, validation, has_offset):
    kind = tb.GradientBoostingClassifier if n_classes else tb.GradientBoostingRegressor
    expected = kind(
        max_bins=12,
        min_samples_leaf=3,
        subsample=subsample,
        validation_fraction=0.2 if validation == "fraction" else None,
        offset_column="exposure" if has_offset and n_classes < 3 else None,
        categorical_features=["zip"],
        warm_start=True,
        random_state=0,
    )
    actual = clone(expected)
    for step in range(2):  # the second is a warm start, on rows with another town unless some are held out
        X, y, weights = mixed_table(0 if validation == "fraction" else step)
        if n_classes:
            y = np.asarray(pd.qcut(y, n_classes, labels=list("pqr"[:n_classes])), object)
        stream = dataset(X.assign(y=y, w=weights), cuts)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(binning, "SAMPLE_ROWS", sample_rows)
            expected.set_params(n_estimators=3 + 2 * step)
            expected.fit(X, y, weights, eval_set=(X, y) if validation == "eval_set" else None)
            actual.set_params(n_estimators=3 + 2 * step)
            actual.fit(stream, "y", "w", eval_set=(stream, "y") if validation == "eval_set" else None)
        assert_same_model(actual, expected, X)
        assert (actual.identifier_features_, actual.date_features_, actual.ordered_features_) == ((7,), (5, 6), (3,))


def test_a_folder_is_fitted_predicted_and_scored_without_being_read_into_memory(tmp_path, never_whole):
    X, y, weights = mixed_table()
    groups = np.arange(N_ROWS) // 7
    folder = write_folder(tmp_path, X.assign(y=y, w=weights, g=groups), [50, 50, 330])
    expected = tb.GradientBoostingRegressor(
        n_estimators=2,
        subsample=0.8,
        validation_fraction=0.2,
        offset_column="exposure",
        warm_start=True,
        random_state=0,
    )
    actual = clone(expected)
    for n_estimators in (2, 4):
        expected.set_params(n_estimators=n_estimators).fit(X, y, weights, groups=groups)
        actual.set_params(n_estimators=n_estimators).fit(folder, "y", "w", groups="g")

    assert_same_model(pickle.loads(pickle.dumps(actual)), expected, X)
    assert actual.target_name_ == "y"
    np.testing.assert_array_equal(actual.predict(str(folder)), expected.predict(X))
    assert actual.score(folder, "y", "w") == expected.score(X, y, weights)
    assert tb.analysis.measure(actual, folder, "y") == tb.analysis.measure(expected, X, y)


def test_other_estimators_read_a_dataset_into_memory_and_predict_it_in_batches(tmp_path):
    X, y, _ = mixed_table()
    stream = ds.dataset(write_folder(tmp_path, X.assign(y=y > 1), [100, 200]))
    expected = tb.DecisionTreeClassifier(max_depth=4).fit(X, y > 1)
    actual = clone(expected).fit(stream, "y")
    np.testing.assert_array_equal(actual.predict_proba(stream), expected.predict_proba(X))
    assert actual.score(stream, "y") == expected.score(X, y > 1)


def test_partitions_filters_wider_types_and_several_targets(tmp_path):
    frame = pd.DataFrame(
        {"x": np.arange(60.0), "a": np.arange(60) % 7, "b": np.arange(60) % 3}, index=np.arange(60) ** 2
    )
    frame.loc[frame.index[30:], "x"] += 0.5
    for year, part in ((2023, frame[:30].astype(int)), (2024, frame[30:])):
        write_folder(tmp_path / f"year={year}", part, [])
    (tmp_path / "_SUCCESS").touch()
    X = frame[["x"]].assign(year=np.repeat([2023, 2024], 30))

    model = tb.GradientBoostingRegressor(n_estimators=2)
    assert_same_model(clone(model).fit(tmp_path, ["a", "b"]), model.fit(X, frame[["a", "b"]]), X)
    filtered = ds.dataset(tmp_path / "year=2024").filter(ds.field("x") > 40)
    assert_same_model(
        clone(model).fit(filtered, ["a", "b"]), model.fit(frame[["x"]][40:], frame[["a", "b"]][40:]), frame[["x"]]
    )


@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
def test_a_memory_map_is_converted_a_batch_at_a_time(tmp_path, monkeypatch, never_whole, dtype):
    monkeypatch.setattr(streams, "BATCH_CELLS", 1)
    X = (np.random.default_rng(0).normal(size=(2500, 3)) * 99).astype(dtype)
    np.save(tmp_path / "X.npy", X)
    model = tb.GradientBoostingClassifier(n_estimators=2)
    actual = clone(model).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), X[:, 0] > X[:, 1])
    assert_same_model(actual, model.fit(X, X[:, 0] > X[:, 1]), X)


class Recorded(IterableDataset):
    """Batches that can be read once, in memory that is filled again."""

    def __init__(self, batches):
        self.seen = []
        self._batches = iter(batches)

    def __iter__(self):
        buffer = torch.empty(100, 3)
        for X, y in self._batches:
            self.seen.append((X, y))
            yield buffer[: len(X)].copy_(X), y


def test_a_shuffling_one_shot_loader_gives_the_model_of_the_rows_it_gave(monkeypatch, never_whole, capsys):
    monkeypatch.setattr(streams, "BATCH_CELLS", 1)
    monkeypatch.setattr(loaders, "SPOOLED_BYTES", 100)
    X = torch.randn(2450, 3, generator=torch.Generator().manual_seed(0))
    rows = TensorDataset(X, X[:, 0] > X[:, 1])
    source = Recorded(DataLoader(rows, 100, shuffle=True))
    model = tb.GradientBoostingClassifier(n_estimators=3, subsample=0.5, random_state=0)

    actual = clone(model).set_params(verbose=True).fit(DataLoader(source, batch_size=None))
    assert "Binning: 100%" in capsys.readouterr().err
    assert_same_model(actual, model.fit(*map(torch.cat, zip(*source.seen, strict=True))), X)
    with pytest.raises(ValueError, match="used it up"):
        clone(model).fit(DataLoader(source, batch_size=None))

    for unshuffled in (DataLoader(rows, 500), DataLoader(X, 500), rows):
        np.testing.assert_array_equal(actual.raw_predict(unshuffled), actual.raw_predict(X.numpy()))
        # Torch's sigmoid rounds a batch's last few rows differently, since they fill no vector.
        np.testing.assert_allclose(actual.predict_proba(unshuffled), actual.predict_proba(X.numpy()), rtol=1e-15)
    assert actual.score(DataLoader(rows, 500, shuffle=True)) == actual.score(*rows.tensors)
    with pytest.raises(ValueError, match="shuffles"):
        actual.predict(DataLoader(rows, 500, shuffle=True))


def damage_pages(path):
    content = bytearray(path.read_bytes())
    content[4:60] = bytes(56)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
        (damage_pages, "damaged"),
        (lambda path: pq.write_table(pq.read_table(path).drop_columns("b"), path), "only one of them has 'b'"),
        (lambda path: pd.read_parquet(path).assign(c=1).to_parquet(path), "only one of them has 'c'"),
        (lambda path: pd.read_parquet(path).assign(b="text").to_parquet(path), "another type"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    folder = write_folder(tmp_path, pd.DataFrame({"a": np.arange(90.0), "b": 1.0, "y": 2.0}), [30, 60])
    spoil(folder / "part-1.parquet")
    with pytest.raises(ValueError, match=rf"part-1\.parquet.*{message}"):
        tb.GradientBoostingRegressor().fit(folder, "y")


class Frames(TableStream):
    def __init__(self, *columns):
        self.frames = [pd.DataFrame({"x": column}) for column in columns]
        super().__init__(sum(map(len, self.frames)), 1)

    def _read(self):
        return ((frame, f"batch {number}") for number, frame in enumerate(self.frames))


def fit_frames(*columns):
    stream = Frames(*columns)
    return tb.GradientBoostingRegressor(n_estimators=1, min_samples_leaf=1).fit(stream, np.arange(len(stream)))


@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_a_column_is_judged_by_all_its_batches():
    assert fit_frames([1, 2], pd.Categorical([2, 5])).categories_[0].tolist() == [1, 2, 5]
    assert fit_frames([np.nan, np.nan], ["b", "a"]).categories_[0].tolist() == ["a", "b"]
    patients = [f"p{number}" for number in range(60)]
    assert fit_frames(patients, patients).identifier_features_ == ()
    with pytest.raises(ValueError, match="'x' holds numbers in batch 0 and text in batch 2"):
        fit_frames([1, 2], [3], ["a"])
    with pytest.raises(ValueError, match="In batch 1: Column 'x' holds the integer 9007199254740993"):
        fit_frames([1, 2], [2**53 + 1])


@pytest.mark.filterwarnings("ignore:Column 'x' is left out", "ignore:No tree has a split")
def test_only_a_sample_of_very_many_texts_is_kept(monkeypatch):
    monkeypatch.setattr(summaries, "MAX_LISTED_VALUES", 60)
    texts = [f"order {number}" for number in range(500)]
    assert summaries.condensed(pd.Series(texts * 3)).value_counts().tolist() == [2] * 60
    assert fit_frames(texts[:200], texts[200:]).identifier_features_ == (0,)


def test_mistakes_in_naming_a_dataset(tmp_path):
    model = tb.GradientBoostingRegressor(n_estimators=1)
    with pytest.raises(ValueError, match="holds no files"):
        model.fit(tmp_path, "y")
    with pytest.raises(FileNotFoundError, match="absent"):
        model.fit(tmp_path / "absent", "y")

    frame = pd.DataFrame({"a": np.arange(40), "b": 1, "y": np.arange(40)})
    with pytest.raises(ValueError, match="y names the column 'label'"):
        model.fit(dataset(frame, []), "label")
    with pytest.raises(ValueError, match="now missing:\n- b"):
        model.fit(dataset(frame, []), "y").predict(dataset(frame[["a"]], []))


def test_a_stream_that_changes_between_passes_is_refused():
    stream = Frames([1, 2], [3])
    stream.frames.pop()
    with pytest.raises(ValueError, match="had 3 rows, but has changed"):
        tb.GradientBoostingRegressor().fit(stream, [1, 2, 3])


def small_frame():
    return pd.DataFrame({"x": np.arange(40.0), "town": ["a", "b"] * 20, "y": np.arange(40) % 2 + np.arange(40) / 9})


@pytest.mark.parametrize("odd_name", ["a.parquet", "c.parquet"])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.iloc[[7, 1, 3]],
        lambda frame: frame.rename_axis("id").iloc[[7, 1, 3]],
        lambda frame: frame.astype({"town": "category"}),
        lambda frame: frame.assign(town=np.nan),
    ],
    ids=["index", "named index", "categories", "empty"],
)
def test_files_that_pandas_wrote_differently_give_the_table_that_it_would_join(tmp_path, odd_name, change):
    frames = {"b.parquet": small_frame(), odd_name: change(small_frame())}
    for name, frame in frames.items():
        frame.to_parquet(tmp_path / name)
    joined = pd.concat([frames[name] for name in sorted(frames)], ignore_index=True)
    X = joined[["x", "town"]]
    model = tb.GradientBoostingRegressor(n_estimators=2, random_state=0)
    actual = clone(model).fit(tmp_path, "y")
    assert list(actual.feature_names_in_) == ["x", "town"]
    np.testing.assert_array_equal(actual.predict(tmp_path), model.fit(X, joined["y"]).predict(X))


def test_a_subfolders_column_may_be_in_its_files_too_and_a_single_file_gets_none(tmp_path):
    for year in (2023, 2024):
        folder = tmp_path / "run=1" / f"year={year}"
        folder.mkdir(parents=True)
        small_frame().assign(year=year).to_parquet(folder / "part.parquet")
    model = tb.GradientBoostingRegressor(n_estimators=1)
    for path in (tmp_path / "run=1", folder / "part.parquet"):
        assert list(model.fit(path, "y").feature_names_in_) == ["x", "town", "year"]


def test_predicting_a_stream_shows_its_progress_if_verbose(tmp_path, capsys):
    frame = small_frame()
    frame.to_parquet(tmp_path / "part.parquet")
    model = tb.GradientBoostingRegressor(n_estimators=1).fit(tmp_path, "y")
    model.predict(tmp_path)
    model.set_params(verbose=True).predict(frame[["x", "town"]])
    assert not capsys.readouterr().err
    model.predict(tmp_path)
    assert "Predicting: 100%" in capsys.readouterr().err


def test_a_file_that_repeats_a_columns_name_is_refused(tmp_path):
    pq.write_table(pa.table([[1, 2], [1, 3], [0, 1]], names=["x", "x", "y"]), tmp_path / "part.parquet")
    with pytest.raises(ValueError, match=r"part\.parquet' has 2 columns named 'x'"):
        tb.GradientBoostingRegressor().fit(tmp_path, "y")
