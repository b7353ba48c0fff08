"""A config's `model` section, whose `class_path` and `init_args` nest members of any class."""

import pkgutil
import re
from collections.abc import Iterable
from inspect import Parameter, signature
from typing import Any

import torch_boost as tb
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.estimators.peer_names import advice
from torch_boost.io.names import listing, suggestion

NAMED_LISTS = ("estimators", "steps")  # of (name, estimator), which YAML says best as a mapping
SPEC_KEYS = ("class_path", "init_args")
ESTIMATOR_KEY = re.compile(rf"(^model|\.(final_)?estimator|\.({'|'.join(NAMED_LISTS)})\.([^.]+|\d+\.1))$")


def is_spec(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in SPEC_KEYS)


def override(node: Any, keys: list[str], value: Any, where: str = "model") -> Any:
    """Return `node` with `value` at `keys`. "init_args" may be left out, and a list's item has a name or a number."""
    if not keys:
        return _spelled_out(value, where, is_spec(node))
    node = _spelled_out(node, where)
    (key, *rest) = keys
    if isinstance(node, list):
        names = [item[0] if isinstance(item, list) and len(item) == 2 else None for item in node]
        if key in names:
            key = str(names.index(key))
            rest = ["1", *rest]
        if not key.isdecimal() or int(key) >= len(node):
            raise ValueError(f"{where} is a list of {len(node)}, and has no item {key!r}.")
        at = int(key)
        return [*node[:at], override(node[at], rest, value, f"{where}.{key}"), *node[at + 1 :]]
    if node is not None and not isinstance(node, dict):
        raise ValueError(f"{where} is {node!r}, which has no key {key!r}.")
    node = node or {}
    if is_spec(node) and key not in SPEC_KEYS:
        key = "init_args"
        rest = keys
    elif key not in node and key.lstrip("-").isdecimal():  # a label in class_weight
        return {**node, int(key): value}
    return {**node, key: override(node.get(key), rest, value, where if key == "init_args" else f"{where}.{key}")}


def resolve(node: Any, where: str = "model") -> Any:
    """Check the classes and their keys, and return `node` with our own estimators' defaults written out."""
    node = _spelled_out(node, where)
    if isinstance(node, list):
        return [resolve(item, f"{where}.{position}") for position, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if not is_spec(node):
        if ESTIMATOR_KEY.search(where):
            raise ValueError(f"{where} has {listing([*node])}, but no class_path, such as DecisionTreeClassifier.")
        return {key: resolve(item, f"{where}.{key}") for key, item in node.items()}
    _check_keys(node, SPEC_KEYS, where, "It takes")
    found = _class(node.get("class_path"), where)
    given = node.get("init_args") or {}
    if isinstance(given, list):
        return {**node, "init_args": resolve(given, where)}
    if not isinstance(given, dict):
        raise ValueError(f"{where}.init_args must map arguments to values, not be {given!r}.")
    parameters = signature(found).parameters
    if all(parameter.kind is not Parameter.VAR_KEYWORD for parameter in parameters.values()):
        _check_keys(given, parameters, where, f"{found.__name__} takes", found)
    if found.__module__.startswith("torch_boost."):
        given = {name: each.default for name, each in parameters.items() if each.default is not each.empty} | given
    return {**node, "init_args": {name: resolve(value, f"{where}.{name}") for name, value in given.items()}}


def instantiate(node: Any, where: str = "model") -> Any:
    """Return the objects that a resolved section describes."""
    if isinstance(node, list):
        items = [instantiate(item, f"{where}.{position}") for position, item in enumerate(node)]
        return [tuple(item) if isinstance(item, list) else item for item in items] if _is_named(where) else items
    if not isinstance(node, dict):
        return node
    if not is_spec(node):
        entries = {key: instantiate(item, f"{where}.{key}") for key, item in node.items()}
        return list(entries.items()) if _is_named(where) else entries
    found = _class(node["class_path"], where)
    given = node["init_args"]
    if isinstance(given, list):
        positional = instantiate(given, f"{where}.init_args")
        named = {}
    else:
        positional = []
        named = {name: instantiate(value, f"{where}.{name}") for name, value in given.items()}
    try:
        return found(*positional, **named)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error


def flatten(node: Any, where: str = "model") -> dict[str, Any]:
    """Return every plain value of a resolved section, by the key that overrides it."""
    if not isinstance(node, dict | list):
        return {where: str(node).removeprefix("torch_boost.") if where.endswith(".class_path") else node}
    found: dict[str, Any] = {}
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        found |= flatten(item, where if key == "init_args" else f"{where}.{key}")
    return found


def _spelled_out(node: Any, where: str, is_object: bool = False) -> Any:
    """A class's name alone stands for that class with its defaults."""
    is_name = isinstance(node, str) and node not in ("drop", "passthrough")
    return {"class_path": node} if is_name and (is_object or ESTIMATOR_KEY.search(where)) else node


def _is_named(where: str) -> bool:
    return where.rpartition(".")[2] in NAMED_LISTS


def _class(path: Any, where: str) -> Any:
    if not isinstance(path, str):
        raise ValueError(f"{where} needs a class_path, such as AdaBoostClassifier or sklearn.svm.SVC.")
    try:
        found = pkgutil.resolve_name(path if "." in path else f"torch_boost.{path}")
    except (AttributeError, ImportError, ValueError) as error:
        hint = suggestion(path.rpartition(".")[2], tb.__all__) or f" Another library's needs its full path: {error}."
        raise ValueError(f"{where}.class_path: there is no class {path!r}.{hint}") from error
    if not isinstance(found, type):
        raise ValueError(f"{where}.class_path: {path!r} is not a class.")
    return found


def _check_keys(given: Iterable[Any], known: Iterable[str], where: str, takes: str, owner: type = object) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            hint = advice(owner, key) if issubclass(owner, BoostedEstimator) else ""
            hint = hint or suggestion(str(key), known) or f" {takes} {listing(known, 30)}."
            raise ValueError(f"The key {where}.{key} is unknown.{hint}")
