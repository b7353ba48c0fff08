"""Different models over one table, combined into one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.base import Model, keeps_row_data, normalised
from torch_boost.models.checks import require, require_tensor
from torch_boost.models.combiners import Combiner, Stacker, WeightedSum, as_log_probabilities, combiner_from_state
from torch_boost.models.ensemble import Ensemble, ModelList, one_hot, summed_offsets, summed_terms
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.intervals import Intervals


@dataclass(frozen=True)
class OutOfFold:
    """How the members did on rows that they had not seen. The tensors are float64, on the CPU."""

    predictions: Tensor | None  # [members, rows, outputs]; NaN in rows that no fold held out; None from a file
    scores: Tensor  # [members + 1]: the members', then the blend's
    shares: Tensor  # [members]: each one's weight in the blend
    metric: str
    seconds: Tensor | None = None  # [members]: how long each took to fit
    n_rows: int | None = None  # of a table by whose size the members' settings were chosen
    intervals: Intervals | None = None
    blended: Tensor | None = None  # [rows, outputs]: by a combiner that has not seen the row either; only for Auto

    def state(self) -> dict[str, Any]:
        """Return the fields. The predictions nearly give away each row's target, so a file leaves them out."""
        return vars(self) | {
            "predictions": self.predictions if keeps_row_data() else None,
            "blended": self.blended if keeps_row_data() else None,
            "intervals": None if self.intervals is None else vars(self.intervals),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], n_members: int, n_outputs: int) -> "OutOfFold":
        """Check and rebuild a record from its fields."""
        if state.get("intervals") is not None:
            state = state | {"intervals": Intervals.from_state(state["intervals"])}
        record = cls(**state)
        if record.seconds is not None:
            require_tensor(record.seconds, "seconds", torch.float64, n_members)
        if record.predictions is not None:
            require_tensor(record.predictions, "predictions", torch.float64, n_members, None, n_outputs)
        if record.blended is not None:
            require_tensor(record.blended, "blended", torch.float64, None, n_outputs)
        require_tensor(record.scores, "scores", torch.float64, n_members + 1)
        require_tensor(record.shares, "shares", torch.float64, n_members)
        return record


