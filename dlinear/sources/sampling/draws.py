"""Stratified splits and resamples: of DataFrames, and as sources that wrap a source.

The strata are counted once. A piece then chooses its own rows, from their ranks in their strata,
with no shuffle. The same seed and row order give the same rows, however they are cut into pieces.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from math import ceil
from numbers import Integral
from typing import TYPE_CHECKING, Any

from dlinear.docstrings import documented
from dlinear.errors import DataError, OptionError
from dlinear.runtime.execution import Pass, gather_calls, gather_pieces
from dlinear.runtime.pieces import Piece
from dlinear.runtime.runner import run_pass
from dlinear.sources.frames.lazy import open_dask, streamed_frame
from dlinear.sources.frames.tables import DaskTable, PandasTable, from_pandas
from dlinear.sources.inputs import open_source, require_plain_keys
from dlinear.sources.sampling.strata import (
    Census,
    Population,
    Share,
    count_each,
    is_on_side,
    take_census,
)
from dlinear.sources.source import Source
from dlinear.sources.subsets import Chooser, Filtered, Part, Subset
from dlinear.stats.draws import Plan, resampled_sizes

if TYPE_CHECKING:
    import dask.dataframe as dd

Columns = str | Sequence[str] | None

# Oversampling splits a partition that would be more than this many times the largest original one,
_GROWTH = 2
# unless it would still have no more than this many rows.
_SMALL_PARTITION = 1000


def stratified_split(
    frame: Any,
    target: str,
    *,
    test_size: float = 0.2,
    by: Columns = None,
    key: Columns = None,
    random_state: int = 0,
) -> tuple["dd.DataFrame", "dd.DataFrame"]:
    """Split the rows at random, so that the test set has the same share of each class.

    The share is exact over the whole frame, to the nearest row. The strata are counted at once, in
    one pass over their columns, and there is no shuffle. The same seed and row order give the same
    rows, whatever the partitioning.

    Parameters
    ----------
    frame : DataFrame, path or source
        A Dask, pandas, Polars or Arrow table, or anything else that an estimator takes as `X`.
    target : str
        The column of classes. It must have no missing values.
    test_size : float, default=0.2
        The share of the rows to hold out, strictly between 0 and 1.
    by : str or sequence of str, default=None
        Further columns whose values are strata. Each keeps its share of each class.
    key : str or sequence of str, default=None
        Columns, such as a customer's id, whose rows all fall on one side, even after the data is
        reordered. The shares then hold only on average, and `by` cannot be given.
    random_state : int, default=0
        The seed of the random choice.

    Returns
    -------
    train : dask.dataframe.DataFrame
        The rows that are not held out, lazily.
    test : dask.dataframe.DataFrame
        The rows that are held out, lazily.

    See Also
    --------
    undersample, oversample : Even out the classes of the training rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> flights = pd.DataFrame({"hour": range(20), "late": [True] * 5 + [False] * 15})
    >>> train, test = dl.stratified_split(flights, "late", test_size=0.2)
    >>> test["late"].compute().value_counts().to_dict()
    {False: 3, True: 1}
    """
    if not 0 < test_size < 1:
        raise OptionError(f"test_size must be a share between 0 and 1, not {test_size}.")
    if key is not None and by is not None:
        raise OptionError("A split by `key` ignores strata, so `by` cannot be honoured. Give one.")
    table, strata = _strata(frame, target, by, random_state)
    train, test = split(strata, test_size, _names(key), random_state)
    strata.population.require_labels()
    return table.frame_of(train), table.frame_of(test)


@documented(stratified_split)
def undersample(
    frame: Any, target: str, *, ratio: float = 1.0, by: Columns = None, random_state: int = 0
) -> "dd.DataFrame":
    """Drop rows of the larger classes at random, to even out the classes.

    Split first and resample only the training rows. To fit a model, prefer the `balance`
    parameter of `LogisticRegression`, which corrects the probabilities and the standard errors.

    Parameters
    ----------
    ratio : float, default=1.0
        The size that the smallest class must reach, as a share of the largest. It is above 0, and
        at most 1.

    Returns
    -------
    dask.dataframe.DataFrame
        The rows that are kept, lazily. Each class's count is exact, to the nearest row.

    See Also
    --------
    oversample : Repeat rows of the smaller classes instead.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> flights = pd.DataFrame({"hour": range(20), "late": [True] * 5 + [False] * 15})
    >>> dl.undersample(flights, "late", ratio=0.5)["late"].compute().value_counts().to_dict()
    {False: 10, True: 5}
    """
    return _resample("undersample", frame, target, ratio, by, random_state)


@documented(undersample)
def oversample(
    frame: Any, target: str, *, ratio: float = 1.0, by: Columns = None, random_state: int = 0
) -> "dd.DataFrame":
    """Repeat rows of the smaller classes, to even out the classes.

    Split first and resample only the training rows. To fit a model, prefer the `balance`
    parameter of `LogisticRegression`, which corrects the probabilities and the standard errors.

    Returns
    -------
    dask.dataframe.DataFrame
        Every row, and the copies, lazily. The rows of a stratum differ by at most one copy.

    See Also
    --------
    undersample : Drop rows of the larger classes instead.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> flights = pd.DataFrame({"hour": range(20), "late": [True] * 5 + [False] * 15})
    >>> dl.oversample(flights, "late")["late"].compute().value_counts().sort_index().to_dict()
    {False: 15, True: 15}
    """
    return _resample("oversample", frame, target, ratio, by, random_state)


class Strata:
    """The strata of a source: the class column, then any others. With none, there is one stratum.

    They are counted only when first needed, so that cheaper refusals come before that pass.
    """

    def __init__(self, source: Source, columns: Sequence[str]) -> None:
        self.source, self.columns = source, list(dict.fromkeys(columns))
        source.schema.require(self.columns)

    @cached_property
    def _partitions(self) -> list[list[Piece]]:
        return self.source.partitions(self.columns, self.columns)

    @cached_property
    def n_reads(self) -> int:
        lengths = [partition.n_rows for partition in chain(*self._partitions)]
        return self.source.n_reads + (bool(self.columns) or None in lengths)

    @cached_property
    def population(self) -> Population:
        if self.n_reads == self.source.n_reads:  # one stratum, in partitions of known lengths
            censuses = [Census(((),), (p.n_rows or 0,)) for p in chain(*self._partitions)]
        else:
            label = f"Pass {self.n_reads}: counting strata"
            count: Any = partial(take_census, self.columns, self.may_change)
            this = Pass(label, list(chain(*self._partitions)), count)
            censuses = run_pass(this, self._count) or []
        each = iter(censuses)
        return Population(self.columns, [list(islice(each, len(p))) for p in self._partitions])

    @cached_property
    def may_change(self) -> bool:
        """Whether each read computes the rows again, so they may differ. Files have their own
        check.
        """
        return any(partition.inputs for partition in chain(*self._partitions))

    def _count(self, this: Pass[Any]) -> Any:
        """The runner of the census, which lists each partition's counts and merges nothing."""
        if self.may_change:
            return gather_pieces(this.pieces, this.reader, this.label)
        # One task counts all the partitions of a piece, since each is only a column or two.
        calls = [partial(count_each, self.columns, piece) for piece in self._partitions]
        return list(chain(*gather_calls(calls, this.label)))


