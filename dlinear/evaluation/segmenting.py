"""From `by` to the columns whose values are the segments."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

from dlinear.errors import DataError, OptionError
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.parsing import parse_expression
from dlinear.expressions.tree import Call, Column, Constant, Expression, columns_of, rewritten
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.terms.computed import with_column
from dlinear.terms.variables import Named

By: TypeAlias = str | Sequence[str] | None

_QUOTED_OR_MARK = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|[][(),]""")


def segments_of(by: By, schema: Schema) -> list[Named]:
    """Each part of `by`. In a text that is no column's name, commas separate the parts."""
    if by is None:
        return []
    if isinstance(by, str):
        by = [by] if _is_column(by, schema) else list(_parts(by))
    if not isinstance(by, Sequence) or not all(isinstance(each, str) for each in by):
        raise OptionError("`by` must be a column's name, an expression like month(t), or a list.")
    return [segment_of(text, schema, may_learn=True) for text in dict.fromkeys(by)]


def segment_of(text: str, schema: Schema, may_learn: bool = False) -> Named:
    """Read the text as a column's name if there is such a column, and else as an expression."""
    if _is_column(text, schema) or not {"(", "`"}.intersection(text):
        schema.require([text])
        return Named(text, Column(text))
    expression = parse_expression(text, "by", schema.require, may_learn)
    schema.check_comparisons(expression)
    return Named(text, expression)


def with_segments(source: Source, segments: Sequence[Named], used: Collection[str] = ()) -> Source:
    """The source with a column for each. used: the columns whose types must not change."""
    computed = [each for each in segments if each.expression != Column(each.name)]
    plain = {each.name for each in segments if each not in computed}
    if levels := plain.difference(used, columns_of(each.expression for each in computed)):
        source = source.as_written(levels=levels)
    for each in computed:
        source = with_column(source, each.name, each.expression)
    for name in (each.name for each in segments):
        if level_kind(source.schema.types[name]) is Kind.NESTED:
            raise DataError(f"Column {name!r} holds {Kind.NESTED}, which cannot be segments.")
    return source


def check_segments(source: Source, by: By) -> None:
    """Refuse what the types show to be wrong, without reading a row."""
    segments = segments_of(by, source.schema)
    with_segments(source, [Named(s.name, rewritten(s.expression, _typed)) for s in segments])


def _typed(call: Call) -> Expression:
    """In place of a call that has yet to learn from the rows, one that has the same types."""
    function = {"qcut": "cut", "scale": "-"}.get(call.function)
    return Call(function, (call.arguments[0], Constant(0.0))) if function else call


def _is_column(text: str, schema: Schema) -> bool:
    return text in schema.types or text in schema.conflicts


def _parts(text: str) -> Iterator[str]:
    start = depth = 0
    for mark in _QUOTED_OR_MARK.finditer(text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and not depth:
            yield text[start : mark.start()].strip()
            start = mark.end()
    yield text[start:].strip()
