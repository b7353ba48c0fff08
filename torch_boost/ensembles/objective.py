"""The training rows' raw scores under a loss, and every pass that gradient boosting makes over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.line_search import Slopes, leaf_quantiles, leaf_sums, least_loss
from torch_boost.ensembles.losses import Loss, Quantile, SquaredError
from torch_boost.kernels.cpu.boosting.scores import RoundPass, Scores
from torch_boost.kernels.cpu.runtime.jit import Kernel
from torch_boost.kernels.cpu.runtime.spans import aligned
from torch_boost.kernels.cpu.trees.engine import count_threads
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data

LEAST_HESSIAN = 1e-16  # of a row of weight 1
LEAF_PRECISION = 1e-7


@dataclass
class Leaves:
    """Where a round's trees put the rows. There is a tree for each member and output in turn."""

    of_rows: list[Tensor]  # for each tree, the node that each row ends in
    row_weights: Tensor  # [members, 1, rows]
    counts: Tensor | None  # [trees, rows], if the round drew only some rows

    @cached_property
    def weights(self) -> Tensor:
        """The rows' weights [members, 1, rows], with 0 for a row that the round did not draw."""
        if self.counts is None:
            return self.row_weights
        n_outputs = len(self.counts) // len(self.row_weights)
        return self.row_weights * (self.counts[::n_outputs, None] > 0)