class Draw(Subset):
    """The rows that a plan draws from the strata, each as many times as it is drawn.

    is_complement: give the rows that are not drawn instead, once each.
    """

    def __init__(
        self, strata: Strata, plan: Callable[[Population], Plan], is_complement: bool = False
    ) -> None:
        super().__init__(strata.source, strata.columns)
        self._strata, self._plan, self._is_complement = strata, plan, is_complement

    @property
    def n_reads(self) -> int:
        return self._strata.n_reads

    def chooser(self, piece: int) -> Chooser:
        return self._chooser(self._piece_shares[piece])

    def parts(self, piece: int, partition: int) -> list[Part]:
        share = self._shares[piece][partition]
        n_rows = share.expected_rows
        n_parts = max(ceil(n_rows / self._most_rows), 1)
        edges = [*(round(n_rows * part / n_parts) for part in range(n_parts)), None]
        return [(self._chooser(share), slice(*each)) for each in pairwise(edges)]

    def _chooser(self, share: Share) -> Chooser:
        return partial(share.choose, self.deciding, self._is_complement, self._strata.may_change)

    @cached_property
    def _piece_shares(self) -> list[Share]:
        population = self._strata.population
        return population.piece_shares(self._plan(population), self.deciding)

    @cached_property
    def _shares(self) -> list[list[Share]]:
        """For each partition of each piece."""
        population = self._strata.population
        shares = population.shares(self._plan(population), chain(*population.censuses))
        return [list(islice(shares, len(piece))) for piece in population.censuses]

    @cached_property
    def _most_rows(self) -> int:
        largest = max(sum(share.census.rows) for share in chain(*self._shares))
        return max(_GROWTH * largest, _SMALL_PARTITION)


