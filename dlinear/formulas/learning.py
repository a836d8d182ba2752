"""What terms learn from the training rows: means, knots, polynomials, and the levels to keep."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.bins import shortened
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.tree import (
    LEARNT,
    Call,
    Column,
    Constant,
    Expression,
    columns_of,
    compared_columns,
    learnt_calls,
    rewritten,
)
from dlinear.formulas.profiles import LevelCounts, Profiler, Question
from dlinear.passes.passes import Passes
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.terms.bases import Polynomial, Spline
from dlinear.terms.encoding import Encoding
from dlinear.terms.found import listed, numbered
from dlinear.terms.terms import Terms
from dlinear.terms.variables import POOL, Named


@dataclass(frozen=True)
class PolynomialPlan:
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def question(self, variable: Named) -> Question:
        return Question(variable.name, variable.expression, "moments", self.degree)

    def learnt(self, name: str, moments: Moments) -> dict[str, Any]:
        a, b = moments.recurrence()
        if len(b) < self.degree or not b.all():
            raise DataError(
                f"{name!r} needs more than {self.degree} distinct values, but has "
                f"{moments.n_distinct}. Lower the degree, or leave it out."
            )
        return {"basis": Polynomial(moments.n_rows, tuple(a.tolist()), tuple(b.tolist()))}


@dataclass(frozen=True)
class SplinePlan:
    """knots: the inner ones; or how many, to be put at evenly spaced quantiles."""

    degree: int
    knots: tuple[float, ...] | int
    is_natural: bool

    @property
    def width(self) -> int:
        n_knots = self.knots if isinstance(self.knots, int) else len(self.knots)
        return n_knots + (1 if self.is_natural else self.degree)

    def question(self, variable: Named) -> Question:
        return Question(variable.name, variable.expression, "quantiles")

    def learnt(self, name: str, quantiles: Quantiles) -> dict[str, Any]:
        low, high = quantiles.low, quantiles.high
        if low == high:
            raise _constant(name)
        if isinstance(self.knots, int):
            # Tied values give tied knots. At an end, or past the degree, those would add nothing.
            inner = quantiles.at(np.arange(1, self.knots + 1) / (self.knots + 1))
            inner, ties = np.unique(inner[(low < inner) & (inner < high)], return_counts=True)
            knots = tuple(inner.repeat(np.minimum(ties, self.degree)).tolist())
        elif not low < (knots := self.knots)[0] <= knots[-1] < high:
            raise DataError(
                f"The knots of {name!r} must lie strictly inside its range in training, which is "
                f"{low:g} to {high:g}. Leave out the others."
            )
        return {"basis": Spline(self.degree, (low, *knots, high), self.is_natural)}


@dataclass(frozen=True)
class PoolingPlan:
    min_count: int
    max_levels: int | None
    width = 1

    def question(self, variable: Named) -> Question:
        return Question(variable.name, variable.expression, "levels")

    def learnt(self, name: str, counts: LevelCounts) -> dict[str, Any]:
        levels = listed([level for level in counts.levels if level != POOL], counts.order)
        rows = counts.rows[list(map(numbered(counts.levels).__getitem__, levels))]
        commonest = np.argsort(-rows, kind="stable")[: self.max_levels]
        kept = np.sort(commonest[rows[commonest] >= self.min_count])
        if len(kept) == len(counts.levels):
            return {}
        return {"is_pooled": True, "levels": (*(levels[index] for index in kept), POOL)}


# A variable that has yet to learn. `learnt` gives its new members from the answer to `question`.
Plan: TypeAlias = PolynomialPlan | SplinePlan | PoolingPlan


def learn(
    terms: Terms, plans: Mapping[str, Plan], source: Source, weight: str | None, missing: str
) -> tuple[Terms, int]:
    """The terms with all that they learn, and the number of passes that it took: none or one."""
    asked: dict[Any, Question] = {n: plan.question(terms.named[n]) for n, plan in plans.items()}
    for each in filter(None, [*terms.inputs, terms.response]):
        for call in learnt_calls(each.expression):
            about: Any = "moments" if call.function == "scale" else "quantiles"
            asked.setdefault(call, Question(each.name, call.arguments[0], about))
    if not asked:
        return terms, 0
    answers = dict(zip(asked, ask(tuple(asked.values()), source, weight, missing), strict=True))

    def plain(call: Call) -> Expression:
        if call.function not in LEARNT:
            return call
        return _learnt(call, asked[call].name, answers[call], source.schema)

    def learnt(each: Any) -> Any:
        return each and replace(each, expression=rewritten(each.expression, plain))

    variables = tuple(
        replace(v, **plans[v.name].learnt(v.name, answers[v.name]))
        if v.name in plans
        else learnt(v)
        for v in terms.variables
    )
    response, offset = learnt(terms.response), learnt(terms.offset)
    return replace(terms, variables=variables, response=response, offset=offset), 1


def ask(
    questions: tuple[Question, ...], source: Source, weight: str | None, missing: str
) -> tuple[Any, ...]:
    """An answer to each question, from one pass over the columns that they use."""
    columns = columns_of(question.expression for question in questions)
    plain = (q.expression for q in questions if q.about != "moments")
    coded = [each.column for each in plain if isinstance(each, Column)]
    coded += compared_columns(question.expression for question in questions)
    reading = Encoding(tuple(columns), tuple(coded), None, weight, classify=False, missing=missing)
    profiler = Profiler(questions, weight, missing)
    profiler.answers([source.schema.no_rows(reading.columns)])  # refuses the wrong types at once
    answers = Passes(source, reading).run("learning the terms", profiler).each
    for question, answer in zip(questions, answers, strict=True):
        if answer is None:
            raise DataError(
                f"{question.name!r} has no values to learn from in {source.name}: there are no "
                "rows, or it is missing or undefined in all of them."
            )
    return answers


def _learnt(call: Call, name: str, answer: Any, schema: Schema) -> Expression:
    """scale becomes arithmetic, and qcut becomes cut."""
    x = call.arguments[0]
    if call.function == "scale":
        if answer.n_distinct < 2:
            raise _constant(name)
        (mean,), (spread,) = answer.recurrence()
        deviation = spread * np.sqrt(answer.n_rows / (answer.n_rows - 1))
        return Call("/", (Call("-", (x, Constant(float(mean)))), Constant(float(deviation))))
    if answer.low == answer.high:
        raise _constant(name)
    n_bins = int(call.constants[0])
    edges = np.unique(answer.at(np.arange(1, n_bins) / n_bins))
    # An edge at the greatest value would leave the last bin without rows.
    edges = edges[edges < answer.high] if edges[0] < answer.high else answer.values[-2:-1]
    dtype = evaluate(x, schema.no_rows(columns_of([x]))).type
    return Call("cut", (x, *map(Constant, shortened(edges.tolist(), answer.values, dtype))))


def _constant(name: str) -> DataError:
    return DataError(f"{name!r} has only one value to learn from. Leave it out.")
