"""Opening files, and what their footers say: the columns, the row groups and the nulls."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from io import RawIOBase
from itertools import chain
from math import ceil
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of
from dlinear.expressions.times import is_dated, unit_of
from dlinear.runtime import cluster
from dlinear.runtime.execution import gather_calls
from dlinear.runtime.range_cache import RangeCache
from dlinear.runtime.storage import StorageError, is_local, redact
from dlinear.sizes import SIZES
from dlinear.sources.files.listing import File, Listing
from dlinear.sources.spellings import LOSS_KEY, NULLS_KEY, OFFSETS_KEY, TEXT_PREFIX, Loss
from dlinear.sources.stores.client import Client, client_of, unreadable
from dlinear.sources.stores.requests import Requests

# A task reads at least this many footers or column chunks. Fewer take less time than scheduling it.
_MIN_FILES_PER_TASK, _MIN_CHUNKS_PER_TASK = 128, 20_000
_MAX_TASKS = 256
# Every task that reads from a file is sent its footer, unless that is longer than this.
_LONGEST_KEPT = 2**20
_OTHER_FORMAT = re.compile(
    r"\.(csv|tsv|txt|(nd)?jsonl?|feather|arrow|ipc|orc|avro|xlsx?|html|npz)(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
# A footer's length is in the file's last bytes, so the first request has to guess it. The guess is
# this share of the file, within these limits.
_GUESSED_SHARE, _LEAST_GUESS, _MOST_GUESS = 1 / 64, 2**12, 2**17
_MAGIC, _END_BYTES = b"PAR1", 8

FIELD_ID = b"PARQUET:field_id"
# A JSON list of the names under which the files of a table may hold a column.
STORED_NAMES = b"dlinear.stored_names"
# Present if those names may be in any case.
ANY_CASE = b"dlinear.any_case"
_PANDAS_RANGES = ("pandas.period", "pandas.interval")


@dataclass(frozen=True)
class Layout:
    """What files with the same columns have in common.

    index: the columns in which pandas stored an index.
    numbering: the name and values of an index that pandas noted as a range instead of storing it.
    renames: for a column of a lake table, its name in the file if that differs. It is None if the
        file lacks the column but has another one of that name.
    dictionaries, losses, ordered, null_spellings, offsets: as for `Schema`.
    """

    fields: tuple[tuple[str, pa.DataType], ...]
    dictionaries: Set[str]
    index: tuple[str, ...]
    numbering: tuple[str, range] | None
    renames: Mapping[str, str | None]
    losses: Mapping[str, Loss]
    ordered: Set[str]
    null_spellings: Mapping[str, frozenset[str]]
    offsets: Mapping[str, frozenset[str]]

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(self.fields)

    @cached_property
    def nested(self) -> list[str]:
        return [name for name, dtype in self.fields if kind_of(dtype) is Kind.NESTED]

    @cached_property
    def dated(self) -> frozenset[str]:
        """The dates and timestamps whose unit is coarser than a nanosecond."""
        return frozenset(n for n, dtype in self.fields if is_dated(dtype) and unit_of(dtype) > 1)


@dataclass(frozen=True)
class Footer:
    """What is kept of a file's footer.

    nulls: for each flat column that may hold nulls, how many, or None if that is not recorded.
    far_dated: the columns that may hold times beyond the range of nanoseconds, such as 9999-12-31.
    list_cells: for each column with lists, how many values those store.
    raw: the footer's bytes, if the file is on a store and there is room to keep them.
    """

    file: File
    layout: Layout
    group_rows: tuple[int, ...]
    nulls: Mapping[str, int | None]
    far_dated: frozenset[str]
    list_cells: Mapping[str, int]
    raw: bytes = field(repr=False)

    @property
    def n_rows(self) -> int:
        return sum(self.group_rows)


@contextmanager
def explaining(file: File) -> Iterator[None]:
    """Whatever goes wrong in reading the file is reported under its name."""
    try:
        yield
    except StorageError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise unreadable(file, error) from None
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        if _OTHER_FORMAT.search(file.path):
            raise DataError(
                f"{file.name} is not Parquet. A table is all Parquet, or all CSV that is plain or "
                "gzipped. Convert the data to Parquet. If this file is no part of it, give a glob "
                "such as *.parquet."
            ) from None
        cause = redact(str(error)).strip()
        if isinstance(error, pa.ArrowNotImplementedError) or "not yet implemented" in cause.lower():
            raise DataError(
                f"{file.name} uses a part of Parquet that pyarrow {pa.__version__} cannot read "
                f"({cause}). Upgrade pyarrow, or write it again without that."
            ) from None
        raise DataError(
            f"{file.name} is damaged, truncated or not Parquet ({cause}). "
            "Write it again, or move it out of the data. If it is CSV, name its `separator`."
        ) from None


def open_parquet(handle: pa.NativeFile | RawIOBase, **options: Any) -> pq.ParquetFile:
    """INT96 timestamps are read as microseconds. As nanoseconds, 9999 would become 1816."""
    return pq.ParquetFile(
        handle, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options
    )


def int96_columns(metadata: pq.FileMetaData) -> list[str]:
    return [column.path for column in columns_in(metadata) if column.physical_type == "INT96"]


def columns_in(metadata: pq.FileMetaData) -> pq.ParquetSchema:
    """`metadata.schema` would make a reference cycle, and a parsed footer can take 100 MB."""
    return pq.ParquetSchema(metadata)


def list_cells(
    metadata: pq.FileMetaData, groups: Sequence[int], names: Sequence[str]
) -> dict[str, int]:
    """How many values the lists in each of these columns store, in these row groups."""
    cells: dict[str, int] = {}
    for index, leaf in enumerate(columns_in(metadata) if names else ()):
        for name in names if leaf.max_repetition_level else ():
            if f"{leaf.path}.".startswith(f"{name}."):
                chunks = (metadata.row_group(group).column(index) for group in groups)
                cells[name] = cells.get(name, 0) + sum(chunk.num_values for chunk in chunks)
    return cells


def read_footers(listing: Listing) -> list[Footer]:
    """The footers, in the order of the files. A long list is divided among a cluster's workers."""
    files, filesystem = listing.files, listing.filesystem
    longest_kept = min(SIZES.kept_footer_bytes // max(len(files), 1), _LONGEST_KEPT)
    read = partial(_read_footers, filesystem, listing.declared, longest_kept)
    if len(files) < 2 or cluster.current_client() is None:
        return read(files)
    # From a store, waiting for one footer to learn their size would cost as much as reading all.
    first = read(files[:1]) if is_local(filesystem) else []
    n_chunks = max(sum(len(each.layout.types) * len(each.group_rows) for each in first), 1)
    fewest = min(_MIN_FILES_PER_TASK, ceil(_MIN_CHUNKS_PER_TASK / n_chunks))
    others = files[len(first) :]
    if len(files) < 2 * fewest:
        return [*first, *read(others)]
    # Each task works out the layout again and sends it back, so one for each thread is best.
    step = max(fewest, ceil(len(others) / min(cluster.threads_in_all(), _MAX_TASKS)))
    calls = [partial(read, others[start : start + step]) for start in range(0, len(others), step)]
    return [*first, *chain.from_iterable(gather_calls(calls, "Reading footers"))]


def metadata_of(filesystem: AbstractFileSystem, footer: Footer) -> pq.FileMetaData:
    """Parse the whole footer again, since `Footer` keeps only a summary."""
    if footer.raw:
        return pq.read_metadata(pa.BufferReader(footer.raw))
    ((parquet, _),) = _opened(filesystem, [footer.file])
    return parquet.metadata


def _read_footers(
    filesystem: AbstractFileSystem,
    declared: pa.Schema | None,
    longest_kept: int,
    files: Sequence[File],
) -> list[Footer]:
    footers, layouts = [], dict[bytes, Layout]()
    for file, (parquet, raw) in zip(files, _opened(filesystem, files), strict=True):
        with explaining(file):
            metadata, schema = parquet.metadata, parquet.schema_arrow
        # Thousands of files usually share one layout, which is then worked out and held once.
        signature = schema.serialize().to_pybytes()
        if signature not in layouts:
            numbering = _numbering_of(schema) if declared is None else None
            layouts[signature] = _layout_of(schema, numbering, declared)
        layout = layouts[signature]
        if layout.numbering and len(layout.numbering[1]) != metadata.num_rows:
            layout = _layout_of(schema, None, declared)  # pandas' note is of another table
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        rows = tuple(group.num_rows for group in groups)
        nulls = _count_nulls(groups)
        if layout.renames:
            stored = {name: layout.renames.get(name, name) for name in layout.types}
            nulls = {name: nulls[each] for name, each in stored.items() if each in nulls}
        far_dated = frozenset(_far_dated(metadata, layout))
        in_lists = list_cells(metadata, range(len(groups)), layout.nested)
        kept = raw if len(raw) <= longest_kept else b""
        footers.append(Footer(file, layout, rows, nulls, far_dated, in_lists, kept))
    return footers


def _opened(
    filesystem: AbstractFileSystem, files: Sequence[File]
) -> Iterator[tuple[pq.ParquetFile, bytes]]:
    """Each file with only its footer read, and that footer's bytes if it came from a store."""
    if is_local(filesystem):
        for file in files:
            with explaining(file), pa.OSFile(file.path) as handle:
                yield open_parquet(handle), b""
        return
    with Requests() as requests:
        coming = raw_footers(files, client_of(filesystem), requests)
        for file in files:
            with explaining(file):
                raw = next(coming)
                yield open_parquet(pa.BufferReader(raw)), raw


def _far_dated(metadata: pq.FileMetaData, layout: Layout) -> Iterator[str]:
    for index, column in enumerate(columns_in(metadata) if layout.dated else ()):
        if (name := column.path) in layout.dated:
            most = 2**63 // unit_of(layout.types[name])
            chunks = (metadata.row_group(g).column(index) for g in range(metadata.num_row_groups))
            if not all(_is_within(chunk.statistics, most) for chunk in chunks):
                yield name


def _is_within(statistics: pq.Statistics | None, most: int) -> bool:
    if statistics is None or not statistics.has_min_max or statistics.physical_type == "INT96":
        return statistics is not None and statistics.num_values == 0
    return -most < statistics.min_raw and statistics.max_raw < most


def _count_nulls(groups: Sequence[pq.RowGroupMetaData]) -> dict[str, int | None]:
    nulls: dict[str, int | None] = {}
    for group in groups:
        for index in range(group.num_columns if group.num_rows else 0):
            chunk = group.column(index)
            statistics = chunk.statistics
            count = None if statistics is None else statistics.null_count
            if count != 0:
                before = nulls.get(name := chunk.path_in_schema, 0)
                nulls[name] = None if before is None or count is None else before + count
    return nulls


def raw_footers(
    files: Iterable[File], client: Client, requests: Requests, scratch: RangeCache | None = None
) -> Iterator[bytes]:
    """Each file's bytes from its footer on. Arrow opens those as a file without the rows."""

    def get(file: File, start: int, stop: int) -> bytes:
        return bytes(client.get(file, start, stop, scratch).content)

    def footer_of(file: File) -> bytes:
        tail = get(file, start := file.n_bytes - _guessed_length(file), file.n_bytes)
        length = int.from_bytes(tail[-_END_BYTES : -len(_MAGIC)], "little") + _END_BYTES
        if not tail.endswith(_MAGIC) or length > file.n_bytes:
            return tail  # Arrow will say what is wrong with it
        if length <= len(tail):
            return tail[-length:]
        return get(file, file.n_bytes - length, start) + tail

    return requests.map((partial(footer_of, file), _guessed_length(file)) for file in files)


def _guessed_length(file: File) -> int:
    guess = min(max(int(_GUESSED_SHARE * file.n_bytes), _LEAST_GUESS), _MOST_GUESS)
    return min(guess, file.n_bytes)


def _layout_of(
    schema: pa.Schema, numbering: tuple[str, range] | None, declared: pa.Schema | None
) -> Layout:
    """The layout of a file's schema. `declared` has the table's columns, if a log states them."""
    renames: dict[str, str | None] = {}
    if declared is not None:
        schema, renames = _matched(schema, declared)
    pandas = schema.pandas_metadata or {}
    ranges = {field.name for field in schema if range_note(field)}
    dictionaries = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    ordered = {field.name for field in schema if getattr(field.type, "ordered", False)}
    # Parquet keeps the dictionary type of text only; pandas' own notes tell of the rest.
    for column in pandas.get("columns", ()):
        if column.get("pandas_type") == "categorical":
            dictionaries.add(column.get("field_name"))
        if (column.get("metadata") or {}).get("ordered"):
            ordered.add(column.get("field_name"))
    stored = [*pandas.get("index_columns", ()), "__index_level_0__", "__null_dask_index__"]
    index = tuple(name for name in schema.names if name in stored)
    fields = tuple(
        (field.name, pa.string() if field.name in ranges else field.type)
        for field in schema
        if not field.name.startswith(TEXT_PREFIX)
    )
    if numbering:
        index, fields = (numbering[0],), (*fields, (numbering[0], pa.int64()))
    losses = {field.name: Loss(int(note)) for field in schema if (note := _note(field, LOSS_KEY))}
    nulls, offsets = _lists(schema, NULLS_KEY), _lists(schema, OFFSETS_KEY)
    coded = dictionaries | ranges
    return Layout(fields, coded, index, numbering, renames, losses, ordered, nulls, offsets)


def _numbering_of(schema: pa.Schema) -> tuple[str, range] | None:
    """The name and values of a pandas RangeIndex, unless it is just the default 0, 1, 2, ..."""
    for note in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(note, dict) and note.get("kind") == "range":
            name = str(note.get("name") or "__index_level_0__")
            values = range(note["start"], note["stop"], note["step"])
            is_plain = note.get("name") is None and values == range(len(values))
            if not is_plain and name not in schema.names:
                return name, values
    return None


def range_note(field: pa.Field) -> dict[str, Any] | None:
    """The frequency of a pandas Period column, or the closed side of an Interval column.

    Arrow gives an extension type if pandas has registered it in this process, and else a note.
    """
    if getattr(field.type, "extension_name", None) in _PANDAS_RANGES:
        return json.loads(field.type.__arrow_ext_serialize__())
    if _note(field, b"ARROW:extension:name") in _PANDAS_RANGES:
        return json.loads(field.metadata[b"ARROW:extension:metadata"])
    return None


def _matched(schema: pa.Schema, declared: pa.Schema) -> tuple[pa.Schema, dict[str, str | None]]:
    """A file's fields under the table's names, matched by field id where both have one."""
    by_name = {field.name: field for field in schema}
    by_folded_name = {field.name.casefold(): field for field in schema}
    by_id = {number: field for field in schema if (number := _note(field, FIELD_ID))}
    fields, renames = [], {}
    for column in declared:
        if by_id and (number := _note(column, FIELD_ID)):
            field = by_id.get(number)
        else:
            names = json.loads(_note(column, STORED_NAMES))
            field = next((by_name[name] for name in names if name in by_name), None)
            if field is None and names and _note(column, ANY_CASE):
                field = by_folded_name.get(names[0].casefold())
        if field is not None:
            fields.append(pa.field(column.name, field.type))
        if field is not by_name.get(column.name):
            renames[column.name] = None if field is None else field.name
    return pa.schema(fields), renames


def _lists(schema: pa.Schema, key: bytes) -> dict[str, frozenset[str]]:
    return {
        field.name: frozenset(json.loads(note)) for field in schema if (note := _note(field, key))
    }


def _note(field: pa.Field, key: bytes) -> str:
    return (field.metadata or {}).get(key, b"").decode()
