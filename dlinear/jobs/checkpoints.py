"""A wrapper of passes that stores each one's summary in the job's folder.

No solver's state is saved. A fit is a deterministic function of its summaries, so a resumed job
starts from the top, is answered from the checkpoints, and arrives at the very same bits.
"""

import time
from contextlib import suppress

from dlinear.jobs.folder import CHECKPOINTS
from dlinear.jobs.lease import Lease
from dlinear.runtime.compatibility import own_digest
from dlinear.runtime.execution import Pass
from dlinear.runtime.runner import Runner
from dlinear.runtime.summary_file import decode, encode, token
from dlinear.stats.summaries.merging import S


class Checkpoints:
    """The stored passes of one job. `fingerprint` stands for its data and its options."""

    def __init__(self, lease: Lease, fingerprint: object) -> None:
        self._lease, self._folder = lease, lease.folder
        self._prefix = token([fingerprint, own_digest()])
        self._n_passes = self._n_replayed = 0

    def discard_others(self) -> None:
        """Those from other data, options or code could never be used."""
        names = self._folder.names_in(CHECKPOINTS)
        if others := [name for name in names if not name.startswith(self._prefix)]:
            self._lease.note("Discarding checkpoints from other data, options or code.")
        for name in others:
            self._folder.remove(f"{CHECKPOINTS}/{name}")

    def run(self, inner: Runner, this: Pass[S]) -> S | None:
        self._lease.keep_going()
        number = self._n_passes + 1
        name = f"{CHECKPOINTS}/{self._prefix}-{number:04d}-{token([this.label, this.reader])}.npz"
        # Evaluating starts its own count, whereas a job's passes are numbered throughout.
        title = f"Pass {number}: {this.purpose}"
        if stored := self._folder.read(name):
            with suppress(ValueError):  # a damaged checkpoint only costs its pass
                summary = decode(stored)
                self._n_passes, self._n_replayed = number, self._n_replayed + 1
                self._record(f"{title} (from its checkpoint)")
                return summary
        started = time.monotonic()
        content = encode(inner(this))
        self._folder.write(name, content)
        self._n_passes = number
        self._record(f"{title} ({time.monotonic() - started:.1f} s)")
        self._lease.confirm()
        # Return what a resumed job would read: rounding can depend on an array's memory layout.
        return decode(content)

    def _record(self, message: str) -> None:
        self._lease.note(message, n_passes=self._n_passes, n_replayed=self._n_replayed)
