"""Boosted rounds as a model: class probabilities from the summed votes, or the weighted median of the values."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, require, require_tensor
from torch_boost.models.history import History
from torch_boost.models.model_list import Constant, ModelList

STOP_REASONS = ("n_estimators", "early_stopping", "perfect", "chance")


class Boosted(Model):
    """`variant` is the algorithm, or for regression the loss."""

    def __init__(self, rounds: History, variant: str, stop_reason: str) -> None:
        super().__init__()
        require(isinstance(variant, str) and stop_reason in STOP_REASONS, "boosting's variant or stop is unknown")
        self.rounds, self.ensemble, self.variant, self.stop_reason = rounds, rounds.model, variant, stop_reason

    def stages(self, X: Input) -> Iterator[Tensor]:
        """Yield `scores(X)` after each round."""
        raise NotImplementedError

    def learners(self) -> list[Model]:
        """Return each learner as it was fitted, round by round."""
        return self.ensemble.singles()

    def importances(self) -> Tensor | None:
        return self.rounds.importances()

    def readers(self) -> list[Model]:
        return [self.ensemble]

    def state(self) -> dict[str, Any]:
        return {"rounds": self.rounds.state(), "variant": self.variant, "stop_reason": self.stop_reason}


class BoostedClasses(Boosted, kind="boosted_classes"):
    """A class that had no weight in training has the probability zero."""

    live: Tensor  # [classes], bool

    def __init__(self, rounds: History, variant: str, stop_reason: str, live: Tensor) -> None:
        super().__init__(rounds, variant, stop_reason)
        self.register_buffer("live", live)

    @property
    def n_outputs(self) -> int:
        return len(self.live)

    @property
    def device(self) -> torch.device:
        return self.ensemble.device  # which a user may move by itself

    def scores(self, X: Input) -> Tensor:
        return self.probabilities(self.ensemble.scores(X))

    def staged_votes(self, X: Input) -> Iterator[Tensor]:
        """Yield the summed votes after each round."""
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for votes in self.ensemble.round_outputs(X):
            yield (total := total + votes)

    def stages(self, X: Input) -> Iterator[Tensor]:
        return map(self.probabilities, self.staged_votes(X))

    def learners(self) -> list[Model]:
        return self.ensemble.learners(self.rounds.leaf_weights[:, : self.n_outputs])

    def is_constant(self) -> bool:
        """Say whether no learner's vote depends on the row."""
        if isinstance(self.ensemble, ModelList):
            return all(isinstance(model, Constant) for model in self.ensemble.singles())
        return not self.rounds.importances().any()  # type: ignore[union-attr]

    def probabilities(self, votes: Tensor) -> Tensor:
        """Return the class probabilities [rows, classes] of the summed `votes` [rows, 1 or classes]."""
        if len(self.live) == 1:
            return torch.ones_like(votes)
        if votes.shape[1] == 1:
            return (2 * torch.cat([-votes, votes], 1)).sigmoid()
        logits = 2 * votes
        if self.ensemble.shape[1] > 1:  # the logarithm of each class's logistic
            logits = logits.clamp(max=0) - (-logits.abs()).exp().log1p()
        return logits.where(self.live.to(votes.device), -torch.inf).softmax(1)

    def state(self) -> dict[str, Any]:
        return {"kind": "boosted_classes", **super().state(), "live": self.live}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedClasses":
        rounds, live = History.from_state(state["rounds"]), state["live"]
        require_tensor(live, "live", torch.bool, None)
        n_votes, n_members = len(live) if len(live) > 2 else 1, rounds.model.shape[1]
        fits = rounds.model.n_outputs == n_votes and n_members in (1, n_votes)
        n_classes = 2 if n_members > 1 else max(2, len(live))
        require(fits and live.any() and rounds.leaf_weights.shape[1] == n_classes, "the classes do not match the votes")
        require((4 * rounds.model.votes.abs().sum()).isfinite(), "the votes are too large to add up")
        return cls(rounds, state["variant"], state["stop_reason"], live)


class BoostedValues(Boosted, kind="boosted_values"):
    """Drucker's weighted median: the lowest value at or below which half of the votes lie."""

    alphas: Tensor  # [rounds]

    def __init__(self, rounds: History, variant: str, stop_reason: str) -> None:
        super().__init__(rounds, variant, stop_reason)
        self.register_buffer("alphas", rounds.alphas[:, 0].to(self.ensemble.device))

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def row_width(self) -> int:
        return 4 * len(self.alphas)

    def scores(self, X: Input) -> Tensor:
        return weighted_median(self.ensemble.each(X)[..., 0], self.alphas)

    def stages(self, X: Input) -> Iterator[Tensor]:
        values = self.ensemble.each(X)[..., 0]
        return (weighted_median(values[:, :end], self.alphas[:end]) for end in range(1, len(self.alphas) + 1))

    def state(self) -> dict[str, Any]:
        return {"kind": "boosted_values", **super().state()}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedValues":
        rounds = History.from_state(state["rounds"])
        require(len(rounds) and rounds.model.n_outputs == 1, "a regressor needs one value from each round")
        require((rounds.alphas > 0).all(), "a vote is not positive")
        return cls(rounds, state["variant"], state["stop_reason"])


def weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    """Return the median [rows, 1] of `values` [rows, rounds] under `weights` [rounds]."""
    values, order = values.sort(1)
    below = weights[order].cumsum(1)
    return values.gather(1, (2 * below < below[:, -1:]).long().sum(1, keepdim=True))
