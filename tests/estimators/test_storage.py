import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.exceptions import NotFittedError

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.models import file


def mixed_table(n_classes=3):
    values, y = noisy(n_classes=n_classes)
    X = pd.DataFrame({"size": values[:, 0], "kind": np.array(["a", "é", "tensor"])[y * (values[:, 1] > 0)]})
    X["code"] = pd.Categorical(np.round(values[:, 3]))
    X.loc[::7, ["size", "kind"]] = None
    return X, pd.Series(np.array(["x", "y", "z"])[y], name="label")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.safetensors"
    tb.AdaBoostClassifier(n_estimators=8).fit(*mixed_table()).save(path)
    return path


@pytest.mark.parametrize("n_classes", [1, 2, 3])
@pytest.mark.parametrize(
    "model",
    [
        tb.DecisionStumpClassifier("entropy"),
        tb.AdaBoostClassifier(tb.DecisionStumpClassifier("gini"), n_estimators=np.int64(9), class_weight={"x": 2}),
        tb.AdaBoostClassifier(algorithm="real", categorical_features=["code"]),
    ],
)
def test_a_loaded_model_is_the_saved_one(tmp_path, device, model, n_classes):
    X, y = mixed_table(n_classes)
    model.fit(X, y).save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model", device=device)
    assert loaded.get_params() | {"estimator": None} == model.get_params() | {"estimator": None}
    assert vars(loaded).keys() == vars(model).keys()
    for name in (name for name in vars(model) if name.endswith("_") and name != "module_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-15)
    assert loaded.encode(X).device.type == device


@pytest.mark.parametrize("name", zoo.STORABLE)
def test_every_kind_of_model_is_loaded_with_its_results_and_members(tmp_path, device, name):
    model = zoo.fitted(name)
    X = zoo.table(seed=1)[0]
    model.save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model", device=device)
    assert (repr(loaded), loaded.module_.device.type) == (repr(model), device)
    for found in ("feature_importances_", "estimators_samples_", "oob_score_", "loss_curve_"):
        np.testing.assert_equal(getattr(loaded, found, None), getattr(model, found, None))
    members = zip(*([each, *np.ravel(getattr(each, "estimators_", []))] for each in (loaded, model)), strict=True)
    for ours, theirs in members:
        np.testing.assert_allclose(zoo.outputs(ours, X), zoo.outputs(theirs, X), atol=1e-13)


def test_a_loaded_forest_can_be_grown(tmp_path):
    X, y = mixed_table()
    tb.RandomForestClassifier(2, random_state=0).fit(X, y).save(tmp_path / "model")
    grown = tb.load(tmp_path / "model").set_params(warm_start=True, n_estimators=5).fit(X, y)
    whole = tb.RandomForestClassifier(5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(grown.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("labels", [np.array([3, 9], np.uint8), np.array([False, True]), np.array(["1", "2"])])
def test_labels_keep_their_type(tmp_path, labels):
    weights = dict.fromkeys(labels, 2)
    tb.AdaBoostClassifier(class_weight=weights).fit([[0], [1]], labels).save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict([[0], [1]]), labels, strict=True)
    assert loaded.class_weight == weights


def test_a_loaded_model_can_be_grown(saved):
    X, y = mixed_table()
    grown = tb.load(saved).set_params(warm_start=True, n_estimators=20).fit(X, y)
    whole = tb.AdaBoostClassifier(n_estimators=20).fit(X, y)
    np.testing.assert_allclose(grown.decision_function(X), whole.decision_function(X), atol=1e-12)


def test_a_model_without_rounds_is_saved(tmp_path):
    with pytest.warns(UserWarning, match="chance"):
        tb.AdaBoostClassifier().fit([[0], [0]], [0, 1]).save(tmp_path / "model")
    assert tb.load(tmp_path / "model").predict_proba([[1]]).tolist() == [[0.5, 0.5]]


def test_foreign_newer_and_absent_files_are_named(tmp_path, saved, monkeypatch):
    path = tmp_path / "model"
    with pytest.raises(FileNotFoundError, match="no model file"):
        tb.load(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a model file"):
        tb.load(path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="not a torch_boost model"):
        tb.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(file, "VERSION", 99)
        tb.AdaBoostClassifier().fit(*noisy()).save(path)
    with pytest.raises(ValueError, match="version 99, which is newer"):
        tb.load(path)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("feature", lambda old: old + 3, "feature is out of range"),
        ("feature", lambda old: old - 9, "feature is out of range"),
        ("feature", lambda old: old.float(), "'feature' has the wrong type"),
        ("sets", lambda old: old[1:], "'sets' has the wrong type or shape"),
        ("threshold", lambda old: old * torch.nan, "threshold is NaN"),
        ("categories", lambda old: old.flip(0), "out of order"),
        ("leaf_values", lambda old: old[..., :2], "classes do not match"),
        ("leaf_values", lambda old: None, "damaged"),
    ],
)
def test_a_well_formed_file_with_impossible_contents_is_refused(tmp_path, saved, name, change, named):
    state = file.read_state(saved)
    model = state["fitted"]["model"]["history"]["ensemble"]
    model[name] = change(model[name])
    file.write_state(tmp_path / "model", state)
    with pytest.raises(ValueError, match=named):
        tb.load(tmp_path / "model")


@pytest.mark.parametrize("change", [torch.Tensor.logical_not, lambda old: old.flip(0), lambda old: old.roll(1)])
def test_nodes_out_of_range_are_refused(tmp_path, change):
    zoo.fitted("forest").save(tmp_path / "model")
    state = file.read_state(tmp_path / "model")
    trees = state["fitted"]["model"]["members"]
    trees["is_split"] = change(trees["is_split"])
    file.write_state(tmp_path / "model", state)
    with pytest.raises(ValueError, match="a node is out of range"):
        tb.load(tmp_path / "model")


def test_an_interrupt_while_saving_leaves_the_earlier_file(tmp_path, saved, monkeypatch):
    path = tmp_path / "model"
    model = tb.load(saved)
    path.write_text("earlier")

    def interrupted(scratch, content):
        scratch.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    with pytest.raises(NotFittedError):
        tb.AdaBoostClassifier().save(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["model"], "earlier")
