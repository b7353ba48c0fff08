"""Serving boosted trees: one row at a time against XGBoost, and in ONNX Runtime against the module."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

import torch_boost as tb
from experiments.benchmarks.gradient_boosting import count_rounds, make_baselines, make_ours
from experiments.benchmarks.measuring import OURS, race
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table

CATEGORIES = (4, 8, 16, 30, 60, 200)  # in each categorical column of the mixed table


def single_rows(size: Size) -> Iterator[str]:
    if not find_spec("xgboost"):
        yield "Timing single rows needs XGBoost."
        return

    X, y = make_table(size.rows(50_000))
    n_rounds = count_rounds(size)
    n_calls = size.rows(1000)
    cells = []
    for name, rows in _tables(X).items():
        models = {OURS: make_ours(n_rounds), "XGBoost": make_baselines(n_rounds)["XGBoost"]}
        requests = [rows[row : row + 1] for row in range(n_calls)]
        for model in models.values():
            model.fit(rows, y).predict_proba(requests[0])  # which also compiles our kernel

        runners = {library: partial(_serve, model.predict_proba, requests) for library, model in models.items()}
        times = race(runners, size.repeats)
        microseconds = [f"{1e6 * seconds / n_calls:.0f}" for seconds in times.values()]
        cells.append((name, *microseconds, f"{times[OURS] / times['XGBoost']:.2f}"))

    yield f"### Single rows: `predict_proba` of {n_rounds} boosted trees on {X.shape[1]} columns"
    yield table(("Input", "torch_boost, µs", "XGBoost, µs", "Fraction of XGBoost's time"), cells)


def onnx_runtime(size: Size) -> Iterator[str]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        yield "Timing ONNX needs onnx and onnxruntime."
        return

    X, y = make_table(size.rows(50_000))
    n_rounds = count_rounds(size)
    n_rows = size.rows(10_000)
    cells = []
    for name, rows in _tables(X).items():
        model = make_ours(n_rounds).fit(rows, y)
        encoded = model.encode(rows[:n_rows]).double().contiguous()
        by_module = partial(model.as_module("proba"), encoded)
        by_onnx = partial(_session(model).run, ["probabilities"], {"X": encoded.numpy()})

        difference = np.abs(by_module().numpy() - by_onnx()[0]).max()  # this also compiles our kernel
        times = race({"module": by_module, "onnx": by_onnx}, size.repeats)
        milliseconds = [f"{1e3 * seconds:.1f}" for seconds in times.values()]
        cells.append((name, *milliseconds, f"{times['onnx'] / times['module']:.1f}", f"{difference:.0e}"))

    yield f"### ONNX Runtime: {n_rounds} boosted trees on {n_rows:,} x {X.shape[1]}"
    yield table(("Fitted on", "Module, ms", "ONNX Runtime, ms", "Times the module's", "Largest difference"), cells)


def _tables(X: np.ndarray) -> dict[str, Any]:
    """Return `X`, and a frame in which some of its columns have become categories of text, in no useful order."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, n_categories in zip(frame.columns, CATEGORIES, strict=False):
        texts = np.char.add("level ", rng.permutation(n_categories).astype(str))
        frame[name] = pd.Categorical(texts[pd.qcut(frame[name].rank(method="first"), n_categories, labels=False)])
    return {"An array": X, f"A DataFrame with {len(CATEGORIES)} columns of categories": frame}


def _serve(predict: Callable[[Any], Any], requests: list[Any]) -> None:
    for request in requests:
        predict(request)


def _session(model: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads spin in the module's turn
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        tb.to_onnx(model, path)
        return onnxruntime.InferenceSession(path, options)
