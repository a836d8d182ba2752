"""Each row's residual and its influence on the fit, as R defines them for `lm` and `glm`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dlinear.model.scoring.intervals import RowVariances
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Family
from dlinear.stats.leverage import information, resolution

_RESIDUALS = ("prediction", "residual")
_INFLUENCE = ("standardized", "leverage", "cooks_distance")
# A leverage is null if rounding may be over this share of it.
_MOST_ROUNDING = 1e-4


@dataclass(frozen=True)
class HatMatrix:
    """unscaled: gives x'(X'WX)^-1 x. rank: the model's degrees of freedom."""

    unscaled: RowVariances
    dispersion: float
    rank: float


@dataclass(frozen=True)
class Influence(Outputs):
    """With d and p a row's deviance and Pearson residuals, and w its working weight:

        leverage       = h = w x'(X'WX)^-1 x
        standardized   = d / sqrt(dispersion (1 - h))
        cooks_distance = p**2 h / (dispersion rank (1 - h)**2)

    raw_columns: those of the target and the weights.
    is_linear: whether the `residual` is the target less the prediction. Otherwise it is d.
    hat: None if the model has no leverages.
    """

    raw_columns: tuple[str, ...]
    family: Family
    is_linear: bool
    hat: HatMatrix | None

    @property
    def needs(self) -> list[str]:
        return list(self.raw_columns)

    def schema(self, scorer: Scorer) -> pa.Schema:
        names = _RESIDUALS + _INFLUENCE if self.hat else _RESIDUALS
        return pa.schema([(name, pa.float64()) for name in names])

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self._values(scorer, scored.encoded.block, scored.of_block)
        arrays = (pa.array(scored.by_row(each), from_pandas=True) for each in values)
        return dict(zip(self.schema(scorer).names, arrays, strict=True))

    def _values(self, scorer: Scorer, block: Block, predictor: Floats) -> list[Floats]:
        family, target, weight = self.family, block.target, block.weight
        mean = scorer.link.mean(predictor[:, 0])
        error = (target == scorer.positive if scorer.is_binary else target) - mean
        is_valid = np.isfinite(predictor[:, 0])
        if scorer.support:
            is_valid &= scorer.support.inside(mean)
        loss, score, working = np.full((3, len(block)), np.nan)
        rows = target[is_valid], predictor[is_valid]
        loss[is_valid], scores = family.loss_and_residual(*rows)
        score[is_valid], working[is_valid] = scores[:, 0], information(family, *rows, scores)
        deviance = np.copysign(np.sqrt(2 * weight * np.maximum(loss, 0)), error)
        values = [mean, error if self.is_linear else deviance]
        if (hat := self.hat) is None:
            return values
        variance, rounding = hat.unscaled.of(block), hat.unscaled.rounding(block)
        variance[rounding > _MOST_ROUNDING * variance] = np.nan
        leverage = weight * working * variance
        leverage[np.abs(1 - leverage) < resolution(family) + weight * working * rounding] = 1.0
        left = np.where((leverage < 1) & (hat.dispersion > 0), 1 - leverage, np.nan)
        # This is p**2 h, without the working weight that one divides by and the other multiplies.
        shift = (weight * score) ** 2 * variance
        standardized = deviance / np.sqrt(hat.dispersion * left)
        return [*values, standardized, leverage, shift / (hat.dispersion * hat.rank * left**2)]
