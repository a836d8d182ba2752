"""The variables of a model. Each says how a row becomes numeric columns, or becomes a level.

A new kind of variable is a subclass of `Numeric` or `Categorical`. The rest of the package knows
only those two shapes, and asks the variable for everything else.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from functools import cache, cached_property
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, final

import numpy as np
import pyarrow as pa

from dlinear.errors import OptionError
from dlinear.expressions.bins import bins_of
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.operands import Operand
from dlinear.expressions.tree import Call, Column, Expression
from dlinear.sources.levels import Level, level_name
from dlinear.stats.arrays import Floats
from dlinear.terms.questions import Question

if TYPE_CHECKING:  # workers do without pydantic and the solvers
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

    from dlinear.solvers.penalties import Penalty

POOL = "<other>"
_BINS = ("cut", "qcut")
# Every subclass of `Variable` that has a `kind` of its own.
KINDS: dict[str, type["Variable"]] = {}

S = TypeVar("S")


class SqlBuilder(Protocol[S]):
    """What a variable writes its SQL with. `model.sql.building.Builder` documents each method."""

    def double(self, value: float, /) -> S: ...
    def apply(self, operator: str, /, *operands: S | float) -> S: ...
    def call(self, function: str, /, *arguments: S) -> S: ...
    def named(self, value: S, /) -> S: ...
    def polynomial(self, x: S, coefficients: Sequence[float], /) -> S: ...
    def interval(self, x: S, breaks: Iterable[float], /) -> S: ...
    def chosen(self, index: S, values: Mapping[int, S], /) -> S: ...


@dataclass(frozen=True)
class Named:
    """An expression, under the name that it was written as."""

    name: str
    expression: Expression

    def values(self, rows: pa.RecordBatch) -> pa.Array:
        """One for each row. `rows` has the raw columns that the expression names."""
        return evaluate(self.expression, rows)


@dataclass(frozen=True)
class Variable(Named, ABC):
    """Defining a subclass with a `kind` makes that a function in formulas, and its tag in a model
    file. A process that loads the model must define it too.

    The function's first argument is the expression, and its others are the subclass's positional
    fields. What the variable learns goes in keyword-only fields. All of them are stored as JSON.
    """

    kind: ClassVar[str]
    # Whether REML chooses what its penalty is multiplied by. That must be a diagonal `Quadratic`.
    estimates_strength: ClassVar[bool] = False
    # Whether its expression gives a row one number or one level, and not a vector or a list.
    is_scalar: ClassVar[bool] = True
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @abstractmethod
    def part_names(self) -> list[str]:
        """The name of each of its columns or levels, as that appears in the names of terms."""

    @property
    def width(self) -> int:
        """How many numeric columns it makes, as a factor in a product of variables."""
        return 1

    @property
    def is_plain(self) -> bool:
        """Whether it is one term, whose column is its `values` as they stand."""
        return False

    @property
    def is_ordered(self) -> bool:
        """Whether it defines `rises`, so that its effect can be made monotone."""
        return False

    def rises(self) -> Floats:
        """(rows, parts): its effect never falls if these combinations of its coefficients are not
        negative. Each is about a change in the linear predictor."""
        raise NotImplementedError

    @property
    def meaning(self) -> Self:
        """Equal for two ways to write one variable."""
        return replace(self, name="")

    @property
    def question(self) -> Question | None:
        """What it must learn from the training rows, in a pass before the survey."""
        return None

    def learnt(self, answer: Any) -> "Variable":
        """The variable that takes its place, given the summary that its `question` asked for."""
        return self

    def penalty(self) -> "Penalty | None":
        """Its own penalty, on one coefficient for each of its `part_names`. It is asked once its
        levels are known. In an interaction, it applies at each value of the other variables."""
        return None

    def stored(self) -> dict[str, object]:
        """Its entry in a model file, which `variable_from` reads."""
        # By the fields' declared types: a level may be of a subclass of str.
        names = _members(type(self))
        members = _adapter(type(self)).dump_python(self, mode="json", include=set(names))
        return {name: members[name] for name in names} | {"kind": self.kind}

    @classmethod
    def signature(cls) -> list[str]:
        """The parameters of its function in formulas. Those after "*" may be left out."""
        own = [field for field in fields(cls)[2:] if not field.kw_only]
        names, n_required = [field.name for field in own], sum(f.default is MISSING for f in own)
        return ["x", *names[:n_required], "*", *names[n_required:]]

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type, handler: "GetCoreSchemaHandler"
    ) -> "CoreSchema":
        """A field that is declared as a `Variable` holds any kind, even one defined later."""
        from pydantic_core import core_schema

        if cls is not Variable:
            return handler(source)
        writer = core_schema.plain_serializer_function_ser_schema(methodcaller("stored"))
        return core_schema.no_info_plain_validator_function(variable_from, serialization=writer)


@dataclass(frozen=True)
class Numeric(Variable):
    """A variable that gives numeric columns. A subclass needs only a `kind` and `columns`.

    Its `values` are a column of the block too, in which missing values are found and filled.

    mean, low, high: of its `values` in training. The mean fills in for a missing value.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Cycle(Numeric):
    ...     kind = "cycle"
    ...     period: float = 24
    ...     def columns(self, x):
    ...         angle = 2 * np.pi * x / self.period
    ...         return [np.sin(angle), np.cos(angle)]
    >>> dl.LinearRegression(formula="load ~ cycle(hour) + cycle(month, period=12)")
    """

    _: KW_ONLY
    mean: float | None = None
    low: float | None = None
    high: float | None = None

    @cached_property
    def width(self) -> int:
        return len(self.columns(np.empty(0)))

    def part_names(self) -> list[str]:
        if self.is_plain:
            return [self.name]
        return [f"{self.name}[{k + 1}]" for k in range(self.width)]

    def design_columns(self, values: pa.Array, rows: pa.RecordBatch) -> list[Floats]:
        """Its columns for a batch, with nothing missing: under missing="fill" the mean stands in,
        and otherwise the row is not used. A kind that is no function of one number overrides this.
        """
        x = np.asarray(Operand(values, Column(self.name)).floats("The formula"))
        if not (is_known := np.isfinite(x)).all():
            x = np.where(is_known, x, self.mean or 0.0)
        return self.columns(x)

    def columns(self, x: Floats) -> list[Floats]:
        """Its columns at these values, which are finite."""
        raise self._lacks("columns", "it cannot be drawn as a curve")

    def slopes(self, x: Floats) -> list[Floats]:
        """The derivatives of `columns`."""
        raise self._lacks("slopes", "it has no marginal effect")

    def sql_columns(self, x: S, sql: SqlBuilder[S]) -> list[S]:
        """`columns` in SQL. Each must be null where x is."""
        raise self._lacks("sql_columns", "the model cannot be written as SQL")

    def _lacks(self, method: str, consequence: str) -> OptionError:
        return OptionError(
            f"{self.name!r} is a {self.kind} variable, which defines no `{method}`, so "
            f"{consequence}."
        )


@dataclass(frozen=True)
class Categorical(Variable):
    """A variable that gives a level, which is the value of its expression.

    label: what stands before a level in a term's name, if not the name.
    is_declared: whether the user asked for categories, so that ids and numbers are not refused.
    reference: the baseline that the user asked for, if any.
    is_pooled: whether a value that is not a level counts as the level `POOL`.
    levels: those met in training, in the order in which they are listed.
    baseline: the position of the level that the others are compared with.
    """

    kind = "categorical"

    _: KW_ONLY
    label: str | None = None
    is_declared: bool = False
    reference: Level = None
    is_pooled: bool = False
    levels: tuple[Level, ...] = ()
    baseline: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.baseline < max(len(self.levels), 1):
            raise ValueError(f"the baseline of {self.name!r} is not one of its levels")

    @final
    def values(self, rows: pa.RecordBatch) -> pa.Array:
        """SQL and marginal effects rely on a level being the value of the expression."""
        return super().values(rows)

    @property
    def own_levels(self) -> tuple[Level, ...]:
        """Those that the data holds."""
        return tuple(x for x in self.levels if x != POOL) if self.is_pooled else self.levels

    @property
    def meaning(self) -> Self:
        return replace(self, name="", label=None, is_declared=False)

    @property
    def is_ordered(self) -> bool:
        is_binned = isinstance(self.expression, Call) and self.expression.function in _BINS
        return is_binned and not self.question

    @property
    def has_every_bin(self) -> bool:
        """Whether it is a `cut`, all of whose bins had rows."""
        cut = self.expression
        if not (isinstance(cut, Call) and cut.function == "cut"):
            return False
        return set(bins_of(cut)[1].to_pylist()) <= set(self.levels)

    def rises(self) -> Floats:
        """From each bin to the next. That of the missing values is free."""
        is_bin = [level is not None for level in self.levels]
        return np.diff(np.eye(len(is_bin))[is_bin], axis=0)

    def part_names(self) -> list[str]:
        names = list(map(level_name, self.levels))
        if self.reference == level_name(None) and {None, self.reference} <= set(self.levels):
            # The quotes tell this text from the level of the missing values.
            names[self.levels.index(self.reference)] = repr(self.reference)
        return [f"{self.label or self.name}[{name}]" for name in names]

    def has_reference(self, penalised: bool) -> bool:
        """Whether its baseline goes without a term. A penalty identifies every level, so there the
        baseline keeps its term unless the user named it."""
        return not penalised or self.reference is not None


def variable_from(stored: object) -> Variable:
    """From its entry in a model file. Raises a ValueError if that is not valid."""
    if isinstance(stored, Variable):
        return stored
    members = dict(stored) if isinstance(stored, dict) else {}
    if (kind := str(members.pop("kind", None))) not in KINDS:
        raise ValueError(f"the kind of variable {kind!r} is not defined in this process")
    return _adapter(KINDS[kind]).validate_python(members)


@cache
def _members(kind: type[Variable]) -> list[str]:
    """In the order of the constructor's parameters."""
    in_order = sorted(fields(kind), key=lambda field: field.kw_only is True)
    return [field.name for field in in_order if field.init]


@cache
def _adapter(kind: type[Variable]) -> "TypeAdapter[Variable]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def keys_of(levels: Iterable[Level]) -> list[str]:
    """Levels as JSON, so that one column of text can hold levels of any types, joined by commas."""
    return list(map(json.dumps, levels))


def levels_in(keys: Iterable[Level]) -> list[list[Level]]:
    """The levels that were joined in each key."""
    return json.loads(f"[{','.join(f'[{key}]' for key in keys)}]")
