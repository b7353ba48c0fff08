"""What boosting has produced so far: the ensemble, and the record of each round."""

from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.models.base import normalised
from torch_boost.models.checks import require, require_numbers, require_tensor
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.repeated_sets import with_repeats, without_repeats


@dataclass(frozen=True)
class History:
    """The record's tensors are float64 [rounds, members], on the CPU. A member that has stopped has zeros."""

    ensemble: Ensemble
    strengths: Tensor  # how much each learner counts in the importances

    def __len__(self) -> int:
        return len(self.strengths)

    def _record(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}

    def part(self, n_rounds: int, members: slice | Tensor = slice(None)) -> Self:
        """Return the earliest rounds of some members."""
        record = {name: values[:n_rounds, members] for name, values in self._record().items()}
        ensemble = self.ensemble.take(self.ensemble.numbers()[:n_rounds, members])
        return type(self)(ensemble, **record)

    def then(self, later: Self) -> Self:
        """Return these rounds followed by `later`."""
        record = {name: torch.cat([values, getattr(later, name)]) for name, values in self._record().items()}
        return type(self)(self.ensemble.joined([self.ensemble, later.ensemble]), **record)

    def stop_reason(self) -> str:
        """Say why boosting ended, given that it ended by itself."""
        raise NotImplementedError

    def loss_curve(self) -> Tensor:
        """Return the training loss after each round."""
        raise NotImplementedError

    def records(self) -> dict[str, Tensor]:
        """Return each round's figures by name, averaged over the members."""
        return {"train_loss": self.loss_curve()}

    def importances(self) -> Tensor | None:
        """Return the feature importances, weighted by the strengths; zeros if no learner depends on a feature."""
        totals = self.ensemble.weighted_importances(self.strengths.flatten())
        return None if totals is None else normalised(totals)

    def state(self) -> dict[str, Any]:
        """Return everything as nested dicts of tensors."""
        return {"ensemble": self.ensemble.state(), **self._record()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Check and rebuild what `state` returned."""
        ensemble = Ensemble.from_state(state["ensemble"])
        record = {}
        for entry in fields(cls):
            if entry.name != "ensemble" and entry.default is MISSING:
                shape = entry.metadata.get("shape", ensemble.shape)
                values = state[entry.name]
                known = values.masked_fill(values.isnan(), 0.0) if entry.metadata.get("allow_nan") else values
                require_numbers(known, entry.name, *shape)
                record[entry.name] = values.cpu()
        return cls(ensemble, **record)


class StatisticSplits(NamedTuple):
    """What the sets of categories were made from, which only a warm start on the same rows needs. On the CPU."""

    cuts: Tensor  # [splits, 2], int32: the number of a target statistic and its last bin that goes left, or -1
    checksums: Tensor  # [rounds, members], int64: of the statistics that a tree was grown on, or -1


@dataclass(frozen=True)
class GradientHistory(History):
    """A member is an output. A strength is the square root of a tree's gain, since the gain could overflow."""

    # The mean over the training rows, after the round. It is NaN for a round that another library trained.
    losses: Tensor = field(metadata={"allow_nan": True})
    statistics: StatisticSplits | None = None  # if any round had target statistics

    def part(self, n_rounds: int, members: slice | Tensor = slice(None)) -> Self:
        history = super().part(n_rounds, members)
        if self.statistics is None:
            return history
        cuts, checksums = self.statistic_splits()
        trees = self.ensemble.numbers()[:n_rounds, members].flatten().cpu()
        splits = ragged.indices(self.ensemble.leaf_counts() - 1, trees)
        return replace(history, statistics=StatisticSplits(cuts[splits], checksums[:n_rounds, members]))

    def then(self, later: Self) -> Self:
        history = super().then(later)
        if self.statistics is None and later.statistics is None:
            return history
        pairs = zip(self.statistic_splits(), later.statistic_splits(), strict=True)
        return replace(history, statistics=StatisticSplits(*map(torch.cat, pairs)))

    def statistic_splits(self) -> StatisticSplits:
        """Return `statistics`; or blanks, if there are none or `load_state_dict` has brought in other trees."""
        n_splits = int((self.ensemble.leaf_counts() - 1).sum())
        if self.statistics is not None and len(self.statistics.cuts) == n_splits:
            return self.statistics
        cuts = self.strengths.new_full((n_splits, 2), -1, dtype=torch.int32)
        return StatisticSplits(cuts, torch.full_like(self.strengths, -1, dtype=torch.int64))

    def state(self) -> dict[str, Any]:
        state = super().state()
        if self.statistics is not None:
            state["statistics"] = self.statistic_splits()._asdict()
            state["ensemble"] = without_repeats(state["ensemble"])
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        if "statistics" not in state:
            return super().from_state(state)
        history = super().from_state(state | {"ensemble": with_repeats(state["ensemble"])})
        cuts = state["statistics"]["cuts"]
        checksums = state["statistics"]["checksums"]
        require_tensor(cuts, "cuts", torch.int32, int((history.ensemble.leaf_counts() - 1).sum()), 2)
        require_tensor(checksums, "checksums", torch.int64, *history.ensemble.shape)
        return replace(history, statistics=StatisticSplits(cuts.cpu(), checksums.cpu()))

    def loss_curve(self) -> Tensor:
        return self.losses[:, 0].clone()

    def importances(self) -> Tensor | None:
        gains = (self.strengths / self.strengths.max()).nan_to_num().square()
        return History(self.ensemble, gains).importances()


@dataclass(frozen=True)
class AdaBoostHistory(History):
    """A strength is the size of a learner's vote, averaged over the weight."""

    errors: Tensor
    alphas: Tensor  # the largest vote of any leaf; negative for a reversed learner
    log_shrinks: Tensor  # the logarithm of the factor by which the round changed the total weight
    leaf_weights: Tensor = field(metadata={"shape": (None, None)})  # [leaves, classes]; no classes for regression

    def part(self, n_rounds: int, members: slice | Tensor = slice(None)) -> Self:
        """Return the earliest rounds of some members, without those at the end in which none of them voted."""
        n_voting_rounds = int(self.alphas[:, members].any(1).sum())
        n_rounds = min(n_rounds, n_voting_rounds)
        learners = self.ensemble.numbers()[:n_rounds, members].flatten()
        leaves = ragged.indices(self.ensemble.leaf_counts(), learners)
        return replace(super().part(n_rounds, members), leaf_weights=self.leaf_weights[leaves])

    def perfect(self) -> Tensor:
        """Say which members [members] have had a learner without error, or a reversed one that was always wrong."""
        always_right = (self.alphas > 0) & (self.errors == 0)
        always_wrong = (self.alphas < 0) & (self.errors == 1)
        return (always_right | always_wrong).any(0)

    def stop_reason(self) -> str:
        return "perfect" if self.perfect().all() else "chance"

    def loss_curve(self) -> Tensor:
        """Return the total weight `U` after each round, averaged over the members."""
        return self.log_shrinks.cumsum(0).clamp(max=690).exp().mean(1)  # exp overflows soon after

    def records(self) -> dict[str, Tensor]:
        return {"learner_error": self.errors.mean(1), "alpha": self.alphas.mean(1), **super().records()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        history = super().from_state(state)
        n_leaves = history.ensemble.leaf_counts().sum()
        require(len(history.leaf_weights) == n_leaves, "leaves and their weights differ in number")
        return history
