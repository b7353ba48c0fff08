"""The default network as a learner: which rows each member trains and stops on, and for how long."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torch_boost.data.limits import check_draw, check_memory
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_not_negative, check_positive, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.nested_stopping import NestedStopping, StoppedEarly
from torch_boost.learners.net import CPU_BUDGET_BYTES, target_scaling
from torch_boost.learners.table_net.encoding import MAX_EMBEDDED_CATEGORIES, MAX_RANKED_COLUMNS, EncodedTable
from torch_boost.learners.table_net.stack import EMBEDDING_SIZE, HIDDEN_UNITS, N_WAVES
from torch_boost.learners.table_net.training import Examples, Member, Schedule, Trainer
from torch_boost.models.ensemble import ModelList
from torch_boost.models.net import network_scores
from torch_boost.models.table_net import TableNet

Auto = Literal["auto"]


class _Settings(NamedTuple):
    lr: float
    decay_per_epoch: float  # `weight_decay` times an epoch's steps, so that a small table is regularised as much
    dropout: float


# Chosen by out-of-fold loss on real tables, where dropout made regression less precise.
CLASSIFICATION = _Settings(lr=0.015, decay_per_epoch=8.0, dropout=0.1)
REGRESSION = _Settings(lr=0.01, decay_per_epoch=5.0, dropout=0.0)
MIN_DECAY_STEPS = 12  # an epoch of fewer counts as this many
MIN_EPOCHS = 3
MAX_EPOCHS = 40
MAX_STANDARD_TARGET = 1e4  # a held-out target further out would overflow, or drown the other rows' losses


@dataclass(frozen=True)
class TableNetLearner(Learner):
    """Members that have the same features and as many rows, as folds and bags do, are trained as one batch."""

    epochs: int | Auto
    batch_size: int | Auto
    lr: float | Auto
    weight_decay: float | Auto
    validation_fraction: float | Auto | None
    held_out_rows: Callable[[Data, Batch, float], Tensor]  # the package's one splitter, which is in a layer above
    step_name = "epoch"
    cpu_budget_bytes = CPU_BUDGET_BYTES

    def __post_init__(self) -> None:
        if self.epochs != "auto":
            whole_number("epochs", self.epochs)
        if self.batch_size != "auto":
            whole_number("batch_size", self.batch_size)
        if self.lr != "auto":
            check_positive("lr", self.lr, 1e6)
        if self.weight_decay != "auto":
            check_not_negative("weight_decay", self.weight_decay)
        fraction = self.validation_fraction
        if fraction not in (None, "auto") and not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
            raise ValueError(f"validation_fraction must be between 0 and 1, 'auto' or None, not {fraction!r}.")

    @property
    def n_steps(self) -> int:
        return MAX_EPOCHS if self.epochs == "auto" else self.epochs

    def member_bytes(self, data: Data, n_classes: int) -> int:
        n_categories = data.schema.n_categories
        n_inputs = data.n_features + (1 + N_WAVES) * min(data.n_features, MAX_RANKED_COLUMNS)
        n_inputs += EMBEDDING_SIZE * len(data.schema.categorical)
        n_parameters = HIDDEN_UNITS[0] * (n_inputs + HIDDEN_UNITS[1] + n_classes)
        n_parameters += EMBEDDING_SIZE * int(n_categories.clip(max=MAX_EMBEDDED_CATEGORIES).sum())
        step_cells = self._schedule(data.n_rows, n_classes).batch_size * (n_inputs + 2 * sum(HIDDEN_UNITS))
        return 64 * data.n_rows + 48 * n_parameters + 16 * step_cells

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        table_bytes = 0 if data.rows.is_sparse else 8 * data.n_rows * data.n_features
        n_bytes = table_bytes + len(batch) * self.member_bytes(data, batch.n_classes)
        check_memory("Training a network on X", n_bytes, data.device)

        singles = list(batch.singles())
        groups: dict[tuple[tuple[int, ...], Schedule], list[int]] = {}
        for number, single in enumerate(singles):
            key = (tuple(single.features[0].tolist()), self._schedule(_n_rows(single), batch.n_classes))
            groups.setdefault(key, []).append(number)

        fits: dict[int, tuple[TableNet, Tensor | None]] = {}
        for (_, schedule), numbers in groups.items():
            table = EncodedTable(data, singles[numbers[0]].features[0])
            members, targets = zip(*(self._member(data, singles[number]) for number in numbers), strict=True)
            trained = yield from Trainer(table, members, schedule).run(batch.deadline)
            for number, member, target, (network, epoch) in zip(numbers, members, targets, trained, strict=True):
                net = TableNet(network, target, data.n_features, batch.n_classes, epoch)
                fits[number] = (net, _held_out_scores(net, member))
        return StoppedEarly.with_scores([fits[number] for number in range(len(batch))])

    def _schedule(self, n_rows: int, n_classes: int) -> Schedule:
        """An epoch draws `n_rows`, which count the held-out ones too, so that folds of unequal size share it."""
        epochs = _auto_epochs(n_rows) if self.epochs == "auto" else int(self.epochs)
        batch_size = _auto_batch_size(n_rows) if self.batch_size == "auto" else int(self.batch_size)
        batch_size = min(batch_size, n_rows)
        n_steps = math.ceil(n_rows / batch_size)

        settings = CLASSIFICATION if n_classes else REGRESSION
        weight_decay = self.weight_decay
        if weight_decay == "auto":
            weight_decay = settings.decay_per_epoch / max(n_steps, MIN_DECAY_STEPS)
        lr = settings.lr if self.lr == "auto" else self.lr
        return Schedule(epochs, n_steps, batch_size, float(lr), float(weight_decay), settings.dropout)

    def _member(self, data: Data, single: Batch) -> tuple[Member, Tensor]:
        """Return what one member trains on, and the scale and shift of its target."""
        check_draw(int(single.counts.sum()), data.device)
        training_counts, held_out_counts = self._split(data, single)
        training_rows = torch.repeat_interleave(training_counts.long())
        held_out_rows = torch.repeat_interleave(held_out_counts.long())
        weights = _weights(single, training_rows)

        y = single.y[0]
        if single.n_classes:
            y = y.long()
            target = weights.new_tensor([1.0, 0.0])
            start_scores = _log_priors(y[training_rows], weights, single.n_classes)
        else:
            target = target_scaling(y[training_rows], weights / len(weights))
            y = ((y - target[1]) / target[0]).clamp(-MAX_STANDARD_TARGET, MAX_STANDARD_TARGET).float()
            start_scores = weights.new_zeros(1)

        training = Examples(training_rows, y[training_rows], weights.float())
        held_out = Examples(held_out_rows, y[held_out_rows], _weights(single, held_out_rows).float())
        nested = NestedStopping(single, data.groups) if _fold_mask(single) is not None else None
        return Member(int(single.seeds), training, held_out, start_scores, nested), target

    def _split(self, data: Data, single: Batch) -> tuple[Tensor, Tensor]:
        """Return how often a member trains on each row, and how often it is scored on it [rows]."""
        counts = single.counts[0]
        fold_mask = _fold_mask(single)
        if fold_mask is not None:
            return counts, fold_mask
        if self.validation_fraction is None:
            return counts, torch.zeros_like(counts)

        fraction = self.validation_fraction
        if fraction == "auto":
            fraction = min(0.2, max(0.1, 500 / int((counts > 0).sum())))
        is_held_out = self.held_out_rows(data, single, float(fraction))
        return counts * ~is_held_out, counts * is_held_out


def _fold_mask(single: Batch) -> Tensor | None:
    """Return the mask [rows] of the fold that a member stops early on, or None if it has no such rows."""
    if single.held_out is None or not single.held_out.any():
        return None
    return single.held_out[0]


def _held_out_scores(net: TableNet, member: Member) -> Tensor | None:
    if member.nested is None:
        return None
    return network_scores(member.nested.raw_scores.double(), net.n_classes, net.target)


def _auto_epochs(n_rows: int) -> int:
    """Return 40 up to 1,500 rows, 19 at 14,000, 5 at a million and 3 from three million."""
    return min(MAX_EPOCHS, max(MIN_EPOCHS, round(460 / n_rows ** (1 / 3))))


def _auto_batch_size(n_rows: int) -> int:
    """A small table's epoch has about a dozen steps, and a large table's steps grow to 1,024 rows."""
    if n_rows < 50_000:
        return min(256, max(32, 32 * round(n_rows / 400)))
    return 512 if n_rows < 200_000 else 1024


def _n_rows(single: Batch) -> int:
    fold_mask = _fold_mask(single)
    n_held_out = 0 if fold_mask is None else int(fold_mask.sum())
    return int(single.counts.sum()) + n_held_out


def _weights(single: Batch, rows: Tensor) -> Tensor:
    """Return the weights of a member's `rows`, with the mean 1. Held-out rows that all lack one count alike."""
    if single.weights is None or not single.weights[0, rows].any():
        return torch.ones_like(rows, dtype=torch.float64)
    weights = single.weights[0, rows]
    weights = weights / weights.max()  # their sum might overflow
    return weights / weights.mean()


def _log_priors(y: Tensor, weights: Tensor, n_classes: int) -> Tensor:
    """Return the raw scores of the classes' weights. Each gets half a row more, so that an absent one's is finite."""
    totals = torch.bincount(y.cpu(), weights.cpu(), max(2, n_classes))  # on CUDA, the sums would not repeat
    logs = (totals.to(y.device) + 0.5).log()
    return logs - logs.mean() if n_classes > 2 else logs.diff()
