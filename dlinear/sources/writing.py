"""Writing a folder of Parquet from the workers. It appears only once every part is whole."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime import cluster
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.output.folder import KIND_KEY, FolderKind, FolderOutput, part_name
from dlinear.runtime.pieces import Piece, Read
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    explained,
    filling,
    is_local,
    is_storage_error,
    reaching,
    retried,
)
from dlinear.sizes import SIZES
from dlinear.sources.csv import conversion
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.inputs import open_files
from dlinear.sources.row_groups import open_writer, row_groups
from dlinear.sources.spellings import LOSS_KEY
from dlinear.sources.stores.client import client_of

# Makes the rows to write from a piece. Whatever it adds to the counter is summed over the pieces.
MakeBatches: TypeAlias = Callable[[Read, Counter[Any]], Iterable[pa.RecordBatch]]


def write_folder(
    pieces: Sequence[Piece],
    make_batches: MakeBatches,
    output: FolderOutput,
    label: str,
    notes: Mapping[str, Any] | None = None,
) -> Counter[Any]:
    """Write a part for each piece, and return what was counted. `notes` become JSON files."""
    filesystem = output.filesystem
    with output.staged() as draft:
        cluster.require_writable(filesystem, draft.path, output.name)
        writer = _PartWriter(make_batches, filesystem, draft.path, output.name, output.kind)
        written = gather_pieces(pieces, writer, label)
        if not any(n_rows for n_rows, _ in written):
            raise DataError("There are no rows to write. Check the path and the filters.")
        draft.names += [part_name(piece) for piece, (n_rows, _) in enumerate(written) if n_rows]
        for name, note in (notes or {}).items():
            with reaching(output.name, "write to", filesystem.storage_options):
                text = json.dumps(note, indent=1)
                retried(filesystem.pipe_file, f"{draft.path}/{name}", text.encode())
            draft.names.append(name)
    return sum((counts for _, counts in written), Counter())


def convert_csv(
    source: CsvSource,
    url: Path,
    overwrite: bool,
    options: StorageOptions = None,
    keeps_text: bool = False,
) -> int:
    """Turn the files into a folder of Parquet, on this machine, and return the number of rows."""
    output = FolderOutput(
        FolderKind.CONVERTED, url, overwrite, options, Footprint.of_urls(*source.urls)
    )
    if source.where is not None:
        output.check()
        # A column's type is known only once all of it is read, so rows are chosen from a copy.
        table = open_files(source)
        columns = table.schema.default_columns
        pieces = table.as_written(levels=columns).pieces(columns)
        stored = pq.read_schema(table.footers[0].file.path)
        return write_folder(pieces, partial(_with_notes, stored), output, "Converting")["rows"]
    with output.staged() as draft:
        if is_local(output.filesystem):
            n_rows = conversion.convert(source, draft.path, keeps_text)
            draft.names += os.listdir(draft.path)
            return n_rows
        with TemporaryDirectory(dir=scratch_folder()) as copy, filling(copy):
            n_rows = conversion.convert(source, copy, keeps_text)
            draft.names += os.listdir(copy)
            put = output.filesystem.put_file
            with reaching(output.name, "write to", options):
                for name in draft.names:
                    retried(put, f"{copy}/{name}", f"{draft.path}/{name}")
        return n_rows


def _with_notes(stored: pa.Schema, read: Read, counts: Counter[Any]) -> Iterable[pa.RecordBatch]:
    """The rows, with the CSV reader's notes on each column. The note that a column's text can be
    recovered is dropped, since that text is not copied.
    """
    notes = {f.name: {k: v for k, v in (f.metadata or {}).items() if k != LOSS_KEY} for f in stored}
    for batch in read(SIZES.max_block_rows):
        counts["rows"] += len(batch.rows)
        schema = pa.schema([field.with_metadata(notes[field.name]) for field in batch.rows.schema])
        yield pa.record_batch(batch.rows.columns, schema)


@dataclass(frozen=True)
class _PartWriter:
    make_batches: MakeBatches
    filesystem: AbstractFileSystem
    folder: str
    shown_as: str
    kind: FolderKind

    def __call__(self, read: Read, piece: int) -> tuple[int, Counter[Any]]:
        try:
            # An upload cannot go on from where it broke, so a retry makes the whole part again.
            return retried(self._write, read, f"{self.folder}/{part_name(piece)}")
        except Exception as error:
            if not is_storage_error(error):
                raise
            options = self.filesystem.storage_options
            raise explained(error, self.shown_as, "write to", options) from None

    def _write(self, read: Read, path: str) -> tuple[int, Counter[Any]]:
        counts: Counter[Any] = Counter()
        groups = row_groups(self.make_batches(read, counts))
        if (group := next(groups, None)) is None:
            return 0, counts
        n_rows = 0
        client = client_of(self.filesystem)
        with client.creating(path) as file, open_writer(file, group.schema) as writer:
            writer.add_key_value_metadata({KIND_KEY: self.kind.value})
            while group is not None:
                writer.write_table(group, row_group_size=len(group))
                n_rows += len(group)
                group = next(groups, None)
        return n_rows, counts
