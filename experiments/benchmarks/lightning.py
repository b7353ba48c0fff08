"""What Lightning adds to a plain `fit`."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from experiments.benchmarks.measuring import race
from experiments.benchmarks.size import Size
from experiments.benchmarks.stumps import make_ours
from experiments.markdown import table
from torch_boost.cli.main import main
from torch_boost.data.synthetic import make_table
from torch_boost.lightning import EnsembleModule, TableData

FIT = "`fit`"
GENERATE_AND_FIT = "Generating and `fit`"


def overhead(size: Size) -> Iterator[str]:
    n_rows = size.rows(1_000_000)
    n_rounds = size.rounds
    X, y = make_table(n_rows)
    against_fit = {
        FIT: lambda: make_ours(n_rounds).fit(X, y),
        "`Trainer` with a CSV logger and a checkpoint": lambda: _fit_with_trainer(X, y, n_rounds),
        "The same, logging every round": lambda: _fit_with_trainer(X, y, n_rounds, log_every_n_steps=1),
    }
    against_generating = {
        GENERATE_AND_FIT: lambda: make_ours(n_rounds).fit(*make_table(n_rows)),
        "`torch-boost run`, which also generates, scores and plots": lambda: _run_config(n_rows, n_rounds),
    }

    _run_config(n_rows, n_rounds)  # keeps imports and compiling out of the times
    times = race(against_fit | against_generating, size.repeats)

    rows = []
    for name, time in times.items():
        baseline = FIT if name in against_fit else GENERATE_AND_FIT
        rows.append((name, f"{time:.2f}", f"{time / times[baseline]:.2f}"))
    yield f"### Through Lightning: {n_rows:,} x {X.shape[1]}, {n_rounds} rounds of `discrete`"
    yield table(("Way", "Time, s", "Times the plain way"), rows)


def _fit_with_trainer(X: np.ndarray, y: np.ndarray, n_rounds: int, **settings: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            accelerator="cpu",
            max_epochs=1,
            logger=CSVLogger(folder),
            enable_progress_bar=False,
            enable_model_summary=False,
            **settings,
        )
        trainer.fit(EnsembleModule(make_ours(n_rounds)), TableData((X, y)))


def _run_config(n_rows: int, n_rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        config = Path(folder, "config.yaml")
        config.write_text("{data: {train: synthetic}, model: {class_path: AdaBoostClassifier}}")
        overrides = f"--data.n_rows {n_rows} --model.n_estimators {n_rounds} --trainer.accelerator cpu"
        status = main(["run", str(config), "--out", str(Path(folder, "out")), *overrides.split()])
    if status:
        raise RuntimeError("torch-boost run failed.")
