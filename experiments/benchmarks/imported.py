"""Predicting with an imported model, beside the library that trained it."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch

import torch_boost as tb
from experiments.benchmarks.gradient_boosting import count_rounds
from experiments.benchmarks.measuring import OURS, race
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table

N_CATEGORICAL = 4
N_CATEGORIES = 20

Case = tuple[str, Any, Callable[[Any], Any], Any]  # a name, an unfitted model, its importer and the table


def against_own_library(size: Size) -> Iterator[str]:
    X, y = make_table(size.rows(100_000))
    n_rounds = count_rounds(size)
    rows = []
    for name, model, importer, given in _cases(X, n_rounds):
        model.fit(given, y)
        rows.append((name, *_compare(model, importer(model), given, size.repeats)))
    if not rows:
        yield "Timing imported models needs XGBoost or LightGBM."
        return

    yield f"### Imported models of {n_rounds} trees: predicting {X.shape[0]:,} x {X.shape[1]}"
    yield table(("Model", "torch_boost, s", "Its own library, s", "Times as fast", "Largest difference"), rows)


def _cases(X: np.ndarray, n_rounds: int) -> Iterator[Case]:
    settings = {"n_estimators": n_rounds, "learning_rate": 0.1, "n_jobs": torch.get_num_threads()}
    frame = _with_categories(X)
    if find_spec("xgboost"):
        import xgboost

        make = partial(xgboost.XGBClassifier, enable_categorical=True, **settings)
        yield "XGBoost, depth 6", make(), tb.from_xgboost, X
        yield "XGBoost, depth 10", make(max_depth=10), tb.from_xgboost, X
        yield f"XGBoost, depth 6, {N_CATEGORICAL} columns of categories", make(), tb.from_xgboost, frame
    if find_spec("lightgbm"):
        import lightgbm

        make = partial(lightgbm.LGBMClassifier, verbose=-1, **settings)
        yield "LightGBM, 31 leaves", make(), tb.from_lightgbm, X
        yield "LightGBM, 255 leaves", make(num_leaves=255), tb.from_lightgbm, X
        yield f"LightGBM, 31 leaves, {N_CATEGORICAL} columns of categories", make(), tb.from_lightgbm, frame


def _with_categories(X: np.ndarray) -> pd.DataFrame:
    """Return the table with its first columns cut into unordered categories."""
    frame = pd.DataFrame(X).add_prefix("x")
    labels = [f"c{number}" for number in range(N_CATEGORIES)]
    for name in frame.columns[:N_CATEGORICAL]:
        frame[name] = pd.cut(frame[name].rank(), N_CATEGORIES, labels=labels, ordered=False)
    return frame


def _compare(model: Any, imported: Any, X: Any, repeats: int) -> tuple[str, ...]:
    """Return the cells for both times, their ratio, and the largest difference between the probabilities."""
    ours = partial(imported.predict_proba, X)
    theirs = partial(model.predict_proba, X)
    difference = np.abs(ours() - theirs()).max()  # this also compiles our kernel
    times = race({OURS: ours, "library": theirs}, repeats)
    speedup = times["library"] / times[OURS]
    return f"{times[OURS]:.3f}", f"{times['library']:.3f}", f"{speedup:.1f}", f"{difference:.0e}"
