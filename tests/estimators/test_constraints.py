"""Gradient boosting's monotone and interaction constraints, and its L1 penalty."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

import torch_boost as tb
from tests.estimators.test_gradient_boosting import UNGUARDED, make, never_rises, table
from tests.estimators.test_losses import amounts, regressor
from torch_boost.data.table import Schema
from torch_boost.ensembles.constraints import interaction_groups, made_monotone
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"monotonic_cst": [1, 0, 0, 1]}, {"monotone_constraints": (1, 0, 0, 1)}),
        ({"monotonic_cst": {1: -1, 3: -1}}, {"monotone_constraints": (0, -1, 0, -1)}),
        ({"l1_regularization": 3}, {"reg_alpha": 3}),
    ],
)
def test_training_scores_are_those_of_xgboosts_exact_method(ours, theirs):
    xgboost = pytest.importorskip("xgboost")
    (X, y) = table(0, 600)
    shared = {"n_estimators": 8, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 20}
    X = X.astype(np.float32)
    oracle = xgboost.XGBRegressor(tree_method="exact", base_score=y.mean(), n_jobs=1, **theirs, **shared).fit(X, y)
    np.testing.assert_allclose(
        make(0, max_bins=None, **ours, **shared).fit(X, y).predict(X), oracle.predict(X), atol=1e-4
    )


@pytest.mark.parametrize("groups", ["pairwise", "no_interactions", [{0, 1}], [[0, 1], (1, 3), [3, 2]]])
def test_interactions_are_those_of_scikit_learns_histograms(groups):
    (X, y, _) = amounts(600)
    shared = {"max_depth": 4, "learning_rate": 0.3, "interaction_cst": groups}
    theirs = HistGradientBoostingRegressor(max_iter=8, l2_regularization=1, **shared).fit(X, y)
    np.testing.assert_allclose(make(0, **shared).fit(X, y).predict(X), theirs.predict(X), rtol=1e-5)


def untidy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"up": rng.normal(size=400), "kind": rng.choice(list("abc"), 400), "down": rng.normal(size=400)})
    y = np.exp(X.up + np.sin(5 * X.up) - X.down * (X.kind == "a") + rng.normal(size=400))
    return X.mask(rng.random(X.shape) < 0.1), y


@pytest.mark.parametrize(
    "model",
    [
        regressor("squared_error"),
        regressor("quantile", quantile=[0.1, 0.5, 0.6]),
        regressor("huber", subsample=0.7),
        regressor("poisson", learning_rate=1),
        regressor("absolute_error", learning_rate=5),
        regressor(torch.nn.L1Loss(reduction="none"), n_estimators=3),
        make(2, learning_rate=30),
    ],
    ids=lambda model: str(model.loss),
)
def test_a_model_is_monotone_on_a_fine_grid(model):
    X, y = untidy()
    model.set_params(monotonic_cst={"up": 1, "down": -1}, max_depth=5, **UNGUARDED)
    model.fit(X, y > 1 if isinstance(model, tb.GradientBoostingClassifier) else y)
    for column, sign in model.monotonic_cst.items():
        grid = X[:40].loc[np.arange(40).repeat(200)].assign(**{column: np.tile(np.linspace(-3, 3, 200), 40)})
        for method in (model.raw_predict, model.predict):
            rises = sign * np.diff(method(grid).astype(float).reshape(40, 200, -1), axis=1)
            assert rises.min() == 0 < rises.max()
    assert model.subsample < 1 or never_rises(model.loss_curve_)


def test_a_true_constraint_costs_quantiles_neither_loss_nor_coverage():
    (X, y) = table(0, 1000)
    held_out = table(0, 2000, seed=1)
    free, bound = (
        regressor("quantile", n_estimators=50, monotonic_cst=signs).fit(X, y, eval_set=held_out)
        for signs in (None, [1, 1, 0, 0])
    )
    assert bound.validation_errors_[-1] < 1.02 * free.validation_errors_[-1]
    assert (y <= bound.predict(X)).mean() == pytest.approx(0.8, abs=0.03)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_leaves_are_put_in_order_by_shortening_only_those_that_must_be(seed):
    rng = np.random.default_rng(seed)
    features = []
    signs = (1, -1, 0)
    while len(features) <= 2 * (n_splits := sum(feature >= 0 for feature in features)):
        features.append(rng.integers(3) if n_splits < 9 and rng.random() < 0.7 else -1)
    where = torch.zeros((len(features), 5), dtype=torch.int64)
    where[:, FEATURE] = torch.tensor(features)
    trees = [TreeArrays(where, *[None] * 5)]
    splits = np.flatnonzero(where[:, FEATURE] >= 0).tolist()

    def leaves(node):
        first = 2 * splits.index(node) + 1 if node in splits else None
        return [node] if first is None else leaves(first) + leaves(first + 1)

    def in_order(steps):
        pairs = [(signs[features[node]], leaves(2 * j + 1), leaves(2 * j + 2)) for j, node in enumerate(splits)]
        return all((sign * steps[left]).max() <= (sign * steps[right]).min() for sign, left, right in pairs)

    steps = torch.from_numpy(rng.normal(rng.choice([-2, 0, 2]), size=(1, len(features)))) * (where[:, FEATURE] < 0)
    found = made_monotone(steps, trees, signs)
    assert in_order(found[0])
    assert ((found * steps >= 0) & (found.abs() <= steps.abs())).all()
    assert torch.equal(found, steps) == in_order(steps[0])
    assert torch.equal(made_monotone(found, trees, signs), found)


@pytest.mark.parametrize(("signs", "group"), [(dict, set), (pd.Series, frozenset)])
def test_names_stand_for_positions_and_survive_a_file(signs, group, tmp_path):
    X, y = untidy()
    expected = make(0, monotonic_cst=np.array([1, 0, -1]), interaction_cst=[[0, 1]]).fit(X, y).predict(X)
    named = make(0, n_estimators=3, monotonic_cst=signs({"down": -1, "up": 1}), interaction_cst=[group(["kind", "up"])])
    named.fit(X, y).save(tmp_path / "model")
    grown = tb.load(tmp_path / "model").set_params(n_estimators=8, warm_start=True).fit(X, y)
    np.testing.assert_allclose(grown.predict(X), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "monotonic_cst has 2 entries, but X has 3 columns"),
        ({"monotonic_cst": "(1,0,0)"}, "monotonic_cst must be a list or a dict"),
        ({"monotonic_cst": {"up": 2}}, "must be -1, 0 or 1 for each column, but is 2 for 'up'"),
        ({"monotonic_cst": {"kind": 1}}, "the categorical column 'kind'"),
        ({"monotonic_cst": {"UP": 1}}, "monotonic_cst names 'UP'"),
        ({"monotonic_cst": {"up": 1}}, "for values or two classes, but y has 3"),
        ({"interaction_cst": "pairs"}, "interaction_cst, if it is text, must be one of"),
        ({"interaction_cst": ["up", "down"]}, "interaction_cst must be a list of groups"),
        ({"interaction_cst": [[0, 3]]}, "interaction_cst names 3.*A number is a position"),
        ({"l1_regularization": -1}, "l1_regularization must be"),
    ],
)
def test_a_bad_constraint_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        make(3, **options).fit(untidy()[0], np.arange(400) % 3)


def test_more_pairs_than_memory_holds_are_refused_at_once():
    with pytest.raises(MemoryError, match="'pairwise', of 499,999,500,000 groups"):
        interaction_groups("pairwise", Schema([None] * 10**6, None))
