"""The columns of a block in SQL: numbers, bases, products, and the effects of levels."""

import math
from collections.abc import Sequence
from functools import cache

import pyarrow as pa
from sqlglot import exp

from dlinear.errors import DataError
from dlinear.expressions.kinds import is_narrow_float
from dlinear.expressions.tree import Column, Expression, columns_of
from dlinear.model.scoring.scorer import Scorer
from dlinear.model.sql.building import Builder, Sql, call, case, cast, integer, is_null
from dlinear.model.sql.dialects import ELEMENT
from dlinear.model.sql.expressions import Translator, rounded
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.encoding import fills
from dlinear.terms.terms import Feature
from dlinear.terms.variables import POOL, Categorical
from dlinear.terms.vectors import Tags, Vector


class LinearPredictor:
    """XB in SQL. It is null for a row that `Scorer` would refuse, or leave without a prediction."""

    def __init__(self, scorer: Scorer, sql: Builder, translator: Translator) -> None:
        self._scorer, self._sql, self._translator = scorer, sql, translator
        self._terms, self._fills = scorer.derivation.terms, fills(scorer.encoding.missing)
        self._spans = self._terms.placement(scorer.encoding.spared).spans
        # Each is named in the query once, however many features and classes use it.
        self._number, self._parts = cache(self._new_number), cache(self._new_parts)
        self._level, self._cell = cache(self._new_level), cache(self._new_cell)
        self._tag_codes = cache(self._new_tag_codes)
        self._elements = {
            name: (vector, index)
            for vector in self._terms.vectors.values()
            for index, name in enumerate(vector.part_names())
        }

    def at(self, coefficients: Floats) -> Sql:
        """Without offsets. coefficients: (design columns,)."""
        sql, terms = self._sql, self._terms
        parts = [sql.double(coefficients[0])]
        for name in terms.numeric:
            parts.append(sql.apply("*", coefficients[self._spans[name].start], self._numeric(name)))
        parts += map(self._of_right_size, terms.vectors.values())
        for feature in terms.features:
            if isinstance(tags := terms.sparse.get(feature.name), Tags):
                parts.append(self._tag_effects(tags, coefficients[self._spans[tags.name]]))
                continue
            for name, (_, slope) in terms.factors_of(feature).items():
                effect = self.effect(feature, coefficients[self._spans[name]])
                parts.append(sql.apply("*", effect, self._numeric(slope)) if slope else effect)
        return sql.total(parts)

    def _numeric(self, name: str) -> Sql:
        if name in self._terms.named:
            return self._number(name)
        if name in self._elements:
            return self._element(*self._elements[name])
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

    def _element(self, vector: Vector, index: int) -> Sql:
        sql = self._sql
        element = exp.Bracket(
            this=sql.column(vector.name), expressions=[integer(index)], offset=0, safe=True
        )
        number = cast(element, "DOUBLE")
        if not self._fills:
            return number
        return call("COALESCE", sql.without_nan(number), sql.double(vector.means[index]))

    def _of_right_size(self, vector: Vector) -> Sql:
        """Zero, or null for a vector of another length."""
        sql, column = self._sql, self._sql.column(vector.name)
        is_right = sql.apply("==", exp.ArraySize(this=column), integer(vector.size))
        return sql.only_if(sql.apply("or", is_null(column), is_right), 0.0)

    def _tag_effects(self, tags: Tags, effects: Floats) -> Sql:
        """effects: one for each level, and perhaps one more for unseen tags."""
        sql, codes, n_levels = self._sql, self._tag_codes(tags.name), len(tags.levels)
        by_code = dict(enumerate(map(sql.double, effects)))
        by_code.setdefault(n_levels, exp.Null())
        missing = by_code[tags.levels.index(None) if None in tags.levels else n_levels]
        if tags.is_pooled and None not in tags.levels:
            missing = by_code[tags.levels.index(POOL)]
        each = (
            case([(exp.ArrayContains(this=codes, expression=integer(k)), effect)], sql.double(0))
            for k, effect in by_code.items()
        )
        is_missing = is_null(sql.column(*columns_of([tags.expression])))
        return case([(is_missing, missing if self._fills else exp.Null())], sql.total(list(each)))

    def _new_tag_codes(self, name: str) -> Sql:
        """The row's tags as their positions. An unseen one comes after all, and a null is -1."""
        sql, tags, element = self._sql, self._terms.sparse[name], Column(ELEMENT)
        if sql.dialect.mapped is None:
            raise DataError(f"The tags {name!r} cannot be written in {sql.dialect.name}'s SQL.")
        codes = {level: integer(k) for k, level in enumerate(tags.levels) if level is not None}
        unseen = codes.pop(POOL, None) if tags.is_pooled else None
        translator = self._translator
        level = translator.text(element) if _is_text(tags) else sql.column(ELEMENT)
        branches = [
            (spelling, code)
            for each, code in codes.items()
            for spelling in (
                translator.spellings(each)
                if isinstance(each, str)
                else [translator.constant(each, pa.int64())]
            )
        ]
        known = case(branches, unseen or integer(len(tags.levels)), of=level)
        value = case([(is_null(sql.column(ELEMENT)), integer(-1))], known)
        column = sql.column(*columns_of([tags.expression]))
        return sql.computed_once(sql.dialect.fill(sql.dialect.mapped, x=column, value=value))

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
