"""Blends with `refit=False` or `blend_on="logits"`."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests.tables import noisy

PLAIN = [("logistic", LogisticRegression()), ("bayes", GaussianNB(var_smoothing=0.5))]
BOOSTERS = [(f"depth {depth}", tb.GradientBoostingClassifier(n_estimators=8, max_depth=depth)) for depth in (1, 3)]


def test_a_regressor_averages_the_models_of_its_folds():
    X, labels = noisy()
    y = labels + X[:, 0] ** 2
    blend = tb.BlendingRegressor([("line", LinearRegression())], method="uniform", cv=3, refit=False).fit(X, y)
    by_fold = [LinearRegression().fit(X[train], y[train]).predict(X) for train, _ in KFold(3).split(X)]
    np.testing.assert_allclose(blend.predict(X), np.mean(by_fold, 0), atol=1e-5)
    np.testing.assert_allclose([fold.predict(X) for fold in blend.estimators_[0]], by_fold, atol=1e-5)


@pytest.mark.parametrize("blend_on", ["proba", "logits"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_folds_and_members_are_averaged_on_the_chosen_scale(blend_on, n_classes):
    X, y = noisy(n_classes=n_classes)
    members = [PLAIN[0], BOOSTERS[1]]
    blend = tb.BlendingClassifier(members, method="uniform", cv=3, refit=False, blend_on=blend_on).fit(X, y)
    probabilities = np.array([fold.predict_proba(X) for folds in blend.estimators_ for fold in folds], np.float64)
    expected = probabilities.mean(0) if blend_on == "proba" else softmax(np.log(probabilities).mean(0), 1)
    np.testing.assert_allclose(blend.predict_proba(X), expected, atol=1e-6)
    assert hasattr(blend, "decision_function") == (blend_on == "logits")


@pytest.mark.parametrize("method", ["linear", "greedy"])
def test_weights_on_logits_have_the_least_log_loss(method):
    X, y = noisy(400, n_classes=3)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    members = [PLAIN[0], BOOSTERS[1]]
    blend = tb.BlendingClassifier(members, method=method, cv=3, blend_on="logits", scoring="neg_log_loss")
    first, second = np.log(blend.fit(X, y, weights).oof_predictions_)

    grid = np.linspace(0, 1, 51)
    losses = [log_loss(y, softmax(weight * first + (1 - weight) * second, 1), sample_weight=weights) for weight in grid]
    best = grid[np.argmin(losses)]
    assert 0 < best < 1
    np.testing.assert_allclose(blend.weights_, [best, 1 - best], atol=0.02)
    np.testing.assert_allclose(-blend.summary()["neg_log_loss"][:2], [losses[-1], losses[0]], rtol=1e-6)


@pytest.fixture(scope="module", params=[2, 3])
def boosted(request):
    X, y = noisy(n_classes=request.param)
    members = BOOSTERS + [("ada", tb.AdaBoostClassifier(n_estimators=4))] * (request.param == 2)
    blend = tb.BlendingClassifier(members, method="uniform", cv=2, refit=False, blend_on="logits")
    X = X.astype(np.float32)
    return blend.fit(X, y), X


def test_the_shap_values_of_a_blend_on_logits_add_up_to_its_logits(boosted):
    blend, X = boosted
    logits = blend.decision_function(X)
    np.testing.assert_allclose(tb.analysis.shap_values(blend, X).sum(1), logits, atol=1e-9)
    if logits.ndim == 1:
        logits = np.stack([np.zeros_like(logits), logits], 1)
    np.testing.assert_allclose(softmax(logits, 1), blend.predict_proba(X), atol=1e-12)
    assert blend.feature_importances_.sum() == pytest.approx(1)


def test_xgboost_gives_the_probabilities_of_a_blend_on_logits(boosted, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    blend, X = boosted
    tb.to_xgboost(blend, tmp_path / "model.json")
    actual = xgboost.Booster(model_file=tmp_path / "model.json").predict(xgboost.DMatrix(X))
    expected = blend.predict_proba(X)
    np.testing.assert_allclose(actual, expected[:, 1] if actual.ndim == 1 else expected, atol=1e-5)


def test_kept_folds_are_saved_and_pickled(boosted, tmp_path):
    blend, X = boosted
    blend.save(tmp_path / "model.safetensors")
    for copy in (tb.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(blend))):
        np.testing.assert_array_equal(copy.predict_proba(X), blend.predict_proba(X))
        assert [len(folds) for folds in copy.estimators_] == [2] * len(blend.estimators)


def test_a_blend_of_probabilities_around_one_on_logits_is_no_sum_of_trees():
    X, y = noisy()
    inner = tb.BlendingClassifier(BOOSTERS, cv=2, blend_on="logits")
    outer = tb.BlendingClassifier([("inner", inner)], cv=2, refit=False).fit(X, y)
    with pytest.raises(tb.analysis.NotApplicableError, match="blend_on='logits'"):
        tb.analysis.shap_values(outer, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"blend_on": "odds"}, "blend_on must be"),
        ({"refit": "no"}, "refit must be"),
        ({"blend_on": "logits", "method": "conditional"}, "cannot have blend_on='logits'"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tb.BlendingClassifier(PLAIN, **arguments).fit(*noisy())
