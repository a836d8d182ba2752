"""Each feature's part of the linear predictor."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer
from dlinear.stats.arrays import Floats
from dlinear.terms.terms import Terms


@dataclass(frozen=True)
class Explanation(Outputs):
    """means: (features, predictors), each feature's mean part in training."""

    means: Floats

    def schema(self, scorer: Scorer) -> pa.Schema:
        terms = scorer.derivation.terms
        names = ["baseline", *(feature.name for feature in terms.features), *_offset_name(terms)]
        if "baseline" in names[1:]:
            raise DataError(
                "A feature is named 'baseline', as a column of the output is. Rename it."
            )
        if scorer.classes is not None and not scorer.is_binary:
            names = [f"{label}: {name}" for label in scorer.classes.tolist() for name in names]
        return pa.schema([(name, pa.float64()) for name in names])

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        terms, coefficients = scorer.derivation.terms, scorer.coefficients
        numeric = {name: index for index, name in enumerate(terms.numeric)}
        factors = {name: index for index, name in enumerate(terms.factors, 1)}
        block = scored.encoded.block
        spans, shape = block.spans, (len(block), coefficients.shape[1])
        parts = [np.broadcast_to(coefficients[0] + self.means.sum(axis=0), shape)]
        for feature, mean in zip(terms.features, self.means, strict=True):
            part = np.zeros(shape) - mean
            if own := terms.factors_of(feature):
                for index in map(factors.__getitem__, own):
                    part += block.parts[index].times(coefficients[spans[index]])
            elif feature.name in terms.vectors:
                alone = np.zeros((block.numbers.width, shape[1]))
                places = [1 + numeric[name] for name in terms.products(feature)]
                alone[places] = coefficients[places]
                part += block.numbers.times(alone)
            else:
                for index in map(numeric.__getitem__, terms.products(feature)):
                    part += np.outer(block.numbers.arrays[index], coefficients[1 + index])
            parts.append(part)
        if block.offset is not None:
            parts.append(np.broadcast_to(block.offset[:, None], shape))
        columns = (scored.by_row(part[:, k]) for k in range(shape[1]) for part in parts)
        arrays = (pa.array(column, from_pandas=True) for column in columns)
        return dict(zip(self.schema(scorer).names, arrays, strict=True))


def _offset_name(terms: Terms) -> list[str]:
    """One column holds the offset and the exposure's logarithm."""
    taken = {feature.name for feature in terms.features}
    return ["offset()" if "offset" in taken else "offset"] * terms.has_offset
