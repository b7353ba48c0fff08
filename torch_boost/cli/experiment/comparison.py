"""Finished runs side by side, as a table and a plot.

The default metric is the first that all runs share of: a callback's monitor, the first of `scorers`, the model's
`scoring`, the metric that equals gradient boosting's loss, `val_error`, and with a warning `train_error`. Runs with
folds are ranked by its `cv_` form, ahead of any without. Runs that differ in `class_weight` are shown without it.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from torch_boost.analysis.measures import higher_is_better
from torch_boost.cli.experiment.destinations import PLOT_STAMP, plot_path, table_path
from torch_boost.cli.experiment.files import CONFIG, METRICS
from torch_boost.cli.experiment.folds import STANDARD_ERROR
from torch_boost.cli.experiment.results import Run, read_finished_runs
from torch_boost.cli.flags import check_destination
from torch_boost.cli.spreadsheets import escape_formula
from torch_boost.data.user_warnings import warn
from torch_boost.io.atomic import replacing
from torch_boost.io.names import listing

TABLE = "comparison.csv"
MAX_LABELLED_CURVES = 10  # the others are grey
DATA_KEYS = ("data.train", "data.validation", "data.test")


def compare(folders: list[Path], by: str | None = None, out: Path | None = None) -> None:
    """Print the table of the runs in `folders`, ranked `by` a metric, and write it and the plot."""
    if out is not None and (out.suffix.lower() != ".csv" or out.name == METRICS):
        raise ValueError(f"--out must name a new CSV file, such as {TABLE}, not '{out}'.")

    is_one_sweep = len(folders) == 1 and not (folders[0] / CONFIG).exists()
    runs = {}
    for folder in folders:
        for path, run in read_finished_runs(folder).items():
            runs[path.name if is_one_sweep else str(path)] = run
    if not runs:
        raise ValueError(f"There is no finished run in {listing(folders)}.")

    if out is None:
        out = table_path(folders[0] / TABLE if is_one_sweep else Path(TABLE))
    else:
        check_destination(out, _data_files(runs))

    _warn_of_other_folds(runs)
    runs = _comparable(runs)
    scores = pd.DataFrame({name: run.final_metrics() for name, run in runs.items()}).T
    metric = _ranking_metric(by, scores, list(runs.values()))
    scores = _ranked(scores, metric)
    runs = {name: runs[name] for name in scores.index}
    settings = _differing_settings(runs)
    table = settings.join(scores).rename_axis("run").reset_index()

    plot = plot_path(out)
    with replacing(out) as table_scratch, replacing(plot) as plot_scratch:  # so that a failure replaces neither
        _write_csv(table, table_scratch)
        _plot_runs(runs, settings, metric).savefig(plot_scratch, dpi=120, metadata={"Software": PLOT_STAMP})
    print(table.to_string(index=False, na_rep="", float_format=lambda score: f"{score:#.5g}".rstrip(".")))
    print(f"Saved {out} and {plot}", file=sys.stderr)


def _data_files(runs: dict[str, Run]) -> list[Path]:
    settings = [item for run in runs.values() for item in run.settings.items()]
    return [Path(value) for key, value in settings if key.startswith(DATA_KEYS) and isinstance(value, str)]


def _warn_of_other_folds(runs: dict[str, Run]) -> None:
    with_folds = [name for name, run in runs.items() if run.folds]
    if not with_folds:
        return
    without_folds = [name for name in runs if name not in with_folds]
    if without_folds:
        warn(
            f"There are no cross-validation scores for {listing(without_folds)}, so those rank last by them. Give "
            "every run the same data.cv."
        )
    others = [name for name in with_folds if runs[name].folds != runs[with_folds[0]].folds]
    if others:
        warn(
            f"The folds of {listing(others)} hold other rows than those of {with_folds[0]}. Scores compare "
            "best on the same rows, with the same data.cv and data.seed."
        )


def _comparable(runs: dict[str, Run]) -> dict[str, Run]:
    """Return the runs with metrics that measure the same thing in all of them, as far as that can be had."""
    earlier = [name for name, run in runs.items() if run.has_earlier_rows]
    if 0 < len(earlier) < len(runs):
        warn(
            f"An earlier release held out the validation rows of {listing(earlier)}, so their scores are of other "
            "rows than the rest. Run their configs again, into new folders."
        )

    class_weights = [run.class_weight() for run in runs.values()]
    if all(weights == class_weights[0] for weights in class_weights):
        return runs
    print("The runs differ in class_weight, so these scores leave it out.", file=sys.stderr)
    return {name: run.without_class_weights() for name, run in runs.items()}


def _ranking_metric(by: str | None, scores: pd.DataFrame, runs: list[Run]) -> str:
    available = _metrics(scores, "cv_", "val_", "test_", "train_", "plain_")
    if by is None:
        by = _default_metric(available, runs)
    if by not in available:
        raise ValueError(f"--by {by} is not among these runs' metrics: {listing(available, 30)}.")
    return by


def _metrics(scores: pd.DataFrame, *prefixes: str) -> list[str]:
    return [name for name in scores if name.startswith(prefixes) and not name.endswith(STANDARD_ERROR)]


def _default_metric(available: list[str], runs: list[Run]) -> str:
    shared = [name for name in runs[0].monitored_metrics() if all(name in run.monitored_metrics() for run in runs)]
    losses = {(run.settings.get("model.loss"), run.settings.get("model.tweedie_power")) for run in runs}
    if len(losses) > 1:  # each has a deviance of its own
        shared = [name for name in shared if name != "val_deviance"]
    candidates = [*shared, "val_error"]
    if "cv_error" in available:
        candidates = [name.replace("val_", "cv_", 1) for name in candidates if "val_" in name]
    metric = next((name for name in candidates if name in available), "train_error")
    if metric == "train_error":
        warn(
            "No run has validation rows, so they are ranked by the training error, which rewards overfitting. "
            "Set data.validation, such as to 0.2, or data.cv, such as to 5."
        )
    return metric


def _ranked(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the models' sizes, `metric` and the other held-out metrics, best first. Later metrics break ties."""
    all_have_folds = "cv_error" in scores and scores["cv_error"].notna().all()
    others = _metrics(scores, "cv_") if all_have_folds else _metrics(scores, "cv_", "val_")
    metrics = [metric, *(name for name in others if name != metric)]
    ascending = [not higher_is_better(name.removeprefix("plain_").partition("_")[2]) for name in metrics]
    ranked = scores.sort_values(metrics, ascending=ascending)
    columns = ["n_estimators", metric, metric + STANDARD_ERROR, *metrics[1:]]
    return ranked.filter(items=columns).astype({"n_estimators": int})


