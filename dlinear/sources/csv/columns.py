"""Inferring the type of a CSV column: the narrowest that holds every one of its values."""

import json
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.sources.csv.fields import trimmed
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.csv.times import DateFormat, FormattedTimes, IsoTimes
from dlinear.sources.spellings import LOSS_KEY, NULLS_KEY, OFFSETS_KEY, Loss, Spelling

_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.string())
_NUMBERS = _TYPES[:2]
_WIDER = {pa.int64(): [pa.float64()]}
# Arrow would read the codes 007 and 0x1F as numbers.
_CODE = r"^0[0-9xX]"
_ANY_NUMBER = r"^[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?$"
_COMMA_NUMBER = r"^[-+]?[\d.]*,\d+([eE][-+]?\d+)?$"
# A column's distinct values are remembered up to this many. With more, it is unlikely to hold
# labels.
_FEW_VALUES = 1000
# A column is taken to be meant as dates if this share of it fits `date_format`. A format with day
# and month exchanged still fits 12 days in 31.
_SHARE_OF_DATES = 0.25


@dataclass
class CsvColumn:
    """What is known of one column from the batches so far.

    formatted, iso: the column as times, by `date_format` and in ISO 8601, while it may be those.
    candidates: the other types that hold all of its values.
    distinct: its values as written, while they are few.
    nulls: the spellings that are missing values in it, if it is text.
    """

    name: str
    decimal: str
    formatted: FormattedTimes | None
    iso: IsoTimes | None
    candidates: tuple[pa.DataType, ...] = _TYPES
    spelling: Spelling = field(default_factory=Spelling)
    distinct: pa.Array | None = field(default_factory=lambda: pa.array([], pa.string()))
    nulls: set[str] = field(default_factory=set)
    has_values: bool = False
    is_whole: bool = True

    @classmethod
    def of(cls, name: str, source: CsvSource) -> Self:
        zone, form = source.time_zone, source.date_format
        formatted = None if form is None else FormattedTimes(zone, form=DateFormat(form))
        return cls(name, source.decimal, formatted, IsoTimes(zone))

    @property
    def times(self) -> IsoTimes | None:
        return next((each for each in (self.formatted, self.iso) if each and each.dtype), None)

    @property
    def dtype(self) -> pa.DataType:
        if times := self.times:
            return times.dtype
        is_too_long = self.is_whole and self.candidates[0] == pa.float64()  # for int64
        return pa.string() if is_too_long or not self.has_values else self.candidates[0]

    def to_field(self, loss: Loss | None) -> pa.Field:
        """Its field in the Parquet copy, with the notes that `spellings` describes."""
        notes = {} if loss is None else {LOSS_KEY: str(loss.value)}
        offsets = self.times.lost_offsets if self.times else []
        lists = {NULLS_KEY: sorted(self.nulls), OFFSETS_KEY: offsets}
        notes |= {key: json.dumps(each) for key, each in lists.items() if each}
        return pa.field(self.name, self.dtype, metadata=notes or None)

    def add(self, text: pa.Array) -> None:
        is_text = self.candidates[0] == pa.string() and not (self.formatted or self.iso)
        if is_text or text.null_count == len(text):
            return
        self.has_values = True
        text = trimmed(text.drop_null())
        if self.formatted and not self.formatted.add(text):
            self.formatted = None
        if self.iso and not self.iso.add(text):
            self.iso = None
        plain = self._plain(text)
        self.candidates = _holding(self.candidates, plain)
        if self.candidates[0] in _NUMBERS:
            self.spelling = self.spelling.merge(Spelling.of(plain, self.candidates[0]))
        if self.is_whole and self.candidates[0] == pa.float64():
            self.is_whole = _all_match(text, r"^[-+]?\d+$")
        if self.distinct is not None:
            distinct = pc.unique(pa.concat_arrays([self.distinct, text]))
            self.distinct = distinct if len(distinct) <= _FEW_VALUES else None

    def values(self, text: pa.Array) -> pa.Array:
        if self.dtype == pa.string():
            return text
        if times := self.times:
            return times.values(trimmed(text))
        return _cast(self._plain(trimmed(text)), self.dtype)

    def text_to_keep(self, always: bool) -> tuple[Loss | None, bool]:
        """What parsing loses of its text, and whether to store that text in a further column.

        The loss is None if the text will not be recoverable.
        always: store the text of any column of few values, unless casting the values gives it.
        """
        loss = self.spelling.loss
        if self.dtype == pa.string():
            return None, False
        if Loss.IN_OUTPUT in loss:
            return loss, True
        if self.distinct is None:
            return (loss if self.dtype == pa.int64() else None), False
        # A timestamp is cast to a spelling of Arrow's own.
        is_plain = not pa.types.is_timestamp(self.dtype)
        if is_plain and self.values(self.distinct).cast(pa.string()).equals(self.distinct):
            return loss, False
        return (loss, True) if always else (None, False)

    def _plain(self, text: pa.Array) -> pa.Array:
        """The text with a decimal point for a decimal comma. Its own points become invalid, so that
        1.234 is not read as a number in a file with decimal commas.
        """
        if self.decimal == ".":
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")


