"""The Newton step and its score, for binned and exact trees. `levels.constraints` has the plain twins."""

import triton
import triton.language as tl


@triton.jit
def newton_step(
    gradient: tl.tensor, curvature: tl.tensor, l1: tl.tensor, lower: tl.tensor, upper: tl.tensor
) -> tl.tensor:
    """Return the value within the bounds that is expected to lower the loss most. The `curvature` is `H + l2`."""
    shrunk = tl.minimum(tl.maximum(gradient, -l1), l1) - gradient
    return tl.maximum(tl.minimum(shrunk / curvature, upper), lower)


@triton.jit
def side_score(gradient_lane: tl.tensor, weight_lane: tl.tensor, penalties: tl.tuple) -> tl.tuple:
    """Return a side's score, which is twice the expected change in loss, and its step."""
    curvature_unit, l2, l1, lower, upper = penalties
    gradient = gradient_lane.to(tl.float64)
    curvature = tl.maximum(weight_lane, 1).to(tl.float64) * curvature_unit + l2
    step = newton_step(gradient, curvature, l1, lower, upper)
    return step * (2 * gradient + curvature * step) + 2 * l1 * tl.abs(step), step
