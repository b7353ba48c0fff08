"""The training rows' raw scores under a loss, and every pass that gradient boosting makes over them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.line_search import Slopes, leaf_quantiles, leaf_sums, least_loss
from torch_boost.ensembles.losses import Loss, Quantile, SquaredError
from torch_boost.kernels.cpu.boosting.gradients import Chunk, differentiate
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data

LEAST_HESSIAN = 1e-16  # of a row of weight 1
LEAF_PRECISION = 1e-7


class Leaves(NamedTuple):
    """Where a round's trees put the rows. There is a tree for each member and output in turn."""

    of_rows: list[Tensor]  # for each tree, the node that each row ends in
    weights: Tensor  # [members, 1, rows]: 0 for a row that the round did not draw


class Objective:
    """`gradients` and `hessians` [members, outputs, rows] are weighted, and are those that the trees are grown on."""

    refitted: Tensor | None = None  # [members, outputs]: those whose leaves need a line search, if any do

    def __init__(self, loss: Loss, data: Data, batch: Batch) -> None:
        self._data, self.n_outputs = data, loss.n_outputs(batch.n_classes, batch.n_targets)
        shape = (len(batch), self.n_outputs, data.n_rows)
        check_memory(f"Boosting {self.n_outputs:,} scores of each row", 32 * torch.Size(shape).numel(), data.device)
        masses, self._n_rows = batch.masses()[:, None], batch.counts.sum(1)
        self.weights = masses.mul_(self._n_rows[:, None, None] / masses.sum(2, keepdim=True))  # with a mean of 1
        self._alike = batch.weights is None and bool((batch.counts == 1).all())

        self._y = _from_present_rows(batch.y if batch.y.ndim == 3 else batch.y[:, None], batch)
        loss.check_targets(self._y)
        offset = masses.new_zeros(()) if batch.offset is None else _from_present_rows(batch.offset.T[None], batch)
        self._offset = offset.expand(shape)
        self._raw, self.gradients, self.hessians = (masses.new_empty(shape) for _ in range(3))
        self.loss = loss.adapted(self._offset, self._y, self.weights)
        self._kernel = loss.kernel(self.n_outputs) if data.backend(2).name == "numba" else None

    def baseline(self) -> Tensor:
        """Return the constant scores of least loss [members, outputs]."""
        return self.loss.baseline(self._offset, self._y, self.weights / self._n_rows[:, None, None])

    def restart(self, scores: Tensor | float) -> None:
        """Set the raw scores to the offset plus `scores`."""
        torch.add(self._offset, scores, out=self._raw)

    def advance(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Take any `steps`, a tree's values and rows' leaves. Write the derivatives; return the mean loss [members]."""
        losses = self._advance_by_kernel(steps) if self._kernel else self._advance_by_torch(steps)
        return losses / self._n_rows

    def _advance_by_kernel(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        assert self._kernel
        weights = self.weights[:, 0, :0] if self._alike else self.weights[:, 0]
        parts = (part.numpy() for part in (self._raw, self._y[:, 0], weights, self.gradients, self.hessians))
        members = [Chunk._make((*own, LEAST_HESSIAN, 0, 0)) for own in zip(*parts, strict=True)]
        arrays = [(values.numpy(), leaves.numpy()) for values, leaves in steps]
        losses = differentiate(self._kernel, members, self._data.chunks(self.n_outputs), arrays)
        if not np.isfinite(losses).all():
            raise self._not_finite()
        if self.loss.refits_leaves:
            self.refitted = torch.ones(self._raw.shape[:2], dtype=torch.bool, device=self._raw.device)
        return torch.from_numpy(losses)

    def _advance_by_torch(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        def take_steps(rows: slice) -> None:
            for raw, (values, leaves) in zip(self._raw.flatten(0, 1), steps, strict=False):
                raw[rows].add_(values.index_select(0, leaves[rows]))

        self._data.by_chunks(take_steps, self.n_outputs)
        self.loss = self.loss.adapted(self._raw, self._y, self.weights)
        sums, flags = zip(*self._data.by_chunks(self._differentiate, self.n_outputs), strict=True)
        losses, refitted = torch.stack(sums).sum(0), torch.stack(flags).any(0)
        self.refitted = None
        # Squared error that began finite stays so, and needs no line search. So its rounds never wait for the device.
        if (steps and isinstance(self.loss, SquaredError)) or not (~losses.isfinite()[:, None] | refitted).any():
            return losses
        if not losses.isfinite().all():
            raise self._not_finite()
        self.refitted = refitted
        torch.where(refitted[..., None], self.weights, self.hessians, out=self.hessians)
        return losses

    def _differentiate(self, rows: slice) -> tuple[Tensor, Tensor]:
        losses, first, second = self.loss.derivatives(self._raw[..., rows], self._y[..., rows])
        gradients, hessians, weights = self.gradients[..., rows], self.hessians[..., rows], self.weights[..., rows]
        torch.mul(first, weights, out=gradients)
        torch.clamp(second, min=LEAST_HESSIAN, out=hessians)
        if not self._alike:
            losses = losses * weights
            hessians.mul_(weights)
        return losses.sum(2).mean(1), self.loss.refitted(gradients, second)

    def _not_finite(self) -> ValueError:
        losses, what = self.loss.losses(self._raw, self._y), "The loss"
        if losses.isfinite().all() and not self.gradients.isfinite().all():
            losses, what = self.gradients, "The loss's derivative"
        worst = int(losses.abs().nan_to_num(torch.inf, torch.inf).argmax())
        member, output, row = map(int, np.unravel_index(worst, losses.shape))
        value, raw, y = losses[member, output, row].item(), self._raw[member, :, row], self._y[member, :, row]
        way_out = "Make it finite for every raw score" if self.loss.is_foreign else "Check the offset and the targets"
        return ValueError(
            f"{what} is {'NaN' if value != value else value} in row {row}, where raw is {raw.squeeze().tolist()} "
            f"and y is {y.squeeze().tolist()}. {way_out}."
        )

    def leaf_losses(self, steps: Tensor, leaves: Leaves) -> Tensor:
        """Return the loss of each node's drawn rows [trees, nodes], if all of a member's outputs took their `steps`."""
        return self._leaf_sums(lambda raw, y: [self.loss.losses(raw, y)], steps, leaves)[0]

    def best_steps(self, n_nodes: int, leaves: Leaves) -> Tensor:
        """Return the step of least loss for each node's drawn rows [trees, nodes]."""
        if not isinstance(self.loss, Quantile):
            start = self._raw.new_zeros((len(leaves.of_rows), n_nodes))
            return least_loss(lambda steps: self._leaf_sums(self.loss.slopes, steps, leaves), start, LEAF_PRECISION)
        misses, levels = (self._y - self._raw).flatten(0, 1), self.loss.levels
        found = [
            leaf_quantiles(
                misses[tree], leaves.weights[tree // self.n_outputs, 0], own, n_nodes, levels[tree % len(levels)]
            )
            for tree, own in enumerate(leaves.of_rows)
        ]
        return torch.stack(found)

    def _leaf_sums(self, terms: Callable[[Tensor, Tensor], Slopes], steps: Tensor, leaves: Leaves) -> Tensor:
        def add_up(rows: slice) -> Tensor:
            own, raw = torch.stack([leaf[rows] for leaf in leaves.of_rows]).long(), self._raw[..., rows]
            found = terms(steps.gather(1, own).view_as(raw).add_(raw), self._y[..., rows])
            weighted = ((term * leaves.weights[..., rows]).expand_as(raw).flatten(0, 1) for term in found)
            return torch.stack([leaf_sums(term, own, steps.shape[1]) for term in weighted])

        return torch.stack(self._data.by_chunks(add_up, self.n_outputs)).sum(0)


def _from_present_rows(values: Tensor, batch: Batch) -> Tensor:
    """Return `values` [members, any, rows] with a present row's in place of those of absent rows, which may be wild."""
    present = (batch.counts > 0)[:, None]
    if present.all():
        return values
    return values.where(present, values.take_along_dim(present.byte().argmax(2, keepdim=True), 2))
