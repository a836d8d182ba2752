"""CSV columns of dates or times, in ISO 8601 or in a stated format, for the years 1 to 9999.

`expressions.times` parses ISO 8601 too, but by a regular expression, which is too slow for every
row of a file and drops the nanoseconds.
"""

import re
from dataclasses import dataclass, field
from datetime import time, timedelta, timezone

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import OptionError
from dlinear.expressions.times import parse_offset

# The lengths of 2024-01-31 and of 2024-01-31 09:00:00.000000.
_DATE, _MICROSECONDS = 10, 26
_NANOSECOND_YEARS = range(1678, 2262)
_NUMBER, _WORD = r"\d\d?", r"\pL+"
# What each directive may match. Left to itself, strptime reads 24 as the year 24 for %Y.
_PATTERNS = {"%Y": r"\d{4}", "%y": r"\d\d", "%d": rf"(?P<day>{_NUMBER})"}
_PATTERNS |= dict.fromkeys(["%m", "%H", "%I", "%M", "%S"], _NUMBER)
_PATTERNS |= dict.fromkeys(["%b", "%B", "%a", "%A", "%p"], _WORD)
_SYNONYMS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%R": "%H:%M", "%e": "%d"}
# strptime lacks fractions of a second and forgets the offset, so those are carried over as written.
_ENDING = re.compile(r"(?P<clock>.*?)(?P<fraction>\.%f)?(?P<offset> *%z)?", re.DOTALL)


@dataclass
class IsoTimes:
    """What is known of a column from the batches so far, if it is read as ISO 8601.

    zone: the one that the user named, for times that have an offset.
    offsets: in seconds east of UTC, with None for a time that has none.
    year_digits: the numbers of digits that its years have. R and pandas write the year 1 as "1".
    """

    zone: str | None
    offsets: set[int | None] = field(default_factory=set)
    year_digits: set[int] = field(default_factory=set)
    has_clock: bool = False
    has_nanoseconds: bool = False
    fits_nanoseconds: bool = True

    def add(self, text: pa.Array) -> bool:
        """Take in a batch. False if it has other text, or mixes times with and without offsets."""
        try:
            _Parts(text[:1])  # a failing cast is slow, and most fail at once
            parts = _Parts(text)
        except ValueError:
            return False
        self.offsets.update(pc.unique(parts.offsets).to_pylist())
        self.year_digits.update(parts.year_digits)
        self.has_clock |= parts.has_clock
        self.has_nanoseconds |= parts.nanoseconds is not None
        years = pc.min_max(pc.year(parts.clocks)).as_py().values()
        self.fits_nanoseconds &= all(year in _NANOSECOND_YEARS for year in years)
        return None not in self.offsets or len(self.offsets) == 1

    @property
    def dtype(self) -> pa.DataType | None:
        """None if the years may lack their century, as that of 24-01-31 does."""
        digits = self.year_digits
        if digits.isdisjoint([3, 4]) or (2 in digits and digits.isdisjoint([1, 3])):
            return None
        if not self.has_clock:
            return pa.date32()
        unit = "ns" if self.has_nanoseconds and self.fits_nanoseconds else "us"
        if None in self.offsets:
            return pa.timestamp(unit)
        is_utc = self.lost_offsets or self.offsets == {0}
        return pa.timestamp(unit, self.zone or ("UTC" if is_utc else self._offset_names[0]))

    @property
    def lost_offsets(self) -> list[str]:
        """The offsets that the column's type cannot record.

        There are none if the user named a zone, or if all times have one offset of whole minutes.
        """
        is_zone = len(self.offsets) == 1 and not any(each and each % 60 for each in self.offsets)
        return [] if self.zone or is_zone else self._offset_names

    @property
    def _offset_names(self) -> list[str]:
        spans = sorted(timedelta(seconds=each) for each in self.offsets if each is not None)
        return [time(tzinfo=timezone(span)).isoformat().removeprefix("00:00:00") for span in spans]

    def values(self, text: pa.Array) -> pa.Array:
        parts, dtype = _Parts(text), self.dtype
        times = pc.subtract(parts.clocks, parts.offsets.fill_null(0).cast(pa.duration("s")))
        if parts.nanoseconds is not None and self.fits_nanoseconds:
            times = pc.add(times, parts.nanoseconds.cast(pa.duration("ns")))
        return times.cast(dtype)


