"""Boosted trees against the approximate libraries, at the same settings."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

import torch_boost as tb
from experiments.measuring import race, table
from experiments.stumps import TIED_TABLES, Size, growth, split, tied_table
from torch_boost.data.synthetic import make_table

OURS = "torch_boost"
RATE, LEAF_ROWS = 0.1, 20


def count_rounds(size: Size) -> int:
    """Return 200 in the full benchmark."""
    return max(2, 2 * size.rounds // 5)


def ours(n_rounds: int) -> tb.GradientBoostingClassifier:
    return tb.GradientBoostingClassifier(n_estimators=n_rounds, verbose=False)


def peers(n_rounds: int, depth: int = 6) -> dict[str, Any]:
    """Return the installed libraries. XGBoost limits a leaf's Hessian instead, which is at most a quarter a row."""
    shared: dict[str, Any] = {"max_depth": depth, "learning_rate": RATE}
    own = {"max_leaf_nodes": None, "min_samples_leaf": LEAF_ROWS, "l2_regularization": 1.0, "early_stopping": False}
    found = {"HistGradientBoosting": HistGradientBoostingClassifier(max_iter=n_rounds, **own, **shared)}
    shared |= {"n_estimators": n_rounds, "n_jobs": torch.get_num_threads(), "reg_lambda": 1.0}
    if find_spec("xgboost"):
        import xgboost

        own = {"min_child_weight": LEAF_ROWS / 4, "enable_categorical": True}
        found["XGBoost"] = xgboost.XGBClassifier(tree_method="hist", **own, **shared)
    if find_spec("lightgbm"):
        import lightgbm

        own = {"num_leaves": 2**depth, "min_child_samples": LEAF_ROWS, "verbose": -1}
        found["LightGBM"] = lightgbm.LGBMClassifier(**own, **shared)
    return found


def _race(title: str, models: dict[str, Any], others: dict[str, Any], data: tuple, size: Size) -> Iterator[str]:
    (X, y, X_test, y_test), models = data, models | others
    times = race({name: partial(model.fit, X, y) for name, model in models.items()}, size.repeats)
    fastest = min(times[name] for name in others)
    losses = {name: log_loss(y_test, model.predict_proba(X_test)) for name, model in models.items()}
    rows = [(name, f"{times[name]:.2f}", f"{fastest / times[name]:.2f}", f"{losses[name]:.4f}") for name in models]
    yield f"### {title}: {X.shape[0]:,} x {X.shape[1]}, {count_rounds(size)} rounds"
    yield table(("Model", "Fit, s", "Times the fastest peer", "Test log loss"), rows)


def _gradient_race(title: str, data: tuple, size: Size) -> Iterator[str]:
    return _race(title, {OURS: ours(count_rounds(size))}, peers(count_rounds(size)), data, size)


def _generated(size: Size, n_rows: int) -> tuple[np.ndarray, ...]:
    return split(*make_table(size.rows(n_rows) + size.rows(200_000)), size.rows(n_rows))


def large(size: Size) -> Iterator[str]:
    data, models, others = _generated(size, 1_000_000), {OURS: ours(count_rounds(size))}, peers(count_rounds(size))
    yield from _race("Gradient boosting", models, others, data, size)
    if "XGBoost" in others:
        both = models | {"XGBoost": others["XGBoost"]}
        times = race({name: partial(model.predict_proba, data[0]) for name, model in both.items()}, size.repeats)
        line = ", ".join(f"{name} {time:.2f} s" for name, time in times.items())
        yield f"Predicting those rows: {line}, a ratio of {times['XGBoost'] / times[OURS]:.1f}."


def others(size: Size) -> Iterator[str]:
    yield from _gradient_race("Gradient boosting", _generated(size, 100_000), size)
    for title in TIED_TABLES:
        yield from _gradient_race(title, tied_table(title, size), size)

    n_rows, rng = size.rows(100_000), np.random.default_rng(0)
    X, y = make_table(2 * n_rows)
    classes = (X[:, :10] + X[:, 10:20] * X[:, :1] / 2 + rng.gumbel(size=(len(X), 10))).argmax(1)
    yield from _gradient_race("Ten classes", split(X, classes, n_rows), size)

    frame = pd.DataFrame(X).add_prefix("x")
    for column, n_levels in zip(frame, (200, 100, 50, 20, 10, 5), strict=False):
        levels = X[:, frame.columns.get_loc(column)].argsort().argsort() * n_levels // len(X)
        frame[column] = pd.Categorical(rng.permutation(n_levels)[levels])
    yield from _gradient_race("Six of the columns as categories", split(frame, y, n_rows), size)


def adaboost(size: Size) -> Iterator[str]:
    for depth in (3, 6):
        trees = {rows: tb.DecisionTreeClassifier(max_depth=depth, min_samples_leaf=rows) for rows in (1, LEAF_ROWS)}
        boosted = partial(tb.AdaBoostClassifier, n_estimators=count_rounds(size), learning_rate=RATE, verbose=False)
        models = {f"AdaBoost, min_samples_leaf={rows}": boosted(tree) for rows, tree in trees.items()}
        title = f"AdaBoost on trees of depth {depth}"
        yield from _race(title, models, peers(count_rounds(size), depth), _generated(size, 1_000_000), size)


def scaling(size: Size) -> Iterator[str]:
    return growth(f"{count_rounds(size)} rounds of gradient boosting", ours(count_rounds(size)), size)
