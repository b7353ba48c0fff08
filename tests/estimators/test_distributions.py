"""A model of distributions, in everything that takes a model."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import distributions as D

import torch_boost as tb
from tests.ensembles.likelihood_cases import ByPrecision, drawn, mean_loss, regressor
from torch_boost.models.file import read_state, write_state


@pytest.fixture(scope="module")
def gamma():
    X, y, _ = drawn(D.Gamma, 300)
    return regressor(D.Gamma).fit(X, y), X, y


def test_a_saved_or_pickled_model_goes_on_as_one_long_fit(gamma, tmp_path):
    model, X, y = gamma
    model.save(tmp_path / "model.safetensors")
    longer = clone(model).set_params(n_estimators=15).fit(X, y)
    for copy in (tb.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert torch.equal(copy.predict_distribution(X).rate, model.predict_distribution(X).rate)
        copy.set_params(warm_start=True, n_estimators=15).fit(X, y)
        np.testing.assert_array_equal(copy.raw_predict(X), longer.raw_predict(X))
        with pytest.raises(ValueError, match="warm_start needs the same distribution"):
            copy.set_params(loss=D.Weibull, n_estimators=20).fit(X, y)


@pytest.mark.parametrize(
    ("name", "fault"), [("collections.Counter", "does not have"), ("Cauchy", "does not have"), ("Poisson", "the trees")]
)
def test_a_file_can_name_only_a_listed_family_that_fits_its_trees(gamma, tmp_path, name, fault):
    path = tmp_path / "model.safetensors"
    gamma[0].save(path)
    state = read_state(path)
    state["fitted"]["model"]["family"] = name
    write_state(path, state)
    with pytest.raises(ValueError, match=f"damaged.*{fault}"):
        tb.load(path)


def test_a_users_own_family_pickles_but_is_not_saved(gamma, tmp_path):
    _, X, y = gamma
    model = regressor(ByPrecision, n_estimators=2).fit(X, y)
    assert torch.equal(pickle.loads(pickle.dumps(model)).predict_distribution(X).tau, model.predict_distribution(X).tau)
    for holder in (model, tb.BaggingRegressor(model, n_estimators=2).fit(X, y)):
        with pytest.raises(TypeError, match=r"not ByPrecision\. Use pickle"):
            holder.save(tmp_path / "model.safetensors")


@pytest.mark.parametrize("family", [D.StudentT, D.NegativeBinomial])
def test_the_module_gives_the_mean_and_exports(family):
    X, y, _ = drawn(family, 100)
    model = regressor(family, n_estimators=2).fit(X, y)
    rows = torch.from_numpy(X)
    np.testing.assert_allclose(model.as_module()(rows), model.predict(X))
    assert mean_loss(model.module_.distribution(rows), y) == pytest.approx(model.loss_curve_[-1])
    np.testing.assert_allclose(torch.export.export(model.module_, (rows,)).module()(rows), model.predict(X))


def test_stages_measures_and_shap_values_agree_with_the_fit(gamma):
    model, X, y = gamma
    losses = [mean_loss(stage, y) for stage in model.staged_predict_distribution(X)]
    np.testing.assert_allclose(losses, model.loss_curve_)
    np.testing.assert_allclose(list(model.staged_predict(X))[-1], model.predict(X))
    assert tb.analysis.measure(model, X, y)["negative_log_likelihood"] == pytest.approx(losses[-1])
    assert tb.analysis.measure(model, X, -y)["negative_log_likelihood"] == np.inf
    np.testing.assert_allclose(tb.analysis.shap_values(model, X).sum(1), model.raw_predict(X), atol=1e-9)


def test_early_stopping_keeps_the_round_of_highest_held_out_likelihood(gamma):
    _, X, y = gamma
    model = regressor("Gamma", n_estimators=200, learning_rate=0.5, early_stopping_rounds=3)
    model.fit(X[:200], y[:200], eval_set=(X[200:], y[200:]))
    assert model.stop_reason_ == "early_stopping"
    assert mean_loss(model.predict_distribution(X[200:]), y[200:]) == pytest.approx(model.validation_errors_.min())


def test_an_offset_column_multiplies_the_mean_and_leaves_the_dispersion(tmp_path):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 20, 1500)
    X = np.c_[np.log(exposure), rng.integers(0, 2, 1500)]
    mean = exposure * (1 + X[:, 1])
    y = rng.negative_binomial(3, 3 / (3 + mean))
    model = regressor(D.NegativeBinomial, offset_column=0, learning_rate=0.5, validation_fraction=0.2).fit(X, y)
    model.save(tmp_path / "model.safetensors")
    model = tb.load(tmp_path / "model.safetensors")

    np.testing.assert_allclose(model.predict(X), mean, rtol=0.1)
    np.testing.assert_allclose(model.predict_distribution(X).total_count, 3, rtol=0.25)
    np.testing.assert_allclose(tb.analysis.shap_values(model, X).sum(1), model.raw_predict(X), atol=1e-9)
    assert model.validation_errors_[-1] == pytest.approx(model.loss_curve_[-1], abs=0.15)

    beside = regressor(D.NegativeBinomial, learning_rate=0.5, validation_fraction=0.2)
    with pytest.raises(ValueError, match="offset has one column"):
        beside.fit(X[:, 1:], y, offset=X[:, 0])
    offset = X * [1, 0]
    np.testing.assert_allclose(
        beside.fit(X[:, 1:], y, offset=offset).predict(X[:, 1:], offset=offset), model.predict(X)
    )


def test_bags_and_blends_combine_the_members_means(gamma, tmp_path):
    model, X, y = gamma
    bag = tb.BaggingRegressor(model, n_estimators=3, random_state=0).fit(X, y)
    means = [member.predict_distribution(X).mean for member in bag.estimators_]
    np.testing.assert_allclose(bag.predict(X), np.mean(means, 0))
    assert bag.score(X, y) > model.score(X, y) - 0.1
    with pytest.raises(tb.analysis.NotApplicableError):
        tb.analysis.shap_values(bag, X)

    blend = tb.BlendingRegressor([("gamma", model), ("normal", regressor(D.Normal))], random_state=0).fit(X, y)
    blend.save(tmp_path / "blend.safetensors")
    assert tb.load(tmp_path / "blend.safetensors").score(X, y) > model.score(X, y) - 0.1


@pytest.mark.usefixtures("undrawn")
def test_the_report_is_written(gamma, tmp_path):
    model, X, y = gamma
    tb.plot.report(model, X, y, path=tmp_path / "report.html")
    assert "negative log likelihood" in (tmp_path / "report.html").read_text()


def test_what_cannot_work_is_refused(gamma, tmp_path):
    model, X, y = gamma
    with pytest.raises(TypeError, match="Pass its class, Normal"):
        regressor(D.Normal(0.0, 1.0)).fit(X, y)
    with pytest.raises(ValueError, match="Use GradientBoostingRegressor"):
        tb.GradientBoostingClassifier(loss=D.Bernoulli).fit(X, y > 1)
    with pytest.raises(ValueError, match="describes one target"):
        regressor(D.Normal).fit(X, np.c_[y, y])
    with pytest.raises(ValueError, match="monotonic_cst would bind every parameter"):
        regressor(D.Normal, monotonic_cst=[1, 0, 0]).fit(X, y)
    with pytest.raises(ValueError, match="predicts no distribution"):
        regressor("gamma").fit(X, y).predict_distribution(X)
    with pytest.raises(ValueError, match="XGBoost has no objective"):
        tb.to_xgboost(model, tmp_path / "model.json")
