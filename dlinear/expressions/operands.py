"""An argument of a function: its values on a batch, and how a message names it."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of, to_float64
from dlinear.expressions.texts import as_bytes, from_bytes
from dlinear.expressions.times import parse_texts
from dlinear.expressions.tree import Column, Constant, Expression, columns_of
from dlinear.stats.arrays import Bools, Floats

# A date in another format, such as '3/1/2024', '2024/01/03', '3 Jan 2024' or '20240103'.
_OTHER_FORMAT = r"^\D*(\d\d?\D+\d|\d{4}[/. ]\d|\d{8})"
# Text whose spelling is not in the order of time: '3/1/2024', '1-Mar-24' or '10 days'.
_UNORDERED = r"^(\d\d?[-/. ](\d\d?[-/.]\d{4}|[A-Za-z]{3,9}[-/. ]\d\d)|\d\d?/\d\d?/\d\d|\d+ days?\b)"
_TIME_OF_DAY = r"^\d\d?:\d\d(:\d\d(\.\d+)?)?$"


class Operand(NamedTuple):
    """values: an Arrow array, never dictionary-encoded; or the Python value of a constant."""

    values: Any
    expression: Expression

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.values, pa.Array)

    @property
    def kind(self) -> Kind:
        if self.is_constant:
            return Kind.TEXT if isinstance(self.values, str) else Kind.NUMBER
        return kind_of(self.values.type)

    @property
    def is_missing(self) -> Bools:
        return pc.is_null(self.values, nan_is_null=True).to_numpy(zero_copy_only=False)

    def __str__(self) -> str:
        if isinstance(self.expression, Constant):
            value = self.expression.value
            return f"the {'text' if isinstance(value, str) else 'number'} {value!r:.60}"
        if isinstance(self.expression, Column):
            return f"column {self.expression.column!r}, which holds {self.kind}"
        names = ", ".join(map(repr, columns_of([self.expression])))
        return f"{self.kind} made from {names or 'constants':.200}"

    def floats(self, user: str) -> Floats | float:
        """The values, with NaN for missing ones. `user` names what needs them, for messages."""
        if self.kind not in (Kind.NUMBER, Kind.EMPTY):
            advice = "Convert it to numbers."
            if self.kind is Kind.TIME:
                advice = "Take a part of it, as with hour(...)."
            raise DataError(f"{user} needs numbers, but is given {self}. {advice}")
        if self.is_constant:
            return float(self.values)
        values = self.values if pa.types.is_integer(self.values.type) else to_float64(self.values)
        return values.to_numpy(zero_copy_only=False).astype(float, copy=False)

    def booleans(self, user: str) -> pa.Array | pa.Scalar:
        if isinstance(self.values, bool):
            return pa.scalar(self.values)
        if self.is_constant or self.values.type not in (pa.bool_(), pa.null()):
            raise DataError(
                f"{user} needs true or false, but is given {self}. Compare it, as in x > 0."
            )
        return self.values.cast(pa.bool_())

    def times(self, as_instants: bool = False, allows_words: bool = False) -> pa.Array:
        """Parse ISO 8601 text as timestamps, and refuse any other text.

        as_instants: whether to apply each text's offset from UTC. If not, the time is taken as
            written.
        allows_words: whether text such as 'unknown', which is no date at all, gives a null.
        """
        parsed = parse_texts(self.values)
        times = pc.struct_field(parsed, "instant" if as_instants else "clock")
        others = self.values.filter(times.is_null()).drop_null().cast(pa.large_string())
        if allows_words:
            others = others.filter(pc.match_substring_regex(others, _OTHER_FORMAT))
        if not len(others):
            return times
        text, name = others[0].as_py(), self._name
        if as_instants and pc.struct_field(parse_texts(others[:1]), "clock")[0].is_valid:
            raise DataError(
                f"Column {name!r} holds {text!r:.60}, which has no time zone, unlike what it is "
                "compared with. Leave that zone out."
            )
        raise DataError(
            f"The expression needs dates, but column {name!r} holds the text {text!r:.60}, which "
            "is not ISO 8601, as '2024-01-31' is. For a CSV file, set `date_format`, such as "
            "'%d/%m/%Y'. Otherwise convert the column."
        )

    def clock(self) -> pa.Array:
        """Parse text as timestamps from which to take parts such as the hour.

        An offset other than UTC's is refused. Text names no zone that a model could store, so one
        instant would have different hours according to how it was written.
        """
        clock, instants = self.times(), pc.struct_field(parse_texts(self.values), "instant")
        for text in self.values.filter(pc.not_equal(clock, instants.cast(clock.type))):
            raise DataError(
                f"Column {self._name!r} holds the text {text.as_py()!r:.60}, which has an offset "
                "but no zone. To take its parts, convert it to timestamps."
            )
        return clock

    def require_spelt_like(self, other: "Operand", needs_order: bool) -> None:
        """Refuse to compare dates or times as text where their spelling would mislead."""
        for side in (self, other) if needs_order else ():
            for text in side._matching(_UNORDERED)[:1]:
                raise DataError(
                    f"{text!r:.60} is not a date in ISO 8601, as '2024-01-31' is, and would be "
                    "ordered by its spelling. For dates in a CSV file, set `date_format`. "
                    f"Otherwise convert the column {self._name!r}."
                )
        for constant in other._matching(_TIME_OF_DAY) if other.is_constant else ():
            for text in self._matching(_TIME_OF_DAY):
                is_alike = text.count(":") == constant.count(":")
                if not is_alike or (needs_order and text.index(":") != constant.index(":")):
                    raise DataError(
                        f"Column {self._name!r} holds times of day as text, such as {text!r}, "
                        f"which is not spelt like {constant!r}. Give both as many digits, or "
                        "convert the column."
                    )

    @property
    def _name(self) -> str:
        return next(iter(columns_of([self.expression])), "")

    def _matching(self, pattern: str) -> list[str]:
        """The distinct texts among its values that match the pattern."""
        texts = pa.array([as_bytes(self.values)]) if self.is_constant else self.values.unique()
        found = texts.filter(pc.match_substring_regex(texts.cast(pa.large_binary()), pattern))
        return [from_bytes(each) for each in found.cast(pa.large_binary()).to_pylist()]
