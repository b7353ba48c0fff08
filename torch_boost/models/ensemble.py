"""Many fitted learners as one module."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, normalised, predicted_class
from torch_boost.models.checks import require, require_numbers


class Ensemble(Model):
    """A grid of learners, [rounds, members], numbered round by round. Each sends a row to a leaf.

    A member's output is the sum of its leaves' values over the rounds. A plain list of learners, as bagging makes it,
    is a grid with one member.
    """

    leaf_values: Tensor  # float64, with the outputs last and the leaves in the learners' order

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rounds and of members."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        return self.shape[1] * self.leaf_values.shape[-1]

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

    def with_leaf_values(self, leaf_values: Tensor) -> Self:
        """Return the same learners, with other `leaf_values` [leaves, outputs]."""
        raise NotImplementedError

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        """Return each boosted learner as it was fitted, given its class weights [leaves, classes]."""
        probabilities = leaf_probabilities(leaf_weights.to(self.device), tolerance=0.0)
        return self.with_leaf_values(probabilities).singles()

    def each(self, X: Input) -> Tensor:
        """Return what each round adds to `scores(X)` [rows, rounds, members * outputs]."""
        raise NotImplementedError

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        """Yield what each round adds to `scores(X)` [rows, members * outputs], a round at a time."""
        raise NotImplementedError

    def running_means(self, X: Input) -> Iterator[Tensor]:
        """Yield the mean output of the first round, of the first two, and so on."""
        for count, total in enumerate(accumulate(self.round_outputs(X)), 1):
            yield divided(total, count)

    def additive_terms(self) -> "Ensemble | None":
        return None

    def weighted_importances(self, weights: Tensor) -> Tensor | None:
        """Return the sum of the learners' importances under `weights` [learners], all on the CPU."""
        raise NotImplementedError

    def importances(self) -> Tensor | None:
        n_learners = self.shape[0] * self.shape[1]
        totals = self.weighted_importances(torch.ones(n_learners, dtype=torch.float64, device="cpu"))
        return None if totals is None else normalised(totals)

    def numbers(self) -> Tensor:
        """Return the learners' numbers [rounds, members], on the CPU."""
        return torch.arange(self.shape[0] * self.shape[1], device="cpu").view(self.shape)

    def part(self, first: int, last: int) -> Self:
        """Return the rounds from `first` up to `last`."""
        return self.take(self.numbers()[first:last])

    def hardened(self) -> Self:
        """Return the same classifiers, each casting one whole vote for its likeliest class."""
        leaf_classes = predicted_class(self.leaf_values.flatten(0, -2))
        return self.with_leaf_values(one_hot(leaf_classes, self.leaf_values.shape[-1]))


def divided(total: Tensor, count: int) -> Tensor:
    """Return `total / count`, rounded alike on every device. CUDA would multiply by a plain number's reciprocal."""
    return total / total.new_full((), count)


def one_hot(choices: Tensor, n_classes: int) -> Tensor:
    """Return float64 votes [..., classes]."""
    return (choices[..., None] == torch.arange(n_classes, device=choices.device)).double()


def leaf_probabilities(class_weights: Tensor, tolerance: float) -> Tensor:
    """Normalise the last axis. Classes that tie for the majority come out equal, so that the lowest is predicted."""
    largest = class_weights.amax(-1, keepdim=True)
    is_tied = class_weights >= largest * (1 - tolerance)
    class_weights = torch.where(is_tied, largest, class_weights)
    totals = class_weights.sum(-1, keepdim=True)
    return class_weights / totals.clamp(min=torch.finfo(torch.float64).tiny)


def summed_terms(models: Sequence[Model], weights: Sequence[float | Tensor]) -> Ensemble | None:
    """Return trees that add up to the weighted sum of the `models`' scores, if each of those is a sum of trees."""
    parts = []
    for model, weight in zip(models, weights, strict=True):
        trees = None if model.has_link else model.additive_terms()
        if not isinstance(trees, Ensemble):
            return None
        parts.append(trees.with_leaf_values(trees.leaf_values * weight))
    if not parts:
        return None

    # Stumps can join deeper trees, but not the other way round.
    deepest = next((trees for trees in parts if trees.kind == "trees"), parts[0])
    return deepest.joined(parts)


def summed_offsets(models: Sequence[Model], weights: Sequence[float | Tensor]) -> dict[int, Tensor]:
    """Return the `offset_weights` that go with `summed_terms`."""
    totals: dict[int, Tensor] = {}
    for model, weight in zip(models, weights, strict=True):
        for position, offset_weight in model.offset_weights().items():
            totals[position] = totals.get(position, 0.0) + weight * offset_weight
    return totals


