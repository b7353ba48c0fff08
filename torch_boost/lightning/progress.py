"""What a module records of its run, and the checks that keep trained rows out of later validation.

A run whose checkpoint began in format 1 or 2 keeps the rows that it held out then, and its unweighted metrics. Format 1
has no checksum, so other rows are detected by their number and by the last recorded validation loss.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, cast

from torch_boost import compat
from torch_boost.lightning.data import TableData

SEPARATE_ROWS = "pass rows that it has not seen, as a file or as (X, y)"


class Progress(TypedDict):
    """The keys are those of a checkpoint."""

    finished_at: int | None  # the `n_estimators` for which the run is complete
    min_rounds: int  # the model's size when the run began, which early stopping keeps
    n_rows: int | None  # of training; None until a run begins
    checksums: dict[str, int]  # of all the parts but "test"
    scores: dict[int, dict[str, float]]  # by the model's size
    earlier_release: bool  # whether the rows were held out as in format 1 or 2
    checksum: int | None  # format 2's, of the training rows


def new_progress(min_rounds: int = 0, earlier_release: bool = False) -> Progress:
    return Progress(
        finished_at=None,
        min_rounds=min_rounds,
        n_rows=None,
        checksums={},
        scores={},
        earlier_release=earlier_release,
        checksum=None,
    )


def progress_from_state(state: Mapping[str, Any]) -> Progress:
    """Return the progress that a checkpoint holds."""
    current = compat.run_progress(state)
    return cast(Progress, {name: current[name] for name in Progress.__annotations__})


def record_rows(progress: Progress, data: TableData) -> None:
    """Record the rows that the run trains and validates on."""
    progress["n_rows"] = data.totals.n_rows("train")
    progress["checksums"] |= {part: data.totals.checksum(part) for part in data.parts if part != "test"}


class RowCheck:
    """Compares the data with the rows that a model was trained on. Every rank must call the same methods."""

    def __init__(
        self, progress: Progress, data: TableData, size: int, measure: Callable[[str], dict[str, float]]
    ) -> None:
        """`measure` returns the metrics of a part under the model, which has this `size`."""
        self._progress = progress
        self._data = data
        self._size = size
        self._measure = measure

    def before_resuming(self) -> None:
        """Refuse to go on with a run on any other rows."""
        progress = self._progress
        totals = self._data.totals
        if progress["n_rows"] is None:  # the model was fitted elsewhere
            self.before_warm_start()
            return

        advice = "Resume on the same rows, in the same order, or start a new run."
        n_rows = totals.n_rows("train")
        if progress["n_rows"] != n_rows:
            raise ValueError(
                f"The run so far had {progress['n_rows']:,} training rows, but the data has {n_rows:,}. {advice}"
            )
        if not self._has_same_training_rows():
            raise ValueError(f"The run so far was trained on other rows, or on these in another order. {advice}")

        recorded = progress["checksums"].get("validation")
        if recorded is not None and "validation" in self._data.parts and recorded != totals.checksum("validation"):
            raise ValueError(f"The run so far was validated on other rows, so its scores would not compare. {advice}")

    def before_warm_start(self) -> None:
        """Refuse to hold out a fraction of rows that the estimator's last fit may have been trained on."""
        held_out = " and ".join(self._data.drawn_parts())
        if held_out and not self._has_same_training_rows():
            raise ValueError(
                f"With warm_start, the rows that the data holds out for {held_out} may be ones that the model was "
                f"trained on. Fit the same EnsembleModule again on the same data; or {SEPARATE_ROWS}; or set "
                "warm_start=False to start anew."
            )

    def before_scoring(self, part: str) -> None:
        """Refuse to score a fraction of another table than the run's, or of another draw."""
        has_run = self._progress["n_rows"] is not None
        if has_run and part in self._data.drawn_parts() and not self._has_same_training_rows():
            raise ValueError(
                f"The data is not that of the model's run, so the fraction that it holds out as {part} may have rows "
                f"that the model was trained on. Use the run's rows, order, fractions and seed; or {SEPARATE_ROWS}."
            )

    def _has_same_training_rows(self) -> bool:
        progress = self._progress
        totals = self._data.totals
        if progress["n_rows"] != totals.n_rows("train"):
            return False
        if progress["checksums"]:
            return progress["checksums"]["train"] == totals.checksum("train")

        metrics: dict[str, float] = {}
        for part in self._data.fractions():
            metrics |= self._measure(part)
        return compat.has_same_rows(progress, totals.hash_sum(), self._size, metrics)
