"""ONNX Runtime gives the estimator's own predictions from the file that `to_onnx` writes."""

import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_regressor

import torch_boost as tb
from tests import zoo
from tests.tables import noisy, samples

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnx_splits = pytest.importorskip("torch_boost.export.onnx_splits")

REFUSED = ["kept folds", "gated blend", "stacking", "stacked tree", "net", "bagged nets"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx") / "model.onnx"


def session_of(model, path, **options):
    tb.to_onnx(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, session_options)


def assert_same(model, table, path, X=None):
    """Compare the predictions for `table`, whose numbers are `X`."""
    X = model.encode(table).numpy() if X is None else X
    outputs = session_of(model, path, dtype=X.dtype.name).run(None, {"X": X})
    if is_regressor(model):
        np.testing.assert_allclose(outputs[0], model.predict(table), rtol=1e-12, atol=1e-12, strict=True)
        return
    probabilities = model.predict_proba(table)
    np.testing.assert_allclose(outputs[1], probabilities, rtol=1e-9, atol=1e-15, strict=True)
    is_clear = (probabilities > probabilities.max(1, keepdims=True) - 1e-9).sum(1) == 1
    np.testing.assert_array_equal(outputs[0][is_clear], model.predict(table)[is_clear])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", [name for name in zoo.NATIVE if name not in REFUSED])
def test_every_model_of_trees_predicts_the_same(name, n_classes, path):
    assert_same(zoo.fitted(name, n_classes), zoo.table(seed=1)[0], path)


@pytest.mark.parametrize(
    "estimator",
    [
        tb.GradientBoostingRegressor(loss="poisson", offset_column=1, n_estimators=3),
        tb.GradientBoostingRegressor(loss="quantile", quantile=[0.55, 0.45, 0.5], n_estimators=5, learning_rate=1.0),
        tb.GradientBoostingRegressor(loss="quantile", quantile=[0.5], n_estimators=2),
        tb.GradientBoostingClassifier(loss="exponential", offset_column=2, n_estimators=3),
        tb.BaggingRegressor(tb.GradientBoostingRegressor(loss="poisson", offset_column=1, n_estimators=2), 2),
        tb.AdaBoostRegressor(tb.RandomForestRegressor(2, max_depth=2), n_estimators=3),
        tb.VotingClassifier(zoo.PAIR, voting="hard", weights=[1, 2]),
    ],
    ids=repr,
)
def test_links_offsets_and_votes(estimator, path):
    X, y = noisy(120, n_classes=9 if is_regressor(estimator) else 2)
    assert_same(clone(estimator).set_params(random_state=0).fit(X, y), X, path)


@pytest.mark.parametrize(
    "estimator", [tb.GradientBoostingRegressor(n_estimators=2), tb.RandomForestRegressor(2, max_depth=2)], ids=repr
)
def test_several_targets(estimator, path):
    X, _ = noisy(80)
    assert_same(clone(estimator).fit(X, X[:, :3] ** 2), X, path)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_blend_of_folds_on_logits(n_classes, path):
    X, y = noisy(120, n_classes=n_classes)
    offset_column = 1 if n_classes == 2 else None
    members = [
        ("shallow", tb.GradientBoostingClassifier(n_estimators=2, max_depth=1, offset_column=offset_column)),
        ("deep", tb.GradientBoostingClassifier(n_estimators=2)),
    ]
    blend = tb.BlendingClassifier(members, cv=2, blend_on="logits", refit=False, random_state=0).fit(X, y)
    assert_same(blend, X, path)

    module = blend.as_module("proba", trainable=True)
    module(torch.tensor(X))[:, 0].sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    trained = blend.with_leaves(module)
    np.testing.assert_allclose(trained.predict_proba(X), module(torch.tensor(X)).detach())
    assert trained.predict_proba(X)[:, 0].mean() < blend.predict_proba(X)[:, 0].mean()


def test_several_labels(path):
    X, _ = noisy(80)
    model = tb.GradientBoostingClassifier(n_estimators=3).fit(X, (X[:, :2] > 0).astype(int))
    labels, probabilities = session_of(model, path).run(None, {"X": X})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), strict=True)
    np.testing.assert_array_equal(labels, model.predict(X), strict=True)


@pytest.mark.parametrize(
    ("names", "target"),
    [
        ("Normal Laplace StudentT LogNormal Gamma Exponential", np.exp),
        ("Poisson Geometric NegativeBinomial", lambda x: np.exp(x).round()),
        ("Beta", lambda x: 1 / (1 + np.exp(x))),
        ("Bernoulli", lambda x: 1.0 * (x > 0)),
    ],
)
def test_the_mean_of_a_distribution(names, target, path):
    X, _ = noisy(60)
    for name in names.split():
        model = tb.GradientBoostingRegressor(loss=getattr(torch.distributions, name), n_estimators=2, offset_column=1)
        assert_same(model.fit(X * [1, 0.1, 1, 1], target(X[:, 0])), X, path)


def test_a_mean_that_the_operators_lack_is_refused(path):
    X, _ = noisy(60)
    model = tb.GradientBoostingRegressor(loss=torch.distributions.Weibull, n_estimators=1).fit(X, np.exp(X[:, 0]))
    with pytest.raises(ValueError, match="mean of a Weibull"):
        tb.to_onnx(model, path)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=40)
