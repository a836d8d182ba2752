"""A job's journal: messages go to its log, and its lease says whether the work may go on."""

from dlinear.jobs import results
from dlinear.jobs.lease import Lease
from dlinear.runtime.journal import Journal


class JobJournal(Journal):
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def keep_going(self) -> None:
        self._lease.keep_going()

    def before_replacing(self) -> None:
        """The new scores are whole."""
        self._lease.confirm()
        results.withdraw(self._lease.folder)

    def log(self, message: str) -> None:
        self._lease.note(message)

    def note(self, message: str) -> None:
        self._lease.note(message)

    def warn(self, message: str) -> None:
        self._lease.note(f"Warning: {message}")
