"""Standard errors, from summaries alone. One sandwich gives every robust kind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh

from dlinear.fitting.design import Design
from dlinear.sizes import SIZES
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import is_positive_definite
from dlinear.stats.arrays import Bools, Floats, Ints, ratio
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.quadratic import MOST_ROUNDING, rounding_in_forms
from dlinear.stats.effects.clusters import FIRST_KEY, ClusterScores
from dlinear.stats.families import Family
from dlinear.stats.leverage import Jackknife
from dlinear.stats.summaries.inference import score_products
from dlinear.stats.summaries.merging import Summarisers

BAYESIAN = "Bayesian"
# These take the model to be right, and so need only its Hessian.
MODEL_BASED = ("classical", BAYESIAN)
_MEAT, _SCORES = "standard errors", "clustered errors"
_NO_RESIDUAL = (
    "they rest on rows that are fitted exactly, such as one alone in its level, whose variance a "
    "robust error cannot see"
)
_NO_SCORE = "their residuals add up to zero within every cluster"
_REPAIRED = (
    "The two-way clustered covariance had negative eigenvalues, which were set to zero. That is "
    "usual with few clusters, and makes the errors larger, by an amount that depends on the "
    "features' units. Clustering by the column with fewer clusters alone needs no repair."
)
# A clustered variance under this share of the classical one is rounding.
_NO_VARIANCE = 1e-14
# A robust variance under this share of the mean one is rounding. It grows with the rows summed.
_ROUNDING, _ROUNDING_PER_ROW = 1e-11, 1e-15
# With two ways of clustering, rows that share both would be counted twice, and are taken off once.
_SIGNS = (1, 1, -1)
# An eigenvalue is negative, and not rounding, beyond this share of the largest.
_NEGATIVE = 1e-10


@dataclass(frozen=True)
class Uncertainty:
    """std_errors: (design columns, predictors), with NaN where there is none.
    centred: (design columns, predictors) twice, the covariance with the intercept at `centre`.
    unscaled: like `centred`, the inverse of X'WX, for one predictor, unless `centred` is a
        multiple of it.
    centre: (design columns,).
    df: the degrees of freedom of t tests; None for z tests.
    clusters: by column, how many there are.
    columns: the design columns that `centred` has, if not all of them.
    """

    std_errors: Floats | None
    cov_type: str | None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    centred: Floats | None = None
    unscaled: Floats | None = None
    centre: Floats | None = None
    df: float | None = None
    clusters: dict[str, int] = field(default_factory=dict)
    columns: Ints | None = None

    @classmethod
    def absent(cls, reason: str) -> Self:
        return cls(None, None, (f"There are no standard errors: {reason}.",))

    def without(self, terms: Bools, reason: str) -> Self:
        if self.std_errors is None or not terms.any():
            return self
        notes = (*self.notes, f"Some terms have no standard error: {reason}.")
        return replace(self, std_errors=np.where(terms, np.nan, self.std_errors), notes=notes)


PENALISED = Uncertainty.absent(
    "a penalty biases the estimates, so the usual intervals would not hold"
)
UNCONVERGED = Uncertainty.absent("the fit is not at an optimum")
NO_FREEDOM = Uncertainty.absent("there are no more rows than terms")
TOO_MANY_TERMS = Uncertainty.absent("there are too many terms for a covariance matrix")


@dataclass(frozen=True)
class Sandwich:
    """The covariance H^-1 M H^-1, where M sums the outer products of the rows' gradients.

    Classical errors take M to be the dispersion times H, and need no pass. Clustered ones add up
    the gradients within each cluster first.

    summarise: makes a further pass, for clusters that memory could not hold in the first.
    coefficients: (columns, predictors), as a pass needs them.
    """

    design: Design
    summarise: Callable[[Summarisers], Mapping[str, Any]]
    coordinates: Coordinates
    family: Family
    coefficients: Floats
    cov_type: str
    balance: Balance | None = None

    def summarisers(
        self, root: Callable[[], Floats], effect: Callable[[Block], Floats] | None = None
    ) -> Summarisers:
        """What `uncertainty` needs from a pass. Only HC3 needs its `root` this early.

        effect: the absorbed one, as `Jackknife` takes it.
        """
        if self.cov_type in MODEL_BASED or not self.design.options.wants_errors:
            return {}
        if self.cov_type == "clustered":
            return self._scores([FIRST_KEY] * (2 * len(self.design.encoding.cluster) - 1))
        jackknife = None
        if self.cov_type == "HC3":
            whole = self.coordinates.unpack(root())
            jackknife = Jackknife(np.tensordot(whole, whole, (2, 2)), effect)
        meat = partial(
            score_products,
            family=self.family,
            coefficients=self.coefficients,
            weights_are_counts=self.design.options.classifies,
            balance=self.balance,
            jackknife=jackknife,
        )
        return {_MEAT: meat}

    def uncertainty(
        self,
        root: Floats,
        sums: Mapping[str, Any],
        n_observations: float,
        dispersion: float,
        deviance: float,
        overstated: Floats | float = 0.0,
        rank: float | None = None,
    ) -> Uncertainty:
        """root: L, on the free coefficients, with LL' the inverse of the summed Hessian.
        deviance: gives the scale of the residuals, which a dispersion that is fixed at 1 does not.
        overstated: (predictors, predictors), to be taken off the intercepts' covariance at a
            dispersion of 1.
        rank: the degrees of freedom that the model takes, if those are not the columns of L.
        """
        if not self.design.options.wants_errors:
            return Uncertainty.absent("none were asked for")
        coordinates = self.coordinates
        df = max(n_observations - (root.shape[1] if rank is None else rank), 0)
        right = coordinates.swapped_back(coordinates.unpack(root))
        factor = float(ratio(n_observations, df)) if self.cov_type == "HC1" else 1.0
        unseen, counts, fixed = root[:, :0], dict[str, int](), None
        if self.cov_type in MODEL_BASED:
            left, factor = right, dispersion  # a matrix times its own transpose is half the work
        elif self.cov_type == "clustered":
            bread = coordinates.unpack(root).swapaxes(0, 1).reshape(coordinates.free.size, -1)
            meat, counts = self._clustered_meat(sums, bread)
            if (fewest := min(counts.values())) < 2:
                return Uncertainty.absent("there is only one cluster")
            factor, df = float(ratio(n_observations - 1, df)) * fewest / (fewest - 1), fewest - 1
            fixed = _repaired(meat, np.vstack(list(coordinates.unshifted(right))))
            left = np.tensordot(right, meat if fixed is None else fixed, 1)
        else:
            products = coordinates.pack_matrix(sums[_MEAT].assemble(self.family))
            meat, rounding = root.T @ products @ root, rounding_in_forms(root.T, products)
            left = np.tensordot(right, meat, 1)
            unseen = root @ _without_variance(meat, n_observations, rounding.max(initial=0.0))
        centred = np.tensordot(left, right, (2, 2))
        centred[0, :, 0] -= overstated
        centred *= factor
        is_multiple = self.cov_type in MODEL_BASED and dispersion > 0
        unscaled = None if is_multiple or right.shape[1] > 1 else np.tensordot(right, right, (2, 2))
        # L is moved to the data's own units before anything is squared, so that a column's offset
        # costs the intercept's variance no digits.
        left[0], right[0] = coordinates.intercept(left), coordinates.intercept(right)
        variances = np.einsum("ijk,ijk->ij", left, right)
        variances[0] -= np.diag(np.atleast_2d(overstated))
        is_known = right.any(axis=-1) & (variances >= 0)
        centre = np.zeros(len(right))
        centre[coordinates.numeric] = coordinates.shift
        uncertainty = Uncertainty(
            np.sqrt(np.where(is_known, factor * variances, np.nan)),
            self.cov_type,
            warnings=() if fixed is None else (_REPAIRED,),
            centred=centred,
            unscaled=unscaled,
            centre=centre,
            df=df if self.family.has_dispersion else None,
            clusters=counts,
        )
        if self.cov_type == "clustered":
            classical = deviance / n_observations * np.einsum("ijk,ijk->ij", right, right)
            return uncertainty.without(np.abs(variances) < _NO_VARIANCE * classical, _NO_SCORE)
        return uncertainty.without(coordinates.involved(coordinates.unpack(unseen)), _NO_RESIDUAL)

    def _scores(self, starts: Sequence[int | None]) -> Summarisers:
        """The gradients of as many clusters as memory holds, from these keys on."""
        scores = partial(
            ClusterScores.of,
            family=self.family,
            coefficients=self.coefficients,
            balance=self.balance,
            starts=tuple(starts),
            most=max(SIZES.cluster_cells // (self.coefficients.size + 1), 1),
        )
        return {_SCORES: scores}

    def _clustered_meat(
        self, sums: Mapping[str, Any], root: Floats
    ) -> tuple[Floats, dict[str, int]]:
        """The summed outer products of the clusters' gradients, and each way's number of clusters.

        root: (predictors * columns, rank), which the gradients are multiplied by.
        """
        meat, counts = np.zeros((root.shape[1],) * 2), [0] * len(_SIGNS)
        while True:
            found: ClusterScores = sums[_SCORES]
            starts: list[int | None] = [None] * len(_SIGNS)
            for way, part in found.ways.items():
                whitened = part.sums @ root
                meat += _SIGNS[way] * (whitened.T @ whitened)
                counts[way] += len(whitened)
                starts[way] = part.rest
            if all(start is None for start in starts):
                ways = map(":".join, self.design.encoding.cluster)
                return meat, dict(zip(ways, counts, strict=False))
            sums = self.summarise(self._scores(starts))


def _without_variance(meat: Floats, n_rows: float, rounding: float) -> Floats:
    """The directions that move only rows with no residual. Those rows have a leverage of 1.

    rounding: how far off the meat's entries may be, where columns are nearly dependent.
    """
    mean = meat.trace() / max(len(meat), 1)
    least = float(np.clip(_ROUNDING_PER_ROW * n_rows, _ROUNDING, _ROUNDING**0.5)) * mean
    least = max(least, rounding / MOST_ROUNDING)
    if mean <= 0 or is_positive_definite(meat - least * np.eye(len(meat))):
        return meat[:, :0]
    return eigh(meat, subset_by_value=(-np.inf, least))[1]


def _repaired(meat: Floats, bread: Floats) -> Floats | None:
    """A meat for which bread @ meat @ bread' has no negative eigenvalue; None if this one is such.

    As in Cameron, Gelbach and Miller (2011), those of the covariance itself are set to zero. Where
    the terms' units are too unequal for them to be found, those of the meat are.
    """
    values = eigh(meat, eigvals_only=True)
    if not len(values) or values[0] >= -_NEGATIVE * np.abs(values).max():
        return None
    covariance = bread @ meat @ bread.T
    variances = np.abs(covariance.diagonal()[bread.any(axis=1)])
    if variances.min() > _NEGATIVE * variances.max():
        deficit = np.linalg.lstsq(bread, _negative_root(covariance))[0]
        meat = meat + deficit @ deficit.T
    deficit = _negative_root(meat)
    return meat + deficit @ deficit.T


def _negative_root(matrix: Floats) -> Floats:
    """R such that matrix + RR' has zeros in place of the negative eigenvalues."""
    values, vectors = eigh(matrix, subset_by_value=(-np.inf, 0))
    return vectors * np.sqrt(-values)
