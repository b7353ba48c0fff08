"""Folds, and held-out predictions. A learner's folds, and its refit on all rows, are one batch over one sort."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import model_selection as splitters
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.wrappers import Prefit
from torch_boost.models.base import Model

SCORING_FOLDS = 3  # in which the way of combining is itself cross-validated


class Folds(NamedTuple):
    """Masks [folds, rows]."""

    train: Tensor
    test: Tensor


@dataclass(frozen=True)
class Splitting:
    """A row without weight is in no fold, and changes no other row's."""

    cv: Any  # a fold count, a hold-out share, a splitter, or pairs of training and test rows
    groups: np.ndarray | None = None  # [rows], integer codes

    def __post_init__(self) -> None:
        cv = self.cv
        if isinstance(cv, Real):
            fits = int(cv) >= 2 if isinstance(cv, Integral) else 0 < float(cv) < 1
        else:
            fits = not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))
        if not fits:
            raise ValueError(
                "cv must be a number of folds from 2, a hold-out share between 0 and 1, a splitter, or a list of "
                f"(train, test) rows, not {cv!r}."
            )

    def folds(self, data: Data, member: Batch) -> Folds:
        """Return the folds of one member of a batch."""
        present = (member.counts[0] > 0).numpy(force=True)
        y = member.y[0].numpy(force=True)
        rows = np.flatnonzero(present)
        cv = self.cv
        if isinstance(cv, Real):
            cv = self._splitter(y[rows] if member.n_classes else None, int(member.seeds) % 2**32)
        if not type(cv).__module__.startswith("sklearn.") or isinstance(cv, splitters.PredefinedSplit):
            rows = np.arange(data.n_rows)  # these may number the rows of the whole table
        pairs = self._pairs(cv, data, rows, member.classes[y[rows]] if member.n_classes else y[rows])

        masks = []
        for number, pair in enumerate(pairs):
            train, test = (mask & present for mask in _masks(pair, rows, data.n_rows, number))
            if (train & test).any():
                raise ValueError(f"Fold {number} of cv has row {(train & test).argmax()} in both of its parts.")
            if train.any() and test.any():
                masks.append((train, test))
        if not masks:
            raise ValueError("cv gives no fold that has rows with weight in both of its parts.")
        return Folds(*(torch.from_numpy(np.stack(part)).to(data.device) for part in zip(*masks, strict=True)))

    def _pairs(self, cv: Any, data: Data, rows: np.ndarray, y: np.ndarray) -> Iterable[Any]:
        if not hasattr(cv, "split"):
            return cv
        groups = {} if self.groups is None else {"groups": self.groups[rows]}
        if not type(cv).__module__.startswith("sklearn."):
            return cv.split(data.rows.as_given(torch.arange(data.n_features, device="cpu")), y, **groups)
        X = np.empty((len(rows), 0))
        n_folds = cv.get_n_splits(X, y, **groups)
        check_memory(f"Keeping {n_folds:,} folds", 8 * n_folds * data.n_rows)
        return cv.split(X, y, **groups)

    def _splitter(self, labels: np.ndarray | None, seed: int) -> Any:
        """Return the splitter that a number stands for. It is stratified, unless the classes are too small."""
        sizes = np.zeros(1) if labels is None else np.unique(labels, return_counts=True)[1]
        if isinstance(self.cv, Integral):
            stratified = sizes.max() >= self.cv
            if self.groups is not None:
                return (splitters.StratifiedGroupKFold if stratified else splitters.GroupKFold)(int(self.cv))
            return (splitters.StratifiedKFold if stratified else splitters.KFold)(int(self.cv))
        stratified = sizes.min() >= 2 and min(self.cv, 1 - self.cv) * sizes.sum() >= len(sizes) + 1
        kind = splitters.StratifiedShuffleSplit if stratified else splitters.ShuffleSplit
        kind = kind if self.groups is None else splitters.GroupShuffleSplit
        return kind(1, test_size=float(self.cv), random_state=seed)

    def scoring_folds(self, member: Batch) -> Folds:
        """Cut a member's rows into stretches of each class, or of the groups. With few rows, some may be empty."""
        present = member.counts[0] > 0
        if self.groups is not None:
            place = torch.from_numpy(self.groups).to(present.device)[present].unique(return_inverse=True)[1]
            parts = place * SCORING_FOLDS // (place.max() + 1)
        else:
            labels = member.y[0][present].long() * bool(member.n_classes)
            sizes = labels.bincount()
            order = labels.argsort(stable=True)
            place = order.argsort() - ragged.starts(sizes)[labels]
            parts = place * SCORING_FOLDS // sizes[labels]
        fold = torch.full_like(present, -1, dtype=torch.int64).masked_scatter_(present, parts)
        test = fold == parts.unique()[:, None]
        return Folds(present & ~test, test)


def _masks(pair: Any, rows: np.ndarray, n_rows: int, number: int) -> np.ndarray:
    masks = np.zeros((2, n_rows), bool)
    try:
        for mask, part in zip(masks, pair, strict=True):
            if len(chosen := part.numpy(force=True) if isinstance(part, Tensor) else np.asarray(part)):
                mask[rows[chosen]] = True
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"Fold {number} of cv is not a pair of lists of X's row numbers: {error}") from error
    return masks


def on_rows(member: Batch, masks: Tensor) -> Batch:
    """Return one copy of `member` for each of `masks` [copies, rows], with no count for the rows outside it."""
    return replace(member.take(torch.zeros(len(masks), dtype=torch.int64, device="cpu")), counts=member.counts * masks)


def held_out(learner: Learner, data: Data, member: Batch, folds: Folds) -> tuple[Model, Tensor]:
    """Return the model of all rows, and each row's prediction [rows, outputs] by the folds that held it out.

    A row that several folds held out gets their mean, and a row that none did gets zeros.
    """
    total = torch.zeros((data.n_rows, member.n_classes or 1), dtype=torch.float64, device=data.device)
    if isinstance(learner, Prefit):
        model = learner.model_for(data, member.classes)
        rows = folds.test.any(0).nonzero()[:, 0]
        return model, total.index_copy_(0, rows, model.on(data.rows[rows]))

    n_folds = len(folds.test)
    times = folds.test.sum(0)
    train = torch.cat([folds.train, torch.ones_like(folds.train[:1])])
    for chunk in learner.chunks(data, member.n_classes, range(n_folds + 1)):
        models = learner.fit(data, on_rows(member, train[chunk.start : chunk.stop])).singles()
        for model, test in zip(models, folds.test[chunk.start : chunk.stop], strict=False):
            rows = test.nonzero()[:, 0]
            total[rows] += model.on(data.rows[rows]) / times[rows, None]
    return models[-1], total
