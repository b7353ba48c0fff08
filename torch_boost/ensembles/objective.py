"""The training rows' raw scores under a loss, and every pass that gradient boosting makes over them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.line_search import LeafResiduals, find_minima, leaf_sums
from torch_boost.ensembles.losses import Loss, Quantile, SquaredError
from torch_boost.kernels.cpu.boosting.scores import RoundPass, Scores
from torch_boost.kernels.cpu.runtime.jit import Kernel
from torch_boost.kernels.cpu.runtime.spans import aligned
from torch_boost.kernels.cpu.trees.engine import count_threads
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data

MIN_HESSIAN = 1e-16  # of a row of weight 1, in the loss's unit of curvature
LEAF_PRECISION = 1e-7  # relative, for a leaf's line search
LOSS_TOLERANCE = 1e-12  # relative: a smaller rise is rounding error

RowTerms = Callable[[Tensor, Tensor], Sequence[Tensor]]  # given raw scores and targets, some quantities of each row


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
        is_drawn = self.counts[::n_outputs, None] > 0
        return self.row_weights * is_drawn


def clearly_above(losses: Tensor, reference: Tensor) -> Tensor:
    """Say which `losses` exceed their `reference` by more than rounding error, or are not finite."""
    return ~losses.isfinite() | (losses > reference + LOSS_TOLERANCE * reference.abs())


class Objective:
    """`gradients` and `hessians` [members, outputs, rows] are those that the trees are grown on.

    They are weighted, and divided by any `Loss.curvature_units`.
    """

    def __init__(self, loss: Loss, data: Data, batch: Batch) -> None:
        self._data = data
        self._ranks = data.ranks
        self.n_outputs = loss.n_outputs(batch.n_classes, batch.n_targets)
        shape = (len(batch), self.n_outputs, data.n_rows)
        work = f"Boosting {self.n_outputs:,} scores of each row"
        self._ranks.together(lambda: check_memory(work, 32 * math.prod(shape), data.device))

        self._n_rows = batch.total_counts()  # [members]
        self._is_unweighted = batch.weights is None and self._ranks.all(batch.counts == 1)
        self.weights = self._row_weights(batch)

        y = batch.y if batch.y.ndim == 3 else batch.y[:, None]
        self._y = _fill_absent_rows(y, batch)
        self._ranks.together(lambda: loss.check_targets(self._y))
        if batch.offset is None:
            self._offset = self.weights.new_zeros(()).expand(shape)
        else:
            self._offset = _fill_absent_rows(batch.offset.T[None], batch).expand(shape)
        loss = loss.prepared(self._y, self.n_outputs, self._ranks)
        self.loss = loss.adapted(self._offset, self._y, self.weights, self._ranks)

        self._raw = self.weights.new_empty(shape)
        self._derivatives = _empty_derivatives(shape, data)
        self.gradients, self.hessians = self._derivatives.unbind(3)
        self.needs_line_search: Tensor | None = None  # [members, outputs]: whose leaves need one, if any do
        self._set_units(self._curvature_units())

    @property
    def raw(self) -> Tensor:
        """The raw scores [members, outputs, rows], which each round changes in place."""
        return self._raw

    @property
    def safe_step(self) -> Tensor | float:
        """The largest step that is taken without a check of its own leaf's loss."""
        return self.loss.safe_step

    def _curvature_units(self) -> Tensor | None:
        return self.loss.curvature_units(self._y, self.weights, self.n_outputs, self._ranks)

    def _set_units(self, units: Tensor | None) -> None:
        """Fold the `units` [members, outputs] into the weights of the derivatives."""
        self._units = None if units is None or (units == 1).all() else units
        self._factors = self.weights  # [members, 1 or outputs, rows]
        self._min_hessian: Any = MIN_HESSIAN
        if self._units is not None:
            self._factors = self.weights / self._units[..., None]
            self._min_hessian = MIN_HESSIAN * self._units[..., None]

    def _row_weights(self, batch: Batch) -> Tensor:
        """Return the rows' weights [members, 1, rows], with a mean of 1."""
        data = self._data
        if self._is_unweighted:
            return torch.ones((), dtype=torch.float64, device=data.device).expand(len(batch), 1, data.n_rows)
        weights = batch.counted_weights()[:, None]
        return weights.mul_(self._n_rows[:, None, None] / self._ranks.sum(weights.sum(2, keepdim=True)))

    def baseline(self) -> Tensor:
        """Return the constant scores of minimum loss [members, outputs]."""
        return self.loss.baseline(self._offset, self._y, self.weights / self._n_rows[:, None, None], self._ranks)

    def restart(self, scores: Tensor | float) -> None:
        """Set the raw scores to the offset plus `scores`."""
        torch.add(self._offset, scores, out=self._raw)

    def add(self, scores: Tensor, rows: slice) -> None:
        """Add `scores` [outputs, rows] to the raw scores of some `rows`."""
        self._raw[..., rows].add_(scores)

    def advance(self, steps: Tensor | None = None, leaves: Sequence[Tensor] = ()) -> Tensor:
        """Take any `steps` [trees, nodes] by the rows' `leaves`, write the derivatives, and return the mean losses."""
        if steps is not None:
            self._add_steps(steps, leaves)
        self.loss = self.loss.adapted(self._raw, self._y, self.weights, self._ranks)

        by_chunk = self._ranks.together(lambda: self._data.by_chunks(self._differentiate, self.n_outputs))
        chunk_losses, chunk_flags = zip(*by_chunk, strict=True)
        own_losses = torch.stack(chunk_losses).sum(0)
        losses = self._ranks.sum(own_losses)
        needs_line_search = self._ranks.max(torch.stack(chunk_flags).any(0))

        self.needs_line_search = None
        # Squared error that began finite stays so, and needs no line search. So its rounds never wait for the device.
        if steps is not None and isinstance(self.loss, SquaredError):
            return losses / self._n_rows

        needs_attention = ~losses.isfinite()[:, None] | needs_line_search  # both in one read of the device
        if needs_attention.any():
            if not losses.isfinite().all():
                self._refuse_not_finite(own_losses)
            self.needs_line_search = needs_line_search
            torch.where(needs_line_search[..., None], self.weights, self.hessians, out=self.hessians)  # split on h = 1
            self._finish_derivatives()
        return losses / self._n_rows

    def _finish_derivatives(self) -> None:
        """Change the gradients of trees whose leaves will be searched for, which then only decide the splits."""

    def _add_steps(self, steps: Tensor, leaves: Sequence[Tensor]) -> None:
        def add_to_chunk(rows: slice) -> None:
            for raw, tree_steps, leaf_of_row in zip(self._raw.flatten(0, 1), steps, leaves, strict=True):
                raw[rows].add_(tree_steps.index_select(0, leaf_of_row[rows]))

        self._data.by_chunks(add_to_chunk, self.n_outputs)

    def _differentiate(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Write these rows' derivatives. Return their summed loss [members], and `Loss.needs_line_search`."""
        losses, first, second = self.loss.derivatives(self._raw[..., rows], self._y[..., rows])
        factors = self._factors[..., rows]
        gradients = torch.mul(first, factors, out=self.gradients[..., rows])
        hessians = torch.clamp(second, min=self._min_hessian, out=self.hessians[..., rows])
        if not self._is_unweighted or self._units is not None:
            hessians.mul_(factors)
        if not self._is_unweighted:
            losses = losses * self.weights[..., rows]
        return losses.sum(2).mean(1), self.loss.needs_line_search(gradients, second)

    def _refuse_not_finite(self, own_losses: Tensor) -> None:
        """Raise on all ranks, with the error of the first whose `own_losses` are not finite."""

        def check() -> None:
            if not own_losses.isfinite().all():
                raise self._not_finite_error()

        self._ranks.together(check)

    def _not_finite_error(self) -> ValueError:
        """Return an error that names the row whose loss or gradient is worst."""
        values = self.loss.losses(self._raw, self._y)
        subject = "The loss"
        if values.isfinite().all() and not self.gradients.isfinite().all():
            values = self.gradients
            subject = "The loss's derivative"

        worst = int(values.abs().nan_to_num(torch.inf, torch.inf).argmax())
        member, output, row = map(int, np.unravel_index(worst, values.shape))
        value = values[member, output, row].item()
        raw = self._raw[member, :, row].squeeze().tolist()
        y = self._y[member, :, row].squeeze().tolist()

        shown = "NaN" if math.isnan(value) else value
        advice = "Make it finite for every raw score" if self.loss.is_custom else "Check the offset and the targets"
        return ValueError(f"{subject} is {shown} in row {row}, where raw is {raw} and y is {y}. {advice}.")

    def leaf_losses(self, steps: Tensor, leaves: Leaves) -> Tensor:
        """Return the loss of each node's drawn rows [trees, nodes], if all of a member's outputs took their `steps`."""
        return self._leaf_sums(lambda raw, y: [self.loss.trial_losses(raw, y)], steps, leaves)[0]

    def halve_in_place(self, steps: Tensor, leaves: Leaves, n_passes: int) -> bool:
        """Do the work of `backtracking.halve_large_steps` without waiting for the device, or say that it cannot."""
        return False

    def best_steps(self, n_nodes: int, leaves: Leaves) -> Tensor:
        """Return the step of minimum loss for each node's drawn rows [trees, nodes]."""
        n_trees = len(leaves.of_rows)
        if isinstance(self.loss, Quantile):
            levels = np.resize(self.loss.levels, n_trees)
            by_tree = [
                self._leaf_residuals(tree, n_nodes, leaves, out=self._room_for_rows).quantiles(levels[tree])
                for tree in range(n_trees)
            ]
            return torch.stack(by_tree)

        start = self._raw.new_zeros((n_trees, n_nodes))
        scale = self.loss.search_scale(self._raw[..., 0]).reshape(n_trees, 1)
        return find_minima(lambda steps: self._leaf_sums(self.loss.slopes, steps, leaves), start, scale, LEAF_PRECISION)

    def joint_steps(self, steps: Tensor, leaves: Leaves) -> Tensor:
        """Return `steps` [trees, nodes], each of which was found for its output alone, scaled to be taken together."""
        return steps

    def _leaf_residuals(self, tree: int, n_nodes: int, leaves: Leaves, out: Tensor | None = None) -> LeafResiduals:
        member, output = divmod(tree, self.n_outputs)
        y = self._y[member, output % self._y.shape[1]]
        residuals = torch.sub(y, self._raw[member, output], out=out)
        return LeafResiduals(residuals, leaves.weights[member, 0], leaves.of_rows[tree], n_nodes, self._ranks)

    @cached_property
    def _room_for_rows(self) -> Tensor:
        """Room for a number of each row. Fresh memory in every round can cost as much in page faults as the tree."""
        return self._raw.new_empty(self._data.n_rows)

    def _leaf_sums(self, terms: RowTerms, steps: Tensor, leaves: Leaves) -> Tensor:
        """Return the weighted sums of `terms` over each node's rows [terms, trees, nodes], after trial `steps`."""

        def sum_chunk(rows: slice) -> Tensor:
            nodes = torch.stack([leaf_of_row[rows] for leaf_of_row in leaves.of_rows]).long()
            raw = self._raw[..., rows]
            trial_raw = steps.gather(1, nodes).view_as(raw).add_(raw)
            weights = leaves.weights[..., rows]

            sums = []
            for term in terms(trial_raw, self._y[..., rows]):
                weighted = (term * weights).expand_as(raw).flatten(0, 1)
                sums.append(leaf_sums(weighted, nodes, steps.shape[1]))
            return torch.stack(sums)

        by_chunk = self._ranks.together(lambda: self._data.by_chunks(sum_chunk, self.n_outputs))
        return self._ranks.sum(torch.stack(by_chunk).sum(0))


class CompiledObjective(Objective):
    """On the CPU, a loss that has a `kernel` takes its steps and writes its derivatives in one compiled pass."""

    def __init__(self, loss: Loss, data: Data, batch: Batch, kernel: Kernel) -> None:
        super().__init__(loss, data, batch)
        # The kernel weights all of a `Scores` alike, so outputs that have units of their own each need one.
        blocks = [slice(None)]
        if self._units is not None:
            blocks = [slice(output, output + 1) for output in range(self.n_outputs)]

        members = range(len(batch))
        scores = [self._kernel_scores(member, block) for member in members for block in blocks]
        n_threads = count_threads(len(members) * self.n_outputs, data.n_rows, data.n_features)
        self._pass = RoundPass(scores, kernel, n_threads)
        self._bound_leaves: list[Tensor] = []
        if self.loss.refits_leaves:
            self.needs_line_search = self._raw.new_ones(self._raw.shape[:2], dtype=torch.bool)

    def _kernel_scores(self, member: int, outputs: slice) -> Scores:
        """Return one member's rows as the kernel reads them. The raw scores and derivatives are shared, not copied."""
        raw = self._raw[member, outputs]
        derivatives = self._derivatives[member, outputs].flatten(1)
        unit = 1.0 if self._units is None else float(self._units[member, outputs])
        scores = Scores(raw=raw.numpy(), derivatives=derivatives.numpy(), min_hessian=MIN_HESSIAN * unit)

        y = self._y[member, outputs]
        if y.is_floating_point():
            scores.targets = list(y.contiguous().expand_as(raw).numpy())
        else:
            scores.labels = y[0].contiguous().numpy()
        if not self._is_unweighted or unit != 1:
            scores.weights = self._factors[member, outputs][0].contiguous().numpy()
        if isinstance(self.loss, Quantile):
            scores.levels = np.resize(np.array(self.loss.levels, np.float64), self.n_outputs)
            scores.scale = self.loss.scale
        return scores

    def advance(self, steps: Tensor | None = None, leaves: Sequence[Tensor] = ()) -> Tensor:
        # The tree engine writes to the same tensors in every round, so they seldom need binding again.
        if list(map(id, leaves)) != list(map(id, self._bound_leaves)):
            self._bound_leaves = list(leaves)
            self._pass.set_leaves([leaf_of_row.int().contiguous().numpy() for leaf_of_row in leaves])

        own_losses = torch.from_numpy(self._pass.advance(np.empty(0) if steps is None else steps.numpy()))
        losses = self._ranks.sum(own_losses).numpy()
        if not np.isfinite(losses).all():
            self._refuse_not_finite(own_losses)
        if self._units is not None:
            losses = (losses.reshape(self._units.shape) * self._units.numpy()).mean(1)
        return torch.from_numpy(losses / self._n_rows.numpy())


def _empty_derivatives(shape: tuple[int, int, int], data: Data) -> Tensor:
    """Return room for the gradients and Hessians [members, outputs, rows, 2], laid out as the back end reads them."""
    if data.on_cpu_kernels:  # which fetch a row's two derivatives together
        return torch.from_numpy(aligned((*shape, 2), np.float64))  # NumPy asks for huge pages
    return torch.empty((2, *shape), dtype=torch.float64, device=data.device).movedim(0, 3)


def _fill_absent_rows(values: Tensor, batch: Batch) -> Tensor:
    """Return `values` [members, any, rows] with a present row's in place of those of absent rows, which may be wild."""
    is_present = (batch.counts > 0)[:, None]
    if batch.held_out is not None:  # whose raw scores are read
        is_present = is_present | batch.held_out[:, None]
    ranks = batch.ranks
    if ranks.all(is_present):
        return values
    own_first = values.take_along_dim(is_present.byte().argmax(2, keepdim=True), 2)
    first_rank = ranks.stacked(is_present.any(2, keepdim=True)).byte().argmax(0, keepdim=True)
    return values.where(is_present, ranks.stacked(own_first).take_along_dim(first_rank, 0)[0])
