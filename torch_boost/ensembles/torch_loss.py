"""A user's own loss, `loss(raw, y)`, differentiated by autograd."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from torch_boost.ensembles.line_search import quantiles
from torch_boost.ensembles.losses import Derivatives, Loss


class TorchLoss(Loss):
    """The function gets one member's rows in the layout of torch's own losses: [rows], or [rows, outputs]."""

    is_foreign = True

    def __init__(self, function: Callable[..., Tensor], regression: bool) -> None:
        if isinstance(function, type):
            raise TypeError(f"loss is the class {function.__name__}. Pass an instance that returns one loss per row.")
        self._function = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
        self._regression = regression
        if regression:  # its raw scores have no known scale
            self.longest_step = torch.inf

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor) -> Self:
        if isinstance(self._function, nn.Module):
            self._function.to(raw.device)
        return self

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        if not self._regression:
            return self._searched_for_classes(offset, y, shares)

        def better(first: Tensor, second: Tensor) -> Tensor:
            totals = [(shares * self.losses(offset + each[..., None], y)).sum(2) for each in (first, second)]
            return first.where((totals[0] <= totals[1]) | totals[1].isnan(), second)

        # The median suits a loss of the miss, even one that levels off, and 0 suits one that has a link.
        median = quantiles(y - offset, shares, [0.5])
        start = better(median, torch.zeros_like(median))
        found = self._searched(start, offset, y, shares)
        return start.where(torch.isclose(found, start, rtol=1e-13, atol=0), better(found, start))

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.stack([self._called(*own).reshape(raw.shape[2], -1).T for own in zip(raw, y, strict=True)])

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        with torch.inference_mode(False), torch.enable_grad():
            members = [self._differentiated(*own) for own in zip(raw, y, strict=True)]
        losses, first, second = (torch.stack(parts) for parts in zip(*members, strict=True))
        second = second.nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0)
        if not self._regression:
            # Twice the diagonal bounds a softmax's matrix. A row without curvature asks for a step of one logit.
            second = second.mul_(2 if raw.shape[1] > 1 else 1).where(second > 0, first.abs())
        return Derivatives(losses.add_(first.sum(1, keepdim=True), alpha=0), first, second)  # NaN if a gradient is

    def refitted(self, gradients: Tensor, hessians: Tensor) -> Tensor:
        return (
            ((hessians == 0) & (gradients != 0)).any(2) if self._regression else super().refitted(gradients, hessians)
        )

    def _differentiated(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        raw = raw.clone().requires_grad_()
        losses = self._called(raw, y)
        first = _gradient(losses, raw, create_graph=True)
        if first is None:
            raise ValueError(
                "Autograd finds no path from raw to what loss(raw, y) returns. Use only torch operations on raw, "
                "without detach, no_grad or NumPy."
            )
        second = torch.zeros_like(raw)
        for output, own in enumerate(first):  # rows are independent, so one pass serves them all
            try:
                found = _gradient(own, raw, retain_graph=True)
            except RuntimeError as error:  # some of torch's own losses, which then count as having no curvature
                if "not implemented" not in str(error):
                    raise
                break
            if found is not None:
                second[output] = found[output]
        return losses.detach().reshape(raw.shape[1], -1).T, first.detach(), second

    def _called(self, raw: Tensor, y: Tensor) -> Tensor:
        """Return the function's result for `raw` [outputs, rows], once it is known to be one loss per row."""
        y = y.to(torch.int64 if len(raw) > 1 and not self._regression else torch.float64, copy=True)
        raw = raw.T.squeeze(1)
        y = y.T.squeeze(1)
        try:
            losses = self._function(raw, y)
        except Exception as error:
            error.add_note(
                f"loss(raw, y) was called with float64 raw of shape {tuple(raw.shape)} and {y.dtype} y of shape "
                f"{tuple(y.shape)}. It gets some of the rows at a time, and must return the loss of each."
            )
            raise
        if not isinstance(losses, Tensor):
            raise TypeError(f"loss(raw, y) must return a tensor with one loss per row, not a {type(losses).__name__}.")
        if losses.shape not in (y.shape, raw.shape[:1], (len(raw), 1)):
            found = f"the shape {tuple(losses.shape)}" if losses.ndim else "a scalar"
            two_classes = " Two classes have one logit a row, as BCEWithLogitsLoss takes, not CrossEntropyLoss."
            raise ValueError(
                f"loss(raw, y) returned {found} for {len(raw):,} rows, but must return one loss per row. Leave out "
                'the mean or the sum; for one of torch\'s losses, pass reduction="none".'
                + two_classes
                * (raw.ndim == 1 and not self._regression)
            )
        return losses.double()


def _gradient(values: Tensor, raw: Tensor, **options: bool) -> Tensor | None:
    """Return the gradient of the sum of `values`, or None if they do not depend on `raw`."""
    if not values.requires_grad:
        return None
    return torch.autograd.grad(values, raw, torch.ones_like(values), allow_unused=True, **options)[0]
