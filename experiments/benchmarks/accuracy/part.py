"""Fitting every model on every table."""

import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numba.core.event import install_recorder

from experiments.benchmarks.accuracy.figures import plot_by_table, plot_loss_against_time
from experiments.benchmarks.accuracy.models import MODELS, Model
from experiments.benchmarks.accuracy.results import NOMINAL_COVERAGE, Result, Results
from experiments.benchmarks.accuracy.selection import Selection
from experiments.benchmarks.accuracy.tables import MAX_ROWS, Task, load_task
from experiments.benchmarks.measuring import timed
from experiments.benchmarks.size import MIN_ROWS, Size
from torch_boost.io.atomic import replacing

MIN_COVERAGE_ROWS = 1001  # on fewer test rows, chance alone moves the coverage by several points
BUNDLED_ONLY = Selection()


def against_defaults(size: Size, selection: Selection = BUNDLED_ONLY) -> Iterator[str]:
    """Yield the tables at the end. Until then each table's row goes to stderr, and the figures are kept up to date."""
    max_rows = size.rows(MAX_ROWS)
    yield f"### Defaults on real tables of up to {max_rows:,} rows: test log loss or RMSE, and time to fit"

    selected = [MODELS[name] for name in selection.models]
    models = [model for model in selected if find_spec(model.library)]
    if models != selected:
        yield f"Not installed: {', '.join(model.title for model in selected if model not in models)}."
    if not models:
        return
    _warm_up(models)

    measured: list[Result] = []
    n_lines_shown = 0
    for name in selection.tables:
        task = load_task(name, selection.data, max_rows)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*categories that training did not see")  # as test rows often have
            measured += [_measure(model, name, model.prepare(task)) for model in models]
        results = Results(measured)

        lines = results.by_table().splitlines()
        print(*lines[n_lines_shown:], sep="\n", file=sys.stderr, flush=True)
        n_lines_shown = len(lines)
        if selection.figures:
            _save(results, selection.figures)

    yield results.by_table()
    if len(models) > 1:
        yield results.summary()
    if coverage := results.coverage():
        yield coverage


def _warm_up(models: list[Model]) -> None:
    """Keep out of the times what a library imports or starts on its first fit."""
    task = load_task("diabetes", None, MIN_ROWS)
    for model in models:
        model.make(task).fit(task.X_train, task.y_train)


def _measure(model: Model, table: str, task: Task) -> Result:
    # Which kernels a fit needs depends on the table. Numba takes this lock to compile one, or to read it from disk.
    with install_recorder("numba:compiler_lock") as compiling:
        fitted, seconds = _timed_fit(model, task)
    if compiling.buffer:
        fitted, seconds = _timed_fit(model, task)

    coverage = None
    if task.kind == "Regressor" and hasattr(fitted, "predict_interval") and len(task.y_test) >= MIN_COVERAGE_ROWS:
        coverage = task.coverage(fitted, NOMINAL_COVERAGE)
    return Result(table, model.title, task.loss(fitted), seconds, coverage)


def _timed_fit(model: Model, task: Task) -> tuple[Any, float]:
    return timed(partial(model.make(task).fit, task.X_train, task.y_train))


def _save(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / "accuracy.csv") as scratch:
        results.frame.to_csv(scratch, index=False)
    with replacing(folder / "accuracy-by-table.png") as scratch:
        plot_by_table(results).savefig(scratch, dpi=120)
    with replacing(folder / "accuracy-against-time.png") as scratch:
        plot_loss_against_time(results).savefig(scratch, dpi=120)
