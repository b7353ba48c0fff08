"""The one boosting loop. It owns the rounds, validation, stopping and warm start, and knows no variant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_members
from torch_boost.ensembles.validation import RowErrors, Validation, ValidationSet
from torch_boost.kernels.interface import Array
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_positive, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.deadlines import has_passed, one_by_one
from torch_boost.learners.interface import Learner, MetaLearner
from torch_boost.models.boosted import Boosted
from torch_boost.models.ensemble import ModelList
from torch_boost.models.history import History

MAX_LEARNING_RATE = 1e6
TREE_BYTES = 4000  # at least, while a tree is held as small tensors of its own
ROUNDS_PER_READ = 32  # how often the device is asked whether boosting has stopped by itself


class Variant(Protocol):
    """One way to boost, in progress on a batch: what the learner fits, and what a round adds."""

    running: Array  # bool: for each of the history's members, whether another round can add anything

    def fit_round(self) -> Any:
        """Fit each member's learner, shift the weight onto what is still wrong, and return the round."""

    def history(self, rounds: list[Any], earlier: Any) -> History:
        """Return the record of `rounds`, which follow the `earlier` ones."""

    def model(self, history: Any, member: int, stop_reason: str) -> Boosted:
        """Return the model that one member of the batch has after `history`."""


class CarriesScores(Protocol):
    """A `Variant` whose whole state is the rows' raw scores, which it also keeps for the batch's held-out rows."""

    @property
    def raw_scores(self) -> Tensor:
        """[members, outputs, rows], with any offset. The next round overwrites them."""

    def resume(self, raw_scores: Tensor, n_rounds: int) -> None:
        """Go on from where `n_rounds` rounds have left the raw scores."""


@dataclass(frozen=True)
class BoostingParams(MetaLearner):
    """How to boost. It is itself a learner, so that bagged and stacked boosting run as one batch."""

    learner: Learner
    n_rounds: int
    learning_rate: float
    variant: str  # the algorithm or the loss
    stops_by_itself = False  # if so, a huge `n_rounds` may only mean "until then"
    carries_scores = False  # whether what `start` returns `CarriesScores`

    def __post_init__(self) -> None:
        whole_number("n_estimators", self.n_rounds)
        check_positive("learning_rate", self.learning_rate, MAX_LEARNING_RATE)

    def start(self, data: Data, batch: Batch, earlier: Any) -> Variant:
        """Start from the batch's weights, or from where `earlier` rounds leave them."""
        raise NotImplementedError

    def checked_offset(self, offset: np.ndarray, batch: Batch) -> Tensor:
        """Return the training rows' offset, if it suits the raw scores of a fit on `batch`."""
        raise ValueError("Only gradient boosting takes an offset.")

    def check_validation(self, held_out: ValidationSet, batch: Batch) -> None:
        """Raise unless these rows can validate a fit on `batch`."""
        if held_out.offset is not None:
            raise ValueError("Only gradient boosting takes an offset. In eval_set, pass (X, y, sample_weight).")

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> RowErrors:
        """Return the held-out rows' errors, given their raw scores [rounds, rows, outputs]."""
        raise NotImplementedError

    def can_share_batch(self, data: Data, batch: Batch) -> bool:
        """Say whether these members can be boosted together."""
        return True

    def fit(self, data: Data, batch: Batch) -> ModelList:
        if not self.can_share_batch(data, batch):
            return ModelList.joined([self.fit(data, member) for member in one_by_one(batch)])
        driver = BoostingDriver(self, data, batch)
        for _ in driver.run():
            pass
        return ModelList.of([driver.model(member) for member in range(len(batch))])


