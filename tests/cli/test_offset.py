"""A column that gradient boosting adds to its raw scores."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import torch_boost as tb

FIT = "fit train.csv --model gradient-boosting --n-estimators 3 --offset time --out model"


@pytest.fixture
def timed(cli, table):
    frame = table.assign(time=np.linspace(-1, 1, len(table)))
    frame.to_csv("train.csv", index=False)
    return frame


def written(result):
    return pd.read_csv(io.StringIO(result.out))


def test_the_offset_is_no_feature_and_follows_the_rows_everywhere(cli, timed):
    out = cli(f"{FIT} --target age --loss poisson --validation train.csv --test train.csv").out
    X = timed.drop(columns=["age", "time"])
    y = timed["age"]
    offset = timed["time"]
    expected = tb.GradientBoostingRegressor(loss="poisson", n_estimators=3)
    expected.fit(X, y, offset=offset, eval_set=(X, y, None, offset))
    np.testing.assert_allclose(tb.load("model").validation_errors_, expected.validation_errors_)
    np.testing.assert_allclose(
        written(cli("predict model train.csv"))["prediction"], expected.predict(X, offset=offset)
    )
    np.testing.assert_allclose(written(cli("predict model train.csv --offset none"))["prediction"], expected.predict(X))
    error = f"MAE {metrics.mean_absolute_error(y, expected.predict(X, offset=offset)):.6g}"
    deviance = f"deviance: {metrics.mean_poisson_deviance(y, expected.predict(X, offset=offset)):.6g}"
    out += cli("evaluate model train.csv").out
    assert (out.count(error), out.count(deviance), out.count("loss")) == (4, 4, 0)
    assert cli("report model train.csv").status == 0
    assert error in Path("report.html").read_text(encoding="utf-8")


def test_a_held_out_fraction_and_probabilities_have_their_offsets(cli, timed):
    out = cli(f"{FIT} --target label --validation 0.3").out
    model = tb.load("model")
    assert f"validation log loss: {model.validation_errors_[-1]:.4f}" in out
    expected = model.predict_proba(timed.drop(columns="label"))
    np.testing.assert_allclose(written(cli("predict model train.csv --proba")).iloc[:, 1:], expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict model untimed.csv", "no column 'time'"),
        ("predict model gap.csv", "The offset 'time' is missing or infinite on line 2"),
        ("predict model train.csv --offset age", "is a feature"),
        ("fit train.csv --target label --model adaboost --offset time", "only to --model gradient-boosting"),
        (f"{FIT} --target time", "cannot also be the target"),
    ],
)
def test_an_offset_is_never_dropped_or_misused_silently(cli, timed, command, message):
    cli(f"{FIT} --target label")
    timed.drop(columns="time").to_csv("untimed.csv", index=False)
    timed.assign(time=timed["pay"]).to_csv("gap.csv", index=False)
    result = cli(command)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_another_column_or_none_stands_in_for_an_absent_offset(cli, timed):
    cli(f"{FIT} --target age --loss poisson")
    timed.rename(columns={"time": "span"}).to_csv("new.csv", index=False)
    counts = written(cli("predict model train.csv"))["prediction"]
    np.testing.assert_allclose(written(cli("predict model new.csv --offset span"))["prediction"], counts)
    rates = written(cli("predict model new.csv --offset none"))["prediction"]
    np.testing.assert_allclose(rates * np.exp(timed["time"]), counts)


def test_a_libsvm_column_can_be_the_offset(cli, timed):
    dump_svmlight_file(timed[["time", "pay"]].fillna(0), timed["age"], "train.svm", zero_based=False)
    assert cli("fit train.svm --task regression --loss poisson --n-estimators 3 --offset 1 --out model").status == 0
    rates = written(cli("predict model train.svm --offset none"))["prediction"]
    np.testing.assert_allclose(rates * np.exp(timed["time"]), written(cli("predict model train.svm"))["prediction"])


def test_a_model_that_was_passed_its_offset_is_not_evaluated_without_one(cli, timed):
    model = tb.GradientBoostingRegressor(loss="poisson", n_estimators=3)
    model.fit(timed[["pay"]], timed["age"], offset=timed["time"]).save("model")
    assert "--offset COLUMN" in cli("evaluate model train.csv").err
    assert f"deviance: {model.loss_curve_[-1]:.6g}" in cli("evaluate model train.csv --offset time").out
    assert "a report cannot add it" in cli("report model train.csv --offset time").err
    assert cli("evaluate model train.csv --offset none").status == 0


@pytest.mark.parametrize(
    ("flags", "estimator", "arguments", "measure"),
    [
        ("--target label --class-weight balanced", "Classifier", "class_weight: balanced", "log_loss"),
        ("--target age --loss poisson", "Regressor", "loss: poisson", "deviance"),
    ],
)
@pytest.mark.usefixtures("own_seeds")
def test_flags_and_a_config_report_the_same_validation_loss(cli, timed, flags, estimator, arguments, measure):
    rng = np.random.default_rng(1)
    timed.assign(w=rng.uniform(0.2, 5, len(timed)), who=rng.integers(0, 40, len(timed))).to_csv(
        "train.csv", index=False
    )
    out = cli(f"{FIT} {flags} --weight w --groups who --validation 0.3 --seed 0").out
    loss = tb.load("model").validation_errors_[-1]
    printed = out.partition(f"validation {measure.replace('_', ' ')}: ")[2].split()[0]
    assert float(printed) == pytest.approx(loss, abs=1e-4)

    Path("c.yaml").write_text(
        f"data: {{train: train.csv, target: {flags.split()[1]}, weight: w, groups: who, validation: 0.3, seed: 0}}\n"
        f"model:\n  class_path: GradientBoosting{estimator}\n"
        f"  init_args: {{n_estimators: 3, offset_column: time, random_state: 0, {arguments}}}\n"
    )
    assert cli("run c.yaml --out run").status == 0
    assert pd.read_csv("run/metrics.csv")[f"val_{measure}"].iloc[-1] == pytest.approx(loss)


@pytest.mark.usefixtures("own_seeds")
def test_categorical_keeps_a_column_that_looks_like_an_identifier(cli, table):
    codes = ["common" if label == table["label"][0] else f"c{row}" for row, label in enumerate(table["label"])]
    table.assign(code=codes).to_csv("train.csv", index=False)
    fit = "fit train.csv --target label --n-estimators 2 --out model"
    assert "name it in --categorical" in cli(fit).err
    assert "identifier" not in cli(f"{fit} --categorical code").err
    assert tb.analysis.importances(tb.load("model")).index[0] == "code"

    Path("c.yaml").write_text(
        "data: {train: train.csv, target: label}\n"
        "model: {class_path: GradientBoostingClassifier, init_args: {n_estimators: 2}}\n"
    )
    assert "name it in data.categorical" in cli("run c.yaml --out plain").err
    assert "identifier" not in cli("run c.yaml --out run --data.categorical code").err
    assert tb.analysis.importances(tb.load("run/model.safetensors")).index[0] == "code"


def test_a_file_without_the_offset_is_told_the_flags(cli, table):
    table.assign(o=0.5).to_csv("train.csv", index=False)
    table.to_csv("new.csv", index=False)
    assert cli("fit train.csv --target age --task regression --offset o --n-estimators 2 --out model").status == 0
    advice = cli("predict model new.csv").err
    assert "--offset COLUMN" in advice
    assert "--offset none" in advice
