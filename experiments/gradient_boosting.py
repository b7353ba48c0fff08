"""Boosted trees against the binned libraries, at the same settings."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance

import torch_boost as tb
from experiments.measuring import race, table
from experiments.stumps import TIED_TABLES, Size, growth, split, tied_table
from torch_boost.data.synthetic import make_table
from torch_boost.estimators.base import Estimator

OURS = "torch_boost"
RATE = 0.1
LEAF_ROWS = 20
LEVEL = 0.9
IN_THEIR_WORDS: dict[str, dict[str, dict[str, Any]]] = {
    "poisson": {"XGBoost": {"objective": "count:poisson"}, "LightGBM": {"objective": "poisson"}},
    "quantile": {
        "XGBoost": {"objective": "reg:quantileerror", "quantile_alpha": LEVEL},
        "LightGBM": {"objective": "quantile", "alpha": LEVEL},
    },
}


def count_rounds(size: Size) -> int:
    """Return 200 in the full benchmark."""
    return max(2, 2 * size.rounds // 5)


def ours(n_rounds: int) -> tb.GradientBoostingClassifier:
    return tb.GradientBoostingClassifier(n_estimators=n_rounds, verbose=False)


def peers(n_rounds: int, depth: int = 6, loss: str | None = None) -> dict[str, Any]:
    """Return the installed libraries' classifiers or, given a `loss`, their regressors.

    XGBoost limits a leaf's Hessian instead of its rows. Under log loss that is at most a quarter a row.
    """
    shared: dict[str, Any] = {"max_depth": depth, "learning_rate": RATE}
    own = {"max_leaf_nodes": None, "min_samples_leaf": LEAF_ROWS, "l2_regularization": 1.0, "early_stopping": False}
    kind = partial(HistGradientBoostingRegressor, loss, quantile=LEVEL) if loss else HistGradientBoostingClassifier
    found = {"HistGradientBoosting": kind(max_iter=n_rounds, **own, **shared)}
    shared |= {"n_estimators": n_rounds, "n_jobs": torch.get_num_threads(), "reg_lambda": 1.0}
    if find_spec("xgboost"):
        import xgboost

        own = {"min_child_weight": LEAF_ROWS / (1 if loss else 4), "enable_categorical": True}
        kind = partial(xgboost.XGBRegressor, **IN_THEIR_WORDS[loss]["XGBoost"]) if loss else xgboost.XGBClassifier
        found["XGBoost"] = kind(tree_method="hist", **own, **shared)
    if find_spec("lightgbm"):
        import lightgbm

        own = {"num_leaves": 2**depth, "min_child_samples": LEAF_ROWS, "verbose": -1}
        kind = partial(lightgbm.LGBMRegressor, **IN_THEIR_WORDS[loss]["LightGBM"]) if loss else lightgbm.LGBMClassifier
        found["LightGBM"] = kind(**own, **shared)
    return found


class Measure(NamedTuple):
    """The held-out loss that stands beside each time."""

    name: str
    method: str
    loss: Callable[..., float]


LOG_LOSS = Measure("log loss", "predict_proba", log_loss)


def _race(
    title: str,
    models: dict[str, Any],
    baselines: dict[str, Any],
    data: tuple,
    size: Size,
    measure: Measure = LOG_LOSS,
    **fit_arguments: Any,
) -> Iterator[str]:
    X, y, X_test, y_test = data
    for model in models.values():
        if isinstance(model, Estimator):  # so that its kernels are compiled, for as many threads
            clone(model).set_params(n_estimators=2).fit(X[:50_000], y[:50_000], **fit_arguments)
    models = models | baselines
    times = race({name: partial(model.fit, X, y, **fit_arguments) for name, model in models.items()}, size.repeats)
    fastest = min(times[name] for name in baselines)
    rows = []
    for name, model in models.items():
        loss = measure.loss(y_test, getattr(model, measure.method)(X_test))
        rows.append((name, f"{times[name]:.3f}", f"{fastest / times[name]:.2f}", f"{loss:.4f}"))
    yield f"### {title}: {X.shape[0]:,} x {X.shape[1]}, {count_rounds(size)} rounds"
    yield table(("Model", "Fit, s", "Times the fastest baseline", f"Test {measure.name}"), rows)


def _gradient_race(title: str, data: tuple, size: Size, depth: int = 6) -> Iterator[str]:
    n_rounds = count_rounds(size)
    return _race(title, {OURS: ours(n_rounds).set_params(max_depth=depth)}, peers(n_rounds, depth), data, size)


def _generated(size: Size, n_rows: int) -> tuple[np.ndarray, ...]:
    return split(*make_table(size.rows(n_rows) + size.rows(200_000)), size.rows(n_rows))


def large(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    for n_rows in (100_000, 1_000_000):
        data = _generated(size, n_rows)
        baselines = peers(n_rounds)
        models = {OURS: ours(n_rounds), f"{OURS}, exact": ours(n_rounds).set_params(max_bins=None)}
        if "LightGBM" in baselines:
            models["LightGBM, quantised"] = clone(baselines["LightGBM"]).set_params(use_quantized_grad=True)
        yield from _race("Gradient boosting", models, baselines, data, size)
    if "XGBoost" in baselines:
        both = {OURS: models[OURS], "XGBoost": baselines["XGBoost"]}
        times = race({name: partial(model.predict_proba, data[0]) for name, model in both.items()}, size.repeats)
        line = ", ".join(f"{name} {time:.2f} s" for name, time in times.items())
        yield f"Predicting those rows: {line}, a ratio of {times['XGBoost'] / times[OURS]:.1f}."


def small(size: Size) -> Iterator[str]:
    """Each round draws its rows, and scores a validation set of a quarter of their number."""
    n_rounds = count_rounds(size)
    baseline = peers(n_rounds).get("LightGBM")
    if baseline is None:
        return
    for n_rows in (1000, 10_000):
        data = split(*make_table(n_rows + size.rows(200_000)), n_rows)
        models = {OURS: ours(n_rounds).set_params(subsample=0.8, random_state=0)}
        baselines = {"LightGBM": baseline.set_params(subsample=0.8, subsample_freq=1)}
        validation = [(data[2][: n_rows // 4], data[3][: n_rows // 4])]
        yield from _race("With subsample and validation", models, baselines, data, size, eval_set=validation)


def others(size: Size) -> Iterator[str]:
    yield from _gradient_race("Depth 10", _generated(size, 100_000), size, depth=10)
    for title in TIED_TABLES:
        yield from _gradient_race(title, tied_table(title, size), size)

    n_rows = size.rows(100_000)
    rng = np.random.default_rng(0)
    X, y = make_table(2 * n_rows)
    classes = (X[:, :10] + X[:, 10:20] * X[:, :1] / 2 + rng.gumbel(size=(len(X), 10))).argmax(1)
    yield from _gradient_race("Ten classes", split(X, classes, n_rows), size)

    frame = pd.DataFrame(X).add_prefix("x")
    for column, n_levels in zip(frame, (200, 100, 50, 20, 10, 5), strict=False):
        levels = X[:, frame.columns.get_loc(column)].argsort().argsort() * n_levels // len(X)
        frame[column] = pd.Categorical(rng.permutation(n_levels)[levels])
    yield from _gradient_race("Six of the columns as categories", split(frame, y, n_rows), size)


def regression(size: Size) -> Iterator[str]:
    (X, y, X_test, y_test) = _generated(size, 1_000_000)
    rng = np.random.default_rng(0)
    logs = [labels + np.sin(rows[:, 2]) / 2 for rows, labels in ((X, y), (X_test, y_test))]
    cases: dict[str, Any] = {
        "poisson": (rng.poisson, "deviance", mean_poisson_deviance),
        "quantile": (partial(rng.gamma, 4), "pinball loss", partial(mean_pinball_loss, alpha=LEVEL)),
    }
    for loss, (draw, what, measure) in cases.items():
        data = (X, draw(np.exp(logs[0])), X_test, draw(np.exp(logs[1])))
        model = tb.GradientBoostingRegressor(loss=loss, quantile=LEVEL, n_estimators=count_rounds(size), verbose=False)
        title = f"{loss.capitalize()} regression"
        others = peers(count_rounds(size), loss=loss)
        yield from _race(title, {OURS: model}, others, data, size, Measure(what, "predict", measure))


def torch_loss(size: Size) -> Iterator[str]:
    written = ours(count_rounds(size)).set_params(loss=torch.nn.BCEWithLogitsLoss(reduction="none"))
    built_in = {"Built in": ours(count_rounds(size))}
    data = _generated(size, 1_000_000)
    return _race("Log loss written in torch", {"In torch": written}, built_in, data, size)


def adaboost(size: Size) -> Iterator[str]:
    tree = tb.DecisionTreeClassifier(max_depth=6, min_samples_leaf=LEAF_ROWS)
    model = tb.AdaBoostClassifier(tree, n_estimators=count_rounds(size), learning_rate=RATE, verbose=False)
    baselines = peers(count_rounds(size))
    return _race("AdaBoost on exact trees", {"AdaBoost": model}, baselines, _generated(size, 1_000_000), size)


def scaling(size: Size) -> Iterator[str]:
    return growth(f"{count_rounds(size)} rounds of gradient boosting", ours(count_rounds(size)), size)
