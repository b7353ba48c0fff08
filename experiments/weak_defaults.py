"""Test errors of AdaBoost's weak defaults, beside the settings that mend them: the tables of docs/defaults.md."""

import argparse
from pathlib import Path

import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, root_mean_squared_error

import torch_boost as tb


def read(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(folder / f"{name}.csv.gz")
    return table.iloc[:, :-1], table.iloc[:, -1]


def prices(folder: Path) -> None:
    train = read(folder, "california_train")
    (X, y) = read(folder, "california_test")
    for model in (
        tb.AdaBoostRegressor(),
        tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=10)),
        tb.GradientBoostingRegressor(),
        LGBMRegressor(verbose=-1),
    ):
        print(f"RMSE {root_mean_squared_error(y, model.fit(*train).predict(X)):.3f}  {model}", flush=True)


def probabilities(folder: Path) -> None:
    train = read(folder, "spambase_train")
    (X, y) = read(folder, "spambase_test")
    tree = tb.DecisionTreeClassifier(max_depth=6)
    for model in (
        DummyClassifier(),
        tb.AdaBoostClassifier(tree, algorithm="real"),
        tb.AdaBoostClassifier(tree, algorithm="real", n_estimators=200),
        tb.AdaBoostClassifier(tree, algorithm="real", learning_rate=0.1),
        tb.AdaBoostClassifier(
            tree,
            algorithm="real",
            learning_rate=0.1,
            early_stopping_rounds=10,
            validation_fraction=0.2,
            scoring="neg_log_loss",
            random_state=0,
        ),
        tb.GradientBoostingClassifier(),
    ):
        model.fit(*train)
        loss = log_loss(y, model.predict_proba(X))
        error = 1 - model.score(X, y)
        print(f"log loss {loss:.3f}  error {error:.1%}  {model}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of NAME_train.csv.gz and NAME_test.csv.gz")
    folder = parser.parse_args().data
    prices(folder)
    probabilities(folder)
