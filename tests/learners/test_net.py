"""Networks as learners, alone and trained together."""

import copy
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn

import torch_boost as tb
from tests.tables import noisy
from torch_boost.learners.networks import Vmapped


class Branching(nn.Linear):
    """`vmap` cannot follow a branch on a value."""

    def forward(self, X):
        return super().forward(X if X.sum() < 1e9 else -X)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(1, 3, batch_first=True)
        self.out = nn.Linear(3, 3)

    def forward(self, X):
        return self.out(self.cell(X[..., None])[0][:, -1])


class Scaled(nn.Module):
    """Its own parameter has no `reset_parameters`, and one layer is used twice."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))
        self.first = nn.Linear(4, 4)
        self.out = nn.Linear(4, 3)
        self.again = self.first

    def forward(self, X):
        return self.out(self.again(self.first(X * self.scale).tanh()))


def mlp(*middle, n_outputs=3):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, n_outputs))


def frozen():
    network = mlp(nn.BatchNorm1d(6))
    network[:2].requires_grad_(False)
    return network


NETWORKS = {  # how each is built, and whether `vmap` can run it
    "plain": (mlp, True),
    "dropout": (lambda: mlp(nn.Dropout(0.3)), True),
    "batch norm": (lambda: mlp(nn.BatchNorm1d(6)), True),
    "cumulative batch norm": (lambda: mlp(nn.BatchNorm1d(6, momentum=None)), False),
    "frozen": (frozen, True),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(3)), True),
    "shared layer": (Scaled, True),
    "branching": (lambda: Branching(4, 3), False),
    "recurrent": (Recurrent, False),
}


def classifier(network, **options):
    return tb.NetClassifier(network.double(), **{"epochs": 2, "batch_size": 16, "lr": 0.02} | options)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_bagged_net_is_the_one_fitted_alone_in_any_chunk(device, name):
    X, y = noisy(50, n_classes=3)
    X[::9, 1] = np.nan
    w = np.linspace(0.5, 2, 50)
    build, can_be_vmapped = NETWORKS[name]
    model = tb.BaggingClassifier(classifier(build(), standardize=True), 3, device=device, random_state=0)
    with mock.patch("torch_boost.learners.net.Vmapped", wraps=Vmapped) as vmapped:
        model.fit(X, y, w)
    group_sizes = [len(call.args[0]) for call in vmapped.call_args_list]
    assert group_sizes == ([3] if can_be_vmapped else [])

    for member, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        alone = clone(member).set_params(device=device).fit(X[rows], y[rows], w[rows])
        np.testing.assert_allclose(member.predict_proba(X), alone.predict_proba(X), atol=1e-7)
    chunked = clone(model).set_params(memory_budget=1).fit(X, y, w)
    np.testing.assert_allclose(chunked.predict_proba(X), model.predict_proba(X), atol=1e-7)


def test_bagged_regressors_on_feature_subsets_are_those_fitted_alone(device):
    X, _ = noisy(60)
    X[:, 1] = X[:, 1] > 0
    y = 100 + 30 * X[:, 0]
    options = {"max_features": 2, "categorical_features": [1], "device": device, "random_state": 0}
    model = tb.BaggingRegressor(tb.NetRegressor(nn.Linear(2, 1), epochs=2, standardize=True), 5, **options).fit(X, y)
    members = (model.estimators_, model.estimators_samples_, model.estimators_features_)
    for member, rows, features in zip(*members, strict=True):
        alone = clone(member).set_params(categorical_features=features == 1).fit(X[rows][:, features], y[rows])
        np.testing.assert_allclose(member.predict(X), alone.predict(X[:, features]), rtol=1e-4)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_training_is_adamw_on_the_weighted_loss(n_outputs):
    X, y = map(torch.tensor, noisy(40, n_classes=3))
    w = torch.linspace(0, 3, 40).double()
    kind = tb.NetRegressor if n_outputs == 1 else tb.NetClassifier
    model = kind(mlp(n_outputs=n_outputs).double(), epochs=5, lr=1e-300, weight_decay=0.1, random_state=3)
    network = copy.deepcopy(model.fit(X, y, w).module_.network)
    optimizer = torch.optim.AdamW(network.parameters(), 0.05, weight_decay=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        losses = (network(X)[:, 0] - y) ** 2 if n_outputs == 1 else -network(X).log_softmax(1)[range(40), y]
        (losses @ w / w.sum()).backward()
        optimizer.step()
    trained = model.set_params(lr=0.05).fit(X, y, w).module_.network
    torch.testing.assert_close(trained.state_dict(), network.state_dict())


def test_frozen_layers_are_kept_and_the_others_start_afresh():
    template = frozen()
    template[1].running_mean += 5
    before = copy.deepcopy(template.double().state_dict())
    model = tb.BaggingClassifier(classifier(template), 2, random_state=0).fit(*noisy(50, n_classes=3))
    first = model.estimators_[0].module_.network.state_dict()
    second = model.estimators_[1].module_.network.state_dict()
    for name in ("0.weight", "0.bias", "1.weight", "1.running_mean"):
        assert torch.equal(first[name], before[name])
    assert (first["3.weight"] - second["3.weight"]).abs().max() > 0.3
    torch.testing.assert_close(template.state_dict(), before, rtol=0, atol=0)


def test_dropout_and_batch_norm_act_in_training_only():
    X, y = noisy(49, n_classes=3)
    plain = classifier(mlp(), random_state=0).fit(X, y)
    dropped = classifier(mlp(nn.Dropout(0.3)), random_state=0).fit(X, y)
    normed = classifier(mlp(nn.BatchNorm1d(6)), random_state=0).fit(X, y)
    assert not np.allclose(plain.predict_proba(X), dropped.predict_proba(X))
    assert normed.module_.network[1].num_batches_tracked == 2 * 4
    for model in (dropped, normed):
        expected = model.predict_proba(X)
        model.module_.train()
        np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X[:1]), expected[:1])


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_fit_neither_heeds_nor_changes_the_callers_torch_state(context):
    X, y = noisy(50, n_classes=3)
    model = tb.BaggingClassifier(tb.NetClassifier(mlp(nn.Dropout()), epochs=1), 2, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    state = torch.get_rng_state()
    with context():
        model.fit(torch.tensor(X), torch.tensor(y))
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_boosting_lifts_a_linear_net_over_a_curved_boundary(device):
    X = np.random.default_rng(0).standard_normal((200, 2))
    y = np.abs(X[:, 0]) > 0.8
    weak = tb.NetClassifier(nn.Linear(2, 1), epochs=15, batch_size=200, lr=0.3)
    model = tb.AdaBoostClassifier(weak, n_estimators=12, device=device, random_state=0).fit(X, y)
    assert model.score(X, y) > model.estimators_[0].score(X, y) + 0.1


def test_the_default_net_reads_categories_and_missing_values():
    X = pd.DataFrame({"kind": np.tile(["a", "b", "c", None], 50), "size": np.nan})
    model = tb.NetClassifier(lr=0.03, random_state=0).fit(X, np.tile([0, 1, 0, 1], 50))
    assert model.predict(X[:4].fillna({"kind": "unseen"})).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": nn.Linear(5, 3)}, "cannot take rows of 4 features"),
        ({"module": nn.Linear(4, 2)}, "one logit for each of the 3 classes"),
        ({"module": nn.GRU(4, 3)}, "must return one tensor"),
        ({"module": nn.Linear(4, 3).requires_grad_(False)}, "no parameter to train"),
        ({"module": nn.Linear}, "must be an instance"),
        ({"module": mlp(nn.BatchNorm1d(6)), "batch_size": 1}, "more than 1 value"),
        ({"lr": 1e6, "weight_decay": 1e300}, "Training diverged"),
        ({"epochs": 0}, "epochs must be"),
    ],
)
def test_a_net_that_cannot_be_trained_is_refused_with_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tb.NetClassifier(**{"epochs": 2} | options).fit(*noisy(30, n_classes=3))


def test_infinity_into_a_module_is_refused_by_column_in_training_and_in_prediction():
    X = pd.DataFrame({"a": [0, 1], "b": [0, np.inf]})
    y = [0, 1]
    with pytest.raises(ValueError, match="Column 'b' holds infinity"):
        tb.NetClassifier(nn.Linear(2, 2)).fit(X, y)
    with pytest.raises(ValueError, match="Column 'b' holds infinity"):
        tb.NetClassifier(nn.Linear(2, 2), epochs=1).fit(X.clip(0, 1), y).predict(X)


@pytest.mark.parametrize("layers", [[nn.Linear(4, 2)], [nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2)]])
def test_a_users_network_points_to_pickle_instead_of_saving(layers, tmp_path):
    with pytest.raises(TypeError, match="Use pickle"):
        tb.NetClassifier(nn.Sequential(*layers), epochs=1).fit(*noisy(30)).save(tmp_path / "model")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_blend_of_default_nets_is_saved(dtype, tmp_path):
    X, y = noisy(40)
    net = tb.NetRegressor(epochs=1)
    blend = tb.BlendingRegressor([("net", net), ("bag", tb.BaggingRegressor(net, 2))], cv=2).fit(X.astype(dtype), y)
    blend.save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    torch.testing.assert_close(loaded.module_.state_dict(), blend.module_.state_dict(), equal_nan=True)
    np.testing.assert_array_equal(loaded.predict(X), blend.predict(X))


def test_a_default_net_that_was_changed_is_copied_as_it_is(tmp_path):
    X, y = noisy(30)
    model = tb.NetClassifier(epochs=1).fit(X, y)
    model.module_.network.layers[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    np.testing.assert_array_equal(copy.deepcopy(model).predict_proba(X), model.predict_proba(X))
    with pytest.raises(TypeError, match="Use pickle"):
        model.save(tmp_path / "model")
