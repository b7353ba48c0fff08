"""SHAP values against Shapley's formula, summed over all the subsets of the features."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from scipy import sparse
from sklearn.base import clone

import torch_boost as tb
from tests import zoo
from tests.analysis.sums import SUMS_OF_TREES
from tests.compat.release_1 import CASES, RELEASE_1
from tests.tables import noisy, samples
from torch_boost import analysis
from torch_boost.estimators.base import fitted
from torch_boost.models.shap import TreeShap


def tree_shap(tree, covers, X):
    """Return one tree's values [rows, features + 1, outputs], from its expected value under each set of features."""
    is_split = tree.is_split.tolist()
    splits = tree.splits
    n_features = X.shape[1]
    goes_left = splits.goes_left(splits.coded(X)[:, splits.feature], torch.arange(len(splits.feature))).numpy()

    def expected(node, known):
        split = sum(is_split[:node])
        if not is_split[node]:
            leaf = node - split
            return np.tile(tree.leaf_values[leaf].numpy(), (len(X), 1)), max(covers[leaf], 1e-100)

        left, left_cover = expected(2 * split + 1, known)
        right, right_cover = expected(2 * split + 2, known)
        cover = left_cover + right_cover
        left_fraction = goes_left[:, split, None] if int(splits.feature[split]) in known else left_cover / cover
        return left_fraction * left + (1 - left_fraction) * right, cover

    used = sorted(set(splits.feature.tolist()))
    subsets = [known for size in range(len(used) + 1) for known in combinations(used, size)]
    expectations = {known: expected(0, known)[0] for known in subsets}

    values = np.zeros((len(X), n_features + 1, tree.n_outputs))
    values[:, -1] = expectations[()]
    for known in expectations:
        for feature in set(used) - set(known):
            gain = expectations[tuple(sorted((*known, feature)))] - expectations[known]
            values[:, feature] += gain / (len(used) * comb(len(used) - 1, len(known)))
    return values


def brute_force(model, X, reference=None):
    trees = fitted(model).module.additive_terms()
    X = model.encode(X)
    values = np.zeros((len(X), X.shape[1] + 1, trees.shape[1], trees.leaf_values.shape[1]))
    for number, tree in enumerate(trees.singles()):
        covers = tree.covers
        if reference is not None:
            covers = tree.leaves(model.encode(reference))[:, 0].bincount(minlength=len(covers))
        values[:, :, number % trees.shape[1]] += tree_shap(tree, covers.tolist(), X)
    return values.reshape(len(X), X.shape[1] + 1, -1)


def in_plain_torch(model, X):
    trees = fitted(model).module.additive_terms()
    explainer = TreeShap(trees, trees.covers)
    explainer.packed = None
    return explainer.features.numpy(), explainer(model.encode(X)).numpy()


@pytest.mark.filterwarnings("ignore:.*categories that training did not")
@pytest.mark.parametrize("name", SUMS_OF_TREES)
def test_values_are_shapleys_and_add_up_to_the_score(name):
    model = zoo.fitted(name)
    X = zoo.table(seed=1)[0]
    values = analysis.shap_values(model, X)
    expected = brute_force(model, X)
    np.testing.assert_allclose(values.sum(1), zoo.outputs(model, X), atol=1e-12, strict=True)
    np.testing.assert_allclose(np.atleast_3d(values), expected, atol=1e-12)
    features, plain = in_plain_torch(model, X)
    np.testing.assert_allclose(plain, expected[:, features], atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=25)
@given(samples(rows=(1, 2, 7, 30, 90)))
def test_awkward_tables_with_and_without_reference_rows(sample):
    X = sample.X[:, :5]
    options = {"categorical_features": sample.categorical, "random_state": 0}
    for model in (
        tb.DecisionTreeClassifier(max_depth=7, **options),
        tb.AdaBoostClassifier(n_estimators=3, algorithm="real", **options),
    ):
        model.fit(X, sample.y, sample.w)
        for reference in (X[:3], None):  # so few rows leave most leaves empty
            values = np.atleast_3d(analysis.shap_values(model, X, reference=reference))
            np.testing.assert_allclose(values, brute_force(model, X, reference), atol=1e-11)
        features, plain = in_plain_torch(model, X)
        np.testing.assert_allclose(plain, values[:, features], atol=1e-11)


