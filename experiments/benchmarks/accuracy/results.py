"""What was measured, as ratios and as Markdown."""

from typing import NamedTuple

import pandas as pd
from scipy.stats import gmean

from experiments import markdown
from experiments.benchmarks.accuracy.models import MODELS

REFERENCE = MODELS["catboost"].title
NOMINAL_COVERAGE = 0.9


class Result(NamedTuple):
    """One model on one table."""

    table: str
    model: str
    loss: float
    seconds: float
    coverage: float | None = None


class Results:
    """Every model on every table. Ratios are to CatBoost or, if that did not run, to the last of the models."""

    def __init__(self, results: list[Result]) -> None:
        self.frame = pd.DataFrame(results)
        self.tables = self.frame["table"].unique().tolist()
        self.models = self.frame["model"].unique().tolist()
        self.reference = REFERENCE if REFERENCE in self.models else self.models[-1]

    def values(self, quantity: str) -> pd.DataFrame:
        """Return "loss", "seconds" or "coverage" [tables, models]."""
        return self.frame.pivot(index="table", columns="model", values=quantity).loc[self.tables, self.models]

    def ratios(self, quantity: str) -> pd.DataFrame:
        values = self.values(quantity)
        return values.div(values[self.reference], axis="index")

    def mean_ratios(self, quantity: str) -> pd.Series:
        """Return each model's geometric mean over the tables."""
        return self.ratios(quantity).apply(gmean)

    def by_table(self) -> str:
        losses = self.values("loss")
        seconds = self.values("seconds")
        rows = []
        for name in self.tables:
            pairs = zip(losses.loc[name], seconds.loc[name], strict=True)
            rows.append((name, *(f"{_significant(loss)} ({time:.2f} s)" for loss, time in pairs)))
        return markdown.table(("Table", *self.models), rows)

    def summary(self) -> str:
        mean_loss = self.mean_ratios("loss")
        mean_time = self.mean_ratios("seconds")
        rows = []
        for model, ratios in self.ratios("loss").items():
            wins = f"{(ratios < 1).sum()} of {len(ratios)}"
            worst = f"{ratios.max():.3f} ({ratios.idxmax()})"
            if model != self.reference:
                rows.append((model, f"{mean_loss[model]:.3f}", f"{mean_time[model]:.3f}", wins, worst))
        over = f"over {self.reference}'s"
        return markdown.table(("Model", f"Loss {over}", f"Time {over}", "Wins", "Worst loss ratio"), rows)

    def coverage(self) -> str | None:
        """Return the table of the intervals' coverage, if any was measured."""
        measured = self.values("coverage").dropna(how="all").dropna(axis="columns", how="all")
        if measured.empty:
            return None
        rows = [(name, *map(markdown.percent, by_model)) for name, by_model in measured.iterrows()]
        return markdown.table((f"Test rows in the {NOMINAL_COVERAGE:.0%} interval, %", *measured), rows)


def _significant(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 1000 else f"{loss:#.4g}"
