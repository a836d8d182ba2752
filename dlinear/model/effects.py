"""A model's absorbed effects, as its file holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, SupportsFloat

import numpy as np
import pandas as pd

from dlinear.model.covariance import STORED_FLOAT, Packed
from dlinear.stats.arrays import Floats
from dlinear.terms.terms import Feature, Terms


@dataclass(frozen=True, repr=False)
class Effects:
    """The estimated values of the absorbed effects.

    terms: a categorical variable for each absorbed column, and a feature for each effect.
    packed: a number for each cell of each feature.
    means: the mean of each effect over the training rows.
    """

    terms: Terms
    packed: Packed
    means: tuple[float, ...]

    def __post_init__(self) -> None:
        terms = self.terms
        if terms.numeric or any(feature.references for feature in terms.features):
            raise ValueError("an effect must be categorical, with a value for every level")
        n_bytes = STORED_FLOAT.itemsize * sum(self.sizes.values())
        if (len(self.packed), len(self.means)) != (n_bytes, len(terms.features)):
            raise ValueError("the effects do not match their levels")

    @classmethod
    def of(cls, terms: Terms, values: Floats, means: Iterable[SupportsFloat]) -> Self:
        return cls(terms, values.astype(STORED_FLOAT).tobytes(), tuple(map(float, means)))

    @property
    def sizes(self) -> dict[str, int]:
        """The number of levels in each effect."""
        return {feature.name: self.terms.n_cells(feature) for feature in self.terms.features}

    @property
    def values(self) -> Floats:
        return np.frombuffer(self.packed, STORED_FLOAT)

    def series(self) -> dict[str, pd.Series]:
        """Each effect's values by level. A combination of columns has a MultiIndex."""
        parts = np.split(self.values.copy(), np.cumsum(list(self.sizes.values()))[:-1])
        return {
            feature.name: pd.Series(values, self._index(feature), name=feature.name).sort_index()
            for feature, values in zip(self.terms.features, parts, strict=True)
        }

    def after(self, slopes: Terms) -> Terms:
        """The terms of `slopes` followed by these. A variable in both is renamed C(name) here."""
        names = {}
        for name in self.terms.named:
            names[name] = name
            while names[name] in slopes.named:
                names[name] = f"C({names[name]})"
        variables = (replace(v, name=names[v.name]) for v in self.terms.variables)
        features = (
            replace(feature, variables=tuple(map(names.__getitem__, feature.variables)))
            for feature in self.terms.features
        )
        return replace(
            slopes,
            variables=(*slopes.variables, *variables),
            features=(*slopes.features, *features),
        )

    def _index(self, feature: Feature) -> pd.Index:
        levels = [pd.Index(v.levels, name=v.name) for v in self.terms.categories(feature)]
        if len(levels) == 1:
            return levels[0]
        cells = self.terms.cells(feature)
        return pd.MultiIndex.from_arrays(list(map(pd.Index.take, levels, cells)))
