"""The Fisher information of a distribution's raw scores: the Hessian of the loss, averaged over the targets it gives.

Unlike the Hessian at one target, it is never negative or 0, and does not depend on how far off a row is.
"""

from collections.abc import Callable, Sequence
from math import pi
from typing import Any

import numpy as np
from torch import Tensor, distributions

from torch_boost.models.families import Family

EXTREME_VALUE_INFORMATION = (1 - np.euler_gamma) ** 2 + pi**2 / 6  # of a Gumbel's log scale, or a Weibull's log shape
MAX_GRADIENT = 10.0  # in an estimate. The square of one outlier's would bring its whole leaf to a halt

Information = Sequence[Tensor | float]  # of a family's raw scores, or of the first few


def _beta(beta: distributions.Beta) -> Information:
    a = beta.concentration1
    b = beta.concentration0
    precision = a + b
    of_mean = (a * b / precision).square() * (a.polygamma(1) + b.polygamma(1))
    of_precision = (
        a.square() * a.polygamma(1) + b.square() * b.polygamma(1) - precision.square() * precision.polygamma(1)
    )
    return of_mean, of_precision


def _gamma(gamma: distributions.Gamma) -> Information:
    shape = gamma.concentration
    return shape, shape * (shape * shape.polygamma(1) - 1)


def _inverse_gamma(inverse: distributions.InverseGamma) -> Information:
    shape = inverse.concentration
    return shape, (shape - 1).square() * (shape.polygamma(1) - 1 / shape)


def _student_t(t: distributions.StudentT) -> Information:
    return (t.df + 1) / (t.df + 3) / t.scale.square(), 2 * t.df / (t.df + 3)


_FORMULAS: dict[type, Callable[[Any], Information]] = {
    distributions.Beta: _beta,
    distributions.Exponential: lambda exponential: [1.0],
    distributions.Gamma: _gamma,
    distributions.Gumbel: lambda gumbel: [gumbel.scale**-2, EXTREME_VALUE_INFORMATION],
    distributions.HalfNormal: lambda normal: [2.0],
    distributions.InverseGamma: _inverse_gamma,
    distributions.Laplace: lambda laplace: [laplace.scale**-2, 1.0],
    distributions.LogNormal: lambda normal: [normal.scale**-2, 2.0],
    distributions.NegativeBinomial: lambda counts: [counts.total_count * counts.logits.sigmoid()],
    distributions.Normal: lambda normal: [normal.scale**-2, 2.0],
    distributions.Poisson: lambda counts: [counts.rate],
    distributions.StudentT: _student_t,
    distributions.Weibull: lambda weibull: [weibull.concentration**2, EXTREME_VALUE_INFORMATION],
}


def known_information(family: Family, raw: Tensor) -> Information:
    """Return the information [members, rows] of as many of the `raw` scores, from the first, as have a formula."""
    formula = _FORMULAS.get(family.distribution_class)
    return [] if formula is None else formula(family(raw))


def tempered_information(information: Tensor | float, gradients: Tensor) -> Tensor:
    """Return the information of a log scale, raised for rows that are far off, so that a few cannot decide a split.

    The expectation stays, and the result is positive, since such a gradient is at most 1. For a normal distribution it
    is the mean of the information and the Hessian.
    """
    return information * (1 - gradients / 2)


def estimated_information(gradients: Tensor, hessians: Tensor, output: int) -> Tensor:
    """Return an estimate from each row alone, whose Hessian and squared gradient both have the right expectation."""
    hessians = hessians.nan_to_num(0.0, 0.0, 0.0).clamp_(min=0)
    if output == 0:  # as a rule the location, whose squared gradient would hold back the rows that are furthest off
        return hessians.where(hessians > 0, gradients.square())
    squares = gradients.abs() * gradients.abs().clamp_(max=MAX_GRADIENT)
    return (hessians + squares) / 2  # a spread's Hessian alone vanishes where a row is predicted well
