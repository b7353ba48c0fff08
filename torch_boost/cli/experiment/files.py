"""The files in the folder of a run."""

from pathlib import Path

from torch_boost.io.atomic import SCRATCH_PREFIX

CONFIG = "config.yaml"
CHECKPOINT = "last.ckpt"
METRICS = "metrics.csv"
FOLDS = "folds.csv"
CURVES = "curves.png"
MODEL = "model.safetensors"
PICKLED_MODEL = "model.pkl"
UNFINISHED = "unfinished"  # an empty file, for as long as the others may describe a model that is not yet saved

# The first line of the config of a run that was resumed in a later release than it began in.
EARLIER_ROWS_NOTE = (
    "# This run keeps the rows that an earlier release held out. A new run of this config holds out others.\n"
)


def has_config(folder: Path) -> bool:
    """Say whether a run has begun in `folder`. An empty config is one whose first write failed."""
    path = folder / CONFIG
    return path.is_file() and path.stat().st_size > 0


def has_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in (MODEL, PICKLED_MODEL))


def has_results(folder: Path) -> bool:
    """Say whether the run in `folder` has ended, so that its config and metrics are those of its model."""
    return has_config(folder) and has_model(folder) and not (folder / UNFINISHED).exists()


def is_finished(folder: Path, config: str) -> bool:
    """Say whether `folder` holds the results of `config`."""
    if not (has_results(folder) and (folder / CURVES).exists()):
        return False
    return (folder / CONFIG).read_text("utf-8").removeprefix(EARLIER_ROWS_NOTE) == config


def is_scratch(path: Path) -> bool:
    """Say whether `path` is what a write leaves behind if it is killed."""
    return path.name.startswith(SCRATCH_PREFIX)


def is_free(folder: Path) -> bool:
    """Say whether `folder` holds nothing but the remains of a run that did not get to write its config."""
    if (folder / UNFINISHED).is_file() and not has_model(folder):  # beside which a logger may have begun its files
        return True
    contents = [path for path in folder.glob("*") if not is_scratch(path)]
    return contents in ([], [folder / CONFIG])


def check_folder(folder: Path, kind: str, resume: bool, *, holds_one: bool, is_empty: bool) -> None:
    """Accept only an empty folder or, with `resume`, one that holds this `kind` of work: "run" or "sweep"."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file. Name a new or empty folder.")
    if holds_one and not resume:
        raise ValueError(
            f"--out {folder} holds an earlier {kind}. Name another folder, or pass --resume to continue it."
        )
    if not holds_one and not is_empty:
        raise ValueError(f"--out {folder} is not empty, and holds no {kind}. Name a new or empty folder.")
