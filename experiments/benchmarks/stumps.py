"""Boosted stumps against the histogram libraries at depth 1, and against scikit-learn's AdaBoost."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import torch_boost as tb
from experiments.benchmarks.growth import growth
from experiments.benchmarks.measuring import race_fits, race_predictions, seconds
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import TIED_TABLES, Split, generated
from experiments.markdown import percent, table

ALGORITHMS = ("discrete", "real", "gentle")
SKLEARN_ROUNDS = 3  # on a large table. Its AdaBoost is slow, and all its rounds cost the same


def make_ours(n_rounds: int, algorithm: str = "discrete") -> tb.AdaBoostClassifier:
    return tb.AdaBoostClassifier(n_estimators=n_rounds, algorithm=algorithm, verbose=False)


def make_baselines(n_rounds: int) -> dict[str, Any]:
    """Return the histogram libraries that are installed, at depth 1 and on as many threads as we use."""
    shared: dict[str, Any] = {"max_depth": 1, "learning_rate": 1.0}
    models = {"HistGradientBoosting": HistGradientBoostingClassifier(max_iter=n_rounds, early_stopping=False, **shared)}

    shared |= {"n_estimators": n_rounds, "n_jobs": torch.get_num_threads()}
    if find_spec("xgboost"):
        import xgboost

        models["XGBoost"] = xgboost.XGBClassifier(tree_method="hist", **shared)
    if find_spec("lightgbm"):
        import lightgbm

        models["LightGBM"] = lightgbm.LGBMClassifier(num_leaves=2, verbose=-1, **shared)
    return models


def large(size: Size) -> Iterator[str]:
    for n_rows in (100_000, 1_000_000):
        data = generated(size.rows(n_rows), size.rows(500_000))
        models = _all_models(size.rounds)
        times = race_fits(models, data.X, data.y, size.repeats)

        yield f"### Generated table: {data.dimensions()}, {size.rounds} rounds"
        yield _fit_table(models, times, data)
        yield _against_sklearn_adaboost(models["discrete"], times["discrete"], data)
        yield _prediction_times(models, data, size.repeats)


def ties(size: Size) -> Iterator[str]:
    for tied in TIED_TABLES:
        data = tied.make(size)
        models = _all_models(size.rounds)
        times = race_fits(models, data.X, data.y, size.repeats)

        yield f"### {tied.title}: {data.dimensions()}, {size.rounds} rounds"
        yield _fit_table(models, times, data)


def small(size: Size) -> Iterator[str]:
    X, y = load_breast_cancer(return_X_y=True)
    baseline = "scikit-learn's AdaBoost"
    models = {"discrete": make_ours(size.rounds), baseline: AdaBoostClassifier(n_estimators=size.rounds)}
    times = race_fits(models, X, y, size.repeats)

    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    rows = []
    for name, model in models.items():
        accuracy = model.fit(X_train, y_train).score(X_test, y_test)
        rows.append((name, f"{times[name]:.3f}", f"{times[baseline] / times[name]:.1f}", percent(accuracy)))
    yield f"### Breast cancer: 569 x 30, {size.rounds} rounds"
    yield table(("Model", "Fit, s", "Times scikit-learn", "Accuracy on a held-out quarter, %"), rows)


def scaling(size: Size) -> Iterator[str]:
    return growth(f"{size.rounds} rounds of `discrete`", make_ours(size.rounds), size)


def _all_models(n_rounds: int) -> dict[str, Any]:
    ours = {algorithm: make_ours(n_rounds, algorithm) for algorithm in ALGORITHMS}
    return ours | make_baselines(n_rounds)


def _fit_table(models: dict[str, Any], times: dict[str, float], data: Split) -> str:
    fastest_baseline = min(time for name, time in times.items() if name not in ALGORITHMS)
    rows = [
        (name, f"{times[name]:.3f}", f"{fastest_baseline / times[name]:.1f}", percent(data.accuracy(model)))
        for name, model in models.items()
    ]
    return table(("Model", "Fit, s", "Times the fastest baseline", "Test accuracy, %"), rows)


def _against_sklearn_adaboost(ours: tb.AdaBoostClassifier, our_time: float, data: Split) -> str:
    baseline = AdaBoostClassifier(n_estimators=SKLEARN_ROUNDS)
    baseline_round = seconds(partial(baseline.fit, data.X, data.y)) / SKLEARN_ROUNDS
    our_round = our_time / len(ours.estimator_errors_)  # the fit may have stopped early
    speedup = baseline_round / our_round
    return f"scikit-learn's AdaBoost takes {baseline_round:.2f} s a round; `discrete` is {speedup:,.0f} times as fast."


def _prediction_times(models: dict[str, Any], data: Split, repeats: int) -> str:
    compared: dict[str, Any] = {name: models[name] for name in ("discrete", "XGBoost") if name in models}
    times = race_predictions(compared, data.X, repeats)

    clauses = [f"{name} {time:.3f} s" for name, time in times.items()]
    if "XGBoost" in times:
        clauses.append(f"a ratio of {times['XGBoost'] / times['discrete']:.1f}")
    return f"Predicting those rows: {', '.join(clauses)}."
