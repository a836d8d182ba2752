"""A job's new results, which stay out of sight until all of them are whole."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from dlinear.jobs.folder import RESULT_FILES, RESULT_FOLDERS, STATE, JobFolder, format_of
from dlinear.jobs.lease import Superseded
from dlinear.model.scoring.counts import Counts
from dlinear.model.scoring.prediction import drafting_predictions
from dlinear.model.scoring.scorer import TableScorer
from dlinear.runtime.journal import current_journal
from dlinear.sources.source import Source

_DRAFTS = f"{STATE}/drafts"
_VERSION = 1  # of the JSON that the steps write
# Matplotlib is not thread-safe, and one worker can drive several jobs.
_plotting = threading.Lock()


class Drafts(ExitStack):
    """Leaving it moves every draft into place, or after an error none of them."""

    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self.folder = folder
        self._names: set[str] = set()
        self.push(self._publish_files)  # it runs last, after the folders have been moved

    def save(self, name: str, save: Callable[..., None]) -> None:
        """Draft a file by a method such as `save_report`."""
        url = self.folder.url_of(f"{_DRAFTS}/{name}")
        with _plotting:
            save(url, overwrite=True, storage_options=self.folder.options)
        self._names.add(name)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.folder.write(f"{_DRAFTS}/{name}", json.dumps(content, indent=1).encode() + b"\n")
        self._names.add(name)

    def write_result(self, name: str, result: Any) -> None:
        """Draft the result as JSON, and log it as text."""
        self.write_json(name, {"format": format_of(name), "version": _VERSION, **result.to_dict()})
        current_journal().log(repr(result))

    def write_rows(
        self, name: str, source: Source, scorer: TableScorer, keep: Sequence[str]
    ) -> Counts:
        output = self.folder.subfolder(name, source.footprint)
        self._names.add(name)
        return self.enter_context(drafting_predictions(source, scorer, keep, output))

    def _publish_files(self, error: type[BaseException] | None, *_: object) -> None:
        """The model is last, so if it opens, all results belong to it."""
        if error:
            return
        folder = self.folder
        emptied = folder.withdraw_results()
        for name in emptied - self._names:
            folder.remove(name)
        for name in sorted(set(RESULT_FOLDERS) - self._names):
            folder.subfolder(name).remove_own_files()
        for name in filter(self._names.__contains__, RESULT_FILES):
            if (content := folder.read(f"{_DRAFTS}/{name}")) is None:
                raise Superseded
            folder.result(name).write(content)
        folder.remove(_DRAFTS)
