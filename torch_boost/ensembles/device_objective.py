"""Log loss and squared error on the Triton kernels. A round then never waits for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_boost.ensembles.losses import Loss
from torch_boost.ensembles.objective import LOSS_TOLERANCE, MIN_HESSIAN, Leaves, Objective
from torch_boost.kernels.cuda.boosting.halving import Halving
from torch_boost.kernels.cuda.boosting.scores import RoundPass, Scores
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data


class DeviceObjective(Objective):
    """Both losses stay finite once they have begun so, and neither needs a line search."""

    def __init__(self, loss: Loss, data: Data, batch: Batch) -> None:
        super().__init__(loss, data, batch)
        y = self._y if self._y[0].is_contiguous() else self._y.contiguous()
        scores = Scores(self._raw, self.gradients, self.hessians, y, self.weights)
        self._pass = RoundPass(scores, MIN_HESSIAN, self._n_rows)
        self._halving = Halving(scores, loss.safe_step, LOSS_TOLERANCE, Tiling())
        self._every_row = batch.counts.new_ones(()).expand(self._raw.flatten(0, 1).shape)

    def advance(self, steps: Tensor | None = None, leaves: Sequence[Tensor] = ()) -> Tensor:
        if steps is not None:
            return self._ranks.sum(self._pass.advance(steps, _stacked(leaves)))
        own_losses = self._pass.advance(self._raw.new_empty((0, 0)), self._every_row)
        losses = self._ranks.sum(own_losses)
        if (~losses.isfinite()).any():
            self._refuse_not_finite(own_losses)
        return losses

    def halve_in_place(self, steps: Tensor, leaves: Leaves, n_passes: int) -> bool:
        if self._ranks.are_several:  # the kernels would judge a leaf by this rank's rows
            return False
        counts = self._every_row if leaves.counts is None else leaves.counts
        self._halving(steps, _stacked(leaves.of_rows), counts, n_passes)
        return True


def _stacked(leaves: Sequence[Tensor]) -> Tensor:
    """Return the trees' leaves as contiguous int32 [trees, rows]. Those of a single tree are not copied."""
    stacked = leaves[0][None] if len(leaves) == 1 else torch.stack(list(leaves))
    return stacked.int().contiguous()
