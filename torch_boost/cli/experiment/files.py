"""The files in the folder of a run."""

from pathlib import Path

CONFIG = "config.yaml"
CHECKPOINT = "last.ckpt"
METRICS = "metrics.csv"
CURVES = "curves.png"
MODEL = "model.safetensors"
PICKLED_MODEL = "model.pkl"


def has_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in (MODEL, PICKLED_MODEL))


def is_finished(folder: Path, config: str) -> bool:
    """Say whether `folder` holds the results of `config`. A run writes its config first, and its curves last."""
    config_path = folder / CONFIG
    curves_path = folder / CURVES
    if not (config_path.exists() and curves_path.exists() and has_model(folder)):
        return False
    is_up_to_date = config_path.stat().st_mtime <= curves_path.stat().st_mtime
    return is_up_to_date and config_path.read_text("utf-8") == config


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