@pytest.mark.parametrize(
    "model",
    [tb.DecisionStumpClassifier(), tb.DecisionTreeRegressor(), tb.GradientBoostingRegressor(n_estimators=2)],
    ids=repr,
)
def test_covers_are_the_weights_of_the_training_rows(model):
    X, y = noisy(80)
    weights = np.arange(80) % 3
    model = clone(model).fit(X, y, weights)
    by_repeated_rows = analysis.shap_values(model, X, reference=X.repeat(weights, 0))
    np.testing.assert_allclose(analysis.shap_values(model, X), by_repeated_rows, atol=1e-12)


def test_a_path_of_many_features_loses_no_precision():
    """The tree says whether all 80 features are 0. Where each split halves the cover, they matter equally."""
    X = np.vstack([np.eye(80), np.zeros(80)])
    model = tb.DecisionTreeRegressor().fit(X, np.append(np.zeros(80), 1.0))
    model.module_.covers[:] = 0.5 ** torch.arange(1, 82).clamp(max=80).double()
    values = analysis.shap_values(model, X)
    np.testing.assert_allclose(values[-1], [*[1 / 80] * 80, 0.5**80], rtol=1e-11)
    np.testing.assert_allclose(values.sum(1), model.predict(X), atol=1e-12)


def test_means_of_sums_of_trees_are_explained():
    X, y = noisy(60)
    boosted = tb.GradientBoostingRegressor(n_estimators=2, max_depth=2, min_samples_leaf=2)
    members = [("bag", tb.BaggingRegressor(boosted, 2, max_features=2)), ("forest", tb.RandomForestRegressor(2))]
    vote = tb.VotingRegressor(members, weights=[3, 1]).fit(X, y)
    bag = analysis.shap_values(vote.estimators_[0], X)
    forest = analysis.shap_values(vote.estimators_[1], X)
    np.testing.assert_allclose(analysis.shap_values(vote, X), (3 * bag + forest) / 4, atol=1e-12)
    np.testing.assert_allclose(bag.sum(1), vote.estimators_[0].predict(X), atol=1e-12)


def test_threads_sparse_rows_and_tensors_give_the_same_values(device):
    X, y = noisy(700, 6)
    X[np.abs(X) < 1] = 0
    model = tb.GradientBoostingClassifier(n_estimators=5, n_jobs=1, device=device).fit(X, y)
    expected = analysis.shap_values(model, X)
    model.set_params(n_jobs=3)
    np.testing.assert_allclose(analysis.shap_values(model, sparse.csr_array(X)), expected, atol=1e-14)
    rows = torch.tensor(X, device=device)
    torch.testing.assert_close(analysis.shap_values(model, rows), rows.new_tensor(expected))


def test_an_early_stop_is_explained_at_its_best_round():
    X, y = noisy(100)
    model = tb.GradientBoostingClassifier(early_stopping_rounds=2, learning_rate=1)
    model.fit(X, y, eval_set=noisy(50, seed=1))
    assert model.stop_reason_ == "early_stopping"
    np.testing.assert_allclose(analysis.shap_values(model, X).sum(1), model.decision_function(X), atol=1e-12)


def test_a_model_of_release_1_takes_reference_rows():
    model = RELEASE_1.opened("saved/regression-forest.safetensors")
    X = CASES["regression-forest"].rows()[0]
    with pytest.raises(analysis.NotApplicableError, match=r"format 1.*reference="):
        analysis.shap_values(model, X)
    values = analysis.shap_values(model, X, reference=X)
    np.testing.assert_allclose(values, brute_force(model, X, X)[..., 0], atol=1e-12)
    np.testing.assert_allclose(values[:, -1], model.predict(X).mean())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("boosted values", "median"),
        ("bagged boosting", "sum or mean of trees"),
        ("voting", "sum or mean of trees"),
        ("net", "sum or mean of trees"),
    ],
)
def test_a_model_that_is_no_sum_of_trees_is_refused(name, cause):
    with pytest.raises(analysis.NotApplicableError, match=cause):
        analysis.shap_values(zoo.fitted(name), zoo.table()[0])
