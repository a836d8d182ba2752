"""The covariance of a model's estimates, as its file holds it."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from dlinear.stats.arrays import Floats

STORED_FLOAT = np.dtype("<f8")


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
        return cls(tuple(centre.tolist()), lower.astype(STORED_FLOAT).tobytes())

    @property
    def size(self) -> int:
        return int((2 * len(self.triangle) / STORED_FLOAT.itemsize) ** 0.5)

    def has_shape(self, n_terms: int, n_predictors: int) -> bool:
        size = n_terms * n_predictors
        n_bytes = STORED_FLOAT.itemsize * size * (size + 1) // 2
        return (len(self.centre), len(self.triangle)) == (n_terms, n_bytes)

    def centred(self) -> Floats:
        """V such that x'b has the variance z'Vz, where z = x - x[0] * centre."""
        is_lower, matrix = np.tri(self.size, dtype=bool), np.empty((self.size, self.size))
        matrix[is_lower] = matrix.T[is_lower] = np.frombuffer(self.triangle, STORED_FLOAT)
        return matrix

    def matrix(self) -> Floats:
        """The covariance of the estimates as they are reported, with the intercept at zero."""
        matrix, centre = self.centred(), np.array(self.centre)
        for start in range(0, self.size, len(centre)):
            terms = slice(start, start + len(centre))
            matrix[start] -= centre @ matrix[terms]
            matrix[:, start] -= matrix[:, terms] @ centre
        return (matrix + matrix.T) / 2
