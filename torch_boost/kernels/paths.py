"""What SHAP's kernels read of trees, and the sum that they work out.

On the path to a leaf of value `v`, let `z[j]` be the fraction of the cover that passes all the splits on feature `j`,
and `o[j]` be 1 if the row passes them and otherwise 0. With `f[j](t) = z[j] * (1 - t) + o[j] * t`, the leaf adds

    v * integral from 0 to 1 of prod(f) * (o[i] - z[i]) / f[i]

to the SHAP value of feature `i`. The integrand is a polynomial, so Gauss-Legendre quadrature gives it exactly, with
half as many points as the path has features. No factor is negative, so depth costs no precision.

A walk down a tree keeps `prod(f)` at those points, and the way back sums it over each node's leaves. A node's feature
gets that sum times its own `(o - z) / f`, less that of the last node above on the same feature, which it replaces.
"""

from typing import Any, NamedTuple


class Paths(NamedTuple):
    """The step into each node, numbered through all trees. A root steps from itself. Tensors, or else arrays."""

    parent: Any  # [nodes], int64
    depth: Any  # [nodes], int64
    feature: Any  # [nodes], int64: that of the parent's split
    member: Any  # [nodes], int64: the tree's index in its round
    earlier: Any  # [nodes], int64: the last node above with the same `feature`, or else the root
    cover_fraction: Any  # [nodes]: the node's cover over its parent's
    passing: Any  # [nodes]: `z`, the product of those fractions so far on this feature
    values: Any  # [nodes, outputs]; zeros but in leaves
    points: Any  # [points], between 0 and 1
    weights: Any  # [points]
