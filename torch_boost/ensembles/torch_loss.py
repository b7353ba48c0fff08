"""A user's own loss, `loss(raw, y)`, differentiated by autograd.

A classifier's loss is scaled to be as steep as the log loss at equal probabilities, and a row without curvature takes
the size of its gradient as its Hessian.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.ensembles.loss_shape import LossShape, find_shape, independent_blocks, paired_targets, trial_targets
from torch_boost.ensembles.losses import Derivatives, Loss, is_multiclass
from torch_boost.learners.ranks import Ranks


class TorchLoss(Loss):
    """The function gets one member's rows in the layout of torch's own losses: [rows], or [rows, outputs]."""

    is_custom = True
    _one_output_advice = ""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        if isinstance(function, type):
            raise TypeError(f"loss is the class {function.__name__}. Pass an instance that returns one loss per row.")
        self._function = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
        self.blocks = [slice(None)]  # groups of outputs that do not affect each other's gradients, once `prepared`

    @property
    def is_coupled(self) -> bool:
        return len(self.blocks) > 1

    def prepared(self, y: Tensor, n_outputs: int, ranks: Ranks) -> Self:
        self._move_to(y.device)
        loss = copy.copy(self)
        loss.blocks = independent_blocks(self._trial_derivatives, trial_targets(y, ranks), n_outputs)
        return loss

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Self:
        self._move_to(raw.device)
        return self

    def _move_to(self, device: torch.device) -> None:
        if isinstance(self._function, nn.Module):
            self._function.to(device)

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        n_rows = raw.shape[2]
        by_member = []
        with torch.no_grad():
            for member_raw, member_y in zip(raw, y, strict=True):
                by_member.append(self._call(member_raw, member_y).reshape(n_rows, -1).T)
            return torch.stack(by_member)

    def trial_losses(self, raw: Tensor, y: Tensor) -> Tensor:
        try:
            losses = self.losses(raw, y)
        except Exception:  # such as a distribution's check of its scale. A faulty function fails on the real scores too
            return torch.full_like(raw, torch.nan)
        return losses.sum(1, keepdim=True) if self.is_coupled else losses  # a step may then change any output's loss

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        losses, gradients, hessians = self._corrected(self._by_autograd(raw, y, self.blocks), raw, y)
        losses.add_(gradients.sum(1, keepdim=True), alpha=0)  # 0 * NaN is NaN, so a bad gradient shows in the loss
        return Derivatives(losses, gradients, hessians)

    def _corrected(self, derivatives: Derivatives, raw: Tensor, y: Tensor) -> Derivatives:
        """Return autograd's `derivatives` as boosting needs them."""
        raise NotImplementedError

    def _trial_derivatives(self, raw: Tensor, y: Tensor, blocks: list[slice]) -> Derivatives:
        try:
            return self._by_autograd(raw, y, blocks)
        except Exception:  # as in `trial_losses`
            return Derivatives(*raw.new_full((3, *raw.shape), torch.nan))

    def _by_autograd(self, raw: Tensor, y: Tensor, blocks: list[slice]) -> Derivatives:
        """Return the derivatives, with Hessians only in the `blocks`, and 0 for any that is not a positive number."""
        with torch.inference_mode(False), torch.enable_grad():
            by_member = [self._differentiate(scores, targets, blocks) for scores, targets in zip(raw, y, strict=True)]
        losses, gradients, hessians = map(torch.stack, zip(*by_member, strict=True))
        return Derivatives(losses, gradients, hessians.nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0))

    def _differentiate(self, raw: Tensor, y: Tensor, blocks: list[slice]) -> tuple[Tensor, Tensor, Tensor]:
        """Return one member's losses, gradients and Hessians, given its `raw` scores [outputs, rows]."""
        raw = raw.clone().requires_grad_()
        losses = self._call(raw, y)
        gradients = gradient_of(losses, raw, create_graph=True)
        if gradients is None:
            raise ValueError(
                "Autograd finds no path from raw to what loss(raw, y) returns. Use only torch operations on raw, "
                "without detach, no_grad or NumPy."
            )
        hessians = hessian_diagonal(gradients, raw, blocks)
        return losses.detach().reshape(raw.shape[1], -1).T, gradients.detach(), hessians

    def _call(self, raw: Tensor, y: Tensor) -> Tensor:
        """Return the function's result for `raw` [outputs, rows], once it is known to be one loss per row."""
        n_outputs = len(raw)
        holds_indices = n_outputs > 1 and not y.is_floating_point()
        y = y.to(torch.int64 if holds_indices else torch.float64, copy=True)  # the function may overwrite it
        y = y.T.squeeze(1)
        raw = raw.T.squeeze(1)

        try:
            losses = self._function(raw, y)
        except Exception as error:
            error.add_note(
                f"loss(raw, y) was called with float64 raw of shape {tuple(raw.shape)} and {y.dtype} y of shape "
                f"{tuple(y.shape)}. It gets some of the rows at a time, and must return the loss of each."
            )
            raise

        n_rows = raw.shape[0]
        if not isinstance(losses, Tensor) or losses.shape not in (y.shape, raw.shape, (n_rows,), (n_rows, 1)):
            raise self._bad_result_error(losses, raw)
        if losses.ndim == 2 and losses.shape[1] != n_outputs:  # then no column belongs to one output
            losses = losses.mean(1)
        return losses.double()

    def _bad_result_error(self, result: Any, raw: Tensor) -> Exception:
        if not isinstance(result, Tensor):
            return TypeError(f"loss(raw, y) must return a tensor with one loss per row, not a {type(result).__name__}.")

        described = f"the shape {tuple(result.shape)}" if result.ndim else "a scalar"
        message = (
            f"loss(raw, y) returned {described} for {len(raw):,} rows, but must return one loss per row. Leave out "
            'the mean or the sum; for one of torch\'s losses, pass reduction="none".'
        )
        if raw.ndim == 1:
            message += self._one_output_advice
        return ValueError(message)


