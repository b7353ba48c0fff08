"""Bagging on several ranks, which share out the members."""

from collections.abc import Iterator
from functools import partial

from torch_boost.distributed.group import Group
from torch_boost.ensembles.bagging import Bagging
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.models.bagged import Draws
from torch_boost.models.ensemble import Ensemble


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
