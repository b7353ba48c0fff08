"""Dates, identifiers and ordered categories, from `fit` on a file to `predict`."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb

FIT = "--target y --task regression --model gradient-boosting --n-estimators 3 --out m.safetensors"
DAYS = pd.date_range("2007-11-01", periods=200)


def predicted(cli, name):
    result = cli(f"predict m.safetensors {name} --out p.csv")
    assert result.status == 0, result.err
    return pd.read_csv("p.csv").iloc[:, -1].to_numpy()


def fitted(cli, name, flags=""):
    result = cli(f"fit {name} {FIT} {flags}")
    assert result.status == 0, result.err
    return tb.load("m.safetensors")


@pytest.mark.parametrize(
    ("form", "flags"), [("%d/%m/%Y", ""), ("%m/%d/%y", ""), ("%d-%m-%Y", "--date-format %d-%m-%Y")]
)
def test_the_order_of_dates_beside_times_is_remembered(cli, form, flags):
    X = pd.DataFrame({"day": DAYS.strftime(form), "clock": [f"{row % 24:02}:30:00" for row in range(200)]})
    X.assign(y=np.arange(200) / 3).to_csv("t.csv", index=False)
    X[8:9].to_csv("one.csv", index=False)
    model = fitted(cli, "t.csv", flags)

    expected = model.predict(pd.DataFrame({"day": DAYS[8:9], "clock": pd.Timedelta(hours=8.5)}))
    np.testing.assert_allclose(predicted(cli, "one.csv"), expected, rtol=1e-6)
    np.testing.assert_array_equal(model.predict(X[8:9]), expected)


def test_a_model_from_python_reads_a_file_in_its_order_and_notices_a_lost_zone(cli):
    X = pd.DataFrame({"day": DAYS.strftime("%d/%m/%Y"), "seen": DAYS.tz_localize("Asia/Tokyo")})
    model = tb.GradientBoostingRegressor(n_estimators=3).fit(X, np.arange(200.0))
    model.save("m.safetensors")
    X[8:9].to_csv("one.csv", index=False)
    np.testing.assert_allclose(predicted(cli, "one.csv"), model.predict(X[8:9]), rtol=1e-6)

    X.assign(seen=DAYS).to_csv("naive.csv", index=False)
    assert "'seen' had a time zone" in cli("predict m.safetensors naive.csv").err


def test_dates_named_as_categorical_stay_categories(cli):
    pd.DataFrame({"day": DAYS[np.arange(200) % 4], "y": np.arange(200) % 4 / 3}).to_csv("t.csv", index=False)
    model = fitted(cli, "t.csv", "--categorical day")
    assert model.categories_[0].tolist() == DAYS[:4].astype(str).tolist()
    assert len(set(predicted(cli, "t.csv"))) == 4


@pytest.mark.parametrize("n_rows", [100, 600, 70_000])
def test_an_identifier_is_left_out(cli, n_rows):
    x = np.random.default_rng(0).normal(size=n_rows)
    table = pd.DataFrame({"user": [f"u{row}@example.org" for row in range(n_rows)], "x": x, "y": x})
    table.to_csv("t.csv", index=False)
    table[:20].assign(user="new").to_csv("other.csv", index=False)
    table[:20].drop(columns="user").to_csv("without.csv", index=False)
    model = fitted(cli, "t.csv")

    assert model.identifier_features_ == (0,)
    for name in ("other.csv", "without.csv"):
        np.testing.assert_allclose(predicted(cli, name), model.predict(table[["user", "x"]][:20]), rtol=1e-5)


def test_an_ordered_category_in_parquet_keeps_its_order(cli):
    levels = ["low", "medium", "high", "top"]
    codes = np.arange(200) % 3
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, levels, ordered=True), "y": codes / 2})
    table.to_parquet("t.parquet")
    pd.DataFrame({"grade": levels, "y": 0}).to_csv("all.csv", index=False)
    model = fitted(cli, "t.parquet")

    assert model.categories_[0].tolist() == levels
    low, medium, high, top = predicted(cli, "all.csv")
    assert low < medium < high == top
    np.testing.assert_allclose(predicted(cli, "t.parquet"), np.array([low, medium, high])[codes])
