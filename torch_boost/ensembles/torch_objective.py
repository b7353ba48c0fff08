"""Regression under a user's own loss, whose raw scores may have any unit and whose curvature may be of any kind.

The loss's shape chooses a method for each output:

- Quadratic on each side of the target (squared error, expectiles): trees split on gradients and Hessians, and a leaf
  takes Newton's step. Both are divided by a typical row's Hessian, so a constant factor in the loss changes nothing.
- Otherwise lowest at `raw == y` (absolute, pinball, Huber, log-cosh): trees split on gradients, and a leaf takes the
  step of minimum loss, which takes up to some dozens of passes over the rows.
- The same, with a gradient that fades far away (Cauchy): gradients are clipped at their median size, and a leaf takes
  the minimum that is downhill from its median residual.
- Under a link (Poisson, a log scale): Newton's step, or the second method in a round where a row lacks curvature.
"""

from functools import cached_property, partial

import torch
from torch import Tensor

from torch_boost.ensembles.line_search import Slopes, find_minima, nonzero_medians, quantiles
from torch_boost.ensembles.loss_shape import paired_targets
from torch_boost.ensembles.losses import BASELINE_PRECISION
from torch_boost.ensembles.objective import LEAF_PRECISION, LOSS_TOLERANCE, Leaves, Objective, clearly_above
from torch_boost.ensembles.torch_loss import TorchRegressionLoss

MAX_SWEEPS = 5  # over coupled outputs, for the baseline. The rounds take up what is left


