"""Whole fits on a stand-in for a CUDA device, which show where tensors of the host and of the device get mixed."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import torch_boost as tb
from tests.kernels import card
from torch_boost.kernels import backends

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="the real device has tests of its own"),
    pytest.mark.filterwarnings("ignore:The Triton kernels cannot be used"),  # for predicting, which falls back
]
SMALL = {"n_estimators": 2, "max_depth": 2, "min_samples_leaf": 3, "random_state": 0}


def table():
    """Return rows of which one column gets target statistics."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    town = rng.integers(0, 40, 200)
    return pd.DataFrame({"x": x, "town": pd.Categorical(town)}), x + 2 * rng.normal(size=40)[town]


def test_the_stand_in_refuses_what_cuda_does(monkeypatch):
    with card.install(monkeypatch):
        on_card = torch.arange(3).to("cuda")[1:] - 1
        assert on_card.device == card.CARD
        assert on_card.cpu().numpy().tolist() == [0, 1]
        with pytest.raises(TypeError, match="numpy"):
            on_card.numpy()
        with pytest.raises(RuntimeError, match="same device"):
            on_card + torch.ones(2)
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(2)[on_card]


@pytest.mark.parametrize(
    "model",
    [
        tb.GradientBoostingRegressor(subsample=0.8, validation_fraction=0.2, **SMALL),
        tb.GradientBoostingRegressor(loss="Normal", **SMALL),
        tb.BlendingRegressor([("trees", tb.GradientBoostingRegressor(**SMALL))], cv=2, refit=False, random_state=0),
    ],
    ids=["sampled", "distribution", "folds"],
)
def test_plain_torch_on_a_device_gives_the_cpus_model(monkeypatch, model):
    X, y = table()
    expected = clone(model).fit(X, y).predict(X)
    with card.install(monkeypatch):
        actual = clone(model).set_params(device="cuda", backend="torch").fit(X, y)
        assert actual.module_.device == card.CARD
        np.testing.assert_allclose(actual.predict(X), expected, atol=1e-6)


def test_the_kernels_are_given_only_tensors_of_the_device(triton_device, monkeypatch):
    from triton.runtime.interpreter import InterpretedFunction

    from tests.interpreting import tensors_in
    from torch_boost.kernels.cuda.binned import growth

    run = InterpretedFunction.run
    on_card = []

    def checked_run(function, *args, **kwargs):
        on_card.extend(map(card.is_on_card, tensors_in(args)))
        return run(function, *args, **kwargs)

    monkeypatch.setattr(InterpretedFunction, "run", checked_run)
    monkeypatch.setattr(torch.cuda, "device", lambda device: torch._C.DisableTorchFunction())  # around each launch
    monkeypatch.setattr(growth, "PLAIN_CALLS", math.inf)  # the simulated device has no graphs
    monkeypatch.setattr(backends, "fault", lambda *_: None)
    X, y = table()
    model = tb.GradientBoostingClassifier(subsample=0.8, **SMALL | {"max_depth": 1})
    expected = model.fit(X, y > 0).loss_curve_
    with card.install(monkeypatch):
        model.set_params(device="cuda", backend="triton").fit(X, y > 0)
        np.testing.assert_allclose(model.loss_curve_, expected, rtol=1e-9)
    assert set(on_card) == {True}
