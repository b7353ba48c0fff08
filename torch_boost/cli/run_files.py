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
    first = folder / CONFIG
    last = folder / CURVES
    has_results = first.exists() and last.exists() and has_model(folder)
    return has_results and first.stat().st_mtime <= last.stat().st_mtime and first.read_text("utf-8") == config


def check_folder(folder: Path, kind: str, resume: bool, *, holds_one: bool, is_empty: bool) -> None:
    """Refuse a folder that holds anything but, if that is to be resumed, one of this `kind`: a run or a sweep."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file. Name a new or empty folder.")
    if holds_one and not resume:
        raise ValueError(
            f"--out {folder} holds an earlier {kind}. Name another folder, or pass --resume to carry it on."
        )
    if not holds_one and not is_empty:
        raise ValueError(f"--out {folder} is not empty, and holds no {kind}. Name a new or empty folder.")
