"""Ruling files out before their footers are read, by their hive keys or by their table's log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError, OptionError
from dlinear.expressions.bounds import Known
from dlinear.sources.parquet.files import Listing
from dlinear.sources.parquet.filters import row_filters
from dlinear.sources.parquet.footers import Footer, read_footers
from dlinear.sources.parquet.stream import RowFilter
from dlinear.sources.parquet.unification import unify
from dlinear.sources.parquet.widening import widened
from dlinear.sources.source import batch_of


def needed_footers(listing: Listing, filters: Any, where: str | None) -> list[Footer]:
    """In order, the footers of the files that may hold a chosen row, and of some that show the
    table's columns: the first and the last, unless a log declares them.

    A footer can change what a condition means, as by storing a key as a column. So the unread files
    are tested again after each reading.
    """
    files, has_log = listing.files, listing.declared is not None
    has_evidence = listing.bounds is not None if has_log else any(file.keys for file in files)
    if (filters is None and where is None) or not has_evidence or len(files) < 2:
        return read_footers(listing)
    read: dict[int, Footer] = {}
    ends = [0, len(files) - 1]
    wanted = (_may_match(listing, read, filters, where) or ends[:1]) if has_log else ends
    while wanted:
        footers = read_footers(replace(listing, files=[files[place] for place in wanted]))
        read = dict(sorted([*read.items(), *zip(wanted, footers, strict=True)]))
        wanted = _may_match(listing, read, filters, where)
    return list(read.values())


def _may_match(
    listing: Listing, read: dict[int, Footer], filters: Any, where: str | None
) -> list[int]:
    """The places in the listing of the unread files that cannot be ruled out."""
    unread = [place for place in range(len(listing.files)) if place not in read]
    if not unread:
        return []
    footers = list(read.values())
    stored = {name for footer in footers for name in footer.layout.types}
    is_kept = np.ones(len(listing.files), bool)
    try:
        for test in row_filters(filters, where, *unify(footers, listing)):
            keys = [field for field in test.schema if field.name not in stored]
            for places, values in _by_keys(listing, unread, keys):
                bounds = cache(partial(_logged_bounds, listing, places, test))
                is_kept[places] &= test.may_match(Known(len(places), values, bounds))
    except (DataError, OptionError):
        return unread  # they may hold the column that is missing; if not, the table will say so
    return [place for place in unread if is_kept[place]]


def _by_keys(
    listing: Listing, places: Sequence[int], fields: Sequence[pa.Field]
) -> Iterator[tuple[list[int], pa.RecordBatch]]:
    """The files whose paths have the same keys among `fields`, and a row of those for each.

    A file without a key may store that column. The keys of a table with a log are only defaults,
    which any file may override.
    """
    types = {field.name: field.type for field in fields if listing.declared is None}
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place in places:
        alike[tuple(name for name in types if name in listing.files[place].keys)].append(place)
    for names, members in alike.items():
        texts = {name: pa.array(listing.files[p].keys[name] for p in members) for name in names}
        values = [texts[name].cast(types[name]) for name in names]
        yield members, batch_of(values, names, len(members))


def _logged_bounds(
    listing: Listing, places: Sequence[int], test: RowFilter, name: str
) -> tuple[pa.Array, pa.Array]:
    field = test.schema.field(name)
    if listing.bounds and name not in test.as_text and (pair := listing.bounds(name)):
        with suppress(pa.ArrowException, DataError):
            low, high = (widened(each.take(places), field, True, "the log") for each in pair)
            return low.cast(field.type), high.cast(field.type)
    unknown = pa.nulls(len(places), field.type)
    return unknown, unknown
