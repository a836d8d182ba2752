"""Reading every file's footer, and making one schema of them all."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from math import ceil
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime import cluster
from dlinear.runtime.execution import gather_calls
from dlinear.runtime.storage import RemoteFile, StorageError, is_local, redact
from dlinear.sources.parquet.files import File, Listing
from dlinear.sources.schema import Schema, kind_of, widest

_REMOTE_THREADS = 32
# Fewer footers are read sooner than a task is scheduled.
_MIN_FILES_PER_TASK = 128
_MAX_TASKS = 256


@dataclass(frozen=True)
class Layout:
    """What files with the same columns have in common.

    index: the columns in which pandas stored an index.
    numbering: the name and values of an index that pandas noted as a range instead.
    """

    fields: tuple[tuple[str, pa.DataType], ...]
    dictionaries: frozenset[str]
    index: tuple[str, ...]
    numbering: tuple[str, range] | None

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(self.fields)


@dataclass(frozen=True)
class Footer:
    """nulls: for each flat column that may hold nulls, how many, or None if it is not recorded."""

    file: File
    layout: Layout
    group_rows: tuple[int, ...]
    nulls: Mapping[str, int | None]

    @property
    def n_rows(self) -> int:
        return sum(self.group_rows)


@contextmanager
def opened(filesystem: AbstractFileSystem, file: File) -> Iterator[Any]:
    """The open file. Whatever goes wrong in reading it is reported under its name."""
    try:
        # A native handle reads without the GIL, and Arrow does its own buffering.
        local = is_local(filesystem)
        handle = pa.OSFile(file.path) if local else RemoteFile(filesystem, file.path, file.name)
        with handle:
            yield handle
    except StorageError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        cause = "it is not there" if isinstance(error, FileNotFoundError) else "access is denied"
        raise DataError(
            f"Cannot read {file.name}: {cause}. Every worker needs the data at this same path, "
            "for as long as the work runs."
        ) from None
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{file.name} is damaged, truncated or not Parquet ({redact(str(error)).strip()}). "
            "Write it again, or move it out of the data."
        ) from None


def read_footers(listing: Listing) -> list[Footer]:
    """Many are shared out among a cluster's workers."""
    files, read = listing.files, partial(_read_footers, listing.filesystem)
    step = max(_MIN_FILES_PER_TASK, ceil(len(files) / _MAX_TASKS))
    if len(files) < 2 * step or cluster.current_client() is None:
        return read(files)
    calls = [partial(read, files[start : start + step]) for start in range(0, len(files), step)]
    return list(chain.from_iterable(gather_calls(calls, "Reading footers")))


def _read_footers(filesystem: AbstractFileSystem, files: Sequence[File]) -> list[Footer]:
    read = partial(_read_footer, filesystem, {})
    if is_local(filesystem):
        return list(map(read, files))
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        return list(pool.map(read, files))


def _read_footer(
    filesystem: AbstractFileSystem, layouts: dict[bytes, Layout], file: File
) -> Footer:
    with opened(filesystem, file) as handle:
        parquet = pq.ParquetFile(handle)
        metadata, schema = parquet.metadata, parquet.schema_arrow
    # Thousands of files usually share one layout, which is then worked out and held once.
    signature = schema.serialize().to_pybytes()
    if signature not in layouts:
        layouts[signature] = _layout_of(schema, _numbering(schema))
    layout = layouts[signature]
    if layout.numbering and len(layout.numbering[1]) != metadata.num_rows:
        layout = _layout_of(schema, None)  # the note was copied from another table
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    rows = tuple(group.num_rows for group in groups)
    return Footer(file, layout, rows, _count_nulls(groups))


def _numbering(schema: pa.Schema) -> tuple[str, range] | None:
    """None for the plain count of rows."""
    for note in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(note, dict) and note.get("kind") == "range":
            name = str(note.get("name") or "__index_level_0__")
            values = range(note["start"], note["stop"], note["step"])
            is_plain = note.get("name") is None and values == range(len(values))
            if not is_plain and name not in schema.names:
                return name, values
    return None


