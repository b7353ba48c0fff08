"""A fit in progress, which `fit` runs to its end and Lightning takes a step at a time."""

from collections.abc import Iterator
from typing import Any

from torch_boost.estimators.base import Estimator
from torch_boost.estimators.ranks import find_ranks, verbose_on_rank
from torch_boost.estimators.runtime import check_n_jobs, check_verbose, progress, training_mode
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.learners.interface import Learner
from torch_boost.models.ensemble import Ensemble


class Training:
    """A fit, as steps. The estimator is untouched until `publish`, so a fit that fails before keeps the last model.

    With `distributed=True`, the ranks talk in `steps`, `publish` and `finish`, so all must call them alike.
    """

    steps: Iterator[int]  # does the work, and yields how many units each step has finished
    total: int  # the number of units
    unit: str  # such as "round"
    resumable = False  # whether `publish` may be called between steps, and `warm_start` goes on from there

    def publish(self) -> None:
        """Give the estimator its model."""
        raise NotImplementedError

    def finish(self) -> None:
        """Add what only a complete model has, such as the out-of-bag score."""

    def keep(self, n_rounds: int) -> None:
        """Publish only the first `n_rounds` of boosting. Other models stay whole."""


class LearnerTraining(Training):
    """The training of a model that is complete only at the end: a stump, a tree, a net or a blend."""

    def __init__(self, estimator: Estimator, learner: Learner, task: Task) -> None:
        self._estimator = estimator
        self._learner = learner
        self._task = task
        self._models: Ensemble
        self.steps = (1 for _ in self._fit())
        self.total = learner.n_steps
        self.unit = learner.step_name

    def _fit(self) -> Iterator[None]:
        self._models = yield from self._learner.steps(self._task.data, self._task.batch)
        yield

    def publish(self) -> None:
        has_several_targets = self._task.batch.n_targets > 1  # then the model is a tree for each
        model = self._models if has_several_targets else self._models.singles()[0]
        self._estimator._publish(self._task, model)


def run_fit(estimator: Estimator, rows: LabelledRows, **options: Any) -> None:
    """Start the estimator's training with its `_begin`, and run that to the end."""
    verbose = estimator.verbose
    ranks = find_ranks(estimator, rows.X)
    if ranks is not None:
        ranks.each(lambda: check_n_jobs(estimator.n_jobs))
        ranks.each(lambda: check_verbose(estimator.verbose))
        verbose = verbose_on_rank(verbose, ranks)

    with training_mode(estimator.n_jobs):
        training = estimator._begin(rows, **options)
        with progress(verbose, training.total, training.unit) as advance:
            for n_units in training.steps:
                advance(n_units)
        training.publish()
        training.finish()


def begin_training(estimator: Estimator, rows: LabelledRows, **options: Any) -> Training:
    """Return `fit` as steps, for a caller that takes them itself. `options` are those of the family's `_begin`."""
    return estimator._begin(rows, **options)
