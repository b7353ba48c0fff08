"""An imported model is an estimator like any other."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import torch_boost as tb
from tests.importers import cases
from tests.importers.cases import CLOSE, assert_same
from torch_boost.cli.main import main

X, SCORE = cases.frame(0)
Y = cases.classes(SCORE, 3)


@pytest.fixture(scope="module", params=["xgboost", "lightgbm"])
def trained(request, tmp_path_factory):
    """A library's classifier, its file, and the function that imports both."""
    library = pytest.importorskip(request.param)
    path = tmp_path_factory.mktemp(request.param) / "model.ubj"
    if request.param == "xgboost":
        model = library.XGBClassifier(n_estimators=3, max_depth=3, enable_categorical=True, n_jobs=1).fit(X, Y)
        model.save_model(path)
        return model, path, tb.from_xgboost
    model = library.LGBMClassifier(n_estimators=3, num_leaves=8, min_data_per_group=5, n_jobs=1, verbose=-1).fit(X, Y)
    model.booster_.save_model(path)
    return model, path, tb.from_lightgbm


def test_it_is_saved_pickled_and_cloned(trained, tmp_path):
    model, _, importer = trained
    imported = importer(model)
    imported.save(tmp_path / "model.safetensors")
    assert_same(tb.load(tmp_path / "model.safetensors"), model, X)
    assert_same(pickle.loads(pickle.dumps(imported)), model, X)
    assert len(clone(imported).fit(X, Y).loss_curve_) == 3


def test_its_modules_predict_on_any_device(trained, device):
    model, path, importer = trained
    imported = importer(path, device=device)
    module = imported.as_module("proba")
    module.load_state_dict(module.state_dict())
    rows = imported.encode(X)
    assert rows.device.type == device
    np.testing.assert_allclose(module(rows).cpu(), model.predict_proba(X), **CLOSE)
    with mock.patch("torch.compiler.is_compiling", return_value=True):  # the plain torch that a graph holds
        np.testing.assert_allclose(module(rows).cpu(), model.predict_proba(X), **CLOSE)


def test_a_warm_start_keeps_its_rounds_and_takes_new_categories(trained):
    model, _, importer = trained
    later = X.assign(city=X["city"].cat.rename_categories({"oslo": "paris"}))
    imported = importer(model).set_params(warm_start=True, n_estimators=8).fit(later, Y)

    np.testing.assert_allclose(list(imported.staged_predict_proba(X))[2], model.predict_proba(X), **CLOSE)
    assert "paris" in imported.categories_[2]
    assert np.isnan(imported.loss_curve_[:3]).all()
    assert (np.diff(imported.loss_curve_[3:]) < 0).all()
    assert len(tb.analysis.loss_curves(imported)) == len(imported.estimators_) == 8


def test_it_is_a_frozen_member_of_a_blend(trained):
    model, _, importer = trained
    blend = tb.VotingClassifier([("imported", FrozenEstimator(importer(model)))], voting="soft")
    assert_same(blend.fit(X, Y), model, X)


def test_xgboost_reads_it_back(trained, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model, _, importer = trained
    imported = importer(model)
    tb.to_xgboost(imported, tmp_path / "back.json")
    back = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "back.json")
    rows = X.set_axis(imported.feature_names_in_, axis="columns")
    np.testing.assert_allclose(back.inplace_predict(rows), model.predict_proba(X), **CLOSE)


@pytest.mark.usefixtures("undrawn")
def test_the_command_line_takes_its_file(trained, tmp_path, monkeypatch, capsys):
    model, path, _ = trained
    monkeypatch.chdir(tmp_path)
    X.assign(label=Y).iloc[:, ::-1].to_csv("rows.csv", index=False)

    assert main(["predict", str(path), "rows.csv", "--proba", "--out", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], model.predict_proba(X), **CLOSE)
    assert main(["evaluate", str(path), "rows.csv", "--target", "label"]) == 0
    assert f"{1 - model.score(X, Y):.2%}" in capsys.readouterr().out
    assert main(["report", str(path), "rows.csv", "--target", "label"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "Error by round" in page
    assert "Loss by round" not in page
