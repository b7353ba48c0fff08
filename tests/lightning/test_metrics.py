"""Validation measures what training minimises."""

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.base import clone
from sklearn.metrics import f1_score, log_loss, max_error, mean_squared_error
from sklearn.utils.class_weight import compute_class_weight
from torch.utils.data import DataLoader, TensorDataset

import torch_boost as tb
from torch_boost.lightning import EnsembleModule, TableData


@pytest.fixture
def weighted(rows):
    """Training and validation rows, each as (X, y, weights), in which class 1 is rare."""
    rng = np.random.default_rng(0)
    return [(X, y * (rng.random(len(y)) < 0.4), rng.integers(0, 5, len(y)).astype(float)) for X, y in rows]


@pytest.mark.parametrize("class_weight", [None, {1: 9}, "balanced"], ids=str)
def test_metrics_and_early_stopping_weigh_rows_and_classes(class_weight, weighted, trainer):
    train, valid = weighted
    X, y, weights = valid
    estimator = tb.GradientBoostingClassifier(n_estimators=30, early_stopping_rounds=2, class_weight=class_weight)
    plain = clone(estimator).fit(*train, eval_set=valid)
    module = EnsembleModule(estimator, scorers="f1")
    trainer().fit(module, TableData(train, validation=valid, test=valid))
    np.testing.assert_allclose(estimator.validation_errors_, plain.validation_errors_)

    factors = compute_class_weight(class_weight, classes=np.arange(2), y=train[1], sample_weight=train[2])
    probabilities = plain.predict_proba(X)
    by_row = log_loss(y, probabilities, sample_weight=weights)
    metrics = module.evaluate("validation")
    assert metrics["val_log_loss"] == pytest.approx(log_loss(y, probabilities, sample_weight=weights * factors[y]))
    assert metrics["val_f1"] == pytest.approx(f1_score(y, plain.predict(X), sample_weight=weights * factors[y]))
    assert metrics.get("plain_val_log_loss") == (pytest.approx(by_row) if class_weight else None)
    assert module.evaluate("test")["test_log_loss"] == pytest.approx(by_row)
    assert module.evaluate("train")["train_log_loss"] == pytest.approx(estimator.loss_curve_[-1])


def test_a_callback_keeps_the_round_that_the_estimators_own_early_stopping_keeps(weighted, trainer):
    train, valid = weighted
    estimator = tb.GradientBoostingClassifier(n_estimators=60, learning_rate=0.05, class_weight={1: 9})
    own = clone(estimator).set_params(early_stopping_rounds=3).fit(*train, eval_set=valid)
    watching = trainer(callbacks=[EarlyStopping("val_log_loss", patience=3)])
    watching.fit(EnsembleModule(estimator, keep_best_round=True), TableData(train, validation=valid))
    assert 1 < len(estimator.estimators_) == own.best_iteration_ < 57


def test_a_loader_brings_its_weights_and_a_scorer_that_takes_none_still_works(weighted, trainer):
    X, y, weights = weighted[1]
    module = EnsembleModule(tb.DecisionTreeRegressor(max_depth=2).fit(*weighted[0]), scorers="neg_max_error")
    batches = DataLoader(TensorDataset(*map(torch.tensor, (X, y, weights))), 128)
    (metrics,) = trainer().test(module, batches, verbose=False)
    predictions = module.estimator.predict(X)
    assert metrics["test_error"] == pytest.approx(mean_squared_error(y, predictions, sample_weight=weights))
    assert metrics["test_neg_max_error"] == pytest.approx(-max_error(y[weights > 0], predictions[weights > 0]))
