"""What a batch of members is fitted on. Draws, folds and classes against the rest are all this one dimension."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.targets import Target
from torch_boost.kernels.trees import LEAST_WEIGHT
from torch_boost.learners.data import Data


@dataclass(frozen=True)
class Batch:
    """Counts say how often a row is there, and drive `min_samples_*` and smoothing. Weights drive the criterion.

    What all members share is an expanded view, not a copy.
    """

    classes: np.ndarray  # the labels of the shared class axis; none for regression
    y: Tensor  # [members, rows]: int16 places among the classes, or float64 values; or [members, targets, rows]
    counts: Tensor  # [members, rows], int32
    weights: Tensor | None  # [members, rows], float64: of each copy of a row, positive if it has any; None for all 1
    features: Tensor  # [members, features that it may use], int64, ascending
    seeds: Tensor  # [members], int64
    labels: tuple[np.ndarray, Tensor] | None = None  # for a class against the rest: the user's classes, and y [rows]
    given_y: Any = None  # the user's own object, while `y` stands for it
    offset: Tensor | None = None  # [rows, 1 or outputs], which gradient boosting adds to its raw scores

    @classmethod
    def whole(cls, data: Data, target: Target, seed: int) -> "Batch":
        """Return one member, which has each row of positive weight once."""
        device = data.device
        weights = target.weights[None]
        equal = bool((weights == 1).all())
        counts = torch.ones((), dtype=torch.int32, device=device).expand_as(weights)
        return cls(
            target.classes,
            target.y.to(device).t().contiguous()[None],
            counts if equal else (weights > 0).to(device, torch.int32),
            None if equal else weights.to(device),
            torch.arange(data.n_features, device=device)[None],
            torch.tensor([seed], device=device),
            given_y=target.given,
        )

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_targets(self) -> int:
        return self.y.shape[1] if self.y.ndim == 3 else 1

    def take(self, members: Tensor) -> "Batch":
        """Return the members with these numbers."""

        def pick(rows: Tensor) -> Tensor:
            shared = len(rows) == 1 or rows.stride(0) == 0
            return rows[:1].expand(len(members), *rows.shape[1:]) if shared else rows[members]

        members = members.to(self.seeds.device)
        y, counts, features = map(pick, (self.y, self.counts, self.features))
        weights = None if self.weights is None else pick(self.weights)
        return replace(self, y=y, counts=counts, weights=weights, features=features, seeds=self.seeds[members])

    def singles(self) -> Iterator["Batch"]:
        """Yield each member alone."""
        return map(self.take, torch.arange(len(self), device="cpu")[:, None])

    def against_the_rest(self) -> "Batch":
        """Return each member once per class, with that class as True and the others as False."""
        classes = torch.arange(self.n_classes, device=self.y.device)
        y = (self.y[:, None] == classes[:, None]).to(torch.int16).flatten(0, 1)
        each = self.take(torch.arange(len(self), device="cpu").repeat_interleave(self.n_classes))
        return replace(each, classes=np.array([False, True]), y=y, labels=(self.classes, self.y[0]), given_y=None)

    def by_target(self) -> "Batch":
        """Return each member once per target, with that target alone."""
        each = self.take(torch.arange(len(self), device="cpu").repeat_interleave(self.n_targets))
        return replace(each, y=self.y.flatten(0, -2), given_y=None)

    def named_by(self, class_weight: object) -> tuple[np.ndarray, Tensor]:
        """Return the classes that `class_weight` is about, and each row's [members, rows]. A dict names the user's."""
        classes, codes = self.labels if self.labels and isinstance(class_weight, Mapping) else (self.classes, self.y)
        return classes, codes.expand(len(self), -1)

    def masses(self) -> Tensor:
        """Return each row's whole weight [members, rows], on a scale where the heaviest copy weighs 1."""
        if self.weights is None:
            return self.counts.double()
        weights = self.weights * (self.counts > 0)
        return weights.div_(weights.amax(1, keepdim=True)).clamp_(min=LEAST_WEIGHT).mul_(self.counts)

    def weighted(self, masses: Tensor) -> "Batch":
        """Return these members with the whole weights `masses`, each at most 1, scaled so that copies average 1.

        Outside estimators need that scale: their penalties and least weights are absolute.
        """
        scale = self.counts.sum(1) / exact_sums(masses)
        return replace(self, weights=masses * scale[:, None] / self.counts.clamp(min=1))

    def log_masses(self) -> Tensor:
        """Return the logarithms of the rows' whole weights, with nothing lost to their range."""
        logs = self.counts.double().log_()
        return logs if self.weights is None else logs.add_(self.weights.log())

    def live_classes(self) -> Tensor:
        """Say which classes each member has rows of [members, classes]."""
        places = self.y.long().where(self.counts > 0, self.n_classes)
        return places.new_zeros((len(self), self.n_classes + 1), dtype=torch.bool).scatter_(1, places, True)[:, :-1]


def exact_sums(shares: Tensor) -> Tensor:
    """Add up `shares` [members, rows], each from 0 to 1, to a result that no thread count or device changes."""
    high = (shares * 2.0**30).floor()
    low = ((shares * 2.0**30 - high) * 2.0**30).ceil()
    return (high.long().sum(1).double() + low.long().sum(1).double() * 2.0**-30) * 2.0**-30
