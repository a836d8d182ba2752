"""What `reuse` does for a fit: it keeps each file's survey, and a likelihood's last answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dlinear.fitting.options import Options
from dlinear.formulas.profiles import Profiler
from dlinear.passes.pilot import Pilot
from dlinear.passes.reuse import ReuseFolder
from dlinear.passes.survey import Surveyor
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import StorageOptions
from dlinear.runtime.summary_file import token
from dlinear.sources.inputs import Inputs
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source, Wrapper

# These leave a survey as it is, so that changing one starts from the same entries.
_OF_THE_SOLVER = {
    *("alpha", "alphas", "l1_ratio", "standardize", "solver", "tol", "max_iter"),
    *("cov_type", "unseen", "threshold", "reuse"),
}
_NOT_FILES = (
    "Nothing is reused: least squares keeps a summary for each file, so it needs Parquet files or "
    "a table, with the target as a column and without a random split."
)
_SEARCHED = "Nothing is reused: a search starts each of its fits from the one before."
_ABSORBED = "Nothing is reused: a Poisson model with absorbed effects finds its own start."


@dataclass(frozen=True)
class Answer:
    """A fit's coefficients, for a block of these `columns`.

    was_in_hand: whether the survey could hold all the distinct rows, which saves more than a start.
    has_surveys: whether each file's survey is kept, with its derivatives at these coefficients.
    """

    pilot: Pilot
    columns: tuple[tuple[str, ...], tuple[str, ...]]
    was_in_hand: bool
    has_surveys: bool = False


class Refit:
    """inputs: whose passes use the folder. last: where a likelihood starts."""

    def __init__(self, inputs: Inputs, options: Options) -> None:
        self.inputs, self._options = inputs, options
        self.last: Answer | None = None
        self.notes: tuple[str, ...] = ()
        self.keeps_answers = self._is_by_file = False
        if options.reuse is not None:
            self._open(options.reuse)

    @property
    def can_keep_surveys(self) -> bool:
        """Whether a likelihood's first pass, at fixed coefficients, depends on each file alone."""
        return self._is_by_file and self._options.takes_a_pilot and self._options.missing != "fill"

    def keep(self, answer: Answer) -> None:
        self._answers.put(self._about, answer)
        self._answers.keep_only([self._about])

    def _open(self, url: str) -> None:
        inputs, options, source = self.inputs, self._options, self.inputs.source
        settings = options.model_dump_json(exclude=_OF_THE_SOLVER)
        model = [type(options).__name__, settings, inputs.target, inputs.weight]
        # The options give only the family's name, and a user's may have been defined again.
        self._about = token([model, options.distribution])
        self._surveys, self._answers = (
            ReuseFolder(url, _storage_options(source, url), [model, kind], source.footprint)
            for kind in ("surveys", "answer")
        )
        if not options.is_quadratic and (options.cv or options.absorbs):
            self.notes = (_SEARCHED if options.cv else _ABSORBED,)
            return
        if not options.is_quadratic:
            self.last, self.keeps_answers = self._answers.get(self._about), True
        if isinstance(source, ParquetTable) and (options.is_quadratic or options.takes_a_pilot):
            # A row's fold follows from its piece, so a search cuts the table as a fresh fit does.
            table = source.stamped(by_file=not options.cv)
            table.reducer, self._is_by_file = self._reduce, True
            self.inputs = replace(inputs, source=table)
        elif options.is_quadratic:
            self.notes = (_NOT_FILES,)
        if self.last and not self.can_keep_surveys:
            self.last = replace(self.last, has_surveys=False)

    def _reduce(
        self, label: str, pieces: Sequence[Piece], reader: Any, compute: Callable[[], Any]
    ) -> Any:
        """Only a first survey is kept, and never one that holds rows."""
        if isinstance(reader, Profiler):
            self._is_by_file = False  # what the terms learn moves with each new file
        is_first = isinstance(reader, Surveyor) and reader.encoding.fill is None
        if not is_first or reader.allowances or reader.most_distinct:
            return compute()
        if not all(piece.stamp for piece in pieces):
            return compute()
        return self._surveys.reduce(
            pieces, reader, label, about=self._about, is_positional=reader.n_folds > 1
        )


def _storage_options(source: Source, url: str) -> StorageOptions:
    """The data's own, for a folder on the same kind of store."""
    while isinstance(source, Wrapper):
        source = source.base
    if not isinstance(source, ParquetTable) or "://" not in url:
        return None
    is_alike = url.partition("://")[0] in source.filesystem.protocol
    return source.filesystem.storage_options if is_alike else None
