"""From a config and its overrides to a checked experiment. LightningCLI parses all but the `model` section."""

import copy
import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from torch_boost.cli.experiment.config import Override, overridden_keys, refuse_unknown_keys, take_overrides
from torch_boost.cli.experiment.lightning_classes import check_lightning_classes, drop_object_defaults
from torch_boost.cli.experiment.parser_errors import explain
from torch_boost.cli.model.build import build_estimator, resolve
from torch_boost.cli.model.description import Description, flatten, override
from torch_boost.estimators.bagged import BaggedEstimator
from torch_boost.estimators.boosting import BoostedEstimator
from torch_boost.io import ReadOptions
from torch_boost.learners.checks import check_choice, whole_number
from torch_boost.lightning import EnsembleModule, TableData
from torch_boost.lightning.data import as_data_argument
from torch_boost.lightning.data_checks import check_time_order
from torch_boost.lightning.ranks import check_ranks

TRAINER_DEFAULTS = {"devices": 1, "max_epochs": -1, "logger": False, "enable_model_summary": False}
N_CURVE_POINTS = 20
MAX_VALIDATION_INTERVAL = 100
STOPPING_FRACTION = 0.1  # of a fit's rows, under cross-validation


class Experiment(LightningCLI):
    """The checked config, the module and the data. The trainer is made later: making it asks for the devices.

    LightningCLI's constructor calls `add_core_arguments_to_parser`, `parse_arguments` and `instantiate_classes`.
    """

    model: EnsembleModule
    datamodule: TableData
    model_description: Description

    def __init__(self, sections: dict[str, Any], path: Path, overrides: list[str]) -> None:
        """`sections` is what the file at `path` holds, and `overrides` are words of the command line."""
        self._sections = sections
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
            raise ValueError(f"{path}: {explain(error)}") from error

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--log_train_error", type=bool, default=False)
        parser.add_argument("--scorers", type=list[str] | str | None, default=None)
        parser.add_argument("--checkpoint_seconds", type=float, default=2.0)
        parser.add_lightning_class_args(TableData, "data")
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Apply the overrides, and check every key and class. Nothing that the config names is constructed yet."""
        sections = copy.deepcopy(self._sections)
        if "sweep" in sections:
            raise ValueError(f"{self._path} lists values to try. Run it with 'torch-boost sweep'.")

        model_overrides, other_words = take_overrides(self._overrides, "model")
        self.model_description = self._describe_model(sections.pop("model", None), model_overrides)

        try:
            self.config = parser.parse_args(["--config", yaml.safe_dump(sections, sort_keys=False), *other_words])
        except ArgumentError:
            refuse_unknown_keys(_keys_set_by(sections, other_words), self._known_keys(parser))  # a clearer message
            raise
        check_lightning_classes(self.config)
        drop_object_defaults(self.config.trainer)

    def instantiate_classes(self) -> None:
        self._seed_model()
        estimator = build_estimator(self.model_description)
        self.model = EnsembleModule(
            estimator, log_train_error=self.config.log_train_error, scorers=self.config.scorers, keep_best_round=True
        )
        _check_trainer(self.config.trainer, estimator)

        data = self.config.data
        if data.cv is not None and data.validation is None and _needs_validation_rows(estimator, self.config.trainer):
            data.validation = STOPPING_FRACTION  # stopping on the fold's own rows would make their scores too good

        try:
            self.config_init = self.parser.instantiate_classes(copy.deepcopy(self.config))
        except ValueError as error:
            raise ValueError(f"{self._path}: {explain(error)}") from error
        self.datamodule = self.config_init.data
        self.datamodule.wording = as_key
        check_time_order(self.datamodule, estimator)

    def dump(self) -> str:
        """Return the whole config, defaults included, as YAML that runs as it is."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        trainer = config.pop("trainer")  # the longest section goes last
        config |= {"model": self.model_description, "trainer": trainer}
        return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)

    def for_fold(self, fold: int) -> "Experiment":
        """Return the experiment of one fold. It has a model, callbacks and loggers of its own, and shares the table."""
        experiment = Experiment(self._sections, self._path, [*self._overrides, f"--data.fold={fold}"])
        experiment.datamodule = self.datamodule.for_fold(fold)
        return experiment

    def validation_interval(self) -> int:
        """Return the steps between validations for a config that does not say: enough for a curve, and cheap."""
        if isinstance(self.model.estimator, BaggedEstimator):  # whose step is a whole chunk of members
            return 1
        return min(MAX_VALIDATION_INTERVAL, math.ceil(self.model.most_steps / N_CURVE_POINTS))

    def _describe_model(self, model: Any, overrides: list[Override]) -> Description:
        # An override of the whole model goes first, so that it does not discard those of its arguments.
        for keys, value in sorted(overrides, key=lambda change: bool(change.keys)):
            model = override(model, keys, value)
        if not isinstance(model, dict | str):
            raise ValueError(f"{self._path} needs a section model, with a class_path such as AdaBoostClassifier.")
        return resolve(model)

    def _known_keys(self, parser: LightningArgumentParser) -> list[str]:
        keys = [key for key in vars(parser.get_defaults().as_flat()) if key != "data.read_options"]
        read_options = ["class_path", "init_args", *(field.name for field in fields(ReadOptions))]
        keys += [f"data.read_options.{name}" for name in read_options]
        return [*keys, *flatten(self.model_description)]

    def _seed_model(self) -> None:
        """Make `seed_everything` the model's `random_state`, unless it has one."""
        arguments = self.model_description["init_args"]
        seed = self.config.seed_everything
        if "random_state" in arguments and arguments["random_state"] is None and seed is not False:
            arguments["random_state"] = seed


