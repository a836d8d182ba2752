"""The hat matrix's diagonal: how much of a row's fitted value comes from its own target."""

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.families import ExponentialFamily, Family, Gaussian

# A leverage this near to 1 is 1. Least squares has only rounding in its Hessian. A likelihood's is
# from just before the solver's last step.
_ROUNDING, _LAST_STEP = 1e-9, 1e-5


def information(family: Family, target: np.ndarray, predictor: Floats, residual: Floats) -> Floats:
    """R's working weights, for rows of weight 1 and one predictor."""
    if isinstance(family, ExponentialFamily):
        return family.information(predictor)
    (curvature,) = family.curvature(target, predictor, residual)
    return curvature


def resolution(family: Family) -> float:
    """How far from 1 a leverage must be, for the row not to count as fitted exactly."""
    return _ROUNDING if family == Gaussian() else _LAST_STEP
