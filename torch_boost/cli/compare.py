"""Show runs side by side: the settings that differ and the validation scores, best first."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml

from torch_boost.analysis.measures import LOSS_MEASURES, higher_is_better
from torch_boost.cli.flags import one_line
from torch_boost.cli.predict import escape_formula
from torch_boost.cli.run_files import CONFIG, METRICS, has_model
from torch_boost.cli.run_model import flatten
from torch_boost.io.atomic import replacing
from torch_boost.io.names import listing

TABLE = "comparison.csv"
MOST_CURVES = 10  # that have a colour and a name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="the folder of a run, or of a sweep")
    add("--by", metavar="METRIC", help="such as val_auc (default: what the runs watched, or else val_error)")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"a CSV file; the plot goes beside it (default: {TABLE} in the sweep's folder, or else in this one)",
    )


def run(args: argparse.Namespace) -> None:
    compare(args.folders, args.by, args.out)


class Run(NamedTuple):
    settings: dict[str, Any]  # by the key that overrides each
    metrics: pd.DataFrame  # by the model's size

    def final(self) -> pd.Series:
        """Return the saved model's metrics. Rounds that early stopping dropped have no training loss."""
        kept = self.metrics.dropna(subset="train_loss") if "train_loss" in self.metrics else self.metrics
        return (kept if len(kept) else self.metrics).iloc[-1]

    def watched(self) -> list[str]:
        """Return the metrics that the config singles out, the likeliest to be meant first."""
        named = [f"val_{self.settings.get(key)}" for key in ("scorers", "scorers.0", "model.scoring")]
        named += [f"val_{LOSS_MEASURES.get(self.settings.get('model.loss', ''))}"]
        return [value for key, value in self.settings.items() if key.endswith(".monitor")] + named


def compare(folders: list[Path], by: str | None = None, out: Path | None = None) -> None:
    """Print the table, and write it and the plot."""
    sweep = folders[0] if len(folders) == 1 and not (folders[0] / CONFIG).exists() else None
    out = out or (sweep or Path()) / TABLE
    if out.suffix.lower() != ".csv" or out.name == METRICS:
        raise ValueError(f"--out must name a new CSV file, such as {TABLE}, not '{out}'.")
    runs = {path.name if sweep else str(path): _read(path) for folder in folders for path in _finished_runs(folder)}
    if not runs:
        raise ValueError(f"There is no finished run in {listing(folders)}.")
    scores = pd.DataFrame({name: own.final() for name, own in runs.items()}).T
    by = _ranking_metric(by, scores, list(runs.values()))
    shown = dict.fromkeys([by, *(name for name in scores if name.startswith("val_"))])
    scores = scores.sort_values([*shown], ascending=[not higher_is_better(name.partition("_")[2]) for name in shown])
    settings = _differences({name: runs[name].settings for name in scores.index})
    table = settings.join(scores["n_estimators"].astype(int)).join(scores[[*shown]]).rename_axis("run").reset_index()

    with replacing(out) as scratch:
        written = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
        written.rename(columns=escape_formula).to_csv(scratch, index=False, lineterminator="\r\n")
    with replacing(out.with_suffix(".png")) as scratch:
        _curves({name: runs[name] for name in scores.index}, settings, by).savefig(scratch, dpi=120)
    print(table.to_string(index=False, na_rep="", float_format=lambda score: f"{score:#.5g}".rstrip(".")))
    print(f"Saved {out} and {out.with_suffix('.png')}", file=sys.stderr)


def _finished_runs(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"There is no folder '{folder}'.")
    runs = [folder] if (folder / CONFIG).exists() else sorted(path.parent for path in folder.glob(f"*/{CONFIG}"))
    if not runs:
        raise ValueError(f"'{folder}' holds no run. Name a folder that 'torch-boost run' or 'sweep' has written.")
    if unfinished := [path for path in runs if not has_model(path)]:
        warnings.warn(f"Leaving out {listing(unfinished)}, which did not finish.", stacklevel=1)
    return [path for path in runs if path not in unfinished]


def _read(folder: Path) -> Run:
    try:
        config = yaml.safe_load((folder / CONFIG).read_text("utf-8"))
        metrics = pd.read_csv(folder / METRICS)
        settings = {key: value for name, section in config.items() for key, value in flatten(section, name).items()}
        if not len(metrics["n_estimators"]):
            raise ValueError(f"{METRICS} has no rows")
        return Run(settings, metrics.astype(float))
    except (AttributeError, KeyError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"The run in '{folder}' is damaged: {one_line(error)}.") from error


def _ranking_metric(by: str | None, scores: pd.DataFrame, runs: list[Run]) -> str:
    known = [name for name in scores if name.startswith(("val_", "test_", "train_"))]
    if by is None:
        watched = [name for name in runs[0].watched() if all(name in own.watched() for own in runs)]
        by = next((name for name in (*watched, "val_error") if name in known), "train_error")
        if by == "train_error":
            warnings.warn(
                "No run has validation rows, so they are ranked by the training error, which rewards overfitting. "
                "Set data.validation, such as to 0.2.",
                stacklevel=1,
            )
    if by not in known:
        raise ValueError(f"--by {by} is not among these runs' metrics: {listing(known, 30)}.")
    return by


def _differences(settings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Return, as text, the settings that differ among the runs that have them, or that only some runs set."""
    texts = [{key: "null" if value is None else str(value) for key, value in own.items()} for own in settings.values()]
    table = pd.DataFrame(texts, index=list(settings))
    # Beside another class of model, each of a class's own arguments would count as a difference.
    is_only_of_its_class = table.columns.str.startswith("model.") & (table.nunique() == 1)
    has_classes = any(table[key].nunique(dropna=False) > 1 for key in table if key.endswith(".class_path"))
    differs = (table.fillna("null").nunique() > 1) & ~(is_only_of_its_class & has_classes)
    return table.loc[:, differs | (table.columns.str.endswith(".class_path") & table.isna().any())]


def _curves(runs: dict[str, Run], settings: pd.DataFrame, metric: str) -> Any:
    """Draw `metric` by the model's size, with a dot on each saved model. `runs` has the best first."""
    from matplotlib.figure import Figure

    from torch_boost.plot.canvas import legend, short

    figure = Figure(figsize=(8, 4.5 + 0.2 * min(len(runs), MOST_CURVES)), layout="constrained")
    axes = figure.add_subplot()
    lines = []
    labels = []
    for place, (name, own) in enumerate(runs.items()):
        if metric not in own.metrics:
            continue
        curve = own.metrics.dropna(subset=metric)
        final = own.final()
        named = place < MOST_CURVES
        style: dict[str, Any] = {"color": f"C{place}" if named else "lightgrey", "zorder": 3 + len(runs) - place}
        (line,) = axes.plot(curve["n_estimators"], curve[metric], linewidth=1.2 if place else 2.2, **style)
        axes.plot(final["n_estimators"], final[metric], "o", markersize=5, **style)
        if named:
            values = (f"{key.split('.')[-1]} {value}" for key, value in settings.loc[name].dropna().items())
            lines.append(line)
            labels.append(short(", ".join([name, *values]), 100))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.set_xlabel("rounds or members; a dot marks the saved model")
    axes.set_ylabel(metric, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    legend(axes, lines, labels, loc="upper left", bbox_to_anchor=(0, -0.13))
    return figure
