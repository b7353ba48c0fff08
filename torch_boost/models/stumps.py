"""A fitted sum of stumps."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, require, require_numbers
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.splits import Splits
from torch_boost.models.steps import StepTable, tabulate


class Stumps(Ensemble, kind="stumps"):
    """The list of stumps is the model. The table that predicts is derived from it when first needed."""

    votes: Tensor  # [rounds, members, 2 sides, outputs]

    def __init__(self, splits: Splits, votes: Tensor) -> None:
        super().__init__()
        self.splits = splits  # [rounds * members]
        self.register_buffer("votes", votes)
        self._steps: StepTable | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.votes.shape[0], self.votes.shape[1]

    def scores(self, X: Input) -> Tensor:
        X = self.splits.checked(X)
        if torch.compiler.is_compiling():  # onnxruntime cannot reshape the votes of no rounds
            return self.each(X).sum(1) if self.shape[0] else X.new_zeros((X.shape[0], self.n_outputs))
        if self._steps is None:
            self._steps = StepTable(tabulate(self.splits, self.votes))
        return self._steps(X)

    def each(self, X: Input) -> Tensor:
        X = self.splits.coded(self.splits.checked(X))
        asked = torch.arange(len(self.splits.feature), device=X.device).view(self.shape)
        return self._votes(X, asked, self.votes)

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        X = self.splits.coded(self.splits.checked(X))
        for asked, votes in zip(self.numbers().to(X.device), self.votes, strict=True):
            yield self._votes(X, asked, votes)

    def _votes(self, X: Tensor, asked: Tensor, votes: Tensor) -> Tensor:
        left = self.splits.goes_left(X[:, self.splits.feature[asked]], asked)
        return torch.where(left[..., None], votes[..., 0, :], votes[..., 1, :]).flatten(-2)

    @classmethod
    def joined(cls, parts: Sequence["Stumps"]) -> "Stumps":
        return cls(Splits.joined([part.splits for part in parts]), torch.cat([part.votes for part in parts]))

    def take(self, numbers: Tensor) -> "Stumps":
        numbers = numbers.to(self.device)
        return Stumps(self.splits.take(numbers.flatten()), self.votes.flatten(0, 1)[numbers])

    def singles(self) -> list[Model]:
        votes = self.votes.flatten(0, 1)[:, None, None]
        return list(map(Stumps, self.splits.split(self.leaf_counts() - 1), votes))

    def leaf_counts(self) -> Tensor:
        return torch.full((len(self.splits.feature),), 2, device="cpu")

    def with_leaf_values(self, votes: Tensor) -> "Stumps":
        return Stumps(self.splits, votes.view(*self.shape, 2, votes.shape[-1]))

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        sides = leaf_weights.unflatten(0, (len(leaf_weights) // 2, 2))
        sides = torch.where(sides.any(2, keepdim=True), sides, sides.sum(1, keepdim=True))  # the constant's empty side
        return super().learners(sides.flatten(0, 1))

    def weighted_importances(self, weights: Tensor) -> Tensor:
        depends = (self.votes[:, :, 0] != self.votes[:, :, 1]).any(-1).flatten()
        return self.splits.by_feature(weights * depends.cpu())

    def check_columns(self, n_categories: list[int]) -> None:
        self.splits.check_columns(n_categories)

    def state(self) -> dict[str, Any]:
        return {"kind": "stumps", "votes": self.votes, **self.splits.state_dict()}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Stumps":
        splits, votes = Splits.from_state(state), require_numbers(state["votes"], "votes", None, None, 2, None)
        require(votes.shape[:2].numel() == len(splits.feature), "votes and splits differ in number")
        return cls(splits, votes)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self._check_loadable(state_dict, prefix)
        self._steps = None
        super()._load_from_state_dict(state_dict, prefix, *rest)