class TorchObjective(Objective):
    """Treats each output as the built-in loss that it resembles, so that an equal loss gives an equal model."""

    loss: TorchRegressionLoss

    @property
    def safe_step(self) -> Tensor:
        """For each tree [trees, 1]. Only under a link does a raw score have a scale on which a step is large."""
        shape = self.loss.shape
        has_link = ~shape.is_residual & ~shape.is_quadratic
        by_output = torch.where(has_link, self.loss.safe_step, torch.inf)
        return by_output.repeat(len(self._raw))[:, None]

    # The baseline

    def baseline(self) -> Tensor:
        return self._best_constants

    @cached_property
    def _best_constants(self) -> Tensor:
        """Search as for the leaves of trees that have only a root, and for coupled outputs one after the other."""
        n_members, n_outputs, n_rows = self._raw.shape
        in_root = self._raw.new_zeros(n_rows, dtype=torch.int32)
        roots = Leaves([in_root] * (n_members * n_outputs), self.weights, None)
        self.restart(0.0)

        start = self._best_start(roots)
        start_losses = self.leaf_losses(start, roots)
        if not start_losses.isfinite().all():  # the first round says why
            return start.view(n_members, n_outputs)

        constants = start
        every_output = self._raw.new_ones((n_members, n_outputs), dtype=torch.bool)
        n_sweeps = MAX_SWEEPS if self.loss.is_coupled else 1
        for _ in range(n_sweeps):
            for block in self.loss.blocks:
                constants = self._search(constants, roots, every_output, block, BASELINE_PRECISION)

        is_worse = clearly_above(self.leaf_losses(constants, roots), start_losses)
        return start.where(is_worse, constants).view(n_members, n_outputs)

    def _best_start(self, roots: Leaves) -> Tensor:
        """Return the median for a loss of the residual. For any other output, 0 suits a logarithm and 1 a scale."""
        medians = quantiles(paired_targets(self._y, self.n_outputs) - self._offset, self.weights, [0.5], self._ranks)
        is_residual = self.loss.shape.is_residual
        candidates = torch.stack([medians.where(is_residual, 0.0), medians.where(is_residual, 1.0), medians])
        candidates = candidates.flatten(1)[..., None]
        losses = torch.stack([self.leaf_losses(candidate, roots) for candidate in candidates])
        best = losses.where(losses.isfinite(), torch.inf).argmin(0, keepdim=True)
        return candidates.gather(0, best)[0]

    # The derivatives

    def _curvature_units(self) -> Tensor:
        baseline = self.baseline()
        hessians = self._ranks.together(
            lambda: self.loss.derivatives(self._offset + baseline[..., None], self._y).hessians
        )
        units = nonzero_medians(hessians, self.weights, self._ranks)
        if not self.loss.is_coupled:
            of_typical_target = self._typical_curvatures(baseline)
            has_link = ~self.loss.shape.is_residual
            units = of_typical_target.where(has_link & (of_typical_target > 0), units)
        return units.masked_fill(self.loss.shape.refits_leaves, 1.0)

    def _typical_curvatures(self, start: Tensor) -> Tensor:
        """Return the Hessian of the median non-zero target at the minimum of its loss, or 0 if that has none."""
        typical_y = nonzero_medians(self._y, self.weights, self._ranks)[..., None]

        def slopes(raw: Tensor) -> Slopes:
            return [term[..., 0] for term in self.loss.trial_slopes(raw[..., None], typical_y, slice(None))]

        best = find_minima(slopes, start, torch.ones_like(start), BASELINE_PRECISION)
        has_minimum = (slopes(best - 1)[0] < 0) & (slopes(best + 1)[0] > 0)
        return slopes(best)[1].where(has_minimum, 0.0)

    def _finish_derivatives(self) -> None:
        """Clip redescending gradients at their median size, or else the nearest rows would decide the splits."""
        redescends = self.loss.shape.redescends
        if redescends.any():
            gradients = self.gradients[:, redescends]
            sizes = (gradients.abs() / self.weights).nan_to_num()
            limits = nonzero_medians(sizes, self.weights, self._ranks)[..., None] * self.weights
            self.gradients[:, redescends] = gradients.clamp(-limits, limits)

    # The leaves

    def best_steps(self, n_nodes: int, leaves: Leaves) -> Tensor:
        """Each of coupled outputs is searched as if the others took no step, so that any fraction of all descends."""
        assert self.needs_line_search is not None
        no_steps = self._raw.new_zeros((len(leaves.of_rows), n_nodes))
        steps = no_steps
        for block in self.loss.blocks:
            if self.needs_line_search[:, block].any():
                steps = steps + self._search(no_steps, leaves, self.needs_line_search, block, LEAF_PRECISION)
        return steps

    def joint_steps(self, steps: Tensor, leaves: Leaves) -> Tensor:
        """Go to the minimum of a coupled quadratic loss along the steps. Alone, correlated outputs barely move."""
        if not self.loss.is_coupled or not self.loss.shape.is_quadratic.all():
            return steps
        behind, here, ahead = (self.leaf_losses(steps * factor, leaves).sum(1, keepdim=True) for factor in (-1, 0, 1))
        slope = (ahead - behind) / 2
        curvature = ahead + behind - 2 * here
        has_minimum = (slope < 0) & (curvature > LOSS_TOLERANCE * here.abs())
        return steps * (-slope / curvature).where(has_minimum, 1.0)

    def _search(self, start: Tensor, leaves: Leaves, wanted: Tensor, block: slice, precision: float) -> Tensor:
        """Return `start` [trees, nodes], with the best steps for the `wanted` [members, outputs] within one `block`."""
        shape = self.loss.shape
        is_searched = torch.zeros_like(wanted)
        is_searched[:, block] = wanted[:, block]
        residual_trees = (is_searched & shape.is_residual).flatten().nonzero()[:, 0].tolist()
        residuals = {tree: self._leaf_residuals(tree, start.shape[1], leaves) for tree in residual_trees}

        start = start.clone()
        scale = torch.ones_like(start)
        for tree, tree_residuals in residuals.items():
            if shape.redescends[tree % self.n_outputs]:  # there may be a local minimum at every row
                start[tree] = tree_residuals.quantiles(0.5)
            scale[tree] = tree_residuals.typical_distances(start[tree])

        def slopes(steps: Tensor) -> Slopes:
            sums = self._leaf_sums(partial(self.loss.trial_slopes, block=block), steps, leaves)
            return sums.where(is_searched.view(-1, 1), 0.0)

        steps = find_minima(slopes, start, scale, precision)

        # A minimum at a kink must be hit exactly. Beside it, tied targets would pull one way like the others.
        tolerances = 4 * precision * torch.maximum(steps.abs(), scale)
        steps = start.where((steps - start).abs() <= tolerances, steps)
        for tree, tree_residuals in residuals.items():
            steps[tree] = tree_residuals.snapped(steps[tree], tolerances[tree])
        return steps
