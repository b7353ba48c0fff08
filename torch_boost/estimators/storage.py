"""Estimators as plain values and tensors, and back. Only our own classes are ever built from a file."""

from collections.abc import Mapping, Set
from copy import deepcopy
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator

from torch_boost.io.atomic import FilePath
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.models.base import without_row_data
from torch_boost.models.checks import require, trusted
from torch_boost.models.families import is_torch_family
from torch_boost.models.file import DAMAGE, current, read_state
from torch_boost.models.unused import drop_unused_categories

NOT_STORED = "<not stored:"

Class = TypeVar("Class", bound=type)
_PUBLIC_CLASSES: dict[str, Any] = {}


def storable(cls: Class) -> Class:
    """Let model files name this public class. A user's subclass is stored as the class of ours that it extends."""
    cls.stored_as = cls.__name__  # type: ignore[attr-defined]
    _PUBLIC_CLASSES[cls.__name__] = cls
    return cls


def is_storable(value: Any) -> bool:
    """Say whether `value` is an instance of one of our public estimators."""
    return isinstance(value, tuple(_PUBLIC_CLASSES.values()))


def public_class(estimator: Any) -> Any:
    """Return the class of ours that `estimator` is, or that its class extends."""
    return _PUBLIC_CLASSES[estimator.stored_as]


def is_placeholder(value: Any) -> bool:
    """Say whether an argument is only the note that a file keeps in place of code."""
    return isinstance(value, str) and value.startswith(NOT_STORED)


def check_stored(name: str, value: Any) -> None:
    """Raise if a fit needs an argument that the model's file could not keep."""
    if is_placeholder(value):
        raise ValueError(
            f"A model file holds no code, so it lacks this model's {name}. To fit, set_params({name}=...)."
        )


def load(path: FilePath, device: Device = "cpu") -> Any:
    """Return the estimator that `save` wrote, with its module on `device`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path
        A model file of this format or an earlier one.
    device : str or torch.device
        Where the model predicts.
    """
    target = resolve_device(device, torch.device("cpu"))
    state = read_state(path)
    try:
        return estimator_from_state(state, target)
    except DAMAGE as error:
        raise damaged(f"'{path}'", error) from error


def damaged(subject: str, error: Exception) -> ValueError:
    """Return the error for a model whose reading raised one of `DAMAGE`. `subject` begins the sentence."""
    fault = f"it has no {error}" if isinstance(error, KeyError) else error
    return ValueError(f"{subject} is damaged: {fault}.")


def unpickle_estimator(cls: Any, version: int, fitted: dict[str, Any] | None) -> Any:
    """Rebuild a pickled estimator, but for its arguments. Pickles name this function, so its signature is fixed."""
    estimator = cls.__new__(cls)
    fitted = current(fitted, version)
    if fitted is not None:
        flat = fitted["model"].flat
        with trusted():
            estimator._restore(fitted)
        fitted["model"].flat = flat
    return estimator


def estimator_state(estimator: Any) -> dict[str, Any]:
    """Return a fitted estimator's class, arguments and results, but nothing for each training row."""
    estimator._check_members_match()
    estimator._model.check_savable()  # before the arguments, since it can name the member that is in the way
    with without_row_data():
        return {**argument_state(estimator), "fitted": drop_unused_categories(estimator._fitted_state())}


def copy_without_row_data(estimator: Any) -> Any:
    """Return a copy that lacks what `estimator_state` leaves out, for a model that only a pickle can hold."""
    with without_row_data():
        return deepcopy(estimator)


def estimator_from_state(state: dict[str, Any], device: torch.device) -> Any:
    """Check and rebuild what `estimator_state` returned."""
    require("fitted" in state, "it holds no fitted model")
    return _argument_from_state(state, device)


def argument_state(value: Any) -> Any:
    """Return an estimator without its model, or one of its arguments, as plain values."""
    if is_storable(value):
        names = public_class(value)._get_param_names()
        return {"class": value.stored_as, "arguments": {name: _named_argument_state(value, name) for name in names}}
    if isinstance(value, FrozenEstimator):
        return {"frozen": _fitted_member_state(value.estimator)}
    if isinstance(value, Mapping):  # JSON would turn the keys of class_weight into text
        return {"pairs": [argument_state(pair) for pair in value.items()]}
    if isinstance(value, list | tuple | Set | range):
        return [argument_state(item) for item in value]
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if hasattr(value, "tolist"):
        return argument_state(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be stored as tensors. Use pickle for this model.")


def _named_argument_state(estimator: Any, name: str) -> Any:
    value = getattr(estimator, name)
    if name == "loss" and is_torch_family(value):
        return value.__name__
    if name in estimator._training_only and not (value is None or isinstance(value, str | Real)):
        return f"{NOT_STORED} {type(value).__name__}>"
    if name == "monotonic_cst" and isinstance(value, pd.Series):  # whose index names the columns
        return argument_state(value.to_dict())
    if name == "estimators" and estimator._is_prefit():
        return [[member_name, _fitted_member_state(member)] for member_name, member in value]
    return argument_state(value)


def _fitted_member_state(member: Any) -> Any:
    return estimator_state(member) if is_storable(member) else argument_state(member)


def _argument_from_state(state: Any, device: torch.device) -> Any:
    if isinstance(state, list):
        return [_argument_from_state(item, device) for item in state]
    if not isinstance(state, dict):
        return state
    if "pairs" in state:
        return dict(state["pairs"])
    if "frozen" in state:
        return FrozenEstimator(estimator_from_state(state["frozen"], device))

    require(state["class"] in _PUBLIC_CLASSES, f"it holds a {state['class']!r}, which this release does not have")
    arguments = {name: _argument_from_state(value, device) for name, value in state["arguments"].items()}
    estimator = _PUBLIC_CLASSES[state["class"]](**arguments)
    if "fitted" in state:
        _restore_fit(estimator, dict(state["fitted"]), device)
    return estimator


def _restore_fit(estimator: Any, fitted: dict[str, Any], device: torch.device) -> None:
    if hasattr(estimator, "estimators"):
        estimator.estimators = estimator._named_members()  # JSON has no tuples
    if "template" in fitted:  # the member as it was before `set_params`
        fitted["template"] = _argument_from_state(fitted["template"], device)
        require(is_storable(fitted["template"]), "its members' template is not an estimator")
    estimator._restore(fitted)
    estimator._check_members_match()
    estimator._model.to(device)