class Objective:
    """`gradients` and `hessians` [members, outputs, rows] are weighted, and are those that the trees are grown on."""

    refitted: Tensor | None = None  # [members, outputs]: those whose leaves need a line search, if any do

    def __init__(self, loss: Loss, data: Data, batch: Batch) -> None:
        self._data = data
        self.n_outputs = loss.n_outputs(batch.n_classes, batch.n_targets)
        shape = (len(batch), self.n_outputs, data.n_rows)
        check_memory(f"Boosting {self.n_outputs:,} scores of each row", 32 * torch.Size(shape).numel(), data.device)
        self._n_rows = batch.counts.sum(1)
        self._alike = batch.weights is None and bool((batch.counts == 1).all())
        if self._alike:
            self.weights = torch.ones((), dtype=torch.float64, device=data.device).expand(len(batch), 1, data.n_rows)
        else:
            masses = batch.masses()[:, None]
            self.weights = masses.mul_(self._n_rows[:, None, None] / masses.sum(2, keepdim=True))  # with a mean of 1

        self._y = _from_present_rows(batch.y if batch.y.ndim == 3 else batch.y[:, None], batch)
        loss.check_targets(self._y)
        if batch.offset is None:
            self._offset = self.weights.new_zeros(()).expand(shape)
        else:
            self._offset = _from_present_rows(batch.offset.T[None], batch).expand(shape)
        self.loss = loss.adapted(self._offset, self._y, self.weights)

        self._raw = self.weights.new_empty(shape)
        self._pass: RoundPass | None = None
        if data.on_cpu_kernels:  # which fetch a row's two derivatives together
            derivatives = torch.from_numpy(aligned((*shape, 2), np.float64))  # NumPy asks for huge pages
            self.gradients, self.hessians = derivatives.unbind(3)
            if (kernel := loss.kernel(self.n_outputs)) is not None:
                self._bind(kernel, derivatives.flatten(2))
        else:
            self.gradients, self.hessians = self.weights.new_empty((2, *shape))

    def _bind(self, kernel: Kernel, derivatives: Tensor) -> None:
        members = []
        for raw, own, y, weights in zip(self._raw, derivatives, self._y, self.weights, strict=True):
            member = Scores(raw=raw.numpy(), derivatives=own.numpy(), least_hessian=LEAST_HESSIAN)
            if y.is_floating_point():
                member.targets = y.contiguous().expand_as(raw).numpy()
            else:
                member.labels = y[0].contiguous().numpy()
            if not self._alike:
                member.weights = weights[0].numpy()
            if isinstance(self.loss, Quantile):
                member.levels = np.resize(np.array(self.loss.levels, np.float64), self.n_outputs)
                member.scale = self.loss.scale
            members.append(member)
        n_threads = count_threads(len(members) * self.n_outputs, self._data.n_rows, self._data.n_features)
        self._pass = RoundPass(members, kernel, n_threads)
        self._bound_leaves: list[Tensor] = []
        if self.loss.refits_leaves:
            self.refitted = self._raw.new_ones(self._raw.shape[:2], dtype=torch.bool)

    def baseline(self) -> Tensor:
        """Return the constant scores of least loss [members, outputs]."""
        return self.loss.baseline(self._offset, self._y, self.weights / self._n_rows[:, None, None])

    def restart(self, scores: Tensor | float) -> None:
        """Set the raw scores to the offset plus `scores`."""
        torch.add(self._offset, scores, out=self._raw)

    def advance(self, steps: Tensor | None = None, leaves: Sequence[Tensor] = ()) -> Tensor:
        """Take any `steps` [trees, nodes] by the rows' `leaves`, write the derivatives, and return the mean losses."""
        steps = self._raw.new_empty((0, 0)) if steps is None else steps
        if self._pass is None:
            return self._advance_by_torch(steps, leaves) / self._n_rows
        if list(map(id, leaves)) != list(map(id, self._bound_leaves)):  # the CPU engine writes to the same each time
            self._bound_leaves = list(leaves)
            self._pass.set_leaves([own.int().contiguous().numpy() for own in leaves])
        losses = self._pass.advance(steps.numpy())
        if not np.isfinite(losses).all():
            raise self._not_finite()
        return torch.from_numpy(losses / self._n_rows.numpy())

    def _advance_by_torch(self, steps: Tensor, leaves: Sequence[Tensor]) -> Tensor:
        def take_steps(rows: slice) -> None:
            for raw, values, own in zip(self._raw.flatten(0, 1), steps, leaves, strict=False):
                raw[rows].add_(values.index_select(0, own[rows]))

        self._data.by_chunks(take_steps, self.n_outputs)
        self.loss = self.loss.adapted(self._raw, self._y, self.weights)
        sums, flags = zip(*self._data.by_chunks(self._differentiate, self.n_outputs), strict=True)
        losses = torch.stack(sums).sum(0)
        refitted = torch.stack(flags).any(0)
        self.refitted = None
        # Squared error that began finite stays so, and needs no line search. So its rounds never wait for the device.
        if (leaves and isinstance(self.loss, SquaredError)) or not (~losses.isfinite()[:, None] | refitted).any():
            return losses
        if not losses.isfinite().all():
            raise self._not_finite()
        self.refitted = refitted
        torch.where(refitted[..., None], self.weights, self.hessians, out=self.hessians)
        return losses

    def _differentiate(self, rows: slice) -> tuple[Tensor, Tensor]:
        losses, first, second = self.loss.derivatives(self._raw[..., rows], self._y[..., rows])
        gradients = self.gradients[..., rows]
        hessians = self.hessians[..., rows]
        weights = self.weights[..., rows]
        torch.mul(first, weights, out=gradients)
        torch.clamp(second, min=LEAST_HESSIAN, out=hessians)
        if not self._alike:
            losses = losses * weights
            hessians.mul_(weights)
        return losses.sum(2).mean(1), self.loss.refitted(gradients, second)

    def _not_finite(self) -> ValueError:
        losses = self.loss.losses(self._raw, self._y)
        what = "The loss"
        if losses.isfinite().all() and not self.gradients.isfinite().all():
            losses = self.gradients
            what = "The loss's derivative"
        worst = int(losses.abs().nan_to_num(torch.inf, torch.inf).argmax())
        member, output, row = map(int, np.unravel_index(worst, losses.shape))
        value = losses[member, output, row].item()
        raw = self._raw[member, :, row]
        y = self._y[member, :, row]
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
        misses = (self._y - self._raw).flatten(0, 1)
        levels = self.loss.levels
        found = [
            leaf_quantiles(
                misses[tree], leaves.weights[tree // self.n_outputs, 0], own, n_nodes, levels[tree % len(levels)]
            )
            for tree, own in enumerate(leaves.of_rows)
        ]
        return torch.stack(found)

    def _leaf_sums(self, terms: Callable[[Tensor, Tensor], Slopes], steps: Tensor, leaves: Leaves) -> Tensor:
        def add_up(rows: slice) -> Tensor:
            own = torch.stack([leaf[rows] for leaf in leaves.of_rows]).long()
            raw = self._raw[..., rows]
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
