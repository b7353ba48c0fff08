"""Boosted stumps on a CUDA device: against the reference path, the copy bandwidth and the histogram libraries."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import torch_boost as tb
from experiments.benchmarks.gpu.measuring import profile, step_ms
from experiments.benchmarks.gpu.setting import Setting, xgboost_on
from experiments.benchmarks.measuring import seconds, timed
from experiments.benchmarks.stumps import ALGORITHMS
from experiments.markdown import percent, table
from torch_boost.data.synthetic import make_table
from torch_boost.data.table import encode_table
from torch_boost.ensembles.rules import Discrete, RuleContext
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import Backend, Criterion, Problem, tolerance

N_CLASSES = 2
MEMBERS = 32

# The minimum that a round moves in device memory.
BYTES_PER_CELL = 4  # the index
BYTES_PER_ROW = 62  # 8 + 20 + 8 + 5 + 21, by the round's steps

TILING_CHANGES: list[dict[str, Any]] = [
    {},
    {"bands": 0},
    {"bands": 1},
    {"bands": 2},
    {"bands": 6},
    {"cells": 256},
    {"summed_bins": 2},
]


class BoosterTimes(NamedTuple):
    setup_seconds: float
    round_ms: float

    def cells(self) -> tuple[str, str]:
        return f"{self.setup_seconds:.3f}", f"{self.round_ms:.3f}"


def _time_booster(X: Any, y: Any, n_rounds: int, **arguments: Any) -> BoosterTimes:
    tb.Booster(X[:200], y[:200], **arguments).step()  # checks and compiles the kernels
    booster, setup_seconds = timed(partial(tb.Booster, X, y, **arguments))
    return BoosterTimes(setup_seconds, step_ms(booster.step, n_rounds))


def fit(setting: Setting) -> Iterator[str]:
    X, y, _, _ = setting.data
    n_rounds = setting.timed_rounds
    times = {name: _time_booster(X, y, n_rounds, algorithm=name, **setting.on_device) for name in ALGORITHMS}

    X_device = torch.from_numpy(X).to(setting.device)
    y_device = torch.from_numpy(y).to(setting.device)
    times["discrete, X already on the device"] = _time_booster(X_device, y_device, n_rounds, **setting.on_device)

    reference = _time_booster(X, y, max(1, n_rounds // 10), device=setting.device, backend="torch")
    times["discrete, reference path"] = reference

    rows = [(name, *time.cells(), f"{reference.round_ms / time.round_ms:.1f}") for name, time in times.items()]
    yield setting.heading("Rounds")
    yield table(("Model", "Set-up, s", "Round, ms", "Times the reference"), rows)
    yield _bandwidth_bound(setting)

    model = tb.AdaBoostClassifier(n_estimators=setting.rounds, verbose=False, **setting.on_device)
    module = model.fit(X_device, y_device).module_
    yield f"Predicting those rows with {setting.rounds} stumps takes {step_ms(partial(module, X_device), 5):.3f} ms."


def _bandwidth_bound(setting: Setting) -> str:
    """Say how short a round could be, if it moved its memory as fast as a copy within the device does."""
    source = torch.zeros(setting.rows(2**30), dtype=torch.uint8, device=setting.device)
    copy_seconds = step_ms(partial(torch.empty_like(source).copy_, source), 20) / 1e3
    bytes_per_second = 2 * len(source) / copy_seconds  # each byte is read and written

    X = setting.data.X
    round_bytes = BYTES_PER_CELL * X.size + BYTES_PER_ROW * len(X)
    return (
        f"A copy moves {bytes_per_second / 1e9:,.1f} GB/s. A round must move {round_bytes / 1e9:.2f} GB (calculated), "
        f"so its lower bound is {1e3 * round_bytes / bytes_per_second:.3f} ms."
    )


def batch(setting: Setting) -> Iterator[str]:
    X, y, _, _ = setting.data
    backend = make_backend(setting.backend, encode_table(X), setting.device, N_CLASSES)
    log_counts = _bootstrap_counts(len(y), setting.device).log_()

    times = {}
    for n_members in (1, 4, MEMBERS):
        times[n_members] = step_ms(_discrete_round(backend, log_counts[:n_members], y), setting.timed_rounds)

    rows = [(n_members, f"{time:.3f}", f"{time / (n_members * times[1]):.2f}") for n_members, time in times.items()]
    yield setting.heading("Bootstrap members in one batch")
    yield table(("Members", "Round, ms", "Fraction of as many single rounds"), rows)


def _bootstrap_counts(n_rows: int, device: torch.device) -> Tensor:
    """Return how often each member drew each row: [members, rows]."""
    generator = torch.Generator(device).manual_seed(0)
    counts = torch.zeros((MEMBERS, n_rows), dtype=torch.float64, device=device)
    for member in range(MEMBERS):
        drawn_rows = torch.randint(n_rows, (n_rows,), generator=generator, device=device)
        counts[member] = drawn_rows.bincount(minlength=n_rows)
    return counts


def _discrete_round(backend: Backend, log_weights: Tensor, labels: np.ndarray) -> Callable[[], None]:
    """Start boosting from `log_weights` [members, rows], and return the function that runs a round."""
    n_members, n_rows = log_weights.shape
    classes = torch.from_numpy(labels).to(log_weights.device).expand_as(log_weights)
    weights = backend.boost(Problem(Criterion.ERROR, N_CLASSES), log_weights, classes)

    ones = log_weights.new_ones(n_members)
    terms = RuleContext(
        learning_rate=1.0,
        n_classes=N_CLASSES,
        live_classes=N_CLASSES * ones,
        n_rows=n_rows * ones,
        tolerance=tolerance(n_rows),
        leaves_are_classes=False,
    )
    rule = Discrete(terms, weights.xp)
    running = ones.bool() if weights.xp is torch else ones.bool().numpy()

    def run_round() -> None:
        class_weights = weights.best_splits().class_weights
        votes = rule.vote(class_weights)[0]
        weights.scale(-votes, running)

    return run_round


def tuning(setting: Setting) -> Iterator[str]:
    from torch_boost.kernels.cuda.search import TritonBackend  # only this part cannot run without Triton

    X, y, _, _ = setting.data
    backend = TritonBackend(encode_table(X), setting.device, N_CLASSES)
    default_tiling = backend.tiling
    log_weights = torch.zeros((1, len(y)), dtype=torch.float64, device=setting.device)

    rows = []
    for change in TILING_CHANGES:
        backend.tiling = default_tiling._replace(**change)
        time = step_ms(_discrete_round(backend, log_weights, y), setting.timed_rounds)
        rows.append((change or "none", f"{time:.3f}"))
    yield setting.heading("Other tilings")
    yield table(("Change to `Tiling`", "Round, ms"), rows)

    backend.tiling = default_tiling
    yield profile(_discrete_round(backend, log_weights, y), setting.timed_rounds)


def against_baselines(setting: Setting) -> Iterator[str]:
    X, y, X_test, y_test = setting.data
    make_ours = partial(tb.AdaBoostClassifier, n_estimators=setting.rounds, verbose=False, **setting.on_device)
    torch.cuda.empty_cache()  # the baselines have allocators of their own
    factories: dict[str, Callable[[], Any]] = {"discrete": make_ours, **_baseline_factories(setting)}

    rows = []
    for name, make_model in factories.items():
        make_model().fit(X[:200], y[:200])  # compiles the kernels
        model = make_model()
        time = seconds(partial(model.fit, X, y))
        predicted = model.predict(X_test).ravel() > 0.5  # Py-Boost predicts probabilities
        rows.append((name, f"{time:.3f}", percent(np.mean(predicted == y_test))))
    yield setting.heading(f"{setting.rounds} rounds at depth 1, from a table on the host")
    yield table(("Model", "Fit, s", "Test accuracy, %"), rows)

    missing = [name for name in ("Py-Boost", "XGBoost") if name not in factories]
    if missing:
        yield f"Not installed for this device: {', '.join(missing)}."


def _baseline_factories(setting: Setting) -> dict[str, Callable[[], Any]]:
    """Return a factory for each histogram library that can run on the device."""
    factories: dict[str, Callable[[], Any]] = {}
    make_xgboost = xgboost_on(setting.device)
    if make_xgboost:
        factories["XGBoost"] = partial(make_xgboost, n_estimators=setting.rounds, max_depth=1, learning_rate=1.0)
    if setting.device.type == "cuda" and find_spec("py_boost"):
        import py_boost

        factories["Py-Boost"] = partial(py_boost.GradientBoosting, "bce", ntrees=setting.rounds, lr=1.0, max_depth=1)
    return factories


def large(setting: Setting) -> Iterator[str]:
    X, y = _generate_in_chunks(n_chunks=20, chunk_rows=setting.rows(5_000_000), n_features=setting.features)

    on_gpu = setting.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    times = _time_booster(X, y, setting.timed_rounds, **setting.on_device)
    peak_gigabytes = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_gpu else "-"

    yield f"### A large table on the host: {len(X):,} x {setting.features}"
    yield table(("Set-up, s", "Round, ms", "Peak device memory, GB"), [(*times.cells(), peak_gigabytes)])


def _generate_in_chunks(n_chunks: int, chunk_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one generated table, whose chunks are made on several threads."""
    X = np.empty((n_chunks, chunk_rows, n_features), np.float32)
    y = np.empty((n_chunks, chunk_rows), np.int8)

    def generate(chunk: int) -> None:
        X[chunk], y[chunk] = make_table(chunk_rows, n_features, seed=chunk)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(generate, range(n_chunks)))  # reading the results raises any thread's error
    return X.reshape(-1, n_features), y.ravel()
