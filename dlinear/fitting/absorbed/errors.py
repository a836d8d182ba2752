"""Standard errors of the slopes: the usual sandwich, on what the effects leave of the columns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dlinear.fitting import inference
from dlinear.fitting.absorbed.within import Within
from dlinear.fitting.clusters import Clusters
from dlinear.fitting.inference import Sandwich, Uncertainty
from dlinear.stats.arrays import Floats
from dlinear.stats.effects.clusters import Nesting
from dlinear.stats.families import Family
from dlinear.stats.summaries.merging import Summarisers, Together

_NESTING = "nested effects"


class Errors:
    """Makes the last pass, which the errors share with `also`. sums: its summaries."""

    def __init__(
        self, within: Within, solution: Floats, family: Family, cov_type: str, also: Summarisers
    ) -> None:
        self._within, self._panel = within, within.panel
        encoding = self._panel.design.encoding
        absorbed, ways = list(map(set, encoding.absorbed)), list(map(set, encoding.cluster))
        summarise = partial(self._panel.summarise_within, within.mixing(solution))
        clusters = Clusters(encoding.cluster, summarise) if ways else None
        no_slopes = np.zeros((len(within.slopes), 1))  # the pass has the predictor as its offset
        self.sandwich = Sandwich(within.independent, family, no_slopes, cov_type, clusters=clusters)

        self._nested = {
            f for f, columns in enumerate(absorbed) if any(map(columns.issuperset, ways))
        }
        for g in (absorbed.index(columns) for columns in ways if columns in absorbed):
            self._nested.update(self._panel.nested_in(g))
        checks = {
            f"{f} in {way}": partial(Nesting.of, effect=f, way=way)
            for f in sorted(set(range(len(absorbed))) - self._nested)
            for way, columns in enumerate(ways)
            if columns not in absorbed
        }
        nesting = {_NESTING: partial(Together.of, summarisers=checks)} if checks else {}
        self.sums: Mapping[str, Any] = summarise({**self.sandwich.summarisers(), **also, **nesting})
        for name, check in checks.items():
            if self.sums[_NESTING].parts[name].is_nested:
                self._nested.add(check.keywords["effect"])

    @property
    def df_resid(self) -> int:
        return max(self._panel.n_rows - len(self._within.factor.kept) - self._panel.rank(), 0)

    def uncertainty(self, dispersion: float, deviance: float) -> Uncertainty:
        if not self._within.converged:
            return Uncertainty.absent(inference.UNCONVERGED)
        if not self.df_resid:
            return Uncertainty.absent(inference.NO_FREEDOM)
        root = self._within.factor.inverse_root()[self.sandwich.coordinates.used]
        n_rows, n_absorbed = self._panel.n_rows, self._panel.rank(self._nested)
        return self.sandwich.uncertainty(
            root, self.sums, n_rows, dispersion, deviance, n_absorbed=n_absorbed
        )
