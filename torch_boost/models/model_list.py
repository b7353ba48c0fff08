"""Ensemble that are any models at all."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, require, require_numbers
from torch_boost.models.ensemble import Ensemble


class ModelList(Ensemble, kind="panel"):
    """A classifier's leaves are the classes that it predicts. With no leaves, a model votes its own scores."""

    votes: Tensor  # [rounds, members, leaves, outputs]

    def __init__(self, models: Iterable[Model], votes: Tensor) -> None:
        super().__init__()
        self.models = nn.ModuleList(models)
        self.register_buffer("votes", votes)

    @classmethod
    def of(cls, models: Sequence[Model]) -> "ModelList":
        """Return the plain list of `models`."""
        shape = (len(models), 1, 0, models[0].n_outputs)
        return cls(models, torch.empty(shape, dtype=torch.float64, device=models[0].device))

    @property
    def shape(self) -> tuple[int, int]:
        return self.votes.shape[0], self.votes.shape[1]

    def scores(self, X: Input) -> Tensor:
        return sum(self.round_outputs(X), self.votes.new_zeros((X.shape[0], self.n_outputs)))

    def each(self, X: Input) -> Tensor:
        return torch.stack(list(self.round_outputs(X)), 1)

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        (n_rounds, n_members), models = self.shape, self.singles()
        for round_ in range(n_rounds):
            own = models[round_ * n_members : (round_ + 1) * n_members]
            if self.votes.shape[2]:
                yield torch.cat([self.votes[round_, place][model.choices(X)] for place, model in enumerate(own)], 1)
            else:
                yield torch.cat([model.on(X) for model in own], 1)

    @classmethod
    def joined(cls, parts: Sequence["ModelList"]) -> "ModelList":
        return cls([model for part in parts for model in part.singles()], torch.cat([part.votes for part in parts]))

    def take(self, numbers: Tensor) -> "ModelList":
        models = self.singles()
        chosen = [models[number] for number in numbers.flatten().tolist()]
        return ModelList(chosen, self.votes.flatten(0, 1)[numbers.to(self.device)])

    def singles(self) -> list[Model]:
        return list(self.models)  # type: ignore[arg-type]

    def leaf_counts(self) -> Tensor:
        return torch.full((len(self.models),), self.votes.shape[2], device="cpu")

    def with_leaf_values(self, votes: Tensor) -> "ModelList":
        return ModelList(self.singles(), votes.view(*self.shape, -1, votes.shape[-1]))

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        return self.singles()

    def hardened(self) -> "ModelList":
        whole_votes = torch.eye(self.votes.shape[-1], dtype=torch.float64, device=self.device)
        return ModelList(self.singles(), whole_votes.expand(*self.shape, -1, -1))

    def weighted_importances(self, weights: Tensor) -> Tensor | None:
        found = [own for model in self.singles() if (own := model.importances()) is not None]
        return weights @ torch.stack(found) if found and len(found) == len(weights) else None

    def readers(self) -> list[Model]:
        return self.singles()

    def state(self) -> dict[str, Any]:
        return {"kind": "panel", "models": [model.state() for model in self.singles()], "votes": self.votes}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "ModelList":
        models = [Model.from_state(model) for model in state["models"]]
        votes = require_numbers(state["votes"], "votes", None, None, None, None)
        require(votes.shape[:2].numel() == len(models), "votes and models differ in number")
        if votes.shape[2]:
            require(all(model.n_outputs <= votes.shape[2] for model in models), "a model has too many classes")
        else:
            require(all(model.n_outputs == votes.shape[3] for model in models), "models differ in their outputs")
        return cls(models, votes)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        models, count = self.singles(), self.votes.shape[:2].numel()
        if models and len(models) != count:  # boosting decides its own length, so two fits need not agree
            self.models = nn.ModuleList(models[:count] + [copy.deepcopy(models[-1]) for _ in range(len(models), count)])


class Constant(Model, kind="constant"):
    """The same class shares for every row."""

    shares: Tensor

    def __init__(self, shares: Tensor, n_features: int) -> None:
        super().__init__()
        self.register_buffer("shares", shares)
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
        return {"kind": "constant", "shares": self.shares, "n_features": self.n_features}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Constant":
        return cls(require_numbers(state["shares"], "shares", None), int(state["n_features"]))
