"""Standard errors, from summaries alone. One sandwich gives every robust kind."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import is_positive_definite
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.balance import Balance
from dlinear.stats.curves import ratio
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import score_products
from dlinear.stats.summaries.together import Summarisers

PENALISED = "a penalty biases the estimates, so the usual intervals would not hold"
UNCONVERGED = "the fit is not at an optimum"
NO_FREEDOM = "there are no more rows than terms"
TOO_MANY_TERMS = "there are too many terms for a covariance matrix"

_MEAT = "standard errors"
_NO_RESIDUAL = (
    "they rest on rows that are fitted exactly, such as one alone in its level, whose variance a "
    "robust error cannot see"
)
# A robust variance under this share of the mean one is rounding. It grows with the rows summed.
_ROUNDING, _ROUNDING_PER_ROW = 1e-11, 1e-15


@dataclass(frozen=True)
class Uncertainty:
    """std_errors: (design columns, predictors), with NaN where there is none.
    centred: (design columns, predictors) twice, the covariance with the intercept at `centre`.
    centre: (design columns,).
    df: the degrees of freedom of t tests; None for z tests.
    """

    std_errors: Floats | None
    cov_type: str | None
    notes: tuple[str, ...] = ()
    centred: Floats | None = None
    centre: Floats | None = None
    df: float | None = None

    @classmethod
    def absent(cls, reason: str) -> Self:
        return cls(None, None, (f"There are no standard errors: {reason}.",))

    def without(self, terms: Bools, reason: str) -> Self:
        if self.std_errors is None or not terms.any():
            return self
        notes = (*self.notes, f"Some terms have no standard error: {reason}.")
        return replace(self, std_errors=np.where(terms, np.nan, self.std_errors), notes=notes)


@dataclass(frozen=True)
class Sandwich:
    """The covariance H^-1 M H^-1, where M sums the outer products of the rows' gradients.

    Classical errors take M to be the dispersion times H, and need no pass.

    coefficients: (columns, predictors), as a pass needs them.
    """

    coordinates: Coordinates
    family: Family
    coefficients: Floats
    cov_type: str
    weights_are_counts: bool = False
    balance: Balance | None = None

    def summarisers(self) -> Summarisers:
        """What `uncertainty` needs from a pass."""
        if self.cov_type == "classical":
            return {}
        meat = partial(
            score_products,
            family=self.family,
            coefficients=self.coefficients,
            weights_are_counts=self.weights_are_counts,
            balance=self.balance,
        )
        return {_MEAT: meat}

    def uncertainty(
        self,
        root: Floats,
        sums: Mapping[str, Any],
        n_observations: float,
        dispersion: float = 1.0,
        overstated: Floats | float = 0.0,
    ) -> Uncertainty:
        """root: L, on the free coefficients, with LL' the inverse of the summed Hessian.
        overstated: (predictors, predictors), to be taken off the intercepts' covariance.
        """
        coordinates, df_resid = self.coordinates, max(n_observations - root.shape[1], 0)
        right = replace(coordinates, shift=0 * coordinates.shift).unshifted(
            coordinates.unpack(root)
        )
        if self.cov_type == "classical":
            left, unseen = dispersion * right, root[:, :0]
        else:
            meat = root.T @ coordinates.pack_matrix(sums[_MEAT].assemble(self.family)) @ root
            left, unseen = (
                np.tensordot(right, meat, 1),
                root @ _without_variance(meat, n_observations),
            )
        factor = float(ratio(n_observations, df_resid)) if self.cov_type == "HC1" else 1.0
        centred = np.tensordot(left, right, (2, 2))
        centred[0, :, 0] -= overstated
        centred *= factor
        # L is moved to the data's own units before anything is squared, so that a column's offset
        # costs the intercept's variance no digits.
        left, right = coordinates.unshifted(left), coordinates.unshifted(right)
        variances = np.einsum("ijk,ijk->ij", left, right)
        variances[0] -= np.diag(np.atleast_2d(overstated))
        is_known = right.any(axis=-1) & (variances >= 0)
        centre = np.zeros(len(right))
        centre[coordinates.numeric] = coordinates.shift
        return Uncertainty(
            np.sqrt(np.where(is_known, factor * variances, np.nan)),
            self.cov_type,
            centred=centred,
            centre=centre,
            df=df_resid if self.family.has_dispersion else None,
        ).without(coordinates.involved(coordinates.unpack(unseen)), _NO_RESIDUAL)


def _without_variance(meat: Floats, n_rows: float) -> Floats:
    """The directions that move only rows with no residual. Those rows have a leverage of 1."""
    mean = meat.trace() / max(len(meat), 1)
    least = float(np.clip(_ROUNDING_PER_ROW * n_rows, _ROUNDING, _ROUNDING**0.5)) * mean
    if mean <= 0 or is_positive_definite(meat - least * np.eye(len(meat))):
        return meat[:, :0]
    return eigh(meat, subset_by_value=(-np.inf, least))[1]
