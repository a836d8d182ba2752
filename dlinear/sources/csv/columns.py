"""The type of a CSV column, which is the first that holds every one of its values."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.sources.spellings import Loss, Spelling

# Dates and times are ISO 8601 alone: 01/02/2024 is ambiguous, and stays text.
_TYPES = (
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns"),
    pa.string(),
)
_NUMBERS = _TYPES[:2]
_WIDER = {pa.int64(): [pa.float64()], pa.date32(): [pa.timestamp("us")]}
# Arrow would read the codes 007 and 0x1F as numbers.
_CODE = r"^0[0-9xX]"
_ANY_NUMBER = r"^[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?$"
_COMMA_NUMBER = r"^[-+]?[\d.]*,\d+([eE][-+]?\d+)?$"
# Bounds the distinct values that are remembered for a column. Past it, they are no set of labels.
_FEW_VALUES = 1000


@dataclass
class Column:
    """What is known of one column from the batches so far.

    candidates: the types that hold all of its values.
    distinct: its values as written, while they are few.
    """

    name: str
    decimal: str
    candidates: tuple[pa.DataType, ...] = _TYPES
    spelling: Spelling = field(default_factory=Spelling)
    distinct: pa.Array | None = field(default_factory=lambda: pa.array([], pa.string()))
    has_values: bool = False
    is_whole: bool = True

    @property
    def dtype(self) -> pa.DataType:
        is_too_long = self.is_whole and self.candidates[0] == pa.float64()  # for int64
        return pa.string() if is_too_long or not self.has_values else self.candidates[0]

    def add(self, text: pa.Array) -> None:
        if self.candidates[0] == pa.string() or text.null_count == len(text):
            return
        self.has_values = True
        text = trimmed(text.drop_null())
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
        return _cast(self._plain(trimmed(text)), self.dtype)

    def text_to_keep(self, always: bool) -> tuple[Loss | None, bool]:
        """What its values lose, or None if its text will not be known; and whether to store that.

        always: store the text of any column of few values, where casting them does not give it.
        """
        loss = self.spelling.loss
        if self.dtype == pa.string():
            return None, False
        if Loss.IN_OUTPUT in loss:
            return loss, True
        if self.distinct is None:
            return (loss if self.dtype == pa.int64() else None), False
        if self.values(self.distinct).cast(pa.string()).equals(self.distinct):
            return loss, False
        return (loss, True) if always else (None, False)

    def _plain(self, text: pa.Array) -> pa.Array:
        """With the marks exchanged, so that beside decimal commas 1.234 is no number."""
        if self.decimal == ".":
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")


def trimmed(text: pa.Array) -> pa.Array:
    """The array itself if it is all visible ASCII, as numbers are. That is far quicker to see."""
    is_visible = bytes_of(text).view(np.int8).min(initial=127) > ord(" ")
    return text if is_visible else pc.utf8_trim_whitespace(text)


def bytes_of(text: pa.Array) -> np.ndarray:
    """Those of all its values, and perhaps more."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def check_decimal_mark(columns: list[Column], texts: list[pa.Array], separator: str) -> None:
    # Between commas, and beside decimal points, a quoted "1,2" is more likely a list.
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
