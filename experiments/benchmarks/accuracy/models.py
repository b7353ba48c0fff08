"""The models, all at their defaults but for the seed, the threads and their messages."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import pandas as pd
import torch

import torch_boost as tb
from experiments.benchmarks.accuracy.tables import Task

QUIET_AND_SEEDED = {"random_state": 0, "verbose": False}


def _as_it_is(task: Task) -> Task:
    return task


class Model(NamedTuple):
    title: str
    library: str  # as it is imported
    make: Callable[[Task], Any]
    prepare: Callable[[Task], Task] = _as_it_is  # which is not timed


def _auto(task: Task) -> Any:
    return getattr(tb, f"Auto{task.kind}")(**QUIET_AND_SEEDED)


def _auto_without_nets(task: Task) -> Any:
    return getattr(tb, f"Auto{task.kind}")(nets=False, **QUIET_AND_SEEDED)


def _gradient_boosting(task: Task) -> Any:
    return getattr(tb, f"GradientBoosting{task.kind}")(**QUIET_AND_SEEDED)


def _net_in_folds(task: Task) -> Any:
    net = getattr(tb, f"Net{task.kind}")()
    return getattr(tb, f"Blending{task.kind}")([("net", net)], cv=5, refit=False, **QUIET_AND_SEEDED)


def _catboost(task: Task) -> Any:
    return getattr(import_module("catboost"), f"CatBoost{task.kind}")(
        cat_features=task.categorical_columns(),
        thread_count=torch.get_num_threads(),
        verbose=0,
        allow_writing_files=False,
    )


def _lightgbm(task: Task) -> Any:
    return getattr(import_module("lightgbm"), f"LGBM{task.kind}")(n_jobs=torch.get_num_threads(), verbose=-1)


def _xgboost(task: Task) -> Any:
    return getattr(import_module("xgboost"), f"XGB{task.kind}")(enable_categorical=True, n_jobs=torch.get_num_threads())


def _with_missing_as_a_category(task: Task) -> Task:
    """CatBoost refuses a missing value in a categorical column."""
    columns = task.categorical_columns()

    def filled(X: pd.DataFrame) -> pd.DataFrame:
        text = X.astype(dict.fromkeys(columns, object)).fillna(dict.fromkeys(columns, "nan"))
        return text.astype(dict.fromkeys(columns, "category"))

    return task._replace(X_train=filled(task.X_train), X_test=filled(task.X_test))


MODELS = {
    "auto": Model("Auto", "torch_boost", _auto),
    "auto-trees": Model("Auto(nets=False)", "torch_boost", _auto_without_nets),
    "gradient": Model("Gradient boosting", "torch_boost", _gradient_boosting),
    "net": Model("Net, five folds", "torch_boost", _net_in_folds),
    "catboost": Model("CatBoost", "catboost", _catboost, _with_missing_as_a_category),
    "lightgbm": Model("LightGBM", "lightgbm", _lightgbm),
    "xgboost": Model("XGBoost", "xgboost", _xgboost),
}
