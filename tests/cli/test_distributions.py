"""A distribution as the loss, from a flag and from a config."""

from pathlib import Path

import pandas as pd
import pytest
from torch.distributions import Gamma, Normal

import torch_boost as tb

CONFIG = """
data: {train: friedman, n_rows: 300, validation: 0.3}
model:
  class_path: GradientBoostingRegressor
  init_args: {loss: torch.distributions.Normal, n_estimators: 100, learning_rate: 0.5}
trainer:
  val_check_interval: 1
  callbacks:
    - class_path: EarlyStopping
      init_args: {monitor: val_negative_log_likelihood, patience: 2}
"""


def test_a_flag_names_a_family(cli, table):
    table.to_csv("train.csv", index=False)
    fit = "fit train.csv --target age --model gradient-boosting --n-estimators 3 --out model"
    result = cli(f"{fit} --loss Gamma --validation train.csv")
    assert result.status == 0, result.err

    model = tb.load("model")
    assert type(model.predict_distribution(table.drop(columns="age"))) is Gamma
    assert f"validation negative log-likelihood: {model.validation_errors_[-1]:.6g}" in result.out


def test_a_config_names_a_family_and_stops_on_its_likelihood(cli):
    Path("config.yaml").write_text(CONFIG)
    result = cli("run config.yaml --out run")
    assert result.status == 0, result.err

    model = tb.load("run/model.safetensors")
    losses = pd.read_csv("run/metrics.csv")["val_negative_log_likelihood"].dropna()
    assert model.module_.family.distribution_class is Normal
    assert model.stop_reason_ == "early_stopping"
    assert losses.iloc[len(model.loss_curve_) - 1] == pytest.approx(losses.min())