@given(samples(rows=(1, 7, 90)), st.sampled_from([np.float32, np.float64]), st.integers(0, 2), st.integers(0, 3))
def test_rows_on_and_beside_every_threshold_take_the_same_side(path, sample, dtype, kind, max_chains):
    estimator = [
        tb.DecisionTreeClassifier(),
        tb.AdaBoostClassifier(n_estimators=3),
        tb.GradientBoostingClassifier(n_estimators=2, min_samples_leaf=1, min_samples_category=1, category_smoothing=0),
    ][kind]
    model = estimator.set_params(categorical_features=sample.categorical).fit(sample.X, sample.y)

    rng = np.random.default_rng(0)
    splits = model.module_.splits
    columns = []
    for feature, seen in enumerate(sample.X.T):
        edges = np.append(splits.threshold[splits.feature == feature], [0.5, -0.0, np.inf, -np.inf]).astype(dtype)
        beside = [np.nextafter(edges, dtype(way)) for way in (-np.inf, np.inf)]
        columns.append(rng.choice(np.concatenate([seen.astype(dtype), edges, *beside, [np.nan]], dtype=dtype), 400))
    X = np.stack(columns, 1)
    with mock.patch.object(onnx_splits, "MAX_CHAINS", max_chains):
        assert_same(model, X, path, X)


@pytest.mark.parametrize("n_below", [10, 30])
def test_zero_on_a_threshold_of_zero_where_denormals_are_flushed(n_below, path):
    X = np.repeat([[-1.0], [1.0]], [n_below, 40 - n_below], 0)
    model = tb.DecisionTreeRegressor().fit(X, X[:, 0])
    session = session_of(model, path)
    torch.set_flush_denormal(True)
    try:
        (found,) = session.run(None, {"X": np.array([[-0.0], [0.0], [1e-300]])})
    finally:
        torch.set_flush_denormal(False)
    assert found.tolist() == [-1, -1, 1]


def kinds_of_test(path):
    (node,) = (node for node in onnx.load(path).graph.node if node.op_type == "TreeEnsemble")
    (modes,) = (attribute.t for attribute in node.attribute if attribute.name == "nodes_modes")
    return np.bincount(onnx.numpy_helper.to_array(modes), minlength=onnx_splits.BRANCH_MEMBER + 1)


def test_only_sets_that_fit_no_chain_are_tests_of_membership(path):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, n_categories, 3000) for n_categories in (4, 25, 7)]).astype(float)
    y = rng.normal(size=(4, 25, 7))[tuple(X.T.astype(int))]
    model = tb.GradientBoostingRegressor(n_estimators=40, categorical_features=[0, 1, 2], random_state=0).fit(X, y)
    X[rng.random(X.shape) < 0.1] = np.nan
    assert_same(model, X, path)

    splits = model.module_.ensemble.splits
    n_large_sets = int(((splits.feature == 1) & (splits.set_sizes > 0)).sum())
    assert 0 < n_large_sets < len(splits.feature)
    assert kinds_of_test(path)[onnx_splits.BRANCH_MEMBER] == n_large_sets


@pytest.mark.parametrize("max_chains", [0, 64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_sets_of_categories_that_are_fractions(dtype, max_chains, path, monkeypatch):
    monkeypatch.setattr(onnx_splits, "MAX_CHAINS", max_chains)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 150, 2000)
    X = (codes[:, None] - 40) / 10
    model = tb.DecisionTreeRegressor(max_depth=4, categorical_features=[0]).fit(X, rng.random(150)[codes])
    assert model.module_.splits.set_sizes.max() > 64
    assert_same(model, X.astype(dtype), path, X.astype(dtype))


def test_no_rows(path):
    table, _ = zoo.table()
    model = zoo.fitted("tree")
    _, probabilities = session_of(model, path).run(None, {"X": model.encode(table).double().numpy()[:0]})
    assert probabilities.shape == (0, len(model.classes_))


def test_the_metadata_encodes_a_table_and_names_no_unused_text(path):
    table, y = zoo.table()
    table["grade"] = pd.Categorical.from_codes(y * (np.arange(len(y)) % 2), ["low", "mid", "high"], ordered=True)
    table["note"] = "private"
    model = tb.RandomForestClassifier(5, random_state=0).fit(table, y)

    metadata = session_of(model, path).get_modelmeta().custom_metadata_map
    codes = json.loads(metadata["categories"])
    X = table[json.loads(metadata["features"])].astype(object)
    X = X.assign(**{name: X[name].map(codes[name]) for name in codes}).to_numpy(np.float64)
    assert_same(model, table, path, X)
    assert json.loads(metadata["classes"]) == [0, 1, 2]
    assert b"private" not in path.read_bytes()


@pytest.mark.parametrize("name", REFUSED)
def test_other_models_are_pointed_to_torchs_exporter(name, tmp_path):
    with pytest.raises(ValueError, match=r"Use torch\.onnx\.export"):
        tb.to_onnx(zoo.fitted(name), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_package_and_a_wrong_dtype_are_named(path, monkeypatch):
    with pytest.raises(ValueError, match="dtype must be"):
        tb.to_onnx(zoo.fitted("tree"), path, dtype="float16")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"torch-boost\[onnx\]"):
        tb.to_onnx(zoo.fitted("tree"), path)
