"""A column that gradient boosting adds to its raw scores."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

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
    assert (out + cli("evaluate model train.csv").out).count(error) == 4


def test_a_held_out_fraction_and_probabilities_have_their_offsets(cli, timed):
    out = cli(f"{FIT} --target label --validation 0.3").out
    model = tb.load("model")
    assert f"validation log loss: {model.validation_errors_[-1]:.4f}" in out
    expected = model.predict_proba(timed.drop(columns=["label", "time"]), offset=timed["time"])
    np.testing.assert_allclose(written(cli("predict model train.csv --proba")).iloc[:, 1:], expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict model untimed.csv", "no column 'time'"),
        ("predict model gap.csv", "The offset 'time' is missing or infinite on line 2"),
        ("predict model train.csv --offset age", "is a feature"),
        ("report model train.csv", "--offset none"),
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
