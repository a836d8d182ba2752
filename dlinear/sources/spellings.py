"""Columns that a file holds as text and that are read as numbers: CSV fields and hive keys.

As numbers, 3.1 and 3.10 are one value and 01 is 1. The text of such a column therefore stays
available, for when it is used as levels or copied to an output.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

# These keys are in the metadata of the fields of a CSV file's Parquet copy. A column whose text can
# be recovered has its `Loss` under LOSS_KEY. If casting the values does not give that text, it is
# stored in a further column, whose name has TEXT_PREFIX.
LOSS_KEY = b"dlinear.loss"
TEXT_PREFIX = "__text__"
# A JSON list of the spellings, such as NA, that a text column holds but never in quotes, and that
# were read as missing. The empty field is not listed, and an empty list is not stored.
NULLS_KEY = b"dlinear.nulls"
# A JSON list of the offsets of a timestamp column that was written with several. It is stored in
# UTC, so the instants are right, but their hours and days are not those that were written.
OFFSETS_KEY = b"dlinear.offsets"

# A thousands separator that is given as the decimal mark would turn 29,000 into 29.
NUMBERS_ADVICE = (
    "Remove any currency signs and thousands separators. In a CSV file, give a decimal comma as "
    "`decimal`, and placeholders for missing values in `nulls`."
)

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

    has_extra_digits: whether any has digits that its float would lose, as 3.10 does.
    decimals: the least and the most digits after the point, from each batch.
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
        """As a level, +1 is just 1, so a plus sign matters only in output. Trailing zeros do not
        matter there if every value has the same number of decimals, as prices do.
        """
        is_format = len(self.decimals) == 1 and 0 not in self.decimals
        loss = Loss.AS_LEVEL if self.has_extra_digits else Loss.NONE
        if self.has_plus or (self.has_extra_digits and not is_format):
            loss |= Loss.IN_OUTPUT
        return loss