class TorchClassificationLoss(TorchLoss):
    """The raw scores are logits, so they have a known scale."""

    _one_output_advice = " Two classes have one logit a row, as BCEWithLogitsLoss takes, not CrossEntropyLoss."

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        return self._search_class_baseline(offset, y, weights, ranks)

    def curvature_units(self, y: Tensor, weights: Tensor, n_outputs: int, ranks: Ranks) -> Tensor:
        """Return how many times as steep as the log loss this one is, where all classes are equally likely."""
        raw = weights.new_zeros((len(y), n_outputs, y.shape[2]))
        slopes = ranks.together(lambda: self.derivatives(raw, y)).gradients.abs().sum(1, keepdim=True)
        log_loss_slope = 2 - 2 / n_outputs if is_multiclass(raw, y) else n_outputs / 2
        units = ranks.sum((weights * slopes).sum(2)) / ranks.sum(weights.sum(2)) / log_loss_slope
        return units.where(units.isfinite() & (units > 0), 1.0).expand(-1, n_outputs)

    def _corrected(self, derivatives: Derivatives, raw: Tensor, y: Tensor) -> Derivatives:
        losses, gradients, hessians = derivatives
        if is_multiclass(raw, y):
            hessians.mul_(2)  # twice the diagonal bounds a softmax's matrix
        hessians = hessians.where(hessians > 0, gradients.abs())  # without curvature, a step of one logit
        return Derivatives(losses, gradients, hessians)


class TorchRegressionLoss(TorchLoss):
    """The raw scores have no known scale. `TorchObjective` finds the baseline, the units and the leaves' steps."""

    max_step = torch.inf
    shape: LossShape  # once `prepared`

    def __init__(self, function: Callable[..., Tensor], n_outputs: int | None = None) -> None:
        """By default there is an output for each target."""
        super().__init__(function)
        self._n_outputs = n_outputs

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        return self._n_outputs or n_targets

    def prepared(self, y: Tensor, n_outputs: int, ranks: Ranks) -> Self:
        loss = super().prepared(y, n_outputs, ranks)
        loss.shape = find_shape(self._trial_derivatives, trial_targets(y, ranks), n_outputs, loss.blocks)
        return loss

    def needs_line_search(self, gradients: Tensor, hessians: Tensor) -> Tensor:
        lacks_curvature = (hessians == 0) & (gradients != 0)
        return lacks_curvature.any(2) | self.shape.refits_leaves

    def trial_slopes(self, raw: Tensor, y: Tensor, block: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Return the `slopes` for the outputs of one block, with NaN outside the loss's domain."""
        losses, gradients, hessians = self._corrected(self._trial_derivatives(raw, y, [block]), raw, y)
        gradients = gradients.where(losses.isfinite(), torch.nan)
        return gradients, hessians, gradients.abs()

    def _corrected(self, derivatives: Derivatives, raw: Tensor, y: Tensor) -> Derivatives:
        # A row at its minimum pulls neither way. At a kink, autograd gives it one side's gradient, or NaN.
        is_at_minimum = (raw == paired_targets(y, raw.shape[1])) & self.shape.is_residual[:, None]
        derivatives.gradients.masked_fill_(is_at_minimum, 0.0)
        return derivatives


def hessian_diagonal(gradients: Tensor, raw: Tensor, blocks: list[slice]) -> Tensor:
    """Return each gradient's derivative by its own raw score [outputs, rows], or 0 where autograd has none."""
    hessians = torch.zeros_like(raw)
    for block in blocks:  # rows are independent, as are a block's outputs, so one pass serves them all
        try:
            second = gradient_of(gradients[block], raw, retain_graph=True)
        except RuntimeError as error:  # some of torch's own losses cannot be differentiated twice
            if "not implemented" not in str(error):
                raise
            break
        if second is not None:
            hessians[block] = second[block]
    return hessians


def gradient_of(values: Tensor, raw: Tensor, **options: bool) -> Tensor | None:
    """Return the gradient of the sum of `values`, or None if they do not depend on `raw`."""
    if not values.requires_grad:
        return None
    return torch.autograd.grad(values, raw, torch.ones_like(values), allow_unused=True, **options)[0]
