"""From a description to an estimator, in two passes: check all of it, and only then construct it."""

from collections.abc import Collection
from inspect import Parameter, signature
from typing import Any

from torch_boost.cli.model.classes import OUR_ESTIMATOR, Kind, find_class, import_class, is_ours, kinds_of_argument
from torch_boost.cli.model.description import (
    DESCRIPTION_KEYS,
    NAMED_LISTS,
    Description,
    expand_class_name,
    holds_estimator,
    is_description,
)
from torch_boost.estimators.base import check_arguments
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.estimators.foreign_names import advice
from torch_boost.io.names import listing, suggestion
from torch_boost.kernels.backends import BACKENDS
from torch_boost.learners.checks import check_choice


def build_estimator(description: Description | str) -> Any:
    """Return the estimator that `description` names, or raise for any mistake that can be found without data.

    >>> build_estimator({"class_path": "AdaBoostClassifier", "init_args": {"estimator": "DecisionTreeClassifier"}})
    AdaBoostClassifier(estimator=DecisionTreeClassifier())
    """
    estimator = _construct(resolve(description), "model")
    check_arguments(estimator)
    check_choice("model.backend", estimator.backend, BACKENDS)
    return estimator


def resolve(description: Description | str) -> Description:
    """Check every class and key without constructing anything, and write out the defaults of our own classes."""
    return _resolve(description, (OUR_ESTIMATOR,), "model")


def _resolve(node: Any, kinds: tuple[Kind, ...], where: str) -> Any:
    """Resolve the value of the key `where`, whose objects must be of one of the `kinds`."""
    node = expand_class_name(node, where)
    if is_description(node):
        return _resolve_object(node, kinds, where)
    if isinstance(node, list):
        return [_resolve(item, kinds, f"{where}.{index}") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if holds_estimator(where):
        raise ValueError(f"{where} has {listing([*node])}, but no class_path, such as DecisionTreeClassifier.")
    return {key: _resolve(item, kinds, f"{where}.{key}") for key, item in node.items()}


def _resolve_object(description: Description, kinds: tuple[Kind, ...], where: str) -> Description:
    for key in description:
        if key not in DESCRIPTION_KEYS:
            raise ValueError(f"The key {where}.{key} is unknown.{_hint(key, DESCRIPTION_KEYS, 'It')}")

    cls = find_class(description.get("class_path"), kinds, where)
    arguments = description.get("init_args") or {}
    if isinstance(arguments, list):
        return {**description, "init_args": _resolve_positional(cls, arguments, where)}
    if isinstance(arguments, dict):
        return {**description, "init_args": _resolve_keywords(cls, arguments, where)}
    raise ValueError(f"{where}.init_args must map arguments to values, not be {arguments!r}.")


def _resolve_positional(cls: type, arguments: list[Any], where: str) -> list[Any]:
    names = dict(enumerate(signature(cls).parameters))
    return [
        _resolve(value, kinds_of_argument(cls, names.get(index, "")), f"{where}.{index}")
        for index, value in enumerate(arguments)
    ]


def _resolve_keywords(cls: type, arguments: dict[str, Any], where: str) -> dict[str, Any]:
    _check_argument_names(cls, arguments, where)
    if is_ours(cls):
        parameters = signature(cls).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters if _has_default(parameter)}
        arguments = defaults | arguments
    return {name: _resolve(value, kinds_of_argument(cls, name), f"{where}.{name}") for name, value in arguments.items()}


def _has_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty


def _check_argument_names(cls: type, names: Collection[str], where: str) -> None:
    parameters = signature(cls).parameters
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in names:
        if name not in parameters:
            our_name = advice(cls, name) if issubclass(cls, BoostedEstimator) else ""
            raise ValueError(f"The key {where}.{name} is unknown.{our_name or _hint(name, parameters, cls.__name__)}")


def _hint(key: object, known: Collection[str], owner: str) -> str:
    return suggestion(str(key), known) or f" {owner} takes {listing([*known], 30)}."


def _construct(node: Any, where: str) -> Any:
    """Return the objects that `node` describes. It must come from `resolve`, which has checked their classes."""
    if is_description(node):
        return _construct_object(node, where)

    is_named_list = where.rpartition(".")[2] in NAMED_LISTS
    if isinstance(node, list):
        items = [_construct(item, f"{where}.{index}") for index, item in enumerate(node)]
        if is_named_list:
            return [tuple(item) if isinstance(item, list) else item for item in items]
        return items
    if isinstance(node, dict):
        entries = {key: _construct(item, f"{where}.{key}") for key, item in node.items()}
        return list(entries.items()) if is_named_list else entries
    return node


def _construct_object(description: Description, where: str) -> Any:
    cls = import_class(description["class_path"], where)
    arguments = description["init_args"]
    if isinstance(arguments, list):
        positional = _construct(arguments, f"{where}.init_args")
        keywords = {}
    else:
        positional = []
        keywords = {name: _construct(value, f"{where}.{name}") for name, value in arguments.items()}

    try:
        return cls(*positional, **keywords)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error
