"""Different models over one table, combined into one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, normalised, require, require_tensor
from torch_boost.models.combiners import Combiner, Stacker, WeightedSum, combiner_from_state
from torch_boost.models.ensemble import Ensemble, ModelList, one_hot, summed_terms


@dataclass(frozen=True)
class OutOfFold:
    """How the members did on rows that they had not seen. The tensors are float64, on the CPU."""

    predictions: Tensor  # [members, rows, outputs]; NaN in rows that no fold held out
    scores: Tensor  # [members + 1]: the members', then the blend's
    shares: Tensor  # [members]
    metric: str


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
        return self.readers()[0].n_outputs

    @property
    def row_width(self) -> int:
        return 3 * len(self.members) * self.n_outputs + self.combiner.row_width

    def outputs(self, X: Input, chosen: Sequence[int] | None = None) -> list[Tensor]:
        """Return the output [rows, outputs] of each member, or of the `chosen` ones."""
        members = self.readers() if chosen is None else [self.readers()[place] for place in chosen]
        return [one_hot(member.choices(X), self.n_outputs) if self.hard else member.on(X) for member in members]

    def scores(self, X: Input) -> Tensor:
        return self.combiner(self.outputs(X, self.combiner.uses(len(self.members))), X)

    def importances(self) -> Tensor | None:
        if not isinstance(self.combiner, WeightedSum):
            return None
        pairs = zip(self.combiner.weights.tolist(), self.readers(), strict=True)
        found = [(weight, member.importances()) for weight, member in pairs if weight]
        parts = [weight * own for weight, own in found if own is not None]
        return normalised(torch.stack(parts).sum(0)) if parts and len(parts) == len(found) else None

    def stages(self, X: Input) -> Iterator[Tensor]:
        members = self.uniform_members()
        assert members is not None, "only a plain mean has stages"
        return members.running_means(X)

    def uniform_members(self) -> ModelList | None:
        if not isinstance(self.combiner, WeightedSum):
            return None
        weights = self.combiner.weights
        members = ModelList.of(self.readers())
        if not (weights == weights[0]).all() or not (self.combiner.mean or abs(weights.sum() - 1) < 1e-12):
            return None
        return members.hardened() if self.hard else members

    def additive_terms(self) -> Ensemble | None:
        if self.hard or not isinstance(self.combiner, WeightedSum):
            return None
        used = list(self.combiner.uses(len(self.members)))
        weights = self.combiner.weights
        shares = weights / weights.sum() if self.combiner.mean else weights
        return summed_terms([self.readers()[member] for member in used], shares[used].tolist())

    def readers(self) -> list[Model]:
        return list(self.members)  # type: ignore[arg-type]

    def check_columns(self, n_categories: list[int]) -> None:
        super().check_columns(n_categories)
        self.combiner.check(len(self.members), self.n_outputs, n_categories)

    def check_savable(self) -> None:
        parts = {f"member {name!r}": member for name, member in zip(self.names, self.readers(), strict=True)}
        if isinstance(self.combiner, Stacker):
            parts["final_estimator"] = self.combiner.final
        for name, part in parts.items():
            try:
                part.check_savable()
            except TypeError as error:
                raise TypeError(f"The {name} prevents saving. {error}") from error

    def state(self) -> dict[str, Any]:
        members = [member.state() for member in self.readers()]
        about = {"names": self.names, "hard": self.hard, "out_of_fold": self.out_of_fold and vars(self.out_of_fold)}
        return {"kind": self.kind, "members": members, "combiner": self.combiner.state(), **about}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Blend":
        names = state["names"]
        models = [Model.from_state(member) for member in state["members"]]
        require(all(isinstance(name, str) for name in names), "a member's name is not text")
        require(len(set(names)) == len(names) == len(models), "names and members differ in number")
        require(len({model.n_outputs for model in models}) == 1, "the members differ in their outputs")
        out_of_fold = None if state["out_of_fold"] is None else OutOfFold(**state["out_of_fold"])
        if out_of_fold is not None:
            shape = (len(models), None, models[0].n_outputs)
            require_tensor(out_of_fold.predictions, "predictions", torch.float64, *shape)
            require_tensor(out_of_fold.scores, "scores", torch.float64, len(models) + 1)
            require_tensor(out_of_fold.shares, "shares", torch.float64, len(models))
        members = dict(zip(names, models, strict=True))
        return cls(members, combiner_from_state(state["combiner"]), bool(state["hard"]), out_of_fold)
