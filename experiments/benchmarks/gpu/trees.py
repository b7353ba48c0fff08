"""Trees on a CUDA device: the kernels' checks, gradient boosting beside XGBoost, and a forest beside the host."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch

import torch_boost as tb
from experiments.benchmarks.gpu.measuring import fit_and_predict, profile, step_ms
from experiments.benchmarks.gpu.setting import ON_HOST, Setting, xgboost_on
from experiments.benchmarks.gradient_boosting import DEPTH, LEARNING_RATE, MIN_LEAF_ROWS
from experiments.benchmarks.measuring import OURS, seconds, timed
from experiments.markdown import table
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.kernels.cuda.check import check_binned, check_prediction, check_search, check_trees, fault

SPARE_ROUNDS = 5  # for the first round, the warm-up of `step_ms` and the profile
PUBLISHED = (
    "Its published times, on other tables, are 3.6 s on an H100 for 100 trees of depth 10 on 10M rows of flights "
    "(szilard/GBM-perf, issue 57), and 10.8 s on an A100 for HIGGS at depth 8 (dmlc/xgboost, issue 8118)."
)
WHOLE_FITS = (  # the rows, the depth, and whether `X` is on the device already
    (10_000_000, DEPTH, False),
    (10_000_000, DEPTH, True),
    (10_000_000, 10, True),
    (1_000_000, DEPTH, True),
    (100_000, DEPTH, True),
)


def checks(setting: Setting) -> Iterator[str]:
    yield "### The kernels against the reference, with the time to compile them"
    problems = []
    for check in (check_binned, check_prediction, check_search, check_trees):
        problem, time = timed(partial(fault, check, setting.device))
        problems.append(problem)
        yield f"`{check.__name__}` after {time:.0f} s: {problem or 'passed'}"
    if any(problems):
        raise RuntimeError("Some kernels cannot be used.")


def boosting(setting: Setting) -> Iterator[str]:
    n_rounds = max(2, setting.rounds // 5)
    warm_up = setting.data.head(200)
    ours = tb.GradientBoostingClassifier(n_estimators=n_rounds + SPARE_ROUNDS, verbose=False, **setting.on_device)
    ours.fit(warm_up.X, warm_up.y)  # checks and compiles the kernels
    yield from _single_rounds(ours, n_rounds, setting)

    models = {OURS: ours.set_params(n_estimators=n_rounds)}
    make_xgboost = xgboost_on(setting.device)
    if make_xgboost:
        min_hessian = MIN_LEAF_ROWS / 4  # what so many rows have at most
        models["XGBoost"] = make_xgboost(
            n_estimators=n_rounds, learning_rate=LEARNING_RATE, min_child_weight=min_hessian
        )
    else:
        yield f"XGBoost is not installed for this device, so there is no baseline in this run. {PUBLISHED}"

    rows = []
    for name, model in models.items():
        model.fit(warm_up.X, warm_up.y).predict(warm_up.X)
        for n_rows, depth, on_device in WHOLE_FITS:
            data = setting.data.head(setting.rows(n_rows))
            if on_device and not find_spec("cupy"):  # through which XGBoost reads a tensor
                continue
            if on_device:
                data = data._replace(X=torch.from_numpy(data.X).to(setting.device))
            torch.cuda.empty_cache()  # XGBoost has an allocator of its own
            cells = fit_and_predict(model.set_params(max_depth=depth), data)
            rows.append((name, f"{len(data.y):,}", depth, "device" if on_device else "host", *cells))
    yield f"Whole fits of {n_rounds} rounds, and predictions of rows on the host:"
    yield table(("Model", "Rows", "Depth", "X is on the", "Fit, s", "Predict, s", "Test accuracy, %"), rows)


def _single_rounds(model: tb.GradientBoostingClassifier, n_rounds: int, setting: Setting) -> Iterator[str]:
    """Time a fit a round at a time, and profile its kernels."""
    data = setting.data
    training, setup_time = timed(partial(begin_training, model, LabelledRows(data.X, data.y)))
    step = partial(next, training.steps)
    setup_time += seconds(step)

    yield setting.heading(f"Gradient boosting at depth {DEPTH}, from a table on the host")
    yield f"Set-up and the first round take {setup_time:.3f} s, and a later round {step_ms(step, n_rounds):.3f} ms."
    yield profile(step, 2)


def atomics(setting: Setting) -> Iterator[str]:
    if setting.device.type != "cuda":
        yield "### Atomic additions\n\nThese are measured only on a CUDA device."
        return
    from experiments.benchmarks.gpu.atomics import rates

    yield from rates(setting)


def largest(setting: Setting) -> Iterator[str]:
    """The rows are overlapping windows of one series, so the table takes the host no more memory than a column."""
    n_rows = setting.rows(500_000_000)
    generator = torch.Generator(setting.device).manual_seed(0)
    series = torch.randn(n_rows + setting.features, generator=generator, device=setting.device).cpu()
    X = series[:-1].unfold(0, setting.features, 1)
    y = X[:, 0] + X[:, -1].abs() + series[setting.features :] > 1

    model = tb.GradientBoostingClassifier(n_estimators=2 * SPARE_ROUNDS, verbose=False, **setting.on_device)
    if setting.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    training, setup_time = timed(partial(begin_training, model, LabelledRows(X, y)))
    round_time = step_ms(partial(next, training.steps), SPARE_ROUNDS)

    yield f"### Gradient boosting on {n_rows:,} x {setting.features}"
    yield f"Set-up takes {setup_time:.1f} s, and a round {round_time:.1f} ms."
    if setting.device.type == "cuda":
        yield f"The device's peak memory is {torch.cuda.max_memory_allocated() / 1e9:.1f} GB."


def forest(setting: Setting) -> Iterator[str]:
    data = setting.data.head(setting.rows(1_000_000))
    n_trees = max(2, setting.rounds // 25)

    rows = []
    for placement in (setting.on_device, ON_HOST):
        model = tb.RandomForestClassifier(2, random_state=0, verbose=False, **placement)
        model.fit(data.X[:5000], data.y[:5000]).predict(data.X[:200])  # compiles the kernels
        model.set_params(n_estimators=n_trees)
        rows.append((placement["device"], *fit_and_predict(model, data)))
    yield f"### A forest of {n_trees} full trees: {data.dimensions()}"
    yield table(("Device", "Fit, s", "Predict, s", "Test accuracy, %"), rows)
