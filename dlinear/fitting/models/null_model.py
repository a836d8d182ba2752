"""The model without features. With an offset it has no closed form."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.iterating import NEWTON_ITERATIONS
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Baseline, Limits, Objective, Point, Request, drive
from dlinear.solvers.penalties import TotalPenalty
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.merging import Summarisers
from dlinear.stats.summaries.null_model import OffsetSums, without_features

_PURPOSE = "null deviance"
# The deviance is flat at its optimum, so its error is about the square of this.
_LIMITS = Limits(1e-6, NEWTON_ITERATIONS)


class NullModel:
    """It is fitted to the sample at once, and then to all the rows in the full model's passes.

    baseline: from the sample, which is close enough for a solver to measure its steps by.
    """

    def __init__(self, design: Design, rough: Baseline) -> None:
        """`rough` is the baseline if there were no offset."""
        self._design, self._family, self._shift = design, rough.family, design.gram.shift[:-1]
        one = np.ones((1, 1))
        coordinates = Coordinates(np.empty(0), one[0], one[0] == 0, one == 1, np.zeros(1, int))
        own = replace(rough, loss=np.inf, is_separable=False, offset=0.0)
        self._objective = Objective(coordinates, own, TotalPenalty(1), one[0], one)
        sample, start = design.rows.sample(self._shift), rough.intercept + rough.offset

        def evaluate(request: Request) -> Point:
            position = request.position
            sums = self._summariser(position)(sample) if sample else self._sums_at(position)
            return self._objective.point(position, sums)

        # The start allows for the offset, whatever its units. Where a mean can leave its range,
        # only the offset's least or greatest value may be safe to allow for.
        offsets = offsets_of(design)
        for offset in (offsets.mean, offsets.low, offsets.high):
            point = drive(newton(self._objective, start - offset, _LIMITS), evaluate).point
            if np.isfinite(point.loss):
                break
        else:
            raise DataError(
                "With this offset, the link gives means outside the family's range. Use the "
                "family's default link."
            )
        self._rough = rough
        self.baseline = self._baseline_at(point)
        is_exact = not sample or design.rows.in_memory
        self._found = point if is_exact else None
        # Without an offset, the start is the optimum already.
        self._position = point.position if design.terms.has_offset else start
        self._solver = newton(self._objective, self._position, _LIMITS)
        next(self._solver)

    def summarisers(self) -> Summarisers:
        has_offset = self._design.terms.has_offset
        return {} if self._found else {_PURPOSE: self._summariser(self._position, has_offset)}

    def receive(self, sums: Mapping[str, Any]) -> None:
        if _PURPOSE in sums:
            point = self._objective.point(self._position, sums[_PURPOSE])
            if not self._design.terms.has_offset:
                self._found = point
                return
            try:
                self._position = self._solver.send(point).position
            except StopIteration as finished:
                self._found = finished.value.point

    def optimum(self) -> Point:
        """Any passes that it still needs are its own."""
        while self._found is None:
            self.receive(self._design.rows.summarise_together(self._shift, self.summarisers()))
        return self._found

    def exact_baseline(self) -> Baseline:
        """Of all the rows. With an offset, it may take passes."""
        if not self._design.terms.has_offset:
            return replace(self._rough, loss=self.baseline.loss)
        # A solver's last step is taken without a pass, so its curvature is from before that.
        position = self.optimum().position
        return self._baseline_at(self._objective.point(position, self._sums_at(position)))

    def _baseline_at(self, point: Point) -> Baseline:
        intercept, curvature = point.position - self._rough.offset, float(point.diagonal[0])
        return replace(self._rough, intercept=intercept, loss=point.loss, curvature=curvature)

    def deviance(self) -> float:
        """As in R, a model without an intercept is compared with the offset alone."""
        if self._design.fit_intercept:
            return 2 * self.optimum().loss * self._design.gram.weight
        return 2 * self._sums_at(np.zeros(1)).loss

    def _sums_at(self, intercept: Floats) -> Derivatives:
        return self._design.rows.summarise(_PURPOSE, self._shift, self._summariser(intercept))

    def _summariser(self, intercept: Floats, with_hessian: bool = True) -> partial[Derivatives]:
        return partial(without_features, self._family, intercept, with_hessian)


def offsets_of(design: Design) -> OffsetSums:
    """From the sample. Without one, it takes a pass."""
    if not design.terms.has_offset:
        return OffsetSums(weight=1.0, total=0.0, low=0.0, high=0.0)
    rows, shift = design.rows, design.gram.shift[:-1]
    sample = rows.sample(shift)
    return OffsetSums.of(sample) if sample else rows.summarise("offsets", shift, OffsetSums.of)
