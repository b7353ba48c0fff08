"""Judging boosting's rounds on rows that it does not train on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.ensembles.scoring import Scorer, check_scorer
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.hashing import Stream, hashed
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import whole_number
from torch_boost.learners.data import Data
from torch_boost.models.boosted import Boosted

SCORES_AT_ONCE = 2**15  # a small set is scored for several rounds together, since each torch call has a fixed cost

Error = Callable[[Boosted, Tensor, Tensor, Tensor], Tensor]  # as `BoostingParams.validation_errors`
Curves = dict[str, list[float]]  # by round: the "error" and, with a scorer, the "score"


@dataclass(frozen=True)
class ValidationParams:
    """An estimator's `early_stopping_rounds`, `validation_fraction` and `scoring`."""

    patience: int | None
    share: float | None
    scoring: Any

    def __post_init__(self) -> None:
        if self.patience is not None:
            whole_number("early_stopping_rounds", self.patience)
        if self.share is not None and not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise ValueError(f"validation_fraction must be None or a share between 0 and 1, not {self.share!r}.")
        check_scorer(self.scoring)


class ValidationSet(NamedTuple):
    """Rows to judge by, on the training device."""

    rows: Rows
    y: Tensor  # places among the classes, with -1 for a label that training did not see; or values
    weights: Tensor  # [rows], positive
    offset: Tensor | None = None  # [rows, 1 or outputs], added to the raw scores


class _RunningScores:
    """One set's raw scores, which are carried from round to round."""

    def __init__(self, held_out: ValidationSet, error: Error, classes: np.ndarray, scoring: Any) -> None:
        self._held_out = held_out
        self._error = error
        self._weights = held_out.weights / held_out.weights.max()
        self._raw: Tensor | None = None
        self._scorer = None
        if scoring is not None:
            masses = self._weights * (held_out.y >= 0) if len(classes) else self._weights
            if not masses.any():
                raise ValueError("No validation row has a label that training saw, so scoring has nothing to score.")
            self._scorer = Scorer(held_out.y, masses, classes, scoring)

    def follow(self, model: Boosted, first: int) -> Curves:
        """Return the curves from the round numbered `first` on."""
        rows, y, _, offset = self._held_out
        errors = []
        scores = []
        stages = model.staged_raw(rows, first, self._raw)
        while several := list(islice(stages, max(1, SCORES_AT_ONCE // (len(y) * model.n_outputs)))):
            self._raw = several[-1]
            raw = torch.stack(several)
            if offset is not None:
                raw += offset
            errors.append(self._error(model, raw, y, self._weights))
            if self._scorer is not None:
                scores += [self._scorer(model.link(own)) for own in raw]
        return {"error": torch.cat(errors).tolist()} | ({"score": scores} if scores else {})


class Validation:
    """The curves of one or more sets. The last set picks the best round."""

    def __init__(self, params: ValidationParams, sets: list[ValidationSet], error: Error, classes: np.ndarray) -> None:
        scoring = params.scoring
        self.patience = params.patience
        self._running = [_RunningScores(each, error, classes, scoring) for each in sets]
        self.curves: list[Curves] = [{"error": []} | ({} if scoring is None else {"score": []}) for _ in sets]
        self.n_rounds = self.best_round = 0  # counted from 1; the earliest of equals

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
                for name, values in running.follow(model, self.n_rounds).items():
                    curves[name] += values
        judged = merits(self.curves[-1])
        while self.n_rounds < len(judged) and not self.exhausted:
            self.n_rounds += 1
            if not self.best_round or judged[self.n_rounds - 1] > judged[self.best_round - 1]:
                self.best_round = self.n_rounds
        self.curves = [{name: values[: self.n_rounds] for name, values in own.items()} for own in self.curves]


def merits(curves: Curves) -> np.ndarray:
    """Return what the best round has most of."""
    found = np.array(curves["score"]) if "score" in curves else -np.array(curves["error"])
    return np.where(np.isnan(found), -np.inf, found)


def hold_out(data: Data, batch: Batch, share: float, weights: Tensor) -> tuple[Batch, ValidationSet]:
    """Return one member with a `share` of its rows counted as absent, and those rows under `weights` [rows]."""
    mask = held_out_rows(batch, share).to(data.device)
    chosen = mask.nonzero()[:, 0]
    y = batch.y[0, chosen].long() if batch.n_classes else batch.y[0].t()[chosen]
    offset = None if batch.offset is None else batch.offset[chosen]
    held_out = ValidationSet(data.gathered(chosen.cpu()), y, weights.to(data.device)[chosen], offset)
    return replace(batch, counts=batch.counts * ~mask), held_out


def held_out_rows(batch: Batch, share: float) -> Tensor:
    """Draw a `share` of one member's rows, and of each class if it has classes. Return a mask [rows].

    Every class keeps a row to train on. The draw depends only on the seed and on the rows that have weight.
    """
    present = batch.counts[0].cpu().nonzero()[:, 0]
    strata = batch.y[0].cpu()[present].long() if batch.n_classes else torch.zeros_like(present)
    shuffled = hashed(hashed(batch.seeds[0].cpu(), Stream.ROWS), torch.arange(len(present), device="cpu")).argsort()
    by_stratum = shuffled[strata[shuffled].argsort(stable=True)]
    sizes = strata.bincount()
    mask = torch.zeros(batch.counts.shape[1], dtype=torch.bool, device="cpu")
    for rows, quota in zip(by_stratum.split(sizes.tolist()), _quotas(sizes.numpy(), share), strict=True):
        mask[present[rows[:quota]]] = True
    if not mask.any():
        raise ValueError(
            f"validation_fraction cannot hold out any of {len(present):,} sample(s): training needs "
            f"{'one of each class' if batch.n_classes else 'one'}. Pass more rows, or an eval_set."
        )
    return mask


def _quotas(sizes: np.ndarray, share: float) -> list[int]:
    """Give each stratum its share to the nearest row. A rare class gets one, since scorers need every class."""
    return np.minimum(np.maximum(np.round(sizes * share), 1), np.maximum(sizes - 1, 0)).astype(int).tolist()
