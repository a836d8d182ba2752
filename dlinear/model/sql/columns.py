"""The columns of a block in SQL: numbers, bases, products, and the effects of levels."""

import math
from collections.abc import Sequence
from functools import cache

import pyarrow as pa
from sqlglot import exp

from dlinear.expressions.kinds import is_narrow_float
from dlinear.expressions.tree import Column, Expression
from dlinear.model.scoring.scorer import Scorer
from dlinear.model.sql.building import Builder, Sql, call, case, cast, integer, is_null
from dlinear.model.sql.expressions import Translator, rounded
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.encoding import fills
from dlinear.terms.terms import Feature
from dlinear.terms.variables import POOL, Categorical


class LinearPredictor:
    """XB in SQL. It is null for a row that `Scorer` would refuse, or leave without a prediction."""

    def __init__(self, scorer: Scorer, sql: Builder, translator: Translator) -> None:
        self._scorer, self._sql, self._translator = scorer, sql, translator
        self._terms, self._fills = scorer.derivation.terms, fills(scorer.encoding.missing)
        self._spans = self._terms.placement(scorer.encoding.spared).spans
        # Each is named in the query once, however many features and classes use it.
        self._number, self._parts = cache(self._new_number), cache(self._new_parts)
        self._level, self._cell = cache(self._new_level), cache(self._new_cell)

    def at(self, coefficients: Floats) -> Sql:
        """Without offsets. coefficients: (design columns,)."""
        sql, terms = self._sql, self._terms
        parts = [sql.double(coefficients[0])]
        for name in terms.numeric:
            parts.append(sql.apply("*", coefficients[self._spans[name].start], self._numeric(name)))
        for feature in terms.features:
            for name, (_, slope) in terms.factors_of(feature).items():
                effect = self.effect(feature, coefficients[self._spans[name]])
                parts.append(sql.apply("*", effect, self._numeric(slope)) if slope else effect)
        return sql.total(parts)

    def _numeric(self, name: str) -> Sql:
        if name in self._terms.named:
            return self._number(name)
        return self._sql.apply("*", *(self._parts(v)[k] for v, k in self._terms.made_columns[name]))

    def _new_number(self, name: str) -> Sql:
        variable = self._terms.numeric_variables[name]
        sql, translator, expression = self._sql, self._translator, variable.expression
        if self._fills:
            return call("COALESCE", translator.number(expression), sql.double(variable.mean or 0))
        if isinstance(expression, Column) and translator.type_of(expression) == pa.float64():
            return cast(sql.column(expression.column), "DOUBLE")  # a NaN is caught in the sum
        return translator.number(expression)

    def _new_parts(self, name: str) -> list[Sql]:
        x = self._sql.named(self._number(name))
        return self._terms.numeric_variables[name].sql_columns(x, self._sql)

    def effect(self, feature: Feature, effects: Floats | Ints) -> Sql:
        """That of the row's cell. effects: one for each design column of the feature's factor."""
        results = list(map(integer if effects.dtype.kind == "i" else self._sql.double, effects))
        spare = results.pop() if len(effects) > self._terms.n_cells(feature) else None
        first, *others = categories = self._terms.categories(feature)
        if not others:
            return self._look_up(first, results, spare)
        cell = self._cell(tuple(variable.name for variable in categories))
        positions = self._terms.cells(feature).T.tolist()
        keys = [exp.Literal.string(",".join(map(str, each))) for each in positions]
        found = case(zip(keys, results, strict=True), spare, of=cell)
        return case([(is_null(cell), exp.Null())], found) if spare else found

    def _new_cell(self, names: Sequence[str]) -> Sql:
        """The positions of the levels, joined by commas. Null if one is missing."""
        parts: list[Sql] = []
        for variable in (self._terms.categorical_variables[name] for name in names):
            positions = [exp.Literal.string(k) for k in range(len(variable.levels))]
            takes_baseline = names in self._scorer.derivation.takes_baseline
            unseen = positions[variable.baseline] if takes_baseline else exp.Literal.string("new")
            parts += [exp.Literal.string(","), self._look_up(variable, positions, unseen)]
        return self._sql.named(self._sql.apply("||", *parts[1:]))

    def _look_up(self, variable: Categorical, results: Sequence[Sql], unseen: Sql | None) -> Sql:
        """The result for the row's level."""
        by_level = dict(zip(variable.levels, results, strict=True))
        unseen = by_level.pop(POOL, unseen) if variable.is_pooled else unseen
        missing = by_level.pop(None, unseen)
        level = self._level(variable.name)
        branches = [
            (spelling, result)
            for each, result in by_level.items()
            for spelling in self._spellings(each, variable.expression)
        ]
        is_float = pa.types.is_floating(self._translator.type_of(variable.expression))
        if unseen and is_float and not _is_text(variable):
            branches += [(self._sql.double(x), exp.Null()) for x in (math.inf, -math.inf)]
        found = case(branches, unseen, of=level)
        missing = missing if self._fills else None
        if missing is unseen:
            return found
        return case([(is_null(level), missing or exp.Null())], found)

    def _spellings(self, level: Level, of: Expression) -> list[Sql]:
        """The values that are this level."""
        translator, dtype = self._translator, self._translator.type_of(of)
        if isinstance(level, str):
            if pa.types.is_temporal(dtype):
                return [translator.times.constant(level, dtype)]
            return translator.spellings(level)
        assert level is not None
        # An engine without float32 holds 0.1 either as that or as 0.10000000149, so both match.
        values = [level, rounded(level, dtype)] if is_narrow_float(dtype) else [level]
        return [translator.constant(value, dtype) for value in dict.fromkeys(values)]

    def _new_level(self, name: str) -> Sql:
        """The row's value as `canonical` makes it."""
        sql, translator = self._sql, self._translator
        variable = self._terms.categorical_variables[name]
        expression = variable.expression
        if _is_text(variable) and not pa.types.is_temporal(translator.type_of(expression)):
            return sql.named(translator.text(expression))
        numbers = [level for level in variable.own_levels if isinstance(level, int | float)]
        return sql.named(translator.comparable(expression, numbers))


def _is_text(variable: Categorical) -> bool:
    return any(isinstance(level, str) for level in variable.own_levels)
