"""What boosting has produced so far: the ensemble, and the record of each round."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.models.base import normalised, require, require_numbers
from torch_boost.models.ensemble import Ensemble

PERFECT_VOTE = 18.0  # on top of all earlier votes; twice this score is a probability within 3e-16 of 1
_RECORD = ("errors", "alphas", "log_shrinks", "strengths")


@dataclass(frozen=True)
class History:
    """The record's tensors are float64 [rounds, members], on the CPU. A member that has stopped has zeros."""

    ensemble: Ensemble
    errors: Tensor
    alphas: Tensor  # the largest vote of any leaf; negative for a reversed learner
    log_shrinks: Tensor  # the logarithm of the factor by which the round changed the total weight
    strengths: Tensor  # the size of the vote, averaged over the weight
    leaf_weights: Tensor  # [leaves, classes]; no classes for regression

    def __len__(self) -> int:
        return len(self.errors)

    def part(self, n_rounds: int, members: slice = slice(None)) -> "History":
        """Return the earliest rounds of some members, without those at the end in which none of them voted."""
        n_rounds = min(n_rounds, int(self.alphas[:, members].any(1).sum()))
        numbers = self.ensemble.numbers()[:n_rounds, members]
        leaves = ragged.places(self.ensemble.leaf_counts(), numbers.flatten())
        record = (getattr(self, name)[:n_rounds, members] for name in _RECORD)
        return History(self.ensemble.take(numbers), *record, self.leaf_weights[leaves])  # type: ignore[call-arg]

    def then(self, later: "History") -> "History":
        """Return these rounds followed by `later`."""
        record = (torch.cat([getattr(self, name), getattr(later, name)]) for name in (*_RECORD, "leaf_weights"))
        return History(self.ensemble.joined([self.ensemble, later.ensemble]), *record)

    def perfect(self) -> Tensor:
        """Say which members [members] have had a learner without error, or a reversed one that was always wrong."""
        return torch.where(self.alphas < 0, self.errors == 1, (self.errors == 0) & (self.alphas > 0)).any(0)

    def stop_reason(self) -> str:
        """Say why boosting ended, given that it ended by itself."""
        return "perfect" if self.perfect().all() else "chance"

    def loss_curve(self) -> Tensor:
        """Return the total weight `U` after each round, averaged over the members."""
        return self.log_shrinks.cumsum(0).clamp(max=690).exp().mean(1)

    def records(self) -> dict[str, Tensor]:
        """Return each round's figures by name, averaged over the members."""
        return {"learner_error": self.errors.mean(1), "alpha": self.alphas.mean(1), "train_loss": self.loss_curve()}

    def importances(self) -> Tensor | None:
        """Return each feature's share of the votes that depend on a feature; zeros if there are none."""
        totals = self.ensemble.weighted_importances(self.strengths.flatten())
        return None if totals is None else normalised(totals)

    def state(self) -> dict[str, Any]:
        """Return everything as nested dicts of tensors."""
        return {"ensemble": self.ensemble.state(), **{name: getattr(self, name) for name in (*_RECORD, "leaf_weights")}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "History":
        """Check and rebuild what `state` returned."""
        ensemble = Ensemble.from_state(state["ensemble"])
        record = [require_numbers(state[name], name, *ensemble.shape).cpu() for name in _RECORD]
        record.append(require_numbers(state["leaf_weights"], "leaf_weights", None, None).cpu())
        require(len(record[-1]) == ensemble.leaf_counts().sum(), "leaves and their weights differ in number")
        return cls(ensemble, *record)


def outvoting(alphas: Tensor, perfect: Tensor, earlier: History | None) -> Tensor:
    """Return `alphas` [rounds, members], where each `perfect` learner outvotes all others, the `earlier` too."""
    reach = 0.0 if earlier is None else earlier.alphas.abs().sum(0)
    return torch.where(perfect, reach + (alphas * ~perfect).sum(0) + PERFECT_VOTE, alphas)
