"""The folder in which fits keep what a later fit can use. docs/refits.md describes it.

Nothing in it is trusted by its name alone, and nothing is needed: an entry that is absent or
damaged, or that another fit removes meanwhile, is computed again. So fits take no locks.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dlinear.errors import DataError
from dlinear.runtime import cluster, storage
from dlinear.runtime.execution import Reader, S, gather_pieces, merged
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.journal import current_journal
from dlinear.runtime.output.drafts import is_draft, is_in_use
from dlinear.runtime.output.file import FileKind, FileOutput, replace_file
from dlinear.runtime.pieces import Piece, Read
from dlinear.runtime.storage import StorageOptions, reaching, redact
from dlinear.runtime.summary_file import decode, encode, token

_FORMAT, _VERSION = "dlinear-reuse", 1
_MARKER = "dlinear-reuse.json"
_MARKER_FILE = FileKind("marker", b"")  # known by its name, however damaged
# Summaries come to this process in rounds of about so many bytes, once their size is known.
_ROUND_BYTES = 2**26


class ReuseFolder:
    """The entries of one model. Several models can share a folder.

    model: what tells this model from the others. Only its own entries are ever removed.
    inputs: what the fit reads, among which the folder must not lie.
    """

    def __init__(self, url: str, options: StorageOptions, model: object, inputs: Footprint) -> None:
        self._url, self._options, self._prefix = url, options, token(model)[:16]
        marker = FileOutput(_MARKER_FILE, posixpath.join(url, _MARKER), True, options, inputs)
        marker.name = redact(url)
        marker.check_place("where `reuse` keeps its summaries")
        self._filesystem, self._path = storage.locate(url, options)
        if not self._has_marker():
            marker.write(json.dumps({"format": _FORMAT, "version": _VERSION}).encode() + b"\n")

    def get(self, about: object) -> Any:
        """What `put` stored about the same thing, or None."""
        key = _key(about)
        if content := self._read(self._name(key)):
            with suppress(TypeError, ValueError):
                stored_key, value = decode(content)
                return value if stored_key == key else None
        return None

    def put(self, about: object, value: object) -> bytes:
        content = encode((key := _key(about), value))
        with reaching(self._url, "write to", self._options):
            replace_file(self._filesystem, posixpath.join(self._path, self._name(key)), content)
        return content

    def keep_only(self, abouts: Sequence[object]) -> None:
        """Remove this model's other entries, and what a killed fit was writing."""
        kept = {self._name(_key(about)) for about in abouts}
        with reaching(self._url, "write to", self._options):
            self._filesystem.invalidate_cache()
            for name in storage.entries_in(self._filesystem, self._path).keys() - kept:
                is_own = re.fullmatch(rf"{self._prefix}-[0-9a-f]{{32}}\.npz", name)
                if is_own or (is_draft(name) and is_in_use(name) is False):
                    storage.remove(self._filesystem, posixpath.join(self._path, name))

    def reduce(
        self,
        pieces: Sequence[Piece],
        reader: Reader[S | None],
        label: str,
        *,
        about: object,
        is_positional: bool,
    ) -> S | None:
        """One pass over stamped pieces, which reads only those that have no summary here.

        about: all that decides a summary, besides the reader and the piece's rows.
        is_positional: whether a piece's number does too, as it does where rows are dealt to folds.
        """
        numbers = range(len(pieces)) if is_positional else [0] * len(pieces)
        request = token([reader, about])
        abouts = [[request, piece.stamp, n] for piece, n in zip(pieces, numbers, strict=True)]
        total = merged(self._summaries(pieces, numbers, abouts, reader, label))
        self.keep_only(abouts)
        return total

    def _summaries(
        self,
        pieces: Sequence[Piece],
        numbers: Sequence[int],
        abouts: Sequence[object],
        reader: Reader[S | None],
        label: str,
    ) -> Iterator[S | None]:
        """In the order of the pieces, and to the same bits whichever of them were stored."""
        start, n_read = 0, 0
        step = fewest = 2 * cluster.threads_in_all()
        while indices := range(len(pieces))[start : start + step]:
            # A list, since the summary of no rows is None.
            found = {i: self.get(abouts[i]) for i in indices}
            if absent := [i for i in indices if found[i] is None]:
                read = _Renumbered(reader, [numbers[i] for i in absent])
                made = gather_pieces([pieces[i] for i in absent], read, label)
                for i, summary in zip(absent, made, strict=True):
                    found[i] = decode(self.put(abouts[i], [summary]))[1]
            yield from (summary for (summary,) in found.values())
            start, n_read = indices.stop, n_read + len(absent)
            step = max(_ROUND_BYTES // len(encode(found[indices[-1]])), fewest)
        current_journal().log(
            f"Read {n_read:,} of {len(pieces):,} pieces, and reused {len(pieces) - n_read:,}."
        )

    def _has_marker(self) -> bool:
        try:
            marker = json.loads(self._read(_MARKER) or b"")
            name, version = marker["format"], marker["version"]
        except (LookupError, TypeError, ValueError):
            return False
        if name == _FORMAT and version != _VERSION:
            raise DataError(
                f"{redact(self._url)} has format version {version!r}, and this dlinear reads "
                f"version {_VERSION}. Upgrade dlinear, or give `reuse` another folder."
            )
        return name == _FORMAT

    def _read(self, name: str) -> bytes | None:
        with reaching(self._url, "read", self._options), suppress(FileNotFoundError):
            return storage.retried(self._filesystem.cat_file, posixpath.join(self._path, name))
        return None

    def _name(self, key: str) -> str:
        return f"{self._prefix}-{key}.npz"


class _Renumbered:
    """Gives the reader each piece's number in the whole table."""

    def __init__(self, reader: Reader[Any], numbers: Sequence[int]) -> None:
        self._reader, self._numbers = reader, numbers

    def __call__(self, read: Read, piece: int) -> Any:
        return self._reader(read, self._numbers[piece])


def _key(about: object) -> str:
    from dlinear.runtime.compatibility import own_digest  # it imports distributed

    # Another release may sum differently, so its entries are never used.
    return token([own_digest(), about])
