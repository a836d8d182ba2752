"""Stratified splitting and resampling of DataFrames."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from dlinear.errors import OptionError
from dlinear.sources.frames.tables import DaskTable
from dlinear.sources.inputs import open_frame
from dlinear.sources.sampling.draws import Strata, resample, split

if TYPE_CHECKING:
    import dask.dataframe as dd

Columns = str | Sequence[str] | None


def stratified_split(
    frame: Any,
    target: str,
    *,
    test_size: float = 0.2,
    by: Columns = None,
    key: Columns = None,
    random_state: int = 0,
) -> tuple["dd.DataFrame", "dd.DataFrame"]:
    """Split the rows, with `test_size` of each class in the test set, to the nearest row.

    The strata are counted now, in one pass over their columns. The results are lazy.

    Parameters
    ----------
    frame
        A Dask, pandas, Polars or Arrow table, or a path.
    target
        The column of classes.
    test_size
        The share of the rows to hold out.
    by
        Further columns whose values are strata.
    key
        Columns whose rows all fall on one side, whatever their order or partitioning. The shares
        then hold only on average.
    random_state
        Seeds the choice.

    Returns
    -------
    train, test : Dask DataFrames

    Examples
    --------
    >>> train, test = dl.stratified_split(dl.read_parquet("flights/"), "late")  # doctest: +SKIP
    """
    if not 0 < test_size < 1:
        raise OptionError(f"test_size must be a share between 0 and 1, not {test_size}.")
    if key is not None and by is not None:
        raise OptionError("A split by `key` ignores strata, so `by` cannot be honoured. Give one.")
    table, strata = _strata(frame, target, by, random_state)
    train, test = split(strata, test_size, _names(key), random_state)
    strata.population.require_labels()
    return table.frame_of(train), table.frame_of(test)


def undersample(
    frame: Any, target: str, *, ratio: float = 1.0, by: Columns = None, random_state: int = 0
) -> "dd.DataFrame":
    """Drop rows at random, until the smallest class is `ratio` times the size of the largest.

    Parameters
    ----------
    frame, target, random_state
        As in `stratified_split`.
    ratio
        Above 0, and at most 1.
    by
        Further strata, which keep their shares of each class.

    Examples
    --------
    >>> balanced = dl.undersample(train, "late")  # doctest: +SKIP
    """
    return _resample("undersample", frame, target, ratio, by, random_state)


def oversample(
    frame: Any, target: str, *, ratio: float = 1.0, by: Columns = None, random_state: int = 0
) -> "dd.DataFrame":
    """Repeat rows, until the smallest class is `ratio` times the size of the largest.

    Every row stays, and the rows of a stratum differ by at most one copy.

    Parameters
    ----------
    frame, target, ratio, by, random_state
        As in `undersample`.

    Examples
    --------
    >>> balanced = dl.oversample(train, "late", ratio=0.5)  # doctest: +SKIP
    """
    return _resample("oversample", frame, target, ratio, by, random_state)


def _resample(
    method: str, frame: Any, target: str, ratio: float, by: Columns, seed: int
) -> "dd.DataFrame":
    table, strata = _strata(frame, target, by, seed)
    rows = resample(strata, method, ratio, seed)
    strata.population.require_labels()
    return table.frame_of(rows)


def _strata(frame: Any, target: str, by: Columns, seed: int) -> tuple[DaskTable, Strata]:
    if not isinstance(seed, Integral):
        raise OptionError(f"random_state must be an integer, not {seed!r}.")
    table = open_frame(frame)
    return table, Strata(table, [str(target), *_names(by)])


def _names(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(map(str, columns or ()))
