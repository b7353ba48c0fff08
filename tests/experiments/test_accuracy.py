"""The part `accuracy`. The fits are real and the times are made up."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from experiments.benchmarks import command, measuring
from experiments.benchmarks.accuracy import against_defaults, part
from experiments.benchmarks.accuracy.models import MODELS, Model
from experiments.benchmarks.accuracy.results import Result, Results
from experiments.benchmarks.accuracy.selection import Selection
from experiments.benchmarks.accuracy.tables import TABLES, files_of, load_task
from experiments.benchmarks.size import Size


class Median(DummyRegressor):
    def predict_interval(self, X, coverage):
        return np.tile([-np.inf, coverage], (len(X), 1))


@pytest.fixture
def data(tmp_path):
    """A folder with one table, of uniform targets and a category that has missing values."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(4000), "kind": rng.choice(["a", "b", None], 4000)})
    (tmp_path / "suite").mkdir()
    frame.assign(y=frame["x"]).to_csv(tmp_path / "suite" / "abalone.csv.gz", index=False)
    return tmp_path


def test_the_summary_has_geometric_means_wins_and_the_worst_table():
    results = Results(
        [
            Result("a", "CatBoost", loss=2, seconds=10),
            Result("a", "Auto", loss=1, seconds=1),
            Result("b", "CatBoost", loss=100, seconds=5),
            Result("b", "Auto", loss=128, seconds=2),
        ]
    )
    assert results.summary().splitlines()[2:] == ["| Auto | 0.800 | 0.200 | 1 of 2 | 1.280 (b) |"]
    assert results.coverage() is None


def test_the_command_shows_rows_as_they_come_and_writes_the_figures(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "_compile_kernels", lambda: None)
    monkeypatch.setitem(MODELS, "lightgbm", Model("LightGBM", "sklearn", lambda task: LinearRegression()))
    monkeypatch.setitem(MODELS, "catboost", Model("CatBoost", "not_installed", lambda task: BaseEstimator()))
    options = (
        f"--only accuracy --tables diabetes --models gradient catboost lightgbm --threads {torch.get_num_threads()}"
    )
    command.main([*options.split(), "--figures", str(tmp_path)])

    out, err = capsys.readouterr()
    assert "Not installed: CatBoost." in out
    assert "Loss over LightGBM's" in out
    assert err.count("\n") == 3
    assert err in out

    task = load_task("diabetes", None)
    residuals = LinearRegression().fit(task.X_train, task.y_train).predict(task.X_test) - task.y_test
    losses = pd.read_csv(tmp_path / "accuracy.csv", index_col="model")["loss"]
    assert losses["LightGBM"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert losses["Gradient boosting"] < task.y_test.std()
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.png")] == [b"\x89PNG"] * 2


def test_coverage_is_measured_only_on_many_test_rows(data, monkeypatch):
    monkeypatch.setitem(MODELS, "auto", Model("Auto", "sklearn", lambda task: Median(strategy="median")))
    *_, coverage = against_defaults(Size(), Selection(["abalone", "diabetes"], ["auto"], data))
    expected = np.mean(load_task("abalone", data).y_test <= 0.9)
    assert coverage.splitlines()[2:] == [f"| abalone | {100 * expected:.2f} |"]


def test_a_fit_that_compiles_a_kernel_is_timed_again(monkeypatch):
    from numba.core.compiler_lock import global_compiler_lock

    times = [100.0, 1.0, 2.0]

    def made_up_seconds(work):
        if len(times) == 3:
            with global_compiler_lock:
                pass
        work()
        return times.pop(0)

    monkeypatch.setattr(measuring, "seconds", made_up_seconds)
    model = Model("Linear", "sklearn", lambda task: LinearRegression())
    task = load_task("diabetes", None)
    assert [part._measure(model, "diabetes", task).seconds for _ in range(2)] == [1.0, 2.0]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_a_table_with_missing_categories(name, data):
    model = MODELS[name]
    pytest.importorskip(model.library)
    task = model.prepare(load_task("abalone", data, max_rows=200))
    assert task.loss(model.make(task).fit(task.X_train, task.y_train)) < task.y_test.std() / 2


@pytest.mark.parametrize("options", ["--tables adult", "--data ."])
def test_missing_files_are_named_before_any_fit(options, capsys):
    with pytest.raises(SystemExit):
        command.main(options.split())
    assert "adult_train.csv.gz" in capsys.readouterr().err


def test_the_public_folder_has_every_table(shared_data):
    assert [file for name in TABLES for file in files_of(name) if not (shared_data / file).is_file()] == []
