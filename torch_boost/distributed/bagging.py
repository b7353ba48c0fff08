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
        if not members:
            return

        def local_chunk_size() -> int:
            return len(next(bagging.member_chunks(data, batch, [draws])))

        def fit_local_chunk(wave: range) -> tuple[Ensemble | None, str]:
            chunk = wave[group.even_spans(len(wave))[group.rank]]
            fitted = bagging.fit_members(data, batch, [draws], chunk).cpu() if chunk else None
            return fitted, data.backend_name

        wave_size = group.size * min(group.each(local_chunk_size))
        for first in members[::wave_size]:
            by_rank = group.each(partial(fit_local_chunk, members[first : first + wave_size]))
            _, self.backend_name = by_rank[0]  # the first rank has a member in every wave
            parts = [fitted for fitted, _ in by_rank if fitted is not None]
            yield parts[0].joined(parts).to(data.device)
