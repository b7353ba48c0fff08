"""Scoring boosting's rounds on validation rows, and deciding when to stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.ensembles.holdout import held_out_rows
from torch_boost.ensembles.scoring import Scorer, check_scorer, takes_sample_weight
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.nested_stopping import NestedStopping
from torch_boost.models.boosted import Boosted

SCORES_AT_ONCE = 2**15  # a small set is scored for several rounds together, since each torch call has a fixed cost


class RowErrors(NamedTuple):
    """The validation rows' errors after each of some rounds."""

    weighted: Tensor  # [rounds, rows]
    total_weight: Tensor

    def means(self) -> Tensor:
        return self.weighted.sum(1) / self.total_weight


Error = Callable[[Boosted, Tensor, Tensor, Tensor], RowErrors]  # as `BoostingParams.validation_errors`
Curves = dict[str, list[float]]  # by round: the "error" and, with a scorer, the "score"


@dataclass(frozen=True)
class ValidationParams:
    """An estimator's `early_stopping_rounds`, `validation_fraction`, `validation_shuffle` and `scoring`."""

    patience: int | None
    fraction: float | None
    shuffle: bool
    scoring: Any

    def __post_init__(self) -> None:
        if self.patience is not None:
            whole_number("early_stopping_rounds", self.patience)
        if self.fraction is not None and not (isinstance(self.fraction, Real) and 0 < self.fraction < 1):
            raise ValueError(f"validation_fraction must be None or between 0 and 1, not {self.fraction!r}.")
        check_flag("validation_shuffle", self.shuffle)
        if self.fraction is None and not self.shuffle:
            raise ValueError("validation_shuffle=False says which rows to hold out, so it needs a validation_fraction.")
        check_scorer(self.scoring)


class ValidationSet(NamedTuple):
    """Validation rows, on the training device."""

    rows: Rows
    y: Tensor  # class indices, with -1 for a label that training did not see; or regression targets
    weights: Tensor  # [rows], positive
    offset: Tensor | None = None  # [rows, 1 or outputs], added to the raw scores
    class_weights: Tensor | None = None  # [rows]: the weight that training gives each row's class
    nested: NestedStopping | None = None  # of a fold, whose rows need predictions too; it is given every round

    def without_weightless_rows(self) -> "ValidationSet":
        if self.weights.all():
            return self
        kept = self.weights.nonzero()[:, 0]
        offset = None if self.offset is None else self.offset[kept]
        return ValidationSet(self.rows[kept.cpu()], self.y[kept], self.weights[kept], offset)

    def with_class_weights(self, by_class: Tensor) -> "ValidationSet":
        """Return these rows under training's class weights."""
        return self._replace(class_weights=class_weights_by_row(by_class, self.y))


def class_weights_by_row(by_class: Tensor, y: Tensor) -> Tensor:
    """Return the weight of each row's class, of at most 1. A label that training did not see gets the lowest."""
    by_class = by_class / by_class.max()
    return torch.where(y >= 0, by_class[y], by_class.min())


class Validation:
    """The curves of one or more sets. The last set picks the best round."""

    def __init__(
        self,
        params: ValidationParams,
        sets: list[ValidationSet],
        error: Error,
        classes: np.ndarray,
        min_rounds: int = 0,
        held_out_checksum: int | None = None,
    ) -> None:
        """Early stopping keeps at least `min_rounds`. Rows that come from the training table have a checksum."""
        self.patience = params.patience
        self.min_rounds = 0 if params.patience is None else min_rounds
        self.held_out_checksum = held_out_checksum
        self._running = [_RunningScores(validation_set, error, classes, params.scoring) for validation_set in sets]

        names = ["error"] if params.scoring is None else ["error", "score"]
        self.curves: list[Curves] = [{name: [] for name in names} for _ in sets]
        self.n_rounds = 0
        self.best_round = 0  # counted from 1; the earliest of equals

    @property
    def exhausted(self) -> bool:
        """Whether the best round lies `patience` rounds back."""
        return self.is_due(self.n_rounds)

    def is_due(self, n_rounds: int) -> bool:
        """Say whether patience ends within `n_rounds`, unless one of those not yet followed is the best."""
        return self.patience is not None and n_rounds - self.best_round >= self.patience

    def follow(self, model: Boosted) -> None:
        """Score the rounds of `model` that are new, as far as patience lasts."""
        if self.exhausted or self.n_rounds == model.n_stages:
            return
        for curves, running in zip(self.curves, self._running, strict=True):
            with serial_torch():  # whose sums are the same on every rank
                new_curves = running.follow(model, self.n_rounds)
            for name, curve in curves.items():
                curve += new_curves[name]
        self._advance()

    def follow_raw(self, model: Boosted, raw: Tensor) -> None:
        """Score new rounds by the one set's `raw` scores [rounds, rows, outputs]. `model` gives only their link."""
        (running,) = self._running
        with serial_torch():
            errors, scores = running.measure(model, raw)
        self.curves[0]["error"] += errors.tolist()
        if scores:
            self.curves[0]["score"] += scores
        self._advance()

    def _advance(self) -> None:
        """Go through the curves' new rounds, and drop those that come after patience has ended."""
        best_so_far = best_rounds(self.curves[-1], self.min_rounds)
        while self.n_rounds < len(best_so_far) and not self.exhausted:
            self.best_round = int(best_so_far[self.n_rounds])
            self.n_rounds += 1

        self.curves = [{name: curve[: self.n_rounds] for name, curve in curves.items()} for curves in self.curves]


