"""Several labels for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import make_multilabel_classification
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score, f1_score, get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict

import torch_boost as tb

X, Y = make_multilabel_classification(200, 8, n_classes=3, random_state=0)
X = X + np.random.default_rng(0).uniform(0, 0.5, X.shape)


def classifier(**arguments):
    return tb.GradientBoostingClassifier(**{"n_estimators": 5, "max_depth": 2, "random_state": 0, **arguments})


@pytest.mark.parametrize("loss", ["log_loss", "exponential", torch.nn.BCEWithLogitsLoss(reduction="none")], ids=str)
def test_each_label_gets_the_model_that_it_would_get_alone(loss):
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    offset = np.random.default_rng(2).normal(0, 0.3, len(X))
    model = classifier(loss=loss).fit(X, Y, weights, offset=offset)
    alone = [classifier(loss=loss).fit(X, labels, weights, offset=offset) for labels in Y.T]

    np.testing.assert_allclose(model.decision_function(X).T, [one.decision_function(X) for one in alone], atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X).T, [one.predict_proba(X)[:, 1] for one in alone], atol=1e-6)
    np.testing.assert_array_equal(model.predict(X).T, [one.predict(X) for one in alone])
    np.testing.assert_allclose(model.loss_curve_, np.mean([one.loss_curve_ for one in alone], 0), atol=1e-6)


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_matrix, torch.tensor, np.ndarray.tolist, np.bool_])
def test_labels_may_come_in_any_container(container):
    model = classifier().fit(X, container(Y))
    expected = classifier().fit(X, Y).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert model.score(X, container(Y)) == accuracy_score(Y, expected)


def test_a_label_that_never_or_always_occurs_is_predicted_so():
    labels = np.c_[Y[:, 0], np.zeros(len(Y)), np.ones(len(Y))]
    assert (classifier().fit(X, labels).predict(X)[:, 1:] == [0, 1]).all()


@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize(
    ("scoring", "method", "metric"), [("f1_macro", "predict", f1_score), ("roc_auc", "predict_proba", roc_auc_score)]
)
def test_validation_and_scorers_agree_with_scikit_learns_metrics(n_labels, scoring, method, metric):
    labels = Y[:, :n_labels]
    model = classifier(scoring=scoring).fit(X[:120], labels[:120], eval_set=(X[120:], labels[120:]))
    expected = metric(labels[120:], getattr(model, method)(X[120:]), average="macro")
    assert model.validation_scores_[-1] == pytest.approx(expected)
    assert get_scorer(scoring)(model, X[120:], labels[120:]) == pytest.approx(expected)
    loss = log_loss(labels[120:].ravel(), model.predict_proba(X[120:]).ravel())
    assert model.validation_errors_[-1] == pytest.approx(loss)


def test_cross_validation_gives_a_probability_for_each_label():
    assert roc_auc_score(Y, cross_val_predict(classifier(), X, Y, cv=2, method="predict_proba")) > 0.65


def test_a_held_out_fraction_stops_the_fit():
    model = classifier(n_estimators=300, learning_rate=1.0, validation_fraction=0.3, early_stopping_rounds=3).fit(X, Y)
    assert model.stop_reason_ == "early_stopping"
    assert len(model.estimators_) == model.validation_errors_.argmin() + 1


def test_a_stored_model_goes_on_as_one_long_fit(tmp_path):
    model = classifier(n_estimators=2).fit(X, Y)
    model.save(tmp_path / "model.safetensors")
    for copy in (tb.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        copy.set_params(warm_start=True, n_estimators=5).fit(X, Y)
        np.testing.assert_array_equal(copy.predict_proba(X), classifier().fit(X, Y).predict_proba(X))
        with pytest.raises(ValueError, match="same number of targets"):
            copy.set_params(n_estimators=6).fit(X, Y[:, 0])


def test_modules_stages_and_analyses_have_a_column_for_each_label():
    model = classifier().fit(X, Y)
    rows = torch.from_numpy(X)
    probabilities = model.predict_proba(X)
    np.testing.assert_array_equal(model.as_module("predict")(rows), model.predict(X))
    np.testing.assert_allclose(model.as_module("proba")(rows), probabilities)
    np.testing.assert_allclose(list(model.staged_predict_proba(X))[-1], probabilities)
    np.testing.assert_allclose(tb.analysis.shap_values(model, X).sum(1), model.module_(rows), atol=1e-9)
    assert tb.analysis.measure(model, X, Y) == pytest.approx(
        {"error": 1 - model.score(X, Y), "log_loss": model.loss_curve_[-1], "auc": roc_auc_score(Y, probabilities)}
    )


def test_xgboost_reads_the_exported_labels(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model = classifier().fit(X.astype(np.float32), Y)
    tb.to_xgboost(model, tmp_path / "model.json")
    predicted = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(X.astype(np.float32))
    np.testing.assert_allclose(predicted, model.predict_proba(X.astype(np.float32)), atol=1e-5)


def test_what_cannot_work_is_refused():
    model = classifier().fit(X, Y)
    with pytest.raises(ValueError, match="label of 0 or 1, but it holds 2"):
        classifier().fit(X, 2 * Y)
    with pytest.raises(ValueError, match="these rows have several labels"):
        classifier(class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="y has 2 column"):
        model.score(X, Y[:, :2])
    with pytest.raises(ValueError, match="predicts several labels"):
        tb.VotingClassifier([("labels", FrozenEstimator(model))]).fit(X, Y[:, 0])
    with pytest.raises(tb.analysis.NotApplicableError, match="one class for each row"):
        tb.analysis.error_curves(model, X, Y)
