"""Gradient boosting's monotone and interaction constraints, and its L1 penalty."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

import torch_boost as tb
from tests.ensembles.gradient_cases import UNREGULARISED, make, never_rises, positive_table, regressor, table
from torch_boost.data.schema import Schema
from torch_boost.ensembles.constraints import interaction_groups, made_monotone
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays


@pytest.mark.parametrize(
    ("options", "xgboost_options"),
    [
        ({"monotonic_cst": [1, 0, 0, 1]}, {"monotone_constraints": (1, 0, 0, 1)}),
        ({"monotonic_cst": {1: -1, 3: -1}}, {"monotone_constraints": (0, -1, 0, -1)}),
        ({"l1_regularization": 3}, {"reg_alpha": 3}),
    ],
)
def test_training_scores_are_those_of_xgboosts_exact_method(options, xgboost_options):
    xgboost = pytest.importorskip("xgboost")
    X, y = table(0, 600)
    shared = {"n_estimators": 8, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 20}
    X = X.astype(np.float32)
    reference = xgboost.XGBRegressor(tree_method="exact", base_score=y.mean(), n_jobs=1, **xgboost_options, **shared)
    model = make(0, max_bins=None, **options, **shared)
    np.testing.assert_allclose(model.fit(X, y).predict(X), reference.fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize("groups", ["pairwise", "no_interactions", [{0, 1}], [[0, 1], (1, 3), [3, 2]]])
def test_interactions_are_those_of_scikit_learns_histograms(groups):
    X, y, _ = positive_table(600)
    shared = {"max_depth": 4, "learning_rate": 0.3, "interaction_cst": groups}
    reference = HistGradientBoostingRegressor(max_iter=8, l2_regularization=1, **shared).fit(X, y)
    np.testing.assert_allclose(make(0, **shared).fit(X, y).predict(X), reference.predict(X), rtol=1e-5)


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
    model.set_params(monotonic_cst={"up": 1, "down": -1}, max_depth=5, **UNREGULARISED)
    if isinstance(model, tb.GradientBoostingClassifier):
        y = y > 1
    model.fit(X, y)

    for column, sign in model.monotonic_cst.items():
        grid = X.loc[np.arange(40).repeat(200)].copy()  # 40 rows, each with 200 values of this column
        grid[column] = np.tile(np.linspace(-3, 3, 200), 40)
        for method in (model.raw_predict, model.predict):
            rises = sign * np.diff(method(grid).astype(float).reshape(40, 200, -1), axis=1)
            assert rises.min() == 0 < rises.max()
    if model.subsample in (1, "auto"):
        assert never_rises(model.loss_curve_)


def test_a_true_constraint_costs_quantiles_neither_loss_nor_coverage():
    X, y = table(0, 1000)
    held_out = table(0, 2000, seed=1)
    free = regressor("quantile", n_estimators=50).fit(X, y, eval_set=held_out)
    bound = regressor("quantile", n_estimators=50, monotonic_cst=[1, 1, 0, 0]).fit(X, y, eval_set=held_out)
    assert bound.validation_errors_[-1] < 1.02 * free.validation_errors_[-1]
    assert (y <= bound.predict(X)).mean() == pytest.approx(0.8, abs=0.03)


def random_tree(rng):
    """Return each node's feature, level by level, with -1 for a leaf."""
    features = []
    n_splits = 0
    while len(features) < 2 * n_splits + 1:
        if n_splits < 9 and rng.random() < 0.7:
            features.append(rng.integers(3))
            n_splits += 1
        else:
            features.append(-1)
    return features


def is_monotone(steps, features, signs):
    """Say whether each constrained split has all the leaves of one side at or below those of the other."""
    split_nodes = [node for node, feature in enumerate(features) if feature >= 0]
    left_child = {node: 2 * split + 1 for split, node in enumerate(split_nodes)}

    def leaves(node):
        if node not in left_child:
            return [node]
        return leaves(left_child[node]) + leaves(left_child[node] + 1)

    for node, left in left_child.items():
        oriented = signs[features[node]] * steps
        if oriented[leaves(left)].max() > oriented[leaves(left + 1)].min():
            return False
    return True


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_leaves_are_put_in_order_by_shortening_only_those_that_must_be(seed):
    rng = np.random.default_rng(seed)
    signs = (1, -1, 0)
    features = random_tree(rng)
    where = torch.zeros((len(features), 5), dtype=torch.int64)
    where[:, FEATURE] = torch.tensor(features)
    trees = [TreeArrays(where, *[None] * 5)]
    steps = torch.from_numpy(rng.normal(rng.choice([-2, 0, 2]), size=(1, len(features))))
    steps[:, where[:, FEATURE] >= 0] = 0

    shortened = made_monotone(steps, trees, signs)
    assert is_monotone(shortened[0], features, signs)
    assert (shortened * steps >= 0).all()
    assert (shortened.abs() <= steps.abs()).all()
    assert torch.equal(shortened, steps) == is_monotone(steps[0], features, signs)
    assert torch.equal(made_monotone(shortened, trees, signs), shortened)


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
        ({"monotonic_cst": {"up": 1}}, "for regression or two classes, but y has 3"),
        ({"interaction_cst": "pairs"}, "interaction_cst, if it is text, must be one of"),
        ({"interaction_cst": ["up", "down"]}, "interaction_cst must be a list of groups"),
        ({"interaction_cst": [[0, 3]]}, "interaction_cst names 3.*A number is a position"),
        ({"monotonic_cst": iter([0, 0, 0])}, "monotonic_cst must be a list or a dict, not an iterator"),
        ({"monotonic_cst": {1, 0, -1}}, "not a set, which has no order"),
        ({"monotonic_cst": {"up": 1, 0: -1}}, "gives the column 'up' two signs"),
        ({"interaction_cst": iter([[0], [1]])}, r"interaction_cst must be .* not an iterator.*Wrap it in list\(\)"),
        ({"interaction_cst": [iter([0, 1])]}, "interaction_cst must be .* not an iterator"),
        ({"l1_regularization": -1}, "l1_regularization must be"),
    ],
)
def test_a_bad_constraint_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        make(3, **options).fit(untidy()[0], np.arange(400) % 3)


@pytest.mark.parametrize(
    ("name", "strict", "looser"),
    [("monotonic_cst", {"up": 1, "down": -1}, {"up": 1}), ("interaction_cst", "no_interactions", "pairwise")],
)
def test_a_warm_start_may_loosen_a_constraint_but_not_add_one_that_its_rounds_break(name, strict, looser):
    X, y = untidy()
    model = make(0, max_depth=5, warm_start=True, **{name: strict}).fit(X, y)
    assert len(model.set_params(n_estimators=16, **{name: looser}).fit(X, y).estimators_) == 16
    with pytest.raises(ValueError, match=f"{name} cannot hold, since the rounds that warm_start keeps"):
        model.set_params(n_estimators=20, **{name: strict}).fit(X, y)


def test_more_pairs_than_memory_holds_are_refused_at_once():
    with pytest.raises(MemoryError, match="'pairwise', of 499,999,500,000 groups"):
        interaction_groups("pairwise", Schema([None] * 10**6, None))
