"""Scorers that give more than a prediction: intervals, and each feature's contribution."""

from dataclasses import replace

import numpy as np

from dlinear.errors import OptionError
from dlinear.model.combinations import (
    DEFAULT_LEVEL,
    critical_value,
    is_unbounded,
    stored_covariance,
)
from dlinear.model.model import Model
from dlinear.model.scoring.explanation import Explanation
from dlinear.model.scoring.intervals import Intervals
from dlinear.model.scoring.scorer import Scorer
from dlinear.stats.arrays import Floats


def check_interval(interval: str | None, level: float, kind: str) -> None:
    if interval not in (None, "confidence", "prediction"):
        raise OptionError(
            f"interval={interval!r} is not valid: it must be 'confidence' or 'prediction'."
        )
    if not (isinstance(level, int | float) and 0 < level < 1):
        raise OptionError(f"level={level!r} is not valid: it must be between 0 and 1, such as 0.9.")
    if interval is None and level != DEFAULT_LEVEL:
        raise OptionError("`level` applies to an interval. Give `interval` too.")
    if interval == "prediction" and kind != "linear":
        raise OptionError(
            "interval='prediction' applies to linear regression only. Use interval='confidence'."
        )


def with_interval(model: Model, interval: str | None, level: float) -> Scorer:
    """The model's scorer, which also gives `lower` and `upper` unless `interval` is None."""
    check_interval(interval, level, model.kind)
    scorer = model.scorer()
    if interval is None:
        return scorer
    if model.classes and not scorer.is_binary:
        raise OptionError("`interval` applies to two classes, and not to more. Leave it out.")
    if model.effects:
        raise OptionError(
            "`interval` needs the covariance of the absorbed effects, which is never formed. Leave "
            "it out, or fit them as categorical features."
        )
    covariance = stored_covariance(model)

    def on_design(by_term: np.ndarray) -> Floats:
        return model.terms.on_design(by_term, scorer.encoding.unseen, penalised=False)

    intervals = Intervals(
        model.link,
        covariance=on_design(on_design(covariance.centred()).T),
        centre=on_design(np.array(covariance.centre)[:, None])[1 : 1 + len(model.terms.numeric), 0],
        is_unbounded=on_design(is_unbounded(model)[:, None])[:, 0] != 0,
        reach=critical_value(level, model),
    )
    if interval == "prediction":
        noise = float(model.fit.statistics["residual_se"] or 0) ** 2
        intervals = replace(intervals, noise=noise, weight=model.weight)
    return replace(scorer, outputs=intervals)


def explaining(model: Model) -> Scorer:
    """The scorer behind `explain`."""
    model = model.expanded()
    if model.estimates.means is None:
        raise OptionError(
            "The model lacks its features' training means. If its file is of version 1, refit "
            "it. Otherwise it has too many levels with slopes of their own."
        )
    return replace(model.scorer(), outputs=Explanation(np.array(model.estimates.means).T))
