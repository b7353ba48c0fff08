"""Checking `fit`'s model flags, and turning them into the description that a config would hold."""

import argparse
from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy import sparse
from sklearn.utils.validation import has_fit_parameter

from torch_boost.cli.flags import as_flag
from torch_boost.cli.model.description import Description
from torch_boost.cli.model.flags import passed_arguments
from torch_boost.cli.model.presets import PRESETS, Arguments, Preset
from torch_boost.estimators.gradient_losses import LOSS_OF_ARGUMENT
from torch_boost.io import TrainingTable
from torch_boost.io.names import listing

NEED_VALIDATION = ("early_stopping_rounds", "scoring")


def check_model_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that the chosen model has no use for, which is known before any file is read."""
    preset = PRESETS[args.model]
    accepted = preset.all_argument_names()
    arguments = passed_arguments(args)
    has_validation = args.validation or args.validation_fraction

    if has_validation and "validation_fraction" not in accepted:
        raise ValueError(f"--validation does not apply to --model {args.model}. Use --test.")
    if args.offset and args.model != "gradient-boosting":
        raise ValueError("--offset applies only to --model gradient-boosting.")
    if args.groups and not has_fit_parameter(preset.classifier, "groups"):
        raise ValueError(f"--groups does not apply to --model {args.model}. To leave the column out, use --ignore.")

    refused = next((name for name in arguments if name not in accepted), None)
    if refused is not None:
        raise _wrong_model(as_flag(refused), args.model, lambda other: refused in other.all_argument_names())
    if args.loss and args.loss not in preset.all_losses():
        raise _wrong_model(f"--loss {args.loss}", args.model, lambda other: args.loss in other.all_losses())
    for name, loss in LOSS_OF_ARGUMENT.items():
        if name in arguments and args.loss != loss:
            raise ValueError(f"{as_flag(name)} applies only to --loss {loss}. Pass that too, or leave it out.")

    for name in NEED_VALIDATION:
        if name in arguments and not has_validation:
            raise ValueError(
                f"{as_flag(name)} requires a validation set. Pass --validation FILE, or a fraction such as 0.2."
            )
    if "validation_shuffle" in arguments and not args.validation_fraction:
        raise ValueError(
            f"{as_flag('validation_shuffle', args.validation_shuffle)} says which rows to hold out, so it requires a "
            "fraction, such as --validation 0.2."
        )


def _wrong_model(flag: str, model: str, takes_flag: Callable[[Preset], bool]) -> ValueError:
    others = " or ".join(name for name, preset in PRESETS.items() if takes_flag(preset))
    return ValueError(f"{flag} does not apply to --model {model}. Leave it out, or pass --model {others}.")


def describe_model(args: argparse.Namespace, table: TrainingTable) -> Description:
    """Describe the chosen estimator for the table's task. A flag that is left out keeps the estimator's default."""
    preset = PRESETS[args.model]
    arguments = passed_arguments(args)
    _check_task(preset, arguments, table.regression)

    if args.monotonic_cst:
        arguments["monotonic_cst"] = _monotonic_constraints(args.monotonic_cst, table)
    if args.interaction_cst:
        arguments["interaction_cst"] = _interaction_constraints(args.interaction_cst, table)
    if table.offset:
        arguments["offset_column"] = _features("offset", [table.offset], table)[0]
    if table.categorical:
        arguments["categorical_features"] = _features("categorical", list(table.categorical), table)
    if isinstance(args.class_weight, dict):
        arguments["class_weight"] = _weights_by_label(args.class_weight, table)
    arguments |= {"random_state": args.seed, "device": args.device, "backend": args.backend}
    return preset.describe(arguments, table.regression)


def _check_task(preset: Preset, arguments: Arguments, regression: bool) -> None:
    """Refuse the flags that apply only to the other task."""
    accepted = preset.argument_names(regression)
    if regression:
        accepted.discard("criterion")  # the flag offers only classification's criteria

    losses = preset.losses(regression)
    for name, value in arguments.items():
        if name not in accepted:
            raise _wrong_task(as_flag(name), regression)
        if name == "loss" and value not in losses:
            raise _wrong_task(as_flag(name, value), regression)


def _wrong_task(flag: str, regression: bool) -> ValueError:
    task = "regression" if regression else "classification"
    other_task = as_flag("regression", not regression)
    return ValueError(f"{flag} does not apply to {task}. Leave it out, or pass {other_task}.")


def _monotonic_constraints(pairs: list[tuple[str, float]], table: TrainingTable) -> dict[Any, float]:
    names, signs = zip(*pairs, strict=True)
    features = _features("monotonic_cst", table.file.find(names), table)
    return dict(zip(features, signs, strict=True))


def _interaction_constraints(groups: list[str], table: TrainingTable) -> str | list[list[Any]]:
    if groups in (["pairwise"], ["no_interactions"]):
        return groups[0]
    return [_features("interaction_cst", table.file.find_listed([group]), table) for group in groups]


def _features(argument: str, columns: list[str], table: TrainingTable) -> list[Any]:
    """Return columns as the estimator sees them: by name or, since a sparse matrix has no names, by index."""
    unused = [name for name in columns if name not in table.kinds]
    if unused:
        raise ValueError(f"{as_flag(argument)} names {listing(unused)}, which the model does not get as a feature.")
    if not sparse.issparse(table.X):
        return columns
    return pd.Index(table.kinds).get_indexer(columns).tolist()


def _weights_by_label(weights: dict[str, float], table: TrainingTable) -> dict[Any, float]:
    """Key the weights by the table's labels, which need not be text. A class that is not named weighs 1."""
    labels = {str(label): label for label in table.y.drop_duplicates().tolist()}
    unknown = [text for text in weights if text not in labels]
    if unknown:
        raise ValueError(f"--class-weight names {listing(unknown)}, but the classes are {listing([*labels])}.")
    return {label: weights.get(text, 1.0) for text, label in labels.items()}
