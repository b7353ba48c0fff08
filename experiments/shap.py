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
from experiments.gradient_boosting import count_rounds, ours
from experiments.measuring import race, table
from experiments.stumps import Size
from torch_boost.data.synthetic import make_table


def against_xgboost(size: Size) -> Iterator[str]:
    if not find_spec("xgboost"):
        yield "Timing SHAP values needs XGBoost."
        return
    X, y = make_table(size.rows(100_000))
    cases = [
        (f"{count_rounds(size)} boosted trees of depth 6", ours(count_rounds(size)), size.rows(10_000)),
        ("10 trees of full depth", tb.RandomForestRegressor(10, random_state=0, verbose=False), size.rows(200)),
    ]
    rows = [(name, f"{n_rows:,}", *_race(model.fit(X, y), X[:n_rows], size)) for name, model, n_rows in cases]
    yield f"### SHAP values: fitted on {X.shape[0]:,} x {X.shape[1]}"
    yield table(("Model", "Rows", "torch_boost, s", "XGBoost, s", "Times as fast", "Largest difference"), rows)


def _race(model: Any, X: np.ndarray, size: Size) -> tuple[str, ...]:
    import xgboost

    with TemporaryDirectory() as folder:
        tb.to_xgboost(model, path := Path(folder, "model.json"))
        booster = xgboost.Booster({"nthread": torch.get_num_threads()}, model_file=path)
    runners: dict[str, Any] = {
        "ours": partial(tb.analysis.shap_values, model, X),
        "theirs": partial(booster.predict, xgboost.DMatrix(X), pred_contribs=True),
    }
    difference = np.abs(runners["ours"]() - runners["theirs"]()).max()  # which also compiles our kernel
    own, theirs = race(runners, size.repeats).values()
    return f"{own:.2f}", f"{theirs:.2f}", f"{theirs / own:.1f}", f"{difference:.0e}"
