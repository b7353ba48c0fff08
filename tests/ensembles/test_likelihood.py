"""Fitting the parameters of a family of distributions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions as D

import torch_boost as tb
from experiments.reproductions.data import read_split
from tests.ensembles.likelihood_cases import ByPrecision, drawn, mean_loss, regressor
from torch_boost.ensembles.fisher import known_information
from torch_boost.ensembles.likelihood import Likelihood
from torch_boost.models.families import TORCH_FAMILIES, Family

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split")


def start_of(family, y, sample_weight=None):
    """Return the distribution before any step."""
    X = np.zeros((len(y), 1))
    return regressor(family, n_estimators=1, learning_rate=1e-12).fit(X, y, sample_weight).predict_distribution(X[:1])


@pytest.mark.parametrize("family", TORCH_FAMILIES.values(), ids=TORCH_FAMILIES)
def test_every_family_comes_close_to_the_true_likelihood_of_new_rows(family):
    X, y, truth = drawn(family, 3000)
    model = regressor(family, n_estimators=20, max_depth=1, learning_rate=0.4, subsample=1.0).fit(X[:2000], y[:2000])
    predicted = model.predict_distribution(X[2000:])

    best = float(-truth.log_prob(torch.from_numpy(y))[2000:].mean())
    constant = mean_loss(start_of(family, y[:2000]), y[2000:])
    assert type(predicted) is family
    assert mean_loss(predicted, y[2000:]) - best < 0.005 + 0.1 * (constant - best)
    assert (np.diff(model.loss_curve_) <= 1e-12).all()
    assert model.loss_curve_[-1] == pytest.approx(mean_loss(model.predict_distribution(X[:2000]), y[:2000]))
    np.testing.assert_allclose(model.predict(X[2000:]), predicted.mean)


@pytest.mark.parametrize("family", TORCH_FAMILIES.values(), ids=TORCH_FAMILIES)
def test_a_formula_for_the_information_is_the_variance_of_the_gradient(family):
    link = Family(family)
    raw = torch.tensor([0.4, 0.9, 1.3], dtype=torch.float64)[None, : len(link), None].expand(1, -1, 40_000)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        y = link(raw).sample()[:, None]
    _, gradients, information = Likelihood(link).derivatives(raw, y)
    ratios = information.mean(2)[0] / gradients.square().mean(2)[0]

    n_known = len(known_information(link, raw))
    np.testing.assert_allclose(ratios[:n_known], 1, rtol=0.08)
    assert ((ratios > 0.8) & (ratios < 3)).all()  # an estimate leaves out negative Hessians, and so errs upwards


def test_the_start_is_scipys_maximum_likelihood_fit():
    y = np.random.default_rng(0).gamma(3.0, 1e5, 400)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    gamma = start_of(D.Gamma, y)
    np.testing.assert_allclose([gamma.concentration.item(), 1 / gamma.rate.item()], [shape, scale], rtol=1e-5)

    _, loc, scale = stats.t.fit(y / 1e5, fdf=5)
    t = start_of(D.StudentT, y)
    np.testing.assert_allclose([t.df.item(), t.loc.item() / 1e5, t.scale.item() / 1e5], [5, loc, scale], rtol=1e-3)


def test_a_round_takes_the_natural_gradient_of_each_leaf():
    X, y, _ = drawn(D.Normal, 200)
    model = regressor(D.Normal, n_estimators=1, learning_rate=0.3, l2_regularization=0, subsample=1.0).fit(X, y)
    leaves = model.apply(X)[:, 0]

    def leaf_means(values, tree):
        return np.array([values[leaves[:, tree] == leaf].mean() for leaf in leaves[:, tree]])

    residuals = y - y.mean()
    loc = y.mean() + 0.3 * leaf_means(residuals, 0)
    squares = leaf_means(residuals**2 / y.var(), 1)
    rates = np.where(squares < 1, 0.075, 0.15)
    log_scale = np.log(y.std()) + rates * (squares - 1) / (squares + 1)
    np.testing.assert_allclose(model.raw_predict(X), np.c_[loc, log_scale], atol=1e-5)


@pytest.mark.parametrize(("family", "subsample"), [(D.Normal, 0.5), (D.Gamma, 1.0)])
def test_by_default_only_a_family_with_a_scale_draws_rows(family, subsample):
    X, y, _ = drawn(family, 200)
    expected = regressor(family, subsample=subsample).fit(X, y).raw_predict(X)
    np.testing.assert_array_equal(regressor(family).fit(X, y).raw_predict(X), expected)


@settings(max_examples=8)
@given(st.sampled_from([D.Normal, D.LogNormal, D.Gamma, D.StudentT, D.Laplace, D.Weibull]), st.floats(-30, 30))
def test_the_fit_is_the_same_in_any_unit(family, exponent):
    X, y, _ = drawn(family, 300)
    unit = 10.0**exponent
    plain = regressor(family).fit(X, y)
    scaled = regressor(family).fit(X, y * unit)
    np.testing.assert_allclose(scaled.predict(X) / unit, plain.predict(X), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(scaled.loss_curve_ - np.log(unit), plain.loss_curve_, atol=1e-4)


def test_a_shift_of_the_target_only_shifts_the_location():
    X, y, _ = drawn(D.StudentT)
    shifted = regressor(D.StudentT).fit(X, y + 1e7).raw_predict(X) - [1e7, 0, 0]
    np.testing.assert_allclose(shifted, regressor(D.StudentT).fit(X, y).raw_predict(X), atol=1e-4)


def test_whole_weights_act_as_repeated_rows_and_a_row_without_weight_is_absent():
    X, y, _ = drawn(D.Gamma, 200)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    arguments = {"l2_regularization": 0, "min_samples_leaf": 1, "max_bins": None, "n_estimators": 4, "max_depth": 1}
    weighted = regressor(D.Gamma, **arguments).fit(X, np.where(counts > 0, y, -1.0), counts)
    repeated = regressor(D.Gamma, **arguments).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.raw_predict(X), repeated.raw_predict(X), atol=1e-5)


@pytest.mark.parametrize("family", [D.Normal, D.StudentT, D.Gamma])
def test_tied_targets_do_not_collapse_the_spread(family):
    X, y, _ = drawn(D.Gamma, 200)
    X = np.sign(X)
    y[X[:, 2] > 0] = 5.0
    model = regressor(family, n_estimators=80, learning_rate=1.0, max_depth=3).fit(X, y)
    predicted = model.predict_distribution(X)
    spread = getattr(predicted, "scale", predicted.stddev).numpy()
    assert 1e-5 < spread[X[:, 2] > 0].min() < 0.05
    assert spread[X[:, 2] < 0].min() > 0.1
    np.testing.assert_allclose(model.predict(X)[X[:, 2] > 0], 5, rtol=1e-3)


@pytest.mark.parametrize(("family", "value"), [(D.Normal, 7.0), (D.Gamma, 7.0), (D.NegativeBinomial, 0.0)])
def test_a_constant_target_is_predicted(family, value):
    X, _, _ = drawn(family, 50)
    np.testing.assert_allclose(regressor(family).fit(X, np.full(50, value)).predict(X), value, atol=1e-3)


def test_student_t_ignores_a_wild_outlier():
    X, y, truth = drawn(D.Normal)
    y[0] = 1e12
    predicted = regressor(D.StudentT, n_estimators=20).fit(X, y).predict_distribution(X)
    assert (predicted.mean - truth.mean).abs().mean() < 0.6
    assert predicted.scale.max() < 10


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_users_own_family_is_fitted_in_any_unit(unit):
    X, y, truth = drawn(D.Normal)
    y = y + 20
    assert start_of(ByPrecision, y * unit).tau.item() == pytest.approx(1 / (y * unit).var(), rel=1e-4)
    model = regressor(ByPrecision, n_estimators=20, learning_rate=0.3).fit(X, y * unit)
    assert model.loss_curve_[-1] - np.log(unit) < mean_loss(truth, y - 20) + 0.02


@pytest.mark.parametrize(
    ("family", "bad", "needs"),
    [
        (D.Gamma, 0.0, "targets above 0"),
        (D.LogNormal, -1.0, "targets above 0"),
        (D.Exponential, -1.0, "targets of at least 0"),
        (D.Beta, 1.0, "targets above 0 and below 1"),
        (D.NegativeBinomial, 1.5, "whole numbers of at least 0"),
        (D.Bernoulli, 2.0, "targets that are 0 or 1"),
    ],
)
def test_a_target_outside_the_support_is_refused(family, bad, needs):
    X, y, _ = drawn(family, 40)
    spoilt = np.r_[y[:-1], bad]
    message = f"y holds {bad:g}, but the {family.__name__} distribution needs {needs}\\."
    with pytest.raises(ValueError, match=message):
        regressor(family).fit(X, spoilt)
    with pytest.raises(ValueError, match=f"In the validation rows: {message}"):
        regressor(family).fit(X, y, eval_set=(X, spoilt))


def test_every_other_family_of_torch_is_refused_with_a_cause():
    causes = {"Binomial": "not one real", "Cauchy": "lack the mean", "Pareto": "support moves", "Uniform": "no fixed"}
    for name in D.__all__:
        family = getattr(D, name)
        if isinstance(family, type) and issubclass(family, D.Distribution) and name not in TORCH_FAMILIES:
            with pytest.raises(ValueError, match=f"{name} cannot be the loss: .*{causes.get(name, '')}"):
                regressor(family).fit([[0], [1]], [1.0, 2.0])


def test_the_torch_back_end_fits_the_same_model(on):
    X, y, _ = drawn(D.NegativeBinomial, 200)
    expected = regressor(D.NegativeBinomial, n_estimators=3).fit(X, y).raw_predict(X)
    with torch.inference_mode():
        model = regressor(D.NegativeBinomial, n_estimators=3, **on).fit(X, y)
    np.testing.assert_allclose(model.raw_predict(X), expected, atol=1e-5)


def test_intervals_on_california_are_calibrated(shared_data):
    training, test = read_split(shared_data, "california")
    model = tb.GradientBoostingRegressor(
        loss=D.Normal, n_estimators=1000, early_stopping_rounds=10, validation_fraction=0.2, random_state=0
    )
    predicted = model.fit(*training).predict_distribution(test.X)
    levels = predicted.cdf(torch.tensor(test.y.to_numpy()))
    assert 0.86 < ((levels - 0.5).abs() < 0.45).double().mean() < 0.94
    assert mean_loss(predicted, test.y.to_numpy(copy=True)) < 0.56
