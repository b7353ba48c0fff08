"""The validation rows that a user passes to `fit`, as `eval_set` or `X_val`."""

from numbers import Number
from typing import Any

import torch

from torch_boost.data.rows import Rows
from torch_boost.data.sources import OpenRows, open_rows
from torch_boost.data.targets import encode_target
from torch_boost.data.vectors import row_offsets
from torch_boost.data.weights import row_weights
from torch_boost.distributed.group import Group
from torch_boost.distributed.settings import check_alike
from torch_boost.distributed.shards import join_shards, read_shard, whole_table
from torch_boost.ensembles.validation import ValidationSet
from torch_boost.estimators.task import LabelledRows, Task


def given_sets(
    eval_set: Any = None, X_val: Any = None, y_val: Any = None, sample_weight_val: Any = None, offset_val: Any = None
) -> list[LabelledRows]:
    """Return the validation rows among the arguments of `fit`."""
    if X_val is not None:
        if eval_set is not None:
            raise ValueError("eval_set and X_val are two ways to pass the same thing. Leave one out.")
        return [LabelledRows(X_val, y_val, sample_weight_val, offset_val)]

    for name, value in (("y_val", y_val), ("sample_weight_val", sample_weight_val), ("offset_val", offset_val)):
        if value is not None:
            raise ValueError(f"{name} belongs to X_val, which is missing. In eval_set, pass (X, y, sample_weight).")
    if eval_set is None:
        return []

    is_list_of_sets = isinstance(eval_set, list | tuple) and len(eval_set) > 0 and all(map(_is_set, eval_set))
    sets = eval_set if is_list_of_sets else [eval_set]
    if not all(isinstance(parts, tuple | list) and 2 <= len(parts) <= 4 for parts in sets):
        raise ValueError("eval_set must be one pair, (X_val, y_val), or a list of pairs. Weights may come third.")
    return [LabelledRows(*parts) for parts in sets]


def _is_set(item: Any) -> bool:
    """Tell a pair in a list of pairs, which starts with a table, from the `X` or `y` of a lone pair."""
    if not isinstance(item, tuple | list) or not item:
        return False
    first = item[0]
    if isinstance(first, tuple | list):
        is_row_of_numbers = len(first) > 0 and isinstance(first[0], Number)
        return not is_row_of_numbers
    if hasattr(first, "shape"):
        return len(first.shape) > 0
    return not (first is None or isinstance(first, str | Number))


def read_eval_sets(task: Task, arguments: dict[str, Any], owner: str, reads_numbers: bool) -> list[ValidationSet]:
    """Check the validation rows among `arguments` against the training table. Each rank gets those of all."""
    sets = task.together(lambda: given_sets(**arguments))
    if task.ranks is not None:
        check_alike(task.ranks.each(lambda: {"The number of pairs in eval_set": len(sets)}))

    def read(rows: LabelledRows) -> ValidationSet:
        all_rows = _in_memory(rows, task) if task.ranks is None else _of_all_ranks(rows, task, task.ranks)
        return task.together(lambda: _encoded(all_rows, task, owner, reads_numbers))

    name = "eval_set" if arguments.get("X_val") is None else "X_val"
    encoded = []
    for index, rows in enumerate(sets):
        try:
            encoded.append(read(rows))
        except ValueError as error:
            where = f"{name}[{index}]" if len(sets) > 1 else name
            raise ValueError(f"In {where}: {error}") from error
    return encoded


def _in_memory(rows: LabelledRows, task: Task) -> LabelledRows:
    source = OpenRows(rows.X, rows.y, rows.sample_weight)
    X, y, sample_weight, _ = open_rows(source, stream=False, features=task.data.schema.names)
    return LabelledRows(X, y, sample_weight, rows.offset)


def _of_all_ranks(rows: LabelledRows, task: Task, ranks: Group) -> LabelledRows:
    shards = join_shards(ranks, read_shard(ranks, *rows, stream=False, features=task.data.schema.names))
    return LabelledRows(whole_table(shards, as_numbers=True), shards.y, shards.sample_weight, shards.offset)


def _encoded(given: LabelledRows, task: Task, owner: str, reads_numbers: bool) -> ValidationSet:
    device = task.data.device
    rows = Rows.checked(given.X, task.data.schema, device, owner)
    if reads_numbers:
        rows.values  # noqa: B018  # so that a bad cell is found before the first round

    y = encode_target(given.y, task.target.classes, len(rows), task.target.n_targets)
    weights = torch.from_numpy(row_weights(given.sample_weight, len(rows)))
    offset = None if given.offset is None else torch.from_numpy(row_offsets(given.offset, len(rows))).to(device)
    return ValidationSet(rows, y.to(device), weights.to(device), offset).without_weightless_rows()
