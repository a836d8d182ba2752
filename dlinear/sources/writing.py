"""Writing a folder of Parquet from the workers. It appears only once every part is whole."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime import cluster
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Piece, Read
from dlinear.runtime.storage import Path, StorageOptions, is_local, staged_folder
from dlinear.sources.csv import conversion
from dlinear.sources.row_groups import open_writer, row_groups


def write_folder(
    pieces: Sequence[Piece],
    make_batches: Callable[[Read], Iterable[pa.RecordBatch]],
    url: Path,
    *,
    overwrite: bool,
    label: str,
    storage_options: StorageOptions = None,
    notes: Mapping[str, Any] | None = None,
) -> int:
    """Write a part for each piece, and return the number of rows. `notes` become JSON files."""
    with staged_folder(url, overwrite, storage_options) as (filesystem, folder):
        cluster.require_writable(filesystem, folder)
        counts = gather_pieces(pieces, _PartWriter(make_batches, filesystem, folder), label)
        if not sum(counts):
            raise DataError("There are no rows to write. Check the path and the filters.")
        filesystem.invalidate_cache()
        if len(filesystem.find(folder)) != sum(map(bool, counts)):
            raise DataError("The workers wrote to a different disk. Give output on shared storage.")
        for name, note in (notes or {}).items():
            filesystem.pipe_file(f"{folder}/{name}", json.dumps(note, indent=1).encode())
    return sum(counts)


def convert_csv(
    source: conversion.CsvSource, url: Path, overwrite: bool, options: StorageOptions = None
) -> int:
    with staged_folder(url, overwrite, options) as (filesystem, folder):
        if is_local(filesystem):
            return conversion.convert(source, folder)
        with TemporaryDirectory() as scratch:
            n_rows = conversion.convert(source, scratch)
            filesystem.put(f"{scratch}/", folder, recursive=True)
        return n_rows


@dataclass(frozen=True)
class _PartWriter:
    make_batches: Callable[[Read], Iterable[pa.RecordBatch]]
    filesystem: AbstractFileSystem
    folder: str

    def __call__(self, read: Read, piece: int) -> int:
        groups = row_groups(self.make_batches(read))
        if (group := next(groups, None)) is None:
            return 0
        n_rows = 0
        with (
            self.filesystem.open(f"{self.folder}/part-{piece:05d}.parquet", "wb") as file,
            open_writer(file, group.schema) as writer,
        ):
            while group is not None:
                writer.write_table(group, row_group_size=len(group))
                n_rows += len(group)
                group = next(groups, None)
        return n_rows
