"""Each row's points on a scorecard, and the features that cost it the most."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer
from dlinear.stats.arrays import Ints
from dlinear.terms.encoder import Encoded
from dlinear.terms.terms import Feature, Terms


class FeaturePoints(NamedTuple):
    """name: what the table and the reasons call it.
    by_code: for each design column of its factor. A test has those for false, for true, and, if
        missing values are filled in, for missing.
    best: the most points that a row can get.
    """

    name: str
    feature: Feature
    by_code: Ints
    best: int


@dataclass(frozen=True)
class Points(Outputs):
    """A feature's cost is its best points less the row's. Ties go to the earlier feature."""

    features: tuple[FeaturePoints, ...]
    n_reasons: int

    @property
    def reason_names(self) -> list[str]:
        return [f"reason_{k + 1}" for k in range(self.n_reasons)]

    def schema(self, scorer: Scorer) -> pa.Schema:
        reasons = [(name, pa.string()) for name in self.reason_names]
        return pa.schema([("points", pa.int64()), *reasons])

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        terms, encoded = scorer.derivation.terms, scored.encoded
        points = np.column_stack(
            [each.by_code[_codes(terms, each.feature, encoded)] for each in self.features]
        )
        costs = np.array([each.best for each in self.features]) - points
        costliest = np.argsort(-costs, axis=1, kind="stable")[:, : self.n_reasons]
        reasons = np.full((len(points), self.n_reasons), np.nan)
        has_cost = np.take_along_axis(costs, costliest, axis=1) > 0
        reasons[:, : len(self.features)] = np.where(has_cost, costliest, np.nan)

        def by_row(values: np.ndarray) -> pa.Array:
            return pa.array(scored.by_row(values), from_pandas=True).cast(pa.int64())

        names = pa.array([each.name for each in self.features])
        named = (names.take(by_row(column)) for column in reasons.T)
        return dict(zip(self.schema(scorer).names, [by_row(points.sum(1)), *named], strict=True))


def _codes(terms: Terms, feature: Feature, encoded: Encoded) -> np.ndarray:
    """Each row's position in the feature's `by_code`."""
    if factors := terms.factors_of(feature):
        (name,) = factors
        return encoded.block.codes[list(terms.factors).index(name)]
    (name,) = feature.variables
    index = terms.numeric.index(name)
    values, is_missing = encoded.block.numbers.arrays[index], encoded.gaps.get(index, False)
    if (is_odd := ~((values == 0) | (values == 1) | is_missing)).any():
        raise DataError(
            f"Column {name!r} holds {values[is_odd][0]:g}, but the scorecard has points only for "
            "true and false. Convert it to booleans, as it was in training."
        )
    return np.where(is_missing, 2, values).astype(np.int64)
