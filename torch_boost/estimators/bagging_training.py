"""A bagged estimator's fit in progress: its chunks of members, their draws, and the resulting model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch_boost.distributed.bagging import DistributedBagging
from torch_boost.ensembles.bagging import Bagging
from torch_boost.estimators.base import fitted
from torch_boost.estimators.out_of_bag import check_out_of_bag, score_out_of_bag, table_checksum
from torch_boost.estimators.task import Task
from torch_boost.estimators.training import Training
from torch_boost.estimators.warm_start import require_same
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.ensemble import Ensemble


class BaggingTraining(Training):
    """A step fits one chunk of the members, as a batch."""

    unit = "member"
    resumable = True

    def __init__(self, estimator: Any, bagging: Bagging, task: Task, earlier: BaggedModel | None) -> None:
        task = task._replace(batch=bagging.with_usable_features(task.data, task.batch))
        self._estimator = estimator
        self._bagging = bagging
        self._task = task
        self._on_ranks = None if task.ranks is None else DistributedBagging(task.ranks)

        self._chunks: list[Ensemble] = [] if earlier is None else [earlier.members.to(task.data.device)]
        self._n_earlier = self._n_members()
        draws = bagging.plan(task.batch, 0, self._n_earlier)
        self._draws = replace(draws, checksum=table_checksum(task, bagging.reads_numbers))
        self._earlier_draws = [] if earlier is None else [part.completed_by(draws) for part in earlier.draws]
        if estimator.oob_score:
            check_out_of_bag(bagging, task, self._draws, self._earlier_draws)

        self.steps = self._steps()
        self.total = len(draws.seeds)

    def _n_members(self) -> int:
        return sum(chunk.shape[0] for chunk in self._chunks)

    def _steps(self) -> Iterator[int]:
        for chunk in self._fit_chunks():
            if self._chunks:
                require_same(type(chunk) is type(self._chunks[0]), "kind of estimator")
            self._chunks.append(chunk)
            yield chunk.shape[0]

    def _fit_chunks(self) -> Iterator[Ensemble]:
        data = self._task.data
        batch = self._task.batch
        if self._on_ranks is not None:
            yield from self._on_ranks.fit(self._bagging, data, batch, self._draws)
            return
        for members in self._bagging.member_chunks(data, batch, [self._draws]):
            yield self._bagging.fit_members(data, batch, [self._draws], members)

    def publish(self) -> None:
        draws = list(self._earlier_draws)
        n_new = self._n_members() - self._n_earlier
        if n_new:
            draws.append(self._draws.first(n_new))

        model = self._bagging.model(self._chunks, draws)
        self._chunks = [model.members]
        self._estimator._publish(self._task, model)
        if self._on_ranks is not None:
            self._estimator.backend_ = self._on_ranks.backend_name

    def finish(self) -> None:
        if self._estimator.oob_score:
            score, predictions = score_out_of_bag(fitted(self._estimator), self._task, self._draws.checksum)
            self._estimator._set_out_of_bag(score, predictions)
