"""Every command takes LIBSVM files, and none makes them dense."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import torch_boost as tb

INDICES = ["1", "2", "3", "4"]


@pytest.fixture
def rows(cli):
    """A frame as release 1 read rows.svm, and its labels."""
    X = np.random.default_rng(0).integers(-1, 3, (60, 4)).astype(float)
    y = (X[:, 1] + X[:, 3] > 1).astype(int)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    return pd.DataFrame(X, columns=INDICES), pd.Series(y, name="label")


def predicted(result):
    assert result.status == 0, result.err
    return list(map(int, result.out.split()[1:]))


def test_fit_gives_the_model_of_the_dense_table_with_its_indices_as_names(cli, rows):
    X = rows[0].drop(columns="3")
    y = rows[1]
    flags = "--model adaboost --ignore 3 --validation rows.svm --n-estimators 5"
    assert "stored cells" in cli(f"fit rows.svm {flags} --out model").err
    expected = tb.AdaBoostClassifier(n_estimators=5).fit(X, y)
    np.testing.assert_allclose(tb.load("model").predict_proba(X), expected.predict_proba(X))
    assert tb.load("model").feature_names_in_.tolist() == ["1", "2", "4"]
    assert predicted(cli("predict model rows.svm")) == expected.predict(X).tolist()
    assert f"{1 - expected.score(X, y):.2%}" in cli("evaluate model rows.svm").out


@pytest.mark.parametrize("categorical", [{}, {"2": str}])
def test_a_model_fitted_on_the_dense_table_predicts_the_same(cli, rows, categorical):
    X = rows[0].astype(int).astype(categorical)
    model = tb.DecisionTreeClassifier().fit(X, rows[1])
    model.save("model")
    assert predicted(cli("predict model rows.svm")) == model.predict(X).tolist()


def test_a_constraint_names_an_index(cli, rows):
    flags = "--model gradient-boosting --n-estimators 2 --ignore 1 --monotonic-cst 4=-1 --validation 0.2"
    assert cli(f"fit rows.svm {flags} --out model").status == 0
    assert tb.load("model").monotonic_cst == {2: -1}


@pytest.mark.usefixtures("undrawn")
def test_the_report_names_features_by_their_indices(cli, rows):
    cli("fit rows.svm --model stump --ignore 1,2 --out model")
    assert cli("report model rows.svm --test rows.svm").status == 0
    assert "<h3>4</h3>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("own_seeds", "blank_curves")
def test_a_config_trains_on_several_files(cli, rows):
    data = "{train: [rows.svm, rows.svm], validation: 0.2, test: rows.svm}"
    Path("config.yaml").write_text(f"data: {data}\nmodel: {{class_path: DecisionTreeClassifier}}\n")
    assert cli("run config.yaml --out out").status == 0
    model = tb.load("out/model.safetensors")
    assert model.feature_names_in_.tolist() == INDICES
    assert predicted(cli("predict out/model.safetensors rows.svm")) == model.predict(rows[0]).tolist()