def check_date_format(columns: list[CsvColumn], form: str) -> None:
    """Refuse a format that some dates do not fit, or that reads nothing."""
    has_times = any(column.times for column in columns)
    for column in columns:
        # If another column holds the dates, numbers that fit a format such as %Y%m%d are ids.
        is_other = column.times or (has_times and column.dtype in _NUMBERS)
        times = None if is_other else column.formatted
        if times and times.n_dates >= _SHARE_OF_DATES * times.n_values:
            raise DataError(
                f"column {column.name!r} holds {times.misfit!r:.60}, which is no date of the form "
                f"{form!r}. Correct the value or `date_format`, or add the value to `nulls`."
            )
    # Rows to score are often read with the same options, but with empty or ISO 8601 dates.
    if not has_times and all(column.has_values for column in columns):
        raise DataError(
            f"no column holds dates of the form {form!r}. Correct `date_format`, or leave it out. "
            "A year of four digits is %Y, and one of two is %y."
        )


def check_decimal_mark(columns: list[CsvColumn], texts: list[pa.Array], separator: str) -> None:
    """Refuse a column of numbers with decimal commas, which would otherwise be read as text."""
    # In a comma-separated file that has decimal points elsewhere, "1,2" is more likely a list.
    if separator == "," and any(column.dtype == pa.float64() for column in columns):
        return
    for column, text in zip(columns, texts, strict=True):
        if column.decimal == "." and column.dtype == pa.string():
            text = trimmed(text)
            commas = text.filter(pc.match_substring_regex(text, _COMMA_NUMBER))
            if len(commas) and _all_match(text, _ANY_NUMBER):
                raise DataError(
                    f"column {column.name!r} holds numbers such as {commas[0].as_py()!r}. If that "
                    'is a decimal comma, pass decimal=",". If it groups thousands, save the file '
                    "without it."
                )


def _holding(candidates: tuple[pa.DataType, ...], text: pa.Array) -> tuple[pa.DataType, ...]:
    """The candidates that hold these values: the first that does, and those that are wider."""
    dtype = next(each for each in candidates if each == pa.string() or _holds(each, text))
    return (dtype, *_WIDER.get(dtype, ()), pa.string())


def _holds(dtype: pa.DataType, text: pa.Array) -> bool:
    try:
        _cast(text[:1], dtype)  # a failing cast is slow, and most fail at once
        _cast(text, dtype)
    except pa.ArrowInvalid:
        return False
    if dtype in _NUMBERS:
        digits = pc.ascii_ltrim(text, "-")
        zeros = digits.filter(pc.and_not(pc.starts_with(digits, "0"), pc.starts_with(digits, "0.")))
        return not pc.match_substring_regex(zeros, _CODE).true_count
    return dtype != pa.bool_() or _all_match(text, "(?i)^(true|false)$")


def _cast(text: pa.Array, dtype: pa.DataType) -> pa.Array:
    return (pc.ascii_ltrim(text, "+") if dtype == pa.int64() else text).cast(dtype)


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())
