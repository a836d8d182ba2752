"""The pass that measures a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dlinear.errors import DataError
from dlinear.passes.passes import BlockReader, Counted, Passes
from dlinear.results.evaluation import (
    BinaryEvaluation,
    ClassEvaluation,
    Evaluation,
    RegressionEvaluation,
)
from dlinear.results.glm_evaluation import GlmEvaluation
from dlinear.results.model import Model
from dlinear.scoring.scorer import Scorer
from dlinear.sources.inputs import Inputs
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.glm_sums import GlmOutcomes
from dlinear.terms.roles import check_columns


def evaluate(model: Model, inputs: Inputs) -> Evaluation[Any]:
    scorer, family = model.scorer(), model.distribution.build() if model.distribution else None
    encoding = replace(scorer.encoding, target=inputs.target, weight=inputs.weight, family=family)
    source = replace(scorer.derivation, with_response=True).of(inputs.source)
    check_columns(source.schema, encoding)
    measure, kind = _suited_to(model, scorer)
    counted: Counted[Any] = Passes(source, encoding).run(
        "evaluating", BlockReader(encoding, measure)
    )
    if not counted.n_rows:
        raise DataError(
            f"No row of {inputs.source.name} can be scored: each has a missing value, a level not "
            "met in training, or a weight of zero. Check that it is the right data."
        )
    return kind(model, counted)


def _suited_to(
    model: Model, scorer: Scorer
) -> tuple[Callable[[Block], Any], type[Evaluation[Any]]]:
    """What to sum over each block, and what reads those sums."""
    if classes := model.classes:
        kind = ClassEvaluation if classes.positive is None else BinaryEvaluation
        return scorer.class_outcomes, kind
    if distribution := model.distribution:
        measure = partial(
            GlmOutcomes.of,
            family=distribution.build(),
            coefficients=scorer.coefficients,
            null_intercept=distribution.null_intercept,
            scale=model.fit.scale,
        )
        return measure, GlmEvaluation
    return partial(scorer.residuals, *model.fit.scale), RegressionEvaluation