def _keys_set_by(sections: dict[str, Any], words: list[str]) -> list[str]:
    in_file = [key for name, section in sections.items() for key in flatten(section, str(name))]
    in_words = [key.removesuffix("+") for key in overridden_keys(words)]  # `--key+` appends to a list
    return in_file + in_words


def _needs_validation_rows(estimator: Any, trainer: Namespace) -> bool:
    """Say whether the model's early stopping, or a callback, watches the data's validation rows."""
    if (
        isinstance(estimator, BoostedEstimator)
        and estimator.early_stopping_rounds
        and not estimator.validation_fraction
    ):
        return True
    callbacks = trainer.callbacks if isinstance(trainer.callbacks, list) else [trainer.callbacks]
    monitors = [callback.get("init_args.monitor") for callback in callbacks if callback is not None]
    return any(str(monitor).startswith(("val_", "plain_val_")) for monitor in monitors)


def _check_trainer(trainer: Namespace, estimator: Any) -> None:
    """Refuse the settings that are wrong on any machine, so that a dry run finds them too."""
    if isinstance(trainer.accelerator, str):
        accelerators = ("auto", "gpu", *sorted(AcceleratorRegistry.available_accelerators()))
        check_choice("trainer.accelerator", trainer.accelerator, accelerators)
    if trainer.precision not in (None, 32, "32", "32-true"):
        raise ValueError("An exact ensemble chooses its own precision. Leave out trainer.precision.")
    if trainer.enable_checkpointing is False or trainer.barebones or trainer.fast_dev_run:
        raise ValueError("A run always keeps a checkpoint. Leave out enable_checkpointing, barebones and fast_dev_run.")
    if any(word in str(trainer.strategy) for word in ("spawn", "fork", "notebook")):
        raise ValueError(f"trainer.strategy {trainer.strategy} is for notebooks and scripts. Leave it out, or use ddp.")
    if isinstance(trainer.val_check_interval, int | float) and trainer.val_check_interval <= 0:
        raise ValueError(f"trainer.val_check_interval must be above 0, not {trainer.val_check_interval}.")

    n_devices = len(trainer.devices) if isinstance(trainer.devices, list) else trainer.devices
    if str(n_devices).isdecimal():  # not "auto" or -1
        check_ranks(estimator, whole_number("trainer.devices", int(n_devices)) * trainer.num_nodes)


def as_key(name: str, value: Any) -> str:
    """Write an option as it stands in a config."""
    if name == "regression":
        return as_data_argument(name, value)
    if name == "categorical_features":
        return "data.categorical"
    key = f"data.{as_data_argument(name)}"
    return key if value is None else f"{key}: {json.dumps(value, ensure_ascii=False)}"
