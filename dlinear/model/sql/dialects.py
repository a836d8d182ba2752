"""What SQL engines do differently, beyond the spelling that sqlglot knows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import sqlglot
from sqlglot import exp

from dlinear.errors import DataError
from dlinear.expressions.texts import BLANKS

_BLANKS = [ord(blank) for blank in BLANKS if blank != "\0"]  # PostgreSQL has no NUL
ELEMENT = "dlinear_element"
_parsed = cache(sqlglot.parse_one)


def _escaped(codes: list[int], escape: str) -> str:
    return "".join(f"{escape}{code:04x}" for code in codes)


@dataclass(frozen=True)
class Dialect:
    """Templates are in the engine's own SQL, with :x for their argument.

    weekday: Monday is 0.
    wall_clock: an instant as the time in :zone, whatever the session's own zone.
    elapsed: the microseconds from :x to :y, which are timestamps without a zone.
    naive: the type of a timestamp without a zone.
    nanoseconds: that type with nanoseconds, if the engine has one.
    duration: the interval of the text :x, which is such as '1.5 seconds'. None if it has none.
    decoded: the text of bytes in UTF-8.
    matched: the part of :x that matches :pattern, or null.
    stripped, blanks: a level without the blanks at its ends, and the literal for :blanks.
    nfc: None if the engine cannot normalise Unicode.
    by_code_point: text that sorts as Python's does.
    mapped: the array of :value, for each `ELEMENT` of the array :x. None if that is not supported.
    casts_literals: whether the engine would take 1.5e0 for a decimal.
    merges_subqueries: whether it writes a subquery's expressions out again wherever they are used.
    ignores_case: whether "x" and "X" are one name, even in quotes.
    not_in_names: what no quoting lets a name hold.
    has_brackets: whether a name can be like probability[a].
    has_log10: if not, it has LOG(10, x).
    """

    name: str
    weekday: str
    wall_clock: str
    elapsed: str
    naive: str
    blanks: str
    nanoseconds: str | None = None
    duration: str | None = None
    decoded: str = "CAST(:x AS STRING)"
    matched: str = "REGEXP_SUBSTR(:x, :pattern)"
    stripped: str = "TRIM(:x, :blanks)"
    nfc: str | None = None
    by_code_point: str = ":x"
    mapped: str | None = None
    casts_literals: bool = False
    merges_subqueries: bool = False
    ignores_case: bool = True
    not_in_names: tuple[str, ...] = ("\0",)
    has_brackets: bool = True
    has_log10: bool = True

    def fill(self, template: str, **arguments: exp.Expr) -> exp.Expr:
        return exp.replace_placeholders(_parsed(template, dialect=self.name), **arguments)

    def identifier(self, name: str) -> exp.Identifier:
        if not name or any(part in name for part in self.not_in_names):
            raise DataError(f"{self.name} cannot have the name {name!r}. Rename it.")
        return exp.Identifier(this=name, quoted=True)

    def made_name(self, name: str) -> str:
        """That of a column that the query makes: probability[a], or else probability_a."""
        is_allowed = self.has_brackets and not any(part in name for part in self.not_in_names)
        return name if is_allowed else re.sub(r"\W", "_", name.removesuffix("]"))

    def check_distinct(self, names: Iterable[str]) -> None:
        """An engine that ignores case would read one of the columns for both."""
        met: dict[str, str] = {}
        for name in names:
            if (key := name.lower() if self.ignores_case else name) in met:
                raise DataError(
                    f"{self.name} takes {met[key]!r} and {name!r} for one name. Rename one."
                )
            met[key] = name

    def text(self, value: str) -> exp.Expr:
        if "\0" in value:
            raise DataError(f"SQL cannot hold the text {value!r}, which has a NUL. Correct it.")
        # Spark would put a setting or an environment variable in place of ${name}, even in quotes.
        if self.name == "spark" and "${" in value:
            parts = value.replace("${", "$\0{").split("\0")
            return exp.Anonymous(this="CONCAT", expressions=list(map(exp.Literal.string, parts)))
        return exp.Literal.string(value)


_WITH_ESCAPES = "'" + _escaped([0, *_BLANKS], r"\u") + "'"
_BLANK_CLASS = r"[\pZ\t-\r\x1c-\x1f\x85\x00]"
_ISO_WEEKDAY = "(EXTRACT(ISODOW FROM :x) - 1)"
_AT_TIME_ZONE = "(:x AT TIME ZONE :zone)"
_UNNESTED = f"ARRAY(SELECT :value FROM UNNEST(:x) AS {ELEMENT})"

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect(
            "duckdb",
            elapsed="DATE_DIFF('microsecond', :x, :y)",
            weekday=_ISO_WEEKDAY,
            wall_clock=_AT_TIME_ZONE,
            naive="TIMESTAMP",
            nanoseconds="TIMESTAMP_NS",
            duration="CAST(:x AS INTERVAL)",
            decoded="DECODE(:x)",
            matched="NULLIF(REGEXP_EXTRACT(:x, :pattern), '')",
            blanks=f"'^{_BLANK_CLASS}+|{_BLANK_CLASS}+$'",
            stripped="REGEXP_REPLACE(:x, :blanks, '', 'g')",  # far quicker than its TRIM
            nfc="NFC_NORMALIZE(:x)",
            mapped=f"ARRAY(SELECT :value FROM UNNEST(:x) AS elements({ELEMENT}))",
        ),
        Dialect(
            "postgres",
            elapsed="(EXTRACT(EPOCH FROM (:y - :x)) * 1000000)",
            weekday=_ISO_WEEKDAY,
            wall_clock=_AT_TIME_ZONE,
            naive="TIMESTAMP",
            duration="CAST(:x AS INTERVAL)",
            decoded="CONVERT_FROM(:x, 'UTF8')",
            matched="SUBSTRING(:x FROM :pattern)",
            blanks="U&'" + _escaped(_BLANKS, "\\") + "'",
            stripped="BTRIM(:x, :blanks)",
            nfc="NORMALIZE(:x)",
            by_code_point='(:x COLLATE "C")',
            mapped=_UNNESTED,
            casts_literals=True,
            merges_subqueries=True,
            ignores_case=False,
        ),
        Dialect(
            "spark",
            elapsed="TIMESTAMPDIFF(MICROSECOND, :x, :y)",
            weekday="WEEKDAY(:x)",
            wall_clock="CONVERT_TIMEZONE('UTC', :zone, "
            "CAST('1970-01-01' AS TIMESTAMP_NTZ) + UNIX_MICROS(:x) * INTERVAL '0.000001' SECOND)",
            naive="TIMESTAMP_NTZ",
            blanks=_WITH_ESCAPES,
            matched="NULLIF(REGEXP_EXTRACT(:x, :pattern, 0), '')",
            stripped="TRIM(:blanks FROM :x)",
            mapped=f"TRANSFORM(:x, {ELEMENT} -> :value)",
            not_in_names=("\0", "${"),
        ),
        Dialect(
            "bigquery",
            elapsed="DATETIME_DIFF(:y, :x, MICROSECOND)",
            weekday="MOD(EXTRACT(DAYOFWEEK FROM :x) + 5, 7)",
            wall_clock="DATETIME(:x, :zone)",
            naive="DATETIME",
            blanks=_WITH_ESCAPES,
            nfc="NORMALIZE(:x)",
            not_in_names=("\0", ".", "`", "\\", "\n", "\r"),
            mapped=_UNNESTED,
            has_brackets=False,
        ),
        Dialect(
            "snowflake",
            elapsed="DATEDIFF(MICROSECOND, :x, :y)",
            has_log10=False,
            weekday="(DAYOFWEEKISO(:x) - 1)",
            wall_clock="CAST(CONVERT_TIMEZONE(:zone, :x) AS TIMESTAMP_NTZ)",
            naive="TIMESTAMP_NTZ",
            nanoseconds="TIMESTAMP_NTZ",
            decoded="TO_VARCHAR(:x, 'UTF-8')",
            blanks=_WITH_ESCAPES,
            casts_literals=True,
            ignores_case=False,
        ),
    )
}
