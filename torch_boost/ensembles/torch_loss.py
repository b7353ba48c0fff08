"""A user's own loss, `loss(raw, y)`, differentiated by autograd."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.ensembles.line_search import quantiles
from torch_boost.ensembles.losses import Derivatives, Loss


class TorchLoss(Loss):
    """The function gets one member's rows in the layout of torch's own losses: [rows], or [rows, outputs]."""

    is_custom = True

    def __init__(self, function: Callable[..., Tensor], regression: bool) -> None:
        if isinstance(function, type):
            raise TypeError(f"loss is the class {function.__name__}. Pass an instance that returns one loss per row.")
        self._function = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
        self._regression = regression
        if regression:  # its raw scores have no known scale
            self.max_step = torch.inf

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor) -> Self:
        if isinstance(self._function, nn.Module):
            self._function.to(raw.device)
        return self

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        if not self._regression:
            return self._search_class_baseline(offset, y, weights)

        def mean_loss(constant: Tensor) -> Tensor:
            return (weights * self.losses(offset + constant[..., None], y)).sum(2)

        def better_of(first: Tensor, second: Tensor) -> Tensor:
            first_loss = mean_loss(first)
            second_loss = mean_loss(second)
            return torch.where((first_loss <= second_loss) | second_loss.isnan(), first, second)

        # The median suits a loss of the residual, even one that levels off, and 0 suits one that has a link.
        median = quantiles(y - offset, weights, [0.5])
        start = better_of(median, torch.zeros_like(median))
        searched = self._search_baseline(start, offset, y, weights)
        has_not_moved = torch.isclose(searched, start, rtol=1e-13, atol=0)
        return torch.where(has_not_moved, start, better_of(searched, start))

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        n_rows = raw.shape[2]
        by_member = []
        with torch.no_grad():
            for member_raw, member_y in zip(raw, y, strict=True):
                by_member.append(self._call(member_raw, member_y).reshape(n_rows, -1).T)
            return torch.stack(by_member)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        with torch.inference_mode(False), torch.enable_grad():
            by_member = list(map(self._differentiate, raw, y))
        losses, gradients, hessians = map(torch.stack, zip(*by_member, strict=True))

        hessians.nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0)
        if not self._regression:
            if raw.shape[1] > 1:
                hessians.mul_(2)  # twice the diagonal bounds a softmax's matrix
            hessians = hessians.where(hessians > 0, gradients.abs())  # without curvature, a step of one logit

        losses.add_(gradients.sum(1, keepdim=True), alpha=0)  # 0 * NaN is NaN, so a bad gradient shows in the loss
        return Derivatives(losses, gradients, hessians)

    def needs_line_search(self, gradients: Tensor, hessians: Tensor) -> Tensor:
        if not self._regression:
            return super().needs_line_search(gradients, hessians)
        lacks_curvature = (hessians == 0) & (gradients != 0)
        return lacks_curvature.any(2)

    def _differentiate(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return one member's losses, gradients and Hessians, given its `raw` scores [outputs, rows]."""
        raw = raw.clone().requires_grad_()
        losses = self._call(raw, y)
        gradients = _gradient(losses, raw, create_graph=True)
        if gradients is None:
            raise ValueError(
                "Autograd finds no path from raw to what loss(raw, y) returns. Use only torch operations on raw, "
                "without detach, no_grad or NumPy."
            )
        hessians = _hessian_diagonal(gradients, raw)
        return losses.detach().reshape(raw.shape[1], -1).T, gradients.detach(), hessians

    def _call(self, raw: Tensor, y: Tensor) -> Tensor:
        """Return the function's result for `raw` [outputs, rows], once it is known to be one loss per row."""
        is_multiclass = len(raw) > 1 and not self._regression
        y = y.to(torch.int64 if is_multiclass else torch.float64, copy=True)  # the function may overwrite it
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
        if not isinstance(losses, Tensor) or losses.shape not in (y.shape, (n_rows,), (n_rows, 1)):
            raise self._bad_result_error(losses, raw)
        return losses.double()

    def _bad_result_error(self, result: Any, raw: Tensor) -> Exception:
        if not isinstance(result, Tensor):
            return TypeError(f"loss(raw, y) must return a tensor with one loss per row, not a {type(result).__name__}.")

        described = f"the shape {tuple(result.shape)}" if result.ndim else "a scalar"
        message = (
            f"loss(raw, y) returned {described} for {len(raw):,} rows, but must return one loss per row. Leave out "
            'the mean or the sum; for one of torch\'s losses, pass reduction="none".'
        )
        if raw.ndim == 1 and not self._regression:
            message += " Two classes have one logit a row, as BCEWithLogitsLoss takes, not CrossEntropyLoss."
        return ValueError(message)


def _hessian_diagonal(gradients: Tensor, raw: Tensor) -> Tensor:
    """Return each gradient's derivative by its own raw score [outputs, rows], or 0 where autograd has none."""
    hessians = torch.zeros_like(raw)
    for output, output_gradients in enumerate(gradients):  # rows are independent, so one pass serves them all
        try:
            second = _gradient(output_gradients, raw, retain_graph=True)
        except RuntimeError as error:  # some of torch's own losses cannot be differentiated twice
            if "not implemented" not in str(error):
                raise
            break
        if second is not None:
            hessians[output] = second[output]
    return hessians


def _gradient(values: Tensor, raw: Tensor, **options: bool) -> Tensor | None:
    """Return the gradient of the sum of `values`, or None if they do not depend on `raw`."""
    if not values.requires_grad:
        return None
    return torch.autograd.grad(values, raw, torch.ones_like(values), allow_unused=True, **options)[0]
