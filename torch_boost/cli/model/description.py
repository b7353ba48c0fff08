"""A model's description as plain data: its keys, and overriding them. Nothing here imports a class that it names."""

import re
from numbers import Real
from typing import Any

Description = dict[str, Any]

DESCRIPTION_KEYS = ("class_path", "init_args")
NAMED_LISTS = ("estimators", "steps")  # of (name, estimator), which YAML says best as a mapping
PLACEHOLDERS = ("drop", "passthrough")  # what scikit-learn accepts instead of an estimator
_ESTIMATOR_KEY = re.compile(
    rf"""(
        ^model
        | \.(final_)?estimator
        | \.({"|".join(NAMED_LISTS)})\.([^.]+ | \d+\.1)  # by name, or the second item of a numbered pair
    )$""",
    re.VERBOSE,
)


def is_description(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    # A mapping of weights or signs may have a label or a column that is called class_path.
    return any(key in value and not isinstance(value[key], Real) for key in DESCRIPTION_KEYS)


def holds_estimator(where: str) -> bool:
    """Say whether the value of a key, such as `model.estimators.boost`, is an estimator."""
    return _ESTIMATOR_KEY.search(where) is not None


def expand_class_name(node: Any, where: str, *, is_object: bool = False) -> Any:
    """Turn a class's name alone into its description, where an estimator or another object is expected."""
    is_name = isinstance(node, str) and node not in PLACEHOLDERS
    if is_name and (is_object or holds_estimator(where)):
        return {"class_path": node}
    return node


def override(node: Any, keys: list[str], value: Any, where: str = "model") -> Any:
    """Return a copy of `node` with `value` at the path `keys`, from which "init_args" may be left out.

    >>> override("AdaBoostClassifier", ["n_estimators"], 5)
    {'class_path': 'AdaBoostClassifier', 'init_args': {'n_estimators': 5}}
    """
    if not keys:
        return expand_class_name(value, where, is_object=is_description(node))

    node = expand_class_name(node, where)
    if isinstance(node, list):
        return _override_item(node, keys, value, where)
    if node is None or isinstance(node, dict):
        return _override_entry(node or {}, keys, value, where)
    raise ValueError(f"{where} is {node!r}, which has no key {keys[0]!r}.")


def _override_item(items: list[Any], keys: list[str], value: Any, where: str) -> list[Any]:
    """An item is chosen by its index or, if it is a pair of a name and an estimator, by that name."""
    key, *rest = keys
    names = [item[0] if isinstance(item, list) and len(item) == 2 else None for item in items]
    if key in names:
        index = names.index(key)
        rest = ["1", *rest]
    elif key.isdecimal() and int(key) < len(items):
        index = int(key)
    else:
        raise ValueError(f"{where} is a list of {len(items)}, and has no item {key!r}.")

    changed = list(items)
    changed[index] = override(items[index], rest, value, f"{where}.{index}")
    return changed


def _override_entry(entries: dict[Any, Any], keys: list[str], value: Any, where: str) -> dict[Any, Any]:
    if is_description(entries) and keys[0] not in DESCRIPTION_KEYS:
        keys = ["init_args", *keys]

    key, *rest = keys
    if key not in entries and key.lstrip("-").isdecimal():  # a label in class_weight
        return {**entries, int(key): value}
    return {**entries, key: override(entries.get(key), rest, value, child_key(where, key))}


def flatten(node: Any, where: str = "model") -> dict[str, Any]:
    """Return every plain value under `node`, by the key that overrides it.

    >>> flatten({"class_path": "torch_boost.AdaBoostClassifier", "init_args": {"n_estimators": 5}})
    {'model.class_path': 'AdaBoostClassifier', 'model.n_estimators': 5}
    """
    if isinstance(node, list):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        values: dict[str, Any] = {}
        for key, child in node.items():
            values |= flatten(child, child_key(where, key))
        return values
    if where.endswith(".class_path"):
        return {where: str(node).removeprefix("torch_boost.")}
    return {where: node}


def child_key(where: str, key: object) -> str:
    """Extend a key in its short form, which leaves "init_args" out."""
    return where if key == "init_args" else f"{where}.{key}"
