"""Out-of-fold predictions of members that stop early on their folds."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

import torch_boost as tb
from torch_boost.learners.batch import Batch
from torch_boost.learners.nested_stopping import INNER_FOLDS, NestedStopping


def fold_of_all_rows(n_rows):
    nothing = torch.zeros(1, n_rows)
    return Batch(np.empty(0), nothing.double(), nothing.int(), None, nothing, nothing[0, :1], held_out=nothing == 0)


@given(seed=st.integers(0, 10**6), n_rows=st.integers(1, 20), n_groups=st.integers(0, 8), cut=st.integers(1, 5))
def test_each_row_gets_the_earliest_step_that_is_best_outside_its_inner_fold(seed, n_rows, n_groups, cut):
    rng = np.random.default_rng(seed)
    raw_scores = rng.normal(size=(6, n_rows, 2))
    losses = rng.integers(0, 3, (6, n_rows)).astype(float)
    losses[2, 0] = rng.choice([1, np.inf, np.nan])
    groups = rng.integers(0, n_groups, n_rows) if n_groups else None

    stopping = NestedStopping(fold_of_all_rows(n_rows), groups)
    for steps in (slice(cut), slice(cut, None)):
        stopping.add(torch.from_numpy(raw_scores[steps]), torch.from_numpy(losses[steps]))

    has_several_groups = groups is not None and len(set(groups)) > 1
    units = np.unique(groups, return_inverse=True)[1] if has_several_groups else np.arange(n_rows)
    for row in range(n_rows):
        others = units % INNER_FOLDS != units[row] % INNER_FOLDS
        best = np.nan_to_num(losses[:, others].sum(1), nan=np.inf).argmin()
        np.testing.assert_array_equal(stopping.raw_scores[row], raw_scores[best, row])


@pytest.mark.parametrize(
    "member",
    [
        tb.GradientBoostingRegressor(n_estimators=30, learning_rate=0.5, min_samples_leaf=2, early_stopping_rounds=30),
        tb.AdaBoostRegressor(n_estimators=12, early_stopping_rounds=12),
        tb.NetRegressor(epochs=8, batch_size=8),
    ],
    ids=lambda member: type(member).__name__,
)
def test_a_rows_target_moves_its_folds_model_but_not_its_own_prediction(member):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + rng.normal(size=100)
    blend = tb.BlendingRegressor([("member", member)], cv=[(range(70), range(70, 100))], refit=False, random_state=0)

    low, high = (clone(blend).fit(X, np.append(y[:-1], target)) for target in (-300, 300))
    assert not np.allclose(low.predict(X), high.predict(X))
    assert low.oof_predictions_[0, -1] == high.oof_predictions_[0, -1]


ONE_ROUND = {"n_estimators": 1, "early_stopping_rounds": 1}


@pytest.mark.parametrize(
    ("member", "n_classes"),
    [
        (tb.GradientBoostingRegressor(loss="poisson", offset_column="exposure", **ONE_ROUND), 0),
        (tb.GradientBoostingRegressor(loss="huber", subsample=0.5, max_bins=None, **ONE_ROUND), 0),
        (tb.GradientBoostingRegressor(loss=torch.distributions.Gamma, **ONE_ROUND), 0),
        (tb.GradientBoostingClassifier(class_weight="balanced", random_state=1, **ONE_ROUND), 3),
        (tb.AdaBoostRegressor(**ONE_ROUND), 0),
        (tb.AdaBoostClassifier(algorithm="real", **ONE_ROUND), 3),
        (tb.NetRegressor(epochs=1), 0),
        (tb.NetClassifier(epochs=1), 2),
        (tb.NetClassifier(epochs=1), 3),
    ],
)
def test_with_one_step_to_choose_from_a_row_gets_the_prediction_of_its_folds_model(member, n_classes):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 40, 400)
    X = pd.DataFrame({"level": pd.Categorical(level), "x": rng.normal(size=400), "exposure": rng.random(400)})
    y = level % n_classes if n_classes else np.exp(level / 20 + X["x"] / 3)
    weights = rng.integers(0, 4, 400)
    folds = list(KFold(3, shuffle=True, random_state=0).split(X))
    blend_class = tb.BlendingClassifier if n_classes else tb.BlendingRegressor
    blend = blend_class([("member", member)], cv=folds, refit=False, random_state=0).fit(X, y, weights)

    for model, (_, test) in zip(blend.estimators_[0], folds, strict=True):
        rows = test[weights[test] > 0]
        expected = model.predict_proba(X.iloc[rows]) if n_classes else model.predict(X.iloc[rows])
        np.testing.assert_allclose(blend.oof_predictions_[0, rows], expected, rtol=1e-4)


def test_on_random_labels_autos_out_of_fold_scores_are_at_chance():
    """With its rounds and weights chosen on the scored rows, the blend's mean AUC would be about 0.58."""
    aucs = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"level": pd.Categorical(rng.integers(0, 60, 300)), "noise": rng.normal(size=300)})
        y = rng.integers(0, 2, 300)
        model = tb.AutoClassifier(random_state=seed).fit(X, y)
        aucs.append([roc_auc_score(y, scores[:, 1]) for scores in (model.oof_prediction_, *model.oof_predictions_)])
    np.testing.assert_allclose(np.mean(aucs, 0), 0.5, atol=0.03)
