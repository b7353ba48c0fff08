"""Boosting's members stop early on their own folds, as one batch, and by a deadline."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_regressor
from sklearn.model_selection import KFold

import torch_boost as tb
from tests.tables import noisy
from torch_boost.ensembles.gradient_boosting import GradientBoosting
from torch_boost.ensembles.holdout import held_out_folds
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.task import LabelledRows
from torch_boost.learners import deadlines

STOPPING = {"n_estimators": 200, "learning_rate": 0.3, "max_depth": 2, "early_stopping_rounds": 4, "random_state": 5}
MEMBERS = {
    "two classes": tb.GradientBoostingClassifier(**STOPPING),
    "three classes": tb.GradientBoostingClassifier(**STOPPING, subsample=0.7, max_features=2),
    "class weights": tb.GradientBoostingClassifier(**STOPPING, class_weight={0: 1, 1: 6}),
    "a scorer": tb.GradientBoostingClassifier(**STOPPING, scoring="roc_auc"),
    "exact splits": tb.GradientBoostingRegressor(**STOPPING, max_bins=None),
    "quantile": tb.GradientBoostingRegressor(**STOPPING, loss="quantile", quantile=0.8),
    "an offset": tb.GradientBoostingRegressor(**STOPPING, offset_column=1),
    "adaboost": tb.AdaBoostClassifier(n_estimators=200, early_stopping_rounds=4),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_each_fold_is_the_model_that_stops_early_on_that_fold_alone(name):
    member = MEMBERS[name]
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (600, 4)).astype(float)  # so that every fold has every value, and the same thresholds
    signal = X[:, 0] + X[:, 1] - X[:, 2] * X[:, 3] / 2 + rng.normal(size=600)
    y = signal if is_regressor(member) else np.digitize(signal, [1, 2] if name == "three classes" else [1.5])
    weights = rng.uniform(0.5, 2, 600)
    folds = list(KFold(4).split(X))

    blend_class = tb.BlendingRegressor if is_regressor(member) else tb.BlendingClassifier
    blend = blend_class([("member", member)], cv=folds, refit=False).fit(X, y, weights)

    method = "predict" if is_regressor(member) else "predict_proba"
    for fold_model, (train, test) in zip(blend.estimators_[0], folds, strict=True):
        alone = clone(member).fit(X[train], y[train], weights[train], eval_set=(X[test], y[test], weights[test]))
        assert len(fold_model.loss_curve_) == alone.best_iteration_
        assert fold_model.stop_reason_ == "early_stopping"
        np.testing.assert_allclose(getattr(fold_model, method)(X), getattr(alone, method)(X), atol=1e-6)
    assert len({len(fold_model.loss_curve_) for fold_model in blend.estimators_[0]}) > 1


def test_the_folds_grow_as_one_batch_which_each_leaves_when_it_stops(monkeypatch):
    widths = []
    fit_round = GradientBoosting.fit_round

    def counting_round(self):
        widths.append(len(self.running))
        return fit_round(self)

    monkeypatch.setattr(GradientBoosting, "fit_round", counting_round)
    blend = tb.BlendingClassifier([("boost", MEMBERS["two classes"])], refit=False).fit(*noisy(600))
    n_rounds = [len(fold.loss_curve_) + 4 for fold in blend.estimators_[0]]
    assert widths[0] == 5 > widths[-1]
    assert sum(widths) == sum(n_rounds)


def test_early_stopping_in_a_blend_that_refits_still_needs_rows_of_its_own():
    with pytest.raises(ValueError, match="needs a validation_fraction, or a blend with refit=False"):
        tb.BlendingClassifier([("boost", MEMBERS["two classes"])]).fit(*noisy())


def test_plain_boosting_stops_at_the_deadline(monkeypatch):
    monkeypatch.setattr(deadlines, "time", type("Clock", (), {"monotonic": itertools.count(1).__next__}))
    estimator = tb.GradientBoostingClassifier()
    learner = estimator._learner()
    task = prepare_task(estimator, learner, LabelledRows(*noisy()))
    with torch.no_grad():
        (model,) = learner.fit(task.data, replace(task.batch, deadline=7)).singles()
    assert model.n_stages == 7
    assert model.stop_reason == "time_limit"


@settings(max_examples=40)
@given(seed=st.integers(0, 2**31), n_folds=st.integers(2, 6), has_groups=st.booleans())
def test_shuffled_folds_keep_groups_together_and_every_class_in_training(seed, n_folds, has_groups):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 40, p=[0.7, 0.2, 0.05, 0.05])
    present = rng.random(40) < 0.9
    groups = rng.integers(0, 12, 40) if has_groups else None
    masks = held_out_folds(present, n_folds, seed, labels=labels, groups=groups)

    assert (masks.sum(0) <= present).all()
    for test in masks:
        train = present & ~test
        assert set(labels[train]) == set(labels[present])
        assert groups is None or not set(groups[train]) & set(groups[test])
    if groups is None:
        class_sizes = np.bincount(labels[present], minlength=4)
        np.testing.assert_array_equal(masks.any(0), present & (class_sizes[labels] > 1))
        by_class = np.stack([np.bincount(labels[test], minlength=4) for test in masks])
        assert np.ptp(by_class, axis=0).max() <= 1
