"""Which rows validate a boosted estimator's fit: those that the user passed, or those that it holds out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_boost.data.checksum import hash_rows
from torch_boost.data.groups import group_codes
from torch_boost.data.targets import Target, encode_target
from torch_boost.data.weights import class_factors, class_weight_for, row_weights, with_class_weights
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.holdout import held_out_rows
from torch_boost.ensembles.validation import Validation, ValidationSet, class_weights_by_row, hold_out
from torch_boost.estimators.eval_sets import read_eval_sets
from torch_boost.estimators.prepare import fit_seed, prepare_target
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.estimators.warm_start import START_ANEW
from torch_boost.learners.ranks import ONE_RANK, Ranks
from torch_boost.models.boosted import Boosted


class ValidationRecord(NamedTuple):
    """What a boosted estimator keeps of its validation, beside the curves."""

    min_rounds: int = 0  # the best round is no earlier
    held_out_checksum: int | None = None  # None if no rows were held out
    has_checksum: bool = True  # formats 1 and 2 did not record one

    @classmethod
    def from_state(cls, state: dict[str, Any] | None) -> "ValidationRecord":
        if state is None:
            return cls(has_checksum=False)
        return cls(int(state["min_rounds"]), state["held_out_checksum"], bool(state["has_checksum"]))


def prepare_validation(
    estimator: Any, params: BoostingParams, task: Task, eval_arguments: dict[str, Any], min_rounds: int
) -> tuple[Task, Validation | None]:
    """Return the task without any rows that are held out of it, and the validation of its rounds."""
    settings = estimator._validation_params()
    sets = read_eval_sets(task, eval_arguments, type(estimator).__name__, params.reads_numbers)

    class_weight = estimator._class_weight()
    checksum = None
    if not sets and settings.fraction is not None:
        training_batch, held_out = hold_out(task.data, task.batch, settings, task.target.given_weights)
        task.data.has_weight = training_batch.counts[0] > 0
        task = task._replace(batch=training_batch)
        if isinstance(class_weight, str):
            task = _balanced_on_training_rows(task)
        sets = [held_out]
        checksum = _checksum(held_out, params.reads_numbers)

    if not sets:
        if settings.patience is not None:
            raise ValueError(
                "early_stopping_rounds requires a validation set: pass eval_set=(X_val, y_val) to fit, or set "
                "validation_fraction."
            )
        return task, None

    if class_weight is not None:
        factors = _class_weights(class_weight, task.target, task.data.ranks).to(task.data.device)
        sets = [validation_set.with_class_weights(factors) for validation_set in sets]

    for validation_set in sets:
        params.check_validation(validation_set, task.batch)
    validation = Validation(settings, sets, params.validation_errors, task.target.classes, min_rounds, checksum)
    return task, validation


def _checksum(held_out: ValidationSet, reads_numbers: bool) -> int:
    X = held_out.rows.values if reads_numbers else held_out.rows.given
    return int(hash_rows(X, held_out.y).sum()) % 2**63


def _balanced_on_training_rows(task: Task) -> Task:
    """Balance the classes again without the held-out rows, as a fit that is given those as `eval_set` would."""
    target = task.target
    ranks = task.data.ranks
    unbalanced = ranks.joined(target.given_weights * (task.batch.counts[0] > 0).cpu()).numpy()
    y = ranks.joined(target.y).numpy()
    weights = ranks.own_rows(torch.from_numpy(with_class_weights(unbalanced, "balanced", target.classes, y)))
    batch = replace(task.batch, weights=weights[None].to(task.data.device))
    return task._replace(target=replace(target, weights=weights), batch=batch)


def _class_weights(class_weight: Any, target: Target, ranks: Ranks = ONE_RANK) -> torch.Tensor:
    """Return the weight that each class has in training. "balanced" is worked out on the training rows."""
    class_weight = class_weight_for(class_weight, target.classes)
    weights = target.given_weights * (target.weights > 0)
    y = target.y
    if ranks.are_several:  # one row stands for all those of a class
        weights = ranks.sum(y.bincount(weights / ranks.max(weights.max()), len(target.classes)))
        y = torch.arange(len(weights), device="cpu")
    return torch.from_numpy(class_factors(class_weight, target.classes, y.numpy(), weights.numpy()))


def check_same_held_out_rows(estimator: Any, earlier: Boosted, validation: Validation) -> None:
    """Refuse a warm start that may hold out rows on which the `earlier` rounds were trained."""
    record = estimator._validation_record
    if earlier.n_stages == 0:
        return
    if record.has_checksum:
        is_same = record.held_out_checksum == validation.held_out_checksum
    else:
        is_same = _reproduces_errors(validation, earlier, estimator.validation_errors_)
    if not is_same:
        raise ValueError(
            "With warm_start, validation_fraction would hold out other rows than the last fit did, so the earlier "
            "rounds may have been trained on them. Pass the same rows, in the same order and with the same "
            f"validation_fraction, or pass unseen rows as eval_set. {START_ANEW}"
        )


def _reproduces_errors(validation: Validation, earlier: Boosted, earlier_errors: np.ndarray | None) -> bool:
    """Recognise the held-out rows of a model from format 1 or 2 by all that it has of them: their error curve."""
    validation.follow(earlier)
    errors = validation.curves[-1]["error"]
    if earlier_errors is None or len(earlier_errors) < len(errors):
        return False
    return np.allclose(errors, earlier_errors[: len(errors)], rtol=1e-6, atol=0, equal_nan=True)


def validation_mask(estimator: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> np.ndarray:
    """Return which rows `fit` holds out under `validation_fraction`, given an integer `random_state`."""
    target = prepare_target(estimator, y, len(y), sample_weight)
    return held_out_rows(
        (target.weights > 0).numpy(),
        estimator.validation_fraction,
        fit_seed(estimator),
        labels=None if target.y.is_floating_point() else target.y.numpy(),
        groups=group_codes(groups, len(y)),
        shuffle=estimator.validation_shuffle,
    )


def validation_weights(estimator: Any, given: LabelledRows, validation: LabelledRows) -> np.ndarray | None:
    """Return the weights, class weights included, of the `validation` rows of a fit that trained on the `given`."""
    class_weight = estimator._class_weight()
    if class_weight is None and validation.sample_weight is None:
        return None

    n_rows = len(validation.y)
    weights = row_weights(validation.sample_weight, n_rows)
    if class_weight is None:
        return weights

    target = prepare_target(estimator, given.y, len(given.y), given.sample_weight)
    y = encode_target(validation.y, target.classes, n_rows, 1)
    return weights * class_weights_by_row(_class_weights(class_weight, target), y).numpy()
