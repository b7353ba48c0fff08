"""Fitted modules inside users' torch code."""

import copy

import pytest
import torch
from sklearn.base import clone
from torch import nn

import torch_boost as tb
from tests import zoo
from tests.tables import noisy

every_kind = pytest.mark.parametrize("name", zoo.NATIVE)


def case(name, device="cpu", n_classes=3):
    """Return a copy of a module, rows that it has not seen, and the estimator's outputs for them."""
    model = zoo.fitted(name, n_classes)
    X = zoo.table(seed=1)[0]
    module = copy.deepcopy(model.module_).to(device)
    return module, model.encode(X).to(device), torch.tensor(zoo.outputs(model, X))


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [
        *((name, 3) for name in zoo.NATIVE),
        ("boosted stumps", 2),
        ("forest", 2),
        ("stacking", 2),
        ("gradient boosting", 2),
    ],
)
def test_the_module_gives_the_estimators_output_inside_a_sequential(device, name, n_classes):
    module, X, expected = case(name, n_classes=n_classes)
    network = nn.Sequential(nn.Flatten(), module).to(device).train()
    outputs = network(X[:, None].to(device).requires_grad_())
    torch.testing.assert_close(outputs, expected.to(device), rtol=1e-5, atol=1e-6)
    assert outputs.requires_grad == (name in (*zoo.NETS, "net", "gated blend", "stacking"))
    assert network(X[:0, None].to(device)).shape == expected[:0].shape


@every_kind
def test_every_tensor_follows_a_move(name):
    module = case(name)[0]
    dtypes = [tensor.dtype for tensor in module.state_dict().values()]
    moved = nn.Sequential(module).to("meta", torch.half).state_dict().values()
    assert [(tensor.device.type, tensor.dtype) for tensor in moved] == [("meta", dtype) for dtype in dtypes]


@every_kind
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_predictions_survive_a_cast_and_autocast(device, name, dtype):
    module, X, _ = case(name, device)
    expected = module(X.float())
    from_rounded = module(X.to(dtype).float())
    with torch.autocast(device, dtype):
        assert torch.equal(module(X.float()), expected)
    network = nn.Sequential(module)
    network = network.half() if dtype is torch.half else network.bfloat16()
    assert torch.equal(network(X.float()), expected)
    assert torch.equal(network(X.to(dtype)), from_rounded)


@every_kind
def test_a_state_dict_loads_into_a_module_fitted_on_other_data(tmp_path, device, name):
    module, X, _ = case(name, device)
    estimator = clone(zoo.NATIVE[name])
    n_estimators = 5 if name == "bagged boosting" else 1
    estimator.set_params(**{key: n_estimators for key in estimator.get_params() if key.endswith("n_estimators")})
    estimator = zoo.fit(estimator, *zoo.table(seed=2, n_rows=90))
    other = nn.Sequential(estimator.module_).to(device)
    assert not torch.equal(other(X), module(X))
    torch.save(nn.Sequential(module).state_dict(), tmp_path / "weights")
    other.load_state_dict(torch.load(tmp_path / "weights", weights_only=True))
    assert torch.equal(other(X), module(X))


@pytest.mark.parametrize("name", ["boosted stumps", "tree"])
@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("splits.feature", lambda old: old + 10**6),
        ("splits.threshold", torch.Tensor.half),
        ("splits.sets", lambda old: old[1:]),
        ("leaf_values", lambda old: old[1:]),
    ],
)
def test_an_impossible_state_dict_is_refused_and_changes_nothing(name, key, change):
    module, X, expected = case(name)
    state = module.state_dict()
    with pytest.raises(ValueError, match="state_dict does not fit"):
        module.load_state_dict(state | {key: change(state[key])})
    torch.testing.assert_close(module(X), expected)


def test_loading_into_one_module_leaves_its_relatives_alone():
    X, y = map(torch.tensor, noisy())
    first = tb.RandomForestClassifier(2, random_state=0).fit(X, y)
    second = tb.RandomForestClassifier(2, random_state=1).fit(X, y)
    expected = first.predict_proba(X)
    first.estimators_[0].module_.load_state_dict(second.estimators_[0].module_.state_dict())
    assert torch.equal(first.predict_proba(X), expected)


def test_gradients_reach_a_backbone_through_bagged_nets():
    X, y = map(torch.tensor, noisy(60))
    network = nn.Sequential(nn.Linear(4, 3).double(), nn.Tanh())
    head = tb.NetClassifier(nn.Linear(3, 2).double(), epochs=2)
    network.append(tb.BaggingClassifier(head, 2, random_state=0).fit(network(X), y).module_)
    assert torch.autograd.gradcheck(network, X[:3].requires_grad_())
