"""XGBoost takes the frame that the model was fitted on, whatever its columns and categories are called."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from tests.export.reading import CLOSE, assert_agrees, xgboost
from tests.tables import noisy

WORDS = [
    "",
    "a",
    "Z",
    "zoo",
    "café",
    "cafe",
    "caf",
    "éclair",
    "Ünal",
    "ß",
    "北京",
    "北",
    "мир",
    "🙂",
    'a "b" \\',
    "a\nb",
]
CHECKED_NAMES = {
    "accents": ["größe", "年齢", "a\N{NO-BREAK SPACE}b"],
    "quotes": ['a "b"', "c\\d", "e, f>"],
    "integers": [5, 3, 1],
    "mixed": ["a", 1, 2.5],
    "dates": pd.date_range("2024-01-01", periods=3),
    "nested": pd.MultiIndex.from_tuples([("size", "mean"), ("size", "max"), ("âge", "")]),
    "nested dates": pd.MultiIndex.from_product([[1], pd.date_range("2024-01-01", periods=3)]),
}
UNCHECKED_NAMES = {
    "positions": range(3),
    "tuples": CHECKED_NAMES["nested"].to_flat_index(),
    "control characters": ["a\tb", "c\x01", "d"],
}

takes_unseen_names = pytest.mark.skipif(
    not xgboost.__version__.startswith("3.2."), reason="another XGBoost may refuse an unseen category"
)


def named(names, tmp_path):
    values, y = noisy(100, 3)
    X = pd.DataFrame(values, columns=names)
    tb.DecisionTreeRegressor(max_depth=4).fit(X, y).save(tmp_path / "model")
    return tb.load(tmp_path / "model"), X


@pytest.mark.parametrize("kind", [*CHECKED_NAMES, *UNCHECKED_NAMES])
def test_the_training_frame_is_taken_and_another_order_refused(export, kind, tmp_path):
    model, X = named((CHECKED_NAMES | UNCHECKED_NAMES)[kind], tmp_path)
    booster = export(model)
    np.testing.assert_allclose(booster.predict(xgboost.DMatrix(X)), model.predict(X), **CLOSE)
    if kind in CHECKED_NAMES:
        np.testing.assert_allclose(booster.inplace_predict(X), model.predict(X), **CLOSE)
        with pytest.raises(ValueError, match="feature_names mismatch"):
            booster.predict(xgboost.DMatrix(X.iloc[:, ::-1]))


def test_names_that_a_dmatrix_refuses_are_left_out(export, tmp_path):
    model, X = named(["size [m]", "age<30", "c"], tmp_path)
    booster = export(model)
    np.testing.assert_allclose(booster.inplace_predict(X), model.predict(X), **CLOSE)
    np.testing.assert_allclose(booster.predict(xgboost.DMatrix(X.to_numpy())), model.predict(X), **CLOSE)


@takes_unseen_names
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_polars_frame_matches_categories_of_any_alphabet_in_any_order(export, seed):
    pl = pytest.importorskip("polars")
    rng = np.random.default_rng(seed)
    words = rng.permutation(WORDS)[:12].tolist()
    codes = rng.integers(0, len(words), 200)
    training = pl.DataFrame({"mot é": [words[code] for code in codes], "size": rng.standard_normal(200)})
    model = tb.DecisionTreeRegressor().fit(training, codes**2)
    booster = export(model, strict=False)
    assert_agrees(booster, model, training)

    some = rng.permutation(WORDS)[:10].tolist()  # of which training did not see all
    X = pl.DataFrame({"mot é": pl.Series(some, dtype=pl.Enum(some)), "size": rng.standard_normal(len(some))})
    assert_agrees(booster, model, X, xgboost.DMatrix(X, enable_categorical=True))


def fitted_on(names):
    """Return a tree that tells all categories and missing cells apart, and its training rows."""
    X = pd.DataFrame({"word": pd.Categorical([*names, None] * 20)})
    return tb.DecisionTreeRegressor().fit(X, [*range(len(names) + 1)] * 20), X


@pytest.mark.parametrize(
    "names",
    [
        ["café", "tea", "water", "ale"],
        ["Genève", "Zürich", "Bern", "Köln", "München", "Paris", "São Paulo"],
        ["北京", "上海", "广州"],
        ["да", "нет", "À voir", "🙂"],
    ],
)
def test_the_pandas_training_frame_is_read_in_any_alphabet(export, names):
    model, X = fitted_on(names)
    with pytest.warns(UserWarning, match="'word'.*exactly the training categories"):
        booster = export(model)
    assert_agrees(booster, model, X, xgboost.DMatrix(X, enable_categorical=True))
    np.testing.assert_allclose(booster.inplace_predict(X[:2]), model.predict(X[:2]), **CLOSE)


def test_names_that_pandas_frames_would_confuse_are_refused(export):
    model, _ = fitted_on(["é", "è", "ê"])
    with pytest.raises(ValueError, match=r"would confuse those of the columns 'word'.*Polars"):
        export(model)


@takes_unseen_names
@pytest.mark.filterwarnings("ignore:Column 'word' has categories")
@pytest.mark.parametrize(
    ("seen", "unseen"), [(["bb", "dd", "ff"], ["", "a", "b", "d", "dc", "dcz", "ddd", "zz"]), ([0, 3, 9], [-7, 2, 10])]
)
def test_an_unseen_category_is_missing_and_not_its_neighbour(export, seen, unseen):
    model, _ = fitted_on(seen)
    booster = export(model)
    X = pd.DataFrame({"word": pd.Categorical(seen + unseen)})
    assert_agrees(booster, model, X, xgboost.DMatrix(X, enable_categorical=True))