class DateFormat:
    """A format for Arrow's strptime, with the checks that it lacks."""

    def __init__(self, text: str) -> None:
        ending = _ENDING.fullmatch(re.sub("%.", lambda m: _SYNONYMS.get(m[0], m[0]), text))
        assert ending
        self._clock = ending["clock"]
        parts = re.findall(r"%.?|\s+|.", self._clock)
        directives = [part for part in parts if part.startswith("%")]
        _check_directives(text, directives)
        self.has_time = not {"%H", "%I"}.isdisjoint(directives)
        clock = "".join(
            _PATTERNS.get(part, r"\s+" if part.isspace() else re.escape(part)) for part in parts
        )
        if re.search("%[YymdHIMS]%[YymdHIMS]", self._clock):
            clock = clock.replace(_NUMBER, r"\d\d")  # 2024111 could be either of two days
        fraction = r"(?:\.\d+)?" if ending["fraction"] else ""
        offset = r" *(?:Z|UTC|[-+][\d:]+)" if ending["offset"] else ""
        self._pattern = f"^(?P<clock>{clock})(?P<ending>{fraction}{offset})$"

    def to_iso(self, text: pa.Array) -> pa.Array:
        """The dates as ISO 8601 text. Null for another form, or a day such as 31 February."""
        coded = text.dictionary_encode()  # the pattern is slow, and dates repeat
        found = pc.extract_regex(coded.dictionary, self._pattern)
        parts = dict(zip(found.type.names, found.flatten(), strict=True))
        times = pc.strptime(parts["clock"], self._clock, "s", error_is_null=True)
        if "day" in parts:
            # Some versions of Arrow read 31 February as a day in March.
            times = pc.if_else(pc.equal(pc.day(times), parts["day"].cast(pa.int64())), times, None)
        iso = (times if self.has_time else times.cast(pa.date32())).cast(pa.string())
        return pc.binary_join_element_wise(iso, parts["ending"], "").take(coded.indices)


@dataclass
class FormattedTimes(IsoTimes):
    """A column that is read by `date_format`. misfit: its first value that is no such date."""

    form: DateFormat = field(kw_only=True)
    n_values: int = 0
    n_dates: int = 0
    misfit: str | None = None

    def add(self, text: pa.Array) -> bool:
        """Take in a batch. False if no value so far has fitted the format."""
        iso = self.form.to_iso(text)
        if iso.null_count < len(iso) and not super().add(iso.drop_null()):
            iso = pa.nulls(len(iso))
        if iso.null_count and self.misfit is None:
            self.misfit = text.filter(iso.is_null())[0].as_py()
        self.n_values += len(iso)
        self.n_dates += len(iso) - iso.null_count
        return self.n_dates > 0

    @property
    def dtype(self) -> pa.DataType | None:
        return super().dtype if self.misfit is None else None

    def values(self, text: pa.Array) -> pa.Array:
        return super().values(self.form.to_iso(text))


class _Parts:
    """Times, taken apart. Arrow's cast drops the offset, and overflows in nanoseconds.

    clocks: as written, to the microsecond.
    nanoseconds: the further digits, or None if those are all zero.
    """

    def __init__(self, text: pa.Array) -> None:
        """Raises ValueError for text that is no time."""
        digits = pc.find_substring(text, "-")
        self.year_digits: set[int] = set(pc.unique(digits).drop_null().to_pylist())
        if not self.year_digits <= {1, 2, 3, 4}:
            raise ValueError("not a date")
        if self.year_digits != {4}:
            zeros = pc.binary_repeat("0", pc.subtract(4, digits))
            text = pc.binary_join_element_wise(zeros, text, "")
        text, self.offsets = _without_offsets(text)
        longest = pc.max(pc.binary_length(text)).as_py() or 0
        self.has_clock = longest > _DATE
        self.nanoseconds: pa.Array | None = None
        if longest > _MICROSECONDS:
            further = pc.utf8_slice_codeunits(text, _MICROSECONDS, _MICROSECONDS + 3)
            further = pc.ascii_rpad(further, 3, "0").cast(pa.int64())
            self.nanoseconds = further if pc.max(further).as_py() else None
            text = pc.utf8_slice_codeunits(text, 0, _MICROSECONDS)
        self.clocks = text.cast(pa.timestamp("us"))


def _without_offsets(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The text up to each offset, and the offsets in seconds. No pattern runs over the rows."""
    after_date = pc.utf8_slice_codeunits(text, _DATE + 1)
    endings = pc.ascii_ltrim(after_date, "0123456789:.").dictionary_encode()
    written = endings.dictionary.to_pylist()
    if any(ending and parse_offset(ending) is None for ending in written):
        raise ValueError("not an offset")
    offsets = pa.array(map(parse_offset, written), pa.int64()).take(endings.indices)
    lengths, whole = pc.binary_length(endings.dictionary).take(endings.indices), text
    for length in set(map(len, written)) - {0}:
        text = pc.if_else(
            pc.equal(lengths, length), pc.utf8_slice_codeunits(whole, 0, -length), text
        )
    return text, offsets


def _check_directives(text: str, directives: list[str]) -> None:
    used = set(directives)
    if unknown := sorted(used - _PATTERNS.keys()):
        remedy = f"has {unknown[0]}. Use {' '.join(_PATTERNS)}, and at the end .%f or %z"
    elif len(used) < len(directives):
        remedy = "has a directive twice. Give each once"
    elif used.isdisjoint(["%Y", "%y"]) or used.isdisjoint(["%m", "%b", "%B"]):
        remedy = 'needs a year and a month, as in "%d/%m/%Y"'
    elif ("%I" in used) != ("%p" in used):
        remedy = "needs %I and %p together for a 12-hour clock, or else %H"
    elif "%M" in used and used.isdisjoint(["%H", "%I"]):
        remedy = "has minutes, %M, but no hour. The month is %m"
    else:
        return
    raise OptionError(f"`date_format` {text!r} {remedy}.")
