"""CSV files, and the options for reading them."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from dlinear.errors import OptionError
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.csv.fields import USUAL_NULLS
from dlinear.sources.csv.times import DateFormat
from dlinear.sources.files.listing import urls_of


@dataclass(frozen=True, repr=False)
class CsvSource:
    """CSV or TSV files, read as one table. One whose name ends in ``.gz`` is gzipped.

    Parameters
    ----------
    path
        A file, folder, glob or fsspec URL, or a list of them.
    separator
        The character between fields. Detected by default.
    decimal
        The decimal mark, ``"."`` or ``","``.
    encoding
        Any encoding that Python knows.
    skip
        The number of lines above the header. Detected by default.
    column_names
        The names of the columns, for files that have no header.
    nulls
        The spellings of a missing value. An empty field is always one. In a column of text, the
        default spellings hold only without quotes, so ``"NA"`` is text.
    date_format
        The form of dates that are not ISO 8601, in strptime's terms, such as ``"%d/%m/%Y"``.
    time_zone
        The zone of times that end in an offset, such as ``"America/New_York"``. By default it is
        that offset, if the column has only one.
    keep_totals
        Whether a row that looks like the totals of the others is data. By default it is refused.
    storage_options
        Passed to the fsspec file system.
    where
        The rows to keep, as an expression such as ``"year >= 2020"``.

    Examples
    --------
    >>> sales = dl.CsvSource("umsatz.csv", decimal=",", encoding="cp1252")
    >>> dl.LinearRegression().fit(sales, "Umsatz")  # doctest: +SKIP
    """

    path: Path | Sequence[Path]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    column_names: Sequence[str] | None = None
    nulls: Sequence[str] = USUAL_NULLS
    date_format: str | None = None
    time_zone: str | None = None
    keep_totals: bool = False
    storage_options: StorageOptions = None
    where: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise OptionError(f"separator must be one character, not {self.separator!r}.")
        if self.decimal not in (".", ","):
            raise OptionError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.skip is not None and self.skip < 0:
            raise OptionError(f"skip must be 0 or more, not {self.skip}.")
        if isinstance(self.nulls, str):
            raise OptionError(f"nulls must be a list, such as [{self.nulls!r}].")
        if (names := self.column_names) is not None and (
            isinstance(names, str) or not 0 < len(names) == len(set(names) - {""})
        ):
            raise OptionError(f"`column_names` must be a list of distinct names, not {names!r}.")
        if self.date_format is not None:
            DateFormat(self.date_format)
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise OptionError(
                f"`time_zone` {self.time_zone!r} is not known. Give a name such as 'Europe/Paris'."
            )
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise OptionError(f"encoding {self.encoding!r} is not known.") from None

    @property
    def urls(self) -> list[str]:
        """The paths, as a list."""
        return urls_of(self.path)

    def __repr__(self) -> str:
        hidden = ("path", "storage_options")
        options = (f"{name}={value!r}" for name, value in vars(self).items() if name not in hidden)
        return f"CsvSource({list(map(redact, self.urls))}, {', '.join(options)})"
