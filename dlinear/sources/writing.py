"""Writing Parquet: a folder whose parts the workers make, and the layout of each file."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import IOBase
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime import cluster
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.output.folder import KIND_KEY, STAMP, FolderKind, FolderOutput, part_name
from dlinear.runtime.pieces import Piece, Read
from dlinear.runtime.storage import explained, is_storage_error, reaching, retried
from dlinear.sources.stores.client import client_of

# Makes the rows to write from a piece. Whatever it adds to the counter is summed over the pieces.
MakeBatches: TypeAlias = Callable[[Read, Counter[Any]], Iterable[pa.RecordBatch]]

# Bounds what a writer holds before it writes a row group.
_GROUP_BYTES = 2**25


def write_folder(
    pieces: Sequence[Piece],
    make_batches: MakeBatches,
    output: FolderOutput,
    label: str,
    notes: Mapping[str, Any] | None = None,
) -> Counter[Any]:
    """Write a part for each piece, and return what was counted. `notes` become JSON files.

    The folder appears only once every part is whole.
    """
    with drafting_folder(pieces, make_batches, output, label, notes) as counts:
        return counts


@contextmanager
def drafting_folder(
    pieces: Sequence[Piece],
    make_batches: MakeBatches,
    output: FolderOutput,
    label: str,
    notes: Mapping[str, Any] | None = None,
) -> Iterator[Counter[Any]]:
    """As `write_folder`, but the folder appears only after the block, and only if that succeeds."""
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
        yield sum((counts for _, counts in written), Counter())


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


def row_groups(batches: Iterable[pa.RecordBatch], size: int | None = None) -> Iterator[pa.Table]:
    """The batches, joined until they have `size` bytes."""
    pending, n_bytes = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= (size or _GROUP_BYTES):
            yield pa.Table.from_batches(pending)
            pending, n_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def open_writer(destination: str | IOBase, schema: pa.Schema) -> pq.ParquetWriter:
    # Floats rarely repeat, so dictionary encoding would only cost them time and room.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    writer = pq.ParquetWriter(
        destination, schema, use_dictionary=repeating, write_page_checksum=True
    )
    writer.add_key_value_metadata(STAMP)
    return writer
