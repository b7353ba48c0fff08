"""Boosted stumps on a CUDA device: against the reference path, the copy bandwidth and the approximate libraries."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

import torch_boost as tb
from experiments.gpu_setting import Setting, profile, step_ms, xgboost_on
from experiments.measuring import seconds, table
from torch_boost.data import synthetic
from torch_boost.data.table import encode_table
from torch_boost.ensembles.rules import Discrete, Terms
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.interface import Backend, Criterion, Problem, tolerance

MEMBERS = 32
BYTES_PER_CELL, BYTES_PER_ROW = 4, 62  # the least that a round moves: the index, and 8 + 20 + 8 + 5 + 21 by its steps


def copy_bandwidth(setting: Setting) -> float:
    """Return the bytes read and written per second by a copy within the device."""
    source = torch.zeros(setting.rows(2**30), dtype=torch.uint8, device=setting.device)
    return 2e3 * len(source) / step_ms(partial(torch.empty_like(source).copy_, source), 20)


def _timed_booster(X: Any, y: Any, n_rounds: int, **arguments: Any) -> tuple[float, float]:
    """Return the seconds of set-up, and the milliseconds of a round."""
    tb.Booster(X[:200], y[:200], **arguments).step()  # the kernels' check, and compiling
    made: list[tb.Booster] = []
    return seconds(lambda: made.append(tb.Booster(X, y, **arguments))), step_ms(made[0].step, n_rounds)


def fit(setting: Setting) -> Iterator[str]:
    X, y = setting.data[:2]
    on = setting.on
    n_rounds = setting.timed_rounds
    times = {name: _timed_booster(X, y, n_rounds, algorithm=name, **on) for name in ("discrete", "real", "gentle")}
    there = [torch.from_numpy(part).to(setting.device) for part in (X, y)]
    times["discrete, X already on the device"] = _timed_booster(there[0], there[1], n_rounds, **on)
    plain = _timed_booster(X, y, max(1, n_rounds // 10), device=setting.device, backend="torch")
    times["discrete, reference path"] = plain
    rows = [(name, f"{start:.3f}", f"{lap:.3f}", f"{plain[1] / lap:.1f}") for name, (start, lap) in times.items()]
    yield setting.title("Rounds")
    yield table(("Model", "Set-up, s", "Round, ms", "Times the reference"), rows)

    rate = copy_bandwidth(setting)
    moved = BYTES_PER_CELL * X.size + BYTES_PER_ROW * len(X)
    yield (
        f"A copy moves {rate / 1e9:,.1f} GB/s. A round must move {moved / 1e9:.2f} GB (calculated), so its floor is "
        f"{1e3 * moved / rate:.3f} ms."
    )
    module = tb.AdaBoostClassifier(n_estimators=setting.rounds, verbose=False, **on).fit(*there).module_
    yield f"Predicting those rows with {setting.rounds} stumps takes {step_ms(partial(module, there[0]), 5):.3f} ms."


def _discrete_round(backend: Backend, log_weights: Tensor, labels: np.ndarray) -> Callable[[], None]:
    """Start boosting from `log_weights` [members, rows], and return the function that runs a round."""
    classes = torch.from_numpy(labels).to(log_weights.device).expand_as(log_weights)
    weights = backend.boost(Problem(Criterion.ERROR, 2), log_weights, classes)
    each = log_weights.new_ones(len(classes))
    rule = Discrete(Terms(1.0, 2, 2 * each, len(labels) * each, tolerance(len(labels)), False), weights.xp)
    running = each.bool() if weights.xp is torch else each.bool().numpy()
    return lambda: weights.scale(-rule.vote(weights.best_splits().class_weights)[0], running)


def batch(setting: Setting) -> Iterator[str]:
    X, y = setting.data[:2]
    backend = make_backend(setting.backend, encode_table(X), setting.device, 2)
    generator = torch.Generator(setting.device).manual_seed(0)
    log_counts = torch.zeros((MEMBERS, len(y)), dtype=torch.float64, device=setting.device)
    for counts in log_counts:
        counts.copy_(torch.randint(len(y), y.shape, generator=generator, device=setting.device).bincount(None, len(y)))
    log_counts.log_()
    times = {n: step_ms(_discrete_round(backend, log_counts[:n], y), setting.timed_rounds) for n in (1, 4, MEMBERS)}
    yield setting.title("Bootstrap members in one batch")
    rows = [(n, f"{lap:.3f}", f"{lap / (n * times[1]):.2f}") for n, lap in times.items()]
    yield table(("Members", "Round, ms", "Share of as many single rounds"), rows)


def tuning(setting: Setting) -> Iterator[str]:
    from torch_boost.kernels.cuda.search import TritonBackend

    X, y = setting.data[:2]
    backend = TritonBackend(encode_table(X), setting.device, 2)
    default = backend.tiling
    equal = torch.zeros((1, len(y)), dtype=torch.float64, device=setting.device)
    changes: list[dict[str, Any]] = [{}, *({"bands": n} for n in (0, 1, 2, 6)), {"cells": 256}, {"summed_bins": 2}]
    rows = []
    for change in changes:
        backend.tiling = default._replace(**change)
        rows.append((change or "none", f"{step_ms(_discrete_round(backend, equal, y), setting.timed_rounds):.3f}"))
    yield setting.title("Other tilings")
    yield table(("Change to `Tiling`", "Round, ms"), rows)
    backend.tiling = default
    yield profile(_discrete_round(backend, equal, y), setting.timed_rounds)


def _installed_peers(setting: Setting) -> dict[str, Callable[[], Any]]:
    """Return a maker for each approximate library that can run on the device."""
    found: dict[str, Callable[[], Any]] = {}
    if xgboost := xgboost_on(setting.device):
        found["XGBoost"] = partial(xgboost, n_estimators=setting.rounds, max_depth=1, learning_rate=1.0)
    if setting.device.type == "cuda" and find_spec("py_boost"):
        import py_boost

        found["Py-Boost"] = partial(py_boost.GradientBoosting, "bce", ntrees=setting.rounds, lr=1.0, max_depth=1)
    return found


def peers(setting: Setting) -> Iterator[str]:
    X, y, X_test, y_test = setting.data
    makers = {"discrete": partial(tb.AdaBoostClassifier, n_estimators=setting.rounds, verbose=False, **setting.on)}
    rows = []
    torch.cuda.empty_cache()  # the peers have allocators of their own
    for name, make in (makers | _installed_peers(setting)).items():
        make().fit(X[:200], y[:200])
        model = make()
        time = seconds(partial(model.fit, X, y))
        rows.append((name, f"{time:.3f}", f"{100 * np.mean((model.predict(X_test).ravel() > 0.5) == y_test):.2f}"))
    yield setting.title(f"{setting.rounds} rounds at depth 1, from a table on the host")
    yield table(("Model", "Fit, s", "Test accuracy, %"), rows)
    if absent := sorted({"XGBoost", "Py-Boost"} - {row[0] for row in rows}):
        yield f"Not installed for this device: {', '.join(absent)}."


def large(setting: Setting) -> Iterator[str]:
    n_parts = 20
    n_rows = setting.rows(5_000_000)
    X = np.empty((n_parts, n_rows, setting.features), np.float32)
    y = np.empty((n_parts, n_rows), np.int8)

    def generate(seed: int) -> None:
        X[seed], y[seed] = synthetic.make_table(n_rows, setting.features, seed)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(generate, range(n_parts)))
    if on_card := setting.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    start, lap = _timed_booster(X.reshape(y.size, -1), y.ravel(), setting.timed_rounds, **setting.on)
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_card else "-"
    yield f"### A large table on the host: {y.size:,} x {setting.features}"
    yield table(("Set-up, s", "Round, ms", "Peak device memory, GB"), [(f"{start:.3f}", f"{lap:.3f}", peak)])
