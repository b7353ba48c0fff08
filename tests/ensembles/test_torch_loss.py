"""Gradient boosting on a user's own torch loss."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn
from torch.nn import functional

import torch_boost as tb
from tests.ensembles.gradient_cases import make, never_rises, positive_table, regressor, table


def half_square(raw, y):
    return (raw - y).square() / 2


class Twin(NamedTuple):
    """A model with a built-in loss, and the same loss as a torch function."""

    model: Any
    function: Any
    n_classes: int


TWINS = {
    "two classes": Twin(make(2), nn.BCEWithLogitsLoss(reduction="none"), 2),
    "three classes": Twin(make(3), nn.CrossEntropyLoss(torch.ones(3), reduction="none"), 3),
    "exponential": Twin(make(2, loss="exponential"), lambda raw, y: ((0.5 - y) * raw).exp(), 2),
    "squared error": Twin(make(0), half_square, 0),
    "poisson": Twin(regressor("poisson"), nn.PoissonNLLLoss(reduction="none"), 0),
    "gamma": Twin(regressor("gamma"), lambda raw, y: raw + y * (-raw).exp(), 0),
    "huber": Twin(regressor("huber"), nn.HuberLoss(reduction="none", delta=0.5), 0),
    "absolute error": Twin(regressor("absolute_error"), nn.L1Loss(reduction="none"), 0),
}


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("name", TWINS)
def test_a_torch_loss_equal_to_a_built_in_one_gives_the_same_model(device, name, has_offset):
    model, function, n_classes = TWINS[name]
    X, y, weights = positive_table()
    if n_classes:
        _, y = table(n_classes)
    offset = None
    if has_offset:
        offset = X[:, :3] / 4 if n_classes > 2 else X[:, 2] / 4

    built_in = clone(model).set_params(n_estimators=3, subsample=0.8, device=device)
    custom = clone(built_in).set_params(loss=function)
    if name == "huber":
        custom.set_params(huber_delta=None)
    built_in.fit(X, y, weights, offset=offset)
    custom.fit(X, y, weights, offset=offset)
    np.testing.assert_allclose(custom.raw_predict(X), built_in.raw_predict(X), atol=1e-6)


def test_counts_of_a_billion_find_their_start_under_a_link():
    X, y, _ = positive_table()
    built_in = regressor("poisson", n_estimators=2).fit(X, y * 1e9)
    custom = regressor(TWINS["poisson"].function, n_estimators=2).fit(X, y * 1e9)
    np.testing.assert_allclose(custom.raw_predict(X), built_in.raw_predict(X))


@pytest.mark.parametrize("function", [half_square, lambda raw, y: half_square(raw, y).sum(1)])
def test_several_targets_may_have_a_loss_each_or_share_one(function):
    X, y = table(0)
    y = np.c_[y, 1000 * X[:, 2]]
    np.testing.assert_allclose(make(0, loss=function).fit(X, y).predict(X), make(0).fit(X, y).predict(X))


def focal(raw, y):
    losses = functional.binary_cross_entropy_with_logits(raw, y, reduction="none")
    return (1 - (-losses).exp()) ** 4 * losses


@pytest.mark.parametrize(
    ("n_classes", "function", "scale"),
    [
        (0, lambda raw, y: (raw - y).abs(), 1e6),
        (0, lambda raw, y: (raw - y).square().log1p(), 10),
        (0, lambda raw, y: 1 - (-(raw - y).square()).exp(), 3),
        (0, lambda raw, y: (raw - y).abs() ** 1.5, 1e-6),
        (2, lambda raw, y: (1 - (2 * y - 1) * raw).relu(), 1),
        (2, lambda raw, y: ((1 - 2 * y) * raw).sigmoid(), 1),
        (2, focal, 1),
        (3, nn.MultiMarginLoss(reduction="none"), 1),
    ],
    ids=["absolute", "cauchy", "welsch", "power", "hinge", "sigmoid", "focal", "margin"],
)
def test_a_loss_with_no_or_negative_curvature_still_descends(n_classes, function, scale):
    X, y = table(n_classes)
    curve = make(n_classes, loss=function, learning_rate=0.4, n_estimators=4).fit(X, y * scale).loss_curve_
    assert never_rises(curve)
    assert curve[-1] < 0.8 * curve[0]


@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_a_loss_that_falls_for_ever_stays_finite():
    model = make(0, loss=lambda raw, y: -(raw - y).square(), n_estimators=2).fit(*table(0))
    assert -1e3 < model.loss_curve_[1] < model.loss_curve_[0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (nn.MSELoss(), ValueError, 'returned a scalar for 300 rows.*reduction="none"'),
        (lambda raw, y: (raw - y[:, None]).square(), ValueError, r"returned the shape \(300, 300\)"),
        (lambda raw, y: (raw - y).square() * (y - 5).log(), ValueError, "The loss is NaN in row 0, where raw is"),
        (lambda raw, y: (raw * 0).sqrt(), ValueError, "The loss's derivative is NaN in row 0"),
        (lambda raw, y: (raw.detach() - y).square(), ValueError, "Autograd finds no path"),
        (lambda raw, y: (raw - y, raw * 0 + 1), TypeError, "must return a tensor with one loss per row, not a tuple"),
        (lambda raw, y: raw * torch.ones(7), RuntimeError, "It gets some of the rows at a time"),
        (nn.MSELoss, TypeError, "loss is the class MSELoss"),
    ],
)
def test_a_faulty_loss_is_an_error_that_says_which(function, error, message):
    with pytest.raises(error, match=message):
        make(0, loss=function).fit(*table(0))


def test_two_classes_under_a_softmax_loss_are_sent_to_the_binary_one():
    with pytest.raises(ValueError, match="as BCEWithLogitsLoss takes"):
        make(2, loss=nn.CrossEntropyLoss(reduction="none")).fit(*table(2))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))

    def forward(self, raw, y):
        return self.scale * y.sub_(raw.detach()).add(raw.detach() - raw).square()  # which overwrites its `y`


def test_a_module_is_left_alone_and_its_model_is_saved_without_it(tmp_path):
    X, y = table(0)
    module = Scaled()
    expected = make(0).fit(X, y).predict(X)
    with torch.inference_mode():
        model = make(0, loss=module, n_estimators=3).fit(torch.tensor(X), torch.tensor(y), eval_set=(X, y))
    assert (module.scale.dtype, module.scale.grad) == (torch.float32, None)
    np.testing.assert_allclose(model.validation_errors_, model.loss_curve_)

    model.set_params(n_estimators=8, warm_start=True).save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"set_params\(loss=...\)"):
        loaded.fit(X, y)
    for copy in (loaded.set_params(loss=module), pickle.loads(pickle.dumps(model)), clone(model)):
        np.testing.assert_allclose(copy.fit(X, y).predict(X), expected)


def test_a_bag_of_torch_losses_is_the_bag_of_the_built_in_one(tmp_path):
    X, y = table(3)
    built_in = tb.BaggingClassifier(make(3), 2, random_state=0).fit(X, y)
    custom = tb.BaggingClassifier(make(3, loss=TWINS["three classes"].function), 2, random_state=0).fit(X, y)
    custom.save(tmp_path / "bag")
    np.testing.assert_allclose(tb.load(tmp_path / "bag").predict_proba(X), built_in.predict_proba(X))
