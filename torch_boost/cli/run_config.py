"""Reading a config and its overrides.

LightningCLI parses all but the `model` section, whose `class_path` and `init_args` nest members of any class.
"""

import copy
import difflib
import itertools
import json
import pkgutil
import re
from collections.abc import Iterable
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, get_loader
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import torch_boost as tb
from torch_boost.estimators.base import check_arguments
from torch_boost.io.names import listing
from torch_boost.kernels.backends import BACKENDS
from torch_boost.learners.checks import check_choice, whole_number
from torch_boost.lightning import EnsembleModule, TableData
from torch_boost.lightning.data import as_data_argument
from torch_boost.lightning.fitting import check_ranks

TRAINER_DEFAULTS = {"devices": 1, "max_epochs": -1, "logger": False, "enable_model_summary": False}
N_CURVE_POINTS, MOST_ROUNDS_UNCHECKED = 20, 100
NAMED_LISTS = ("estimators", "steps")  # of (name, estimator), which YAML says best as a mapping
SPEC_KEYS = ("class_path", "init_args")
ESTIMATOR_KEY = re.compile(rf"(^model|\.(final_)?estimator|\.({'|'.join(NAMED_LISTS)})\.([^.]+|\d+\.1))$")


class Experiment(LightningCLI):
    """The checked config, the module and the data. The trainer is made later: making it asks for the devices."""

    model: EnsembleModule
    datamodule: TableData

    def __init__(self, path: Path, overrides: list[str]) -> None:
        self._path, self._overrides = path, overrides
        try:
            super().__init__(
                EnsembleModule,
                TableData,
                save_config_callback=None,
                seed_everything_default=0,
                parser_kwargs={"exit_on_error": False, "add_help": False, "allow_abbrev": False, "print_config": None},
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except (ArgumentError, yaml.YAMLError) as error:
            raise ValueError(f"{path}: {' '.join(str(error).split())}") from error

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--log_train_error", type=bool, default=False)
        parser.add_argument("--checkpoint_seconds", type=float, default=2.0)
        parser.add_lightning_class_args(TableData, "data")
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        load = get_loader("yaml")
        given = load(self._path.read_text(encoding="utf-8"))
        if not isinstance(given, dict):
            raise ValueError(f"{self._path} must be a YAML mapping with the sections data and model.")
        given = {name: section for name, section in given.items() if section is not None}  # a heading alone
        model, changes, others, words = given.pop("model", None), [], [], iter(self._overrides)
        for word in words:
            name, has_value, text = word.partition("=")
            if name.split(".")[0] != "--model":
                others.append(word)
                continue
            values = [text] if has_value else [*itertools.islice(words, 1)]
            if not values:
                raise ValueError(f"{name} needs a value.")
            changes.append((name.split(".")[1:], load(values[0])))
        for keys, value in sorted(changes, key=lambda change: bool(change[0])):  # a new model, then its arguments
            model = override(model, keys, value)
        if not isinstance(model, dict | str):
            raise ValueError(f"{self._path} needs a section model, with a class_path such as AdaBoostClassifier.")
        self.model_section = resolve(model)
        self.config = parser.parse_args(["--config", yaml.safe_dump(given, sort_keys=False), *others])

    def instantiate_classes(self) -> None:
        arguments, seed = self.model_section["init_args"], self.config.seed_everything
        if "random_state" in arguments and arguments["random_state"] is None and seed is not False:
            arguments["random_state"] = seed
        estimator = instantiate(self.model_section)
        self.model = EnsembleModule(estimator, log_train_error=self.config.log_train_error)
        check_arguments(estimator)
        self._check_trainer()
        self.config_init = self.parser.instantiate_classes(copy.deepcopy(self.config))
        self.datamodule = self.config_init.data
        self.datamodule.wording = _as_key

    def _check_trainer(self) -> None:
        """Refuse what is wrong on any machine, so that a dry run finds it too."""
        given, estimator = self.config.trainer, self.model.estimator
        check_choice("model.backend", estimator.backend, BACKENDS)
        if isinstance(given.accelerator, str):
            known = ("auto", "gpu", *sorted(AcceleratorRegistry.available_accelerators()))
            check_choice("trainer.accelerator", given.accelerator, known)
        if given.precision not in (None, 32, "32", "32-true"):
            raise ValueError("An exact ensemble chooses its own precision. Leave out trainer.precision.")
        if given.enable_checkpointing is False or given.barebones or given.fast_dev_run:
            raise ValueError(
                "A run always keeps a checkpoint. Leave out enable_checkpointing, barebones and fast_dev_run."
            )
        if any(word in str(given.strategy) for word in ("spawn", "fork", "notebook")):
            raise ValueError(
                f"trainer.strategy {given.strategy} is for notebooks and scripts. Leave it out, or use ddp."
            )
        if isinstance(given.val_check_interval, int | float) and given.val_check_interval <= 0:
            raise ValueError(f"trainer.val_check_interval must be above 0, not {given.val_check_interval}.")
        devices = len(given.devices) if isinstance(given.devices, list) else given.devices
        if str(devices).isdecimal():
            check_ranks(estimator, whole_number("trainer.devices", int(devices)) * given.num_nodes)

    def dump(self) -> str:
        """Return the whole config, defaults included, as YAML that runs as it is."""
        found = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        trainer = found.pop("trainer")
        config = {**found, "model": self.model_section, "trainer": trainer}
        return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)

    def validation_interval(self) -> int:
        """Return the steps between validations for a config that does not say: enough for a curve, and cheap."""
        if hasattr(self.model.estimator, "oob_score"):  # a step is a whole chunk of members
            return 1
        return min(MOST_ROUNDS_UNCHECKED, -(-self.model.most_steps // N_CURVE_POINTS))


def _as_key(name: str, value: Any) -> str:
    if name == "regression":
        return as_data_argument(name, value)
    key = f"data.{as_data_argument(name)}"
    return key if value is None else f"{key}: {json.dumps(value, ensure_ascii=False)}"


def is_spec(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in SPEC_KEYS)


def override(node: Any, keys: list[str], value: Any, where: str = "model") -> Any:
    """Return `node` with `value` at `keys`. "init_args" may be left out, and a list's item has a name or a number."""
    if not keys:
        return _spelled_out(value, where, is_spec(node))
    node, (key, *rest) = _spelled_out(node, where), keys
    if isinstance(node, list):
        names = [item[0] if isinstance(item, list) and len(item) == 2 else None for item in node]
        if key in names:
            key, rest = str(names.index(key)), ["1", *rest]
        if not key.isdecimal() or int(key) >= len(node):
            raise ValueError(f"{where} is a list of {len(node)}, and has no item {key!r}.")
        at = int(key)
        return [*node[:at], override(node[at], rest, value, f"{where}.{key}"), *node[at + 1 :]]
    if node is not None and not isinstance(node, dict):
        raise ValueError(f"{where} is {node!r}, which has no key {key!r}.")
    node = node or {}
    if is_spec(node) and key not in SPEC_KEYS:
        key, rest = "init_args", keys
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
    found, given = _class(node.get("class_path"), where), node.get("init_args") or {}
    if isinstance(given, list):
        return {**node, "init_args": resolve(given, where)}
    if not isinstance(given, dict):
        raise ValueError(f"{where}.init_args must map arguments to values, not be {given!r}.")
    parameters = signature(found).parameters
    if all(parameter.kind is not Parameter.VAR_KEYWORD for parameter in parameters.values()):
        _check_keys(given, parameters, where, f"{found.__name__} takes")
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
    found, given = _class(node["class_path"], where), node["init_args"]
    positional = instantiate(given, f"{where}.init_args") if isinstance(given, list) else []
    named = (
        {}
        if isinstance(given, list)
        else {name: instantiate(value, f"{where}.{name}") for name, value in given.items()}
    )
    try:
        return found(*positional, **named)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error


def flatten(node: Any, where: str = "model") -> dict[str, Any]:
    """Return every plain value of a resolved section, by the key that overrides it."""
    if not isinstance(node, dict | list):
        return {where: node.removeprefix("torch_boost.") if where.endswith(".class_path") else node}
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
        hint = _suggestion(path.rpartition(".")[2], tb.__all__) or f" Another library's needs its full path: {error}."
        raise ValueError(f"{where}.class_path: there is no class {path!r}.{hint}") from error
    if not isinstance(found, type):
        raise ValueError(f"{where}.class_path: {path!r} is not a class.")
    return found


def _check_keys(given: Iterable[Any], known: Iterable[str], where: str, takes: str) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            hint = _suggestion(str(key), known) or f" {takes} {listing(known, 30)}."
            raise ValueError(f"The key {where}.{key} is unknown.{hint}")


def _suggestion(word: str, known: list[str]) -> str:
    return "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(word, known, n=1, cutoff=0.7))
