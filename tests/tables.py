"""Awkward random tables for the property tests."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy import sparse


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray
    n_classes: int
    categorical: list


def column(rng, kind, n_rows):
    if kind == "smooth":
        return rng.standard_normal(n_rows)
    if kind == "ties":
        return rng.integers(-2, 3, n_rows) * rng.choice([-1.0, 1.0], n_rows)  # with both zeros
    if kind == "spike":
        return rng.standard_normal(n_rows) * (rng.random(n_rows) < 0.5)
    if kind == "extreme":
        return rng.choice([-np.inf, -1e30, -1, 1e-30, 1, 1e30, np.inf], n_rows)
    if kind == "constant":
        return np.ones(n_rows)
    return rng.choice([3.0, 5.0, 8.0, 13.0, 21.0], n_rows)


def random_weights(rng, kind, shape):
    weights = {
        "equal": np.ones(shape),
        "counts": rng.poisson(1.0, shape).astype(float),
        "real": rng.random(shape) * (rng.random(shape) < 0.8),
        "skewed": np.exp(2 * rng.standard_normal(shape)),
    }[kind]
    weights[..., 0] += ~weights.any(-1)
    return weights


@st.composite
def samples(draw, classes=(2, 2, 3, 5), rows=(1, 2, 7, 30, 90, 200), categories=True):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = rng.choice(rows)
    n_classes = int(rng.choice(classes))
    choices = ["smooth", "smooth", "ties", "spike", "extreme", "constant"] + ["category"] * 2 * categories
    kinds = rng.choice(choices, rng.integers(1, 5))
    X = np.stack([column(rng, kind, n_rows) for kind in kinds], 1).astype(rng.choice([np.float32, np.float64]))
    y = rng.integers(0, n_classes, n_rows)
    told = rng.random(n_rows) < rng.choice([0, 0.3, 0.9])
    y[told] = (X[:, -1].argsort().argsort() * n_classes // n_rows)[told]
    X[rng.random(X.shape) < rng.choice([0, 0, 0.1, 0.5, 1], X.shape[1], p=[0.3, 0.3, 0.25, 0.1, 0.05])] = np.nan
    categorical = np.flatnonzero(kinds == "category").tolist()
    if rng.random() < 0.2 and not categorical:
        X = np.hstack([X, -X, X])  # every split then ties with two later ones
    weights = random_weights(rng, rng.choice(["equal", "counts", "real", "skewed"]), n_rows)
    return Sample(X, y, weights, n_classes, categorical)


def noisy(n_rows=300, n_features=4, n_classes=2, seed=0):
    """Return a table whose classes overlap, so that boosting neither stops nor ties."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    signal = X[:, 0] + np.sin(2 * X[:, -1]) + 0.7 * rng.standard_normal(n_rows)
    return X, signal.argsort().argsort() * n_classes // n_rows


def with_zeros(n_rows=90, n_features=8, n_classes=3, seed=0):
    """Return many zeros, with negatives, ties, NaN, an empty row and column, and categories in column 2."""
    rng = np.random.default_rng(seed)
    X, y = noisy(n_rows, n_features, n_classes, seed)
    X[:, 1] = np.round(2 * X[:, 1])
    X[:, 2] = (y + rng.integers(0, 2, n_rows)) % 3 - 1
    X[rng.random(X.shape) < rng.choice([0.2, 0.6, 0.9], n_features)] = 0
    X[rng.random(X.shape) < 0.03] = np.nan
    X[3] = 0
    X[:, 3] = 0
    return X, y


def untidy(X, seed=0):
    """Return `X` as CSR with stored zeros, duplicates and unsorted indices."""
    rng = np.random.default_rng(seed)
    stored = np.nonzero((X != 0) | (rng.random(X.shape) < 0.2))
    twice = np.nonzero(rng.random(X.shape) < 0.2)
    rows, columns = np.concatenate([stored, twice], 1)
    cells = np.concatenate([X[stored], np.zeros(len(twice[0]), X.dtype)])
    order = np.lexsort((rng.random(len(rows)), rows))
    return sparse.csr_array((cells[order], columns[order], rows[order].searchsorted(np.arange(len(X) + 1))), X.shape)
