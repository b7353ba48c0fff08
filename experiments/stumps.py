"""Boosted stumps against the approximate libraries at depth 1, and against scikit-learn's AdaBoost."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import torch_boost as tb
from experiments.measuring import extra_peak_bytes, in_fresh_process, race, seconds, table
from torch_boost.data.synthetic import make_table

ALGORITHMS = ("discrete", "real", "gentle")
TIED_TABLES = {"Small integers": (50_000, 800, 3.0), "Few values": (300_000, 8, 1.0)}  # rows, features, steps per unit
SLOW_ROUNDS = 3  # of scikit-learn's AdaBoost on a large table, whose rounds all cost the same


@dataclass(frozen=True)
class Size:
    """How much of the full benchmark to run."""

    scale: float = 1.0
    rounds: int = 500
    repeats: int = 3

    def rows(self, n_rows: int) -> int:
        return max(200, round(n_rows * self.scale))


def peers(n_rounds: int, depth: int = 1) -> dict[str, Any]:
    """Return the approximate libraries that are installed, on as many threads as we use."""
    shared = {"max_depth": depth, "learning_rate": 1.0}
    found = {"HistGradientBoosting": HistGradientBoostingClassifier(max_iter=n_rounds, early_stopping=False, **shared)}
    shared |= {"n_estimators": n_rounds, "n_jobs": torch.get_num_threads()}
    if find_spec("xgboost"):
        import xgboost

        found["XGBoost"] = xgboost.XGBClassifier(tree_method="hist", **shared)
    if find_spec("lightgbm"):
        import lightgbm

        found["LightGBM"] = lightgbm.LGBMClassifier(num_leaves=2**depth, verbose=-1, **shared)
    return found


def ours(n_rounds: int, algorithm: str = "discrete") -> tb.AdaBoostClassifier:
    return tb.AdaBoostClassifier(n_estimators=n_rounds, algorithm=algorithm, verbose=False)


def split(X: np.ndarray, y: np.ndarray, n_rows: int) -> tuple[np.ndarray, ...]:
    """Return the first `n_rows` for training, and the rest for testing."""
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def _against_peers(title: str, data: tuple[np.ndarray, ...], size: Size, adaboost: bool) -> Iterator[str]:
    X, y, X_test, y_test = data
    others = peers(size.rounds)
    models = {name: ours(size.rounds, name) for name in ALGORITHMS} | others
    times = race({name: partial(model.fit, X, y) for name, model in models.items()}, size.repeats)
    fastest = min(times[name] for name in others)
    rows = [
        (name, f"{times[name]:.3f}", f"{fastest / times[name]:.1f}", f"{100 * model.score(X_test, y_test):.2f}")
        for name, model in models.items()
    ]
    yield f"### {title}: {X.shape[0]:,} x {X.shape[1]}, {size.rounds} rounds"
    yield table(("Model", "Fit, s", "Times the fastest peer", "Test accuracy, %"), rows)
    if adaboost:
        theirs = seconds(partial(AdaBoostClassifier(n_estimators=SLOW_ROUNDS).fit, X, y)) / SLOW_ROUNDS
        ratio = theirs * len(models["discrete"].estimator_errors_) / times["discrete"]
        yield f"scikit-learn's AdaBoost takes {theirs:.2f} s a round; `discrete` is {ratio:,.0f} times as fast."
        shown = [name for name in ("discrete", "XGBoost") if name in models]
        times = race({name: partial(models[name].predict, X) for name in shown}, size.repeats)
        line = "Predicting those rows: " + ", ".join(f"{name} {times[name]:.3f} s" for name in shown)
        yield line + (f", a ratio of {times['XGBoost'] / times['discrete']:.1f}." if "XGBoost" in shown else ".")


def fit(size: Size) -> Iterator[str]:
    for n_rows in map(size.rows, (100_000, 1_000_000)):
        data = split(*make_table(n_rows + size.rows(500_000)), n_rows)
        yield from _against_peers("Generated table", data, size, adaboost=True)


def tied_table(title: str, size: Size) -> tuple[np.ndarray, ...]:
    """Return one of `TIED_TABLES`, split in halves."""
    n_rows, n_features, steps = TIED_TABLES[title]
    X, y = make_table(size.rows(2 * n_rows), n_features)
    return split(np.round(X * steps).clip(-8, 7), y, len(y) // 2)


def ties(size: Size) -> Iterator[str]:
    for title in TIED_TABLES:
        yield from _against_peers(title, tied_table(title, size), size, adaboost=False)


def small(size: Size) -> Iterator[str]:
    X, y = load_breast_cancer(return_X_y=True)
    models = {"discrete": ours(size.rounds), "scikit-learn's AdaBoost": AdaBoostClassifier(n_estimators=size.rounds)}
    times = race({name: partial(model.fit, X, y) for name, model in models.items()}, size.repeats)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    accuracy = {name: 100 * model.fit(X_train, y_train).score(X_test, y_test) for name, model in models.items()}
    theirs = times["scikit-learn's AdaBoost"]
    rows = [(name, f"{times[name]:.3f}", f"{theirs / times[name]:.1f}", f"{accuracy[name]:.2f}") for name in models]
    yield f"### Breast cancer: 569 x 30, {size.rounds} rounds"
    yield table(("Model", "Fit, s", "Times scikit-learn", "Accuracy on a held-out quarter, %"), rows)


def _fit_alone(model: Any, n_rows: int) -> tuple[float, float]:
    model.fit(*make_table(5000))  # enough rows to start the threads
    X, y = make_table(n_rows)
    times: list[float] = []
    extra = extra_peak_bytes(lambda: times.append(seconds(partial(model.fit, X, y))))
    return times[0], extra / X.nbytes


def growth(title: str, model: Any, size: Size) -> Iterator[str]:
    """Compare the fits on one and ten million rows."""
    results = {n: in_fresh_process(_fit_alone, model, n) for n in map(size.rows, (1_000_000, 10_000_000))}
    first = next(iter(results.values()))[0]
    rows = [(f"{n:,}", f"{time:.2f}", f"{time / first:.1f}", f"{extra:.2f}") for n, (time, extra) in results.items()]
    yield f"### Growth: 28 features, {title}"
    yield table(("Rows", "Fit, s", "Times the first", "Extra peak memory, in sizes of X"), rows)


def scaling(size: Size) -> Iterator[str]:
    return growth(f"{size.rounds} rounds of `discrete`", ours(size.rounds), size)


def compiling(size: Size) -> Iterator[str]:
    rows = []
    for name in ("AdaBoostClassifier", "GradientBoostingClassifier"):
        script = (
            "import time, torch_boost as tb; from torch_boost.data.synthetic import make_table;"
            " X, y = make_table(5000); start = time.perf_counter();"
            f" tb.{name}().fit(X, y).predict(X); print(time.perf_counter() - start)"
        )
        with tempfile.TemporaryDirectory() as cache:
            run = partial(subprocess.check_output, [sys.executable, "-c", script])
            rows.append((name, *(f"{float(run(env={**os.environ, 'NUMBA_CACHE_DIR': cache})):.1f}" for _ in range(2))))
    yield "### Compiling"
    yield table(("A small fit and prediction", "The first time, s", "In a later process, s"), rows)
