"""What a checkpoint holds of an estimator. Every later release must read each version written here."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from torch_boost.compat.runs import is_default_as_before
from torch_boost.estimators.base import Estimator, is_fitted
from torch_boost.estimators.storage import argument_state, copy_without_row_data, estimator_from_state, estimator_state
from torch_boost.lightning.progress import Progress, progress_from_state
from torch_boost.models import file

FORMAT = "torch_boost.lightning"
VERSION = 2  # whose runs hold rows out by `held_out_rows`, so that version 1's readers must not resume them
# These say how a model is reached, or how far it goes, so a resumed run may change them.
FREE_TO_CHANGE = ("backend", "device", "distributed", "memory_budget", "n_jobs", "verbose", "warm_start")


def is_storable(estimator: Estimator) -> bool:
    """Say, before training, whether the model will be tensors and plain values. Users' nets and members are code."""
    try:
        argument_state(estimator)
    except TypeError:
        return False
    return True


def settings(estimator: Estimator) -> dict[str, Any]:
    """Return the arguments, members' too, as plain values for loggers. A class stands for what is not plain."""
    plain = {"class": type(estimator).__name__}
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "cv" and isinstance(value, list | tuple):  # which lists every row
            name += "__folds"
            value = len(value)

        # A key "estimator" would also be handed to the module's constructor, on loading.
        if hasattr(value, "get_params") or name.endswith("estimator"):
            plain[f"{name}__class"] = type(value).__name__
        else:
            plain[name] = _plain(value)
    return plain


def pack(estimator: Estimator, progress: Mapping[str, Any]) -> dict[str, Any]:
    """Return an estimator, fitted or not, together with the module's own `progress`."""
    state = {"format": FORMAT, "format_version": VERSION, "model_version": file.VERSION, **deepcopy(progress)}
    state["settings"] = settings(estimator)
    if not is_storable(estimator):
        state["object"] = copy_without_row_data(estimator)  # torch.load asks for weights_only=False
        return state

    stored = estimator_state(estimator) if is_fitted(estimator) else argument_state(estimator)
    stored = apply_to_collection(stored, np.generic, lambda number: number.item())
    state["estimator"] = apply_to_collection(stored, Tensor, lambda tensor: tensor.detach().cpu().clone())
    return state


def unpack(state: Any, device: torch.device) -> Any:
    """Return the estimator that `pack` stored, or None if it had no model yet."""
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise ValueError("This is not a checkpoint of an EnsembleModule.")
    file.check_version(state["format_version"], "The checkpoint has the format_version", VERSION)
    file.check_version(state["model_version"], "The checkpoint has the model_version", file.VERSION)

    if "object" in state:
        return state["object"] if is_fitted(state["object"]) else None
    try:
        stored = file.current(state["estimator"], state["model_version"])
        return estimator_from_state(stored, device) if "fitted" in stored else None
    except file.DAMAGE as error:
        raise ValueError(f"The checkpoint is damaged: {error!r}.") from error


def read_progress(path: Path, weights_only: bool) -> Progress:
    """Return what a checkpoint file records of its run."""
    contents = torch.load(path, map_location="cpu", weights_only=weights_only, mmap=True)
    return progress_from_state(contents["state_dict"]["_extra_state"])


def check_same_settings(state: dict[str, Any], loaded: Estimator | None, estimator: Estimator) -> None:
    """Refuse to give the model in a checkpoint's `state` to an estimator that would have fitted another.

    An argument may be as it was given, or as it has been `loaded`: a set comes back as a list, for example.
    """
    saved = state["settings"]
    as_loaded = saved if loaded is None else saved | settings(loaded)
    for name, value in settings(estimator).items():
        may_change = name == "n_estimators" or name.rpartition("__")[2] in FREE_TO_CHANGE
        if may_change or name not in saved or is_default_as_before(name, saved[name], value, state["model_version"]):
            continue
        if value not in (saved[name], as_loaded[name]):
            raise ValueError(
                f"The checkpoint was trained with {name}={saved[name]!r}, but the estimator has {value!r}. "
                "Set it as it was, or start a new run."
            )


def restore_model(estimator: Estimator, loaded: Estimator | None) -> None:
    """Give `estimator` the model of `loaded`, or none, in place. It keeps its own arguments."""
    arguments = estimator.get_params(deep=False)
    attributes = {} if loaded is None else dict(vars(loaded))
    estimator.__dict__.clear()
    estimator.__dict__.update(attributes | arguments)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return [_plain(pair) for pair in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and np.isnan(value):
        return "nan"  # which equals itself
    if value is None or type(value) in (bool, int, float, str):
        return value
    return type(value).__name__
