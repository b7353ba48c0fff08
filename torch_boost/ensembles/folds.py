"""Folds, and held-out predictions. A learner's folds, and its refit on all rows, are one batch over one sort."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import model_selection as splitters
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.ensembles.holdout import held_out_folds
from torch_boost.ensembles.validation import member_held_out_rows
from torch_boost.kernels.hashing import Stream, child_seeds
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.deadlines import with_time_fraction
from torch_boost.learners.interface import Learner
from torch_boost.learners.nested_stopping import StoppedEarly
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Ensemble

SCORING_FOLDS = 3  # in which the way of combining is itself cross-validated


class Folds(NamedTuple):
    """Masks [folds, rows]."""

    train: Tensor
    test: Tensor


@dataclass(frozen=True)
class Splitting:
    """A blend's `cv`. A row without weight is in no fold, and changes no other row's."""

    cv: Any  # a number of folds, a hold-out fraction, a splitter, or pairs of training and test rows
    shuffle: bool = False  # whether a number of folds stands for random ones, and not for consecutive ones

    def __post_init__(self) -> None:
        if isinstance(self.cv, Iterator):
            raise ValueError(
                "cv is a generator or another iterator, which one fit would use up. Pass the splitter itself, or a "
                "list of the folds, such as list(splitter.split(X, y))."
            )
        if not _is_valid(self.cv):
            raise ValueError(
                "cv must be a number of folds from 2, a hold-out fraction between 0 and 1, a splitter, or a list of "
                f"(train, test) rows, not {self.cv!r}."
            )

    def folds(self, data: Data, member: Batch) -> Folds:
        """Return the folds of one member of a batch."""
        present = (member.counts[0] > 0).numpy(force=True)
        trains = []
        tests = []
        for number, (train, test) in enumerate(self._masks(data, member, present)):
            train = train & present
            test = test & present
            if (train & test).any():
                raise ValueError(f"Fold {number} of cv has row {(train & test).argmax()} in both of its parts.")
            if train.any() and test.any():
                _check_groups_stay_together(data.groups, train, test, number)
                trains.append(train)
                tests.append(test)

        if not trains:
            raise ValueError(
                f"cv gives no fold that has rows with weight in both of its parts, out of {present.sum():,} sample(s). "
                "Pass more rows or groups."
            )
        return Folds(*(torch.from_numpy(np.stack(masks)).to(data.device) for masks in (trains, tests)))

    def _masks(self, data: Data, member: Batch, present: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each fold's masks of training and test rows [2, rows]."""
        cv = self.cv
        if isinstance(cv, Real) and not isinstance(cv, Integral):
            test = member_held_out_rows(data, member, float(cv)).numpy(force=True)
            yield np.stack([~test, test])
            return

        y = member.y[0].numpy(force=True)
        if isinstance(cv, Integral) and self.shuffle:
            strata = y if member.n_classes else None
            for test in held_out_folds(present, int(cv), int(member.seeds), labels=strata, groups=data.groups):
                yield np.stack([~test, test])
            return

        if isinstance(cv, Integral):
            cv = _k_fold(int(cv), y[present] if member.n_classes else None, data.groups is not None)
        if _is_scikit_learns(cv) and not isinstance(cv, splitters.PredefinedSplit):
            rows = np.flatnonzero(present)
        else:
            rows = np.arange(data.n_rows)  # these may number the rows of the whole table

        labels = member.classes[y[rows]] if member.n_classes else y[rows]
        for number, pair in enumerate(_index_pairs(cv, data, rows, labels)):
            yield _pair_as_masks(pair, rows, data.n_rows, number)


def _is_valid(cv: Any) -> bool:
    if isinstance(cv, Integral):
        return int(cv) >= 2
    if isinstance(cv, Real):
        return 0 < float(cv) < 1
    return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))


def _is_scikit_learns(cv: Any) -> bool:
    return type(cv).__module__.startswith("sklearn.")


def _k_fold(n_folds: int, labels: np.ndarray | None, has_groups: bool) -> Any:
    """Return the splitter that a number of folds stands for. It is stratified, unless the classes are too small."""
    stratified = labels is not None and np.bincount(labels).max() >= n_folds
    if has_groups:
        return splitters.StratifiedGroupKFold(n_folds) if stratified else splitters.GroupKFold(n_folds)
    return splitters.StratifiedKFold(n_folds) if stratified else splitters.KFold(n_folds)


def _index_pairs(cv: Any, data: Data, rows: np.ndarray, y: np.ndarray) -> Iterable[Any]:
    """Return each fold's training and test rows, as indices into `rows`."""
    if not hasattr(cv, "split"):
        return cv
    groups = {} if data.groups is None else {"groups": data.groups[rows]}
    if not _is_scikit_learns(cv):
        return cv.split(data.rows.as_given(torch.arange(data.n_features, device="cpu")), y, **groups)

    X = np.empty((len(rows), 0))
    n_folds = cv.get_n_splits(X, y, **groups)
    check_memory(f"Keeping {n_folds:,} folds", 8 * n_folds * data.n_rows)
    return cv.split(X, y, **groups)


