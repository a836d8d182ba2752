"""A condition on Parquet: the rows that meet it, and the row groups that cannot."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem

from dlinear.errors import OptionError
from dlinear.expressions.bounds import Known, may_be
from dlinear.expressions.evaluation import condition
from dlinear.expressions.kinds import Kind
from dlinear.expressions.tree import Call, Column, Constant, Expression, columns_of, walk
from dlinear.sources.parquet.footers import Footer
from dlinear.sources.parquet.statistics import Statistics
from dlinear.sources.parquet.stream import key_columns
from dlinear.sources.schema import Schema
from dlinear.stats.arrays import Bools


def parse_where(text: object, schema: Schema | None = None) -> Expression:
    from dlinear.expressions.parsing import parse_expression  # workers need no parser

    if not isinstance(text, str):
        raise OptionError("`where` must be text, such as \"month <= 9 and carrier != 'AA'\".")
    test = parse_expression(text, "where", schema.require if schema else None)
    if not columns_of([test]):
        raise OptionError("`where` names no column. Write a name bare or in backticks, not quotes.")
    return test


@dataclass(frozen=True)
class Where:
    """The `RowFilter` of an expression."""

    test: Expression
    schema: pa.Schema
    as_text: frozenset[str]

    @classmethod
    def of(cls, test: Expression, schema: Schema, written: Collection[str]) -> Self:
        """written: columns that were parsed from text, with which text can still be compared."""
        schema.require(names := columns_of([test]))
        schema.check_comparisons(test)
        as_text = frozenset(
            name
            for name in _beside_text(test)
            if name in written and schema.kind(name) is Kind.NUMBER
        )
        tested = pa.schema((n, pa.string() if n in as_text else schema.types[n]) for n in names)
        where = cls(test, tested, as_text)
        where.mask([pa.nulls(0, field.type) for field in tested])  # refuses the wrong types at once
        return where

    def mask(self, arrays: Sequence[pa.Array]) -> pa.Array:
        return condition(self.test, pa.record_batch(list(arrays), self.schema.names), "`where`")

    def may_match(self, known: Known) -> Bools:
        return may_be(True, self.test, known)

    def row_groups(self, filesystem: AbstractFileSystem, footer: Footer) -> Sequence[int]:
        n_groups, statistics = len(footer.group_rows), Statistics(filesystem, footer)

        @cache
        def bounds(name: str) -> tuple[pa.Array, pa.Array]:
            unknown = pa.nulls(n_groups, (field := self.schema.field(name)).type)
            return (unknown, unknown) if name in self.as_text else statistics.bounds(field)

        known = Known(n_groups, key_columns(footer, self.schema), bounds)
        return np.flatnonzero(self.may_match(known)).tolist()


def _beside_text(test: Expression) -> Iterator[str]:
    for node in walk(test):
        sides = node.arguments if isinstance(node, Call) else ()
        if any(isinstance(side, Constant) and isinstance(side.value, str) for side in sides):
            yield from (side.column for side in sides if isinstance(side, Column))
