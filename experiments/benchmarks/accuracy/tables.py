"""The real tables, each with one fixed split. README.md credits them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from experiments.reproductions.data import file_names

IN_ONE_FILE = (
    "abalone",
    "amazon_access",
    "bank_marketing",
    "bike_sharing",
    "coupon",
    "house_sales",
    "hr_job_change",
    "magic",
    "wine_quality",
)
IN_TWO_FILES = ("adult", "california", "satimage", "spambase")
BUNDLED = ("breast_cancer", "diabetes")
TABLES = (*IN_ONE_FILE, *IN_TWO_FILES, *BUNDLED)
REGRESSION = {"abalone", "bike_sharing", "california", "diabetes", "house_sales", "wine_quality"}

MAX_ROWS = 20_000
TEST_FRACTION = 0.3


class Task(NamedTuple):
    kind: str  # "Classifier" or "Regressor", with which every library's class names end
    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: np.ndarray
    y_test: np.ndarray

    def loss(self, model: Any) -> float:
        """Return a fitted model's log loss or RMSE on the test rows."""
        if self.kind == "Regressor":
            return root_mean_squared_error(self.y_test, model.predict(self.X_test))
        return log_loss(self.y_test, model.predict_proba(self.X_test))

    def coverage(self, model: Any, nominal: float) -> float:
        """Return the fraction of the test rows that lie in a fitted model's prediction intervals."""
        lower, upper = np.asarray(model.predict_interval(self.X_test, coverage=nominal)).T
        return np.mean((lower <= self.y_test) & (self.y_test <= upper))

    def categorical_columns(self) -> list[str]:
        return list(self.X_train.select_dtypes("category"))


def files_of(name: str) -> list[str]:
    """Return a table's files in the data folder. Each has a header, and the target last."""
    if name in BUNDLED:
        return []
    return file_names(name) if name in IN_TWO_FILES else [f"suite/{name}.csv.gz"]


def load_task(name: str, folder: Path | None, max_rows: int = MAX_ROWS) -> Task:
    """Draw at most `max_rows` of a table, and hold some out. Text becomes `category`, which the baselines need."""
    table = _read_table(name, folder)
    rows = np.random.default_rng(0).permutation(len(table))[:max_rows]
    X = table.iloc[rows, :-1].reset_index(drop=True)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    target = table.iloc[:, -1]

    if name in REGRESSION:
        y = target.to_numpy(float)[rows]
        return Task("Regressor", *train_test_split(X, y, test_size=TEST_FRACTION, random_state=0))
    y = pd.factorize(target, sort=True)[0][rows]
    return Task("Classifier", *train_test_split(X, y, test_size=TEST_FRACTION, random_state=0, stratify=y))


def _read_table(name: str, folder: Path | None) -> pd.DataFrame:
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    assert folder is not None
    return pd.concat([pd.read_csv(folder / file) for file in files_of(name)])
