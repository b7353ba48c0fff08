"""Test errors of AdaBoost's weak defaults, beside the settings that fix them: the tables of docs/defaults.md."""

import argparse
from pathlib import Path

from lightgbm import LGBMRegressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, root_mean_squared_error

import torch_boost as tb
from experiments.reproductions.data import read_split


def regression(folder: Path) -> None:
    train, test = read_split(folder, "california")
    for model in (
        tb.AdaBoostRegressor(),
        tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=10)),
        tb.GradientBoostingRegressor(),
        LGBMRegressor(verbose=-1),
    ):
        model.fit(*train)
        rmse = root_mean_squared_error(test.y, model.predict(test.X))
        print(f"RMSE {rmse:.3f}  {model}", flush=True)


def probabilities(folder: Path) -> None:
    train, test = read_split(folder, "spambase")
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
        loss = log_loss(test.y, model.predict_proba(test.X))
        error = 1 - model.score(*test)
        print(f"log loss {loss:.3f}  error {error:.1%}  {model}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.reproductions.weak_defaults", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of NAME_train.csv.gz and NAME_test.csv.gz")
    folder = parser.parse_args().data

    regression(folder)
    probabilities(folder)


if __name__ == "__main__":
    main()
