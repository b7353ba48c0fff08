"""Bagging, forests and single trees against scikit-learn and XGBoost."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, tree

import torch_boost as tb
from experiments.benchmarks.measuring import OURS, extra_peak_bytes, in_fresh_process, race_fits, race_predictions
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import generated
from experiments.markdown import percent, table
from torch_boost.data.synthetic import make_table

SKLEARN = "scikit-learn"
SMALL_ROWS = 100_000
LARGE_ROWS = 1_000_000
TEST_ROWS = 200_000
N_STUMPS = 64
N_TREES = 50
BOOTSTRAP_FRACTION = 0.632  # of the rows are in a bootstrap sample. XGBoost draws without replacement


def bagged_stumps(size: Size) -> Iterator[str]:
    for n_rows in (SMALL_ROWS, LARGE_ROWS):
        data = generated(size.rows(n_rows), size.rows(TEST_ROWS))
        models = _bags()
        times = race_fits(models, data.X, data.y, _fit_repeats(n_rows, size))

        rows = [
            (name, f"{times[name]:.3f}", f"{times[SKLEARN] / times[name]:.1f}", percent(data.accuracy(model)))
            for name, model in models.items()
        ]
        yield f"### {N_STUMPS} bagged stumps: {data.dimensions()}"
        yield table(("Model", "Fit, s", "Times scikit-learn", "Test accuracy, %"), rows)


def forest(size: Size) -> Iterator[str]:
    header = ("Model", "Fit, s (times scikit-learn)", "Predict, s (times)", "Extra peak MB", "Test accuracy, %")
    for n_rows in (SMALL_ROWS, LARGE_ROWS):
        data = generated(size.rows(n_rows), size.rows(TEST_ROWS))
        models = _forests()
        fit_times = race_fits(models, data.X, data.y, _fit_repeats(n_rows, size))
        predict_times = race_predictions(models, data.X_test, size.repeats)

        rows = []
        for name, model in models.items():
            fit = _time_and_speedup(name, fit_times)
            predict = _time_and_speedup(name, predict_times)
            megabytes = "-"
            if n_rows == SMALL_ROWS:
                megabytes = f"{in_fresh_process(_forest_peak_bytes, name, len(data.X)) / 1e6:.0f}"
            rows.append((name, fit, predict, megabytes, percent(data.accuracy(model))))
        yield f"### Random forest of {N_TREES} full trees: {data.dimensions()}, predicting {len(data.X_test):,} rows"
        yield table(header, rows)


def many_classes(size: Size) -> Iterator[str]:
    n_classes = 300
    X = np.random.default_rng(0).standard_normal((size.rows(20_000), 20), np.float32)
    ranks = (X[:, 0] + X[:, 1] / 10).argsort().argsort()
    y = ranks * n_classes // len(X)

    models = {OURS: tb.DecisionTreeClassifier(), SKLEARN: tree.DecisionTreeClassifier()}
    times = race_fits(models, X, y, size.repeats)

    rows = [(name, f"{time:.2f}", f"{times[SKLEARN] / time:.1f}") for name, time in times.items()]
    yield f"### One full tree with {n_classes} classes: {len(X):,} x {X.shape[1]}"
    yield table(("Model", "Fit, s", "Times scikit-learn"), rows)


def _fit_repeats(n_rows: int, size: Size) -> int:
    """The large table is timed once, since scikit-learn takes minutes there."""
    return 1 if n_rows == LARGE_ROWS else size.repeats


def _bags() -> dict[str, Any]:
    our_stump = tb.DecisionStumpClassifier("gini")
    sklearn_stump = tree.DecisionTreeClassifier(max_depth=1)
    return {
        OURS: tb.BaggingClassifier(our_stump, N_STUMPS, random_state=0, verbose=False),
        SKLEARN: ensemble.BaggingClassifier(sklearn_stump, N_STUMPS, n_jobs=torch.get_num_threads(), random_state=0),
        **_xgboost_forest(N_STUMPS, depth=1, feature_fraction=1.0),
    }


def _forests() -> dict[str, Any]:
    return {
        OURS: tb.RandomForestClassifier(N_TREES, random_state=0, verbose=False),
        SKLEARN: ensemble.RandomForestClassifier(N_TREES, n_jobs=torch.get_num_threads(), random_state=0),
        **_xgboost_forest(N_TREES, depth=20, feature_fraction=5 / 28),  # the others try the square root of 28
    }


def _xgboost_forest(n_trees: int, depth: int, feature_fraction: float) -> dict[str, Any]:
    """Return XGBoost's forest by its name in the table, or nothing if XGBoost is not installed."""
    if not find_spec("xgboost"):
        return {}
    import xgboost

    model = xgboost.XGBRFClassifier(
        n_estimators=n_trees,
        max_depth=depth,
        subsample=BOOTSTRAP_FRACTION,
        colsample_bynode=feature_fraction,
        n_jobs=torch.get_num_threads(),
    )
    return {f"XGBoost, depth {depth}": model}


def _time_and_speedup(name: str, times: dict[str, float]) -> str:
    return f"{times[name]:.2f} ({times[SKLEARN] / times[name]:.1f})"


def _forest_peak_bytes(name: str, n_rows: int) -> int:
    model = _forests()[name]
    X, y = make_table(n_rows)
    model.fit(X[:200], y[:200])  # loads the kernels
    return extra_peak_bytes(partial(model.fit, X, y))