class Blend(Model, kind="blend"):
    """All members share one class axis. Under a `hard` vote, each gives one whole vote to the class it predicts."""

    def __init__(
        self, members: dict[str, Model], combiner: Combiner, hard: bool = False, out_of_fold: OutOfFold | None = None
    ) -> None:
        super().__init__()
        self.names = list(members)
        self.members = nn.ModuleList(members.values())
        self.combiner = combiner
        self.hard = hard
        self.out_of_fold = out_of_fold

    @property
    def n_outputs(self) -> int:
        return self.submodels()[0].n_outputs

    @property
    def row_width(self) -> int:
        return 3 * len(self.members) * self.n_outputs + self.combiner.row_width

    def outputs(self, X: Input, chosen: Sequence[int] | None = None) -> list[Tensor]:
        """Return the output [rows, outputs] of each member, or of the `chosen` ones."""
        members = self.submodels()
        if chosen is not None:
            members = [members[index] for index in chosen]
        if self.hard:
            return [one_hot(member.choices(X), self.n_outputs) for member in members]
        return [member.chunked_scores(X) for member in members]

    def scores(self, X: Input) -> Tensor:
        if self.combiner.on_logits:
            return self.logits(X).softmax(1)
        used = self.combiner.uses(len(self.members))
        return self.combiner(self.outputs(X, used), X)

    def logits(self, X: Input) -> Tensor:
        """Return the weighted mean of the members' logits [rows, classes]."""
        assert isinstance(self.combiner, WeightedSum)
        members = self.submodels()
        return self.combiner.weighted([_logits(members[index], X) for index in self.combiner.uses(len(members))])

    @property
    def has_link(self) -> bool:
        return self.combiner.on_logits

    @property
    def link_name(self) -> str:
        """What turns the sum of the `additive_terms` into the scores: "identity", "logit" or "softmax"."""
        if not self.combiner.on_logits:
            return "identity"
        return "softmax" if self.n_outputs > 2 else "logit"

    def importances(self) -> Tensor | None:
        if not isinstance(self.combiner, WeightedSum):
            return None

        weighted = []
        for weight, member in zip(self.combiner.weights.tolist(), self.submodels(), strict=True):
            if not weight:
                continue
            importances = member.importances()
            if importances is None:
                return None
            weighted.append(weight * importances)
        return normalised(torch.stack(weighted).sum(0)) if weighted else None

    def stages(self, X: Input) -> Iterator[Tensor]:
        members = self.uniform_members()
        assert members is not None, "only a plain mean has stages"
        return members.running_means(X)

    def uniform_members(self) -> ModelList | None:
        if not isinstance(self.combiner, WeightedSum) or not self.combiner.is_plain_mean():
            return None
        members = ModelList.of(self.submodels())
        return members.hardened() if self.hard else members

    def additive_terms(self) -> Ensemble | None:
        if self.hard or not isinstance(self.combiner, WeightedSum):
            return None
        members, weights = self._weighted_members()
        if not self.combiner.on_logits:
            return summed_terms(members, weights)

        terms = [trees for trees in map(_logit_terms, members) if trees is not None]
        return summed_terms(terms, weights) if len(terms) == len(members) else None

    def offset_weights(self) -> dict[int, Tensor]:
        return summed_offsets(*self._weighted_members())

    def _weighted_members(self) -> tuple[list[Model], list[float]]:
        """Return the members that a weighted sum uses, and their weights."""
        assert isinstance(self.combiner, WeightedSum)
        weights = self.combiner.weights
        if self.combiner.mean:
            weights = weights / weights.sum()
        members = self.submodels()
        used = list(self.combiner.uses(len(members)))
        return [members[index] for index in used], weights[used].tolist()

    def submodels(self) -> list[Model]:
        return list(self.members)  # type: ignore[arg-type]

    def check_columns(self, n_categories: list[int]) -> None:
        super().check_columns(n_categories)
        self.combiner.check(len(self.members), self.n_outputs, n_categories)

    def check_savable(self) -> None:
        parts = {f"member {name!r}": member for name, member in zip(self.names, self.submodels(), strict=True)}
        if isinstance(self.combiner, Stacker):
            parts["final_estimator"] = self.combiner.final
        for name, part in parts.items():
            try:
                part.check_savable()
            except TypeError as error:
                raise TypeError(f"The {name} prevents saving. {error}") from error

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "members": [member.state() for member in self.submodels()],
            "combiner": self.combiner.state(),
            "names": self.names,
            "hard": self.hard,
            "out_of_fold": None if self.out_of_fold is None else self.out_of_fold.state(),
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        names = state["names"]
        models = [Model.from_state(member) for member in state["members"]]
        require(all(isinstance(name, str) for name in names), "a member's name is not text")
        require(len(set(names)) == len(names) == len(models), "names and members differ in number")
        require(len({model.n_outputs for model in models}) == 1, "the members differ in their outputs")

        out_of_fold = None
        if state["out_of_fold"] is not None:
            out_of_fold = OutOfFold.from_state(state["out_of_fold"], len(models), models[0].n_outputs)

        members = dict(zip(names, models, strict=True))
        return cls(members, combiner_from_state(state["combiner"]), bool(state["hard"]), out_of_fold)


class FoldMean(Blend, kind="fold_mean"):
    """The mean of one learner's models, each of which was fitted without one fold."""

    @classmethod
    def of(cls, models: Sequence[Model], on_logits: bool) -> Self:
        weights = torch.ones(len(models), dtype=torch.float64, device=models[0].device)
        members = {f"fold {number}": model for number, model in enumerate(models)}
        return cls(members, WeightedSum(weights, mean=True, on_logits=on_logits))


def _logit_scale(model: Model) -> float | None:
    """Return what turns a boosted classifier's raw scores into its logits, if a factor does."""
    if isinstance(model, GradientBoosted):
        return 1.0
    if isinstance(model, BoostedClasses) and model.n_outputs == 2:
        return 2.0
    return None


def _logits(model: Model, X: Input) -> Tensor:
    """Return a classifier's logits [rows, classes]. Raw scores stay exact where probabilities would saturate."""
    if isinstance(model, Blend) and model.combiner.on_logits:
        return model.logits(X)
    scale = _logit_scale(model)
    if scale is None:
        return as_log_probabilities(model.chunked_scores(X))

    assert isinstance(model, GradientBoosted | BoostedClasses)
    raw = scale * model.raw_model().chunked_scores(X)
    return torch.cat([torch.zeros_like(raw), raw], 1) if model.n_outputs == 2 else raw


def _logit_terms(model: Model) -> Model | None:
    """Return the trees whose sum is a classifier's logits, or of two classes its log odds, if there are such."""
    if isinstance(model, Blend) and model.combiner.on_logits:
        return model.additive_terms()
    scale = _logit_scale(model)
    if scale is None:
        return None
    trees = model.additive_terms()
    return trees.with_leaf_values(trees.leaf_values * scale) if isinstance(trees, Ensemble) else None
