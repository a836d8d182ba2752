"""Dates in a form that the user states, rewritten as ISO 8601."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import OptionError

_NUMBER, _WORD = r"\d\d?", r"\pL+"
# What each directive may match. Left to itself, strptime reads 24 as the year 24 for %Y.
_PATTERNS = {"%Y": r"\d{4}", "%y": r"\d\d", "%d": rf"(?P<day>{_NUMBER})"}
_PATTERNS |= dict.fromkeys(["%m", "%H", "%I", "%M", "%S"], _NUMBER)
_PATTERNS |= dict.fromkeys(["%b", "%B", "%a", "%A", "%p"], _WORD)
_SYNONYMS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%R": "%H:%M", "%e": "%d"}
# strptime lacks fractions of a second and forgets the offset, so those are carried over as written.
_ENDING = re.compile(r"(?P<clock>.*?)(?P<fraction>\.%f)?(?P<offset> *%z)?", re.DOTALL)


class DateFormat:
    """A format for Arrow's strptime, with the checks that it lacks."""

    def __init__(self, text: str) -> None:
        self.text = text
        ending = _ENDING.fullmatch(re.sub("%.", lambda m: _SYNONYMS.get(m[0], m[0]), text))
        assert ending
        self._clock = ending["clock"]
        parts = re.findall(r"%.?|\s+|.", self._clock)
        directives = [part for part in parts if part.startswith("%")]
        _check(text, directives)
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
        """Null for a value of another form, and for a day that its month does not have."""
        coded = text.dictionary_encode()  # the pattern is slow, and dates repeat
        found = pc.extract_regex(coded.dictionary, self._pattern)
        parts = dict(zip(found.type.names, found.flatten(), strict=True))
        times = pc.strptime(parts["clock"], self._clock, "s", error_is_null=True)
        if "day" in parts:
            # Some versions of Arrow read 31 February as a day in March.
            times = pc.if_else(pc.equal(pc.day(times), parts["day"].cast(pa.int64())), times, None)
        iso = (times if self.has_time else times.cast(pa.date32())).cast(pa.string())
        return pc.binary_join_element_wise(iso, parts["ending"], "").take(coded.indices)


def _check(text: str, directives: list[str]) -> None:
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
