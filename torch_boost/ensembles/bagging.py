"""Bagging: the members' draws are a batch of counts over the one table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import MAX_ROWS, check_members
from torch_boost.data.rows import Input
from torch_boost.data.targets import class_factors
from torch_boost.kernels.draws import draw_features
from torch_boost.kernels.hashing import Stream, child_seeds
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_amount, check_choice, check_flag, count_features, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.bagged import MOST_CHANCES, BaggedModel, Draws
from torch_boost.models.ensemble import Ensemble, ModelList

MEMBER_BYTES = 128  # at the least: a seed, a leaf, and their copies while the members are joined


@dataclass(frozen=True)
class Bagging(Learner):
    """Rows are drawn from those that have weight, evenly or by `class_weight`, and keep their own, with a mean of 1.

    A member's draws depend only on the seed and its number, never on the chunk that it is fitted in.
    """

    learner: Learner
    n_members: int
    max_samples: Any = None
    max_features: Any = None
    bootstrap: bool = True
    voting: str = "soft"
    memory_budget: int | None = None
    class_weight: Any = None  # only with `bootstrap`
    most_at_once: int | None = None

    def __post_init__(self) -> None:
        whole_number("n_estimators", self.n_members)
        if self.max_samples is not None:
            check_amount("max_samples", self.max_samples, most_share=MAX_ROWS)
        count_features(self.max_features, None)
        check_flag("bootstrap", self.bootstrap)
        check_choice("voting", self.voting, ("soft", "hard"))
        if self.memory_budget is not None:
            whole_number("memory_budget", self.memory_budget)

    @property
    def reads_numbers(self) -> bool:
        return self.learner.reads_numbers

    def fit(self, data: Data, batch: Batch) -> ModelList:
        check_members(self.n_members, "members", len(batch) * MEMBER_BYTES)
        draws = [self.plan(batch, owner) for owner in range(len(batch))]
        parts = [self.fit_members(data, batch, draws, chunk) for chunk in self.member_chunks(data, batch, draws)]
        members = parts[0].joined(parts)
        numbers = members.numbers().split(self.n_members)
        return ModelList.of([self.model([members.take(own)], [plan]) for own, plan in zip(numbers, draws, strict=True)])

    def plan(self, batch: Batch, owner: int, first: int = 0) -> Draws:
        """Return the draws of one ensemble of `batch`, from its member number `first` on."""
        copies = batch.counts[owner]
        features = batch.features[owner].cpu()
        n_rows = int(copies.sum())
        size = n_rows if self.max_samples is None else self.max_samples
        size = int(size) if isinstance(size, Integral) else max(1, round(size * n_rows))
        if size > MAX_ROWS:
            raise ValueError(f"max_samples asks for {size:,} rows in each draw; the limit is {MAX_ROWS:,}.")
        if size > n_rows and not self.bootstrap:
            raise ValueError(
                f"max_samples asks for {size:,} different rows, but only {n_rows:,} have weight. Draw fewer, or set "
                "bootstrap=True."
            )
        n_features = count_features(self.max_features, len(features))
        odd = (copies != 1).nonzero()[:, 0]
        check_members(self.n_members, "members", MEMBER_BYTES + 24 * len(features) * (n_features < len(features)))
        seeds = child_seeds(batch.seeds[owner].cpu(), Stream.MEMBERS, torch.arange(first, self.n_members, device="cpu"))
        features = draw_features(features, n_features, seeds) if n_features < len(features) else features[None]
        odd_rows = torch.stack([odd, copies[odd]]).cpu()
        features = features.expand(len(seeds), -1)
        chances = self._chances(batch, owner)
        return Draws(seeds, features, size, bool(self.bootstrap), len(copies), odd_rows, chances)

    def _chances(self, batch: Batch, owner: int) -> Tensor | None:
        """Return the rows' class weights as whole numbers; None where they are all alike.

        As weights they would change nothing in a pure leaf, and a full tree has no others.
        """
        if self.class_weight is None:
            return None
        own = batch.take(torch.tensor([owner], device="cpu"))
        classes, codes = own.named_by(self.class_weight)
        y = codes[0].cpu().numpy()
        masses = own.masses()[0].cpu().numpy()
        factors = class_factors(self.class_weight, classes, y, masses)[y] * (masses > 0)
        if not factors.any():
            raise ValueError("class_weight leaves every row with zero weight.")
        chances = np.maximum(np.rint(factors / factors.max() * MOST_CHANCES), factors > 0).astype(np.int32)
        return None if (chances[masses > 0] == MOST_CHANCES).all() else torch.from_numpy(chances)

    def member_chunks(self, data: Data, batch: Batch, draws: Sequence[Draws]) -> Iterator[range]:
        """Cut the members of all `draws`, numbered through, to the memory budget."""
        members = range(len(draws) * len(draws[0].seeds))
        return self.learner.chunks(data, batch.n_classes, members, self.memory_budget, self.most_at_once)

    def fit_members(self, data: Data, batch: Batch, draws: Sequence[Draws], chunk: range) -> Ensemble:
        """Fit one chunk of members as one batch."""
        each = len(draws[0].seeds)
        drawn = []
        for owner in range(chunk[0] // each, chunk[-1] // each + 1):
            own = slice(max(0, chunk.start - owner * each), chunk.stop - owner * each)
            plan = draws[owner]
            with data.between_kernels():
                drawn.append((plan.counts(own, data.device), plan.features[own], plan.seeds[own]))
        counts, features, seeds = (_cat(column).to(data.device) for column in zip(*drawn, strict=True))
        if batch.weights is not None:
            masses = batch.masses()
            batch = batch.weighted(masses.div_(masses.amax(1, keepdim=True)))
        members = batch.take(torch.tensor(chunk, device="cpu") // each)
        return self.learner.fit(data, replace(members, counts=counts, features=features, seeds=seeds))

    def model(self, parts: Sequence[Ensemble], draws: Sequence[Draws]) -> BaggedModel:
        """Return the fitted chunks as one model."""
        return BaggedModel(parts[0] if len(parts) == 1 else parts[0].joined(parts), self.voting == "hard", draws)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return 16 * data.n_rows  # its own members are chunked by themselves


def _cat(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def out_of_bag(model: BaggedModel, X: Input, checksum: int | None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield, after each member, the summed votes [rows, outputs] of those that did not draw a row, and their number.

    `X` is the training table, with this `checksum`. A member that was drawn from another has no vote, since it is
    unknown which of these rows it saw. The two tensors are updated in place.
    """
    if any(draws.n_rows != len(X) for draws in model.draws):
        raise ValueError("Out-of-bag results need the very rows that all the members were trained on.")
    total = torch.zeros((len(X), model.n_outputs), dtype=torch.float64, device=model.device)
    n_voters = total.new_zeros(len(X), dtype=torch.int64)
    votes = model.ensemble.round_outputs(X)
    for draws in model.draws:
        for member in range(len(draws.seeds)):
            left_out = draws.counts(slice(member, member + 1), model.device)[0] == 0
            left_out &= draws.checksum in (None, checksum)
            yield total.add_(next(votes) * left_out[:, None]), n_voters.add_(left_out)
