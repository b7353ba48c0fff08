"""Reading finished runs back from their folders."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml

from torch_boost.analysis.measures import LOSS_MEASURES
from torch_boost.cli.experiment.files import CONFIG, EARLIER_ROWS_NOTE, FOLDS, METRICS, MODEL, has_results
from torch_boost.cli.flags import one_line
from torch_boost.cli.model.description import flatten
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import fitted
from torch_boost.estimators.storage import load
from torch_boost.io.names import listing


class Run(NamedTuple):
    settings: dict[str, Any]  # by the key that overrides each
    metrics: pd.DataFrame  # by the model's size
    has_earlier_rows: bool  # whether its validation rows were held out as in format 1 or 2
    folds: tuple[int, ...]  # a checksum of each fold's rows, if it was cross-validated

    def final_metrics(self) -> pd.Series:
        """Return the saved model's metrics. Rounds that early stopping dropped have no training loss."""
        if "train_loss" in self.metrics:
            saved_rounds = self.metrics.dropna(subset="train_loss")
            if len(saved_rounds):
                return saved_rounds.iloc[-1]
        return self.metrics.iloc[-1]

    def monitored_metrics(self) -> list[str]:
        """Return the metrics that the config singles out, the likeliest to be meant first."""
        of_callbacks = [value for key, value in self.settings.items() if key.endswith(".monitor")]
        scorers = [self.settings.get(key) for key in ("scorers", "scorers.0", "model.scoring")]
        loss = LOSS_MEASURES.get(self.settings.get("model.loss", ""))
        return of_callbacks + [f"val_{name}" for name in (*scorers, loss) if name is not None]

    def class_weight(self) -> dict[str, Any]:
        """Return the settings that weigh the classes in this run's metrics."""
        if not self.metrics.columns.str.startswith("plain_").any():
            return {}
        return {key: value for key, value in self.settings.items() if key.startswith("model.class_weight")}

    def without_class_weights(self) -> "Run":
        """Return the run with each metric replaced by its form without class weights."""
        plain = self.metrics.filter(regex="^plain_")
        replacements = {name.removeprefix("plain_"): column for name, column in plain.items()}
        return self._replace(metrics=self.metrics.assign(**replacements))


def read_finished_runs(folder: Path) -> dict[Path, Run]:
    """Return the run in `folder`, or those in its subfolders, leaving out any whose model was not saved."""
    if not folder.is_dir():
        raise ValueError(f"There is no folder '{folder}'.")
    paths = [folder] if (folder / CONFIG).exists() else sorted(path.parent for path in folder.glob(f"*/{CONFIG}"))
    if not paths:
        raise ValueError(f"'{folder}' holds no run. Name a folder that 'torch-boost run' or 'sweep' has written.")

    ended = {path: _read_run(path) for path in paths if has_results(path)}
    runs = {path: run for path, run in ended.items() if _describes_saved_model(run, path)}
    unfinished = [path for path in paths if path not in runs]
    if unfinished:
        warn(f"Leaving out {listing(unfinished)}, which did not finish.")
    return runs


def _read_run(folder: Path) -> Run:
    try:
        text = (folder / CONFIG).read_text("utf-8")
        settings: dict[str, Any] = {}
        for name, section in yaml.safe_load(text).items():
            settings |= flatten(section, name)

        metrics = pd.read_csv(folder / METRICS)
        if metrics["n_estimators"].empty:
            raise ValueError(f"{METRICS} has no rows")

        is_earlier = text.startswith(EARLIER_ROWS_NOTE) or "data.validation_shuffle" not in settings
        holds_out_rows = isinstance(settings.get("data.validation"), float)
        folds = tuple(pd.read_csv(folder / FOLDS)["checksum"]) if (folder / FOLDS).exists() else ()
        return Run(settings, metrics.astype(float), is_earlier and holds_out_rows, folds)
    except (AttributeError, KeyError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"The run in '{folder}' is damaged: {one_line(error)}.") from error


def _describes_saved_model(run: Run, folder: Path) -> bool:
    """Catch a lengthened run that was cut short in an earlier release, which did not mark it as unfinished."""
    final = run.final_metrics()
    if not (folder / MODEL).exists():  # a pickle is not opened, but a run scores its training rows as it ends
        return pd.notna(final.get("train_error"))
    return fitted(load(folder / MODEL)).module.n_stages in (None, final["n_estimators"])
