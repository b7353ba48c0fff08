"""A torch loss whose raw scores are not one for each target."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_friedman1

import torch_boost as tb

X, y = make_friedman1(200, noise=1, random_state=0)


def regressor(loss, **arguments):
    return tb.GradientBoostingRegressor(loss=loss, **{"n_estimators": 5, "max_depth": 2, **arguments})


def gaussian(raw, y):
    return -torch.distributions.Normal(raw[:, 0], raw[:, 1].exp()).log_prob(y)


def test_the_model_is_that_of_a_repeated_target():
    repeated = regressor(lambda raw, y: gaussian(raw, y[:, 0])).fit(X, np.c_[y, y])
    model = regressor(gaussian, n_outputs=2).fit(X, y, eval_set=(X, y))
    np.testing.assert_allclose(model.predict(X), repeated.predict(X))
    np.testing.assert_allclose(model.validation_errors_, model.loss_curve_)


def test_a_loss_for_each_output_gives_the_built_in_quantiles():
    def pinball(raw, y):
        residuals = y[:, None] - raw
        levels = raw.new_tensor([0.2, 0.8])
        return torch.maximum(levels * residuals, (levels - 1) * residuals)

    built_in = regressor("quantile", quantile=[0.2, 0.8]).fit(X, y)
    np.testing.assert_allclose(regressor(pinball, n_outputs=2).fit(X, y).predict(X), built_in.raw_predict(X))


def test_one_output_can_serve_two_targets():
    model = regressor(lambda raw, y: (raw[:, None] - y) ** 2, n_outputs=1).fit(X, np.c_[y - 3, y + 3])
    np.testing.assert_allclose(model.predict(X), regressor("squared_error").fit(X, y).predict(X), rtol=1e-5)


def test_two_targets_can_each_have_a_mean_and_a_scale():
    def gaussians(raw, y):
        return -torch.distributions.Normal(raw[:, :2], raw[:, 2:].exp()).log_prob(y)

    Y = np.c_[y, 1000 * X[:, 3]]
    raw = regressor(gaussians, n_outputs=4, n_estimators=10, learning_rate=0.3).fit(X, Y).predict(X)
    residuals = Y - raw[:, :2]
    assert (residuals.std(0) < 0.8 * Y.std(0)).all()
    np.testing.assert_allclose((residuals / np.exp(raw[:, 2:])).std(0), 1, atol=0.3)


def test_a_loaded_model_goes_on_with_the_same_outputs(tmp_path):
    regressor(gaussian, n_outputs=2, n_estimators=2).fit(X, y).save(tmp_path / "model.safetensors")
    loaded = tb.load(tmp_path / "model.safetensors").set_params(loss=gaussian, warm_start=True, n_estimators=5)
    np.testing.assert_allclose(loaded.fit(X, y).predict(X), regressor(gaussian, n_outputs=2).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="same n_outputs"):
        loaded.set_params(n_outputs=3, n_estimators=6).fit(X, y)
    with pytest.raises(ValueError, match="cannot be compared with y"):
        loaded.score(X, y)


def test_bad_uses_are_refused():
    with pytest.raises(ValueError, match="n_outputs is for a torch function"):
        regressor("huber", n_outputs=2).fit(X, y)
    with pytest.raises(ValueError, match="n_outputs must be a whole number"):
        regressor(gaussian, n_outputs=0).fit(X, y)
    with pytest.raises(ValueError, match="cannot have n_outputs"):
        tb.BaggingRegressor(regressor(gaussian, n_outputs=2)).fit(X, y)
