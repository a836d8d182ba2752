"""The one pass that measures a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlinear.errors import DataError
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.binary import BinaryEvaluation
from dlinear.evaluation.classes import ClassEvaluation
from dlinear.evaluation.regression import GlmEvaluation, RegressionEvaluation, has_exposure
from dlinear.evaluation.segmenting import with_segments
from dlinear.evaluation.tallies import (
    Measure,
    Tallier,
    class_influences,
    class_outcomes,
    glm_influences,
    glm_outcomes,
    linear_influences,
    residuals,
)
from dlinear.model.model import Model
from dlinear.model.scoring.scorer import Scorer
from dlinear.passes.passes import Passes
from dlinear.sources.inputs import Inputs
from dlinear.stats.arrays import Floats
from dlinear.terms.encoding import check_columns
from dlinear.terms.variables import Named


def evaluate(
    model: Model, inputs: Inputs, segments: Sequence[Named] = (), binned_like: Model | None = None
) -> Evaluation[Any]:
    """Evaluate the model, also for each combination of the values of the `segments`.

    binned_like: the model whose bins of predictions to use. The tallies of several models can be
        merged only if they share their bins.
    """
    scorer, by = measuring_scorer(model, inputs), tuple(each.name for each in segments)
    encoding = scorer.encoding
    used = [*model.terms.all_columns, *encoding.columns]
    source = scorer.derivation.of(with_segments(inputs.source, segments, used))
    check_columns(source.schema, encoding)
    method = method_of(model, scorer, binned_like or model)
    numbers = model.terms.numeric_variables.values()
    ranges = np.array([[v.low or 0.0 for v in numbers], [v.high or 0.0 for v in numbers]])
    read = replace(encoding, categorical=(*encoding.categorical, *by))
    tallier = Tallier(encoding, scorer.coefficients, method.measure, by, ranges)
    tallies = Passes(source, read).run("evaluating", tallier)
    if not tallies.whole.n_rows:
        raise DataError(
            f"No row of {inputs.source.name} can be scored: each has a missing value, a level "
            f"{model.unseen_cause}, or a weight of zero. Check that it is the right data."
        )
    evaluation = method.evaluation(model, tallies)
    evaluation.data = inputs.source.description
    return evaluation


def measuring_scorer(model: Model, inputs: Inputs) -> Scorer:
    """The model's scorer, made to read the target and the weights too."""
    scorer, family = model.scorer(), model.distribution.build() if model.distribution else None
    encoding = replace(scorer.encoding, target=inputs.target, weight=inputs.weight, family=family)
    derivation = replace(scorer.derivation, with_response=True)
    return replace(scorer, encoding=encoding, derivation=derivation)


class Method(NamedTuple):
    """How to measure one model.

    measure: what to sum over the rows.
    influences: given an evaluation's `_influence`, and then some rows, their influence values.
    evaluation: the class that turns the sums into metrics.
    """

    measure: Measure
    influences: Callable[..., dict[str, Floats]]
    evaluation: type[Evaluation[Any]]


def method_of(model: Model, scorer: Scorer, binned_like: Model) -> Method:
    return _KINDS[model.kind](model, scorer, binned_like.fit.scale)


def _linear(model: Model, scorer: Scorer, scale: tuple[float, float]) -> Method:
    return Method(partial(residuals, scale), linear_influences, RegressionEvaluation)


def _logistic(model: Model, scorer: Scorer, scale: tuple[float, float]) -> Method:
    evaluation = BinaryEvaluation if scorer.is_binary else ClassEvaluation
    return Method(partial(class_outcomes, scorer), partial(class_influences, scorer), evaluation)


def _glm(model: Model, scorer: Scorer, scale: tuple[float, float]) -> Method:
    assert model.distribution
    family, null_intercept = model.distribution.build(), model.distribution.null_intercept
    measure = partial(glm_outcomes, family, null_intercept, scale, has_exposure(model))
    return Method(measure, partial(glm_influences, family), GlmEvaluation)


_KINDS = {"linear": _linear, "logistic": _logistic, "glm": _glm}
