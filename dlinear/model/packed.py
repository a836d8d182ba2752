"""The large parts of a model, which its file holds as raw numbers: covariance and effects."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Self, SupportsFloat

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PlainSerializer

from dlinear.stats.arrays import Floats
from dlinear.terms.terms import Feature, Terms

_FLOAT = np.dtype("<f8")


def _decoded(value: object) -> object:
    return b64decode(value, validate=True) if isinstance(value, str) else value


# Raw numbers are exact, a quarter of the size of an indented JSON list, and far quicker to parse.
Packed = Annotated[
    bytes,
    BeforeValidator(_decoded),
    PlainSerializer(lambda value: b64encode(value).decode(), when_used="json"),
]


@dataclass(frozen=True, repr=False)
class Covariance:
    """The covariance of the estimates, ordered by predictor and then by term, intercept first.

    With more than two classes, the predictors are the differences from the first class. Where
    terms are dependent or separated it is a generalised inverse, which is right for whatever the
    data determines. Terms that have no standard error have no meaningful entries of their own.

    centre: for each term, the value of its column at which the intercept is measured. About zero,
        the variance of a prediction would be a small difference of huge numbers whenever a column
        has a large offset.
    triangle: the lower triangle, row by row.
    """

    centre: tuple[float, ...]
    triangle: Packed

    @classmethod
    def of(cls, centred: Floats, centre: Floats) -> Self:
        lower = centred[np.tri(len(centred), dtype=bool)]
        return cls(tuple(centre.tolist()), lower.astype(_FLOAT).tobytes())

    @property
    def size(self) -> int:
        return int((2 * len(self.triangle) / _FLOAT.itemsize) ** 0.5)

    def has_shape(self, n_terms: int, n_predictors: int) -> bool:
        size = n_terms * n_predictors
        n_bytes = _FLOAT.itemsize * size * (size + 1) // 2
        return (len(self.centre), len(self.triangle)) == (n_terms, n_bytes)

    def centred(self) -> Floats:
        """V such that x'b has the variance z'Vz, where z = x - x[0] * centre."""
        is_lower, matrix = np.tri(self.size, dtype=bool), np.empty((self.size, self.size))
        matrix[is_lower] = matrix.T[is_lower] = np.frombuffer(self.triangle, _FLOAT)
        return matrix

    def matrix(self) -> Floats:
        """The covariance of the estimates as they are reported, with the intercept at zero."""
        matrix, centre = self.centred(), np.array(self.centre)
        for start in range(0, self.size, len(centre)):
            terms = slice(start, start + len(centre))
            matrix[start] -= centre @ matrix[terms]
            matrix[:, start] -= matrix[:, terms] @ centre
        return (matrix + matrix.T) / 2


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
        n_bytes = _FLOAT.itemsize * sum(self.sizes.values())
        if (len(self.packed), len(self.means)) != (n_bytes, len(terms.features)):
            raise ValueError("the effects do not match their levels")

    @classmethod
    def of(cls, terms: Terms, values: Floats, means: Iterable[SupportsFloat]) -> Self:
        return cls(terms, values.astype(_FLOAT).tobytes(), tuple(map(float, means)))

    @property
    def sizes(self) -> dict[str, int]:
        """The number of levels in each effect."""
        return {feature.name: self.terms.n_cells(feature) for feature in self.terms.features}

    @property
    def values(self) -> Floats:
        return np.frombuffer(self.packed, _FLOAT)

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
