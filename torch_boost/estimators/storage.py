"""Estimators as plain values and tensors, and back. Only our own classes are ever built from a file."""

from collections.abc import Mapping, Set
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator

from torch_boost.io.atomic import FilePath
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.models.base import require, trusted
from torch_boost.models.file import DAMAGE, current, read_state

NOT_STORED = "<not stored:"


class Storable:
    """A class that a model file may name. Users' subclasses are stored as the class of ours that they extend."""

    by_name: ClassVar[dict[str, type]] = {}
    stored_as: ClassVar[str]
    _training_only: ClassVar[tuple[str, ...]] = ()  # arguments that may hold code, of which only a note is then stored

    def __init_subclass__(cls, stored: bool = True, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("torch_boost.") and cls.__name__.endswith(("Classifier", "Regressor")) and stored:
            cls.stored_as = cls.__name__
            Storable.by_name[cls.__name__] = cls


def check_stored(name: str, value: Any) -> None:
    """Raise if an argument is only the note that a file keeps in place of code."""
    if isinstance(value, str) and value.startswith(NOT_STORED):
        raise ValueError(
            f"A model file holds no code, so it lacks this model's {name}. To fit, set_params({name}=...)."
        )


def load(path: FilePath, device: Device = "cpu") -> Any:
    """Return the estimator that `save` wrote, with its module on `device`. Loading runs no code from the file."""
    target = resolve_device(device, torch.device("cpu"))
    state = read_state(path)
    try:
        return estimator_from_state(state, target)
    except DAMAGE as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"'{path}' is damaged: {fault}.") from error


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
    """Return a fitted estimator's class, arguments and results."""
    estimator._check_members_match()
    estimator._model.check_savable()  # before the arguments, since it can name the member that is in the way
    return {**argument_state(estimator), "fitted": estimator._saved_state()}


def estimator_from_state(state: dict[str, Any], device: torch.device) -> Any:
    """Check and rebuild what `estimator_state` returned."""
    require("fitted" in state, "it holds no fitted model")
    return _argument_from_state(state, device)


def argument_state(value: Any) -> Any:
    if isinstance(value, Storable):
        names = Storable.by_name[value.stored_as]._get_param_names()  # type: ignore[attr-defined]
        return {"class": value.stored_as, "arguments": {name: _own_argument(value, name) for name in names}}
    if isinstance(value, FrozenEstimator):
        return {"frozen": _fitted_member(value.estimator)}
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


def _own_argument(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if name in owner._training_only and not (value is None or isinstance(value, str | Real)):
        return f"{NOT_STORED} {type(value).__name__}>"
    if name == "monotonic_cst" and isinstance(value, pd.Series):  # whose index names the columns
        return argument_state(value.to_dict())
    if name == "estimators" and owner._is_prefit():
        return [[member, given if isinstance(given, str) else _fitted_member(given)] for member, given in value]
    return argument_state(value)


def _fitted_member(member: Any) -> Any:
    return estimator_state(member) if isinstance(member, Storable) else argument_state(member)


def _argument_from_state(state: Any, device: torch.device) -> Any:
    if isinstance(state, list):
        return [_argument_from_state(item, device) for item in state]
    if not isinstance(state, dict):
        return state
    if "pairs" in state:
        return dict(state["pairs"])
    if "frozen" in state:
        return FrozenEstimator(estimator_from_state(state["frozen"], device))
    require(state["class"] in Storable.by_name, f"it holds a {state['class']!r}, which this release does not have")
    arguments = {name: _argument_from_state(value, device) for name, value in state["arguments"].items()}
    estimator = Storable.by_name[state["class"]](**arguments)
    if "fitted" in state:
        if "estimators" in arguments:
            estimator.estimators = estimator._pairs()  # JSON has no tuples
        fitted = dict(state["fitted"])
        if "template" in fitted:  # the member as it was before `set_params`
            fitted["template"] = _argument_from_state(fitted["template"], device)
            require(isinstance(fitted["template"], Storable), "its members' template is not an estimator")
        estimator._restore(fitted)
        estimator._check_members_match()
        estimator._model.to(device)
    return estimator