class BoostingDriver:
    """Boosting in progress, for a batch of members. With stumps, a step reads nothing back from the device."""

    def __init__(
        self,
        params: BoostingParams,
        data: Data,
        batch: Batch,
        earlier: History | None = None,
        validation: Validation | None = None,
        stops_early: bool = False,
    ) -> None:
        """`stops_early` says that the caller will end the rounds, if `validation` does not."""
        stops_early = stops_early or (validation is not None and validation.patience is not None)
        runs_every_round = not params.stops_by_itself and not stops_early
        if runs_every_round:
            n_outputs = batch.n_classes if batch.n_classes > 2 else batch.n_targets
            data.ranks.together(lambda: _check_rounds_fit(params.n_rounds, len(batch) * n_outputs))

        self.variant = params.start(data, batch, earlier)
        if runs_every_round:  # again, since a loss may have more outputs, such as one for each quantile
            data.ranks.together(lambda: _check_rounds_fit(params.n_rounds, len(self.variant.running)))

        self.validation = validation
        self.n_earlier = 0 if earlier is None else len(earlier)
        self.n_rounds = params.n_rounds - self.n_earlier  # that `run` may add

        self._params = params
        self._data = data
        self._batch = batch
        self._is_out_of_time = False
        self._on_cpu = data.device.type == "cpu"
        self._history = earlier
        self._recent: list[Any] = []  # the rounds that are not yet in the history

    def step(self) -> None:
        """Add one round. A step past a stop adds nothing, so that a late read only costs time."""
        self._recent.append(self.variant.fit_round())

    def run(self) -> Iterator[int]:
        """Step until there is a reason to stop, and yield 1 after each round."""
        for n_done in range(self.n_rounds):
            if self._should_stop(n_done):
                return
            self.step()
            yield 1

    def _should_stop(self, n_done: int) -> bool:
        if n_done > 0 and has_passed(self._batch.deadline):
            self._is_out_of_time = True
            return True
        is_time_to_read = n_done % ROUNDS_PER_READ == 0
        if (self._on_cpu or is_time_to_read) and self.stopped():
            return True
        if self.validation is None or n_done == 0:
            return False
        is_first_read = n_done == ROUNDS_PER_READ  # so that a scorer that fails does so early
        if is_first_read or self.validation.is_due(self.n_earlier + n_done):
            return self.validate()
        return False

    def stopped(self) -> bool:
        """Say whether no member can add anything. This reads the device."""
        return self._params.stops_by_itself and not self.variant.running.any()

    def validate(self) -> bool:
        """Bring any validation up to date, and say whether its patience is exhausted."""
        if self.validation is None:
            return False
        self.validation.follow(self.model())
        return self.validation.exhausted

    def raw_scores(self) -> Tensor:
        """Return `CarriesScores.raw_scores`."""
        return cast(CarriesScores, self.variant).raw_scores

    def keep(self, members: list[int]) -> None:
        """Go on with only these members, numbered anew. Their rounds are those that the whole batch would give."""
        kept = torch.tensor(members, device="cpu")
        history = self.history()
        columns = torch.arange(len(self.variant.running), device="cpu").view(len(self._batch), -1)
        self._history = history.part(len(history), columns[kept].flatten())

        raw_scores = self.raw_scores()[members]
        self._batch = self._batch.take(kept)
        self.variant = self._params.start(self._data, self._batch, None)
        cast(CarriesScores, self.variant).resume(raw_scores, len(history))

    def history(self) -> History:
        """Return all the rounds to which some member added."""
        if self._history is None or self._recent:
            later = self.variant.history(self._recent, self._history)
            self._history = later if self._history is None else self._history.then(later)
            self._recent = []
        return self._history

    def model(self, member: int = 0, n_rounds: int | None = None, stop_reason: str | None = None) -> Boosted:
        """Return the model of one member of the batch so far, or after its first `n_rounds`."""
        history = self.history()
        width = len(self.variant.running) // len(self._batch)  # a member may have a learner for each class
        columns = slice(member * width, (member + 1) * width)
        if len(self._batch) > 1 or n_rounds is not None:
            history = history.part(len(history) if n_rounds is None else n_rounds, columns)
        if stop_reason is None and self._is_out_of_time:
            stop_reason = "time_limit"
        if stop_reason is None:
            stop_reason = "n_estimators" if self.variant.running[columns].any() else history.stop_reason()
        return self.variant.model(history, member, stop_reason)

    def best_model(self, stop_reason: str | None = None) -> Boosted:
        """Return the model at validation's best round."""
        assert self.validation is not None
        reason = "early_stopping" if self.validate() else stop_reason
        return self.model(0, self.validation.best_round, reason)


def _check_rounds_fit(n_rounds: int, trees_per_round: int) -> None:
    unit = "rounds" if trees_per_round == 1 else f"rounds of {trees_per_round:,} trees"
    check_members(n_rounds, unit, trees_per_round * TREE_BYTES)
