"""Held-out predictions. A learner's folds, and its refit on all rows, are one batch over one sort."""

from dataclasses import replace

import torch
from torch import Tensor

from torch_boost.ensembles.folds import Folds
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.ready import Prefit
from torch_boost.models.base import Model


def on_rows(member: Batch, masks: Tensor) -> Batch:
    """Return one copy of `member` for each of `masks` [copies, rows], with no count for the rows outside it."""
    return replace(member.take(torch.zeros(len(masks), dtype=torch.int64, device="cpu")), counts=member.counts * masks)


def held_out(learner: Learner, data: Data, member: Batch, folds: Folds) -> tuple[Model, Tensor]:
    """Return the model of all rows, and each row's prediction [rows, outputs] by the folds that held it out.

    A row that several folds held out gets their mean, and a row that none did gets zeros.
    """
    total = torch.zeros((data.n_rows, member.n_classes or 1), dtype=torch.float64, device=data.device)
    if isinstance(learner, Prefit):
        model, rows = learner.model_for(data, member.classes), folds.test.any(0).nonzero()[:, 0]
        return model, total.index_copy_(0, rows, model.on(data.rows[rows]))

    n_folds, times = len(folds.test), folds.test.sum(0)
    train = torch.cat([folds.train, torch.ones_like(folds.train[:1])])
    for chunk in learner.chunks(data, member.n_classes, range(n_folds + 1)):
        models = learner.fit(data, on_rows(member, train[chunk.start : chunk.stop])).singles()
        for model, test in zip(models, folds.test[chunk.start : chunk.stop], strict=False):
            rows = test.nonzero()[:, 0]
            total[rows] += model.on(data.rows[rows]) / times[rows, None]
    return models[-1], total
