"""Boosted stumps, gradient boosting and a forest on sparse word counts: time, memory and scaling."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import torch_boost as tb
from experiments.benchmarks import gradient_boosting, stumps
from experiments.benchmarks.measuring import OURS, extra_peak_bytes, in_fresh_process, race, race_fits, race_predictions
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import Split
from experiments.markdown import percent, table

ROWS = 100_000
COLUMNS = 50_000
DOCUMENT_LENGTH = 130  # in words, of which about 100 are distinct
INFORMATIVE_WORDS = 2000  # the commonest words, on which the class depends


@cache
def word_counts(n_rows: int, n_columns: int, seed: int = 0) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return documents whose words have Zipf's frequencies, in no order of columns, and two classes.

    `seed` changes the documents. The words' columns and effects stay, so another seed gives test rows.
    """
    vocabulary_rng = np.random.default_rng(2**32)
    effects = vocabulary_rng.standard_normal(INFORMATIVE_WORDS) * np.log(np.arange(2, INFORMATIVE_WORDS + 2))
    effects = np.append(effects, 0.0)  # for all rarer words
    effect_of_rank = effects[np.arange(n_columns).clip(max=INFORMATIVE_WORDS)]
    column_of_rank = vocabulary_rng.permutation(n_columns)

    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, n_columns + 1)
    ranks = rng.choice(n_columns, (n_rows, DOCUMENT_LENGTH), p=frequencies / frequencies.sum())

    columns = column_of_rank[ranks].ravel()
    row_starts = np.arange(n_rows + 1) * DOCUMENT_LENGTH
    X = sparse.csr_matrix((np.ones(ranks.size, np.float32), columns, row_starts), (n_rows, n_columns))
    X.sum_duplicates()

    signal = effect_of_rank[ranks].sum(1)
    expected_signal = DOCUMENT_LENGTH * effect_of_rank @ frequencies / frequencies.sum()
    noise = rng.normal(0, signal.std() / 3, n_rows)
    y = (signal + noise > expected_signal).astype(np.int64)
    return X.copy(), y  # the copy drops the space that the duplicates took


class Case(NamedTuple):
    """One kind of ensemble. Both of its functions take the number of trees."""

    description: str
    rounds_per_tree: int  # how many of `Size.rounds` one of its trees stands for
    make_ours: Callable[[int], Any]
    make_baselines: Callable[[int], dict[str, Any]]

    def n_trees(self, size: Size) -> int:
        """Return 500 stumps, 100 boosted trees or 20 bagged ones in the full benchmark."""
        return max(2, size.rounds // self.rounds_per_tree)

    def title(self, size: Size) -> str:
        return f"{self.n_trees(size)} {self.description}"

    def compiled_model(self, size: Size) -> Any:
        """Return our model, unfitted, once its kernels are compiled."""
        model = self.make_ours(self.n_trees(size))
        X, y = word_counts(1000, 500)
        clone(model).set_params(n_estimators=2).fit(X, y).predict(X)
        return model


def _our_forest(n_trees: int) -> tb.RandomForestClassifier:
    return tb.RandomForestClassifier(n_trees, random_state=0, verbose=False)


def _forest_baselines(n_trees: int) -> dict[str, Any]:
    return {"scikit-learn": RandomForestClassifier(n_trees, n_jobs=torch.get_num_threads(), random_state=0)}


STUMPS = Case("boosted stumps", 1, stumps.make_ours, stumps.make_baselines)
GRADIENT_BOOSTING = Case("rounds of depth 6", 5, gradient_boosting.make_ours, gradient_boosting.make_baselines)
FOREST = Case("bagged trees", 25, _our_forest, _forest_baselines)
CASES = (STUMPS, GRADIENT_BOOSTING, FOREST)


def against_baselines(case: Case, size: Size) -> Iterator[str]:
    X, y = word_counts(size.rows(ROWS), size.rows(COLUMNS))
    X_test, y_test = word_counts(size.rows(ROWS // 5), size.rows(COLUMNS), seed=1)
    data = Split(X, y, X_test, y_test)

    baselines = case.make_baselines(case.n_trees(size))
    baselines.pop("HistGradientBoosting", None)  # it takes no sparse table
    models = _our_models(case, size) | baselines

    fit_times = race_fits(models, X, y, size.repeats)
    predict_times = race_predictions(models, X_test, size.repeats)
    fastest_baseline = min((fit_times[name] for name in baselines), default=np.nan)

    rows = []
    for name, model in models.items():
        speedup = fastest_baseline / fit_times[name]
        accuracy = percent(data.accuracy(model))
        rows.append((name, f"{fit_times[name]:.2f}", f"{speedup:.2f}", f"{predict_times[name]:.3f}", accuracy))
    header = ("Model", "Fit, s", "Times the fastest baseline", "Predicting the test rows, s", "Test accuracy, %")
    yield f"### Word counts: {data.dimensions()}, {X.nnz:,} stored cells, {case.title(size)}"
    yield table(header, rows)


def _our_models(case: Case, size: Size) -> dict[str, Any]:
    model = case.compiled_model(size)
    if case is STUMPS:
        return {algorithm: clone(model).set_params(algorithm=algorithm) for algorithm in stumps.ALGORITHMS}
    return {OURS: model}


class Memory(NamedTuple):
    """Sizes in bytes."""

    table: int
    extra_peak: int
    model: int


def memory(size: Size) -> Iterator[str]:
    rows = []
    for case in CASES:
        used = in_fresh_process(_measure_memory, case, size)
        megabytes = [f"{n_bytes / 1e6:,.0f}" for n_bytes in used]
        overhead = (used.extra_peak - used.model) / used.table
        rows.append((case.title(size), *megabytes, f"{overhead:.1f}"))
    yield "### Word counts: memory"
    yield table(("Fit", "CSR, MB", "Extra peak, MB", "Model, MB", "Beside the model, times the CSR"), rows)


def _measure_memory(case: Case, size: Size) -> Memory:
    model = case.compiled_model(size)
    X, y = word_counts(size.rows(ROWS), size.rows(COLUMNS))
    extra_peak = extra_peak_bytes(partial(model.fit, X, y))
    return Memory(
        table=X.data.nbytes + X.indices.nbytes + X.indptr.nbytes,
        extra_peak=extra_peak,
        model=sum(buffer.nbytes for buffer in model.module_.buffers()),
    )


def scaling(size: Size) -> Iterator[str]:
    n_rows = size.rows(ROWS)
    n_columns = size.rows(COLUMNS)
    shapes = [(n_rows // 10, n_columns), (n_rows, n_columns), (n_rows, 10 * n_columns)]
    tables = {f"{height:,} x {width:,}, s": word_counts(height, width) for height, width in shapes}

    rows = []
    for case in CASES:
        model = case.compiled_model(size)
        times = race({name: partial(model.fit, X, y) for name, (X, y) in tables.items()}, size.repeats)
        short, usual, wide = times.values()
        figures = (short, usual, wide, usual / short, wide / usual)
        rows.append([case.title(size)] + [f"{figure:.2f}" for figure in figures])

    stored_cells = ", ".join(f"{X.nnz:,}" for X, _ in tables.values())
    yield f"### Word counts: scaling, with {stored_cells} stored cells"
    yield table(("Fit", *tables, "Ten times the rows", "Ten times the columns"), rows)
