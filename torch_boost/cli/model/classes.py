"""Which classes a description may name, and where.

Constructing a class runs its code with the config's arguments, and many a class writes files or starts programs. So
each key takes only the kinds of class that make sense there.

A config cannot pass a function. If `init_args` is a list, it gives positional arguments, as `nn.Sequential` needs.
"""

import pkgutil
import re
import sys
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

from torch import nn

import torch_boost as tb
from torch_boost.estimators.base import Estimator
from torch_boost.io.names import suggestion


class Kind(NamedTuple):
    """A kind of class, which is recognised without constructing anything."""

    name: str  # as an error words it
    includes: Callable[[Any], bool]


def _is_estimator(cls: Any) -> bool:
    if not callable(getattr(cls, "fit", None)):
        return False
    return hasattr(cls, "get_params") or "y" in signature(cls.fit).parameters  # Lightning's Trainer has a `fit` too


OUR_ESTIMATOR = Kind("one of torch_boost's estimators", lambda cls: issubclass(cls, Estimator))
ESTIMATOR = Kind("an estimator with fit(X, y)", lambda cls: issubclass(cls, tb.Trained) or _is_estimator(cls))
MODULE = Kind("a torch module", lambda cls: issubclass(cls, nn.Module))
SPLITTER = Kind("a scikit-learn splitter", lambda cls: hasattr(cls, "split") and hasattr(cls, "get_n_splits"))
KERNEL = Kind("a Gaussian process kernel", lambda cls: hasattr(cls, "diag") and hasattr(cls, "is_stationary"))

KINDS_OF_OUR_ARGUMENTS = {
    "estimator": (ESTIMATOR,),
    "estimators": (ESTIMATOR,),
    "final_estimator": (ESTIMATOR,),
    "module": (MODULE,),
    "loss": (MODULE,),
    "cv": (SPLITTER,),
}


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("torch_boost.")


def kinds_of_argument(owner: type, name: str) -> tuple[Kind, ...]:
    """Return the kinds of object that may stand anywhere inside the argument `name` of the class `owner`."""
    if is_ours(owner):
        return KINDS_OF_OUR_ARGUMENTS.get(name, ())
    if ESTIMATOR.includes(owner):  # a third party's, whose arguments may have any names
        return (ESTIMATOR, MODULE, SPLITTER, KERNEL)
    return tuple(kind for kind in (MODULE, SPLITTER, KERNEL) if kind.includes(owner))  # such as Sequential's layers


def find_class(path: Any, kinds: tuple[Kind, ...], where: str) -> type:
    """Return the class at `path`, provided that it is of one of the `kinds`. Nothing that `path` names is called."""
    if not isinstance(path, str):
        raise ValueError(f"{where} needs a class_path, such as AdaBoostClassifier or sklearn.svm.SVC.")
    if not kinds or _is_never_imported(path):
        raise _refusal(path, kinds, where)

    cls = import_class(path, where)
    if not any(kind.includes(cls) for kind in kinds):
        raise _refusal(path, kinds, where)
    return cls


def import_class(path: str, where: str) -> type:
    """Return the class at `path`, of whatever kind. A name without a module is one of ours."""
    try:
        cls = pkgutil.resolve_name(path if "." in path else f"torch_boost.{path}")
    except (AttributeError, ImportError, ValueError) as error:
        hint = suggestion(path.rpartition(".")[2], tb.__all__) or f" Another library's needs its full path: {error}."
        raise ValueError(f"{where}.class_path: there is no class {path!r}.{hint}") from error
    if not isinstance(cls, type):
        raise ValueError(f"{where}.class_path: {path!r} is not a class.")
    return cls


def _is_never_imported(path: str) -> bool:
    """The standard library and packages' scripts hold no class of use here, and some of them act when imported."""
    package, *inner = re.split("[.:]", path)
    return bool(inner) and (package in sys.stdlib_module_names or "__main__" in inner)


def _refusal(path: str, kinds: tuple[Kind, ...], where: str) -> ValueError:
    if not kinds:
        return ValueError(f"{where} takes plain values, not the class {path!r}.")

    message = f"{where} must be {' or '.join(kind.name for kind in kinds)}, not {path!r}."
    if OUR_ESTIMATOR in kinds:
        message += " Other libraries' estimators can be its members."
    elif MODULE not in kinds and ESTIMATOR in kinds and path.startswith("torch.nn."):
        message += " Wrap a torch module in NetClassifier or NetRegressor."
    return ValueError(message)
