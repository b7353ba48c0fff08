"""Sparse word counts: boosted stumps, gradient boosting and a forest against the peers, their memory and scaling."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import torch_boost as tb
from experiments import gradient_boosting, stumps
from experiments.measuring import extra_peak_bytes, in_fresh_process, race, table
from experiments.stumps import Size

OURS = "torch_boost"
ROWS = 100_000
COLUMNS = 50_000
WORDS = 130  # in a document, of which about 100 are distinct
TELLING = 2000  # the commonest words, on which the class depends
CASES = {"stumps": ("{} boosted stumps", 1), "gradient": ("{} rounds of depth 6", 5), "forest": ("{} bagged trees", 25)}


@cache
def word_counts(n_rows: int, n_columns: int, seed: int = 0) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return documents whose words have Zipf's frequencies, in no order of columns, and two classes."""
    rng = np.random.default_rng(seed)
    language = np.random.default_rng(2**32)
    shares = 1 / np.arange(1, n_columns + 1)
    ranks = rng.choice(n_columns, (n_rows, WORDS), p=shares / shares.sum())
    leaning = np.append(language.standard_normal(TELLING) * np.log(np.arange(2, TELLING + 2)), 0.0)
    signal = leaning[ranks.clip(max=TELLING)].sum(1)
    expected = WORDS * leaning[np.arange(n_columns).clip(max=TELLING)] @ shares / shares.sum()
    columns = language.permutation(n_columns)[ranks].ravel()
    starts = np.arange(n_rows + 1) * WORDS
    X = sparse.csr_matrix((np.ones(ranks.size, np.float32), columns, starts), (n_rows, n_columns))
    X.sum_duplicates()
    return X.copy(), (signal + rng.normal(0, signal.std() / 3, n_rows) > expected).astype(np.int64)


def _count(case: str, size: Size) -> int:
    """Return 500 stumps, 100 rounds or 20 trees in the full benchmark."""
    return max(2, size.rounds // CASES[case][1])


def _title(case: str, size: Size) -> str:
    return CASES[case][0].format(_count(case, size))


def _ours(case: str, size: Size) -> Any:
    if case == "forest":
        return tb.RandomForestClassifier(_count(case, size), random_state=0, verbose=False)
    return (stumps if case == "stumps" else gradient_boosting).ours(_count(case, size))


def _peers(case: str, size: Size) -> dict[str, Any]:
    if case == "forest":
        forest = RandomForestClassifier(_count(case, size), n_jobs=torch.get_num_threads(), random_state=0)
        return {"scikit-learn": forest}
    found = (stumps if case == "stumps" else gradient_boosting).peers(_count(case, size))
    del found["HistGradientBoosting"]  # which takes no sparse table
    return found


def _compiled(model: Any) -> Any:
    X, y = word_counts(1000, 500)
    clone(model).set_params(n_estimators=2).fit(X, y).predict(X)
    return model


def against_peers(case: str, size: Size) -> Iterator[str]:
    X, y = word_counts(size.rows(ROWS), size.rows(COLUMNS))
    X_test, y_test = word_counts(size.rows(ROWS // 5), size.rows(COLUMNS), seed=1)
    others = _peers(case, size)
    own = {OURS: _compiled(_ours(case, size))}
    if case == "stumps":
        own = {name: clone(own[OURS]).set_params(algorithm=name) for name in stumps.ALGORITHMS}
    models = own | others
    times = race({name: partial(model.fit, X, y) for name, model in models.items()}, size.repeats)
    later = race({name: partial(model.predict, X_test) for name, model in models.items()}, size.repeats)
    fastest = min((times[name] for name in others), default=np.nan)
    rows = [
        (name, f"{time:.2f}", f"{fastest / time:.2f}", f"{later[name]:.3f}", f"{100 * model.score(X_test, y_test):.2f}")
        for (name, model), time in zip(models.items(), times.values(), strict=True)
    ]
    yield f"### Word counts: {X.shape[0]:,} x {X.shape[1]:,}, {X.nnz:,} stored cells, {_title(case, size)}"
    yield table(("Model", "Fit, s", "Times the fastest peer", "Predicting the test rows, s", "Test accuracy, %"), rows)


def _memory(case: str, size: Size) -> tuple[int, int, int]:
    """Return the bytes of the table, of the fit's peak, and of the model."""
    model = _compiled(_ours(case, size))
    (X, y) = word_counts(size.rows(ROWS), size.rows(COLUMNS))
    peak = extra_peak_bytes(partial(model.fit, X, y))
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes, peak, sum(b.nbytes for b in model.module_.buffers())


def memory(size: Size) -> Iterator[str]:
    rows = []
    for case in CASES:
        given, peak, model = in_fresh_process(_memory, case, size)
        megabytes = (f"{n_bytes / 1e6:,.0f}" for n_bytes in (given, peak, model))
        rows.append((_title(case, size), *megabytes, f"{(peak - model) / given:.1f}"))
    yield "### Word counts: memory"
    yield table(("Fit", "CSR, MB", "Extra peak, MB", "Model, MB", "Beside the model, times the CSR"), rows)


def scaling(size: Size) -> Iterator[str]:
    n_rows = size.rows(ROWS)
    n_columns = size.rows(COLUMNS)
    shapes = [(n_rows // 10, n_columns), (n_rows, n_columns), (n_rows, 10 * n_columns)]
    tables = {"{:,} x {:,}, s".format(*shape): word_counts(*shape) for shape in shapes}
    rows = []
    for case in CASES:
        model = _compiled(_ours(case, size))
        times = race({name: partial(model.fit, *data) for name, data in tables.items()}, size.repeats)
        short, usual, wide = times.values()
        rows.append((_title(case, size), *(f"{x:.2f}" for x in (short, usual, wide, usual / short, wide / usual))))
    yield f"### Word counts: scaling, with {', '.join(f'{X.nnz:,}' for X, _ in tables.values())} stored cells"
    yield table(("Fit", *tables, "Ten times the rows", "Ten times the columns"), rows)