def _pair_as_masks(pair: Any, rows: np.ndarray, n_rows: int, number: int) -> np.ndarray:
    masks = np.zeros((2, n_rows), bool)
    try:
        for mask, part in zip(masks, pair, strict=True):
            indices = part.numpy(force=True) if isinstance(part, Tensor) else np.asarray(part)
            if len(indices):
                mask[rows[indices]] = True
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"Fold {number} of cv is not a pair of lists of X's row numbers: {error}") from error
    return masks


def _check_groups_stay_together(groups: np.ndarray | None, train: np.ndarray, test: np.ndarray, number: int) -> None:
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            f"Fold {number} of cv has a group in both of its parts. Pass a number of folds or a splitter that takes "
            "groups, such as GroupKFold, or leave groups out."
        )


def scoring_folds(data: Data, member: Batch) -> Folds:
    """Return the folds on which a combiner is scored: consecutive rows of each class, or consecutive groups.

    Unlike `held_out_folds`, they take no seed and hold out every row, even a class's only one. Few rows give fewer.
    """
    present = member.counts[0] > 0
    if data.groups is not None:
        groups = torch.from_numpy(data.groups).to(present.device)[present]
        distinct, group_index = groups.unique(return_inverse=True)
        fold_of_row = group_index * SCORING_FOLDS // len(distinct)
    else:
        labels = member.y[0][present].long()
        if not member.n_classes:
            labels = torch.zeros_like(labels)
        sizes = labels.bincount()
        index_in_class = labels.argsort(stable=True).argsort() - ragged.starts(sizes)[labels]
        fold_of_row = index_in_class * SCORING_FOLDS // sizes[labels]

    folds = torch.full_like(present, -1, dtype=torch.int64).masked_scatter_(present, fold_of_row)
    test = folds == fold_of_row.unique()[:, None]
    return Folds(present & ~test, test)


def on_rows(member: Batch, masks: Tensor) -> Batch:
    """Return one copy of `member` for each of `masks` [copies, rows], with no count for the rows outside it."""
    copies = member.take(torch.zeros(len(masks), dtype=torch.int64, device="cpu"))
    return replace(copies, counts=member.counts * masks)


def with_refit(member: Batch, folds: Folds) -> Batch:
    """Return a copy of `member` for each fold, and a last one that has all its rows."""
    return on_rows(member, torch.cat([folds.train, torch.ones_like(folds.train[:1])]))


def without_refit(member: Batch, folds: Folds) -> Batch:
    """Return a copy of `member` for each fold, which stops early on that fold.

    Each has a seed of its own, since a mean gains from its members' differences.
    """
    numbers = torch.arange(len(folds.train), device=member.seeds.device)
    seeds = child_seeds(member.seeds, Stream.MEMBERS, numbers)
    return replace(on_rows(member, folds.train), seeds=seeds, held_out=folds.test)


def cross_fit(
    learner: Learner, data: Data, copies: Batch, folds: Folds, refit: bool
) -> Generator[float, None, tuple[list[Model], Tensor]]:
    """Fit the `copies`, of which the first are those of the `folds`, and yield now and then the fraction that is done.

    Return the models, or after a `refit` only the last, and each row's prediction [rows, outputs] by the folds that
    held it out. A row that several folds held out gets their mean, and a row that none did gets zeros.
    """
    total = torch.zeros((data.n_rows, copies.n_classes or 1), dtype=torch.float64, device=data.device)
    n_times_held_out = folds.test.sum(0)
    kept: list[Model] = []
    for chunk in learner.chunks(data, copies.n_classes, range(len(copies))):
        batch = copies.take(torch.tensor(chunk, device="cpu"))
        batch = with_time_fraction(batch, len(chunk) / (len(copies) - chunk.start))
        fitted = yield from _fit_with_progress(
            learner, data, batch, chunk.start / len(copies), chunk.stop / len(copies)
        )

        models = fitted.singles()
        for number, test in enumerate(folds.test[chunk.start : chunk.stop]):
            rows = test.nonzero()[:, 0]
            scores = fitted.held_out_scores[number] if isinstance(fitted, StoppedEarly) else None
            if scores is None:
                scores = models[number].chunked_scores(data.rows[rows])
            total[rows] += scores / n_times_held_out[rows, None]
        kept = models[-1:] if refit else kept + models
    return kept, total


def _fit_with_progress(
    learner: Learner, data: Data, batch: Batch, start: float, end: float
) -> Generator[float, None, Ensemble]:
    """Return the members' models. After each step, yield a number that rises from `start` to `end`."""
    steps = learner.steps(data, batch)
    n_done = 0
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            return finished.value
        n_done += 1
        yield start + (end - start) * min(1, n_done / learner.n_steps)
