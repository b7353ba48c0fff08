"""The arguments of a boosted estimator's `fit` that watch its rounds: `eval_set`, `X_val` and `callbacks`."""

from collections.abc import Callable
from numbers import Number
from typing import Any, NamedTuple

import torch

from torch_boost.data.loaders import unpack
from torch_boost.data.rows import Rows
from torch_boost.data.targets import encode_target, row_offsets, row_weights
from torch_boost.distributed.shards import check_alike, join_shards, read_shard, whole_table
from torch_boost.ensembles.scoring import takes_three_arguments
from torch_boost.ensembles.validation import ValidationSet
from torch_boost.estimators.training import Task


class Given(NamedTuple):
    """Validation rows as the user passed them."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None


def given_sets(
    eval_set: Any = None, X_val: Any = None, y_val: Any = None, sample_weight_val: Any = None, offset_val: Any = None
) -> list[Given]:
    """Return the validation rows among the arguments of `fit`."""
    if X_val is not None:
        if eval_set is not None:
            raise ValueError("eval_set and X_val are two ways to pass the same thing. Leave one out.")
        return [Given(X_val, y_val, sample_weight_val, offset_val)]
    for name, value in (("y_val", y_val), ("sample_weight_val", sample_weight_val), ("offset_val", offset_val)):
        if value is not None:
            raise ValueError(f"{name} belongs to X_val, which is missing. In eval_set, pass (X, y, sample_weight).")
    if eval_set is None:
        return []
    is_list = isinstance(eval_set, list | tuple) and len(eval_set) > 0 and all(map(_holds_rows, eval_set))
    sets = eval_set if is_list else [eval_set]
    if not all(isinstance(each, tuple | list) and 2 <= len(each) <= len(Given._fields) for each in sets):
        raise ValueError("eval_set must be one pair, (X_val, y_val), or a list of pairs. Weights may come third.")
    return [Given(*each) for each in sets]


def _holds_rows(item: Any) -> bool:
    """Tell a pair in a list of pairs from the `y` of a lone pair, which starts with a label or a row of targets."""
    if not isinstance(item, tuple | list) or not item:
        return False
    if isinstance(first := item[0], tuple | list):
        return not (first and isinstance(first[0], Number))
    return len(first.shape) > 0 if hasattr(first, "shape") else not (first is None or isinstance(first, str | Number))


def read_sets(task: Task, arguments: dict[str, Any], owner: str, reads_numbers: bool) -> list[ValidationSet]:
    """Check the validation rows among `arguments` against the training table. Each rank gets those of all."""
    group = task.group
    data = task.data
    sets = task.together(lambda: given_sets(**arguments))
    if group is not None:
        check_alike(group.each(lambda: {"The number of pairs in eval_set": len(sets)}))

    def of_all_ranks(own: Given) -> Given:
        if group is None:
            return Given(*unpack(own.X, own.y, own.weights), own.offset)
        shards = join_shards(group, group.together(lambda: read_shard(*own)))
        return Given(whole_table(shards, as_numbers=True), shards.y, shards.sample_weight, shards.offset)

    def checked(given: Given) -> ValidationSet:
        rows = Rows.checked(given.X, data.schema, data.device, owner)
        if reads_numbers:
            rows.values  # noqa: B018  # so that a bad cell is found before the first round
        y = encode_target(given.y, task.target.classes, len(rows), task.target.n_targets)
        weights = torch.from_numpy(row_weights(given.weights, len(rows)))
        offset = None if given.offset is None else torch.from_numpy(row_offsets(given.offset, len(rows)))
        if not weights.all():
            kept = weights.nonzero()[:, 0]
            rows = rows[kept]
            y = y[kept]
            weights = weights[kept]
            offset = None if offset is None else offset[kept]
        offset = None if offset is None else offset.to(data.device)
        return ValidationSet(rows, y.to(data.device), weights.to(data.device), offset)

    def read(place: int, own: Given) -> ValidationSet:
        try:
            given = of_all_ranks(own)
            return task.together(lambda: checked(given))
        except ValueError as error:
            name = "X_val" if arguments.get("X_val") is not None else "eval_set" + f"[{place}]" * (len(sets) > 1)
            raise ValueError(f"In {name}: {error}") from error

    return [read(place, own) for place, own in enumerate(sets)]


def checked_callbacks(callbacks: Any) -> list[Callable[..., Any]]:
    """Return `callbacks` as a list."""
    found = [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in found:
        if not takes_three_arguments(callback):
            raise TypeError(
                f"callbacks must be a list of functions f(estimator, round, scores), not {callback!r:.80}. To stop "
                "early, set early_stopping_rounds."
            )
    return found
