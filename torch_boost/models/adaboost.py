"""AdaBoost's rounds as a model: a weighted vote, or a weighted median."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.checks import require, require_tensor
from torch_boost.models.ensemble import Constant, Ensemble, ModelList
from torch_boost.models.history import AdaBoostHistory
from torch_boost.models.median import running_medians, weighted_median


class BoostedClasses(Boosted, kind="boosted_classes"):
    """AdaBoost's weighted vote. A class that had no weight in training has the probability zero."""

    history: AdaBoostHistory
    live: Tensor  # [classes], bool: whether the class had weight in training

    def __init__(self, history: AdaBoostHistory, variant: str, stop_reason: str, live: Tensor) -> None:
        super().__init__(history, variant, stop_reason)
        self.register_buffer("live", live)

    @property
    def n_outputs(self) -> int:
        return len(self.live)

    def first(self, n_stages: int) -> "BoostedClasses":
        return BoostedClasses(self.history.part(n_stages), self.variant, self.stop_reason, self.live)

    def additive_terms(self) -> Ensemble | None:
        return self.ensemble.additive_terms()

    def learners(self) -> list[Model]:
        return self.ensemble.learners(self.history.leaf_weights[:, : self.n_outputs])

    def is_constant(self) -> bool:
        """Say whether no learner's vote depends on the row."""
        if isinstance(self.ensemble, ModelList):
            return all(isinstance(model, Constant) for model in self.ensemble.singles())
        return not self.history.importances().any()  # type: ignore[union-attr]

    def link(self, votes: Tensor) -> Tensor:
        """Return the class probabilities [rows, classes] of the summed `votes` [rows, 1 or classes]."""
        if len(self.live) == 1:
            return torch.ones_like(votes)
        if votes.shape[1] == 1:
            return (2 * torch.cat([-votes, votes], 1)).sigmoid()

        logits = 2 * votes
        if self.ensemble.shape[1] > 1:  # each class was boosted against the rest
            logits = logits.clamp(max=0) - (-logits.abs()).exp().log1p()  # log(sigmoid(logits))
        return logits.where(self.live.to(votes.device), -torch.inf).softmax(1)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "live": self.live}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedClasses":
        history = AdaBoostHistory.from_state(state["history"])
        live = state["live"]
        require_tensor(live, "live", torch.bool, None)

        n_votes = len(live) if len(live) > 2 else 1
        n_members = history.ensemble.shape[1]
        n_learner_classes = 2 if n_members > 1 else max(2, len(live))
        votes_match = history.ensemble.n_outputs == n_votes and n_members in (1, n_votes)
        leaves_match = history.leaf_weights.shape[1] == n_learner_classes
        require(votes_match and leaves_match and live.any(), "the classes do not match the votes")
        require((4 * history.ensemble.leaf_values.abs().sum()).isfinite(), "the votes are too large to add up")
        return cls(history, state["variant"], state["stop_reason"], live)


class BoostedValues(Boosted, kind="boosted_values"):
    """AdaBoost.R2's weighted median of the rounds' predictions, which is also the raw score."""

    history: AdaBoostHistory
    alphas: Tensor  # [rounds]

    def __init__(self, history: AdaBoostHistory, variant: str, stop_reason: str) -> None:
        super().__init__(history, variant, stop_reason)
        self.register_buffer("alphas", history.alphas[:, 0].to(self.ensemble.device))

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def row_width(self) -> int:
        return 5 * len(self.alphas)

    def scores(self, X: Input) -> Tensor:
        return weighted_median(self.ensemble.each(X)[..., 0], self.alphas)

    def link(self, raw: Tensor) -> Tensor:
        return raw

    def staged_raw(self, X: Input, first: int = 0, raw: Tensor | None = None) -> Iterator[Tensor]:
        predictions = torch.cat(list(self.ensemble.round_outputs(X)), 1)
        yield from running_medians(predictions, self.alphas, first)

    def state(self) -> dict[str, Any]:
        state = super().state()
        state["history"]["alphas"] = self.alphas[:, None]  # which `load_state_dict` may have replaced
        return state

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedValues":
        history = AdaBoostHistory.from_state(state["history"])
        require(len(history) and history.ensemble.n_outputs == 1, "a regressor needs one value from each round")
        require((history.alphas > 0).all(), "a vote is not positive")
        return cls(history, state["variant"], state["stop_reason"])
