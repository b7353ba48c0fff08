"""Which rows `fit` validates on, under which weights, and what it prints for them."""

import re

import numpy as np
import pytest
from sklearn import metrics

import torch_boost as tb

FIT = "fit train.csv --target label --n-estimators 4 --out model"


def printed(label, result):
    assert result.status == 0, result.err
    return float(re.search(rf"^validation {re.escape(label)}: ([\d.]+)", result.out, re.MULTILINE)[1])


@pytest.mark.parametrize("shuffle", [True, False])
def test_groups_are_no_feature_and_are_held_out_as_in_python(cli, table, shuffle):
    patient = np.arange(200) * 7 % 20
    table.assign(patient=patient).to_csv("train.csv", index=False)
    result = cli(
        f"{FIT} --groups patient --validation 0.25", "--validation-shuffle" if shuffle else "--no-validation-shuffle"
    )
    expected = tb.GradientBoostingClassifier(
        n_estimators=4, validation_fraction=0.25, validation_shuffle=shuffle, random_state=0
    )
    expected.fit(table.drop(columns="label"), table["label"], groups=patient)
    assert tb.load("model").feature_names_in_.tolist() == ["age", "pay", "zone"]
    np.testing.assert_allclose(tb.load("model").validation_errors_, expected.validation_errors_)
    assert printed("log loss", result) == pytest.approx(expected.validation_errors_[-1], abs=1e-4)


def test_groups_reach_a_forest(cli, table):
    assert "oob_score would be too good with groups" in cli(f"{FIT} --model forest --oob-score --groups zone").err


def test_without_shuffling_the_last_rows_are_held_out(cli, table):
    result = cli(f"{FIT} --validation 0.25 --no-validation-shuffle")
    X = table.drop(columns="label")
    y = table["label"]
    probabilities = tb.load("model").predict_proba(X[150:])
    assert printed("log loss", result) == pytest.approx(metrics.log_loss(y[150:], probabilities), abs=1e-4)
    assert tb.load("model").validation_errors_[-1] == pytest.approx(metrics.log_loss(y[150:], probabilities))


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_validation_file_is_weighted_by_its_own_column_and_by_class(cli, table, has_weights):
    weighted = table.assign(w=np.arange(200) % 4)
    weighted[:120].to_csv("train.csv", index=False)
    rows = table[120:]
    (weighted[120:].rename(columns={"w": "W"}) if has_weights else rows).to_csv("later.csv", index=False)
    result = cli(f"{FIT} --weight w --class-weight yes=3 --validation later.csv")

    model = tb.load("model")
    weights = np.where(rows["label"] == "yes", 3, 1) * (weighted["w"][120:] if has_weights else 1)
    expected = metrics.log_loss(rows["label"], model.predict_proba(rows.drop(columns="label")), sample_weight=weights)
    assert model.validation_errors_[-1] == pytest.approx(expected)
    assert printed("log loss", result) == pytest.approx(expected, abs=1e-4)
    assert "(80 weighted rows)" in result.out


def test_a_bad_weight_in_the_validation_file_is_located(cli, table):
    table.assign(w=1).to_csv("train.csv", index=False)
    table.assign(w=-1).to_csv("later.csv", index=False)
    assert "later.csv: The weight 'w' is missing, negative" in cli(f"{FIT} --weight w --validation later.csv").err


@pytest.mark.parametrize(
    ("flags", "label", "unit"),
    [
        ("--class-weight balanced", "log loss", 1),
        ("--class-weight balanced --model adaboost", "error", 100),
        ("--loss exponential", "loss (exponential)", 1),
        ("--target age --loss poisson", "deviance", 1),
    ],
)
def test_fit_prints_what_early_stopping_measured(cli, table, flags, label, unit):
    table.assign(w=np.arange(200) % 4).to_csv("train.csv", index=False)
    result = cli(f"{FIT} --weight w --validation 0.3 --early-stopping-rounds 2 {flags}")
    assert printed(label, result) / unit == pytest.approx(tb.load("model").validation_errors_.min(), abs=1e-4)


@pytest.mark.parametrize(
    ("known", "same", "other"),
    [("7", "007", "070"), ("2023-01-13 00:00:00", "13/01/2023", "14/01/2023")],
)
def test_groups_are_compared_by_value(cli, table, known, same, other):
    table.assign(g=known).to_csv("train.csv", index=False)
    command = f"{FIT} --groups g --validation later.csv"
    table.assign(g=same).to_csv("later.csv", index=False)
    assert "also has training rows" in cli(command).err
    table.assign(g=other).to_csv("later.csv", index=False)
    assert cli(command).status == 0
    table.to_csv("later.csv", index=False)
    assert "lacks the groups 'g'" in cli(command).err
