"""The one pass that measures a model."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.classes import BinaryEvaluation, ClassEvaluation
from dlinear.evaluation.regression import GlmEvaluation, RegressionEvaluation, has_exposure
from dlinear.evaluation.tallies import Measure, Tallier, class_outcomes, glm_outcomes, residuals
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.parsing import parse_expression
from dlinear.expressions.tree import Column, Expression
from dlinear.model.model import Model
from dlinear.model.scoring.scorer import Scorer
from dlinear.passes.passes import Passes
from dlinear.sources.inputs import Inputs
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.terms.computed import with_column
from dlinear.terms.encoding import check_columns


def evaluate(
    model: Model, inputs: Inputs, by: str | None = None, binned_like: Model | None = None
) -> Evaluation[Any]:
    """Evaluate the model, for each value of `by` too if that is given.

    binned_like: the model whose bins of predictions to use. The tallies of several models can be
        merged only if they share their bins.
    """
    scorer, family = model.scorer(), model.distribution.build() if model.distribution else None
    encoding = replace(scorer.encoding, target=inputs.target, weight=inputs.weight, family=family)
    source = inputs.source
    if by is not None:
        source = with_segments(source, by, used=[*model.terms.all_columns, *encoding.columns])
    source = replace(scorer.derivation, with_response=True).of(source)
    check_columns(source.schema, encoding)
    measure, evaluation_type = _KINDS[model.kind](model, scorer, (binned_like or model).fit.scale)
    numbers = model.terms.numeric_variables.values()
    ranges = np.array([[v.low or 0.0 for v in numbers], [v.high or 0.0 for v in numbers]])
    read = encoding if by is None else replace(encoding, categorical=(*encoding.categorical, by))
    tallier = Tallier(encoding, scorer.coefficients, measure, by, ranges)
    tallies = Passes(source, read).run("evaluating", tallier)
    if not tallies.whole.n_rows:
        raise DataError(
            f"No row of {inputs.source.name} can be scored: each has a missing value, a level "
            f"{model.unseen_cause}, or a weight of zero. Check that it is the right data."
        )
    evaluation = evaluation_type(model, tallies)
    evaluation.data = inputs.source.description
    return evaluation


def segment_expression(by: object, schema: Schema) -> Expression:
    """Read `by` as a column's name if there is such a column, and else as an expression."""
    if not isinstance(by, str):
        raise OptionError("`by` must be one column's name, or an expression such as month(t).")
    if by in schema.types or by in schema.conflicts or "(" not in by:
        schema.require([by])
        return Column(by)
    expression = parse_expression(by, "by", schema.require)
    schema.check_comparisons(expression)
    return expression


def with_segments(source: Source, by: str, used: Collection[str] = ()) -> Source:
    """The source with a column named `by`. used: the columns whose types must not change."""
    expression = segment_expression(by, source.schema)
    if expression != Column(by):
        source = with_column(source, by, expression)
    elif by not in used:
        source = source.as_written(levels=[by])
    if level_kind(source.schema.types[by]) is Kind.NESTED:
        raise DataError(f"Column {by!r} holds {Kind.NESTED}, which cannot be segments.")
    return source


# What to sum over the rows, and the class that turns those sums into metrics.
_Method: TypeAlias = tuple[Measure, type[Evaluation[Any]]]


def _linear(model: Model, scorer: Scorer, scale: tuple[float, float]) -> _Method:
    return partial(residuals, scale), RegressionEvaluation


def _logistic(model: Model, scorer: Scorer, scale: tuple[float, float]) -> _Method:
    evaluation_type = BinaryEvaluation if scorer.is_binary else ClassEvaluation
    return partial(class_outcomes, scorer), evaluation_type


def _glm(model: Model, scorer: Scorer, scale: tuple[float, float]) -> _Method:
    assert model.distribution
    family, null_intercept = model.distribution.build(), model.distribution.null_intercept
    measure = partial(glm_outcomes, family, null_intercept, scale, has_exposure(model))
    return measure, GlmEvaluation


_KINDS = {"linear": _linear, "logistic": _logistic, "glm": _glm}
