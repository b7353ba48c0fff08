"""The files in the folder of a run."""

from pathlib import Path

CONFIG, CHECKPOINT, METRICS, CURVES = "config.yaml", "last.ckpt", "metrics.csv", "curves.png"
MODEL, PICKLED_MODEL = "model.safetensors", "model.pkl"


def has_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in (MODEL, PICKLED_MODEL))


def is_finished(folder: Path, config: str) -> bool:
    """Say whether `folder` holds the results of `config`. A run writes its config first, and its curves last."""
    first, last = folder / CONFIG, folder / CURVES
    has_results = first.exists() and last.exists() and has_model(folder)
    return has_results and first.stat().st_mtime <= last.stat().st_mtime and first.read_text("utf-8") == config
