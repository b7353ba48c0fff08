"""What `AutoClassifier` and `AutoRegressor` fit: the settings, and the blend that they describe for a table."""

import time
from collections.abc import Generator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from torch_boost.ensembles.blend_scoring import loss_scoring
from torch_boost.ensembles.blending import Blending
from torch_boost.ensembles.folds import Splitting
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from torch_boost.estimators.members import as_learner
from torch_boost.estimators.net import NetClassifier, NetRegressor
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag, check_positive
from torch_boost.learners.data import Data
from torch_boost.learners.deadlines import one_by_one, with_time_fraction
from torch_boost.learners.interface import Learner
from torch_boost.models.blend import Blend, OutOfFold
from torch_boost.models.ensemble import ModelList
from torch_boost.models.intervals import Intervals


class Size(NamedTuple):
    """More rows support more rounds, so a larger table gets fewer folds and longer steps."""

    max_rows: float
    max_folds: float  # 1 stands for one hold-out
    rate_factor: float


SIZES = [
    Size(max_rows=25_000, max_folds=float("inf"), rate_factor=1.0),
    Size(max_rows=50_000, max_folds=4, rate_factor=1.25),
    Size(max_rows=200_000, max_folds=3, rate_factor=1.5),
    Size(max_rows=1_000_000, max_folds=3, rate_factor=1.75),
    Size(max_rows=float("inf"), max_folds=1, rate_factor=1.75),
]
HOLD_OUT_FRACTION = 0.1

# The members, in the order in which they are fitted.
EVERY_BOOSTER: dict[str, Any] = {
    "early_stopping_rounds": 40,
    "min_samples_leaf": 3,
    "category_smoothing": 2.0,  # early stopping and the mean of the folds guard against noise too
}
BOOSTERS: dict[str, dict[str, Any]] = {
    "depthwise": {
        "n_estimators": 1000,
        "learning_rate": 0.1,
        "max_depth": 5,
        "max_features": 0.5,
        "l2_regularization": 5.0,
    },
    "leafwise": {
        "n_estimators": 2000,
        "learning_rate": 0.05,
        "max_depth": None,
        "max_leaf_nodes": 40,
        "max_features": 0.25,
        "subsample": 0.8,
    },
}
NETS: dict[str, dict[str, Any]] = {"net": {}}

MAX_NET_FEATURES = 2000
MAX_NET_SPARSE_CELLS = 10**8  # a network reads a sparse table's zeros too
TRAINING_TIME = 0.9  # of `time_limit`; the rest is for the last held-out predictions and the weights
STEPS_PER_MEMBER = 50  # of the progress bar


def preset_members(n_rows: int, regression: bool, nets: bool) -> dict[str, Estimator]:
    """Return the members for a table of so many rows."""
    booster_class = GradientBoostingRegressor if regression else GradientBoostingClassifier
    net_class = NetRegressor if regression else NetClassifier

    members: dict[str, Estimator] = {}
    for name, settings in BOOSTERS.items():
        arguments = EVERY_BOOSTER | settings
        arguments["learning_rate"] *= _size(n_rows).rate_factor
        members[name] = booster_class(**arguments)
    if nets:
        members |= {name: net_class(**settings) for name, settings in NETS.items()}
    return members


def _size(n_rows: int) -> Size:
    return next(size for size in SIZES if n_rows <= size.max_rows)


def _splitting(cv: Any, n_rows: int) -> Splitting:
    if isinstance(cv, Integral):
        n_folds = int(min(int(cv), _size(n_rows).max_folds))
        cv = n_folds if n_folds > 1 else HOLD_OUT_FRACTION
    return Splitting(cv, shuffle=True)


def _suits_nets(data: Data) -> bool:
    if data.rows.is_sparse and data.n_rows * data.n_features > MAX_NET_SPARSE_CELLS:
        return False
    return data.n_features <= MAX_NET_FEATURES


@dataclass(frozen=True)
class AutoLearner(Learner):
    """A `Blending` that is set up once the table is known."""

    regression: bool
    cv: Any
    time_limit: float | None
    nets: bool
    step_name = "step"

    def __post_init__(self) -> None:
        Splitting(self.cv)  # which checks it
        check_flag("nets", self.nets)
        if self.time_limit is not None:
            check_positive("time_limit", self.time_limit, 1e9)

    @property
    def n_steps(self) -> int:
        n_members = len(BOOSTERS) + (len(NETS) if self.nets else 0)
        return STEPS_PER_MEMBER * n_members + 1

    def with_deadline(self, batch: Batch, start: float) -> Batch:
        """Return `batch`, to be fitted within `time_limit` of `start`, unless its own deadline is earlier."""
        if self.time_limit is None:
            return batch
        deadline = start + float(self.time_limit)
        return replace(batch, deadline=deadline if batch.deadline is None else min(deadline, batch.deadline))

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        blends = []
        for member in one_by_one(batch):
            blend = yield from self._fit_blend(data, self.with_deadline(member, time.monotonic()))
            blends.append(blend)
        return ModelList.of(blends)

    def _fit_blend(self, data: Data, batch: Batch) -> Generator[None, None, Blend]:
        n_rows = int(batch.counts.count_nonzero())
        members = preset_members(n_rows, self.regression, self.nets and _suits_nets(data))
        blending = Blending(
            members={name: as_learner(member, self.regression) for name, member in members.items()},
            splitting=_splitting(self.cv, n_rows),
            scoring=loss_scoring(self.regression),
            method="greedy",
            refit=False,
            on_logits=not self.regression,
            steps_per_member=STEPS_PER_MEMBER,
            is_timed=True,
            keeps_blended=True,
        )
        models = yield from blending.steps(data, with_time_fraction(batch, TRAINING_TIME))
        yield from [None] * (self.n_steps - blending.n_steps)  # those of any networks that were left out

        (blend,) = models.singles()
        assert isinstance(blend, Blend)
        assert blend.out_of_fold is not None
        intervals = _intervals(blend.out_of_fold, batch) if self.regression else None
        blend.out_of_fold = replace(blend.out_of_fold, n_rows=n_rows, intervals=intervals)
        return blend


def _intervals(out_of_fold: OutOfFold, batch: Batch) -> Intervals:
    assert out_of_fold.blended is not None
    predictions = out_of_fold.blended[:, 0]
    has_prediction = ~predictions.isnan()
    columns = (predictions, batch.y[0].cpu(), batch.counted_weights()[0].cpu())
    return Intervals.calibrated(*(column[has_prediction].numpy() for column in columns))
