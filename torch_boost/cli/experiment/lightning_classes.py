"""Which classes the sections `data` and `trainer` may name.

jsonargparse constructs these sections. It holds a key such as `trainer.logger` to its annotated type, but would call
any class that is given for an argument of type `Any`, and hand any function to one of type `Callable`.
"""

from inspect import signature
from types import NoneType
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment, LayerSync, Precision
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy

from torch_boost.cli.model.classes import Kind, find_class
from torch_boost.cli.model.description import child_key
from torch_boost.io import ReadOptions

PLAIN_TYPES = (NoneType, bool, int, float, str, list, tuple, dict)
PLUGINS = (CheckpointIO, ClusterEnvironment, LayerSync, Precision)
TRAINER_PART = Kind(
    "a Lightning callback, logger, strategy, accelerator, profiler or plugin",
    lambda cls: issubclass(cls, (Callback, Logger, Strategy, Accelerator, Profiler, *PLUGINS)),
)
READ_OPTIONS = Kind("ReadOptions", lambda cls: cls is ReadOptions)


def check_lightning_classes(config: Namespace) -> None:
    """Refuse every class and function that the parsed `config` may not name, before anything is constructed."""
    for key, value in vars(config.data).items():
        kinds = (READ_OPTIONS,) if key == "read_options" else ()
        _check(value, kinds, f"data.{key}")
    _check(config.trainer, (TRAINER_PART,), "trainer")


def drop_object_defaults(node: Any) -> None:
    """Remove, in place, the defaults that parsing filled in but YAML cannot write, such as a `Timer`'s enum."""
    entries = _entries(node)
    if "class_path" in entries and isinstance(entries.get("init_args"), Namespace):
        arguments = entries["init_args"]
        cls = find_class(entries["class_path"], (TRAINER_PART,), "trainer")
        for name, parameter in signature(cls).parameters.items():
            is_default = name in vars(arguments) and arguments[name] is parameter.default
            if is_default and type(parameter.default) not in PLAIN_TYPES:
                arguments.pop(name)
    for value in entries.values():
        drop_object_defaults(value)


def _check(node: Any, kinds: tuple[Kind, ...], where: str) -> None:
    if callable(node):  # jsonargparse has already turned its path into the function or class itself
        raise ValueError(f"{where} names {getattr(node, '__name__', node)!r}, but a config cannot pass functions.")

    entries = _entries(node)
    if "class_path" in entries:
        cls = find_class(entries["class_path"], kinds, where)
        entries["init_args"] = _without_default_functions(cls, _entries(entries.get("init_args")))
    for key, value in entries.items():
        _check(value, kinds, child_key(where, key))


def _entries(node: Any) -> dict[Any, Any]:
    """Return a container's items by key or index, as a new dict. A plain value has none."""
    if isinstance(node, Namespace):
        return dict(vars(node))
    if isinstance(node, dict):
        return dict(node)
    if isinstance(node, list | tuple | set | frozenset):
        return dict(enumerate(node))
    return {}


def _without_default_functions(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Parsing fills in a class's defaults, and a function among those is the class's choice, not the config's."""
    defaults = {name: parameter.default for name, parameter in signature(cls).parameters.items()}
    return {name: value for name, value in arguments.items() if not (callable(value) and value is defaults.get(name))}
