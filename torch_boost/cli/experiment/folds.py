"""The scores of a run's folds, and their means.

A standard error is the folds' standard deviation over the square root of their number. Folds share training rows, so it
is only a guide. A metric that any fold leaves undefined is left out. In metrics.csv, the saved model's row has the
means and standard errors, and earlier rows have the mean curves, at the sizes at which every fold was scored.
"""

from typing import NamedTuple

import pandas as pd

FOLD_METRICS = "^(plain_)?cv_"
STANDARD_ERROR = "_se"  # after a metric's name


class FoldResult(NamedTuple):
    n_rows: int  # that were scored
    checksum: int  # of their targets and weights
    size: int  # of the fold's saved model
    history: pd.DataFrame  # the metrics, by the model's size


def fold_table(folds: list[FoldResult]) -> pd.DataFrame:
    """Return a row for each fold, with the scores of its saved model."""
    rows = []
    for number, fold in enumerate(folds, 1):
        scores = _curves(fold).loc[fold.size].to_dict()
        rows.append(
            {"fold": number, "n_rows": fold.n_rows, "n_estimators": fold.size, **scores, "checksum": fold.checksum}
        )
    return pd.DataFrame(rows)


def mean_scores(folds: list[FoldResult]) -> dict[str, float]:
    """Return each metric's mean and its standard error. One that any fold leaves undefined is left out."""
    scores = {}
    for name, by_fold in fold_table(folds).filter(regex=FOLD_METRICS).dropna(axis="columns").items():
        scores[name] = by_fold.mean()
        scores[name + STANDARD_ERROR] = by_fold.sem()
    return scores


def with_mean_curves(history: pd.DataFrame, size: int, folds: list[FoldResult]) -> pd.DataFrame:
    """Return a run's `history` with the `mean_scores` at its saved `size`, and the folds' mean curves before that.

    The curves have the sizes at which every fold was scored.
    """
    scores = mean_scores(folds)
    total = sum(_curves(fold) for fold in folds)
    curves = pd.DataFrame(total).filter(items=scores).dropna(how="all") / len(folds)
    means = pd.concat([curves[curves.index < size], pd.DataFrame(scores, index=[size])])[list(scores)]
    table = history.set_index("n_estimators").join(means, how="outer", sort=True)
    return table.rename_axis("n_estimators").reset_index()


def _curves(fold: FoldResult) -> pd.DataFrame:
    return fold.history.set_index("n_estimators").filter(regex=FOLD_METRICS)
