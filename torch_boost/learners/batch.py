"""What a batch of members is fitted on. Draws, folds and classes against the rest are all this one dimension."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.targets import Target
from torch_boost.kernels.trees import MIN_WEIGHT
from torch_boost.learners.data import Data
from torch_boost.learners.ranks import ONE_RANK, Ranks


@dataclass(frozen=True)
class Batch:
    """Counts say how often a row is there, and drive `min_samples_*` and smoothing. Weights drive the criterion.

    What all members share is an expanded view, not a copy.
    """

    classes: np.ndarray  # the labels of the shared class axis; none for regression
    y: Tensor  # [members, rows]: int16 class indices, or float64 targets; or [members, targets, rows]
    counts: Tensor  # [members, rows], int32
    weights: Tensor | None  # [members, rows], float64: of each copy of a row, positive if it has any; None for all 1
    features: Tensor  # [members, features that it may use], int64, ascending
    seeds: Tensor  # [members], int64
    labels: tuple[np.ndarray, Tensor] | None = None  # for a class against the rest: the user's classes, and y [rows]
    given_y: Any = None  # the user's own object, while `y` stands for it
    offset: Tensor | None = None  # [rows, 1 or outputs], which gradient boosting adds to its raw scores
    held_out: Tensor | None = None  # [members, rows], bool: absent rows, on which a member that can stops early
    deadline: float | None = None  # by `time.monotonic`: when such a member stops at the latest, and keeps its best
    ranks: Ranks = ONE_RANK  # those of the table

    @classmethod
    def whole(cls, data: Data, target: Target, seed: int) -> "Batch":
        """Return one member, which has each row of positive weight once."""
        device = data.device
        weights = target.weights[None]
        is_unweighted = data.ranks.all(weights == 1)
        if is_unweighted:
            counts = torch.ones((), dtype=torch.int32, device=device).expand_as(weights)
        else:
            counts = (weights > 0).to(device, torch.int32)
        return cls(
            classes=target.classes,
            y=target.y.to(device).t().contiguous()[None],
            counts=counts,
            weights=None if is_unweighted else weights.to(device),
            features=torch.arange(data.n_features, device=device)[None],
            seeds=torch.tensor([seed], device=device),
            given_y=target.given,
            ranks=data.ranks,
        )

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_targets(self) -> int:
        return self.y.shape[1] if self.y.ndim == 3 else 1

    @property
    def is_multilabel(self) -> bool:
        """Whether `y` holds several labels for each row, as float64 0 or 1."""
        return self.n_classes > 0 and self.n_targets > 1

    def take(self, members: Tensor) -> "Batch":
        """Return the members with these numbers."""
        members = members.to(self.seeds.device)

        def pick(by_member: Tensor) -> Tensor:
            is_shared = len(by_member) == 1 or by_member.stride(0) == 0
            if is_shared:
                return by_member[:1].expand(len(members), *by_member.shape[1:])
            return by_member[members]

        return replace(
            self,
            y=pick(self.y),
            counts=pick(self.counts),
            weights=None if self.weights is None else pick(self.weights),
            features=pick(self.features),
            seeds=self.seeds[members],
            held_out=None if self.held_out is None else pick(self.held_out),
        )

    def _repeated(self, n_times: int) -> "Batch":
        """Return each member `n_times` in a row."""
        return self.take(torch.arange(len(self), device="cpu").repeat_interleave(n_times))

    def singles(self) -> Iterator["Batch"]:
        """Yield each member alone."""
        return map(self.take, torch.arange(len(self), device="cpu")[:, None])

    def against_the_rest(self) -> "Batch":
        """Return each member once per class, with that class as True and the others as False."""
        classes = torch.arange(self.n_classes, device=self.y.device)
        is_class = self.y[:, None] == classes[:, None]  # [members, classes, rows]
        return replace(
            self._repeated(self.n_classes),
            classes=np.array([False, True]),
            y=is_class.to(torch.int16).flatten(0, 1),
            labels=(self.classes, self.y[0]),
            given_y=None,
        )

    def by_target(self) -> "Batch":
        """Return each member once per target, with that target alone."""
        return replace(self._repeated(self.n_targets), y=self.y.flatten(0, -2), given_y=None)

    def named_by(self, class_weight: object) -> tuple[np.ndarray, Tensor]:
        """Return the classes that `class_weight` refers to, and each row's index among them [members, rows].

        A dict names the user's classes, even where one of them is fitted against the rest.
        """
        if self.labels is not None and isinstance(class_weight, Mapping):
            classes, y = self.labels
            return classes, y.expand(len(self), -1)
        return self.classes, self.y.expand(len(self), -1)

    def total_counts(self) -> Tensor:
        """Return how many rows each member has on all ranks [members], with their copies."""
        return self.ranks.sum(self.counts.sum(1))

    def counted_weights(self) -> Tensor:
        """Return each row's weight times its count [members, rows], on a scale where the largest weight is 1."""
        if self.weights is None:
            return self.counts.double()
        weights = self.weights.where(self.counts > 0, 0.0)
        weights /= self.ranks.max(weights.amax(1, keepdim=True))
        return weights.clamp_(min=MIN_WEIGHT).mul_(self.counts)

    def weighted(self, counted_weights: Tensor) -> "Batch":
        """Return these members with `counted_weights` of at most 1, scaled so that the copies' weights average 1.

        Third-party estimators need that scale: their penalties and minimum weights are absolute.
        """
        scale = self.counts.sum(1) / exact_sums(counted_weights)
        return replace(self, weights=counted_weights * scale[:, None] / self.counts.clamp(min=1))

    def log_counted_weights(self) -> Tensor:
        """Return the logarithms of the rows' weights times their counts, with nothing lost to their range."""
        logs = self.counts.double().log_()
        return logs if self.weights is None else logs.add_(self.weights.log())

    def live_classes(self) -> Tensor:
        """Say which classes each member has rows of [members, classes]."""
        spare_class = self.n_classes  # for the absent rows
        classes = self.y.long().where(self.counts > 0, spare_class)
        is_live = classes.new_zeros((len(self), self.n_classes + 1), dtype=torch.bool)
        return is_live.scatter_(1, classes, True)[:, :spare_class]


def exact_sums(fractions: Tensor) -> Tensor:
    """Add up `fractions` [members, rows], each from 0 to 1, to a result that no thread count or device changes.

    Each is cut into two integers of 30 bits, whose sums are exact in any order.
    """
    scale = 2.0**30
    high = (fractions * scale).floor()
    low = ((fractions * scale - high) * scale).ceil()
    return (high.long().sum(1).double() + low.long().sum(1).double() / scale) / scale
