"""The fields of a CSV file as text, and which of them are missing values.

R writes a missing value as NA and Namibia as "NA". So in a column of text, the usual spellings of a
null hold only without quotes. Only Arrow's parser sees the quotes, so it makes those nulls.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

USUAL_NULLS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N")


def with_usual_nulls(spellings: Sequence[str]) -> tuple[str, ...]:
    """The `nulls` of a command or a job. They are the whole list if they include the empty one."""
    return tuple(spellings) if "" in spellings else (*USUAL_NULLS, *spellings)


@dataclass(frozen=True)
class Fields:
    """Some fields of one column.

    text: the fields, with a null for each missing value.
    bare: the fields without surrounding spaces. Only those that Arrow's parser made null are null.
    """

    text: pa.Array
    bare: pa.Array

    @property
    def lengths(self) -> pa.Array:
        """The lengths of the fields. Only a blank one has length zero, and not one such as NA."""
        return pc.binary_length(self.bare).fill_null(1)

    def filter(self, mask: pa.Array) -> "Fields":
        return Fields(self.text.filter(mask), self.bare.filter(mask))


class Nulls:
    """The spellings of a missing value.

    unquoted: those that are text when they are quoted. They are given to Arrow's parser.
    """

    def __init__(self, spellings: Sequence[str]) -> None:
        self._spellings = pa.array(["", *spellings], pa.string())
        self._longest = pc.max(pc.binary_length(self._spellings)).as_py()
        self.unquoted = [each for each in spellings if each and each in USUAL_NULLS]

    def fields(self, text: pa.Array, keeps_quoted: bool = False) -> Fields:
        """keeps_quoted: whether it is a text column, in which a quoted "NA" stays text."""
        # Arrow takes no notice of a quote that follows a space or a tab, as in `1, "a"`.
        if (bare := trimmed(text)) is not text and pc.starts_with(bare, '"').true_count:
            text = pc.replace_substring_regex(text, r'^[ \t]+"([^"]*)"[ \t]*$', r"\1")
            bare = trimmed(text)
        if (pc.min(pc.binary_length(bare)).as_py() or 0) > self._longest:
            return Fields(text, bare)
        is_null = pc.is_in(bare, self._spellings)
        if keeps_quoted and is_null.true_count:
            is_null = pc.and_not(is_null, pc.is_in(text, pa.array(self.unquoted, pa.string())))
        return Fields(pc.if_else(is_null, None, text) if is_null.true_count else text, bare)


def trimmed(text: pa.Array) -> pa.Array:
    """The text without surrounding white space.

    Text that is all visible ASCII, as numbers are, is returned itself. Checking for that is far
    quicker than trimming.
    """
    is_visible = _bytes_of(text).view(np.int8).min(initial=127) > ord(" ")
    return text if is_visible else pc.utf8_trim_whitespace(text)


def may_be_misquoted(text: pa.Array) -> bool:
    r"""Arrow takes the lines after a stray quote for one field, and reads "5\" x" as 5\ x"."""
    codes = _bytes_of(text)
    if codes.min(initial=255) >= ord(" ") and ord("\\") not in codes:
        return False
    return bool(pc.match_substring_regex(text, r'[\r\n]|\\.*"$').true_count)


def _bytes_of(text: pa.Array) -> np.ndarray:
    """The array's buffer of characters. For a slice, that includes the values around it."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)
