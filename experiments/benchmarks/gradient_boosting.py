"""Boosted trees against the histogram libraries, at the same settings."""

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
from experiments.benchmarks.growth import growth
from experiments.benchmarks.measuring import OURS, race_fits, race_predictions
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import TIED_TABLES, Split, generated
from experiments.markdown import table
from torch_boost.data.synthetic import make_table
from torch_boost.estimators.base import Estimator

# These four are torch_boost's defaults, which the baselines are given.
DEPTH = 6
LEARNING_RATE = 0.1
MIN_LEAF_ROWS = 20
L2_PENALTY = 1.0

QUANTILE = 0.9
XGBOOST_OBJECTIVES: dict[str, dict[str, Any]] = {
    "poisson": {"objective": "count:poisson"},
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
}
LIGHTGBM_OBJECTIVES: dict[str, dict[str, Any]] = {
    "poisson": {"objective": "poisson"},
    "quantile": {"objective": "quantile", "alpha": QUANTILE},
}
WARM_UP_ROWS = 50_000  # enough to compile the kernels that use several threads


def count_rounds(size: Size) -> int:
    """Return the rounds of boosted trees: 200 in the full benchmark."""
    return max(2, 2 * size.rounds // 5)


def make_ours(n_rounds: int, **arguments: Any) -> tb.GradientBoostingClassifier:
    return tb.GradientBoostingClassifier(
        n_estimators=n_rounds, min_samples_leaf=MIN_LEAF_ROWS, verbose=False, **arguments
    )


def make_baselines(n_rounds: int, depth: int = DEPTH, loss: str | None = None) -> dict[str, Any]:
    """Return the installed libraries' classifiers or, given a `loss`, their regressors."""
    models = {"HistGradientBoosting": _sklearn(n_rounds, depth, loss)}
    if find_spec("xgboost"):
        models["XGBoost"] = _xgboost(n_rounds, depth, loss)
    if find_spec("lightgbm"):
        models["LightGBM"] = _lightgbm(n_rounds, depth, loss)
    return models


def _sklearn(n_rounds: int, depth: int, loss: str | None) -> Any:
    settings = {
        "max_iter": n_rounds,
        "max_depth": depth,
        "max_leaf_nodes": None,
        "learning_rate": LEARNING_RATE,
        "min_samples_leaf": MIN_LEAF_ROWS,
        "l2_regularization": L2_PENALTY,
        "early_stopping": False,
    }
    if loss is None:
        return HistGradientBoostingClassifier(**settings)
    return HistGradientBoostingRegressor(loss, quantile=QUANTILE, **settings)


def _xgboost(n_rounds: int, depth: int, loss: str | None) -> Any:
    import xgboost

    settings: dict[str, Any] = {
        "n_estimators": n_rounds,
        "max_depth": depth,
        "learning_rate": LEARNING_RATE,
        "reg_lambda": L2_PENALTY,
        "tree_method": "hist",
        "enable_categorical": True,
        "n_jobs": torch.get_num_threads(),
    }
    # XGBoost limits a leaf's Hessian instead of its rows. Under log loss that is at most a quarter a row.
    if loss is None:
        return xgboost.XGBClassifier(min_child_weight=MIN_LEAF_ROWS / 4, **settings)
    return xgboost.XGBRegressor(min_child_weight=MIN_LEAF_ROWS, **XGBOOST_OBJECTIVES[loss], **settings)


def _lightgbm(n_rounds: int, depth: int, loss: str | None) -> Any:
    import lightgbm

    settings: dict[str, Any] = {
        "n_estimators": n_rounds,
        "max_depth": depth,
        "num_leaves": 2**depth,
        "learning_rate": LEARNING_RATE,
        "min_child_samples": MIN_LEAF_ROWS,
        "reg_lambda": L2_PENALTY,
        "n_jobs": torch.get_num_threads(),
        "verbose": -1,
    }
    if loss is None:
        return lightgbm.LGBMClassifier(**settings)
    return lightgbm.LGBMRegressor(**LIGHTGBM_OBJECTIVES[loss], **settings)


class Metric(NamedTuple):
    """The test loss that is shown beside each time."""

    name: str
    loss: Callable[..., float]
    method: str = "predict"

    def evaluate(self, model: Any, data: Split) -> float:
        predictions = getattr(model, self.method)(data.X_test)
        return self.loss(data.y_test, predictions)


LOG_LOSS = Metric("log loss", log_loss, "predict_proba")
POISSON_DEVIANCE = Metric("deviance", mean_poisson_deviance)
PINBALL_LOSS = Metric("pinball loss", partial(mean_pinball_loss, alpha=QUANTILE))


class Comparison(NamedTuple):
    """One table of results. Every ratio in it is to the fastest of `baselines`."""

    title: str
    candidates: dict[str, Any]
    baselines: dict[str, Any]
    metric: Metric = LOG_LOSS

    def run(self, data: Split, size: Size, **fit_arguments: Any) -> Iterator[str]:
        """Yield the heading and the table. The models are left fitted."""
        for model in self.candidates.values():
            if isinstance(model, Estimator):
                warm_up = clone(model).set_params(n_estimators=2)
                warm_up.fit(data.X[:WARM_UP_ROWS], data.y[:WARM_UP_ROWS], **fit_arguments)

        models = self.candidates | self.baselines
        times = race_fits(models, data.X, data.y, size.repeats, **fit_arguments)
        fastest_baseline = min(times[name] for name in self.baselines)

        rows = []
        for name, model in models.items():
            loss = self.metric.evaluate(model, data)
            rows.append((name, f"{times[name]:.3f}", f"{fastest_baseline / times[name]:.2f}", f"{loss:.4f}"))
        yield f"### {self.title}: {data.dimensions()}, {count_rounds(size)} rounds"
        yield table(("Model", "Fit, s", "Times the fastest baseline", f"Test {self.metric.name}"), rows)


def large(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    for n_rows in (100_000, 1_000_000):
        data = _generated(size, n_rows)
        baselines = make_baselines(n_rounds)
        candidates = {OURS: make_ours(n_rounds), f"{OURS}, exact": make_ours(n_rounds, max_bins=None)}
        if "LightGBM" in baselines:
            candidates["LightGBM, quantised"] = clone(baselines["LightGBM"]).set_params(use_quantized_grad=True)
        yield from Comparison("Gradient boosting", candidates, baselines).run(data, size)

    if "XGBoost" in baselines:
        yield _prediction_times(candidates[OURS], baselines["XGBoost"], data, size.repeats)


def _prediction_times(ours: Any, xgboost: Any, data: Split, repeats: int) -> str:
    times = race_predictions({OURS: ours, "XGBoost": xgboost}, data.X, repeats, "predict_proba")
    listed = ", ".join(f"{name} {time:.2f} s" for name, time in times.items())
    return f"Predicting those rows: {listed}, a ratio of {times['XGBoost'] / times[OURS]:.1f}."


def small(size: Size) -> Iterator[str]:
    """Small tables, where each round subsamples the rows and scores a validation set of a quarter as many."""
    if not find_spec("lightgbm"):
        return
    n_rounds = count_rounds(size)
    baseline = _lightgbm(n_rounds, DEPTH, loss=None).set_params(subsample=0.8, subsample_freq=1)
    for n_rows in (1000, 10_000):
        data = generated(n_rows, size.rows(200_000))
        validation = (data.X_test[: n_rows // 4], data.y_test[: n_rows // 4])
        ours = make_ours(n_rounds, subsample=0.8, random_state=0)
        comparison = Comparison("With subsample and validation", {OURS: ours}, {"LightGBM": baseline})
        yield from comparison.run(data, size, eval_set=[validation])


def other_tables(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)

    def compare(title: str, data: Split, depth: int = DEPTH) -> Iterator[str]:
        ours = make_ours(n_rounds, max_depth=depth)
        return Comparison(title, {OURS: ours}, make_baselines(n_rounds, depth)).run(data, size)

    yield from compare("Depth 10", _generated(size, 100_000), depth=10)
    for tied in TIED_TABLES:
        yield from compare(tied.title, tied.make(size))

    n_rows = size.rows(100_000)
    X, y = make_table(2 * n_rows)
    rng = np.random.default_rng(0)
    yield from compare("Ten classes", Split.at(n_rows, X, _ten_classes(X, rng)))
    yield from compare("Six of the columns as categories", Split.at(n_rows, _with_categories(X, rng), y))


def _ten_classes(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each row's class from a softmax, by the Gumbel-max trick."""
    logits = X[:, :10] + X[:, 10:20] * X[:, :1] / 2
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def _with_categories(X: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Cut the first six columns into equally common levels, whose names say nothing of their order."""
    frame = pd.DataFrame(X).add_prefix("x")
    for column, n_levels in enumerate((200, 100, 50, 20, 10, 5)):
        ranks = X[:, column].argsort().argsort()
        levels = ranks * n_levels // len(X)
        frame[f"x{column}"] = pd.Categorical(rng.permutation(n_levels)[levels])
    return frame


def regression(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    classes = _generated(size, 1_000_000)
    rng = np.random.default_rng(0)
    cases: list[tuple[str, Callable[..., Any], Metric]] = [
        ("poisson", rng.poisson, POISSON_DEVIANCE),
        ("quantile", partial(rng.gamma, 4), PINBALL_LOSS),
    ]
    for loss, draw, metric in cases:
        y = draw(_target_scale(classes.X, classes.y))
        y_test = draw(_target_scale(classes.X_test, classes.y_test))
        data = Split(classes.X, y, classes.X_test, y_test)

        ours = tb.GradientBoostingRegressor(
            loss=loss, n_estimators=n_rounds, min_samples_leaf=MIN_LEAF_ROWS, verbose=False
        )
        if loss == "quantile":
            ours.set_params(quantile=QUANTILE)
        baselines = make_baselines(n_rounds, loss=loss)
        yield from Comparison(f"{loss.capitalize()} regression", {OURS: ours}, baselines, metric).run(data, size)


def _target_scale(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a positive number for each row, to which its target's mean is proportional."""
    return np.exp(labels + np.sin(X[:, 2]) / 2)


def torch_loss(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    in_torch = make_ours(n_rounds, loss=torch.nn.BCEWithLogitsLoss(reduction="none"))
    comparison = Comparison("Log loss written in torch", {"In torch": in_torch}, {"Built in": make_ours(n_rounds)})
    return comparison.run(_generated(size, 1_000_000), size)


def adaboost(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    tree = tb.DecisionTreeClassifier(max_depth=DEPTH, min_samples_leaf=MIN_LEAF_ROWS)
    ours = tb.AdaBoostClassifier(tree, n_estimators=n_rounds, learning_rate=LEARNING_RATE, verbose=False)
    comparison = Comparison("AdaBoost on exact trees", {"AdaBoost": ours}, make_baselines(n_rounds))
    return comparison.run(_generated(size, 1_000_000), size)


def scaling(size: Size) -> Iterator[str]:
    n_rounds = count_rounds(size)
    return growth(f"{n_rounds} rounds of gradient boosting", make_ours(n_rounds), size)


def _generated(size: Size, n_rows: int) -> Split:
    return generated(size.rows(n_rows), size.rows(200_000))
