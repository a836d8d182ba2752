"""Inferring the type of a CSV column: the narrowest that holds every one of its values."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.sources.csv.fields import Fields, trimmed
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.csv.times import DateFormat, FormattedTimes, IsoTimes
from dlinear.sources.spellings import LOSS_KEY, NULLS_KEY, OFFSETS_KEY, Loss, Spelling

_NUMBERS = (pa.int64(), pa.float64())
# For a column of each type so far, the types to try on its next values. If none fits, it is text.
_CANDIDATES = {
    pa.null(): (*_NUMBERS, pa.bool_()),
    pa.int64(): _NUMBERS,
    pa.float64(): (pa.float64(),),
    pa.bool_(): (pa.bool_(),),
}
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


class CsvColumn:
    """What is known of one column from the batches so far.

    formatted, iso: the column as times, by `date_format` and in ISO 8601, while it may be those.
    narrowest: the narrowest other type that holds all of its values. It is null while it has none.
    distinct: its values as written, while they are few.
    nulls: the spellings of the missing values in it.
    """

    def __init__(self, name: str, source: CsvSource) -> None:
        self.name, self.decimal = name, source.decimal
        zone, form = source.time_zone, source.date_format
        self.formatted = None if form is None else FormattedTimes(zone, form=DateFormat(form))
        self.iso: IsoTimes | None = IsoTimes(zone)
        self.narrowest = pa.null()
        self.spelling = Spelling()
        self.distinct: pa.Array | None = pa.array([], pa.string())
        self.nulls: set[str] = set()
        self.is_whole = True

    @property
    def times(self) -> IsoTimes | None:
        return next((each for each in (self.formatted, self.iso) if each and each.dtype), None)

    @property
    def dtype(self) -> pa.DataType:
        if times := self.times:
            return times.dtype
        is_too_long = self.is_whole and self.narrowest == pa.float64()  # for int64
        return pa.string() if is_too_long or self.narrowest == pa.null() else self.narrowest

    @property
    def is_text(self) -> bool:
        return self.dtype == pa.string()

    def add(self, fields: Fields) -> None:
        text = fields.text
        if text.null_count:
            self.nulls.update(fields.bare.filter(text.is_null()).unique().drop_null().to_pylist())
        stays_text = self.narrowest == pa.string() and not (self.formatted or self.iso)
        if stays_text or text.null_count == len(text):
            return
        text = trimmed(text.drop_null())
        if self.formatted and not self.formatted.add(text):
            self.formatted = None
        if self.iso and not self.iso.add(text):
            self.iso = None
        plain, candidates = self._plain(text), _CANDIDATES.get(self.narrowest, ())
        self.narrowest = next((each for each in candidates if _holds(each, plain)), pa.string())
        if self.narrowest in _NUMBERS:
            self.spelling = self.spelling.merge(Spelling.of(plain, self.narrowest))
        if self.is_whole and self.narrowest == pa.float64():
            self.is_whole = _all_match(text, r"^[-+]?\d+$")
        if self.distinct is not None:
            distinct = pc.unique(pa.concat_arrays([self.distinct, text]))
            self.distinct = distinct if len(distinct) <= _FEW_VALUES else None

    def values(self, text: pa.Array) -> pa.Array:
        if self.is_text:
            return text
        if times := self.times:
            return times.values(trimmed(text))
        return _cast(self._plain(trimmed(text)), self.dtype)

    def stores_text(self, always: bool) -> bool:
        """Whether a further column is to hold its text.

        always: store the text of any column of few values, unless casting the values gives it.
        """
        is_wanted = always and self.distinct is not None and not self._casts_to_its_text()
        return not self.is_text and (is_wanted or Loss.IN_OUTPUT in self.spelling.loss)

    def to_field(self, keeps_text: bool) -> pa.Field:
        """Its field in the Parquet copy, with the notes that `spellings` describes."""
        notes = {}
        if not self.is_text and (self.stores_text(keeps_text) or self._casts_to_its_text()):
            notes[LOSS_KEY] = str(self.spelling.loss.value)
        if self.is_text and (nulls := self.nulls - {""}):
            notes[NULLS_KEY] = json.dumps(sorted(nulls))
        if self.times and self.times.lost_offsets:
            notes[OFFSETS_KEY] = json.dumps(self.times.lost_offsets)
        return pa.field(self.name, self.dtype, metadata=notes or None)

    def _casts_to_its_text(self) -> bool:
        if self.distinct is None:
            return self.dtype == pa.int64()
        # A timestamp is cast to a spelling of Arrow's own.
        is_plain = not pa.types.is_timestamp(self.dtype)
        return is_plain and self.values(self.distinct).cast(pa.string()).equals(self.distinct)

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
    if not has_times and all(column.narrowest != pa.null() for column in columns):
        raise DataError(
            f"no column holds dates of the form {form!r}. Correct `date_format`, or leave it out. "
            "A year of four digits is %Y, and one of two is %y."
        )


def check_decimal_mark(columns: list[CsvColumn], block: list[Fields], separator: str) -> None:
    """Refuse a column of numbers with decimal commas, which would otherwise be read as text."""
    # In a comma-separated file that has decimal points elsewhere, "1,2" is more likely a list.
    if separator == "," and any(column.dtype == pa.float64() for column in columns):
        return
    for column, fields in zip(columns, block, strict=True):
        if column.decimal == "." and column.is_text:
            text = trimmed(fields.text)
            commas = text.filter(pc.match_substring_regex(text, _COMMA_NUMBER))
            if len(commas) and _all_match(text, _ANY_NUMBER):
                raise DataError(
                    f"column {column.name!r} holds numbers such as {commas[0].as_py()!r}. If that "
                    'is a decimal comma, pass decimal=",". If it groups thousands, save the file '
                    "without it."
                )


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
