"""Rendering results as text and as HTML. Names and values from the data are escaped in both."""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from dlinear.stats.arrays import Ints


@dataclass(frozen=True)
class Table:
    """A table of formatted cells. The first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        return "\n".join(self._line(cells, widths) for cells in lines)

    def _line(self, cells: Sequence[str], widths: Sequence[int]) -> str:
        padded = []
        for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            space = " " * (width - _width(cell))
            padded.append(space + cell if column and self.header else cell + space)
        return "  ".join(padded).rstrip()


@dataclass(frozen=True)
class Section:
    """The content of a printed result, which can be laid out as text or as HTML."""

    title: str
    warnings: Sequence[str]
    tables: Sequence[Table]
    notes: Sequence[str]

    def __str__(self) -> str:
        warnings = "\n".join(f"WARNING: {warning}" for warning in self.warnings)
        parts = [self.title, warnings, *map(str, self.tables), "\n".join(self.notes)]
        return "\n\n".join(filter(None, parts))


class Displayed(ABC):
    """A result that prints as text, and shows as HTML in a notebook."""

    @abstractmethod
    def _section(self) -> Section: ...

    def __repr__(self) -> str:
        return str(self._section())

    def _repr_html_(self) -> str:
        return render("section.html", section=self._section())


def printable(value: object) -> str:
    """The value as text, with control characters escaped so that a terminal cannot act on them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(value: object, longest: int = 32) -> str:
    """As `printable`, in at most this many characters."""
    text = printable(value)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def largest(values: np.ndarray, most: int) -> Ints:
    """The positions of the `most` largest values, in rising order of position."""
    return np.sort(np.argsort(-values, kind="stable")[:most])


def number(value: float | None, digits: int = 6, undefined: str = "undefined") -> str:
    if value is None or math.isnan(value):
        return undefined
    return f"{value:,}" if isinstance(value, int) else f"{value:.{digits}g}"


def rounded(value: float, digits: int = 4) -> str:
    """As `number`, but with all the digits before the point, and no exponent for them."""
    is_large = 10 ** (digits - 1) <= abs(value) < 1e12
    return number(round(value) if is_large else value, digits)


def json_number(value: float | None) -> float | None:
    """The number, or None for NaN and the infinities, which JSON lacks."""
    if value is None or not math.isfinite(value):
        return None
    return value if isinstance(value, int) else float(value)


def render(template: str, package: str = __package__, **values: Any) -> str:
    """Fill in a template of `package`, which may include the templates of this package."""
    return _templates(package).get_template(template).render(values)


@cache
def _templates(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, [package, __package__])))
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _width(text: str) -> int:
    """The columns that the text takes in a terminal, where East Asian characters take two."""
    return len(text) + sum(unicodedata.east_asian_width(char) in "WF" for char in text)
