"""Saving a pass with a pilot: a rough fit to the first rows of a few pieces.

The survey sums the exact gradient and Hessian at the pilot's coefficients. Those correct the
survey's sample to second order, so the corrected sample's optimum is good to about four digits and
one Newton pass finishes the fit. A poor pilot gives only a poorer start, so it can cost a pass but
no accuracy.
"""

from dataclasses import replace

import numpy as np

from dlinear.fitting.design import Design
from dlinear.solvers.curvature import is_positive_definite
from dlinear.solvers.objective import Evaluate, Objective, Point, Request
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.derivatives import Derivatives


def pilot_coefficients(design: Design, objective: Objective) -> Floats | None:
    """(columns, 1) on the objective's columns, or None if the survey has no sums for them."""
    pilot, sums = design.pilot, design.survey.derivatives
    if not (pilot and sums and np.isfinite(sums.loss) and pilot.family == objective.family):
        return None
    return pilot.on_columns(design.survey.vocabulary, objective.coordinates.shift)


def from_survey_at(
    position: Floats, design: Design, objective: Objective, elsewhere: Evaluate
) -> Evaluate:
    """`position` has the pilot's predictors, where the survey has made the exact sums already."""
    assert design.pilot and design.survey.derivatives
    sums = design.survey.derivatives.translated(design.pilot.shift - objective.coordinates.shift)

    def evaluate(request: Request) -> Point:
        is_there = request.position is position
        return objective.point(position, sums) if is_there else elsewhere(request)

    return evaluate


def corrected(
    design: Design, objective: Objective, sample: Evaluate, on_sample: Derivatives, anchor: Floats
) -> Evaluate:
    """The sample's objective, plus a quadratic model of its error.

    With d the distance from `anchor`, that is dL + dg'd + d'(dH)d / 2, where dL, dg and dH are
    what the sample's loss, gradient and Hessian there (`on_sample`) lack of the exact ones.
    """
    assert design.pilot and design.survey.derivatives
    coordinates = objective.coordinates
    exact = design.survey.derivatives.translated(design.pilot.shift - coordinates.shift)
    loss, gradient, hessian = (
        whole - part
        for whole, part in zip(_means(exact, objective), _means(on_sample, objective), strict=True)
    )
    packed = coordinates.pack_matrix(hessian)

    def evaluate(request: Request) -> Point:
        point = sample(request)
        distance = (objective.coefficients(request.position) - anchor)[:, 0]
        turn = hessian @ distance
        rise = float(loss + (gradient + turn / 2) @ distance)
        slope = point.gradient + coordinates.pack(gradient + turn)
        point = replace(point, loss=point.loss + rise, value=point.value + rise, gradient=slope)
        # Far from the anchor, the correction can outweigh the sample's own curvature.
        if point.hessian is None or not is_positive_definite(whole := point.hessian + packed):
            return point
        return replace(point, hessian=whole, diagonal=whole.diagonal())

    return evaluate


def _means(sums: Derivatives, objective: Objective) -> list[Floats]:
    assert sums.hessian
    parts = np.array(sums.loss), sums.gradient[:, 0], sums.hessian.assemble(objective.family)
    return [part / sums.weight for part in parts]
