"""Ensembles on several ranks.

Boosting runs its usual driver on every rank, but a rank predicts only its own rows. Bagging shares out the members.
"""

from collections.abc import Iterator
from functools import partial

from torch_boost.distributed.group import Group
from torch_boost.ensembles.bagging import Bagging
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.stump import StumpLearner
from torch_boost.learners.tree import TreeLearner
from torch_boost.learners.wrappers import Adjusted
from torch_boost.models.bagged import Draws
from torch_boost.models.ensemble import Ensemble


def works_by_columns(learner: Learner) -> bool:
    """Say whether `learner` can be fitted where no rank has all the features of a row."""
    if isinstance(learner, Adjusted | Bagging):
        return works_by_columns(learner.learner)
    return isinstance(learner, StumpLearner | TreeLearner)


class DistributedBagging:
    """Fits bagged members in waves. In each, every rank fits a chunk on the whole table and sends it to the others."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self.backend_name = "torch"  # as `Data.backend_name`, which a rank that has had no member cannot tell

    def fit(self, bagging: Bagging, data: Data, batch: Batch, draws: Draws) -> Iterator[Ensemble]:
        """Yield each wave's members, in their order."""
        group = self._group
        members = range(len(draws.seeds))

        def fit_own(wave: range) -> tuple[Ensemble | None, str]:
            first, last = (-(-rank * len(wave) // group.size) for rank in (group.rank, group.rank + 1))
            fitted = bagging.fit_members(data, batch, [draws], wave[first:last]).cpu() if first < last else None
            return fitted, data.backend_name

        if not members:
            return
        step = group.size * min(group.each(lambda: len(next(bagging.member_chunks(data, batch, [draws])))))
        for first in members[::step]:
            found = group.each(partial(fit_own, members[first : first + step]))
            parts = [part for part, _ in found if part is not None]
            self.backend_name = found[0][1]
            yield parts[0].joined(parts).to(data.device)
