"""What every analysis says about a model that it cannot take."""

import inspect

import pytest
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy

FUNCTIONS = [
    pytest.param(getattr(package, name), id=f"{package.__name__}.{name}")
    for package in (tb.analysis, tb.plot)
    for name in package.__all__
    if inspect.isfunction(getattr(package, name))
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_foreign_or_unfitted_model_is_named(function, tmp_path):
    X, y = noisy(20)
    offered = {"X": X, "y": y, "path": tmp_path / "page.html"}
    arguments = {name: offered[name] for name in inspect.signature(function).parameters if name in offered}
    with pytest.raises(TypeError, match="torch_boost estimator, not a GaussianNB"):
        function(GaussianNB().fit(X, y), **arguments)
    with pytest.raises(NotFittedError):
        function(tb.AdaBoostClassifier(), **arguments)


@pytest.mark.parametrize(
    ("function", "name", "needs"),
    [
        (tb.analysis.margins, "regression forest", "a classifier"),
        (tb.analysis.error_curves, "tree", "boosting, bagging"),
        (tb.analysis.out_of_bag_curve, "boosted stumps", "bagging or a forest"),
        (tb.analysis.bounds, "boosted stumps", "two classes"),
    ],
)
def test_a_refusal_says_what_is_needed(function, name, needs):
    X, y = zoo.table()
    model = zoo.fitted(name)
    with pytest.raises(tb.analysis.NotApplicableError, match=f"{function.__name__} needs .*{needs}"):
        function(model, X, y if is_regressor(model) else model.classes_[y])
