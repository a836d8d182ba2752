"""The middle of a clustered sandwich: the summed outer products of the clusters' gradients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from dlinear.fitting.design import Design
from dlinear.sizes import SIZES
from dlinear.stats.arrays import Floats
from dlinear.stats.effects.clusters import FIRST_KEY, ClusterScores
from dlinear.stats.summaries.merging import Summarisers

_SCORES = "clustered errors"
# With two ways, rows that share both would be counted twice, and are taken off once.
_SIGNS = (1, 1, -1)
# An eigenvalue is negative, and not rounding, beyond this share of the largest.
_ROUNDING = 1e-10


class Meat(NamedTuple):
    """counts: by way, the number of clusters."""

    matrix: Floats
    counts: dict[str, int]


@dataclass(frozen=True)
class Clusters:
    """ways: for each way of clustering, the columns that it combines.
    summarise: makes a further pass, for clusters that memory could not hold in the first.
    """

    ways: Sequence[Sequence[str]]
    summarise: Callable[[Summarisers], Mapping[str, Any]]

    def summarisers(self, scores: partial, starts: Sequence[int | None] = ()) -> Summarisers:
        """`scores` is `ClusterScores.of`, with the model's own arguments."""
        starts = starts or [FIRST_KEY] * (2 * len(self.ways) - 1)
        most = max(SIZES.cluster_cells // (scores.keywords["coefficients"].size + 1), 1)
        return {_SCORES: partial(scores, starts=tuple(starts), most=most)}

    def meat(self, scores: partial, sums: Mapping[str, Any], root: Floats) -> Meat:
        """root: (predictors * columns, rank), which the scores are multiplied by."""
        matrix, counts = np.zeros((root.shape[1],) * 2), [0] * len(_SIGNS)
        while True:
            found: ClusterScores = sums[_SCORES]
            starts: list[int | None] = [None] * len(_SIGNS)
            for way, part in found.ways.items():
                whitened = part.sums @ root
                matrix += _SIGNS[way] * (whitened.T @ whitened)
                counts[way] += len(whitened)
                starts[way] = part.rest
            if all(start is None for start in starts):
                return Meat(matrix, dict(zip(map(":".join, self.ways), counts, strict=False)))
            sums = self.summarise(self.summarisers(scores, starts))


def clusters_of(design: Design, shift: Floats) -> Clusters | None:
    ways = design.encoding.cluster
    return Clusters(ways, partial(design.rows.summarise_together, shift)) if ways else None


def repaired(meat: Floats, bread: Floats) -> Floats | None:
    """A meat for which bread @ meat @ bread' has no negative eigenvalue; None if this one is such.

    As in Cameron, Gelbach and Miller (2011), those of the covariance itself are set to zero. Where
    the terms' units are too unequal for them to be found, those of the meat are.
    """
    values = eigh(meat, eigvals_only=True)
    if not len(values) or values[0] >= -_ROUNDING * np.abs(values).max():
        return None
    covariance = bread @ meat @ bread.T
    variances = np.abs(covariance.diagonal()[bread.any(axis=1)])
    if variances.min() > _ROUNDING * variances.max():
        deficit = np.linalg.lstsq(bread, _negative_root(covariance))[0]
        meat = meat + deficit @ deficit.T
    deficit = _negative_root(meat)
    return meat + deficit @ deficit.T


def _negative_root(matrix: Floats) -> Floats:
    """R such that matrix + RR' has zeros in place of the negative eigenvalues."""
    values, vectors = eigh(matrix, subset_by_value=(-np.inf, 0))
    return vectors * np.sqrt(-values)
