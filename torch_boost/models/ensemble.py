"""Many fitted learners as one module."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, likeliest


class Ensemble(Model):
    """A grid of learners, [rounds, members], numbered round by round. Each sends a row to a leaf, which votes.

    A member's output is the sum of its votes over the rounds. A plain list of learners, as bagging makes it, is a
    grid with one member.
    """

    votes: Tensor  # float64, with the outputs last and the leaves in the learners' order

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rounds and of members."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        return self.shape[1] * self.votes.shape[-1]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rounds of all `parts`, in order."""
        raise NotImplementedError

    def take(self, numbers: Tensor) -> Self:
        """Return the grid of the learners with these `numbers` [rounds, members]."""
        raise NotImplementedError

    def singles(self) -> list[Model]:
        """Return each learner as a model of its own."""
        raise NotImplementedError

    def leaf_counts(self) -> Tensor:
        """Return each learner's number of leaves [learners], on the CPU."""
        raise NotImplementedError

    def with_leaf_values(self, votes: Tensor) -> Self:
        """Return the same learners, whose leaves cast `votes` [leaves, outputs]."""
        raise NotImplementedError

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        """Return each boosted learner as it was fitted, given its class weights [leaves, classes]."""
        return self.with_leaf_values(leaf_probabilities(leaf_weights.to(self.device), 0.0)).singles()

    def each(self, X: Input) -> Tensor:
        """Return what each round adds to `scores(X)` [rows, rounds, members * outputs]."""
        raise NotImplementedError

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        """Yield the same, a round at a time."""
        raise NotImplementedError

    def weighted_importances(self, weights: Tensor) -> Tensor | None:
        """Return the sum of the learners' importances under `weights` [learners], all on the CPU."""
        raise NotImplementedError

    def importances(self) -> Tensor | None:
        n_learners = self.shape[0] * self.shape[1]
        totals = self.weighted_importances(torch.ones(n_learners, dtype=torch.float64, device="cpu"))
        return totals if totals is None or not totals.any() else totals / totals.sum()

    def numbers(self) -> Tensor:
        """Return the learners' numbers [rounds, members], on the CPU."""
        return torch.arange(self.shape[0] * self.shape[1], device="cpu").view(self.shape)

    def part(self, first: int, last: int) -> Self:
        """Return the rounds from `first` up to `last`."""
        return self.take(self.numbers()[first:last])

    def hardened(self) -> Self:
        """Return the same classifiers, each casting one whole vote for its likeliest class."""
        return self.with_leaf_values(one_hot(likeliest(self.votes.flatten(0, -2)), self.votes.shape[-1]))


def one_hot(choices: Tensor, n_classes: int) -> Tensor:
    """Return float64 votes [..., classes]."""
    return (choices[..., None] == torch.arange(n_classes, device=choices.device)).double()


def leaf_probabilities(class_weights: Tensor, tolerance: float) -> Tensor:
    """Normalise the last axis. Classes that tie for heaviest come out equal, so that the lowest is predicted."""
    heaviest = class_weights.amax(-1, keepdim=True)
    class_weights = torch.where(class_weights >= heaviest * (1 - tolerance), heaviest, class_weights)
    return class_weights / class_weights.sum(-1, keepdim=True).clamp(min=torch.finfo(torch.float64).tiny)
