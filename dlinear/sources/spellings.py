"""Columns that a file holds as text and that are read as numbers: CSV fields and hive keys.

As numbers, 3.1 and 3.10 are one value and 01 is 1. Such a column therefore keeps its text within
reach, for the uses in which a number would lose something.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

# In the Parquet copy of a CSV file, a column whose text is known has its `Loss` under this key of
# its metadata. Where a cast does not give that text, it is stored under this prefix.
LOSS_KEY = b"dlinear.loss"
TEXT_PREFIX = "__text__"
# A column of text has under this key a JSON list of the spellings, such as NA, that were read as
# missing and that it never has in quotes. The empty field is not listed, nor an empty list stored.
NULLS_KEY = b"dlinear.nulls"
# Times that were written with several offsets are stored in UTC, with a JSON list of the offsets
# under this key. They are the right instants, but their hours and days are not those written.
OFFSETS_KEY = b"dlinear.offsets"

# A trailing zero (3.10), a code that looks like a power (12E3), or more digits than a float holds.
_NOT_KEPT_BY_A_FLOAT = r"\.\d*[1-9]0+$|^\d+[eE]\d+$|^-?\d{16,}$"


class Loss(Flag):
    """The uses of a column in which its numbers would lose something of its text."""

    NONE = 0
    AS_LEVEL = auto()
    IN_OUTPUT = auto()


@dataclass(frozen=True)
class Spelling:
    """How the numbers of a column are written.

    decimals: the least and the most digits after the point, in any batch.
    """

    has_plus: bool = False
    has_extra_digits: bool = False
    decimals: frozenset[int] = frozenset()

    @classmethod
    def of(cls, text: pa.Array, dtype: pa.DataType) -> Self:
        has_plus = bool(pc.any(pc.starts_with(text, "+")).as_py())
        if not pa.types.is_floating(dtype):
            return cls(has_plus, decimals=frozenset([0]))
        point = pc.find_substring(text, ".")
        after = pc.subtract(pc.subtract(pc.binary_length(text), point), 1)
        decimals = pc.min_max(pc.if_else(pc.less(point, 0), 0, after)).as_py().values()
        # The pattern is slow, and most measurements can be passed over.
        suspects = text.filter(pc.or_(pc.less(point, 0), pc.ends_with(text, "0")))
        n_lossy = pc.match_substring_regex(suspects, _NOT_KEPT_BY_A_FLOAT).true_count
        return cls(has_plus, n_lossy > 0, frozenset(decimals))

    def merge(self, other: "Spelling") -> "Spelling":
        return Spelling(
            self.has_plus or other.has_plus,
            self.has_extra_digits or other.has_extra_digits,
            self.decimals | other.decimals,
        )

    @property
    def loss(self) -> Loss:
        """The label +1 is the number 1, and prices with two decimals each are kept as numbers."""
        is_format = len(self.decimals) == 1 and 0 not in self.decimals
        loss = Loss.AS_LEVEL if self.has_extra_digits else Loss.NONE
        if self.has_plus or (self.has_extra_digits and not is_format):
            loss |= Loss.IN_OUTPUT
        return loss
