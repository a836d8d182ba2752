"""The folder in which fits keep what a later fit can use. docs/reference/refits.md describes it.

Nothing in it is trusted by its name alone, and nothing is needed: an entry that is absent or
damaged, or that another fit removes meanwhile, is computed again. So fits take no locks.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from dlinear.errors import DataError
from dlinear.runtime import cluster, storage
from dlinear.runtime.execution import Pass, Reader, Reuse, gather_pieces
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.journal import current_journal
from dlinear.runtime.output.drafts import is_draft, is_in_use
from dlinear.runtime.output.file import FileKind, FileOutput, replace_file
from dlinear.runtime.pieces import Read
from dlinear.runtime.runner import Runner
from dlinear.runtime.storage import StorageOptions, reaching, redact
from dlinear.runtime.summary_file import decode, encode, token
from dlinear.stats.summaries.merging import S, merged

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

    def get(self, subject: object) -> Any:
        """What `put` stored about the same subject, or None."""
        key = self._key(subject)
        if content := self._read(self._name(key)):
            with suppress(TypeError, ValueError):
                stored_key, value = decode(content)
                return value if stored_key == key else None
        return None

    def put(self, subject: object, value: object) -> bytes:
        content = encode((key := self._key(subject), value))
        with reaching(self._url, "write to", self._options):
            replace_file(self._filesystem, posixpath.join(self._path, self._name(key)), content)
        return content

    def keep_only(self, subjects: Sequence[object]) -> None:
        """Remove this model's other entries, and what a killed fit was writing."""
        kept = {self._name(self._key(subject)) for subject in subjects}
        with reaching(self._url, "write to", self._options):
            self._filesystem.invalidate_cache()
            for name in storage.entries_in(self._filesystem, self._path).keys() - kept:
                is_own = re.fullmatch(rf"{self._prefix}-[0-9a-f]{{32}}\.npz", name)
                if is_own or (is_draft(name) and is_in_use(name) is False):
                    storage.remove(self._filesystem, posixpath.join(self._path, name))

    def run(self, inner: Runner, this: Pass[S]) -> S | None:
        """A wrapper of passes. Of one that may be reused, only the new pieces are read."""
        pieces = this.pieces
        if this.reuse is Reuse.NEVER or not all(piece.stamp for piece in pieces):
            return inner(this)
        numbers = range(len(pieces)) if this.reuse is Reuse.SAME_PLACE else [0] * len(pieces)
        reader = token(this.reader)
        subjects = [[reader, piece.stamp, n] for piece, n in zip(pieces, numbers, strict=True)]
        total = merged(self._summaries(this, numbers, subjects))
        self.keep_only(subjects)
        return total

    def _summaries(
        self, this: Pass[S], numbers: Sequence[int], subjects: Sequence[object]
    ) -> Iterator[S | None]:
        """In the order of the pieces, and to the same bits whichever of them were stored."""
        pieces, start, n_read = this.pieces, 0, 0
        step = fewest = 2 * cluster.threads_in_all()
        while indices := range(len(pieces))[start : start + step]:
            # Each is stored in a list, since the summary of no rows is None.
            found = {i: self.get(subjects[i]) for i in indices}
            if absent := [i for i in indices if found[i] is None]:
                read = partial(_renumbered, this.reader, [numbers[i] for i in absent])
                made = gather_pieces([pieces[i] for i in absent], read, this.label)
                for i, summary in zip(absent, made, strict=True):
                    found[i] = decode(self.put(subjects[i], [summary]))[1]
            yield from (summary for (summary,) in found.values())
            start, n_read = indices.stop, n_read + len(absent)
            step = max(_ROUND_BYTES // len(encode(found[indices[-1]])), fewest)
        current_journal().log(
            f"The first pass read {n_read:,} of {len(pieces):,} pieces, "
            f"and reused {len(pieces) - n_read:,}."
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

    def _key(self, subject: object) -> str:
        from dlinear.runtime.compatibility import own_digest  # it imports distributed

        # Another release may sum differently, so its entries are never used.
        return token([own_digest(), self._prefix, subject])


def _renumbered(reader: Reader[Any], numbers: Sequence[int], read: Read, piece: int) -> Any:
    """Gives the reader each piece's number in the whole table."""
    return reader(read, numbers[piece])
