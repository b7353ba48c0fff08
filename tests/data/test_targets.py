"""Labels, sample weights and class weights that are hard to encode."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import DataConversionWarning

import torch_boost as tb
from tests.tables import noisy

LINE = [[0.0], [1.0], [2.0], [3.0]]
MODELS = [
    pytest.param(tb.DecisionStumpClassifier, {}, id="stump"),
    *(
        pytest.param(tb.AdaBoostClassifier, {"algorithm": name, "n_estimators": 15}, id=name)
        for name in ("discrete", "gentle", "real")
    ),
    pytest.param(tb.GradientBoostingClassifier, {"n_estimators": 5, "min_samples_category": 5}, id="gradient"),
]


@pytest.mark.parametrize("pair", [(1, 2), (1, -1), (True, False), ("no", "yes"), (2.0, 5.0), (2**62, 2**62 + 1)])
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pd.Categorical, lambda y: np.array(y, object)])
def test_labels_come_back_as_given(pair, wrap):
    y = [pair[0], pair[0], pair[1], pair[1]]
    model = tb.AdaBoostClassifier().fit(LINE, wrap(y))
    for X in (LINE, torch.tensor(LINE)):
        predicted = model.predict(X)
        assert predicted.tolist() == y
        assert list(map(type, predicted.tolist())) == list(map(type, y))
    assert isinstance(predicted, np.ndarray if isinstance(y[0], str) else torch.Tensor)


def test_a_column_vector_of_labels_is_taken():
    with pytest.warns(DataConversionWarning):
        model = tb.AdaBoostClassifier().fit(LINE, torch.tensor([[3], [3], [7], [7]]))
    assert model.predict(LINE).tolist() == [3, 3, 7, 7]


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([0, 1, np.nan, 1], None, r"y is missing \(NaN\) in 1 row\(s\), first in row 2"),
        (["a", "b", None, "a"], None, "y is missing"),
        (["a", "b", np.nan, "a"], None, "y is missing"),
        (pd.array([0, 1, None, 1]), None, "y is missing"),
        ([0, 1, 0], None, "4 rows and 3 labels"),
        ([0.5, 1, 0, 1], None, "continuous"),
        (["a", 1, "a", 1], None, "all integers, all booleans or all strings"),
        ([0, 1, 0, 1], [1, -1, 1, 1], "negative in row 1"),
        ([0, 1, 0, 1], [1, 1, np.nan, 1], "NaN in row 2"),
        ([0, 1, 0, 1], [1, 1, 1, np.inf], "infinite in row 3"),
        ([0, 1, 0, 1], [0, 0, 0, 0], "Every sample_weight is zero"),
        ([0, 1, 0, 1], [1, 1], "X has 4 rows"),
    ],
)
@pytest.mark.parametrize("fit", [tb.AdaBoostClassifier().fit, tb.DecisionStumpClassifier().fit, tb.Booster])
def test_bad_labels_and_weights_are_refused_with_their_cause(fit, y, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(LINE, y, weights)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("estimator", "options"), MODELS)
def test_one_class_gives_a_constant_model(on, estimator, options):
    model = estimator(**options, **on).fit(LINE, ["only"] * 4)
    assert model.predict([[9.0]]).tolist() == ["only"]
    assert model.predict_proba([[9.0]]).tolist() == [[1.0]]


def test_zero_weight_rows_do_not_move_the_threshold(on):
    stump = tb.DecisionStumpClassifier(**on).fit([[0], [1], [9], [10]], [0, 0, 1, 1], sample_weight=[1, 1, 0, 1])
    assert stump.threshold_ == 5.5


@pytest.mark.parametrize(("estimator", "options"), MODELS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_row_of_weight_zero_is_absent_with_its_class_and_category(on, estimator, options, n_classes):
    X, y = noisy(n_classes=n_classes)
    X[:, 1] = np.round(X[:, 0])
    w = np.ones(len(y))
    w[::4] = 0
    X[0] = 1e300
    X[4] = np.nan
    y[8] = -1

    weighted = estimator(categorical_features=[1], **options, **on).fit(X, y, w)
    dropped = estimator(categorical_features=[1], **options, **on).fit(X[w > 0], y[w > 0])
    np.testing.assert_allclose(weighted.predict_proba(X), dropped.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(("estimator", "options"), MODELS[:3])
def test_integer_weights_are_repeated_rows(on, estimator, options):
    X, y = noisy(n_classes=3)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = estimator(**options, **on).fit(X, y, counts)
    repeated = estimator(**options, **on).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-12)


@pytest.mark.filterwarnings("ignore:No tree has a split")
@pytest.mark.parametrize(("estimator", "options"), MODELS)
def test_weights_of_any_size_give_finite_results(on, estimator, options):
    X, y = noisy()
    plain = estimator(**options, **on).fit(X, y).predict_proba(X)
    for size in (1e-300, 1e308):
        model = estimator(**options, **on).fit(X, y, np.full(300, size))
        np.testing.assert_allclose(model.predict_proba(X), plain, rtol=1e-9)

    model = estimator(class_weight={0: 1e300}, **options, **on).fit(X, y, np.logspace(-300, 300, 300))
    assert np.isfinite(model.predict_proba(X)).all()
    assert np.isfinite(model.feature_importances_).all()


@pytest.mark.parametrize(("estimator", "options"), MODELS)
def test_class_weights_are_sample_weights_by_label(estimator, options):
    X, y = noisy(n_classes=4)
    y = np.where(y == 3, "rare", "common")
    expected = estimator(**options).fit(X, y, np.where(y == "rare", 3, 1)).predict_proba(X)
    for class_weight in ({"rare": 3}, "balanced"):
        probabilities = estimator(class_weight=class_weight, **options).fit(X, y).predict_proba(X)
        np.testing.assert_allclose(probabilities, expected, atol=1e-12)
    with pytest.raises(ValueError, match="class_weight names 'rar'"):
        estimator(class_weight={"rar": 3}).fit(X, y)
