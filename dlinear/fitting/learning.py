"""The pass in which terms learn their means, knots, polynomials and the levels to keep."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.bins import shortened
from dlinear.expressions.evaluation import evaluate, numbers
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
from dlinear.passes.passes import Passes
from dlinear.runtime.pieces import Read
from dlinear.sizes import SIZES
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.summaries.merging import InOrder
from dlinear.terms.bases import only_one_value
from dlinear.terms.encoding import Encoding
from dlinear.terms.pooling import PoolingPlan
from dlinear.terms.questions import AskMoments, AskQuantiles, Question
from dlinear.terms.terms import Terms
from dlinear.terms.variables import Named

N = TypeVar("N", bound=Named)


@dataclass(frozen=True)
class Learner:
    """Answers each question for a piece. Weights count only in that rows of none are left out."""

    questions: tuple[Question, ...]
    weight: str | None
    missing: str

    def __call__(self, read: Read, piece: int) -> InOrder:
        return self.answers(batch.rows for batch in read(SIZES.max_batch_rows))

    def answers(self, batches: Iterable[pa.RecordBatch]) -> InOrder:
        accumulators = [question.start(self.missing) for question in self.questions]
        for rows in batches:
            if self.weight:
                rows = rows.filter(numbers(Column(self.weight), rows, "A weight") > 0)
            for accumulator in accumulators:
                accumulator.add(rows)
        return InOrder(tuple(accumulator.answer() for accumulator in accumulators))


def learn(terms: Terms, source: Source, weight: str | None, missing: str) -> tuple[Terms, int]:
    """The terms with all that they learn, and the number of passes that it took. That is none or
    one, unless it pools a column of very many values."""
    asked: dict[str | Call, Question] = {v.name: v.question for v in terms.variables if v.question}
    if not (asked := asked | _questions(terms.both_sides)):
        return terms, 0
    answers = dict(zip(asked, ask(tuple(asked.values()), source, weight, missing), strict=True))

    def learnt(each: N) -> N:
        return _answered(each, answers, source.schema)

    variables = (v.learnt(answers[v.name]) if v.question else learnt(v) for v in terms.variables)
    response, offset = (each and learnt(each) for each in (terms.response, terms.offset))
    terms = replace(terms, variables=tuple(variables), response=response, offset=offset)
    n_passes = 1
    while plans := [v for v in terms.variables if isinstance(v, PoolingPlan)]:
        counts = ask(tuple(plan.question for plan in plans), source, weight, missing)
        found = {plan.name: plan.learnt(own) for plan, own in zip(plans, counts, strict=True)}
        terms = replace(terms, variables=tuple((terms.named | found).values()))
        n_passes += 1
    return terms, n_passes


def learn_expressions(named: Sequence[Named], source: Source, weight: str | None) -> list[Named]:
    """The expressions with all that they learn, which takes a pass if there is anything."""
    if not (asked := _questions(named)):
        return list(named)
    answers = dict(zip(asked, ask(tuple(asked.values()), source, weight, "drop"), strict=True))
    return [_answered(each, answers, source.schema) for each in named]


def _questions(named: Iterable[Named]) -> dict[str | Call, Question]:
    asked: dict[str | Call, Question] = {}
    for each in named:
        for call in learnt_calls(each.expression):
            kind = AskMoments if call.function == "scale" else AskQuantiles
            asked.setdefault(call, kind(each.name, call.arguments[0]))
    return asked


def _answered(named: N, answers: Mapping[str | Call, Any], schema: Schema) -> N:
    def plain(call: Call) -> Expression:
        return _learnt(call, named.name, answers[call], schema) if call.function in LEARNT else call

    return replace(named, expression=rewritten(named.expression, plain))


def ask(
    questions: tuple[Question, ...], source: Source, weight: str | None, missing: str
) -> tuple[Any, ...]:
    """An answer to each question, from one pass over the columns that they use."""
    columns = columns_of(question.expression for question in questions)
    plain = (q.expression for q in questions if q.takes_codes)
    coded = [each.column for each in plain if isinstance(each, Column)]
    coded += compared_columns(question.expression for question in questions)
    reading = Encoding(tuple(columns), tuple(coded), None, weight, classify=False, missing=missing)
    learner = Learner(questions, weight, missing)
    learner.answers([source.schema.no_rows(reading.columns)])  # refuses the wrong types at once
    answers = Passes(source, reading).run("learning the terms", learner).each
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
            raise only_one_value(name)
        (mean,), (spread,) = answer.recurrence()
        deviation = spread * np.sqrt(answer.n_rows / (answer.n_rows - 1))
        return Call("/", (Call("-", (x, Constant(float(mean)))), Constant(float(deviation))))
    if answer.low == answer.high:
        raise only_one_value(name)
    n_bins = int(call.constants[0])
    edges = np.unique(answer.at(np.arange(1, n_bins) / n_bins))
    # An edge at the greatest value would leave the last bin without rows.
    edges = edges[edges < answer.high] if edges[0] < answer.high else answer.values[-2:-1]
    dtype = evaluate(x, schema.no_rows(columns_of([x]))).type
    return Call("cut", (x, *map(Constant, shortened(edges.tolist(), answer.values, dtype))))