class _RunningScores:
    """One set's raw scores, which are carried from round to round."""

    def __init__(self, validation_set: ValidationSet, error: Error, classes: np.ndarray, scoring: Any) -> None:
        self._set = validation_set
        self._error = error
        self._raw: Tensor | None = None

        row_weights = validation_set.weights / validation_set.weights.max()
        self._weights = row_weights
        if validation_set.class_weights is not None:
            self._weights = row_weights * validation_set.class_weights
            if not self._weights.any():
                raise ValueError("class_weight leaves every validation row with zero weight.")

        self._scorer = None
        if scoring is not None:
            weights = self._weights if takes_sample_weight(scoring) else row_weights
            if not validation_set.y.is_floating_point():
                weights = weights * (validation_set.y >= 0)
            if not weights.any():
                raise ValueError("No validation row has a label that training saw, so scoring has nothing to score.")
            self._scorer = Scorer(validation_set.y, weights, classes, scoring)

    def follow(self, model: Boosted, first: int) -> Curves:
        """Return the curves from the round numbered `first` on."""
        rounds_at_once = max(1, SCORES_AT_ONCE // (len(self._set.y) * model.n_outputs))
        stages = model.staged_raw(self._set.rows, first, self._raw)
        errors = []
        scores = []
        while rounds := list(islice(stages, rounds_at_once)):
            self._raw = rounds[-1]
            raw = torch.stack(rounds)  # [rounds, rows, outputs]
            if self._set.offset is not None:
                raw += self._set.offset
            new_errors, new_scores = self.measure(model, raw)
            errors.append(new_errors)
            scores += new_scores
        return {"error": torch.cat(errors).tolist(), "score": scores}

    def measure(self, model: Boosted, raw: Tensor) -> tuple[Tensor, list[float]]:
        """Return the errors [rounds] of `raw` [rounds, rows, outputs], and their scores if there is a scorer."""
        errors = self._error(model, raw, self._set.y, self._weights)
        if self._set.nested is not None:
            self._set.nested.add(raw, errors.weighted)
        if self._scorer is None:
            return errors.means(), []
        return errors.means(), [self._scorer(model.link(of_round)) for of_round in raw]


def best_rounds(curves: Curves, min_rounds: int) -> np.ndarray:
    """Return the best round so far after each round [rounds], counted from 1. The first `min_rounds` are always kept.

    The best has the highest score or, without a scorer, the lowest error. Of equals, it is the earliest.
    """
    merits = np.array(curves["score"]) if "score" in curves else -np.array(curves["error"])
    merits[np.isnan(merits)] = -np.inf

    n_kept = max(min_rounds, 1)
    best_before = np.maximum.accumulate(merits[n_kept - 1 : -1])
    is_new_best = np.ones(len(merits), bool)
    is_new_best[n_kept:] = merits[n_kept:] > best_before

    rounds = np.arange(1, len(merits) + 1)
    return np.maximum.accumulate(np.where(is_new_best, rounds, 0))


def hold_out(data: Data, batch: Batch, params: ValidationParams, weights: Tensor) -> tuple[Batch, ValidationSet]:
    """Return one member with its validation rows counted as absent, and those rows under `weights` [rows]."""
    assert params.fraction is not None
    mask = member_held_out_rows(data, batch, params.fraction, params.shuffle)
    if not data.ranks.any(mask):
        n_present = int(data.ranks.sum(batch.counts[0].count_nonzero()))
        unit = "sample" if data.groups is None else "group"
        needed = f"one {unit} of each class" if batch.n_classes else f"one {unit}"
        raise ValueError(
            f"validation_fraction cannot hold out any of {n_present:,} sample(s): training needs {needed}. "
            "Pass more rows, or an eval_set."
        )

    return replace(batch, counts=batch.counts * ~mask), _validation_set(data, batch, mask, weights)


def fold_validation_set(data: Data, member: Batch) -> ValidationSet:
    """Return the rows that one member of a batch has as `held_out`."""
    assert member.held_out is not None
    mask = member.held_out[0]
    weights = mask.double()
    if member.weights is not None and member.weights[0, mask].any():  # boosting leaves its absent rows no weight
        weights = member.weights[0]

    validation_set = _validation_set(data, member, mask, weights)
    validation_set = validation_set._replace(nested=NestedStopping(member, data.groups))
    if not member.n_classes:
        return validation_set
    is_known = member.live_classes()[0, validation_set.y]
    return validation_set._replace(y=validation_set.y.where(is_known, -1))


def _validation_set(data: Data, member: Batch, mask: Tensor, weights: Tensor) -> ValidationSet:
    """Every rank gets the marked rows of all, since a scorer needs them together."""
    joined = data.ranks.joined
    chosen = mask.nonzero()[:, 0]
    y = member.y[0].t()[chosen] if member.y.is_floating_point() else member.y[0, chosen].long()
    offset = None if member.offset is None else joined(member.offset[chosen])
    return ValidationSet(data.gathered(chosen.cpu()), joined(y), joined(weights.to(data.device)[chosen]), offset)


def member_held_out_rows(data: Data, member: Batch, fraction: float, shuffle: bool = True) -> Tensor:
    """Return `held_out_rows` for one member of a batch, on the training device."""

    def of_all_ranks(own: Tensor) -> np.ndarray:
        return data.ranks.joined(own).numpy(force=True)

    mask = held_out_rows(
        of_all_ranks(member.counts[0] > 0),
        fraction,
        int(member.seeds),
        labels=None if member.y.is_floating_point() else of_all_ranks(member.y[0]),
        groups=None if data.groups is None else of_all_ranks(torch.from_numpy(data.groups)),
        shuffle=shuffle,
    )
    return data.ranks.own_rows(torch.from_numpy(mask)).to(data.device)
