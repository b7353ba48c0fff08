"""Opening a model file, whichever library wrote it."""

from pathlib import Path
from typing import Any

from torch_boost.data.conventions import LIGHTGBM, XGBOOST
from torch_boost.estimators.storage import load
from torch_boost.importers.lightgbm import from_lightgbm
from torch_boost.importers.source import HEAD_BYTES, library_of
from torch_boost.importers.xgboost import from_xgboost
from torch_boost.kernels.backends import Device


def load_any(path: Path, device: Device) -> Any:
    """Return the estimator in a file of ours, of XGBoost or of LightGBM."""
    library = None
    if path.is_file():
        with path.open("rb") as file:
            library = library_of(file.read(HEAD_BYTES))

    if library == XGBOOST:
        return from_xgboost(path, device=device)
    if library == LIGHTGBM:
        return from_lightgbm(path, device=device)
    return load(path, device)
