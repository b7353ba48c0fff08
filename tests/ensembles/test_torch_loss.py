"""Gradient boosting on a user's own torch loss."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import r2_score
from torch import distributions, nn
from torch.nn import functional

import torch_boost as tb
from tests.ensembles.gradient_cases import make, never_rises, positive_table, regressor, table


def half_square(raw, y):
    return (raw - y).square() / 2


def pinball(raw, y):
    return torch.where(raw > y, 0.2 * (raw - y), 0.8 * (y - raw))


def tweedie(raw, y):
    return y * (-0.3 * raw).exp() / 0.3 + (0.7 * raw).exp() / 0.7


class Twin(NamedTuple):
    """A model with a built-in loss, and the same loss as a torch function."""

    model: Any
    function: Any
    n_classes: int


NO_LOSS_SETTINGS = {"quantile": 0.5, "huber_delta": None, "tweedie_power": 1.5}
TWINS = {
    "two classes": Twin(make(2), nn.BCEWithLogitsLoss(reduction="none"), 2),
    "three classes": Twin(make(3), nn.CrossEntropyLoss(torch.ones(3), reduction="none"), 3),
    "exponential": Twin(make(2, loss="exponential"), lambda raw, y: ((0.5 - y) * raw).exp(), 2),
    "squared error": Twin(make(0), half_square, 0),
    "poisson": Twin(regressor("poisson"), nn.PoissonNLLLoss(reduction="none"), 0),
    "gamma": Twin(regressor("gamma"), lambda raw, y: raw + y * (-raw).exp(), 0),
    "huber": Twin(regressor("huber"), nn.HuberLoss(reduction="none", delta=0.5), 0),
    "absolute error": Twin(regressor("absolute_error"), nn.L1Loss(reduction="none"), 0),
    "quantile": Twin(regressor("quantile"), pinball, 0),
    "tweedie": Twin(regressor("tweedie"), tweedie, 0),
    "a multiple of squared error": Twin(make(0), lambda raw, y: 1e-9 * half_square(raw, y), 0),
    "a multiple of log loss": Twin(make(2), lambda raw, y: 1e-9 * functional.softplus((1 - 2 * y) * raw), 2),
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
    if not n_classes:
        custom.set_params(**NO_LOSS_SETTINGS)
    built_in.fit(X, y, weights, offset=offset)
    custom.fit(X, y, weights, offset=offset)
    np.testing.assert_allclose(custom.raw_predict(X), built_in.raw_predict(X), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
@pytest.mark.parametrize(
    "name", ["squared error", "poisson", "gamma", "tweedie", "huber", "absolute error", "quantile"]
)
def test_it_does_so_in_any_unit_and_with_tied_targets(name, unit):
    model, function, _ = TWINS[name]
    X, y, _ = positive_table()
    if name != "gamma":
        y = np.where(y > 2, y, 0.0)
    built_in = clone(model).set_params(n_estimators=3).fit(X, y * unit)
    custom = clone(built_in).set_params(loss=function, **NO_LOSS_SETTINGS).fit(X, y * unit)
    expected = built_in.raw_predict(X)
    np.testing.assert_allclose(custom.raw_predict(X), expected, atol=1e-5 * expected.std(), rtol=0)


def gaussian(raw, y):
    return -distributions.Normal(raw[:, 0], raw[:, 1].exp()).log_prob(y[:, 0])  # which refuses a scale of 0


def student(raw, y):
    return -distributions.StudentT(4.0, raw[:, 0], raw[:, 1].exp()).log_prob(y[:, 0])


ONE_OUTPUT = {
    "log-cosh": lambda raw, y: torch.logaddexp(raw - y, y - raw),
    "pseudo-Huber": lambda raw, y: (1 + (raw - y).square()).sqrt(),
    "absolute, with a NaN gradient at 0": lambda raw, y: (raw - y).square().sqrt(),
    "Cauchy": lambda raw, y: (raw - y).square().log1p(),
    "fourth power": lambda raw, y: (raw - y) ** 4,
    "expectile": lambda raw, y: torch.where(raw < y, 2, 1) * (raw - y).square(),
}
TWO_OUTPUTS = {
    "Gaussian": gaussian,
    "Gaussian with a variance": lambda raw, y: raw[:, 1].log() + (raw[:, 0] - y[:, 0]).square() / raw[:, 1],
    "Student": student,
    "distance": lambda raw, y: (raw - y).norm(dim=1),
    "penalty on the sum": lambda raw, y: (raw - y).square() + (raw - y).sum(1, keepdim=True).square(),
}


@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e9, 0), (30, -1e9)])
@pytest.mark.parametrize("name", ONE_OUTPUT | TWO_OUTPUTS)
def test_the_target_is_learned_and_no_round_raises_the_loss_in_any_unit(name, unit, shift):
    rng = np.random.default_rng(0)
    X = rng.random((300, 3))
    signal = 3 * X[:, 0] + np.sin(6 * X[:, 1])
    y = signal + 0.1 * rng.normal(size=300)
    if name in TWO_OUTPUTS:
        y = np.c_[y, 3 * X[:, 2]]

    model = make(0, loss=(ONE_OUTPUT | TWO_OUTPUTS)[name], learning_rate=0.3, n_estimators=10)
    predicted = model.fit(X, y * unit + shift).predict(X).reshape(300, -1)[:, 0]
    assert r2_score(signal, (predicted - shift) / unit) > 0.8
    assert never_rises(model.loss_curve_)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_gaussian_learns_its_scale_too(unit):
    rng = np.random.default_rng(0)
    X = rng.random((2000, 2))
    log_scale = 2 * X[:, 1] - 2
    y = (3 * X[:, 0] + np.exp(log_scale) * rng.normal(size=2000)) * unit
    raw = make(0, loss=gaussian, n_estimators=40, max_depth=2).fit(X, np.c_[y, y]).predict(X)
    assert r2_score(3 * X[:, 0], raw[:, 0] / unit) > 0.9
    assert r2_score(log_scale, raw[:, 1] - np.log(unit)) > 0.8


@pytest.mark.parametrize("per_output", [False, True])
def test_many_coupled_outputs_that_overshoot_together_still_descend(per_output):
    def with_their_sum(raw, y):
        losses = (raw - y).square() + (raw - y).sum(1, keepdim=True).square()
        return losses if per_output else losses.sum(1)

    X, y = table(0)
    y = y[:, None] + X[:, np.arange(8) % 4] / 10
    model = make(0, loss=with_their_sum, learning_rate=1, n_estimators=6).fit(X, y)
    assert never_rises(model.loss_curve_)
    assert model.score(X, y) > 0.5


def test_strongly_correlated_outputs_are_learned():
    def mahalanobis(raw, y):
        first, second = (raw - y).T
        return first.square() + second.square() - 2 * 0.9 * first * second

    X, y = table(0)
    y = 1e6 * np.c_[y, y + X[:, 2] / 10]
    model = make(0, loss=mahalanobis, n_estimators=100, max_depth=6).fit(X, y)
    assert never_rises(model.loss_curve_)
    assert model.score(X, y) > 0.75


def test_a_pinball_loss_splits_a_few_targets_from_many_tied_ones():
    X = np.arange(400.0)[:, None]
    y = np.where(X[:, 0] >= 360, 5.0, 0.1)
    model = make(0, loss=pinball, learning_rate=0.5, n_estimators=8, max_bins=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.05)


def test_logits_whose_loss_has_no_minimum_stay_moderate():
    X, y = table(2)
    model = make(0, loss=nn.BCEWithLogitsLoss(reduction="none"), n_estimators=20).fit(X, y.astype(float))
    assert ((model.predict(X) > 0) == y).mean() > 0.8
    assert abs(model.predict(X)).max() < 5


@pytest.mark.parametrize("function", [half_square, lambda raw, y: half_square(raw, y).mean(1)])
def test_an_elementwise_loss_takes_few_backward_passes_however_many_outputs_it_has(function, monkeypatch):
    passes = []
    grad = torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *given, **options: passes.append(1) or grad(*given, **options))
    X, _ = table(0, 50)
    y = np.random.default_rng(0).normal(size=(50, 200))
    model = make(0, loss=function, n_estimators=2).fit(X, y)
    assert len(passes) < 100
    np.testing.assert_allclose(model.predict(X), make(0, n_estimators=2).fit(X, y).predict(X), atol=1e-9)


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


def test_a_poisson_loss_learns_counts_that_are_all_in_the_thousands():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    rate = 5000 * np.exp(X[:, 0])
    model = tb.GradientBoostingRegressor(loss=torch.nn.PoissonNLLLoss(reduction="none")).fit(X, rng.poisson(rate))
    assert np.median(np.abs(np.exp(model.predict(X)) / rate - 1)) < 0.03
