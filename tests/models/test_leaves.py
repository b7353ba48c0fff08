"""Trainable leaves, leaves' numbers and raw scores."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import is_regressor
from torch import nn
from torch.func import functional_call

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.estimators.base import fitted

TRAINABLE = [
    "stump",
    "tree",
    "regression tree",
    "real stumps",
    "gentle trees",
    "boosted values",
    "gradient boosting",
    "gradient values",
    "regression forest",
    "bagged boosting",
    "linear blend",
    "gated blend",
    "stacking",
]
REFUSED = {
    "forest": "hard vote",
    "voting": "hard vote",
    "boosted forests": "boosts whole models",
    "stacked tree": "final_estimator",
    "net": "has none",
}


def case(name):
    """Return an estimator, its trainable module, and a table that it has not seen, as given and as numbers."""
    model = zoo.fitted(name)
    table = zoo.table(seed=1, n_rows=40)[0]
    module = model.as_module("predict" if is_regressor(model) else "proba", trainable=True)
    return model, module, table, model.encode(table).double()


def predictions(model, table):
    return model.predict(table) if is_regressor(model) else model.predict_proba(table)


def trained_parameters(module):
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def shake(module):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in trained_parameters(module).values():
            parameter += torch.randn(parameter.shape, generator=generator).to(parameter) / 2


@pytest.mark.parametrize("name", TRAINABLE)
def test_gradients_match_finite_differences(name, device):
    _, module, _, X = case(name)
    shake(module.to(device))  # which also parts the rounds that tie for a median
    parameters = trained_parameters(module)
    assert all(name.endswith("leaf_values") for name in parameters)

    def outputs(*values):
        return functional_call(module, dict(zip(parameters, values, strict=True)), X.to(device))

    assert torch.autograd.gradcheck(outputs, tuple(parameters.values()), fast_mode=True, nondet_tol=1e-12)
    outputs(*parameters.values()).square().sum().backward()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in parameters.values())


@pytest.mark.parametrize("name", TRAINABLE)
def test_with_leaves_predicts_as_the_module_and_leaves_the_estimator_alone(name, tmp_path):
    model, module, table, X = case(name)
    before = predictions(model, table)
    with torch.no_grad():
        np.testing.assert_allclose(module(X), before, atol=1e-9)
        shake(module)
        expected = module(X).numpy()
    assert np.abs(expected - before).max() > 1e-3

    trained = model.with_leaves(nn.Sequential(module))
    shake(module)
    trained.save(tmp_path / "model.safetensors")
    for result in (trained, tb.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(trained))):
        np.testing.assert_allclose(predictions(result, table), expected, atol=1e-12)
    np.testing.assert_array_equal(predictions(model, table), before)
    if not is_regressor(model):
        assert expected.min() >= 0
        np.testing.assert_allclose(expected.sum(1), 1)


def test_trained_leaves_are_explained_and_boosted_further():
    X, y = noisy()
    model = tb.GradientBoostingClassifier(n_estimators=4, validation_fraction=0.2, random_state=0).fit(X, y)
    module = model.as_module("raw", trainable=True)
    shake(module)
    trained = model.with_leaves(module)
    raw = module(torch.tensor(X)).detach().numpy()

    np.testing.assert_allclose(tb.analysis.shap_values(trained, X).sum(1), raw)
    np.testing.assert_allclose(sum(tree.predict(X) for tree in trained.estimators_), raw)
    trained.set_params(n_estimators=6, warm_start=True).fit(X, y)
    np.testing.assert_allclose(list(trained.staged_decision_function(X))[3], raw)


def test_a_stumps_sign_follows_its_leaves():
    stump = tb.DecisionStumpClassifier().fit(*noisy(60))
    module = stump.as_module("logits", trainable=True)
    next(module.parameters()).data.neg_()
    assert stump.with_leaves(module).sign_ == -stump.sign_ != 0


@pytest.mark.parametrize("name", ["tree", "gradient boosting", "real stumps"])
def test_a_trainable_module_survives_copies_casts_and_its_state_dict(name):
    model, module, _, X = case(name)
    shake(module)
    fresh = case(name)[1]
    fresh.load_state_dict(module.state_dict())
    for other in (fresh, copy.deepcopy(module).half(), pickle.loads(pickle.dumps(module))):
        assert trained_parameters(other).keys() == trained_parameters(module).keys()
        assert torch.equal(other(X), module(X))
    assert all(tensor.is_meta for tensor in module.to("meta").state_dict().values())
    assert not model.encode(zoo.table()[0]).is_meta


def test_a_compiled_module_has_the_same_gradients(device):
    _, module, _, X = case("gradient boosting")
    X = X.to(device)
    [leaves] = module.to(device).parameters()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    [expected] = torch.autograd.grad(module(X).square().sum(), leaves)
    [found] = torch.autograd.grad(compiled(X).square().sum(), leaves)
    torch.testing.assert_close(found, expected)


def test_sparse_rows_follow_the_leaves_as_they_change():
    X, y = noisy(50)
    X[X < 0] = 0
    module = tb.AdaBoostClassifier(n_estimators=3).fit(sparse.csr_array(X), y).as_module("raw", trainable=True)
    X = torch.tensor(X)
    for _ in range(2):
        assert torch.equal(module(X.to_sparse()), module(X))
        shake(module)


def test_a_class_of_probability_zero_gives_no_nan_gradient():
    X, y = noisy(90, n_classes=3)
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X, y, sample_weight=y < 2)
    module = model.as_module("logits", trainable=True)
    nn.functional.cross_entropy(module(torch.tensor(X[y < 2])), torch.tensor(y[y < 2])).backward()
    [leaves] = module.parameters()
    assert leaves.grad.isfinite().all()
    assert leaves.grad.any()


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_a_model_whose_leaves_get_no_gradient_is_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        case(name)


@pytest.mark.parametrize("output", ["predict", "leaves"])
def test_an_output_without_a_gradient_is_refused(output):
    with pytest.raises(ValueError, match=r"no gradient.*'logits'"):
        zoo.fitted("tree").as_module(output, trainable=True)


def test_with_leaves_refuses_a_module_that_is_frozen_foreign_or_diverged():
    model, module, _, _ = case("gradient values")
    with pytest.raises(ValueError, match="no trainable leaves"):
        model.with_leaves(model.as_module())
    with pytest.raises(ValueError, match="not those of this"):
        zoo.fit(zoo.NATIVE["gradient values"], *zoo.table(seed=2)).with_leaves(module)
    with pytest.raises(TypeError, match="takes a module"):
        model.with_leaves(module.state_dict())
    nn.init.constant_(next(module.parameters()), torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.with_leaves(module)


@pytest.mark.parametrize("n_rows", [0, 40, 300])  # 300 take the kernel for shallow trees
def test_an_embedding_of_the_leaves_values_gives_the_raw_scores(n_rows):
    model = zoo.fitted("gradient boosting")
    X = model.encode(zoo.table(seed=1, n_rows=300)[0])[:n_rows].double()
    leaves = model.as_module("leaves")
    embedding = nn.Embedding.from_pretrained(model.module_.leaf_values)
    assert embedding.num_embeddings == leaves.n_leaves
    torch.testing.assert_close(embedding(leaves(X)).view(n_rows, 3, 3).sum(1), model.as_module("raw")(X))


def test_a_blends_leaves_are_numbered_through_its_members():
    model = zoo.fitted("voting")
    X = model.encode(zoo.table()[0])
    stump, boosted = (member.as_module("leaves") for member in model.estimators_)
    leaves = pickle.loads(pickle.dumps(model.as_module("leaves")))
    assert torch.equal(leaves(X), torch.cat([stump(X), boosted(X) + 2], 1))
    assert torch.equal(torch.compile(leaves, fullgraph=True, backend="eager")(X), leaves(X))
    assert leaves.n_leaves == 2 + boosted.n_leaves


@pytest.mark.parametrize(
    "arguments",
    [{"loss": "poisson", "offset_column": 1}, {"loss": "quantile", "quantile": [0.5]}, {"n_estimators": 1}],
    ids=str,
)
@pytest.mark.parametrize("trainable", [False, True])
def test_raw_is_raw_predict(arguments, trainable):
    X, y = map(torch.tensor, noisy(60))
    model = tb.GradientBoostingRegressor(**{"n_estimators": 3} | arguments).fit(X, y)
    module = copy.deepcopy(model.as_module("raw", trainable=trainable))
    torch.testing.assert_close(module(X), model.raw_predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_raw_of_a_blend_on_logits_is_shaped_as_in_boosting(n_classes):
    X, y = noisy(90, n_classes=n_classes)
    members = [("boosted", tb.GradientBoostingClassifier(n_estimators=2)), ("tree", tb.DecisionTreeClassifier())]
    model = tb.BlendingClassifier(members, cv=2, refit=False, blend_on="logits", random_state=0).fit(X, y)
    for trainable in (False, True):
        raw = copy.deepcopy(model.as_module("raw", trainable=trainable))(torch.tensor(X))
        assert raw.requires_grad == trainable
        probabilities = torch.stack([-raw, raw], 1).sigmoid() if n_classes == 2 else raw.softmax(1)
        np.testing.assert_allclose(probabilities.detach(), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("loss", ["Normal", "log_loss"])
def test_trained_leaves_of_several_outputs_on_target_statistics_are_saved_and_boosted_further(loss, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 40, (400, 1)).astype(float)
    scores = rng.normal(size=(40, 2))[X[:, 0].astype(int)] + rng.normal(size=(400, 2))
    make = tb.GradientBoostingRegressor if loss == "Normal" else tb.GradientBoostingClassifier
    y = scores[:, 0] if loss == "Normal" else scores > 0
    model = make(loss=loss, n_estimators=3, categorical_features=[0], random_state=0).fit(X, y)
    module = model.as_module("raw", trainable=True)
    shake(module)
    model.with_leaves(module).save(tmp_path / "model.safetensors")

    longer = tb.load(tmp_path / "model.safetensors").set_params(n_estimators=5, warm_start=True).fit(X, y)
    X = torch.tensor(X)
    torch.testing.assert_close(fitted(longer).module.first(3).raw_model()(X), module(X))


@pytest.mark.parametrize("name", ["real stumps", "boosted values", "forest", "regression forest"])
def test_raw_is_the_score_before_any_link(name):
    model = zoo.fitted(name)
    table = zoo.table()[0]
    np.testing.assert_allclose(model.as_module("raw")(model.encode(table)), zoo.outputs(model, table))
