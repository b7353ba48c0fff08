"""What the members of bagging and boosting are given, and what they are afterwards."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import torch_boost as tb
from torch_boost.learners.networks import in_training

X, CODES = load_iris(return_X_y=True)
LABELS = np.array(["a", "b", "c"])[CODES]


class Recording(DecisionTreeClassifier):
    weights: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        self.weights.append(dict(zip(y, sample_weight, strict=True)))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(("y", "class_weight"), [(CODES, {2: 100}), (LABELS, {"a": 1, "b": 1, "c": 100})])
def test_a_members_class_weight_names_labels_against_the_rest(y, class_weight):
    tree = tb.DecisionTreeClassifier(max_depth=2, class_weight=class_weight)
    boosted = tb.AdaBoostClassifier(tree, algorithm="real", n_estimators=1).fit(X, y)
    for code, member in enumerate(boosted.estimators_[0]):
        alone = tb.DecisionTreeClassifier(max_depth=2).fit(X, code == CODES, np.where(CODES == 2, 100, 1))
        np.testing.assert_allclose(member.predict_proba(X), alone.predict_proba(X))


def test_an_outside_members_class_weight_is_refused_against_the_rest():
    member = make_pipeline(LogisticRegression(class_weight={0: 5}))
    with pytest.raises(ValueError, match="Give class_weight to AdaBoostClassifier"):
        tb.AdaBoostClassifier(member, algorithm="gentle").fit(X, CODES)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight"), [({"c": 4}, None), (None, np.where(CODES == 2, 4e-9, 1e-9)), ({"c": 4}, 1e200)]
)
def test_bagged_members_get_weights_of_mean_one(class_weight, sample_weight):
    bootstrap = class_weight is None  # or else class weights steer the draws
    tb.BaggingClassifier(Recording(), 1, bootstrap=bootstrap, class_weight=class_weight, random_state=0).fit(
        X, LABELS, sample_weight
    )
    assert Recording.weights[-1] == pytest.approx({"a": 0.5, "b": 0.5, "c": 2.0})


def test_balanced_weights_raise_a_rare_classs_recall_in_limited_trees():
    X, y = make_classification(8000, 8, n_informative=5, weights=[0.95], random_state=0)
    forests = (
        tb.RandomForestClassifier(30, min_samples_leaf=5, class_weight=weight, random_state=0).fit(X[:3000], y[:3000])
        for weight in (None, "balanced")
    )
    plain, balanced = (forest.predict(X[3000:][y[3000:] == 1]).mean() for forest in forests)
    assert balanced > plain + 0.03


def test_boosting_a_full_regression_tree_warns():
    with pytest.warns(UserWarning, match="Give it a max_depth"):
        model = tb.AdaBoostRegressor(tb.DecisionTreeRegressor()).fit(*make_friedman1(100, random_state=0))
    assert len(model.estimators_) == 1


@pytest.mark.parametrize("ensemble", [tb.BaggingClassifier, tb.AdaBoostClassifier])
def test_members_are_those_of_the_last_fit(ensemble):
    model = ensemble(tb.AdaBoostClassifier(n_estimators=2), n_estimators=2, warm_start=True).fit(X, CODES)
    model.set_params(estimator=DecisionTreeClassifier(), n_estimators=3)
    assert [type(member) for member in model.estimators_] == [tb.AdaBoostClassifier] * 2
    with pytest.raises(ValueError, match="same kind of estimator"):
        model.fit(X, CODES)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 3)
        self.frozen = nn.GRU(3, 3, num_layers=2, dropout=0.5).requires_grad_(False)

    def forward(self, X):
        return self.frozen(self.first(X)[None])[0][0]


def test_gradients_pass_through_a_frozen_recurrent_layer_without_dropout(device):
    network = in_training(Recurrent()).to(device)
    rows = torch.ones(5, 4, device=device)
    network(rows).sum().backward()
    assert network.frozen.training  # as cuDNN needs
    assert network.first.weight.grad.any()
    assert torch.equal(network(rows), network(rows))


class Embedded(nn.Embedding):
    def forward(self, X):
        return super().forward(X[:, 0].long())


def test_unfit_networks_are_told_why():
    with pytest.raises(ValueError, match="each class against the rest"):
        tb.AdaBoostClassifier(tb.NetClassifier(nn.Linear(4, 3)), algorithm="real").fit(X, CODES)
    with pytest.raises(ValueError, match="standardize=False"):
        tb.NetClassifier(Embedded(3, 3), standardize=True).fit(CODES[:, None], CODES)
    with pytest.raises(ValueError, match="index out of range"):  # in one row, on which CUDA would assert
        tb.NetClassifier(Embedded(3, 3), standardize=False).fit(
            (CODES + 3 * (np.arange(len(CODES)) == 9))[:, None], CODES
        )
