"""Seeded tables for the libraries to train on, and rows that test each of a model's thresholds."""

import numpy as np
import pandas as pd

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
N_FEATURES = 5


def numbers(seed, dtype=np.float64, n_rows=300):
    """Return columns that are continuous, partly missing, whole, mostly zero and tiny, and a score that uses all."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, N_FEATURES))
    X[:, 2] = rng.integers(-2, 4, n_rows)
    X[rng.random(n_rows) < 0.5, 3] = 0
    score = X @ rng.uniform(0.5, 1, N_FEATURES) + 3 * (X[:, 3] == 0)
    X[:, 4] *= 1e-20
    is_missing = rng.random(n_rows) < 0.2
    X[is_missing, 1] = np.nan
    score[is_missing] += rng.choice([-3, 3])
    return X.astype(dtype), score / score.std()


def classes(score, n_classes):
    """Return classes of unequal sizes, so that the base scores matter."""
    return np.digitize(score, np.quantile(score, np.linspace(0, 1, n_classes + 1)[1:-1] ** 2))


def frame(seed, n_rows=400):
    """Return a DataFrame with each kind of category column, and a score that uses all."""
    rng = np.random.default_rng(seed)
    lists = {
        "city": ["oslo", "bern", "rome", "lima", "kyiv", "doha", "unused"],
        "zip code": [30, 10, 700, 20, 5],
        "grade": ["low", "mid", "high"],
        "wide": [f"w{number}" for number in range(40)],
    }
    X = pd.DataFrame({"mean size": rng.normal(size=n_rows), "flag": rng.integers(0, 2, n_rows)})
    score = X["mean size"].to_numpy() + X["flag"].to_numpy()
    for name, categories in lists.items():
        n_used = len(categories) - (name == "city")
        codes = rng.integers(-1, n_used, n_rows)  # -1 is missing
        X[name] = pd.Categorical.from_codes(codes, categories, ordered=name == "grade")
        score = score + 2 * rng.normal(size=n_used + 1)[codes]
    return X, score / score.std()


def with_other_codes(X):
    """Return the same cells, in columns that list their categories in another order."""
    columns = X.select_dtypes("category")
    return X.assign(
        **{name: column.cat.set_categories(column.cat.categories[::-1]) for name, column in columns.items()}
    )


def rows_at(thresholds, X):
    """Return rows of `X` in which one cell lies on or beside a (feature, threshold), in either precision."""
    tiny = float(np.float32(1e-35))
    special = [(feature, value) for feature in range(X.shape[1]) for value in (0.0, tiny, -tiny, np.nan)]
    cells = []
    for feature, threshold in [*thresholds, *special]:
        single = np.float32(np.clip(threshold, -1e38, 1e38))
        singles = np.array([np.nextafter(single, -np.inf), single, np.nextafter(single, np.inf)], np.float64)
        for value in (threshold, *singles, *(singles[1:] + singles[:-1]) / 2):
            cells += [
                (feature, beside) for beside in (np.nextafter(value, -np.inf), value, np.nextafter(value, np.inf))
            ]

    features, values = zip(*cells * 3, strict=True)
    rows = X[np.random.default_rng(0).integers(len(X), size=len(values))].astype(np.float64)
    rows[np.arange(len(rows)), features] = np.clip(values, -1e38, 1e38)
    return rows


def assert_same(imported, model, X):
    """Compare the probabilities and labels, or the values, with those of a library's estimator."""
    if not hasattr(model, "predict_proba"):
        np.testing.assert_allclose(imported.predict(X), model.predict(X), **CLOSE)
        return
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(imported.predict_proba(X), probabilities, **CLOSE)
    is_clear = np.diff(np.sort(probabilities)[:, -2:])[:, 0] > 1e-5
    assert (imported.predict(X) == model.predict(X))[is_clear].all()
