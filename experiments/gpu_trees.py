"""Trees on a CUDA device: the kernels' checks, gradient boosting beside XGBoost, and a forest beside the host."""

from collections.abc import Iterator
from functools import partial

import torch

import torch_boost as tb
from experiments.gpu_setting import Setting, profile, step_ms, xgboost_on
from experiments.gradient_boosting import RATE
from experiments.measuring import seconds, table
from torch_boost.estimators.base import begin_training
from torch_boost.estimators.training import Training
from torch_boost.kernels.cuda.check import check_prediction, check_search, check_trees, fault


def checks(setting: Setting) -> Iterator[str]:
    yield "### The kernels against the reference, with the time to compile them"
    faults = []
    for check in (check_search, check_trees, check_prediction):
        time = seconds(partial(fault, check, setting.device))
        faults.append(fault(check, setting.device))
        yield f"`{check.__name__}` after {time:.0f} s: {faults[-1] or 'passed'}"
    if any(faults):
        raise RuntimeError("Some kernels cannot be used.")


def boosting(setting: Setting) -> Iterator[str]:
    (X, y, X_test, y_test) = setting.data
    n_rounds = max(2, setting.rounds // 5)
    ours = tb.GradientBoostingClassifier(n_estimators=n_rounds + 5, verbose=False, **setting.on)
    ours.fit(X[:200], y[:200])  # the kernels' check, and compiling
    begun: list[Training] = []
    start = seconds(lambda: begun.append(begin_training(ours, X, y, None)))
    step = partial(next, begun[0].steps)
    start += seconds(step)
    yield setting.title("Gradient boosting at depth 6, from a table on the host")
    yield f"Set-up and the first round take {start:.3f} s, and a later round {step_ms(step, n_rounds):.3f} ms."
    yield profile(step, 2)
    del step, begun[0]

    models = {"torch_boost": ours.set_params(n_estimators=n_rounds)}
    if xgboost := xgboost_on(setting.device):
        models["XGBoost"] = xgboost(n_estimators=n_rounds, max_depth=6, learning_rate=RATE)
    for name, model in models.items():
        model.fit(X[:200], y[:200]).predict(X[:200])
        torch.cuda.empty_cache()  # XGBoost has an allocator of its own
        fit = seconds(partial(model.fit, X, y))
        predict = seconds(partial(model.predict, X_test))
        accuracy = 100 * model.score(X_test, y_test)
        yield f"{name} fits {n_rounds} rounds in {fit:.3f} s, and predicts in {predict:.3f} s, {accuracy:.2f}% right."


def forest(setting: Setting) -> Iterator[str]:
    X, y, X_test, y_test = (part[: setting.rows(1_000_000)] for part in setting.data)
    n_trees = max(2, setting.rounds // 5)
    rows = []
    for place in (setting.on, {"device": torch.device("cpu")}):
        model = tb.RandomForestClassifier(2, random_state=0, verbose=False, **place)
        model.fit(X[:5000], y[:5000]).set_params(n_estimators=n_trees).predict(X[:200])  # compiling
        laps = [f"{seconds(work):.3f}" for work in (partial(model.fit, X, y), partial(model.predict, X_test))]
        rows.append((place["device"], *laps, f"{100 * model.score(X_test, y_test):.2f}"))
    yield f"### A forest of {n_trees} full trees: {len(X):,} x {setting.features}"
    yield table(("Device", "Fit, s", "Predict, s", "Test accuracy, %"), rows)
