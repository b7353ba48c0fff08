"""A fit in progress, which `fit` runs to its end and Lightning takes a step at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torch_boost.data.targets import Target
from torch_boost.distributed.group import Group
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data


class Task(NamedTuple):
    """The checked arguments of one fit."""

    data: Data
    target: Target
    batch: Batch
    group: Group | None = None  # the ranks that are fitting together


@dataclass(frozen=True)
class Training:
    """The estimator is untouched until `publish`, so a fit that fails leaves the last model as it was.

    With `distributed=True`, the ranks talk in `steps`, `publish` and `finish`, so all must call them alike.
    """

    steps: Iterator[int]  # does the work, and yields how many units each step has finished
    total: int
    unit: str
    publish: Callable[[], None]  # gives the estimator its model; if `resumable`, also between steps
    resumable: bool = False  # whether `warm_start` carries on from what was published
    finish: Callable[[], None] = field(default=lambda: None)  # adds what only a complete model has