def _differing_settings(runs: dict[str, Run]) -> pd.DataFrame:
    """Return, as text, the settings that differ among the runs that have them, or that only some runs set."""
    table = pd.DataFrame([_as_text(run.settings) for run in runs.values()], index=list(runs))
    differs = table.fillna("null").nunique() > 1
    is_class = table.columns.str.endswith(".class_path")

    if any(table[key].nunique(dropna=False) > 1 for key in table.columns[is_class]):
        # Beside another class of model, each of a class's own arguments would count as a difference.
        is_fixed_argument = table.columns.str.startswith("model.") & (table.nunique() == 1)
        differs &= ~is_fixed_argument
    is_class_of_some_runs = is_class & table.isna().any()
    return table.loc[:, differs | is_class_of_some_runs]


def _as_text(settings: dict[str, Any]) -> dict[str, str]:
    return {key: "null" if value is None else str(value) for key, value in settings.items()}


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    escaped = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
    escaped.rename(columns=escape_formula).to_csv(path, index=False, lineterminator="\r\n")


def _plot_runs(runs: dict[str, Run], settings: pd.DataFrame, metric: str) -> Any:
    """Draw `metric` by the model's size, with a dot on each saved model. `runs` has the best first."""
    from matplotlib.figure import Figure  # every command imports this module, and matplotlib is slow to load

    from torch_boost.plot.canvas import legend, short

    figure = Figure(figsize=(8, 4.5 + 0.2 * min(len(runs), MAX_LABELLED_CURVES)), layout="constrained")
    axes = figure.add_subplot()
    lines = []
    labels = []
    for rank, (name, run) in enumerate(runs.items()):
        if metric not in run.metrics:
            continue
        is_labelled = rank < MAX_LABELLED_CURVES
        style: dict[str, Any] = {"color": f"C{rank}" if is_labelled else "lightgrey", "zorder": 3 + len(runs) - rank}

        curve = run.metrics.dropna(subset=metric)
        (line,) = axes.plot(curve["n_estimators"], curve[metric], linewidth=2.2 if rank == 0 else 1.2, **style)
        final = run.final_metrics()
        axes.plot(final["n_estimators"], final[metric], "o", markersize=5, **style)
        if metric + STANDARD_ERROR in final:
            axes.errorbar(final["n_estimators"], final[metric], final[metric + STANDARD_ERROR], capsize=3, **style)

        if is_labelled:
            values = [f"{key.split('.')[-1]} {value}" for key, value in settings.loc[name].dropna().items()]
            lines.append(line)
            labels.append(short(", ".join([name, *values]), 100))

    axes.locator_params("x", integer=True, min_n_ticks=1)
    bars = ", and a bar the standard error" if axes.containers else ""
    axes.set_xlabel(f"rounds or members; a dot marks the saved model{bars}")
    axes.set_ylabel(metric, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    legend(axes, lines, labels, loc="upper left", bbox_to_anchor=(0, -0.13))
    return figure
