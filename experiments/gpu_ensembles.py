"""AdaBoost on trees, bagging, nets and blends on a CUDA device, beside the same work on the host."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn.base import clone

import torch_boost as tb
from experiments.blends import our_stack
from experiments.gpu_setting import Setting
from experiments.measuring import seconds, table
from experiments.nets import bagged_nets
from experiments.stumps import Size


def ensembles(setting: Setting) -> Iterator[str]:
    n_rows = setting.rows(500_000)
    n_rounds = max(1, setting.rounds // 5)
    X, y, X_test, y_test = (part[:n_rows] for part in setting.data)
    models = {
        "64 bagged stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier("gini"), 64),
        f"{n_rounds} boosted trees of depth 3": tb.AdaBoostClassifier(
            tb.DecisionTreeClassifier(max_depth=3), n_estimators=n_rounds
        ),
        "Five-fold stacking": our_stack(n_rounds),
    }
    rows = []
    for name, template in models.items():
        for place in (setting.on, {"device": torch.device("cpu")}):
            model = clone(template).set_params(random_state=0, verbose=False, **place)
            model.fit(X[:200], y[:200]).predict(X[:200])  # compiling
            laps = [f"{seconds(work):.3f}" for work in (partial(model.fit, X, y), partial(model.predict, X_test))]
            rows.append((name, place["device"], *laps, f"{100 * model.score(X_test, y_test):.2f}"))
    yield f"### Ensembles: {len(X):,} x {setting.features}"
    yield table(("Model", "Device", "Fit, s", "Predict, s", "Test accuracy, %"), rows)


def nets(setting: Setting) -> Iterator[str]:
    return bagged_nets(Size(setting.scale / 10, repeats=1), setting.device)