def _layout_of(schema: pa.Schema, numbering: tuple[str, range] | None) -> Layout:
    pandas = schema.pandas_metadata or {}
    # Parquet keeps the dictionary type of text only; pandas' own notes tell of the rest.
    dictionaries = {field.name for field in schema if pa.types.is_dictionary(field.type)} | {
        column.get("field_name")
        for column in pandas.get("columns", ())
        if column.get("pandas_type") == "categorical"
    }
    stored = [*pandas.get("index_columns", ()), "__index_level_0__", "__null_dask_index__"]
    index = tuple(name for name in schema.names if name in stored)
    fields = tuple(zip(schema.names, schema.types, strict=True))
    if numbering:
        index, fields = (numbering[0],), (*fields, (numbering[0], pa.int64()))
    return Layout(fields, frozenset(dictionaries), index, numbering)


def _count_nulls(groups: Sequence[pq.RowGroupMetaData]) -> dict[str, int | None]:
    nulls: dict[str, int | None] = {}
    for group in groups:
        for index in range(group.num_columns if group.num_rows else 0):
            chunk = group.column(index)
            statistics = chunk.statistics
            count = None if statistics is None else statistics.null_count
            if count != 0:
                before = nulls.get(chunk.path_in_schema, 0)
                unknown = before is None or count is None
                nulls[chunk.path_in_schema] = None if unknown else (before or 0) + (count or 0)
    return nulls


def unify(footers: Sequence[Footer], outer_keys: frozenset[str]) -> Schema:
    """Match columns by name over all files, and widen their types."""
    footers = [footer for footer in footers if footer.n_rows] or footers
    distinct = _distinct(footers)
    examples: dict[str, dict[pa.DataType, File]] = defaultdict(dict)
    conflicts: dict[str, str] = {}
    gaps: dict[str, str] = {}
    for footer in distinct:
        names = Counter(name for name, _ in footer.layout.fields)
        for name, dtype in footer.layout.fields:
            # Writers give a column of nothing but nulls whatever type they like.
            empty = footer.nulls.get(name) == footer.n_rows
            examples[name].setdefault(pa.null() if empty else dtype, footer.file)
            if names[name] > 1:
                conflicts[name] = f"{footer.file.name} has two columns {name!r}. Rename one."
            if footer.nulls.get(name):
                gaps.setdefault(name, f"has missing values in {footer.file.name}")

    keys = {name: None for footer in footers for name in footer.file.keys}
    only_in_paths = keys.keys() - examples.keys()
    for name in keys:
        if name in only_in_paths:
            values = {footer.file.keys.get(name) for footer in footers}
            examples[name][_key_type(values)] = footers[0].file

    types = {}
    for name, files in examples.items():
        types[name] = widest(files)
        if types[name] is None:
            types[name], conflicts[name] = pa.null(), _describe_conflict(name, files)
    for footer in distinct:
        present = footer.layout.types.keys() | _filled_keys(footer.file)
        for name in types.keys() - present:
            gaps[name] = f"is absent from {footer.file.name}"

    layouts = {id(footer.layout): footer.layout for footer in footers}.values()
    dictionaries = frozenset().union(*(layout.dictionaries for layout in layouts))
    index = {name for layout in layouts for name in layout.index}
    extras = frozenset(index | (outer_keys & only_in_paths))
    return Schema(types, dictionaries, extras, conflicts, gaps)


def _distinct(footers: Sequence[Footer]) -> list[Footer]:
    """One footer for each combination of columns, nulls and keys."""
    distinct: dict[object, Footer] = {}
    for footer in footers:
        nulls = tuple((name, n == footer.n_rows, bool(n)) for name, n in footer.nulls.items())
        distinct.setdefault((id(footer.layout), nulls, _filled_keys(footer.file)), footer)
    return list(distinct.values())


def _filled_keys(file: File) -> frozenset[str]:
    return frozenset(name for name, value in file.keys.items() if value is not None)


def _key_type(values: set[str | None]) -> pa.DataType:
    """Numbers or booleans, unless that would merge keys that differ, such as 01 and 1."""
    texts = [value for value in values if value is not None]
    if all(text.lower() in ("true", "false") for text in texts):
        return pa.bool_() if texts else pa.null()
    if all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts):
        return pa.int64() if len(set(map(int, texts))) == len(texts) else pa.string()
    if all(re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+([eE][-+]?[0-9]+)?)?", text) for text in texts):
        return pa.float64() if len(set(map(float, texts))) == len(texts) else pa.string()
    return pa.string()


def _describe_conflict(name: str, files: Mapping[pa.DataType, File]) -> str:
    holdings = " but ".join(
        f"{kind_of(dtype)} ({dtype}) in {file.name}"
        for dtype, file in files.items()
        if dtype != pa.null()
    )
    return f"Column {name!r} holds {holdings}. Give it one type, or leave it out."
