"""Reading a config and its overrides. LightningCLI parses all but the `model` section."""

import copy
import itertools
import json
import warnings
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, get_loader
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from torch_boost.cli.flags import one_line
from torch_boost.cli.run_model import flatten, instantiate, override, resolve
from torch_boost.estimators.base import check_arguments
from torch_boost.io import ReadOptions
from torch_boost.io.names import suggestion
from torch_boost.kernels.backends import BACKENDS
from torch_boost.learners.checks import check_choice, whole_number
from torch_boost.lightning import EnsembleModule, TableData
from torch_boost.lightning.data import as_data_argument
from torch_boost.lightning.fitting import check_ranks

TRAINER_DEFAULTS = {"devices": 1, "max_epochs": -1, "logger": False, "enable_model_summary": False}
SECTIONS = ("data", "model", "trainer", "sweep")
N_CURVE_POINTS = 20
MOST_ROUNDS_UNCHECKED = 100


class Experiment(LightningCLI):
    """The checked config, the module and the data. The trainer is made later: making it asks for the devices."""

    model: EnsembleModule
    datamodule: TableData

    def __init__(self, given: dict[str, Any], path: Path, overrides: list[str]) -> None:
        """`given` is what the file at `path` holds."""
        self._given = given
        self._path = path
        self._overrides = overrides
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
            raise ValueError(f"{path}: {one_line(error)}") from error

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--log_train_error", type=bool, default=False)
        parser.add_argument("--scorers", type=list[str] | str | None, default=None)
        parser.add_argument("--checkpoint_seconds", type=float, default=2.0)
        parser.add_lightning_class_args(TableData, "data")
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        given = copy.deepcopy(self._given)
        (changes, others) = take_overrides(self._overrides, "model")
        if "sweep" in given:
            raise ValueError(f"{self._path} lists values to try. Run it with 'torch-boost sweep'.")
        model = given.pop("model", None)
        for keys, value in sorted(changes, key=lambda change: bool(change[0])):  # a new model, then its arguments
            model = override(model, keys, value)
        if not isinstance(model, dict | str):
            raise ValueError(f"{self._path} needs a section model, with a class_path such as AdaBoostClassifier.")
        self.model_section = resolve(model)
        try:
            self.config = parser.parse_args(["--config", yaml.safe_dump(given, sort_keys=False), *others])
        except ArgumentError:
            keys = [key for name, section in given.items() for key in flatten(section, str(name))]
            keys += [word[2:].partition("=")[0].removesuffix("+") for word in others if word.startswith("--")]
            known = [key for key in vars(parser.get_defaults().as_flat()) if key != "data.read_options"]
            known += [f"data.read_options.{name}" for name in ("class_path", "init_args", *asdict(ReadOptions()))]
            _name_unknown_key(keys, [*known, *flatten(self.model_section)])
            raise

    def instantiate_classes(self) -> None:
        arguments = self.model_section["init_args"]
        seed = self.config.seed_everything
        if "random_state" in arguments and arguments["random_state"] is None and seed is not False:
            arguments["random_state"] = seed
        estimator = instantiate(self.model_section)
        self.model = EnsembleModule(
            estimator, log_train_error=self.config.log_train_error, scorers=self.config.scorers, keep_best_round=True
        )
        check_arguments(estimator)
        self._check_trainer()
        self.config_init = self.parser.instantiate_classes(copy.deepcopy(self.config))
        self.datamodule = self.config_init.data
        self.datamodule.wording = _as_key

    def _check_trainer(self) -> None:
        """Refuse what is wrong on any machine, so that a dry run finds it too."""
        given = self.config.trainer
        estimator = self.model.estimator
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


def read_config(path: Path) -> dict[str, Any]:
    """Return a config's sections."""
    try:
        given = _loaded(text := path.read_text(encoding="utf-8"), path)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Name a YAML file, or save this one as UTF-8.") from None
    if not isinstance(given, dict):
        raise ValueError(f"{path} must be a YAML mapping with the sections data and model.")
    for name in map(str, given):
        if name.partition(".")[0] not in SECTIONS and (hint := suggestion(name, SECTIONS)):
            raise ValueError(f"{path}: The section {name} is unknown.{hint}")
    _warn_of_repeated_keys(yaml.compose(text, yaml.SafeLoader), path)
    return {name: section for name, section in given.items() if section is not None}  # a heading alone


def _warn_of_repeated_keys(node: yaml.Node, path: Path) -> None:
    """YAML's loader drops the earlier value without a word."""
    if isinstance(node, yaml.MappingNode):
        for name, count in Counter(key.value for key, _ in node.value if key.value != "<<").items():
            if count > 1:
                warnings.warn(f"{path} has the key {name} {count} times in one place. The last counts.", stacklevel=1)
    if isinstance(node, yaml.CollectionNode):
        for child in node.value:
            _warn_of_repeated_keys(child[1] if isinstance(child, tuple) else child, path)


def take_overrides(overrides: list[str], section: str) -> tuple[list[tuple[list[str], Any]], list[str]]:
    """Return the keys and the value of each override of one `section`, and the words that are left."""
    changes = []
    others = []
    words = iter(overrides)
    for word in words:
        name, has_value, text = word.partition("=")
        if name.split(".")[0] != f"--{section}":
            others.append(word)
            continue
        values = [text] if has_value else [*itertools.islice(words, 1)]
        if not values:
            raise ValueError(f"{name} needs a value.")
        changes.append((name.split(".")[1:], _loaded(values[0], name)))
    return changes, others


def _name_unknown_key(keys: list[str], known: list[str]) -> None:
    """Refuse the first of `keys` that is not `known`, nor a section of those, nor inside one's value."""
    for key in keys:
        if not any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in known):
            cut_short = [other for other in known if other.startswith(key)]
            misplaced = [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
            hint = suggestion(key, cut_short or misplaced, cutoff=0) or suggestion(key, known)
            raise ValueError(f"The key {key} is unknown.{hint or ' torch-boost run --dry-run prints all the keys.'}")


def _loaded(text: str, source: object) -> Any:
    try:
        return get_loader("yaml")(text)
    except yaml.YAMLError as error:
        raise ValueError(f"{source}: {one_line(error)}") from error


def _as_key(name: str, value: Any) -> str:
    if name == "regression":
        return as_data_argument(name, value)
    key = f"data.{as_data_argument(name)}"
    return key if value is None else f"{key}: {json.dumps(value, ensure_ascii=False)}"
