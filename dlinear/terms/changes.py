"""For marginal effects: the derivative of a block, and the terms with one input at a level."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np
import pyarrow as pa

from dlinear.expressions.evaluation import derivative, inputs_of, numbers
from dlinear.expressions.tree import (
    DATE_FUNCTIONS,
    DATE_PARTS,
    Call,
    Column,
    Constant,
    Expression,
    columns_of,
    walk,
)
from dlinear.sources.levels import Level, level_name
from dlinear.sources.schema import Schema
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.terms.terms import Product, Terms
from dlinear.terms.variables import POOL, Variable

_USER = "A marginal effect"


@dataclass(frozen=True)
class Input:
    """What a marginal effect is taken of. That is a raw column, or else a step function of one,
    such as a part of a date, a bin or a comparison.

    levels: none for a number. Otherwise the baseline comes first.
    """

    name: str
    expression: Expression
    levels: tuple[Level, ...] = ()

    @property
    def effect_names(self) -> list[str]:
        if not self.levels:
            return [self.name]
        return [f"{self.name}[{level_name(level)}]" for level in self.levels[1:]]


def inputs(terms: Terms, schema: Schema) -> list[Input]:
    found: dict[Expression, Input] = {}
    for variable in (each for each in terms.variables if each.is_scalar):
        if category := terms.categorical_variables.get(variable.name):
            levels = list(category.levels)
            levels.insert(0, levels.pop(category.baseline))
            name, expression = category.label or category.name, category.expression
            found[expression] = Input(name, expression, tuple(levels))
            continue
        for each in inputs_of(variable.expression):
            found.setdefault(each, _numeric_input(each, variable, schema))
    # A comparison of a category, such as g == "a", changes with g and is no input of its own.
    categories = set(terms.coded_columns)
    return [
        each
        for each in found.values()
        if each.levels != (False, True)
        or isinstance(each.expression, Column)
        or not categories.issuperset(columns_of([each.expression]))
    ]


def _numeric_input(expression: Expression, variable: Variable, schema: Schema) -> Input:
    if isinstance(expression, Column):
        is_boolean = pa.types.is_boolean(schema.types[expression.column])
        return Input(expression.column, expression, (False, True) if is_boolean else ())
    assert isinstance(expression, Call)
    if expression.function in DATE_PARTS and isinstance(expression.arguments[0], Column):
        return Input(f"{expression.function}({columns_of([expression])[0]})", expression)
    levels = () if expression.function in (*DATE_FUNCTIONS, "floor") else (False, True)
    if expression == variable.expression:
        return Input(variable.name, expression, levels)
    columns = ", ".join(columns_of([expression]))
    return Input(f"{columns} in {variable.name}", expression, levels)


def at_level(terms: Terms, changed: Input, level: Level) -> Terms:
    """Terms that give every row this level."""
    constant = Constant(level)  # type: ignore[arg-type]

    def replaced(expression: Expression) -> Expression:
        if expression == changed.expression:
            return constant
        # Nothing can be computed from a pooled or a missing level, or from a date's text.
        if (
            not isinstance(expression, Call)
            or expression.function in DATE_FUNCTIONS
            or level in (None, POOL)
        ):
            return expression
        return replace(expression, arguments=tuple(map(replaced, expression.arguments)))

    variables = tuple(replace(v, expression=replaced(v.expression)) for v in terms.variables)
    offset = terms.offset and replace(terms.offset, expression=replaced(terms.offset.expression))
    return replace(terms, variables=variables, offset=offset)


def own_factors(terms: Terms, changed: Input) -> list[int]:
    """The positions of the factors whose codes are this input's levels.

    There are none if a new level changes anything else: a cell, a number or the offset.
    """
    variable, *others = (v for v in terms.inputs if changed.expression in walk(v.expression))
    categories = (terms.categories(feature) for feature, _ in terms.factors.values())
    entered = {index: own for index, own in enumerate(categories) if variable in own}
    return [] if others or any(len(own) > 1 for own in entered.values()) else list(entered)


def slope_of(
    terms: Terms, block: Block, rows: pa.RecordBatch, along: Expression
) -> tuple[Block, Bools]:
    """The derivative of an unshifted block, but for its intercept; and the rows that have one.

    rows: the raw columns of the block's rows.
    """
    is_defined, zeros = ~np.isnan(numbers(along, rows, _USER)), np.zeros(len(block))

    def rate(expression: Expression) -> Floats | None:
        if (values := derivative(expression, along, rows)) is None:
            return None
        is_defined[np.isnan(values + numbers(expression, rows, _USER))] = False
        return np.nan_to_num(values)

    own = dict(zip(terms.numeric, block.numbers.arrays, strict=True))
    variables = terms.numeric_variables
    rates = {
        name: each for name, v in variables.items() if (each := rate(v.expression)) is not None
    }

    @cache
    def parts(name: str, is_slope: bool) -> list[Floats]:
        variable, x = variables[name], own[name].astype(float, copy=False)
        if is_slope:
            return [slope * rates[name] for slope in variable.slopes(x)]
        return variable.design_columns(pa.array(x), rows)

    def product_rule(product: Product) -> Iterator[Floats]:
        for moved in (name for name, _ in product if name in rates):
            yield reduce(np.multiply, (parts(name, name == moved)[k] for name, k in product))

    columns = {name: rates.get(name, zeros) for name in variables}
    columns |= {name: sum(product_rule(each), zeros) for name, each in terms.made_columns.items()}
    offset = rate(terms.offset.expression) if terms.offset else None
    if terms.exposure and (logged := rate(Call("log", (Column(terms.exposure),)))) is not None:
        offset = logged if offset is None else offset + logged
    dense = DenseColumns.of([columns.get(name, zeros) for name in terms.numeric], len(block))
    factors = (
        replace(factor, slope=columns[slope] if slope else zeros)
        for factor, (_, slope) in zip(block.factors, terms.factors.values(), strict=False)
    )
    sparse = (replace(part, values=0 * part.values) for part in block.sparse)
    return replace(block, parts=(dense, *factors, *sparse), offset=offset), is_defined
