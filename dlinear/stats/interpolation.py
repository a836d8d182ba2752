"""A smooth function at many points, from its values at a few Chebyshev nodes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse

from dlinear.stats.arrays import Floats

# The error that is allowed, relative to the function's size.
_ERROR = 1e-14


class Interpolation(NamedTuple):
    """f(points) = weights @ f(nodes). The weights are a sparse matrix."""

    nodes: Floats
    weights: Any


def interpolation(points: Floats, strip: float) -> Interpolation:
    """For any function that is analytic and bounded within `strip` of the real line.

    On an interval of half-width a, each further node divides the error by exp(asinh(strip / a)).
    So the points are cut into intervals with a <= strip. Where they are few, they are the nodes.
    """
    distinct, places = np.unique(points, return_inverse=True)
    starts = np.flatnonzero(np.diff((distinct - distinct[0]) // (2 * strip))) + 1
    nodes, weights = zip(*(_within(own, strip) for own in np.split(distinct, starts)), strict=True)
    return Interpolation(np.concatenate(nodes), sparse.block_diag(weights, "csr")[places])


def _within(points: Floats, strip: float) -> tuple[Floats, Floats]:
    middle, half = (points[-1] + points[0]) / 2, (points[-1] - points[0]) / 2
    n_nodes = 2 + int(-np.log(_ERROR) / np.arcsinh(strip / half)) if half else 1
    if n_nodes >= len(points):
        return points, np.eye(len(points))
    nodes = chebpts1(n_nodes)
    at_points, at_nodes = (chebvander(x, n_nodes - 1) for x in ((points - middle) / half, nodes))
    return middle + half * nodes, at_points @ np.linalg.inv(at_nodes)
