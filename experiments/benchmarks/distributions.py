"""A normal distribution for each row of california, against CatBoost's `RMSEWithUncertainty`."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from sklearn.model_selection import train_test_split
from torch.distributions import Normal

import torch_boost as tb
from experiments.benchmarks.measuring import OURS
from experiments.benchmarks.size import Size
from experiments.markdown import table
from experiments.reproductions.data import Rows, file_names, read_split

UNITS = (1.0, 1e-6, 1e5)  # factors of the target, which the files hold in units of $100,000
MAX_ROUNDS = 5000
PATIENCE = 50
CATBOOST_RATE = 0.03  # its default learning rate for this loss


def against_catboost(size: Size, data: Path | None = None) -> Iterator[str]:
    if data is None or not all((data / name).exists() for name in file_names("california")):
        yield "Fitting distributions needs california in the folder that --data names."
        return

    given, test = read_split(data, "california")
    n_rows = size.rows(len(given.y))
    X, X_val, y, y_val = train_test_split(given.X[:n_rows], given.y[:n_rows], test_size=0.2, random_state=0)
    fits: dict[str, Any] = {
        OURS: _fit_ours,
        f"{OURS}, at CatBoost's rate": partial(_fit_ours, learning_rate=CATBOOST_RATE),
    }
    if find_spec("catboost"):
        fits["CatBoost"] = _fit_catboost
        fits["CatBoost, at our rate"] = partial(
            _fit_catboost, learning_rate=tb.GradientBoostingRegressor().learning_rate
        )

    rows = []
    for unit in UNITS:
        for library, fit in fits.items():
            start = perf_counter()
            predicted, n_rounds = fit(Rows(X, y * unit), Rows(X_val, y_val * unit), test)
            elapsed = perf_counter() - start
            in_file_units = Normal(predicted.loc / unit, predicted.scale / unit)
            rows.append((library, f"{unit:g}", *_measures(in_file_units, test), f"{n_rounds:,}", f"{elapsed:.2f}"))

    yield f"### A normal distribution on california: {len(y):,} rows, stopped early, measured in the file's unit"
    yield table(("Library", "Target times", "Test NLL", "90% interval covers, %", "RMSE", "Rounds", "Seconds"), rows)
    yield "Each library has its defaults, but for the rounds and any rate that is named."


def _measures(predicted: Normal, test: Rows) -> tuple[str, str, str]:
    y = torch.tensor(test.y.to_numpy())
    loss = -predicted.log_prob(y).mean()
    is_covered = (predicted.cdf(y) - 0.5).abs() <= 0.45
    rmse = (predicted.mean - y).square().mean().sqrt()
    return f"{loss:.4f}", f"{100 * is_covered.double().mean():.1f}", f"{rmse:.4f}"


def _fit_ours(training: Rows, validation: Rows, test: Rows, **arguments: Any) -> tuple[Any, Any]:
    model = tb.GradientBoostingRegressor(
        loss=Normal, n_estimators=MAX_ROUNDS, early_stopping_rounds=PATIENCE, random_state=0, verbose=False, **arguments
    )
    model.fit(*training, eval_set=tuple(validation))
    return model.predict_distribution(test.X), model.best_iteration_


def _fit_catboost(training: Rows, validation: Rows, test: Rows, **arguments: Any) -> tuple[Normal, int]:
    from catboost import CatBoostRegressor  # type: ignore[import-untyped, import-not-found, unused-ignore]

    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        iterations=MAX_ROUNDS,
        early_stopping_rounds=PATIENCE,
        thread_count=torch.get_num_threads(),
        verbose=False,
        allow_writing_files=False,
        **arguments,
    )
    model.fit(*training, eval_set=tuple(validation))
    mean, variance = torch.from_numpy(model.predict(test.X)).T
    return Normal(mean, variance.sqrt()), model.tree_count_
