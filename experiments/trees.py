"""Bagging, forests and single trees against scikit-learn and XGBoost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, tree

import torch_boost as tb
from experiments.measuring import extra_peak_bytes, in_fresh_process, race, table
from experiments.stumps import Size, split
from torch_boost.data.synthetic import make_table

OURS = "torch_boost"
THEIRS = "scikit-learn"


def _tables(size: Size) -> Iterator[tuple[tuple[np.ndarray, ...], Size]]:
    """Yield the data at both sizes. The larger is timed once, since scikit-learn takes minutes there."""
    for n_rows, repeats in ((size.rows(100_000), size.repeats), (size.rows(1_000_000), 1)):
        yield split(*make_table(n_rows + size.rows(200_000)), n_rows), replace(size, repeats=repeats)


def _xgboost_forest(n_trees: int, depth: int, share: float) -> dict[str, Any]:
    if not find_spec("xgboost"):
        return {}
    import xgboost

    drawn = {"subsample": 0.632, "colsample_bynode": share, "n_jobs": torch.get_num_threads()}
    return {f"XGBoost, depth {depth}": xgboost.XGBRFClassifier(n_estimators=n_trees, max_depth=depth, **drawn)}


def _accuracy(model: Any, data: tuple[np.ndarray, ...]) -> str:
    return f"{100 * model.score(*data[2:]):.2f}"


def bagged_stumps(size: Size) -> Iterator[str]:
    for data, own in _tables(size):
        stump = tree.DecisionTreeClassifier(max_depth=1)
        models = {
            OURS: tb.BaggingClassifier(tb.DecisionStumpClassifier("gini"), 64, random_state=0, verbose=False),
            THEIRS: ensemble.BaggingClassifier(stump, 64, n_jobs=torch.get_num_threads(), random_state=0),
        } | _xgboost_forest(64, 1, 1.0)
        times = race({name: partial(model.fit, *data[:2]) for name, model in models.items()}, own.repeats)
        rows = [(n, f"{times[n]:.3f}", f"{times[THEIRS] / times[n]:.1f}", _accuracy(models[n], data)) for n in models]
        yield f"### 64 bagged stumps: {len(data[0]):,} x 28"
        yield table(("Model", "Fit, s", "Times scikit-learn", "Test accuracy, %"), rows)


def _forests() -> dict[str, Any]:
    return {
        OURS: tb.RandomForestClassifier(50, random_state=0, verbose=False),
        THEIRS: ensemble.RandomForestClassifier(50, n_jobs=torch.get_num_threads(), random_state=0),
    } | _xgboost_forest(50, 20, 5 / 28)


def _forest_bytes(name: str, n_rows: int) -> int:
    model = _forests()[name]
    (X, y) = make_table(n_rows)
    model.fit(X[:200], y[:200])
    return extra_peak_bytes(partial(model.fit, X, y))


def forest(size: Size) -> Iterator[str]:
    for place, (data, own) in enumerate(_tables(size)):
        models = _forests()
        fit = race({name: partial(model.fit, *data[:2]) for name, model in models.items()}, own.repeats)
        predict = race({name: partial(model.predict, data[2]) for name, model in models.items()}, size.repeats)
        rows = []
        for name, model in models.items():
            times = [f"{laps[name]:.2f} ({laps[THEIRS] / laps[name]:.1f})" for laps in (fit, predict)]
            memory = "-" if place else f"{in_fresh_process(_forest_bytes, name, len(data[0])) / 1e6:.0f}"
            rows.append((name, *times, memory, _accuracy(model, data)))
        yield f"### Random forest of 50 full trees: {len(data[0]):,} x 28, predicting {len(data[2]):,} rows"
        header = ("Model", "Fit, s (times scikit-learn)", "Predict, s (times)", "Extra peak MB", "Test accuracy, %")
        yield table(header, rows)


def many_classes(size: Size) -> Iterator[str]:
    X = np.random.default_rng(0).standard_normal((size.rows(20_000), 20), np.float32)
    y = (X[:, 0] + X[:, 1] / 10).argsort().argsort() * 300 // len(X)
    models = {OURS: tb.DecisionTreeClassifier(), THEIRS: tree.DecisionTreeClassifier()}
    times = race({name: partial(model.fit, X, y) for name, model in models.items()}, size.repeats)
    rows = [(name, f"{time:.2f}", f"{times[THEIRS] / time:.1f}") for name, time in times.items()]
    yield f"### One full tree with 300 classes: {len(X):,} x 20"
    yield table(("Model", "Fit, s", "Times scikit-learn"), rows)