class ModelList(Ensemble, kind="model_list"):
    """Any models as an ensemble.

    A classifier's leaves are the classes that it predicts. With no leaves, a model gives its own scores.
    """

    leaf_values: Tensor  # [rounds, members, leaves, outputs]

    def __init__(self, models: Iterable[Model], leaf_values: Tensor) -> None:
        super().__init__()
        self.models = nn.ModuleList(models)
        self.register_buffer("leaf_values", leaf_values)

    @classmethod
    def of(cls, models: Sequence[Model]) -> "ModelList":
        """Return the plain list of `models`."""
        shape = (len(models), 1, 0, models[0].n_outputs)
        return cls(models, torch.empty(shape, dtype=torch.float64, device=models[0].device))

    @property
    def shape(self) -> tuple[int, int]:
        return self.leaf_values.shape[0], self.leaf_values.shape[1]

    @property
    def _n_leaves(self) -> int:
        return self.leaf_values.shape[2]

    def scores(self, X: Input) -> Tensor:
        return sum(self.round_outputs(X), self.leaf_values.new_zeros((X.shape[0], self.n_outputs)))

    def each(self, X: Input) -> Tensor:
        return torch.stack(list(self.round_outputs(X)), 1)

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        n_rounds, n_members = self.shape
        models = self.singles()
        for round_ in range(n_rounds):
            members = models[round_ * n_members : (round_ + 1) * n_members]
            if self._n_leaves:
                outputs = [self.leaf_values[round_, index][model.choices(X)] for index, model in enumerate(members)]
            else:
                outputs = [model.chunked_scores(X) for model in members]
            yield torch.cat(outputs, 1)

    @classmethod
    def joined(cls, parts: Sequence["ModelList"]) -> "ModelList":
        models = [model for part in parts for model in part.singles()]
        return cls(models, torch.cat([part.leaf_values for part in parts]))

    def take(self, numbers: Tensor) -> "ModelList":
        models = self.singles()
        chosen = [models[number] for number in numbers.flatten().tolist()]
        return ModelList(chosen, self.leaf_values.flatten(0, 1)[numbers.to(self.device)])

    def singles(self) -> list[Model]:
        return list(self.models)  # type: ignore[arg-type]

    def leaf_counts(self) -> Tensor:
        return torch.full((len(self.models),), self._n_leaves, device="cpu")

    def with_leaf_values(self, leaf_values: Tensor) -> "ModelList":
        return ModelList(self.singles(), leaf_values.view(*self.shape, -1, leaf_values.shape[-1]))

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        return self.singles()

    def hardened(self) -> "ModelList":
        one_hots = torch.eye(self.leaf_values.shape[-1], dtype=torch.float64, device=self.device)
        return ModelList(self.singles(), one_hots.expand(*self.shape, -1, -1))

    def weighted_importances(self, weights: Tensor) -> Tensor | None:
        by_model = [model.importances() for model in self.singles()]
        available = [importances for importances in by_model if importances is not None]
        if not available or len(available) != len(weights):
            return None
        return weights @ torch.stack(available)

    def additive_terms(self) -> Ensemble | None:
        if self._n_leaves:
            return None
        return summed_terms(self.singles(), self._target_masks())

    def offset_weights(self) -> dict[int, Tensor]:
        return summed_offsets(self.singles(), self._target_masks())

    def _target_masks(self) -> list[Tensor]:
        """Return, for each model, a mask [members] of the one target that it adds to."""
        n_rounds, n_targets = self.shape
        return list(torch.eye(n_targets, dtype=torch.float64, device=self.device)) * n_rounds

    def submodels(self) -> list[Model]:
        return self.singles()

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "models": [model.state() for model in self.singles()], **self._buffers}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "ModelList":
        models = [Model.from_state(model) for model in state["models"]]
        leaf_values = require_numbers(state["leaf_values"], "leaf_values", None, None, None, None)
        n_rounds, n_members, n_leaves, n_outputs = leaf_values.shape
        require(n_rounds * n_members == len(models), "leaf values and models differ in number")
        if n_leaves:
            require(all(model.n_outputs <= n_leaves for model in models), "a model has too many classes")
        else:
            require(all(model.n_outputs == n_outputs for model in models), "models differ in their outputs")
        return cls(models, leaf_values)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)

        # Boosting decides its own length, so two fits need not agree.
        models = self.singles()
        n_loaded = self.leaf_values.shape[:2].numel()
        if models and len(models) != n_loaded:
            added = [copy.deepcopy(models[-1]) for _ in range(len(models), n_loaded)]
            self.models = nn.ModuleList(models[:n_loaded] + added)


class Constant(Model, kind="constant"):
    """The same class probabilities for every row."""

    shares: Tensor  # [classes]: the probabilities

    def __init__(self, probabilities: Tensor, n_features: int) -> None:
        super().__init__()
        self.register_buffer("shares", probabilities)
        self.n_features = n_features

    @property
    def n_outputs(self) -> int:
        return len(self.shares)

    def scores(self, X: Input) -> Tensor:
        return self.shares.expand(X.shape[0], -1).clone()

    def importances(self) -> Tensor:
        return torch.zeros(self.n_features, dtype=torch.float64, device="cpu")

    def check_columns(self, n_categories: list[int]) -> None:
        require(self.n_features == len(n_categories), "the columns do not match the model")

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "shares": self.shares, "n_features": self.n_features}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Constant":
        return cls(require_numbers(state["shares"], "shares", None), int(state["n_features"]))
