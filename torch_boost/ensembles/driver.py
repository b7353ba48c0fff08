"""What boosting classes and boosting values share: the rounds so far, and running them to an end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.kernels.interface import Array
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_positive, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.boosted import Boosted
from torch_boost.models.history import History
from torch_boost.models.model_list import ModelList

MAX_LEARNING_RATE = 1e6
ROUNDS_PER_READ = 32  # reading the device, or scoring validation rows, happens once in this many rounds


class BoostingDriver:
    """Boosting in progress, for a batch of members."""

    running: Array  # [members], bool

    def __init__(self, params: "BoostingParams", batch: Batch, earlier: History | None) -> None:
        self.params, self.batch, self._rounds = params, batch, earlier
        self._recent: list[Any] = []

    def step(self) -> None:
        """Fit one learner per member, and shift weight onto its mistakes."""
        raise NotImplementedError

    def log_weights(self) -> Tensor:
        """Return the logarithms of the rows' weights [members, rows], up to a constant per member."""
        raise NotImplementedError

    def model(self, member: int = 0, n_rounds: int | None = None, stop_reason: str | None = None) -> Boosted:
        """Return the model of one member of `batch` so far, or after its first `n_rounds`."""
        rounds, width = self.rounds(), len(self.running) // len(self.batch)
        own = slice(member * width, (member + 1) * width)
        if len(self.batch) > 1 or n_rounds is not None:
            rounds = rounds.part(len(rounds) if n_rounds is None else n_rounds, own)
        by_itself = "n_estimators" if self.running[own].any() else rounds.stop_reason()
        return self._model(rounds, member, stop_reason or by_itself)

    def stopped(self) -> bool:
        """Say whether every member has met a perfect learner, or none that beats chance. This reads the device."""
        return not self.running.any()

    def rounds(self) -> History:
        """Return all the rounds in which some member voted."""
        if self._rounds is None:
            self._rounds = self._summarise(0.0)
        elif self._recent:
            self._rounds = self._rounds.then(self._summarise(self._rounds.alphas.abs().sum(0)))
        self._recent = []
        return self._rounds

    def _summarise(self, earlier_reach: Tensor | float) -> History:
        """Return the recent rounds. A perfect learner outvotes them, and the `earlier_reach` [members] too."""
        raise NotImplementedError

    def _model(self, rounds: History, member: int, stop_reason: str) -> Boosted:
        raise NotImplementedError


@dataclass(frozen=True)
class BoostingParams(Learner):
    """How to boost. It is itself a learner, so that bagged and stacked boosting run as one batch."""

    learner: Learner
    n_rounds: int
    learning_rate: float
    variant: str  # the algorithm, or for regression the loss

    def __post_init__(self) -> None:
        whole_number("n_estimators", self.n_rounds)
        check_positive("learning_rate", self.learning_rate, MAX_LEARNING_RATE)

    @property
    def reads_numbers(self) -> bool:  # type: ignore[override]
        return self.learner.reads_numbers

    def start(self, data: Data, batch: Batch, earlier: History | None = None) -> BoostingDriver:
        """Start from the batch's weights, or from where `earlier` rounds leave them."""
        raise NotImplementedError

    def validation(self, X: Input, y: Tensor, patience: int | None) -> "Validation":
        """Return what follows this kind of model on held-out rows."""
        raise NotImplementedError

    def fit(self, data: Data, batch: Batch) -> ModelList:
        loop = self.start(data, batch)
        for _ in run(loop, self.n_rounds, None):
            pass
        return ModelList.of([loop.model(member) for member in range(len(batch))])

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.learner.member_bytes(data, n_classes)

    def budget(self, data: Data) -> int:
        return self.learner.budget(data)


class Validation:
    """The error on held-out rows after each round."""

    def __init__(self, X: Input, y: Tensor, patience: int | None) -> None:
        self._X, self._y, self._patience = X, y, patience
        self.errors: list[float] = []
        self.best_round = 0  # counted from 1; the earliest of equals

    @property
    def exhausted(self) -> bool:
        """Whether the best round lies `patience` rounds back."""
        return self._patience is not None and len(self.errors) - self.best_round >= self._patience

    def follow(self, model: Boosted) -> None:
        """Score the rounds of `model` that are new, as far as patience lasts."""
        if self.exhausted or len(self.errors) == len(model.rounds):
            return
        for error in torch.stack(list(self._later_errors(model))).tolist():
            if self.exhausted:
                return
            self.errors.append(error)
            if not self.best_round or error < self.errors[self.best_round - 1]:
                self.best_round = len(self.errors)

    def _later_errors(self, model: Any) -> Iterator[Tensor]:
        raise NotImplementedError


def run(loop: BoostingDriver, n_rounds: int, validation: Validation | None) -> Iterator[None]:
    """Take up to `n_rounds` steps, pausing after each. Steps past a stop add nothing, so late reads only cost time."""
    on_cpu = loop.batch.y.device.type == "cpu"
    for done in range(n_rounds):
        read = done % ROUNDS_PER_READ == 0
        if (on_cpu or read) and loop.stopped():
            break
        if read and done and validation is not None:
            validation.follow(loop.model())
            if validation.exhausted:
                break
        loop.step()
        yield
