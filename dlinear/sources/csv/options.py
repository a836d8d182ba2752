"""CSV files, and the options for reading them."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from dlinear.docstrings import documented
from dlinear.errors import OptionError
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.csv.fields import USUAL_NULLS
from dlinear.sources.csv.times import DateFormat
from dlinear.sources.files.listing import urls_of


@documented()
@dataclass(frozen=True, repr=False)
class CsvSource:
    """CSV or TSV files that are read as one table, to pass as `X`.

    The files are converted to temporary Parquet on this machine, in bounded memory, and the types
    come from all the rows. Files that end in ``.csv``, ``.tsv`` or ``.txt`` and need no option can
    be given by their path alone.

    Parameters
    ----------
    path : str, path-like, or list of them
        A file, folder, glob or fsspec URL. Every file must have the same columns, in any order.
        One whose name ends in ``.gz`` is gzipped.
    separator : str, default=None
        The character between fields. None detects it.
    decimal : {".", ","}, default="."
        The decimal mark.
    encoding : str, default="utf-8"
        Any encoding that Python knows.
    skip : int, default=None
        The number of lines above the header. None detects it.
    column_names : sequence of str, default=None
        The names of the columns, for files that have no header.
    nulls : sequence of str, default=CsvSource.nulls
        All the spellings of a missing value. An empty field is always one. The usual ones are
        ``NA``, ``N/A``, ``n/a``, ``#N/A``, ``<NA>``, ``NaN``, ``nan``, ``NULL``, ``null`` and a
        backslash with ``N``. In a column of text they hold only without quotes. To add one, give
        ``[*CsvSource.nulls, "?"]``.
    date_format : str, default=None
        The form of dates that are not ISO 8601, in strptime's terms, such as ``"%d/%m/%Y"``. Each
        column whose values all have that form becomes dates or times.
    time_zone : str, default=None
        The zone of times that end in an offset, such as ``"America/New_York"``. None takes that
        offset, if the column has only one.
    keep_totals : bool, default=False
        Whether a row that looks like the totals of the others is data. Otherwise it is refused.
    where : str, default=None
        The rows to keep, as an expression such as ``"year >= 2020"``.

    See Also
    --------
    ParquetSource, DeltaSource : The same for other formats.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"price": [1.5, 2.0, 2.5], "units": [30, 26, 22]})
    >>> rows.to_csv("sales.csv", sep=";", decimal=",", index=False)
    >>> sales = dl.CsvSource("sales.csv", decimal=",")
    >>> dl.LinearRegression().fit(sales, "units").coef_
    array([-8.])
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
        """list of str: The paths or URLs in `path`.

        Examples
        --------
        >>> sales.urls
        ['sales.csv']
        """
        return urls_of(self.path)

    def __repr__(self) -> str:
        hidden = ("path", "storage_options")
        options = (f"{name}={value!r}" for name, value in vars(self).items() if name not in hidden)
        return f"CsvSource({list(map(redact, self.urls))}, {', '.join(options)})"