def split(strata: Strata, test_size: float, key: Sequence[str], seed: int) -> tuple[Source, Source]:
    """`(train, test)`. Rows that share a `key` stay together, and the strata then play no part.

    Rows without a label go to training, where `missing` decides about them.
    """
    require_plain_keys(strata.source, key, "key")
    sides: list[Source] = []
    for is_test in (False, True):
        if key:
            keep = partial(is_on_side, is_test, key, test_size, seed)
            sides.append(Filtered(strata.source, key, keep))
        else:
            plan = partial(_test_plan, test_size, seed)
            sides.append(Draw(strata, plan, is_complement=not is_test))
        sides[-1].name = f"the {'test' if is_test else 'training'} part of {strata.source.name}"
    return sides[0], sides[1]


def _resample(
    method: str, frame: Any, target: str, ratio: float, by: Columns, seed: int
) -> "dd.DataFrame":
    if not 0 < ratio <= 1:
        raise OptionError(f"ratio is minority over majority: above 0 and at most 1, not {ratio}.")
    table, strata = _strata(frame, target, by, seed)
    strata.population.require_labels()
    rows = Draw(strata, partial(_resampling_plan, method, ratio, seed))
    rows.is_thinned = method == "undersample"
    return table.frame_of(rows)


def _strata(frame: Any, target: str, by: Columns, seed: int) -> tuple[DaskTable, Strata]:
    if not isinstance(seed, Integral):
        raise OptionError(f"random_state must be an integer, not {seed!r}.")
    source = open_source(frame)
    if isinstance(source, PandasTable):
        source = DaskTable(from_pandas(source.frame))
    table = source if isinstance(source, DaskTable) else open_dask(streamed_frame(source))
    return table, Strata(table, [str(target), *_names(by)])


def _names(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(map(str, columns or ()))


def _test_plan(test_size: float, seed: int, population: Population) -> Plan:
    plan = population.plan(lambda sizes: sizes * test_size, seed)
    if plan.totals.sum() in (0, plan.sizes.sum()):
        raise DataError(
            f"With test_size={test_size}, one side of the split would be empty: there are "
            f"{plan.sizes.sum():,} rows in {len(population.classes):,} classes. Give more rows."
        )
    return plan


def _resampling_plan(method: str, ratio: float, seed: int, population: Population) -> Plan:
    if len(population.classes) < 2:
        raise DataError(
            f"{population.target!r} has only one class, {population.classes[0]!r}. "
            "Give at least two."
        )
    # Inverting the seed's bits makes this draw independent of a split with the same seed.
    return population.plan(partial(resampled_sizes, method=method, ratio=ratio), ~seed)
