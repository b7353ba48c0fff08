"""The one idea of this package: a learner takes weights for a batch of members, and returns a model for each."""

import math
from collections.abc import Generator, Iterator, Sequence
from types import ModuleType
from typing import Any, Protocol

import torch
from torch import Tensor

from torch_boost.data.limits import free_bytes
from torch_boost.kernels.cpu.runtime.threads import thread_count
from torch_boost.kernels.interface import Array, Criterion
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.models.ensemble import Ensemble, ModelList

CRITERIA = {"error": Criterion.ERROR, "gini": Criterion.GINI, "entropy": Criterion.ENTROPY}
DEVICE_BUDGET_BYTES = 2**34


class Learner:
    """Subclasses give `fit`, or else `steps`."""

    model_type: type[Ensemble] = ModelList
    step_name = "model"
    cpu_budget_bytes = 2**25  # a larger batch only falls out of the cache

    @property
    def reads_numbers(self) -> bool:
        """Whether the table must be encoded for it."""
        return True

    @property
    def n_steps(self) -> int:
        return 1

    def fit(self, data: Data, batch: Batch) -> Ensemble:
        """Return the list of the members' models. Each gives class probabilities [rows, classes], or one value."""
        steps = self.steps(data, batch)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return end.value

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, Ensemble]:
        """Fit, and pause between the `n_steps` parts of the work."""
        yield from ()  # a generator that never pauses
        return self.fit(data, batch)

    def with_usable_features(self, data: Data, batch: Batch) -> Batch:
        """Return `batch` without the features that this learner never splits on, so that bagging does not draw them."""
        return batch

    def member_bytes(self, data: Data, n_classes: int) -> int:
        """Return about how much working memory each member of a batch takes."""
        return 64 * data.n_rows

    def budget(self, data: Data) -> int:
        """Return the working memory beyond which a larger batch gains nothing."""
        if data.device.type == "cpu":
            return self.cpu_budget_bytes
        return int(min(DEVICE_BUDGET_BYTES, free_bytes(data.device) / 4))

    def chunks(
        self, data: Data, n_classes: int, members: range, budget: int | None = None, max_members: int | None = None
    ) -> Iterator[range]:
        """Cut `members` into batches that fit the budget, and hold no more than about `max_members`."""
        size = max(1, (budget or self.budget(data)) // self.member_bytes(data, n_classes))
        if max_members:
            size = min(size, max_members)
        if budget is None and data.device.type == "cpu":
            n_threads = thread_count(data.n_rows * data.n_features * len(members))
            size = n_threads * math.ceil(size / n_threads)  # so that no thread is idle
        return (members[start : start + size] for start in range(0, len(members), size))

    def fit_in_chunks(self, data: Data, batch: Batch) -> Ensemble:
        """Return `fit`, within the memory budget."""
        chunks = self.chunks(data, batch.n_classes, range(len(batch)))
        parts = [self.fit(data, batch.take(torch.tensor(chunk, device="cpu"))) for chunk in chunks]
        return parts[0] if len(parts) == 1 else parts[0].joined(parts)


class MetaLearner(Learner):
    """A learner that works through another, and has its needs."""

    learner: Learner

    @property
    def reads_numbers(self) -> bool:
        return self.learner.reads_numbers

    def with_usable_features(self, data: Data, batch: Batch) -> Batch:
        return self.learner.with_usable_features(data, batch)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.learner.member_bytes(data, n_classes)

    def budget(self, data: Data) -> int:
        return self.learner.budget(data)


class BoostedLearner(Protocol):
    """A learner together with the row weights that it is fitted on, round after round."""

    xp: ModuleType
    leaves_are_classes: bool  # whether leaf `k` holds the rows that it predicts as class `k`

    def fit(self) -> tuple[Any, Array]:
        """Fit each member's learner. Return them, and their leaves' fractions of the weight [members, leaves, classes].

        A member with fewer leaves than others has zeros after its own.
        """

    def scale(self, log_factors: Array, running: Array) -> None:
        """Multiply the weights by `exp(log_factors)` [members, leaves of the last fit, classes]."""

    def log_weights(self) -> Tensor:
        """Return the weights' logarithms [members, rows], up to a constant per member."""

    def leaf_counts(self, fits: Sequence[Any]) -> Tensor:
        """Return each learner's own number of leaves [rounds * members], on the CPU."""

    def ensemble(self, fits: Sequence[Any], leaf_values: Tensor) -> Ensemble:
        """Return the model in which the leaves of `fits` have `leaf_values` [leaves, outputs]."""
