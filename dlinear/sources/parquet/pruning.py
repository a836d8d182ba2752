"""Ruling out the files and row groups that hold no row which passes a table's filters.

A file is judged by its hive keys or by its table's log, before its footer is read. A row group is
judged by its file's keys and by the statistics in the footer.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.expressions.bounds import Bounds, PartStatistics
from dlinear.sources.files.listing import File, Listing, key_values
from dlinear.sources.parquet.calendars import Calendar
from dlinear.sources.parquet.filters import Filters, RowFilter, row_filters
from dlinear.sources.parquet.footers import Footer, columns_in, metadata_of, read_footers
from dlinear.sources.parquet.unification import unify, widened
from dlinear.sources.source import batch_of
from dlinear.stats.arrays import Bools


def needed_footers(listing: Listing, filters: Filters, where: str | None) -> list[Footer]:
    """The footers, in order, of the files that may hold a row that passes the filters.

    The first and the last file are read in any case, to learn the table's columns, unless a log
    declares those. A footer can change what a condition means, for example by showing that a hive
    key is also stored as a column. So the unread files are tested again after each reading.
    """
    files, has_log = listing.files, listing.declared is not None
    has_evidence = has_log or any(file.keys for file in files)
    if (filters is None and where is None) or not has_evidence or len(files) < 2:
        return read_footers(listing)
    read: dict[int, Footer] = {}
    ends = [0, len(files) - 1]
    wanted = (_unread_matches(listing, read, filters, where) or ends[:1]) if has_log else ends
    while wanted:
        footers = read_footers(replace(listing, files=[files[place] for place in wanted]))
        read = dict(sorted([*read.items(), *zip(wanted, footers, strict=True)]))
        wanted = _unread_matches(listing, read, filters, where)
    return list(read.values())


def matching_row_groups(
    filesystem: AbstractFileSystem, filters: Sequence[RowFilter], footer: Footer
) -> list[int]:
    """The numbers of the file's row groups that have rows, and are not ruled out."""
    is_kept = np.array(footer.group_rows) > 0
    bounds = partial(_row_group_bounds, footer, cache(partial(metadata_of, filesystem, footer)))
    for test in filters:
        keys = [name for name in test.schema.names if name not in footer.layout.types]
        is_kept &= _may_match(test, len(is_kept), [footer.file], keys, bounds)
    return np.flatnonzero(is_kept).tolist()


def _may_match(
    test: RowFilter,
    n_parts: int,
    files: Sequence[File],
    keys: Sequence[str],
    bounds_of: Callable[[pa.Field], Bounds | None],
) -> Bools:
    """For each part, which is one of the `files`, or a row group of the only one.

    keys: the tested columns whose values are the files' keys.
    """

    @cache
    def bounds(name: str) -> Bounds | None:
        return None if name in test.as_text else bounds_of(test.schema.field(name))

    constants = batch_of([key_values(files, test.schema.field(k)) for k in keys], keys, len(files))
    return test.may_match(PartStatistics(n_parts, constants, bounds))


def _unread_matches(
    listing: Listing, read: dict[int, Footer], filters: Filters, where: str | None
) -> list[int]:
    """The places in the listing of the unread files that cannot be ruled out."""
    unread = [place for place in range(len(listing.files)) if place not in read]
    if not unread:
        return []
    footers = list(read.values())
    stored = {name for footer in footers for name in footer.layout.types}
    is_kept = np.ones(len(listing.files), bool)
    try:
        for test in row_filters(filters, where, unify(footers, listing)):
            # The keys of a table with a log are only defaults, which any file may override.
            names = [n for n in test.schema.names if n not in stored and listing.declared is None]
            # A file without one of these keys may store that column, so it is tested apart.
            by_keys: dict[tuple[str, ...], list[int]] = defaultdict(list)
            for place in unread:
                by_keys[tuple(n for n in names if n in listing.files[place].keys)].append(place)
            for keys, places in by_keys.items():
                files = [listing.files[place] for place in places]
                bounds = partial(_logged_bounds, listing, places)
                is_kept[places] &= _may_match(test, len(files), files, keys, bounds)
    except (DataError, OptionError):
        return unread  # they may hold the column that is missing; if not, the table will say so
    return [place for place in unread if is_kept[place]]


def _logged_bounds(listing: Listing, places: Sequence[int], field: pa.Field) -> Bounds | None:
    if listing.bounds and (pair := listing.bounds(field.name)):
        with suppress(pa.ArrowException, DataError):
            low, high = (widened(each.take(places), field, True, "the log") for each in pair)
            return low.cast(field.type), high.cast(field.type)
    return None


def _row_group_bounds(
    footer: Footer, parse: Callable[[], pq.FileMetaData], field: pa.Field
) -> Bounds | None:
    """Both are null for a row group unless they are recorded and can be relied on.

    parse: gives the whole footer, which is parsed again only if some statistics are asked for.
    """
    if (name := footer.layout.renames.get(field.name, field.name)) is None:
        return None
    metadata, stored, origin = parse(), footer.layout.types[field.name], footer.file.name
    # A column named a.b has the same path as the field b of a struct a.
    leaves = [leaf for leaf, column in enumerate(columns_in(metadata)) if column.path == name]
    if len(leaves) != 1 or pa.types.is_time(stored):
        return None
    calendar = Calendar(metadata, origin)

    def pair_in(row_group: int) -> pa.Array:
        statistics = metadata.row_group(row_group).column(leaves[0]).statistics
        if statistics is not None and statistics.has_min_max:
            with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
                pair = calendar.rebased(name, pa.array([statistics.min, statistics.max], stored))
                pair = widened(pair, field, True, origin).cast(field.type)
                if not pc.is_null(pair, nan_is_null=True).true_count:
                    return pair
        return pa.nulls(2, field.type)

    both = pa.concat_arrays(map(pair_in, range(metadata.num_row_groups)))
    return both[::2], both[1::2]
