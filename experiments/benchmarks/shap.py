"""SHAP values against XGBoost's `pred_contribs`, on the same trees."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import torch_boost as tb
from experiments.benchmarks.gradient_boosting import count_rounds, make_ours
from experiments.benchmarks.measuring import OURS, race
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table


def against_xgboost(size: Size) -> Iterator[str]:
    if not find_spec("xgboost"):
        yield "Timing SHAP values needs XGBoost."
        return

    X, y = make_table(size.rows(100_000))
    n_rounds = count_rounds(size)
    cases = [
        (f"{n_rounds} boosted trees of depth 6", make_ours(n_rounds), size.rows(10_000)),
        ("10 trees of full depth", tb.RandomForestRegressor(10, random_state=0, verbose=False), size.rows(200)),
    ]
    rows = []
    for name, model, n_explained in cases:
        model.fit(X, y)
        rows.append((name, f"{n_explained:,}", *_compare(model, X[:n_explained], size.repeats)))
    yield f"### SHAP values: fitted on {X.shape[0]:,} x {X.shape[1]}"
    yield table(("Model", "Rows", "torch_boost, s", "XGBoost, s", "Times as fast", "Largest difference"), rows)


def _compare(model: Any, X: np.ndarray, repeats: int) -> tuple[str, ...]:
    """Return the cells for both times, their ratio, and the largest difference between the values."""
    import xgboost

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        tb.to_xgboost(model, path)
        booster = xgboost.Booster({"nthread": torch.get_num_threads()}, model_file=path)
    our_values = partial(tb.analysis.shap_values, model, X)
    xgboost_values = partial(booster.predict, xgboost.DMatrix(X), pred_contribs=True)

    difference = np.abs(our_values() - xgboost_values()).max()  # this also compiles our kernel
    times = race({OURS: our_values, "XGBoost": xgboost_values}, repeats)
    speedup = times["XGBoost"] / times[OURS]
    return f"{times[OURS]:.2f}", f"{times['XGBoost']:.2f}", f"{speedup:.1f}", f"{difference:.0e}"
