"""The errors of metrics where rows that share a key may be alike.

The rows' influence values are added up within each key before they are squared. To bound the
memory, keys are hashed into a fixed number of clusters, which are independent if the keys are.

This runs on workers, which need not have pydantic, so it does not import `Model`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.evaluation.joint import JointScorer, PairedRows
from dlinear.evaluation.tallies import Influences
from dlinear.runtime.pieces import Read
from dlinear.stats.arrays import Floats, Ints, ratio
from dlinear.stats.draws import scramble
from dlinear.stats.summaries.merging import Additive, merged

# With so many, hashing moves a standard error by about 1%.
_N_CLUSTERS = 2**12


@dataclass(frozen=True)
class ClusterInfluence(Additive):
    """each: for each candidate, by metric, the weighted sum of the influence values by cluster.
    rows: of each cluster.
    """

    each: tuple[dict[str, Floats], ...]
    rows: Ints

    @classmethod
    def of(cls, influences: Sequence[Influences], paired: PairedRows) -> Self:
        clusters = (scramble(paired.keys) % _N_CLUSTERS).astype(np.int64)
        each: list[dict[str, np.ndarray]] = []
        for of_rows, rows in zip(influences, paired.rows, strict=True):
            values = of_rows(rows).items()
            each.append({k: np.bincount(clusters, rows.weight * u, _N_CLUSTERS) for k, u in values})
        return cls(tuple(each), np.bincount(clusters, minlength=_N_CLUSTERS))

    @property
    def freedom(self) -> int:
        return int(np.count_nonzero(self.rows)) - 1

    def variances(self, candidate: int, less: int | None = None) -> dict[str, float]:
        """By metric, of one candidate, or of its difference from another."""
        own = self.each[candidate]
        if less is not None:
            other = self.each[less]
            own = {name: own[name] - other[name] for name in own if name in other}
        factor = float(ratio(self.freedom + 1, self.freedom))
        return {name: factor * float(sums @ sums) for name, sums in own.items()}


@dataclass(frozen=True)
class ClusterReader:
    """Reads a piece into `ClusterInfluence`. influences: (folds, candidates)."""

    scorer: JointScorer
    influences: Sequence[Sequence[Influences]]

    def __call__(self, read: Read, piece: int) -> ClusterInfluence | None:
        return merged(
            ClusterInfluence.of(self.influences[fold], paired)
            for fold, paired in self.scorer.runs(read)
            if len(paired.keys)
        )
