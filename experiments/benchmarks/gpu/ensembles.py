"""AdaBoost on trees, bagging, nets and blends on a CUDA device, beside the same work on the host."""

from collections.abc import Iterator

from sklearn.base import clone

import torch_boost as tb
from experiments.benchmarks.blends import our_stack
from experiments.benchmarks.gpu.measuring import fit_and_predict
from experiments.benchmarks.gpu.setting import ON_HOST, Setting
from experiments.benchmarks.nets import bagged_nets
from experiments.benchmarks.size import Size
from experiments.markdown import table


def ensembles(setting: Setting) -> Iterator[str]:
    data = setting.data.head(setting.rows(500_000))
    warm_up = data.head(200)
    n_rounds = max(1, setting.rounds // 5)
    tree = tb.DecisionTreeClassifier(max_depth=3)
    templates = {
        "64 bagged stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier("gini"), 64),
        f"{n_rounds} boosted trees of depth 3": tb.AdaBoostClassifier(tree, n_estimators=n_rounds),
        "Five-fold stacking": our_stack(n_rounds),
    }

    rows = []
    for name, template in templates.items():
        for placement in (setting.on_device, ON_HOST):
            model = clone(template).set_params(random_state=0, verbose=False, **placement)
            model.fit(warm_up.X, warm_up.y).predict(warm_up.X)  # compiles the kernels
            rows.append((name, placement["device"], *fit_and_predict(model, data)))
    yield f"### Ensembles: {data.dimensions()}"
    yield table(("Model", "Device", "Fit, s", "Predict, s", "Test accuracy, %"), rows)


def nets(setting: Setting) -> Iterator[str]:
    return bagged_nets(Size(setting.scale / 10, repeats=1), setting.device)
