"""Scoring a module's model on all ranks, and recording the scores. Every rank must call the same methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch_boost.lightning.data import TableData
from torch_boost.lightning.metrics import (
    PREFIXES,
    Predictions,
    join_batches,
    measure_part,
    measure_rows,
    model_size,
    monitored_scorers,
    predict_batch,
)
from torch_boost.lightning.progress import Progress, RowCheck
from torch_boost.lightning.ranks import from_every_rank


@dataclass(frozen=True)
class Evaluator:
    """Scores the model that `estimator` holds now."""

    estimator: Any
    trainer: Any
    data: TableData | None  # None if the trainer was given loaders
    progress: Progress
    scorers: Sequence[str]  # beside those that callbacks monitor

    def predict(self, batch: Any) -> list[Predictions]:
        """Return the predictions of every rank that has rows in a batch of `(X, y)` or `(X, y, weights)`."""
        columns = batch[:2] if self.progress["earlier_release"] else batch[:3]  # its recorded scores have no weights
        by_rank = from_every_rank(self.trainer, lambda: predict_batch(self.estimator, *columns))
        return [predictions for predictions in by_rank if predictions is not None]

    def record(self, part: str, batches: Sequence[Predictions]) -> dict[str, float]:
        """Return the metrics of a part's `batches`, and add them to the history."""
        if not batches:
            return {}
        metrics = self._measure(part, batches)
        self.progress["scores"].setdefault(model_size(self.estimator), {}).update(metrics)
        return metrics

    def check_unseen(self, part: str) -> None:
        """Refuse a part that may hold rows on which the model was trained. Loaders are taken on trust."""
        if self.data is not None:
            self.row_check(self.data).before_scoring(part)

    def row_check(self, data: TableData) -> RowCheck:
        def measure(part: str) -> dict[str, float]:
            return self._measure(part, self.predict(data.parts[part]))

        data.setup()  # anew, if a checkpoint has since brought an earlier release's draw
        return RowCheck(self.progress, data, model_size(self.estimator), measure)

    def _measure(self, part: str, batches: Sequence[Predictions]) -> dict[str, float]:
        rows = join_batches(batches)
        scorers = [*self.scorers, *monitored_scorers(self.estimator, self.trainer.callbacks)]
        if self.progress["earlier_release"]:
            return measure_rows(self.estimator, rows, scorers, PREFIXES[part])
        return measure_part(self.estimator, part, rows, scorers, None if self.data is None else self.data.totals)
