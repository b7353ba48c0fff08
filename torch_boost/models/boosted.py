"""What the models of AdaBoost and of gradient boosting share."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model
from torch_boost.models.checks import require
from torch_boost.models.history import History

STOP_REASONS = ("n_estimators", "early_stopping", "callback", "time_limit", "perfect", "chance")


class Boosted(Model):
    """Each round's outputs are added to a *raw* score, and `link` turns that into the model's scores."""

    stage_name = "rounds"

    def __init__(self, history: History, variant: str, stop_reason: str) -> None:
        """`variant` is the algorithm or the loss."""
        super().__init__()
        require(isinstance(variant, str) and stop_reason in STOP_REASONS, "boosting's variant or stop is unknown")
        self.history = history
        self.ensemble = history.ensemble
        self.variant = variant
        self.stop_reason = stop_reason

    def link(self, raw: Tensor) -> Tensor:
        """Return the scores [rows, outputs] that a raw score stands for."""
        raise NotImplementedError

    @property
    def has_link(self) -> bool:
        return True

    @property
    def device(self) -> torch.device:
        return self.ensemble.device  # which a user may move by itself

    def raw_model(self) -> Model:
        """Return the module that gives the sum of the rounds."""
        return self.ensemble

    def scores(self, X: Input) -> Tensor:
        return self.link(self.ensemble.scores(X))

    def staged_raw(self, X: Input, first: int = 0, raw: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the raw score after each round from number `first` on, given `raw`, the one before that."""
        later_rounds = self.ensemble.part(first, self.n_stages) if first else self.ensemble
        for outputs in later_rounds.round_outputs(X):
            raw = outputs if raw is None else raw + outputs
            yield raw

    @property
    def n_stages(self) -> int:
        return len(self.history)

    def stages(self, X: Input) -> Iterator[Tensor]:
        return map(self.link, self.staged_raw(X))

    def records(self) -> dict[str, Tensor]:
        return self.history.records()

    def learners(self) -> list[Model]:
        """Return each learner as it was fitted, round by round."""
        return self.ensemble.singles()

    def importances(self) -> Tensor | None:
        return self.history.importances()

    def submodels(self) -> list[Model]:
        return [self.ensemble]

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "history": self.history.state(),
            "variant": self.variant,
            "stop_reason": self.stop_reason,
        }
