"""`as_module` gives what the estimator's own methods do."""

import copy

import numpy as np
import pytest
import torch
from sklearn.base import is_regressor
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.tables import noisy


@pytest.mark.parametrize("name", zoo.NATIVE)
def test_each_output_is_the_estimators(name):
    model = zoo.fitted(name)
    table = zoo.table()[0]
    X = model.encode(table)
    with torch.no_grad():
        predicted = model.as_module("predict")(X).numpy()
        if is_regressor(model):
            np.testing.assert_array_equal(predicted, model.predict(table))
            return
        np.testing.assert_array_equal(model.classes_[predicted], model.predict(table))
        torch.testing.assert_close(model.as_module("proba")(X), model.predict_proba(X))
        torch.testing.assert_close(model.as_module("logits")(X).softmax(1), model.predict_proba(X))


@pytest.mark.parametrize("labels", [[3, -7], [True, False], [5, 5]])
def test_a_moved_copy_gives_numeric_labels_as_they_are(labels, device):
    X, y = noisy(40)
    model = tb.GradientBoostingClassifier(n_estimators=2).fit(X, np.array(labels)[y])
    X = torch.tensor(X).float()
    for output, expected in (("predict", model.predict(X)), ("proba", model.predict_proba(X))):
        module = copy.deepcopy(model.as_module(output)).to(device, torch.half)
        torch.testing.assert_close(module(X.to(device)).cpu(), expected)


def test_an_output_that_the_model_lacks_is_refused():
    with pytest.raises(ValueError, match=r"output must be .*predict.*proba"):
        zoo.fitted("regression tree").as_module("proba")
    with pytest.raises(AttributeError, match="not a torch module"):
        tb.VotingClassifier([("bayes", GaussianNB())]).fit(*noisy(20)).as_module("proba")


def test_a_copy_keeps_the_axis_of_a_list_of_one_quantile():
    X, y = noisy(40)
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=[0.5], n_estimators=1).fit(X, y)
    module = copy.deepcopy(model.as_module())
    assert module(torch.tensor(X)).shape == model.predict(X).shape == (40, 1)
