"""The generated table that the demo and the benchmarks use."""

import numpy as np


def make_table(n_rows: int, n_features: int = 28, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 features and noisy 0/1 labels; the best accuracy is a little over 0.70.

    The noise matters: it keeps late rounds' errors near one half, where pruning is hardest.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    X[:, 3::7] = np.exp(X[:, 3::7] * 0.5)
    X[:, 6::7] = np.round(X[:, 6::7])

    strengths = np.random.default_rng(1).standard_normal(n_features)
    strengths /= np.sqrt(np.arange(1, n_features + 1))
    effects = (lambda x: x, lambda x: np.sin(2 * x), lambda x: np.abs(x) - 0.8)
    signal = 0.5 * X[:, 0].astype(np.float64) * X[:, 1]
    for feature, strength in enumerate(strengths):
        effect = effects[feature % len(effects)]
        signal += strength * effect(X[:, feature])

    logit = 1.5 * (signal - np.median(signal)) / signal.std()
    probabilities = 1 / (1 + np.exp(-logit))
    y = (rng.random(n_rows) < probabilities).astype(np.int64)
    return X, y
