"""A boosted estimator's fit in progress: the driver's rounds, the user's callbacks, and the resulting model."""

from collections.abc import Callable, Iterator
from typing import Any

from torch_boost.data.user_warnings import warn
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.ensembles.scoring import takes_three_arguments
from torch_boost.estimators.task import Task
from torch_boost.estimators.training import Training
from torch_boost.estimators.validation import ValidationRecord
from torch_boost.models.boosted import Boosted

Callback = Callable[[Any, int, dict[str, float]], Any]


class BoostingTraining(Training):
    """A step is one round."""

    unit = "round"
    resumable = True

    def __init__(self, estimator: Any, task: Task, driver: BoostingDriver, callbacks: list[Callback]) -> None:
        self._estimator = estimator
        self._task = task
        self._driver = driver
        self._callbacks = callbacks
        self._stop_reason: str | None = None
        self.steps = self._steps_with_callbacks() if callbacks else driver.run()
        self.total = driver.n_rounds

    def publish(self) -> None:
        self._publish(self._driver.model(stop_reason=self._stop_reason))

    def keep(self, n_rounds: int) -> None:
        self._publish(self._driver.model(n_rounds=n_rounds, stop_reason="early_stopping"))

    def finish(self) -> None:
        estimator = self._estimator
        driver = self._driver
        if estimator.early_stopping_rounds is not None:
            self._publish(driver.best_model(self._stop_reason))

        if driver.n_earlier and driver.n_rounds and estimator._model.n_stages == driver.n_earlier:
            warn(
                f"warm_start added no round to the model, though n_estimators allows {driver.n_rounds:,} more: "
                f"stop_reason_ is {estimator.stop_reason_!r}."
            )
        estimator._warn_if_useless()

    def _publish(self, model: Boosted) -> None:
        self._driver.validate()
        self._estimator._publish(self._task, model)
        validation = self._driver.validation
        if validation is not None:
            record = ValidationRecord(validation.min_rounds, validation.held_out_checksum)
            self._estimator._set_validation(validation.curves, record)

    def _steps_with_callbacks(self) -> Iterator[int]:
        for round_number, step in enumerate(self._driver.run(), self._driver.n_earlier + 1):
            yield step
            self.publish()
            was_added = self._estimator._model.n_stages == round_number  # AdaBoost's last step may add nothing
            if was_added and self._call_back(round_number):
                self._stop_reason = "callback"
                return

    def _call_back(self, round_number: int) -> bool:
        """Tell every callback of the latest round, and say whether one of them, on any rank, ends the fit."""
        estimator = self._estimator
        curves = {
            "train_loss": estimator.loss_curve_,
            "validation_error": estimator.validation_errors_,
            "validation_score": estimator.validation_scores_,
        }
        scores = {name: float(curve[-1]) for name, curve in curves.items() if curve is not None}

        def any_stops() -> bool:
            answers = [callback(estimator, round_number, dict(scores)) for callback in self._callbacks]
            return any(answers)

        ranks = self._task.ranks
        return any_stops() if ranks is None else any(ranks.each(any_stops))


def checked_callbacks(callbacks: Any) -> list[Callback]:
    """Return the argument `callbacks` as a list."""
    if callbacks is None:
        return []
    if not isinstance(callbacks, list | tuple):
        callbacks = [callbacks]
    for callback in callbacks:
        if not takes_three_arguments(callback):
            raise TypeError(
                f"callbacks must be a list of functions f(estimator, round, scores), not {callback!r:.80}. To stop "
                "early, set early_stopping_rounds."
            )
    return list(callbacks)
